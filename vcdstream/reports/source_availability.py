"""The searched time, gaps and signal faults of a source."""

import time
from dataclasses import dataclass
from functools import cache, cached_property

from vcdstream.model.records import MEDIUM_LABELS, Medium, Span
from vcdstream.model.spans import clip_spans, find_uncovered, sum_seconds
from vcdstream.store import Store
from vcdstream.store.coverage import CoverageGap
from vcdstream.store.removed_references import list_removed_references
from vcdstream.util.clock import format_duration

MIN_FAULT_SECONDS = 10.0
"""A black, frozen or silent interval of at least this length is a fault of the feed."""
MAX_COVERAGE_LAG_SECONDS = 120.0
"""The stored coverage of a running source can lag the current time by this much."""
MIN_UNDECODED_SECONDS = 2.0
"""A medium's spans begin and end up to one key frame interval apart from the other's."""
USUAL_MEDIUM_WINDOW_SECONDS = 7 * 86400
"""A source normally has a medium if that was decoded within this time of the period."""
_OTHER_MEDIUM: dict[Medium, Medium] = {"video": "audio", "audio": "video"}
_CACHE_BLOCK_SECONDS = 86400
"""The availability around bookings is read from the store in blocks of this length."""
_REDACTED_CAUSE = "the source was not searched"
UNKNOWN_SOURCE = "no source of this name was ever watched"


@dataclass(frozen=True)
class SourceAvailability:
    source: str
    period: Span
    """The elapsed part of the report's period."""
    gaps: list[CoverageGap]
    faults: list[CoverageGap]
    """Intervals that were searched, but were black, frozen or silent."""
    undecoded: dict[Medium, list[CoverageGap]]
    """For each medium that the source normally has: where only the other one was searched."""

    @property
    def all_faults(self) -> list[CoverageGap]:
        return [*self.faults, *(gap for gaps in self.undecoded.values() for gap in gaps)]

    @property
    def searched_seconds(self) -> float:
        return self.period.seconds - sum_seconds(gap.span for gap in self.gaps)

    @property
    def searched_fraction(self) -> float:
        return self.searched_seconds / self.period.seconds if self.period.seconds else 0.0


