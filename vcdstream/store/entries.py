"""Entries of the airing log, and their stored format."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, Self

from vcdstream.model.identity import (
    BOUNDARY_TOLERANCE_SECONDS,
    are_separate_showings,
    get_airing_span,
    is_mostly_within,
    is_same_airing,
    measure_skew,
)
from vcdstream.model.merging import merge_airings
from vcdstream.model.records import Airing, Event, format_timestamp
from vcdstream.model.schema import SchemaError
from vcdstream.store.connection import encode_compact_json
from vcdstream.util import fastjson

FoundBy = Literal["live", "file", "lookback"]
Review = Literal["confirmed", "rejected"]

LOG_ENTRY_COLUMNS = ("airing", "logged_at", "found_by", "review", "interrupted", "detections")
"""A stored entry is a JSON array of these fields, in this order. Each detection is the array
`[run, edition, airing]`, followed by `file_id` if it has one. Its airing is null if it equals the
entry's, and is only its id if nothing else differs. A review's `ReviewDetails` follow as a seventh
element, which release 0.2.0 and earlier did not write."""


class ReviewDetails(NamedTuple):
    reviewer: str | None
    """The name of the token that was used, or None without authentication."""
    reviewed_at: float
    note: str


class Detection(NamedTuple):
    """One pipeline run's latest record of an airing."""

    run: str
    edition: str
    """Distinguishes the successive contents of one file path."""
    airing: Airing
    file_id: str = ""
    """The id of the `FilePlacement` of the watched file in which the airing starts."""


