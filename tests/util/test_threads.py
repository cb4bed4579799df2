from itertools import count

import pytest

from vcdstream.util.threads import prefetch_in_thread


@pytest.mark.parametrize("length", [0, 1, 6, 7, 100])
def test_prefetch_in_thread_preserves_order(length):
    assert list(prefetch_in_thread(range(length), 3, 2)) == list(range(length))


def test_prefetch_in_thread_propagates_errors():
    with pytest.raises(ZeroDivisionError):
        list(prefetch_in_thread((1 / n for n in range(9, -1, -1)), 2, 2))


def test_prefetch_in_thread_limits_read_ahead():
    numbers = count()
    items = prefetch_in_thread(numbers, 5, 2)
    assert next(items) == 0
    items.close()
    assert next(numbers) <= 15