class AvailabilityReader:
    """Reads the availability of sources, up to the time at which it was created."""

    def __init__(self, store: Store, redact_causes: bool = False) -> None:
        """`redact_causes` replaces the causes of gaps, which can contain URLs and paths."""
        self._redact_causes = redact_causes
        self._store = store
        self._now = time.time()
        self.sources = set(store.coverage.list_sources())
        references = [*list_removed_references(store.redis), *store.shelf.list_references()]
        self.references = {reference.id: reference for reference in references}
        """Including removed references, so that a removal changes no past report."""
        self._get_cutoff_time = cache(self._read_cutoff_time)
        self._get_cached_availability = cache(self.get_availability)
        self.get_unmonitored_reason = cache(self._find_unmonitored_reason)

    @cached_property
    def lookback_pending_ids(self) -> set[str]:
        return self._store.coverage.get_lookback_pending()

    @cached_property
    def _running_sources(self) -> set[str]:
        return {status.name for status in self._store.live.list_statuses() if status.state == "up"}

    def _read_cutoff_time(self, source: str) -> float:
        """Return the current time, less what a running monitor has not stored yet."""
        is_running = source in self._running_sources
        until = self._store.coverage.get_searched_until(source) if is_running else None
        return until if until and 0 < self._now - until < MAX_COVERAGE_LAG_SECONDS else self._now

    def get_availability(
        self, source: str, period: Span, min_fault_seconds: float = MIN_FAULT_SECONDS
    ) -> SourceAvailability:
        end = max(period.start, min(period.end, self._get_cutoff_time(source)))
        elapsed = Span(period.start, end)
        gaps = self._store.coverage.get_gaps(source, elapsed)
        if source not in self.sources:
            gaps = [CoverageGap(gap.span, UNKNOWN_SOURCE) for gap in gaps]
        elif self._redact_causes:
            gaps = [CoverageGap(gap.span, _REDACTED_CAUSE) for gap in gaps]
        faults = [
            CoverageGap(part, f"the feed was {kind}")
            for kind, span in self._store.coverage.get_unhealthy_intervals(source, elapsed)
            if span.seconds >= min_fault_seconds
            for part in clip_spans([span], elapsed)
        ]
        undecoded = {
            medium: self._find_undecoded(source, medium, elapsed)
            for medium in _OTHER_MEDIUM
            if self._store.coverage.has_medium(source, medium, elapsed, USUAL_MEDIUM_WINDOW_SECONDS)
        }
        return SourceAvailability(source, elapsed, gaps, faults, undecoded)

    def _get_window_availability(
        self, source: str, window: Span, min_fault_seconds: float
    ) -> SourceAvailability:
        def clip_gaps(gaps: list[CoverageGap], min_seconds: float = 0) -> list[CoverageGap]:
            return [
                CoverageGap(part, cause)
                for span, cause in gaps
                if span.start < window.end and window.start < span.end
                for part in clip_spans([span], window)
                if part.seconds >= min_seconds
            ]

        start, end = (edge // _CACHE_BLOCK_SECONDS * _CACHE_BLOCK_SECONDS for edge in window)
        bounds = Span(start, end + _CACHE_BLOCK_SECONDS)
        block = self._get_cached_availability(source, bounds, min_fault_seconds)
        undecoded = {
            medium: clip_gaps(gaps, MIN_UNDECODED_SECONDS)
            for medium, gaps in block.undecoded.items()
        }
        return SourceAvailability(
            source, window, clip_gaps(block.gaps), clip_gaps(block.faults), undecoded
        )

    def _find_undecoded(self, source: str, medium: Medium, bounds: Span) -> list[CoverageGap]:
        get_spans = self._store.coverage.get_medium_spans
        unsearched = find_uncovered(get_spans(source, medium, bounds), bounds)
        other_spans = get_spans(source, _OTHER_MEDIUM[medium], bounds) if unsearched else []
        return [
            CoverageGap(part, f"the {MEDIUM_LABELS[medium]} was not decoded")
            for span in unsearched
            if span.seconds >= MIN_UNDECODED_SECONDS
            for part in clip_spans(other_spans, span)
            if part.seconds >= MIN_UNDECODED_SECONDS
        ]

    def _find_unmonitored_reason(self, source: str, id: str, window: Span) -> str | None:
        """Return why an airing of reference `id` in `window` could be undetected, or None."""
        reference = self.references.get(id)
        if reference is None and not self._store.shelf.get_history(id):
            return "the library has no reference with this id"
        if source not in self.sources:
            return UNKNOWN_SOURCE
        if window.end > self._get_cutoff_time(source):
            return "its time has not passed yet"
        reference_seconds = reference.seconds if reference else MIN_FAULT_SECONDS
        min_fault_seconds = min(MIN_FAULT_SECONDS, reference_seconds)
        availability = self._get_window_availability(source, window, min_fault_seconds)
        gaps = availability.gaps
        if reference and availability.undecoded:
            # Where both have video, the audio alone proves only a fragment.
            medium = next((m for m in availability.undecoded if m in reference.media), None)
            if medium is None:
                return f"the source has no {MEDIUM_LABELS[reference.media[0]]} to search"
            gaps = gaps + availability.undecoded[medium]
        if gaps:
            causes = "; ".join(dict.fromkeys(gap.cause for gap in gaps))
            gap_seconds = sum_seconds(gap.span for gap in gaps)
            return f"a gap of {format_duration(gap_seconds)}: {causes}"
        if availability.faults:
            span, cause = max(availability.faults, key=lambda fault: fault.span.seconds)
            return f"{cause} for {format_duration(span.seconds)}"
        searched_spans = self._store.coverage.get_spans_searched_for_reference(source, id, window)
        is_pending = id in self.lookback_pending_ids
        # A replacement inherits the history of its id, but was not searched for before `added_at`.
        awaits_lookback = is_pending and reference and window.start < reference.added_at
        if not find_uncovered(searched_spans, window) and not awaits_lookback:
            return None
        if is_pending:
            return "look-back has yet to search this time for the reference"
        reason = "the reference was not in the library at the time"
        if reference and "video" in reference.media:
            return f"{reason}, and look-back cannot rule out a small or nearly still copy"
        return reason
