"""Which intervals of each source were searched, and for which references. The rest are gaps.

All spans in this module are in Unix time.
"""

import json
import time
from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple, get_args

from vcdstream.model.records import Medium, Span
from vcdstream.model.spans import clip_spans, find_uncovered, merge_spans
from vcdstream.store import keys
from vcdstream.store.connection import (
    RedisClient,
    decode_text,
    encode_compact_json,
    run_transaction,
)
from vcdstream.store.references import RedisReferenceStore

SignalCondition = Literal["black", "frozen", "silent"]

SPAN_MERGE_GAP_SECONDS = 0.25
"""Spans at most this far apart are merged, because a stream's clock is not frame-accurate."""
CAUSE_BACKDATE_SECONDS = 60.0
"""A cause that is recorded within this time of a gap's start applies from that start."""
CAUSE_TOLERANCE_SECONDS = 1
"""A cause may be recorded this long before the end of the preceding searched span."""
MAX_RECORDING_SECONDS = 2 * 86400
NOT_RUNNING = "the monitor was not running"
NOT_RECORDED = "no recording was searched"


class CoverageGap(NamedTuple):
    span: Span
    cause: str


class UnhealthyInterval(NamedTuple):
    kind: SignalCondition
    span: Span


class _SpanSet:
    """Disjoint spans in a Redis sorted set. The member is a span's start, and the score its end."""

    def __init__(self, redis: RedisClient, key: str) -> None:
        self._redis = redis
        self._key = key

    def find_intersecting(self, bounds: Span) -> list[Span]:
        """Return the spans that overlap or touch `bounds`, unclipped."""
        reads = self._redis.pipeline()
        reads.zrangebyscore(self._key, bounds.start, bounds.end, withscores=True)
        reads.zrangebyscore(self._key, f"({bounds.end!r}", "+inf", 0, 1, withscores=True)
        spans = (Span(float(start), end) for reply in reads.execute() for start, end in reply)
        return [span for span in spans if span.start <= bounds.end]

    def find_last_end(self, until: float) -> float | None:
        """Return the latest end at or before `until`."""
        latest = self._redis.zrevrangebyscore(self._key, until, "-inf", 0, 1, withscores=True)
        return latest[0][1] if latest else None

    def queue_spans(self, writes: RedisClient, spans: Iterable[Span]) -> None:
        new_spans = [
            Span(round(float(start), 3), round(float(end), 3))
            for start, end in spans
            if end > start
        ]
        if not new_spans:
            return
        start, end = min(new_spans).start, max(span.end for span in new_spans)
        old_spans = self.find_intersecting(
            Span(start - SPAN_MERGE_GAP_SECONDS, end + SPAN_MERGE_GAP_SECONDS)
        )
        merged = merge_spans(old_spans + new_spans, SPAN_MERGE_GAP_SECONDS)
        if removed_starts := {span.start for span in old_spans} - {span.start for span in merged}:
            writes.zrem(self._key, *map(repr, removed_starts))
        if changed := set(merged) - set(old_spans):
            writes.zadd(self._key, {repr(span.start): span.end for span in changed})

    def queue_removal(self, writes: RedisClient, spans: Sequence[Span]) -> None:
        old_spans = {old for span in spans for old in self.find_intersecting(span)}
        remaining = [part for old in old_spans for part in find_uncovered(spans, old)]
        for old in old_spans:
            writes.zrem(self._key, repr(old.start))
        for part in remaining:
            writes.zadd(self._key, {repr(float(part.start)): part.end})


