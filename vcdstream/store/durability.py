"""Confirms that Redis has written a change to its append-only file."""

import time

from redis import ResponseError

from vcdstream.store.connection import (
    SOCKET_TIMEOUT_SECONDS,
    RedisClient,
    StoreError,
    read_server_info,
)

_POLL_INTERVAL_SECONDS = 0.01


class DiskWriteError(StoreError):
    """Redis cannot write to its disk. The argument names what was being saved."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} is not saved, because Redis cannot write to its disk, "
            "which may be full: free some space and repeat the command"
        )


def is_disk_error(error: ResponseError) -> bool:
    return "MISCONF" in str(error)


def confirm_persisted(redis: RedisClient, subject: str) -> None:
    """Wait until earlier writes have left Redis's buffer, or raise `DiskWriteError`.

    Unless `appendfsync` is `always`, Redis acknowledges a write even if appending it fails, and
    postpones appending while an fsync is running. After a failure it rejects PING.
    """
    deadline = time.monotonic() + SOCKET_TIMEOUT_SECONDS
    while True:
        buffered_bytes = read_server_info(redis, "persistence").get("aof_buffer_length")
        try:
            redis.ping()
        except ResponseError as error:
            if is_disk_error(error):
                raise DiskWriteError(subject) from None
        if not buffered_bytes:
            return
        if time.monotonic() > deadline:
            raise DiskWriteError(subject)
        time.sleep(_POLL_INTERVAL_SECONDS)
