"""Maps the positions of a live source, in media seconds, to Unix times."""

import math
import threading
from bisect import bisect_right
from datetime import UTC, datetime
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import NamedTuple

from vcdstream.model.records import Span

DEFAULT_JITTER_SECONDS = 1.0
MAX_DRIFT_RATE = 5e-4
"""The fraction by which the sender's clock may run slower than the local clock."""
FINALIZE_DELAY_SECONDS = 3.0
"""Time in which late media can catch up before its delay counts as lost media."""
_FINALIZE_BATCH_SECONDS = 1
"""Arrivals are finalized in batches of this duration."""
MAX_BURST_MEDIA_SECONDS = 60.0
"""Buffered media that a server may send in a burst on connection."""
_MAX_BURST_SECONDS = 5.0
"""A longer burst means that the feed is faster than real time."""
_BURST_OFFSET_TOLERANCE_SECONDS = 0.2
"""The burst ends at the first arrival whose offset is this close to the lowest one."""
_BURST_END_CONFIRMATION_SECONDS = 0.5
_DATE_TOLERANCE_SECONDS = 0.02
"""A stream date this close to the current mapping does not start a segment."""
_MAX_DATE_CORRECTION_SECONDS = 0.5
"""A stream date further from the current mapping is a discontinuity."""
_DEMUXER_TAIL_SECONDS = 0.5
"""Media that the demuxer may hold back during a stall, and return only when it times out."""
_MIN_RATE = 1e-4
"""Keeps the mapping strictly increasing."""
_SAMPLE_INTERVAL_SECONDS = 0.25
_MAX_SEGMENT_COUNT = 8192


class _ClockSegment(NamedTuple):
    """A linear part of the mapping, from `position` to the start of the next segment."""

    position: float
    time: float
    rate: float = 1.0
    is_discontinuity: bool = False

    def get_timestamp(self, position: float) -> float:
        return self.time + (position - self.position) * self.rate


class _Arrival(NamedTuple):
    position: float
    time: float

    @property
    def offset(self) -> float:
        return self.time - self.position


