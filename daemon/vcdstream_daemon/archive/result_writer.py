"""Writes the results of look-back in one recording, alongside those of live monitoring."""

import logging
import math
import secrets
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import av

from vcdstream.archive.blocks import ArchiveBlock, ArchiveClock
from vcdstream.archive.frames import ArchivedFrames
from vcdstream.archive.lookback_index import LookbackIndex, is_absence_provable
from vcdstream.model import spans
from vcdstream.model.extent import classify_extent
from vcdstream.model.identity import (
    BOUNDARY_TOLERANCE_SECONDS,
    get_airing_span,
    is_explained_by,
    is_same_airing,
)
from vcdstream.model.records import Airing, Span
from vcdstream.store import Store
from vcdstream.store.coverage import SPAN_MERGE_GAP_SECONDS
from vcdstream.store.entries import LogEntry
from vcdstream.store.feedback import FeedbackStore
from vcdstream_daemon.archive.corrections import build_correction, find_displaced_entry
from vcdstream_daemon.archive.evidence import save_archive_evidence
from vcdstream_daemon.evidence.rejection_filter import is_repeat_of_rejection
from vcdstream_daemon.settings import Settings

log = logging.getLogger(__name__)

_MAX_AIRING_SECONDS = 3 * 3600.0
"""How long before an interval a logged airing can have started and still compete in it."""
_CACHE_BEHIND_SECONDS, _CACHE_AHEAD_SECONDS = 60, 3600.0
"""The range of log entries that is cached around a queried span."""
_INCONCLUSIVE_MERGE_GAP_SECONDS = 60
"""Two inconclusive spans this close make the time between them inconclusive too."""
_MAX_UNARCHIVED_SECONDS = 4 * SPAN_MERGE_GAP_SECONDS
"""Monitored time next to an airing that may be missing from the archive through rounding."""


