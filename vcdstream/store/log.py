"""The airing log. It emits one `start` and one `end` per airing, however often that is detected.

A change to an airing after its `end` is emitted as a `correction`.
"""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Self, TypeVar

from vcdstream.model.merging import select_version
from vcdstream.model.records import Airing, Medium, Span
from vcdstream.store.connection import (
    RedisClient,
    StoreError,
    decode_text,
    encode_compact_json,
    run_transaction,
)
from vcdstream.store.coverage import CoverageStore, UnhealthyInterval
from vcdstream.store.entries import Detection, FoundBy, LogEntry, Review
from vcdstream.store.events import EventStream
from vcdstream.store.fencing import FencingToken, check_token
from vcdstream.store.file_verdicts import FileVerdictUpdater
from vcdstream.store.keys import OPEN_AIRINGS_KEY
from vcdstream.store.log_reader import AiringLogReader
from vcdstream.store.log_transaction import LogTransaction
from vcdstream.store.placements import FileInterval, PlacementStore, find_file_interval
from vcdstream.store.references import RedisReferenceStore
from vcdstream.store.verdicts import Verdict, VerdictStore

T = TypeVar("T")


class AiringLog(AiringLogReader):
    def __init__(
        self,
        redis: RedisClient,
        events: EventStream,
        coverage: CoverageStore,
        verdicts: VerdictStore,
    ) -> None:
        super().__init__(redis)
        self._events = events
        self._coverage = coverage
        self._verdicts = verdicts
        self.file_verdicts = FileVerdictUpdater(redis, verdicts)
        self._reference_store = RedisReferenceStore(redis)
        self._placements = PlacementStore(redis)
        self._fencing_token: FencingToken | None = None

    def with_fencing_token(self, token: FencingToken | None) -> Self:
        """Return this log with writes that raise `LeaseLostError` once `token` is stale."""
        fenced_log = copy(self)
        fenced_log._fencing_token = token
        return fenced_log

    def run_transaction(self, source: str, queue_writes: Callable[[LogTransaction], T]) -> T:
        """Commit the writes of `queue_writes`, which is called again if `source` changes first."""

        def queue_fenced_writes(writes: RedisClient) -> T:
            if self._fencing_token:
                check_token(self._redis, writes, self._fencing_token)
            return queue_writes(LogTransaction(self, self._events, writes))

        return run_transaction(self._redis, source, queue_fenced_writes)

    def write_results(
        self,
        source: str,
        events: Sequence[Airing] = (),
        searched: Sequence[Span] = (),
        *,
        run: str,
        found_by: FoundBy = "live",
        unhealthy: Sequence[UnhealthyInterval] = (),
        verdict: Verdict | None = None,
        edition: str = "",
        searched_by_medium: Mapping[Medium, Sequence[Span]] | None = None,
        files: Sequence[FileInterval] = (),
        missing_head_ids: Collection[str] = (),
        missing_tail_ids: Collection[str] = (),
        corrects_verdicts: bool = False,
    ) -> list[Airing]:
        """Store `events` and the `searched` spans in one idempotent transaction.

        `run` identifies the pipeline run: only detections of different runs are merged. `files`
        are those that the run is reading. `missing_head_ids` and `missing_tail_ids` are the `end`
        events of airings during which monitoring began and stopped. Returns the events that were
        added to the stream, except corrections. Look-back's `events`, and any others with
        `corrects_verdicts`, are added to the stored verdicts of their files.
        """
        detections = []
        for event in (_normalize_event(event, source) for event in events):
            file = find_file_interval(files, event.source_start)
            is_tail_missing = event.event == "end" and event.id in missing_tail_ids
            airing = replace(event, event="update") if is_tail_missing else event
            detection = Detection(run, edition, airing, file.placement.id if file else "")
            detections.append((detection, file and file.get_id_seed(event), is_tail_missing))
        latest = {detection.airing.id: detection for detection, _, _ in detections}

        def queue_writes(transaction: LogTransaction) -> list[Airing]:
            writes = transaction.writes
            for file in files:
                self._placements.queue_progress(writes, file.placement)
            stored_ids = {id for id in latest if transaction.has_detection(latest[id])}
            for detection, id_seed, is_tail_missing in detections:
                if is_tail_missing or detection.airing.id not in stored_ids:
                    transaction.add_detection(
                        detection,
                        found_by,
                        id_seed=id_seed,
                        is_tail_missing=is_tail_missing,
                        is_head_missing=detection.airing.id in missing_head_ids,
                    )
            self._coverage.queue_update(
                writes, source, searched, unhealthy, found_by == "file", searched_by_medium
            )
            if corrects_verdicts or found_by == "lookback":
                entries = {e.airing.id: e for e in map(transaction.get_entry, latest) if e}
                self.file_verdicts.queue_corrections(writes, list(entries.values()))
            elif verdict:
                self._verdicts.queue_verdict(writes, verdict)
            return transaction.emitted_airings

        return self.run_transaction(source, queue_writes)

    def close_open_airings(self, source: str, except_for: Collection[str] = ()) -> list[Airing]:
        """End the open airings of `source` at their last matched time, as interrupted.

        An airing stays open if one of its detections has an id in `except_for`.
        """

        def queue_writes(transaction: LogTransaction) -> list[Airing]:
            for id, open_source in self._redis.hgetall(OPEN_AIRINGS_KEY).items():
                if decode_text(open_source) != source:
                    continue
                entry = self.get_entry(decode_text(id))
                if entry and not any(map(entry.get_detection, except_for)):
                    closed = replace(entry.merge_detections([], ended=True), interrupted=True)
                    transaction.save_entry(entry, closed)
            return transaction.emitted_airings

        return self.run_transaction(source, queue_writes)

    def set_review(
        self, id: str, review: Review | None, *, reviewer: str | None = None, note: str = ""
    ) -> LogEntry:
        """Mark an airing as confirmed or rejected. None clears the review."""
        return self._update_entry(id, lambda entry: entry.with_review(review, reviewer, note))

    def choose_version(self, id: str, reference_id: str) -> LogEntry:
        """Attribute an ended airing to `reference_id`: its reference or one of its alternatives."""

        def update(entry: LogEntry) -> LogEntry:
            airing = _require_ended(entry).airing
            if reference_id not in _list_reference_ids(airing):
                raise StoreError(
                    f"airing {id} did not match {reference_id!r}: "
                    f"expected one of {', '.join(_list_reference_ids(airing))}"
                )
            if reference_id != airing.reference and not self._is_in_library(reference_id):
                raise StoreError(f"the library has no reference {reference_id!r}")
            return self._restrict_versions(entry, [reference_id])

        return self._update_entry(id, update)

    def resolve_removed_reference(self, reference_id: str) -> int:
        """Attribute the undecided airings of a removed reference to their other versions.

        Returns the number of airings that changed.
        """

        def list_remaining_ids(entry: LogEntry) -> list[str]:
            ids = _list_reference_ids(entry.airing)
            remaining_ids = [id for id in ids if id != reference_id and self._is_in_library(id)]
            return remaining_ids if reference_id in ids else []

        def update(entry: LogEntry) -> LogEntry:
            remaining_ids = list_remaining_ids(entry)
            return self._restrict_versions(entry, remaining_ids) if remaining_ids else entry

        ids = [entry.airing.id for entry in self.iter_undecided() if list_remaining_ids(entry)]
        for id in ids:
            self._update_entry(id, update)
        return len(ids)

    def correct_airing(self, id: str, corrected: Airing) -> LogEntry:
        """Replace the record of an ended airing. A confirmation of the old record is cleared."""

        def update(entry: LogEntry) -> LogEntry:
            old = _require_ended(entry).airing
            airing = _normalize_event(replace(corrected, id=old.id, event="end"), old.source)
            if airing == old:
                return entry
            return replace(
                entry,
                airing=airing,
                review=None if entry.review == "confirmed" else entry.review,
                interrupted=entry.interrupted and airing.extent != "full",
                detections=(entry.detections[0]._replace(airing=airing),),
            )

        return self._update_entry(id, update)

    def _update_entry(self, id: str, update: Callable[[LogEntry], LogEntry]) -> LogEntry:
        def require_entry() -> LogEntry:
            if entry := self.get_entry(id):
                return entry
            raise StoreError(f"no airing has the id {id!r}")

        def queue_writes(source: str, transaction: LogTransaction) -> LogEntry | None:
            old = require_entry()
            if old.airing.source != source:  # Its file was moved meanwhile.
                return None
            transaction.save_entry(old, new := update(old))
            self.file_verdicts.queue_corrections(transaction.writes, [new])
            return new

        while True:
            source = require_entry().airing.source
            if entry := self.run_transaction(source, partial(queue_writes, source)):
                return entry

    def _is_in_library(self, reference_id: str) -> bool:
        return self._reference_store.get_reference(reference_id) is not None

    def _restrict_versions(self, entry: LogEntry, reference_ids: Sequence[str]) -> LogEntry:
        """Attribute `entry` to the first of `reference_ids`, with the others as alternatives."""
        reference = self._reference_store.get_reference(reference_ids[0])

        def restrict(airing: Airing) -> Airing:
            if reference and airing.reference != reference.id:
                airing = select_version(airing, reference)
            return replace(airing, alternatives=tuple(reference_ids[1:]))

        detections = (item._replace(airing=restrict(item.airing)) for item in entry.detections)
        return replace(entry, airing=restrict(entry.airing), detections=tuple(detections))


def _list_reference_ids(airing: Airing) -> list[str]:
    return [airing.reference, *airing.alternatives]


def _require_ended(entry: LogEntry) -> LogEntry:
    if entry.airing.event != "end":
        raise StoreError(f"airing {entry.airing.id} has not ended yet")
    return entry


def _normalize_event(event: Airing, source: str) -> Airing:
    """Round-trip `event` through the stored format, so that a repeated write compares equal."""
    return Airing.from_stored(json.loads(encode_compact_json(event.to_dict() | {"source": source})))
