"""The memory usage and memory limit of Redis."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from redis import ResponseError

from vcdstream.store.connection import RedisClient, read_server_info
from vcdstream.util.byte_sizes import format_byte_size
from vcdstream.util.errors import LibraryError

LOG_RESERVE_FRACTION = 0.1
"""The fraction of the memory limit that is reserved for the airing log."""


class MemoryUsage(NamedTuple):
    used: int
    """0 if the server does not disclose it."""
    limit: int | None

    @property
    def available_bytes(self) -> float:
        """The memory that the library may still use."""
        if not self.limit:
            return float("inf")
        return max(self.limit * (1 - LOG_RESERVE_FRACTION) - self.used, 0)

    def check_available(self, required_bytes: float, purpose: str) -> None:
        if required_bytes > self.available_bytes:
            raise InsufficientMemoryError(
                f"{purpose} needs about {format_byte_size(required_bytes)} of Redis's memory, "
                f"but only {format_byte_size(self.available_bytes)} is available: "
                "remove references, or give Redis more memory"
            )


class InsufficientMemoryError(LibraryError):
    """Redis would run out of memory."""


def read_memory_usage(redis: RedisClient) -> MemoryUsage:
    """Return the usage. The limit is `maxmemory`, or else the memory of the server's host.

    If the server denies INFO, the limit is None, and so Redis itself rejects what does not fit.
    """
    info = read_server_info(redis, "memory")
    if not info:
        with suppress(ResponseError):
            return MemoryUsage(int(redis.memory_stats()["total.allocated"]), None)
        return MemoryUsage(0, None)
    used = info["used_memory"]
    if info.get("maxmemory"):
        return MemoryUsage(used, info["maxmemory"])
    if "path" not in redis.connection_pool.connection_kwargs:
        return MemoryUsage(used, info.get("total_system_memory") or None)
    import psutil

    limit = used + psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # Only a container has a cgroup limit.
        limit = min(limit, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return MemoryUsage(used, limit)
