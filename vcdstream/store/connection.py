"""Redis connections, value encoding and optimistic transactions."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from redis import Redis, RedisError, ResponseError, WatchError
from redis.backoff import NoBackoff
from redis.exceptions import OutOfMemoryError
from redis.retry import Retry

from vcdstream.store.client import (
    RUN_COMMANDS_LUA,
    FailoverClient,
    flatten_commands,
    is_replica_error,
)
from vcdstream.store.keys import PROBE_KEY, get_transaction_guard_key
from vcdstream.util.errors import VcdstreamError

SOCKET_TIMEOUT_SECONDS = 20.0
"""The timeout of a blocking command must be shorter than this."""
CONNECT_TIMEOUT_SECONDS = 5
MIN_SERVER_VERSION = (6, 2)

RedisClient = Any
"""A Redis client or pipeline. Untyped, because redis-py annotates replies as possibly awaitable."""

T = TypeVar("T")

# At `maxmemory`, Redis accepts any command from a script that has already deleted a key.
_DELETION_SCRIPT = (
    RUN_COMMANDS_LUA
    + """
if (redis.call("HGET", KEYS[2], ARGV[1]) or "") ~= ARGV[2] then return 0 end
redis.call("DEL", KEYS[1])
redis.call("SET", KEYS[1], "")
redis.call("DEL", KEYS[1])
run_commands(3)
return 1
"""
)


class StoreError(VcdstreamError):
    """The store is unusable, or rejects a change."""


def connect_redis(url: str, timeout: float = SOCKET_TIMEOUT_SECONDS) -> Redis:
    """Return a client that retries once after a connection error, so writes must be idempotent."""
    return FailoverClient.from_url(
        url,
        protocol=2,
        socket_timeout=timeout,
        socket_connect_timeout=CONNECT_TIMEOUT_SECONDS,
        retry=Retry(NoBackoff(), 1),
        encoding_errors="surrogateescape",
    )


def check_server_version(redis: RedisClient) -> None:
    """Reject an old server now. Otherwise it would fail only when the events are first trimmed."""
    version = str(read_server_info(redis, "server").get("redis_version", ""))
    if version and tuple(map(int, version.split(".")[:2])) < MIN_SERVER_VERSION:
        raise StoreError(f"Redis is version {version}: install 6.2 or newer, or Valkey")


def read_server_info(redis: RedisClient, section: str = "default") -> dict[str, Any]:
    """Return a section of INFO, or nothing if the user lacks the ACL category `@dangerous`."""
    with suppress(ResponseError):
        return dict(redis.info(section))
    return {}


def probe_write_access(redis: RedisClient) -> None:
    """Issue a no-op write, which fails on a full disk, at `maxmemory` or on a replica."""
    redis.set(PROBE_KEY, b"", xx=True)


def describe_redis_error(error: RedisError) -> str:
    """Return the cause of `error` and its remedy, without the command that failed."""
    if isinstance(error, OutOfMemoryError):
        return "Redis has reached its maxmemory: raise it, or remove references"
    if is_replica_error(error):
        return "Redis is a read-only replica: give the address of the primary"
    if "MISCONF" in str(error):
        return "Redis cannot write to its disk, which may be full"
    return f"Redis: {error}"


def decode_text(raw: bytes) -> str:
    """Decode a string as the client encoded it. File names need not be valid UTF-8."""
    return raw.decode(errors="surrogateescape")


def encode_compact_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def run_transaction(
    redis: RedisClient, subject: str, queue_writes: Callable[[RedisClient], T]
) -> T:
    """Call `queue_writes` with a pipeline, and commit the queued writes atomically.

    `queue_writes` reads from `redis` directly. It is called again if another transaction on the
    same `subject` commits first.
    """
    guard_key = get_transaction_guard_key(subject)
    with redis.pipeline() as writes:
        while True:
            try:
                writes.watch(guard_key)
                writes.multi()
                result = queue_writes(writes)
                if len(writes):
                    writes.set(guard_key, "").delete(guard_key).execute()
                return result
            except WatchError:
                writes.reset()


def run_deletion_transaction(
    redis: RedisClient, subject: str, key: str, field: str, queue_writes: Callable[[RedisClient], T]
) -> T:
    """Like `run_transaction`, for writes that free memory: Redis accepts them at `maxmemory`.

    `queue_writes` is called again if `field` of the hash `key` changes before the commit.
    """
    guard_key = get_transaction_guard_key(subject)
    while True:
        expected_value = redis.hget(key, field) or b""
        writes = redis.pipeline()
        result = queue_writes(writes)
        arguments = [field, expected_value, *flatten_commands(writes.command_stack)]
        if not len(writes) or redis.eval(_DELETION_SCRIPT, 2, guard_key, key, *arguments):
            return result
