"""The buffer of results that Redis has not accepted yet."""

import logging
import time
from collections.abc import Callable, Hashable
from typing import NamedTuple

from redis import RedisError

RETRY_INTERVAL_SECONDS = 1.0
"""Delay after a failed write. An attempt can block the pipeline for a whole socket timeout."""

log = logging.getLogger(__name__)


class _BufferedWrite(NamedTuple):
    execute: Callable[[], object]
    size: int


class WriteBuffer:
    """Executes one source's idempotent writes in order, and keeps them while Redis fails."""

    def __init__(self, source: str, retry_interval_seconds: float = RETRY_INTERVAL_SECONDS) -> None:
        self._source = source
        self._retry_interval_seconds = retry_interval_seconds
        self._writes: dict[Hashable, _BufferedWrite] = {}
        self._retry_at: float | None = None
        """The monotonic time of the next attempt, or None if the last attempt succeeded."""

    @property
    def size(self) -> int:
        """The sum of the `size` arguments of the buffered writes."""
        return sum(write.size for write in self._writes.values())

    def put_write(self, key: Hashable, execute: Callable[[], object], size: int = 1) -> None:
        """Append a write, or replace the buffered write with the same `key` in its position."""
        self._writes[key] = _BufferedWrite(execute, size)

    def flush_if_due(self) -> bool:
        """Like `flush`, but make no attempt within the retry interval of a failure."""
        if self._retry_at is not None and time.monotonic() < self._retry_at:
            return False
        return self.flush()

    def flush(self) -> bool:
        """Execute the writes until one raises `RedisError`. Return whether all succeeded."""
        try:
            for key, write in list(self._writes.items()):
                write.execute()
                del self._writes[key]
        except RedisError as error:
            if self._retry_at is None:
                log.warning(
                    "%s: results are buffered until Redis recovers (%s)", self._source, error
                )
            self._retry_at = time.monotonic() + self._retry_interval_seconds
            return False
        self._retry_at = None
        return True
