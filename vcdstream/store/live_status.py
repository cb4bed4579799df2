"""The status of running processes. It is in the volatile Redis, and expires unless renewed."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from redis import ResponseError

from vcdstream.store.connection import RedisClient, decode_text, encode_compact_json
from vcdstream.store.keys import ANNOUNCEMENTS_KEY, SOURCE_STATUSES_KEY, build_key

STATUS_TTL_SECONDS = 15
ANNOUNCEMENT_TTL_SECONDS = 60
_PURGE_DELAY_SECONDS = 3600
"""A reader deletes values that expired longer ago than this."""
_MONITOR_HEARTBEAT_KEY = build_key("live", "monitor")


@dataclass(frozen=True)
class SourceStatus:
    name: str
    state: str
    url: str = ""
    """Redacted."""
    detail: str = ""
    last_frame_at: float | None = None
    lag: float = 0.0
    conditions: tuple[str, ...] = ()
    """Any of black, frozen and silent."""
    host: str = ""
    extra: dict[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class LiveStatusStore:
    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis

    def publish_statuses(self, *statuses: SourceStatus, ttl: float = STATUS_TTL_SECONDS) -> None:
        values = {status.name: status.to_dict() for status in statuses}
        self._write_values(SOURCE_STATUSES_KEY, values, ttl)

    def list_statuses(self) -> list[SourceStatus]:
        return [
            SourceStatus(**values | {"conditions": tuple(values["conditions"])})
            for values in self._read_unexpired(SOURCE_STATUSES_KEY).values()
        ]

    def remove_status(self, name: str) -> None:
        self._redis.hdel(SOURCE_STATUSES_KEY, name)

    def publish_announcement(
        self, topic: str, text: str, ttl: float = ANNOUNCEMENT_TTL_SECONDS, **details: Any
    ) -> None:
        """Publish a line of `text` for `vcdstream status` to show.

        With `needs_attention=True` among the `details`, `status` warns of it and exits with 1.
        """
        self._write_values(ANNOUNCEMENTS_KEY, {topic: {"text": text} | details}, ttl)

    def get_announcements(self) -> dict[str, dict[str, Any]]:
        return self._read_unexpired(ANNOUNCEMENTS_KEY)

    def publish_monitor_heartbeat(self) -> None:
        self._redis.set(_MONITOR_HEARTBEAT_KEY, "", ex=STATUS_TTL_SECONDS)

    def is_monitor_running(self) -> bool:
        """Return whether any `run` has published a heartbeat within `STATUS_TTL_SECONDS`."""
        return bool(self._redis.exists(_MONITOR_HEARTBEAT_KEY))

    def _write_values(self, key: str, values: dict[str, Any], ttl: float) -> None:
        if values:
            expiry = self._get_server_time() + ttl
            fields = {name: encode_compact_json([expiry, value]) for name, value in values.items()}
            self._redis.hset(key, mapping=fields)

    def _read_unexpired(self, key: str) -> dict[str, Any]:
        now = self._get_server_time()
        stored = {
            decode_text(name): json.loads(raw) for name, raw in self._redis.hgetall(key).items()
        }
        stale = [
            name for name, (expiry, _) in stored.items() if expiry < now - _PURGE_DELAY_SECONDS
        ]
        if stale:
            with suppress(ResponseError):  # A replica or a server with a full disk is readable.
                self._redis.hdel(key, *stale)
        return {name: value for name, (expiry, value) in sorted(stored.items()) if expiry > now}

    def _get_server_time(self) -> float:
        """Return the Unix time of the Redis server, which is the same for all hosts."""
        seconds, microseconds = self._redis.time()
        return float(seconds + microseconds / 1e6)
