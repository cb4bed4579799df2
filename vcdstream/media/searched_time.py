"""Accounts for the time in which each medium of a source was received and searched."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from vcdstream.media.packets import MediaPacket
from vcdstream.media.samples import AudioChunk, SampledFrame
from vcdstream.model.records import Medium, Span
from vcdstream.model.spans import clip_spans, find_uncovered, merge_spans
from vcdstream.model.verdicts import UNSEARCHED_PREFIX

SpansByMedium = dict[Medium, list[Span]]

_MAX_DROPOUT_SECONDS = 1.1
"""A shorter interval without media cannot contain a copy, and counts as searched."""
_MAX_SAMPLE_INTERVAL_SECONDS = 3.0
"""Received video between two sampled frames that are at most this far apart is searched."""
_MAX_MEDIUM_LAG_SECONDS = 5.0
"""How long searched time is withheld for a medium that is behind the other."""
_MAX_SAMPLE_AGE_SECONDS = 20.0
"""Media that arrives this long after the other medium is too old for the matcher to follow."""
_MAX_EDGE_SECONDS = 3.0
"""Unsearched time up to this long at a file's start or end is not reported: a recording begins
between key frames, and its tracks begin and end at different times."""
_MAX_FORMATTED_INTERVALS = 3


class UnsearchedInterval(NamedTuple):
    """Seconds of a file or stream in which `media` were not searched."""

    start: float
    end: float
    media: tuple[Medium, ...]
    reason: str

    def __str__(self) -> str:
        media = " and ".join(self.media)
        return f"{media} from {self.start:.1f} to {self.end:.1f} s ({self.reason})"


def format_unsearched(intervals: Sequence[UnsearchedInterval]) -> str:
    """Return one line that names the first few `intervals`, or "" if there are none."""
    descriptions = [str(interval) for interval in intervals[:_MAX_FORMATTED_INTERVALS]]
    if omitted := intervals[_MAX_FORMATTED_INTERVALS:]:
        seconds = sum(interval.end - interval.start for interval in omitted)
        descriptions.append(f"and {len(omitted)} more, {seconds:.1f} s in total")
    return UNSEARCHED_PREFIX + "; ".join(descriptions) if intervals else ""


@dataclass
class Reception:
    """What a source delivered during one pipeline step, whether or not it could be decoded."""

    spans: SpansByMedium = field(default_factory=dict)
    expected_media: frozenset[Medium] = frozenset()
    """The media that the source has declared so far, and that the profile searches."""
    unusable_media: Mapping[Medium, str] = field(default_factory=dict)
    """For each declared medium without a usable track, the reason."""
    is_broadcast: bool = False
    follows_format_changes: bool = False


class SearchedTimeTracker:
    """Derives a pipeline's searched time from its packets and its decoded samples."""

    def __init__(self, searchable_media: Iterable[Medium]) -> None:
        self._searchable_media = frozenset(searchable_media)
        self._reception = Reception()
        self._start_time, self._end_time = math.inf, -math.inf
        self._received_until: dict[Medium, float] = {}
        self._recent_video_spans: list[Span] = []
        self._searched_until: dict[Medium, float] = {}
        self._pending_spans: SpansByMedium = defaultdict(list)
        self._reported_until = self._step_start_time = -math.inf

    def add_packet(self, packet: MediaPacket) -> None:
        reception, traits, medium = self._reception, packet.traits, packet.medium
        if medium not in reception.spans:
            reception.expected_media |= self._searchable_media & {
                medium,
                *traits.declared_media,
                *traits.unusable_media,
            }
            reception.unusable_media = {**reception.unusable_media, **traits.unusable_media}
            reception.is_broadcast = traits.is_broadcast
            reception.follows_format_changes = traits.follows_format_changes
        start, end = packet.time - packet.reorder_seconds, packet.progress_time + packet.seconds
        self._start_time = min(self._start_time, max(packet.progress_time, 0.0))
        self._end_time = max(self._end_time, end)
        received_until = self._received_until.get(medium, self._start_time)
        if start - received_until <= _MAX_DROPOUT_SECONDS:
            start = received_until
        self._received_until[medium] = max(end, received_until)
        _append_span(reception.spans.setdefault(medium, []), start, end)
        if medium == "video":
            _append_span(self._recent_video_spans, start, end)

    def add_samples(
        self, frames: Sequence[SampledFrame], chunks: Sequence[AudioChunk], final: bool
    ) -> None:
        """Account for the samples that were described. `final` marks the end of the input."""
        min_time = self._step_start_time - _MAX_SAMPLE_AGE_SECONDS
        self._step_start_time = self._end_time
        frames = [frame for frame in frames if frame.time >= min_time]
        for chunk in chunks:
            if chunk.end >= min_time:
                self._add_searched_span("audio", chunk.time, chunk.end)
        for frame in frames:
            self._add_sample_time(frame.time)
        if final and "video" in self._searched_until:
            self._add_sample_time(self._received_until["video"])
        if final:
            for medium in list(self._searched_until):
                self._add_searched_span(medium, self._end_time, self._end_time)
        cutoff = self._end_time - _MAX_MEDIUM_LAG_SECONDS - _MAX_SAMPLE_INTERVAL_SECONDS
        while len(self._recent_video_spans) > 2 and self._recent_video_spans[0].end < cutoff:
            del self._recent_video_spans[0]

    def pop_reception(self) -> Reception:
        reception = self._reception
        self._reception = replace(reception, spans={})
        return reception

    def pop_searched_spans(self, final: bool) -> tuple[list[Span], SpansByMedium]:
        """Remove and return the time searched in any medium, and in each. No span repeats."""
        min_active_time = self._end_time - _MAX_MEDIUM_LAG_SECONDS
        active_ends = [end for end in self._searched_until.values() if end >= min_active_time]
        frontier = math.inf if final else min(active_ends, default=math.inf)
        spans_by_medium: SpansByMedium = {}
        for medium, spans in self._pending_spans.items():
            if ready_spans := clip_spans(spans, Span(-math.inf, frontier)):
                spans_by_medium[medium] = ready_spans
            spans[:] = clip_spans(spans, Span(frontier, math.inf))
        union = merge_spans(span for spans in spans_by_medium.values() for span in spans)
        if union := clip_spans(union, Span(self._reported_until, math.inf)):
            self._reported_until = union[-1].end
        return union, spans_by_medium

    def _add_sample_time(self, time: float) -> None:
        previous_time = self._searched_until.get("video")
        if previous_time is not None and time - previous_time <= _MAX_SAMPLE_INTERVAL_SECONDS:
            for span in clip_spans(self._recent_video_spans, Span(previous_time, time)):
                self._add_searched_span("video", *span)
        self._add_searched_span("video", time, time)

    def _add_searched_span(self, medium: Medium, start: float, end: float) -> None:
        searched_until = self._searched_until.get(medium, self._start_time)
        if start - searched_until <= _MAX_DROPOUT_SECONDS:
            start = searched_until
        _append_span(self._pending_spans[medium], start, end)
        self._searched_until[medium] = max(end, searched_until)


