"""Deletes airings, searched time, tags, verdicts and bookings, by source or before a time."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any

from redis import ResponseError

from vcdstream.model.identity import get_airing_span
from vcdstream.model.metadata import normalize_name
from vcdstream.model.records import Span
from vcdstream.model.spans import find_uncovered
from vcdstream.store import Store, keys
from vcdstream.store.bookings import StoredBooking
from vcdstream.store.connection import RedisClient, decode_text, run_deletion_transaction
from vcdstream.store.coverage import MAX_RECORDING_SECONDS
from vcdstream.store.entries import LogEntry
from vcdstream.store.log_reader import queue_index_updates
from vcdstream.store.outages import OUTAGES_KEY
from vcdstream.store.placements import FilePlacement, PlacementStore
from vcdstream.store.source_state import SourceStateStore
from vcdstream.store.tags import Tag, TagStore
from vcdstream.store.verdicts import Verdict

_BATCH_SIZE = 500
_EARLIEST_TIME, _LATEST_TIME = 0.0, 9e10
_MAX_DAY_SECONDS = 25 * 3600
"""An airing can satisfy any booking of its broadcast day."""


@dataclass(frozen=True)
class DeletionScope:
    """Selects the data that matches every field that is set."""

    source: str | None = None
    path: str | None = None
    """A watched file. Of a recorder's file, this selects its part of the channel."""
    before: float | None = None
    """Unix time. An airing without a clock is dated by when it was logged."""


@dataclass(frozen=True)
class DeletionPlan:
    """What `delete_planned_data` deletes. Nothing that is stored after planning is deleted."""

    scope: DeletionScope
    airing_ids: list[str]
    spans: dict[str, list[Span]]
    """For each source with a clock, the Unix time whose records are deleted."""
    searched_seconds: float
    tags: list[Tag]
    verdicts: list[Verdict]
    kept_verdicts: list[Verdict]
    """Those of files that still exist, which would otherwise be searched again."""
    bookings: list[StoredBooking]

    @property
    def is_empty(self) -> bool:
        return not any(
            (self.airing_ids, self.searched_seconds, self.tags, self.verdicts, self.bookings)
        )


def plan_deletion(
    store: Store, scope: DeletionScope, is_existing_file: Callable[[str], bool]
) -> DeletionPlan:
    """Select the data in `scope`. An airing or tag that has not ended is never selected."""
    until = _LATEST_TIME if scope.before is None else scope.before
    tag_store, placement_store = TagStore(store.redis), PlacementStore(store.redis)
    if scope.path is None:
        sources = {*store.coverage.list_sources(), *tag_store.list_sources()}
        spans = {
            source: [Span(_EARLIEST_TIME, until)]
            for source in sorted(sources)
            if scope.source in (None, source)
        }
        entries = list(store.log.iter_entries(scope.source, until=scope.before))
    else:
        spans, entries = {}, list(store.log.iter_entries(scope.path))
        for placement in placement_store.find_placements(f"path {scope.path}"):
            if placement.searched_span:
                others = placement_store.list_other_spans(placement, MAX_RECORDING_SECONDS)
                exclusive_spans = find_uncovered(others, placement.searched_span)
                spans.setdefault(placement.source, []).extend(exclusive_spans)
                entries += _list_recorded_entries(store, placement, exclusive_spans)
    entries = [entry for entry in entries if entry.airing.event == "end"]
    if scope.before is not None:
        # An airing's time stays searched only if the airing stays, or a report would miss it.
        for entry in (entry for entry in entries if entry.airing.source in spans):
            [span] = spans[entry.airing.source]
            end = max(span.end, get_airing_span(entry.airing).end)
            spans[entry.airing.source] = [Span(span.start, end)]
    verdicts = [
        verdict for verdict in store.verdicts.iter_verdicts() if _is_selected(verdict, scope)
    ]
    existing_paths = set(filter(is_existing_file, (verdict.path for verdict in verdicts)))
    source_spans = [(source, span) for source in spans for span in spans[source]]
    return DeletionPlan(
        scope,
        [entry.airing.id for entry in entries],
        spans,
        sum(
            searched.seconds
            for source, span in source_spans
            for searched in store.coverage.get_searched_spans(source, span)
        ),
        [
            tag
            for source, span in source_spans
            for tag in tag_store.list_tags(source, span)
            if tag.ended and span.start <= tag.start and tag.end <= span.end
        ],
        [verdict for verdict in verdicts if verdict.path not in existing_paths],
        [verdict for verdict in verdicts if verdict.path in existing_paths],
        _select_bookings(store, scope),
    )


def delete_planned_data(store: Store, plan: DeletionPlan) -> None:
    """Delete the data in `plan`, even at `maxmemory`. No event is emitted.

    Searched time is deleted first, so that an interruption leaves no searched time without its
    airings.
    """
    redis = store.redis
    store.bookings.delete_bookings(plan.bookings)
    for source, spans in plan.spans.items():
        queue_writes = partial(_queue_coverage_deletion, store, source, spans)
        run_deletion_transaction(redis, source, keys.LOG_ENTRIES_KEY, "", queue_writes)
    _delete_events(store, plan)
    for id in plan.airing_ids:
        if entry := store.log.get_entry(id):
            queue_writes = partial(_queue_airing_deletion, store, id)
            run_deletion_transaction(
                redis, entry.airing.source, keys.LOG_ENTRIES_KEY, id, queue_writes
            )
    for tag in plan.tags:
        redis.pipeline().hdel(keys.TAG_RECORDS_KEY, tag.id).zrem(
            keys.get_tag_index_key(tag.source), tag.id
        ).execute()
    for verdict in plan.verdicts:
        queue_writes = partial(_queue_file_deletion, store, verdict.path)
        run_deletion_transaction(
            redis, verdict.source or verdict.path, keys.VERDICTS_KEY, verdict.path, queue_writes
        )
    _delete_suppressed_airings(redis, plan)
    if plan.scope.source is not None and plan.scope.before is None:
        SourceStateStore(redis).remove_source(plan.scope.source)
        redis.srem(keys.COVERAGE_SOURCES_KEY, plan.scope.source)
        redis.zrem(keys.LONGEST_TAGS_KEY, plan.scope.source)
        redis.hdel(OUTAGES_KEY, plan.scope.source)
    _queue_remaining_bookings(store, plan)


