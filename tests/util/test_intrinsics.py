import numpy as np
import pytest

from vcdstream.util.intrinsics import popcount


@pytest.mark.parametrize("word", [0, 1, 0b1011, 1 << 63, 0x0123456789ABCDEF, 2**64 - 1])
def test_popcount_equals_bit_count(word):
    assert popcount(np.uint64(word)) == word.bit_count()