class StreamClock:
    """The piecewise linear clock of one connection. One thread writes it, and another reads it.

    If the stream carries dates, they define the clock. Otherwise the clock is the lower envelope
    of the arrival times: no frame aired after it arrived, nor after a later frame's arrival less
    the media between the two. That backdates a burst of buffered media, ignores delays that are
    recovered, follows drift, and has a discontinuity where media was lost. A feed that is faster
    than real time is dated by its arrival.

    Arrival times are monotonic, and `set_machine_offset` relates them to Unix times.
    """

    def __init__(
        self, jitter_seconds: float = DEFAULT_JITTER_SECONDS, delay_seconds: float = 0.0
    ) -> None:
        """`delay_seconds` is subtracted from every time."""
        self.jitter_seconds = jitter_seconds
        """The longest arrival delay that does not count as lost media."""
        self._delay_seconds = delay_seconds
        self._machine_offsets: list[tuple[float, float]] = []
        """The positions from which each offset of the machine's clock applies."""
        self._lock = threading.Lock()
        self._segments: list[_ClockSegment] = []
        self._arrivals: list[_Arrival] = []
        self.is_dated = False
        """Whether the stream's own dates define the clock."""
        self.finalized_position = -math.inf
        """Times up to this position are final. Later ones are estimates."""

    def set_machine_offset(self, position: float, offset: float) -> None:
        """Date arrivals from `position` on by adding `offset`. A later call is a clock step."""
        with self._lock:
            self._machine_offsets.append((position, offset))

    def record_stream_date(self, position: float, time: float) -> None:
        """Record the stream's date for `position`, unless arrivals already define the clock."""
        with self._lock:
            segments = self._segments
            if segments and not self.is_dated:
                return
            self.is_dated, self.finalized_position = True, position
            self._arrivals.clear()
            error = abs(segments[-1].get_timestamp(position) - time) if segments else math.inf
            if error > _DATE_TOLERANCE_SECONDS:
                is_discontinuity = error > _MAX_DATE_CORRECTION_SECONDS
                self._add_segment(_ClockSegment(position, time, is_discontinuity=is_discontinuity))

    def record_arrival(self, position: float, now: float) -> None:
        arrivals = self._arrivals
        if self.is_dated:
            self.finalized_position = max(self.finalized_position, position)
        elif not arrivals or position >= arrivals[-1].position + _SAMPLE_INTERVAL_SECONDS:
            with self._lock:
                arrivals.append(_Arrival(position, now))
                cutoff = now - FINALIZE_DELAY_SECONDS
                if (
                    self._try_initialize(now)
                    and arrivals[0].time < cutoff - _FINALIZE_BATCH_SECONDS
                ):
                    self._finalize_arrivals(cutoff)

    def is_ready(self, now: float) -> bool:
        """Return whether positions can be mapped, which needs any initial burst to have ended."""
        with self._lock:
            return self._try_initialize(now)

    def finalize_times(self, now: float) -> None:
        """Make all times final, because no more media will arrive."""
        with self._lock:
            if self._try_initialize(now, is_final=True):
                last_position = self._arrivals[-1].position if self._arrivals else 0.0
                self._arrivals[:] = [
                    arrival
                    for arrival in self._arrivals
                    if arrival.position < last_position - _DEMUXER_TAIL_SECONDS
                    or arrival.time < now - _DEMUXER_TAIL_SECONDS
                ]
                self._finalize_arrivals(math.inf)
            self.finalized_position = math.inf

    def __call__(self, position: float) -> datetime:
        return datetime.fromtimestamp(self.get_timestamp(position), UTC)

    def get_timestamp(self, position: float) -> float:
        with self._lock:
            return self._map_position(position) + self._get_offset(position)

    def get_clock_spans(self, span: Span) -> list[Span]:
        """Map a `span` of positions to spans of Unix time, split at each discontinuity."""
        with self._lock:
            steps = [] if self.is_dated else self._machine_offsets[1:]
            cuts = [position for position, _ in steps if span.start < position < span.end]
            return [
                Span(start + self._get_offset(part[0]), end + self._get_offset(part[0]))
                for part in pairwise([span.start, *cuts, span.end])
                for start, end in self._split_at_discontinuities(Span(*part))
                if end > start
            ]

    def _split_at_discontinuities(self, span: Span) -> list[Span]:
        spans, start = [], self._map_position(span.start)
        first_index, last_index = map(self._find_segment_index, span)
        for index in range(first_index + 1, last_index + 1):
            previous, segment = self._segments[index - 1 : index + 1]
            if segment.is_discontinuity:
                spans.append(Span(start, previous.get_timestamp(segment.position)))
                start = segment.time
        return [*spans, Span(start, self._map_position(span.end))]

    def _get_offset(self, position: float) -> float:
        if self.is_dated or not self._machine_offsets:
            return -self._delay_seconds
        index = max(bisect_right(self._machine_offsets, (position, math.inf)) - 1, 0)
        return self._machine_offsets[index][1] - self._delay_seconds

    def _find_segment_index(self, position: float) -> int:
        return max(bisect_right(self._segments, position, key=attrgetter("position")) - 1, 0)

    def _map_position(self, position: float) -> float:
        if position > self.finalized_position and self._arrivals:
            return self._fit_next_segment()[0].get_timestamp(position)
        return self._segments[self._find_segment_index(position)].get_timestamp(position)

    def _try_initialize(self, now: float, is_final: bool = False) -> bool:
        """Create the first segment if possible. Return whether there is one."""
        if self._segments or not self._arrivals:
            return bool(self._segments)
        first = self._arrivals[0]
        min_offset = min(arrival.offset for arrival in self._arrivals)
        burst_end = next(
            arrival.time
            for arrival in self._arrivals
            if arrival.offset < min_offset + _BURST_OFFSET_TOLERANCE_SECONDS
        )
        is_faster_than_real_time = (
            first.offset - min_offset > MAX_BURST_MEDIA_SECONDS
            or burst_end - first.time > _MAX_BURST_SECONDS
        )
        if not is_faster_than_real_time and now - burst_end >= _BURST_END_CONFIRMATION_SECONDS:
            self._add_segment(_ClockSegment(first.position, first.position + min_offset))
        elif is_faster_than_real_time or is_final:
            self._add_segment(_ClockSegment(*first))
        else:
            return False
        self.finalized_position = first.position
        return True

    def _fit_next_segment(self) -> tuple[_ClockSegment, float]:
        """Return the steepest continuation below all arrivals, and where it touches one."""
        position = self.finalized_position
        time = self._segments[-1].get_timestamp(position)
        rates = [
            ((arrival.time - time) / (arrival.position - position), arrival.position)
            for arrival in self._arrivals
            if arrival.position > position
        ]
        rate, tangent_position = min([*rates, (1 + MAX_DRIFT_RATE, math.inf)])
        return _ClockSegment(position, time, max(rate, _MIN_RATE)), tangent_position

    def _finalize_arrivals(self, cutoff_time: float) -> None:
        """Extend the segments over the arrivals up to `cutoff_time`, and discard those."""
        arrivals = self._arrivals
        suffix_min_offsets = list(accumulate((a.offset for a in reversed(arrivals)), min))[::-1]
        tangent_position = -math.inf
        due_arrivals = [arrival for arrival in arrivals if arrival.time <= cutoff_time]
        for (position, _), min_offset in zip(due_arrivals, suffix_min_offsets, strict=False):
            if position > tangent_position:
                segment, tangent_position = self._fit_next_segment()
                self._add_segment(segment)
            latest_time = position + min_offset
            if latest_time > self._segments[-1].get_timestamp(position) + self.jitter_seconds:
                self._add_segment(_ClockSegment(position, latest_time, is_discontinuity=True))
                tangent_position = -math.inf
            self.finalized_position = position
        del arrivals[: len(due_arrivals)]

    def _add_segment(self, segment: _ClockSegment) -> None:
        segments = self._segments
        is_continuous = not self.is_dated and not segment.is_discontinuity
        if segments and is_continuous and segment.rate == segments[-1].rate:
            return
        segments.append(segment)
        del segments[:-_MAX_SEGMENT_COUNT]