class CoverageStore:
    def __init__(self, redis: RedisClient, reference_store: RedisReferenceStore) -> None:
        self._redis = redis
        self._reference_store = reference_store

    def list_sources(self) -> list[str]:
        """Return every source with a wall clock that has a searched span or a gap cause."""
        return sorted(map(decode_text, self._redis.smembers(keys.COVERAGE_SOURCES_KEY)))

    def is_recorded(self, source: str) -> bool:
        """Return whether `source` has been searched in a recorder's files."""
        return bool(self._redis.exists(keys.get_recordings_key(source)))

    def get_searched_spans(self, source: str, bounds: Span) -> list[Span]:
        return clip_spans(self._get_searched_set(source).find_intersecting(bounds), bounds)

    def get_medium_spans(self, source: str, medium: Medium, bounds: Span) -> list[Span]:
        """Return the parts of `bounds` in which `medium` was decoded and searched.

        Time that release 0.2.0 or earlier searched is in neither medium's spans.
        """
        return clip_spans(self._get_medium_set(medium, source).find_intersecting(bounds), bounds)

    def has_medium(self, source: str, medium: Medium, bounds: Span, margin_seconds: float) -> bool:
        """Return whether `medium` was searched within `margin_seconds` of `bounds`."""
        key = keys.get_medium_spans_key(medium, source)
        starts = self._redis.zrangebyscore(key, bounds.start - margin_seconds, "+inf", 0, 1)
        return any(float(start) <= bounds.end + margin_seconds for start in starts)

    def get_searched_until(self, source: str) -> float | None:
        return self._get_searched_set(source).find_last_end(float("inf"))

    def get_unhealthy_intervals(self, source: str, bounds: Span) -> list[UnhealthyInterval]:
        """Return the intervals that overlap `bounds`, unclipped."""
        intervals = (
            UnhealthyInterval(kind, span)
            for kind in get_args(SignalCondition)
            for span in self._get_unhealthy_set(kind, source).find_intersecting(bounds)
        )
        return sorted(intervals, key=lambda interval: interval.span)

    def get_gaps(self, source: str, bounds: Span) -> list[CoverageGap]:
        """Return the parts of `bounds` that were not searched, split where the cause changes."""
        unsearched = find_uncovered(self.get_searched_spans(source, bounds), bounds)
        if not unsearched:
            return []
        # The first gap may have started before `bounds`.
        first_start = self._get_searched_set(source).find_last_end(unsearched[0].start)
        earliest = "-inf" if first_start is None else first_start - CAUSE_TOLERANCE_SECONDS
        all_causes = self._read_gap_causes(source, earliest, bounds.end)
        default_cause = NOT_RECORDED if self.is_recorded(source) else NOT_RUNNING
        gaps: list[CoverageGap] = []
        for index, gap in enumerate(unsearched):
            start = gap.start if index else first_start or float("-inf")
            first_index = bisect(all_causes, (start - CAUSE_TOLERANCE_SECONDS, ""))
            causes = all_causes[first_index : bisect(all_causes, (gap.end, ""))]
            if causes and causes[0][0] <= start + CAUSE_BACKDATE_SECONDS:
                causes[0] = (start, causes[0][1])
            else:
                causes.insert(0, (start, default_cause))
            for (since, cause), (until, _) in pairwise([*causes, (gap.end, "")]):
                gaps += [CoverageGap(part, cause) for part in clip_spans([Span(since, until)], gap)]
        return gaps

    def record_gap_cause(self, source: str, at: float, cause: str) -> None:
        """Record why `source` is not being searched from the time `at`."""
        key = keys.get_gap_causes_key(source)
        for raw in self._redis.zrevrangebyscore(key, at, "-inf", 0, 1):
            previous_at, previous_cause = json.loads(raw)
            since_previous = Span(previous_at + CAUSE_TOLERANCE_SECONDS, at)
            if previous_cause == cause and not self.get_searched_spans(source, since_previous):
                return
        writes = self._redis.pipeline().zadd(key, {encode_compact_json([at, cause]): at})
        writes.sadd(keys.COVERAGE_SOURCES_KEY, source).execute()

    def get_spans_searched_for_reference(self, source: str, id: str, bounds: Span) -> list[Span]:
        """Return the parts of `bounds` in which any search of `source` included reference `id`.

        Gaps are not subtracted.
        """
        history = self._reference_store.get_history(id)
        stored = self._redis.zrangebyscore(
            keys.get_recordings_key(source), bounds.start, bounds.end + MAX_RECORDING_SECONDS
        )
        recordings = [
            (Span(start, end), searched_at)
            for start, end, searched_at in map(json.loads, stored)
            if start < bounds.end
        ]
        live_spans = find_uncovered((span for span, _ in recordings), bounds)
        spans = [part for span in live_spans for part in clip_spans(history, span)]
        spans += [
            span
            for span, searched_at in recordings
            if any(added_at <= searched_at <= removed_at for added_at, removed_at in history)
        ]
        spans += self._read_lookback_spans(source, id)
        return clip_spans(merge_spans(spans, SPAN_MERGE_GAP_SECONDS), bounds)

    def record_lookback(self, source: str, ids: Sequence[str], span: Span) -> None:
        """Record that look-back has searched `span` of `source` for the references `ids`."""

        def queue_writes(writes: RedisClient) -> None:
            for id in ids:
                spans = [*self._read_lookback_spans(source, id), span]
                encoded = encode_compact_json(merge_spans(spans, SPAN_MERGE_GAP_SECONDS))
                writes.hset(keys.get_lookback_spans_key(source), id, encoded)

        run_transaction(self._redis, f"look-back {source}", queue_writes)

    def set_lookback_pending(self, ids: Sequence[str], pending: bool) -> None:
        if ids:
            (self._redis.sadd if pending else self._redis.srem)(keys.LOOKBACK_PENDING_KEY, *ids)

    def get_lookback_pending(self) -> set[str]:
        """Return the ids of the references whose look-back has not finished."""
        return set(map(decode_text, self._redis.smembers(keys.LOOKBACK_PENDING_KEY)))

    def queue_update(
        self,
        writes: RedisClient,
        source: str,
        searched: Sequence[Span],
        unhealthy: Sequence[UnhealthyInterval],
        is_recording: bool,
        searched_by_medium: Mapping[Medium, Sequence[Span]] | None = None,
    ) -> None:
        """Add searched and unhealthy spans as part of the transaction `writes`."""
        self._get_searched_set(source).queue_spans(writes, searched)
        for medium, medium_spans in (searched_by_medium or {}).items():
            self._get_medium_set(medium, source).queue_spans(writes, medium_spans)
        for kind in {interval.kind for interval in unhealthy}:
            spans = (interval.span for interval in unhealthy if interval.kind == kind)
            self._get_unhealthy_set(kind, source).queue_spans(writes, spans)
        if searched:
            writes.sadd(keys.COVERAGE_SOURCES_KEY, source)
        if is_recording:  # It is searched with the current library, not that of its air time.
            for span in merge_spans(searched, SPAN_MERGE_GAP_SECONDS):
                member = encode_compact_json([*span, time.time()])
                writes.zadd(keys.get_recordings_key(source), {member: span.end})

    def queue_removal(self, writes: RedisClient, source: str, spans: Sequence[Span]) -> None:
        """Make `spans` a gap of `source` as part of the transaction `writes`."""
        for span_set in (
            self._get_searched_set(source),
            *(self._get_medium_set(medium, source) for medium in get_args(Medium)),
            *(self._get_unhealthy_set(kind, source) for kind in get_args(SignalCondition)),
        ):
            span_set.queue_removal(writes, spans)
        recordings_key = keys.get_recordings_key(source)
        for member in {
            member
            for start, end in spans
            for member in self._redis.zrangebyscore(
                recordings_key, start, end + MAX_RECORDING_SECONDS
            )
        }:
            start, end, searched_at = json.loads(member)
            if (remaining := find_uncovered(spans, Span(start, end))) != [(start, end)]:
                writes.zrem(recordings_key, member)
                for part in remaining:
                    writes.zadd(
                        recordings_key, {encode_compact_json([*part, searched_at]): part.end}
                    )
        lookback_key = keys.get_lookback_spans_key(source)
        for id, raw in self._redis.hgetall(lookback_key).items():
            old_spans = [Span(*span) for span in json.loads(raw)]
            remaining = [part for old in old_spans for part in find_uncovered(spans, old)]
            if not remaining:
                writes.hdel(lookback_key, id)
            elif remaining != old_spans:
                writes.hset(lookback_key, id, encode_compact_json(remaining))

    def _get_searched_set(self, source: str) -> _SpanSet:
        return _SpanSet(self._redis, keys.get_searched_spans_key(source))

    def _get_medium_set(self, medium: Medium, source: str) -> _SpanSet:
        return _SpanSet(self._redis, keys.get_medium_spans_key(medium, source))

    def _get_unhealthy_set(self, kind: SignalCondition, source: str) -> _SpanSet:
        return _SpanSet(self._redis, keys.get_unhealthy_spans_key(kind, source))

    def _read_gap_causes(
        self, source: str, since: float | str, until: float
    ) -> list[tuple[float, str]]:
        stored = self._redis.zrangebyscore(keys.get_gap_causes_key(source), since, until)
        return [(at, cause) for at, cause in map(json.loads, stored)]

    def _read_lookback_spans(self, source: str, id: str) -> list[Span]:
        raw = self._redis.hget(keys.get_lookback_spans_key(source), id)
        return [Span(*span) for span in json.loads(raw or "[]")]
