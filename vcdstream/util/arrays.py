"""Type aliases for arrays, and the decorator that compiles numeric kernels."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

Array = NDArray[Any]
Rows = NDArray[Any]
"""A structured array. It is stored and transmitted as raw bytes."""
IndexArrays = dict[str, Array]
"""Read-only arrays by name, so that processes can share one memory-mapped copy."""

F = TypeVar("F", bound=Callable[..., Any])


def compile_kernel(function: F) -> F:
    """Compile `function` with numba on its first call, and cache the machine code on disk."""
    compiled = numba.njit(nogil=True, fastmath=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # There may be no writable cache directory.
        compiled.enable_caching()
    return cast(F, compiled)
