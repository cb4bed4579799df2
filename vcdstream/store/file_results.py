"""Keeps a watched file's results in the log once: they move with it, and a search replaces them."""

import secrets
from dataclasses import replace
from datetime import UTC, datetime

from vcdstream.model.identity import MAX_CLOCK_SKEW_SECONDS, get_airing_span, is_mostly_within
from vcdstream.model.records import Airing, Span
from vcdstream.model.spans import find_uncovered
from vcdstream.store import Store
from vcdstream.store.coverage import MAX_RECORDING_SECONDS
from vcdstream.store.entries import Detection, LogEntry
from vcdstream.store.fencing import watch_key
from vcdstream.store.keys import get_transaction_guard_key
from vcdstream.store.log_transaction import LogTransaction
from vcdstream.store.placements import FileMovedError, FilePlacement, PlacementStore

_MAX_TRACK_OVERHANG_SECONDS = 1.5
"""How far searched time extends beyond a file's end, where its audio outlasts its video."""
_MAX_LEAD_SECONDS = 3600
"""How long before a file an airing that continues in it is looked for."""


class FileResultStore:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._placements = PlacementStore(store.redis)

    def place_file(self, old: FilePlacement | None, new: FilePlacement) -> None:
        """Store `new`, and move the airings of `old` to its source and start time.

        Each moved airing keeps its id and review, and gets a `correction`. The searched time of
        `old` becomes a gap. Raises `FileMovedError` if another process has moved `old` first.
        """

        def queue_writes(transaction: LogTransaction) -> None:
            writes = transaction.writes
            if old and old.source != new.source:
                guard_key = get_transaction_guard_key(old.source)
                watch_key(writes, guard_key)
                writes.set(guard_key, "").delete(guard_key)
            if (stored := self._placements.get_placement(new.id)) and (
                replace(stored, searched_span=None) == new
            ):
                return
            current = old and self._placements.require_unmoved(old)
            if current and old and current.path != old.path:
                raise FileMovedError(f"{old.path} has moved to {current.path}")
            placement = new
            if current and current.has_same_timeline(new):
                placement = replace(new, searched_span=current.searched_span)
            elif current:
                self._move_results(transaction, current, new)
            self._placements.queue_replacement(writes, current, placement)
            if current and current.path != new.path:
                self._store.verdicts.queue_deletion(writes, current.path, current.sha256)

        self._store.log.run_transaction(new.source, queue_writes)

    def supersede_results(self, placement: FilePlacement, run: str, span: Span | None) -> None:
        """Replace what earlier searches found in a file with what `run` found in all of it.

        For a recorder's file, only airings within the Unix time `span` are replaced. An airing
        that `run` did not find is withdrawn, unless it was reviewed or `run` lacked its reference.
        """

        def is_replaced(detection: Detection) -> bool:
            return (
                detection.run != run
                and _is_in_file(detection, placement)
                and (span is None or get_airing_span(detection.airing).end <= span.end)
            )

        def queue_writes(transaction: LogTransaction) -> None:
            entries = self._list_entries(self._placements.require_unmoved(placement))
            found = [item for entry in entries for item in entry.detections if item.run == run]
            for entry in entries:
                is_found = any(item.run == run for item in entry.detections)
                remaining = [
                    item
                    for item in entry.detections
                    if not is_replaced(item)
                    or not (is_found or self._is_refuted(item.airing, entry, found))
                ]
                if len(remaining) < len(entry.detections) and not _loses_version(entry, remaining):
                    transaction.replace_detections(entry, remaining)

        self._store.log.run_transaction(placement.source, queue_writes)

    def _is_refuted(self, airing: Airing, entry: LogEntry, found: list[Detection]) -> bool:
        """Return whether a search that found only `found` refutes `airing`, a part of `entry`."""
        span = get_airing_span(airing)
        is_reattributed = any(
            is_mostly_within(span, other_span) and is_mostly_within(other_span, span)
            for other_span in (get_airing_span(detection.airing) for detection in found)
        )
        was_searched = self._store.shelf.get_by_version(airing.reference_version) is not None
        return is_reattributed or (was_searched and not entry.review)

    def _list_entries(self, placement: FilePlacement) -> list[LogEntry]:
        """Return the entries that may have detections in the file."""
        if placement.start_time is None:
            return list(self._store.log.iter_entries(placement.source))
        if not (span := placement.searched_span):
            return []
        since, until = span.start - _MAX_LEAD_SECONDS, span.end + MAX_CLOCK_SKEW_SECONDS
        return list(self._store.log.iter_entries(placement.source, None, since, until))

    def _move_results(
        self, transaction: LogTransaction, old: FilePlacement, new: FilePlacement
    ) -> None:
        exclusive_spans: list[Span] = []
        if old.searched_span:
            start, end = old.searched_span
            other_spans = self._placements.list_other_spans(old, MAX_RECORDING_SECONDS)
            exclusive_spans = find_uncovered(
                other_spans, Span(start, end + _MAX_TRACK_OVERHANG_SECONDS)
            )
            self._store.coverage.queue_removal(transaction.writes, old.source, exclusive_spans)

        def is_moved(entry: LogEntry, detection: Detection) -> bool:
            if detection.file_id or old.start_time is None:
                return _is_in_file(detection, old)
            # Look-back and release 0.2.0 do not record the file of a channel's airing.
            start_time = get_airing_span(detection.airing).start
            return (entry.found_by == "lookback" or not old.id) and any(
                start <= start_time < end for start, end in exclusive_spans
            )

        moved_ids = []
        for entry in self._list_entries(old):
            remaining = [item for item in entry.detections if not is_moved(entry, item)]
            moved = [
                Detection(item.run, new.log_edition, _move_airing(item.airing, old, new), new.id)
                for item in entry.detections
                if item not in remaining
            ]
            if moved and not remaining:
                airing = _move_airing(entry.airing, old, new)
                transaction.save_entry(entry, replace(entry, airing=airing, detections=(*moved,)))
                moved_ids.append(entry.airing.id)
            elif moved:  # Another file had the same reference at the same time.
                transaction.replace_detections(entry, remaining)
                for item in moved:
                    airing = replace(item.airing, id=secrets.token_hex(8))
                    id_seed = f"{new.sha256} {entry.airing.id}"
                    transaction.add_detection(item._replace(airing=airing), "file", id_seed=id_seed)
        for id in moved_ids:
            if moved_entry := transaction.get_entry(id):
                transaction.merge_with_duplicate(moved_entry)


def _is_in_file(detection: Detection, placement: FilePlacement) -> bool:
    if placement.start_time is None:
        return detection.edition == placement.edition
    return detection.file_id == placement.id


def _loses_version(entry: LogEntry, detections: list[Detection]) -> bool:
    """Return whether `detections` alone would undo the choice of `entry`'s version."""
    if not detections or entry.airing.alternatives:
        return False
    return bool(entry.replace_detections(detections).airing.alternatives)


def _move_airing(airing: Airing, old: FilePlacement, new: FilePlacement) -> Airing:
    start, end = (time - (old.start_time or 0) for time in get_airing_span(airing))
    if new.start_time is None:
        return replace(
            airing,
            source=new.source,
            source_start=round(max(start, 0.0), 3),
            source_end=round(end, 3),
            started_at=None,
            ended_at=None,
        )
    started_at, ended_at = (
        datetime.fromtimestamp(round(new.start_time + offset, 3), UTC) for offset in (start, end)
    )
    return replace(airing, source=new.source, started_at=started_at, ended_at=ended_at)