def _select_bookings(store: Store, scope: DeletionScope) -> list[StoredBooking]:
    if scope.path is not None:
        return []
    until = _LATEST_TIME if scope.before is None else scope.before
    return [
        booking
        for booking in store.bookings.list_bookings(Span(_EARLIEST_TIME, until))
        if booking.end < until
        and (scope.source is None or normalize_name(scope.source) == normalize_name(booking.source))
    ]


def _queue_remaining_bookings(store: Store, plan: DeletionPlan) -> None:
    """Have `run` settle again the bookings whose airings or searched time may have been deleted."""
    if spans := [span for spans in plan.spans.values() for span in spans]:
        sources = set(map(normalize_name, plan.spans))
        start, end = min(spans).start, max(span.end for span in spans)
        nearby = store.bookings.list_bookings(
            Span(start - _MAX_DAY_SECONDS, end + _MAX_DAY_SECONDS)
        )
        with suppress(ResponseError):  # Redis may still be at `maxmemory`.
            store.bookings.set_due_times(
                {b.id: b.end for b in nearby if normalize_name(b.source) in sources}
            )


def _list_recorded_entries(
    store: Store, placement: FilePlacement, exclusive_spans: Sequence[Span]
) -> list[LogEntry]:
    """Return the airings that were found only in a recorder's file."""
    start, end = placement.searched_span or (0, 0)
    return [
        entry
        for entry in store.log.iter_entries(placement.source, None, start - 1, end)
        if {detection.file_id for detection in entry.detections} - {""} == {placement.id}
        or any(span.start <= entry.time < span.end for span in exclusive_spans)
    ]


def _is_selected(verdict: Verdict, scope: DeletionScope) -> bool:
    return (
        scope.path in (None, verdict.path)
        and scope.source in (None, verdict.source or verdict.path)
        and verdict.finished_at < (math.inf if scope.before is None else scope.before)
    )


def _queue_coverage_deletion(
    store: Store, source: str, spans: Sequence[Span], writes: RedisClient
) -> None:
    store.coverage.queue_removal(writes, source, spans)
    for span in spans:
        writes.zremrangebyscore(keys.get_gap_causes_key(source), *span)


def _queue_airing_deletion(store: Store, id: str, writes: RedisClient) -> None:
    """A rejected airing takes its signature and the repeats that it suppressed with it."""
    if (entry := store.log.get_entry(id)) and entry.airing.id == id:
        writes.hdel(keys.LOG_ENTRIES_KEY, id)
        writes.hdel(keys.LOG_ALIASES_KEY, id, *entry.aliases)
        writes.srem(keys.UNSIGNED_REJECTIONS_KEY, id)
        writes.hdel(keys.get_rejections_key(entry.airing.reference), id)
        writes.delete(keys.get_suppressed_airings_key(id))
        queue_index_updates(writes, entry, None)


def _queue_file_deletion(store: Store, path: str, writes: RedisClient) -> None:
    store.verdicts.queue_deletion(writes, path)
    writes.hdel(keys.FILE_SIGNATURES_KEY, path)
    placement_store = PlacementStore(store.redis)
    for placement in placement_store.find_placements(f"path {path}"):
        placement_store.queue_replacement(writes, placement, None)


def _delete_events(store: Store, plan: DeletionPlan) -> None:
    """Delete the events of the planned records that every consumer group has acknowledged."""
    ids = {*plan.airing_ids, *(tag.id for tag in plan.tags), *(b.id for b in plan.bookings)}
    paths = {verdict.path for verdict in plan.verdicts}
    event_ids = (
        event_id
        for event_id, record in store.events.iter_acknowledged()
        if record.get("id") in ids or record.get("path") in paths
    )
    while batch := list(islice(event_ids, _BATCH_SIZE)):
        store.redis.xdel(keys.EVENTS_KEY, *batch)


def _delete_suppressed_airings(redis: RedisClient, plan: DeletionPlan) -> None:
    """Otherwise, undoing a rejection would log them."""
    for key in redis.scan_iter(keys.get_suppressed_airings_key("") + "*", _BATCH_SIZE):
        for id in _select_suppressed_ids(redis.hgetall(key), plan):
            redis.hdel(key, id)


def _select_suppressed_ids(stored: dict[bytes, Any], plan: DeletionPlan) -> Iterator[str]:
    scope = plan.scope
    for id, raw in stored.items():
        record = json.loads(raw)
        if record["started_at"]:
            time = datetime.fromisoformat(record["started_at"]).timestamp()
            if any(start <= time < end for start, end in plan.spans.get(record["source"], ())):
                yield decode_text(id)
        elif scope.before is None and record["source"] in (scope.source, scope.path):
            yield decode_text(id)
