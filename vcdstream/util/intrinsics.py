"""CPU instructions for numba kernels: population count and prefetch."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from vcdstream.util.arrays import Array, compile_kernel


@compile_kernel
def popcount(word: np.uint64) -> int:
    """Return the number of set bits. LLVM compiles this pattern to a single instruction."""
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    pair_mask = np.uint64(0x3333333333333333)
    word = (word & pair_mask) + ((word >> np.uint64(2)) & pair_mask)
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return int((word * np.uint64(0x0101010101010101)) >> np.uint64(56))


def _define_prefetch(_: object, array: Any, row: Any) -> tuple[Any, Any]:
    def generate_code(context: Any, builder: Any, _: object, values: Any) -> None:
        view = context.make_array(array)(context, builder, values[0])
        row_index = context.cast(builder, values[1], row, numba.intp)
        stride = builder.extract_value(view.strides, 0)
        address = builder.gep(
            builder.bitcast(view.data, cgutils.voidptr_t), [builder.mul(row_index, stride)]
        )
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # Read, all cache levels, data.
        signature = ir.FunctionType(ir.VoidType(), [address.type, *(flag.type for flag in flags)])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=signature)
        builder.call(function, [address, *flags])

    return numba.void(array, row), generate_code


prefetch = cast("Callable[[Array, int], None]", intrinsic(_define_prefetch))
"""In a kernel, start loading `array[row]` into the CPU cache. Large indexes are memory-bound."""
