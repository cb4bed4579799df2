"""Retries searches and reference reads, because a pipeline cannot continue after an exception."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from redis import RedisError

from vcdstream.model.references import Reference
from vcdstream.store import Store
from vcdstream.store.references import RedisReferenceStore
from vcdstream_daemon.workers.client import SearchUnavailableError

T = TypeVar("T")
RetryHandler = Callable[[Exception], None]
"""Called with the error after each failed attempt. It waits, or raises to stop the retries."""


class SearchAbortedError(Exception):
    """Stops a pipeline without ending its open airings."""


def call_with_retry(function: Callable[[], T], before_retry: RetryHandler) -> T:
    while True:
        try:
            return function()
        except (SearchUnavailableError, RedisError) as error:
            before_retry(error)


class RetryingReferenceStore(RedisReferenceStore):
    def __init__(self, store: Store, before_retry: RetryHandler) -> None:
        super().__init__(store.redis)
        self._before_retry = before_retry

    def get_by_version(self, version: str) -> Reference | None:
        return call_with_retry(partial(super().get_by_version, version), self._before_retry)

    def get_blobs(self, versions: Sequence[str], name: str) -> list[bytes | None]:
        return call_with_retry(partial(super().get_blobs, versions, name), self._before_retry)