class LookbackResultWriter:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        lookback_index: LookbackIndex,
        first_block: ArchiveBlock,
    ) -> None:
        self._settings, self._store, self._lookback_index = settings, store, lookback_index
        self._source, self._edition = first_block.source, first_block.edition
        self._run_id = secrets.token_hex(8)
        self._clock = ArchiveClock()
        self._archived_spans: list[Span] = []
        self._unwritten_spans: list[Span] = []
        self._has_video = False
        self._undecided_spans: list[tuple[str, Span]] = []
        """Reference ids with the spans of their airings that were left to another entry."""
        self._cached_span = Span(0, 0)
        self._cached_entries: list[LogEntry] = []

    def add_block(self, block: ArchiveBlock) -> None:
        self._clock.add_block(block)
        self._archived_spans = spans.merge_spans([*self._archived_spans, block.span])
        self._has_video |= bool(block.jpeg_frames)
        if len(block.audio_rows):
            self._unwritten_spans = spans.merge_spans(self._unwritten_spans + block.searched_spans)

    def get_logged_airings(self, span: Span) -> list[Airing]:
        """Return the logged airings in `span` that are not rejected, in this recording's time."""
        clock_span = self._to_clock_span(span)
        if (
            not self._cached_span.start
            <= clock_span.start
            <= clock_span.end
            <= self._cached_span.end
        ):
            self._cached_span = Span(
                clock_span.start - _CACHE_BEHIND_SECONDS, clock_span.end + _CACHE_AHEAD_SECONDS
            )
            self._cached_entries = self._fetch_entries(
                Span(clock_span.start - _MAX_AIRING_SECONDS, self._cached_span.end)
            )
            self._cached_entries = [
                entry
                for entry in self._cached_entries
                if get_airing_span(entry.airing).end > self._cached_span.start
            ]
        shift = span.start - clock_span.start
        return [
            replace(
                entry.airing,
                source_start=airing_span.start + shift,
                source_end=airing_span.end + shift,
            )
            for entry in self._cached_entries
            if (airing_span := get_airing_span(entry.airing)).get_overlap(clock_span) > 0
            and entry.review != "rejected"
        ]

    def write_airing(self, airing: Airing, frames: ArchivedFrames) -> bool:
        """Log `airing`, or correct the entry in its slot. Return whether the log changed."""
        clock_span = self._to_clock_span(airing.source_span)
        if self._clock:
            started_at, ended_at = (datetime.fromtimestamp(time, UTC) for time in clock_span)
            airing = replace(airing, started_at=started_at, ended_at=max(started_at, ended_at))
        if airing.extent == "partial":
            is_ambiguous = self._borders_archive_gap(airing.source_span)
            extent = classify_extent(is_complete=False, is_ambiguous=is_ambiguous)
            airing = replace(airing, extent=extent)
        nearby_entries = self._fetch_entries(
            Span(clock_span.start - _MAX_AIRING_SECONDS, clock_span.end)
        )
        if displaced := find_displaced_entry(airing, nearby_entries):
            return self._correct_entry(displaced, airing)
        self._record_slot(airing)
        if any(
            is_explained_by(airing, entry.airing, known_is_rejected=entry.review == "rejected")
            for entry in nearby_entries
        ):
            return False
        if self._apply_rejections(airing, frames):
            return False
        try:
            save_archive_evidence(self._settings, self._store.shelf, airing, frames)
        except (OSError, av.FFmpegError) as error:
            log.warning("cannot save the evidence of airing %s: %s", airing.id, error)
        self._store.log.write_results(
            self._source,
            [airing],
            run=self._run_id,
            found_by="lookback",
            edition=self._edition,
        )
        return True

    def write_searched_spans(
        self, end_time: float, inconclusive_spans: Sequence[tuple[str, Span]]
    ) -> None:
        """Record the coverage up to `end_time`, so that reports can mark spots in it as missed."""
        searched_spans = spans.clip_spans(self._unwritten_spans, Span(-math.inf, end_time))
        self._unwritten_spans = spans.clip_spans(self._unwritten_spans, Span(end_time, math.inf))
        inconclusive_spans, self._undecided_spans = (
            [*inconclusive_spans, *self._undecided_spans],
            [],
        )
        if not self._clock:
            return
        ids_by_span = defaultdict(list)
        for reference in self._lookback_index.get_remaining_references():
            if not is_absence_provable(reference, self._has_video):
                continue
            excluded_spans = spans.merge_spans(
                (span for reference_id, span in inconclusive_spans if reference_id == reference.id),
                _INCONCLUSIVE_MERGE_GAP_SECONDS,
            )
            for span in searched_spans:
                for conclusive_span in spans.find_uncovered(excluded_spans, span):
                    ids_by_span[conclusive_span].append(reference.id)
        for conclusive_span, ids in ids_by_span.items():
            self._store.coverage.record_lookback(
                self._source, ids, self._to_clock_span(conclusive_span)
            )

    def _correct_entry(self, entry: LogEntry, airing: Airing) -> bool:
        """Name the reference of `airing` in `entry` if that is proven. Return whether it was."""
        references = self._lookback_index.get_remaining_references()
        corrected = build_correction(entry, airing, references, self._settings, self._store.shelf)
        if corrected:
            self._store.log.correct_airing(entry.airing.id, corrected)
            self._cached_span = Span(0, 0)
        else:
            reference_ids = airing.reference, *airing.alternatives
            self._undecided_spans += [(id, airing.source_span) for id in reference_ids]
        return corrected is not None

    def _record_slot(self, airing: Airing) -> None:
        """Record the slot of a decided airing as searched, so that it can count as aired short."""
        reference = self._lookback_index.references.get(airing.reference_version)
        if reference and self._clock and airing.extent != "fragment" and not airing.alternatives:
            start, end = get_airing_span(airing)
            start -= airing.reference_start
            end = max(end, start + reference.seconds)
            slot = Span(start - SPAN_MERGE_GAP_SECONDS, end + SPAN_MERGE_GAP_SECONDS)
            self._store.coverage.record_lookback(self._source, [reference.id], slot)

    def _apply_rejections(self, airing: Airing, frames: ArchivedFrames) -> bool:
        """Return whether `airing` was already suppressed, or is suppressed by this call."""
        feedback = FeedbackStore(self._store)
        rejections = feedback.list_rejections(airing.reference)
        return any(
            other.source == airing.source and is_same_airing(airing, other)
            for rejection in rejections
            for other in feedback.list_suppressed_airings(rejection.airing.id)
        ) or any(
            is_repeat_of_rejection(airing, rejection, frames, self._store.shelf)
            and feedback.suppress_airing(airing, rejection, "lookback")
            for rejection in rejections
        )

    def _to_clock_span(self, span: Span) -> Span:
        return Span(self._clock(span.start), self._clock(span.end))

    def _fetch_entries(self, start_range: Span) -> list[LogEntry]:
        bounds = start_range if self._clock else (None, None)
        return [
            entry
            for entry in self._store.log.iter_entries(self._source, None, *bounds)
            if self._clock
            or any(detection.edition == self._edition for detection in entry.detections)
        ]

    def _borders_archive_gap(self, span: Span) -> bool:
        """Return whether monitored time next to `span` is missing from the archive."""
        gaps = spans.find_uncovered(
            self._archived_spans,
            Span(span.start - BOUNDARY_TOLERANCE_SECONDS, span.end + BOUNDARY_TOLERANCE_SECONDS),
        )
        return bool(self._clock) and any(
            spans.sum_seconds(
                self._store.coverage.get_searched_spans(self._source, self._to_clock_span(gap))
            )
            > _MAX_UNARCHIVED_SECONDS
            for gap in gaps
        )
