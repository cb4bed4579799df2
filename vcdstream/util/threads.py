"""Read-ahead of an iterator in a background thread."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def prefetch_in_thread(
    items: Iterable[T], batch_size: int, max_batches: int
) -> Generator[T, None, None]:
    """Yield `items`, reading up to `max_batches` ahead. Close this before closing their source."""
    remaining, pool = iter(items), ThreadPoolExecutor(1, "prefetch")

    def read_batch() -> list[T]:
        return list(islice(remaining, batch_size))

    try:
        futures = deque(pool.submit(read_batch) for _ in range(max_batches))
        while batch := futures.popleft().result():
            futures.append(pool.submit(read_batch))
            yield from batch
    finally:
        pool.shutdown(cancel_futures=True)
