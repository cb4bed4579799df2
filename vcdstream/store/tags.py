"""The log of concept tags: which concept each source showed, and when."""

import hashlib
import json
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import accumulate
from typing import Any

from vcdstream.model.records import Span, format_timestamp
from vcdstream.model.schema import RecordSchema
from vcdstream.store.connection import (
    RedisClient,
    decode_text,
    encode_compact_json,
    run_transaction,
)
from vcdstream.store.events import EventStream
from vcdstream.store.keys import (
    LONGEST_TAGS_KEY,
    OPEN_TAGS_KEY,
    TAG_RECORDS_KEY,
    TAG_TOTALS_KEY,
    get_tag_index_key,
)

CONTEXT_MARGIN_SECONDS = 180.0
"""An advert interrupts the programme, so its context includes tags this far before and after it."""


@dataclass(frozen=True)
class Tag:
    source: str
    concept: str
    start: float
    """Unix time."""
    end: float
    score: float
    ended: bool = True
    announced: bool = False
    """Whether its start and end are added to the event stream."""

    @property
    def id(self) -> str:
        identity = encode_compact_json([self.source, self.concept, round(self.start, 3)])
        return hashlib.sha256(identity.encode()).hexdigest()[:16]

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)

    def to_dict(self) -> dict[str, Any]:
        """Return the record for the event stream and the API."""
        return {
            "event": "concept",
            "state": "end" if self.ended else "start",
            "id": self.id,
            "source": self.source,
            "concept": self.concept,
            "started_at": format_timestamp(datetime.fromtimestamp(self.start, UTC)),
            "ended_at": format_timestamp(datetime.fromtimestamp(self.end, UTC)),
            "score": round(self.score, 3),
        }


TAG_SCHEMA = RecordSchema(
    Tag,
    source="source",
    concept="concept",
    start="start",
    end="end",
    score="score",
    ended="ended",
    announced="announced",
)


class TagStore:
    def __init__(self, redis: RedisClient) -> None:
        self._redis, self._events = redis, EventStream(redis)

    def write_tag(self, tag: Tag) -> None:
        """Create or extend a tag, and emit its events, in one idempotent transaction."""

        def queue_writes(writes: RedisClient) -> None:
            old = next(iter(self._read_tags([tag.id])), None)
            if old and (old.ended or old == tag):
                return
            writes.hset(TAG_RECORDS_KEY, tag.id, encode_compact_json(TAG_SCHEMA.encode_fields(tag)))
            writes.zadd(get_tag_index_key(tag.source), {tag.id: tag.start})
            writes.zadd(LONGEST_TAGS_KEY, {tag.source: tag.span.seconds}, gt=True)
            (writes.srem if tag.ended else writes.sadd)(OPEN_TAGS_KEY, tag.id)
            added_seconds = max(tag.end - (old.end if old else tag.start), 0)
            total_field = encode_compact_json([tag.source, tag.concept])
            writes.hincrbyfloat(TAG_TOTALS_KEY, total_field, added_seconds)
            if tag.announced and not (old and old.announced):
                self._events.queue_event(writes, replace(tag, ended=False).to_dict())
            if tag.announced and tag.ended:
                self._events.queue_event(writes, tag.to_dict())

        run_transaction(self._redis, f"tag {tag.id}", queue_writes)

    def list_open_tags(self) -> list[Tag]:
        """Return the tags of all sources that have not ended."""
        return self._read_tags(map(decode_text, self._redis.smembers(OPEN_TAGS_KEY)))

    def close_open_tags(self, source: str) -> None:
        """End the tags that a killed process left open, at their last stored time."""
        for tag in self.list_open_tags():
            if tag.source == source:
                self.write_tag(replace(tag, ended=True))

    def list_sources(self) -> list[str]:
        return sorted(map(decode_text, self._redis.zrange(LONGEST_TAGS_KEY, 0, -1)))

    def list_tags(self, source: str, period: Span) -> list[Tag]:
        """Return the tags of `source` that overlap `period`, ordered by start."""
        earliest_start = period.start - (self._redis.zscore(LONGEST_TAGS_KEY, source) or 0)
        ids = self._redis.zrangebyscore(get_tag_index_key(source), earliest_start, period.end)
        tags = self._read_tags(map(decode_text, ids))
        return [tag for tag in tags if tag.span.get_overlap(period) > 0]

    def find_context_concepts(self, source: str, spans: Sequence[Span]) -> list[list[str]]:
        """Return for each span the concepts tagged in or near it, by descending duration."""
        windows = [
            Span(span.start - CONTEXT_MARGIN_SECONDS, span.end + CONTEXT_MARGIN_SECONDS)
            for span in spans
        ]
        if not windows:
            return []
        period = Span(min(span.start for span in windows), max(span.end for span in windows))
        tags = self.list_tags(source, period)
        starts = [tag.start for tag in tags]
        max_ends = list(accumulate((tag.end for tag in tags), max))
        concepts = []
        for window in windows:
            seconds: dict[str, float] = defaultdict(float)
            for tag in tags[bisect(max_ends, window.start) : bisect(starts, window.end)]:
                seconds[tag.concept] += max(tag.span.get_overlap(window), 0)
            concepts.append(sorted(filter(seconds.get, seconds), key=seconds.__getitem__)[::-1])
        return concepts

    def get_totals(self) -> dict[tuple[str, str], float]:
        """Return the total tagged seconds, by source and concept."""
        stored = self._redis.hgetall(TAG_TOTALS_KEY)
        return {tuple(json.loads(field)): float(seconds) for field, seconds in stored.items()}

    def _read_tags(self, ids: Iterable[str]) -> list[Tag]:
        requested_ids = list(ids)
        stored = self._redis.hmget(TAG_RECORDS_KEY, requested_ids) if requested_ids else []
        return [Tag(**TAG_SCHEMA.decode_fields(json.loads(raw))) for raw in stored if raw]