class SearchLedger:
    """Accumulates the steps of a pipeline, to report what was not searched and why."""

    def __init__(self) -> None:
        self._reception = Reception()
        self._received_spans: SpansByMedium = defaultdict(list)
        self._searched_spans: SpansByMedium = defaultdict(list)

    @property
    def end_time(self) -> float:
        """The end of the latest packet."""
        return max((spans[-1].end for spans in self._received_spans.values() if spans), default=0.0)

    def add_step(self, searched_by_medium: SpansByMedium, reception: Reception) -> None:
        self._reception = reception
        for totals, additions in (
            (self._searched_spans, searched_by_medium),
            (self._received_spans, reception.spans),
        ):
            for medium, spans in additions.items():
                for span in spans:
                    _append_span(totals[medium], *span)

    def find_unsearched(self, bounds: Span) -> list[UnsearchedInterval]:
        """Return the intervals within `bounds` that were not searched, ordered by start."""
        whole_span = Span(min(bounds.start, 0.0), max(bounds.end, self.end_time))
        received_spans = [span for spans in self._received_spans.values() for span in spans]
        lost_spans = _find_long_gaps(received_spans, whole_span)
        media = tuple(sorted(self._reception.expected_media, reverse=True))
        intervals = [UnsearchedInterval(*span, media, "the signal was lost") for span in lost_spans]
        for medium in media:
            for span in _find_long_gaps([*self._searched_spans[medium], *lost_spans], whole_span):
                if reason := self._get_reason(medium, span, whole_span):
                    intervals.append(UnsearchedInterval(*span, (medium,), reason))
        return sorted(
            interval._replace(start=span.start, end=span.end)
            for interval in intervals
            for span in clip_spans([Span(interval.start, interval.end)], bounds)
            if span.seconds > _MAX_DROPOUT_SECONDS
        )

    def _get_reason(self, medium: Medium, span: Span, whole_span: Span) -> str | None:
        """Return why `medium` was not searched in `span`, or None if it had nothing to search."""
        is_at_edge = span.start <= whole_span.start or span.end >= whole_span.end
        if is_at_edge and span.seconds <= _MAX_EDGE_SECONDS and self._searched_spans[medium]:
            return None
        received_spans = clip_spans(self._received_spans[medium], span)
        if any(received.seconds > _MAX_DROPOUT_SECONDS for received in received_spans):
            return "it could not be decoded"
        if medium in self._reception.unusable_media:
            return self._reception.unusable_media[medium]
        # Outside broadcasts, a track may be shorter than its file.
        return None if is_at_edge and not self._reception.is_broadcast else "it is missing"


def _find_long_gaps(spans: Iterable[Span], bounds: Span) -> list[Span]:
    return [gap for gap in find_uncovered(spans, bounds) if gap.seconds > _MAX_DROPOUT_SECONDS]


def _append_span(spans: list[Span], start: float, end: float) -> None:
    """Add a span that starts no earlier than the last of `spans`, merging them if they touch."""
    if spans and start <= spans[-1].end:
        if end > spans[-1].end:
            spans[-1] = Span(spans[-1].start, end)
    elif end > start:
        spans.append(Span(start, end))