@dataclass(frozen=True)
class LogEntry:
    """One airing in the log, with the detections that it was merged from."""

    airing: Airing
    logged_at: float
    found_by: FoundBy = "live"
    review: Review | None = None
    interrupted: bool = False
    """Monitoring stopped or began during the airing, which may have been longer."""
    detections: tuple[Detection, ...] = ()
    review_details: ReviewDetails | None = None
    """Ignored while `review` is None."""

    @property
    def time(self) -> float:
        """The Unix time of the airing's start or, for a file without a clock, of its logging."""
        started_at = self.airing.started_at
        return started_at.timestamp() if started_at else self.logged_at

    @property
    def aliases(self) -> set[str]:
        """The ids of its detections, other than its own id."""
        return {detection.airing.id for detection in self.detections} - {self.airing.id}

    def to_dict(self) -> dict[str, Any]:
        """Return the record for the event stream and the API."""
        details = self.review_details if self.review else None
        return self.airing.to_dict() | {
            "logged_at": _format_unix_time(self.logged_at),
            "found_by": self.found_by,
            "review": self.review,
            "reviewed_by": details and details.reviewer,
            "reviewed_at": details and _format_unix_time(details.reviewed_at),
            "review_note": (details and details.note) or None,
            "interrupted": self.interrupted,
        }

    def with_review(self, review: Review | None, reviewer: str | None, note: str) -> Self:
        """Return the entry as reviewed now. An identical repeat keeps the time of the first."""
        old, note = self.review_details, note.encode(errors="replace").decode()
        if old and (self.review, old.reviewer, old.note) == (review, reviewer, note):
            return self
        details = ReviewDetails(reviewer, time.time(), note) if review else None
        return replace(self, review=review, review_details=details)

    def encode(self) -> str:
        detections = [
            [run, edition, self._encode_detected(airing), *([file_id] if file_id else [])]
            for run, edition, airing, file_id in self.detections
        ]
        state = [self.logged_at, self.found_by, self.review, self.interrupted]
        details = [list(self.review_details)] if self.review and self.review_details else []
        return encode_compact_json([self.airing.to_dict(), *state, detections, *details])

    @classmethod
    def decode(cls, raw: bytes) -> Self:
        record, logged_at, found_by, review, interrupted, stored_detections, *details = (
            _decode_array(raw)
        )
        airing = Airing.from_stored(record)
        detections = tuple(
            Detection(run, edition, _decode_detected(detected, airing), *file_id)
            for run, edition, detected, *file_id in stored_detections
        )
        review_details = ReviewDetails(*details[0]) if details else None
        return cls(airing, logged_at, found_by, review, interrupted, detections, review_details)

    def get_detection(self, id: str) -> Detection | None:
        return next((detection for detection in self.detections if detection.airing.id == id), None)

    def measure_offset(self, new: Detection) -> float | None:
        """Return the least skew in seconds between `new` and this entry's detections.

        Returns None if `new` describes a different airing.
        """
        candidates = [
            airing
            for run, edition, airing, _ in self.detections
            if run != new.run and edition == new.edition
        ]
        if any(detection.run == new.run for detection in self.detections):
            # This entry already has a detection from new.run, which considered the two distinct.
            # Merge only if another run's detection overlaps more than half of new.airing.
            new_span = get_airing_span(new.airing)
            candidates = [
                airing
                for airing in candidates
                if is_mostly_within(new_span, get_airing_span(airing))
            ]
        matches = (airing for airing in candidates if is_same_airing(airing, new.airing))
        return min((measure_skew(airing, new.airing) for airing in matches), default=None)

    def is_other_showing(self, detection: Detection) -> bool:
        """Return whether `detection` contradicts any of this entry's detections."""
        return any(are_separate_showings(own.airing, detection.airing) for own in self.detections)

    def is_partly_unobserved(self, is_head_missing: bool = False) -> bool:
        """Return whether the airing may be incomplete only because monitoring was interrupted."""
        if self.airing.extent == "full":
            return False
        airings = [detection.airing for detection in self.detections]
        ended_spans = [get_airing_span(airing) for airing in airings if airing.event == "end"]
        stop_times = [get_airing_span(airing).end for airing in airings if airing.event != "end"]
        if is_head_missing or not stop_times:
            return is_head_missing or self.interrupted
        return not all(
            any(start < time <= end + BOUNDARY_TOLERANCE_SECONDS for start, end in ended_spans)
            for time in stop_times
        )

    def replace_detections(self, detections: Sequence[Detection]) -> Self:
        """Return the entry, with its id and review, rebuilt from `detections` alone."""
        entry = replace(self, detections=()).merge_detections(detections, ended=False)
        return replace(entry, interrupted=self.interrupted and entry.airing.extent != "full")

    def merge_detections(self, detections: Sequence[Detection], ended: bool) -> Self:
        """Return the entry with `detections` added. They replace earlier ones with the same id."""
        latest = {detection.airing.id: detection for detection in (*self.detections, *detections)}
        merged = merge_airings([detection.airing for detection in latest.values()])
        event: Event = "end" if ended or self.airing.event == "end" else "update"
        airing = replace(merged, id=self.airing.id, event=event)
        return replace(self, airing=airing, detections=tuple(latest.values()))

    def _encode_detected(self, airing: Airing) -> dict[str, Any] | str | None:
        if airing == self.airing:
            return None
        return airing.id if replace(airing, id=self.airing.id) == self.airing else airing.to_dict()


def _decode_detected(stored: dict[str, Any] | str | None, entry_airing: Airing) -> Airing:
    if isinstance(stored, dict):
        return Airing.from_stored(stored)
    return replace(entry_airing, id=stored) if stored else entry_airing


def _format_unix_time(unix_time: float) -> str:
    return format_timestamp(datetime.fromtimestamp(unix_time, UTC))


def decode_entry_columns(raw: bytes) -> list[Any]:
    """Return the values of `LOG_ENTRY_COLUMNS`."""
    return _decode_array(raw)[: len(LOG_ENTRY_COLUMNS)]


def _decode_array(raw: bytes) -> list[Any]:
    columns: list[Any] = fastjson.decode_json(raw)
    if not 0 <= len(columns) - len(LOG_ENTRY_COLUMNS) <= 1:
        raise SchemaError(
            f"a stored LogEntry has {len(columns)} fields, expected {len(LOG_ENTRY_COLUMNS)} "
            "or one more: upgrade vcdstream to the version that wrote it"
        )
    return columns
