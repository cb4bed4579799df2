"""The Redis stream of event records, for followers and consumer groups."""

import json
import time
from collections.abc import Iterator, Mapping
from typing import Any

from vcdstream.store.connection import (
    SOCKET_TIMEOUT_SECONDS,
    RedisClient,
    decode_text,
    encode_compact_json,
    run_transaction,
)
from vcdstream.store.keys import EVENTS_KEY, get_appended_event_key

EVENT_RETENTION_SECONDS = 7 * 86400
_TRIM_INTERVAL_SECONDS = 3600
_IDEMPOTENCY_TTL_SECONDS = 86400


class EventStream:
    KEY = EVENTS_KEY

    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis
        self._trimmed_at = 0.0

    def get_last_id(self) -> str:
        """Return the newest entry's id. Read after it to receive only new events."""
        newest = self._redis.xrevrange(EVENTS_KEY, count=1)
        return decode_text(newest[0][0]) if newest else "0-0"

    def read_events(
        self, after: str, timeout_seconds: float = 0, count: int = 500
    ) -> list[tuple[str, dict[str, Any]]]:
        """Return the ids and records after the id `after`, blocking up to `timeout_seconds`."""
        block_ms = round(min(timeout_seconds, SOCKET_TIMEOUT_SECONDS / 2) * 1000) or None
        return [
            (decode_text(id), json.loads(fields[b"record"]))
            for _, entries in self._redis.xread({EVENTS_KEY: after}, count, block_ms) or ()
            for id, fields in entries
        ]

    def append_once(self, record: Mapping[str, Any], idempotency_key: str) -> bool:
        """Append a non-airing record, unless `idempotency_key` was used within the last day."""
        marker_key = get_appended_event_key(idempotency_key)

        def queue_writes(writes: RedisClient) -> bool:
            if self._redis.exists(marker_key):
                return False
            writes.set(marker_key, "", ex=_IDEMPOTENCY_TTL_SECONDS)
            self.queue_event(writes, record)
            return True

        return run_transaction(self._redis, f"event {idempotency_key}", queue_writes)

    def queue_event(self, writes: RedisClient, record: Mapping[str, Any]) -> None:
        """Append `record` as part of the transaction `writes`."""
        if time.time() - self._trimmed_at > _TRIM_INTERVAL_SECONDS:
            self.trim_events(time.time() - EVENT_RETENTION_SECONDS)
            self._trimmed_at = time.time()
        writes.xadd(EVENTS_KEY, {"record": encode_compact_json(record)})

    def trim_events(self, before: float) -> None:
        """Delete events older than the Unix time `before` that all groups have acknowledged."""
        if self._redis.exists(EVENTS_KEY):
            min_time_ms = min([round(before * 1000), *self._list_oldest_needed_times()])
            self._redis.xtrim(EVENTS_KEY, minid=min_time_ms, approximate=False)

    def iter_acknowledged(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the ids and records of the events that all groups have acknowledged."""
        if not self._redis.exists(EVENTS_KEY):
            return
        groups, after = self._redis.xinfo_groups(EVENTS_KEY), "0-0"
        while events := self.read_events(after):
            after = events[-1][0]
            pending_ids = {
                decode_text(entry["message_id"])
                for group in groups
                for entry in self._redis.xpending_range(
                    EVENTS_KEY, group["name"], events[0][0], after, len(events)
                )
            }
            for id, record in events:
                if id not in pending_ids and all(
                    _parse_id(id) <= _parse_id(decode_text(group["last-delivered-id"]))
                    for group in groups
                ):
                    yield id, record

    def _list_oldest_needed_times(self) -> Iterator[int]:
        """Yield for each group the time in milliseconds of the oldest event that it may need."""
        for group in self._redis.xinfo_groups(EVENTS_KEY):
            oldest_pending_id = self._redis.xpending(EVENTS_KEY, group["name"])["min"]
            yield _parse_id(decode_text(oldest_pending_id or group["last-delivered-id"]))[0]


def _parse_id(id: str) -> tuple[int, ...]:
    return tuple(map(int, id.split("-")))
