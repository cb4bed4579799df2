"""All state that is stored in Redis."""

from contextlib import suppress
from ssl import SSLError
from typing import Any

from redis import RedisError, ResponseError, exceptions

from vcdstream.store.bookings import BookingStore
from vcdstream.store.connection import (
    RedisClient,
    StoreError,
    check_server_version,
    connect_redis,
    read_server_info,
)
from vcdstream.store.coverage import CoverageStore
from vcdstream.store.events import EventStream
from vcdstream.store.keys import FORMAT_KEY, RESTORING_KEY, build_key
from vcdstream.store.live_status import LiveStatusStore
from vcdstream.store.log import AiringLog
from vcdstream.store.memory import MemoryUsage, read_memory_usage
from vcdstream.store.references import RedisReferenceStore
from vcdstream.store.verdicts import VerdictStore
from vcdstream.util.redaction import redact_urls

__all__ = ["MissingStoreError", "Store", "StoreError", "connect_redis"]

FORMAT_VERSION = 1

_LAST_BACKUP_KEY = build_key("live", "last-backup")
"""Backups omit the prefix `live`, so a restored store has no last backup."""


class UnreachableStoreError(StoreError, exceptions.ConnectionError):
    """Redis did not answer when the store was opened."""


class MissingStoreError(StoreError):
    def __init__(self, location: str) -> None:
        super().__init__(location)
        self.location = location

    def __str__(self) -> str:
        return (
            f"there is no store in {self.location}: check --data-dir and --redis-url, "
            "or create one with `vcdstream add`"
        )


def check_format(version: int, name: str) -> None:
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{name} has format {version}, and this vcdstream reads only {FORMAT_VERSION}: "
            "upgrade it"
        )


class Store:
    """The library, the airing log and the related state. Thread-safe."""

    def __init__(self, url: str, queue_url: str | None = None, *, create: bool = True) -> None:
        """Without `create`, raise `StoreError` if the database at `url` has no store."""
        self.url = url
        self.queue_url = queue_url or url
        self.name = redact_urls(url)
        self.redis: RedisClient = connect_redis(url)
        self.volatile: RedisClient = (
            self.redis if self.queue_url == url else connect_redis(self.queue_url)
        )
        self.shelf = RedisReferenceStore(self.redis)
        self.events = EventStream(self.redis)
        self.coverage = CoverageStore(self.redis, self.shelf)
        self.verdicts = VerdictStore(self.redis, self.events)
        self.log = AiringLog(self.redis, self.events, self.coverage, self.verdicts)
        self.bookings = BookingStore(self.redis, self.events)
        self.live = LiveStatusStore(self.volatile)
        try:
            version, is_restoring = self.redis.mget(FORMAT_KEY, RESTORING_KEY)
            check_server_version(self.redis)
        except RedisError as error:
            error.args = (f"cannot use {self.name}: {error}",)
            is_unreachable = type(error) in (exceptions.ConnectionError, exceptions.TimeoutError)
            if is_unreachable and not isinstance(error.__context__, SSLError):
                raise UnreachableStoreError(*error.args) from error
            raise
        if is_restoring:
            raise StoreError(f"a restore into {self.name} has not finished: wait, or run it again")
        if version is None and not create:
            self.close()
            raise MissingStoreError(self.name)
        if version is None:
            with suppress(ResponseError):  # A replica or a server with a full disk is readable.
                self.redis.set(FORMAT_KEY, FORMAT_VERSION, nx=True)
        check_format(int(version or FORMAT_VERSION), f"the store at {self.name}")

    def get_memory_usage(self) -> MemoryUsage:
        return read_memory_usage(self.redis)

    def get_durability_warnings(self) -> list[str]:
        """Return a message for each way in which the server could lose data."""
        info = read_server_info(self.redis)
        warnings = _check_eviction(info, "Redis", "references and airings")
        if self.volatile is not self.redis:
            queue_info = read_server_info(self.volatile, "memory")
            warnings += _check_eviction(queue_info, "the queue's Redis", "leases and searches")
        if info and not info.get("aof_enabled"):
            loss = "all writes since its last snapshot"
            with suppress(ResponseError):  # Hosted servers disable CONFIG.
                loss = loss if self.redis.config_get("save").get("save") else "everything"
            warnings.append(f"a crash of Redis would lose {loss}: set appendonly to yes")
        elif info.get("aof_last_write_status", "ok") != "ok":
            warnings.append("Redis cannot write to its disk, which may be full")
        return warnings

    def record_backup_time(self, completed_at: float) -> None:
        """Record the Unix time of a complete backup, unless Redis refuses writes."""
        with suppress(ResponseError):
            self.redis.set(_LAST_BACKUP_KEY, repr(completed_at))

    def get_last_backup_time(self) -> float | None:
        stored = self.redis.get(_LAST_BACKUP_KEY)
        return float(stored) if stored else None

    def close(self) -> None:
        self.redis.close()
        self.volatile.close()


def _check_eviction(info: dict[str, Any], server_name: str, contents: str) -> list[str]:
    """Return a warning if the server of `info` evicts keys. `contents` names its other keys."""
    policy = info.get("maxmemory_policy", "noeviction")
    if not info.get("maxmemory") or policy == "noeviction":
        return []
    loss = (
        f"{contents} can be lost"
        if policy.startswith("allkeys")
        else "leases and searches can be lost, and events repeated"
    )
    return [f"{server_name} evicts keys ({policy}), so {loss}: set maxmemory-policy to noeviction"]
