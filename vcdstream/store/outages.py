"""The sources that are known to be down, so that each outage emits one pair of `source` events."""

from datetime import UTC, datetime

from vcdstream.model.records import format_timestamp
from vcdstream.store.connection import RedisClient, decode_text, run_transaction
from vcdstream.store.events import EventStream
from vcdstream.store.keys import build_key

OUTAGES_KEY = build_key("outages")
"""Maps a source to the timestamp at which it went down."""


class OutageStore:
    def __init__(self, redis: RedisClient, events: EventStream) -> None:
        self._redis = redis
        self._events = events

    def list_down_sources(self) -> set[str]:
        return set(map(decode_text, self._redis.hkeys(OUTAGES_KEY)))

    def set_source_state(self, source: str, is_down: bool, since: float, cause: str) -> None:
        """Emit a `source` event if `is_down` differs from the stored state."""
        timestamp = format_timestamp(datetime.fromtimestamp(since, UTC))

        def queue_writes(writes: RedisClient) -> None:
            down_at = self._redis.hget(OUTAGES_KEY, source)
            if is_down == bool(down_at):
                return
            record = {"event": "source", "source": source}
            if is_down:
                writes.hset(OUTAGES_KEY, source, timestamp)
                record |= {"state": "down", "down_at": timestamp, "cause": cause}
            else:
                writes.hdel(OUTAGES_KEY, source)
                record |= {"state": "up", "down_at": decode_text(down_at), "up_at": timestamp}
            self._events.queue_event(writes, record)

        run_transaction(self._redis, f"outage {source}", queue_writes)
