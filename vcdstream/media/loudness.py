"""Measures the integrated loudness of airings (ITU-R BS.1770) with FFmpeg's `ebur128` filter.

The filter costs as much as the search of a radio source, so it runs only while an airing is open.
"""

import math
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import av
import av.filter
import numpy as np

from vcdstream.model.records import Airing, Span

_MAX_BUFFER_SECONDS, _MAX_BUFFER_SAMPLES = 15.0, 4 << 20
"""Decoded audio that is kept for an airing's first seconds. The samples are of all channels."""
_BLOCK_SECONDS, _BLOCK_STEP_SECONDS = 0.4, 0.1
_ABSOLUTE_GATE_LUFS, _RELATIVE_GATE_LU = -70.0, -10.0
_MAX_BLOCK_LUFS = 60.0
"""Larger values come from corrupt floating-point audio."""
_MAX_TIMESTAMP_ERROR_SECONDS = 0.5
"""A frame further from the end of the previous one begins a new run."""
_MIN_MEASURED_FRACTION = 0.6
"""Of an airing. With less, its loudness is unknown."""


class _TimedFrame(NamedTuple):
    track_index: int
    time: float
    frame: av.AudioFrame
    sample_count: int


class _BlockMeter:
    """Measures the overlapping blocks of a contiguous run of one track's frames."""

    def __init__(self, frame: av.AudioFrame, time: float) -> None:
        self._format = _get_format(frame)
        self._start_time, self._pushed_samples, self._pulled_samples = time, 0, 0
        self._graph = graph = av.filter.Graph()
        graph.threads = 1
        source = graph.add_abuffer(
            sample_rate=frame.sample_rate,
            format=frame.format.name,
            layout=frame.layout.name,
            time_base=Fraction(1, frame.sample_rate),
        )
        graph.link_nodes(source, graph.add("ebur128", "metadata=1"), graph.add("abuffersink"))
        graph.configure()

    def is_continued_by(self, frame: av.AudioFrame, time: float) -> bool:
        expected_time = self._start_time + self._pushed_samples / frame.sample_rate
        return (
            _get_format(frame) == self._format
            and abs(time - expected_time) < _MAX_TIMESTAMP_ERROR_SECONDS
        )

    def push_frame(self, frame: av.AudioFrame) -> dict[int, float]:
        """Return the loudness of the completed blocks, by their start in `_BLOCK_STEP_SECONDS`."""
        frame.pts = self._pushed_samples
        self._graph.push(frame)
        self._pushed_samples += frame.samples
        blocks = {}
        with suppress(av.BlockingIOError):
            while self._pushed_samples - self._pulled_samples >= frame.rate * _BLOCK_STEP_SECONDS:
                output = self._graph.pull()
                assert isinstance(output, av.AudioFrame)
                self._pulled_samples += output.samples
                start = self._pulled_samples / output.sample_rate - _BLOCK_SECONDS
                if start >= 0 and (lufs := output.metadata.get("lavfi.r128.M")):
                    blocks[round((self._start_time + start) / _BLOCK_STEP_SECONDS)] = float(lufs)
        return blocks


def _get_format(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate


class LoudnessMeter:
    """Takes a source's decoded frames, with all their channels, and its events."""

    def __init__(self) -> None:
        self._frames: deque[_TimedFrame] = deque()
        self._sample_count = 0
        self._meters: dict[int, _BlockMeter] = {}
        self._block_lufs: dict[int, dict[int, float]] = defaultdict(dict)
        """The loudness of each track, by block index."""
        self._start_times: dict[str, float] = {}
        """Of the open airings, by id."""

    def add_frame(self, track_index: int, frame: av.AudioFrame, time: float) -> None:
        frames, sample_count = self._frames, frame.samples * frame.layout.nb_channels
        frames.append(_TimedFrame(track_index, time, frame, sample_count))
        self._sample_count += sample_count
        while frames and (
            self._sample_count > _MAX_BUFFER_SAMPLES or frames[0].time < time - _MAX_BUFFER_SECONDS
        ):
            oldest = self._pop_frame()
            if self._start_times:
                self._measure_frame(oldest)

    def annotate_events(self, events: list[Airing]) -> list[Airing]:
        """Return `events`, with `loudness_lufs` set in each `end`. Call it with every event."""
        self._start_times |= {event.id: event.source_start for event in events}
        ends = [event for event in events if event.event == "end"]
        if not ends:
            return events
        while self._frames and self._frames[0].time < max(end.source_end for end in ends):
            self._measure_frame(self._pop_frame())
        annotated = [
            replace(event, loudness_lufs=self._integrate_blocks(event.source_span))
            if event.event == "end"
            else event
            for event in events
        ]
        for end in ends:
            self._start_times.pop(end.id, None)
        # An airing that is yet to be reported may overlap those that have ended.
        cutoff_time = min([ends[-1].source_end - _MAX_BUFFER_SECONDS, *self._start_times.values()])
        for index in [i for i in self._block_lufs if i * _BLOCK_STEP_SECONDS < cutoff_time]:
            del self._block_lufs[index]
        return annotated

    def _pop_frame(self) -> _TimedFrame:
        self._sample_count -= self._frames[0].sample_count
        return self._frames.popleft()

    def _measure_frame(self, timed_frame: _TimedFrame) -> None:
        track_index, time, frame, _ = timed_frame
        if time < min(self._start_times.values()) - _MAX_TIMESTAMP_ERROR_SECONDS:
            return
        meter = self._meters.pop(track_index, None)
        with suppress(av.FFmpegError, ValueError):  # The blocks of such a frame stay unmeasured.
            if meter is None or not meter.is_continued_by(frame, time):
                meter = _BlockMeter(frame, time)
            for index, lufs in meter.push_frame(frame).items():
                if lufs < _MAX_BLOCK_LUFS:
                    self._block_lufs[index][track_index] = lufs
            self._meters[track_index] = meter

    def _integrate_blocks(self, span: Span) -> float | None:
        """Apply the standard's two gates, here because `span` is known only after the filter ran.

        Returns None for silence, and if too little of `span` was decoded.
        """
        indices = range(
            math.ceil(span.start / _BLOCK_STEP_SECONDS),
            math.floor((span.end - _BLOCK_SECONDS) / _BLOCK_STEP_SECONDS) + 1,
        )
        blocks = filter(None, map(self._block_lufs.get, indices))
        powers = np.array([sum(10 ** (lufs / 10) for lufs in block.values()) for block in blocks])
        audible = powers[powers > 10 ** (_ABSOLUTE_GATE_LUFS / 10)]
        if not len(audible) or len(powers) < _MIN_MEASURED_FRACTION * len(indices):
            return None
        gated = audible[audible > audible.mean() * 10 ** (_RELATIVE_GATE_LU / 10)]
        return round(10 * math.log10(gated.mean()), 1)
