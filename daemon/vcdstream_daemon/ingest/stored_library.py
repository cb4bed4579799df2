"""The library in a store, with the profile and the match policy of the settings."""

import weakref
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, Self, cast

from redis import RedisError

from vcdstream.library import Library
from vcdstream.model.records import Airing
from vcdstream.model.references import ReferenceStore
from vcdstream.store import MissingStoreError, Store, StoreError
from vcdstream.store.connection import describe_redis_error
from vcdstream.store.feedback import FeedbackStore
from vcdstream.util.redaction import redact_urls
from vcdstream_daemon.runtime.private_redis import open_redis_servers
from vcdstream_daemon.settings import Settings, load_settings


class StoredLibrary(Library):
    """Raises `StoreError` instead of `RedisError`. `close` releases `resources`."""

    def __init__(
        self, store: Store, settings: Settings, resources: ExitStack | None = None
    ) -> None:
        super().__init__(
            cast(ReferenceStore, _ErrorConvertingProxy(store.shelf)),
            settings.cache_dir,
            policy=settings.match_policy,
            profile=settings.profile,
        )
        self._feedback = FeedbackStore(store)
        self._finalizer = weakref.finalize(self, (resources or ExitStack()).close)

    def list_rejected_airings(self, sha256: str) -> list[Airing]:
        with _convert_store_errors():
            return self._feedback.list_rejected_airings(sha256)

    def close(self) -> None:
        """Disconnect. A private Redis stops unless another process is using it."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_library(
    config: str | PathLike[str] | None = None, *, create: bool = False, **overrides: Any
) -> StoredLibrary:
    """Return the command line's library, starting its private Redis if necessary.

    Settings come from `overrides`, the VCDSTREAM_* variables and the file `config`, in that order.
    Without `create`, a missing store raises `StoreError`.
    """
    settings = load_settings(Path(config) if config else None, **overrides)
    with _convert_store_errors(), ExitStack() as resources:
        if not (create or settings.redis_url or settings.private_store_dir.exists()):
            raise MissingStoreError(str(settings.data_dir))
        servers = resources.enter_context(open_redis_servers(settings))
        store = resources.enter_context(closing(Store(servers.store_url, create=create)))
        return StoredLibrary(store, settings, resources.pop_all())


class _ErrorConvertingProxy:
    def __init__(self, target: object) -> None:
        self._target = target

    def __getattr__(self, name: str) -> Any:
        return _convert_store_errors()(getattr(self._target, name))


@contextmanager
def _convert_store_errors() -> Iterator[None]:
    try:
        yield
    except RedisError as error:
        raise StoreError(redact_urls(describe_redis_error(error))) from error
    except OSError as error:
        raise StoreError(f"cannot use the store: {error}") from error
