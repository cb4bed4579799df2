"""Distinguishes a frame that stays on screen from lost video, where timestamps skip an interval."""

import math
from collections import deque

from vcdstream.model.records import Span

_MIN_HOLD_SECONDS, _MAX_FRAME_SECONDS = 0.5, 1.05
"""A longer interval than the former is a hold if it is also several frames, or than the latter."""
_MIN_HOLD_FRAMES = 6
_MAX_HOLD_SECONDS, _MAX_VARIABLE_RATE_HOLD_SECONDS = 10.0, 600.0
_MIN_IRREGULAR_INTERVALS = 3
"""A stream has a variable rate once it has had this many intervals of skipped frames."""
_IRREGULAR_INTERVAL_RATIO = 1.9
_MIN_FRAME_SECONDS = 1 / 60
_MAX_AUDIO_SKEW_SECONDS = 1.5
_MAX_AUDIO_GAPS = 64


class HeldFrameDetector:
    """A frame is held only if the audio, if any, continues, and no packet next to it is corrupt.

    With `expects_losses`, the stream must also have shown that its frame rate is variable.
    """

    def __init__(self, expects_losses: bool) -> None:
        self._max_constant_rate_seconds = 0.0 if expects_losses else _MAX_HOLD_SECONDS
        self._frame_seconds = math.inf
        self._irregular_count = 0
        self.min_hold_seconds = _MAX_FRAME_SECONDS
        self.audio_end_time = -math.inf
        self._audio_gaps: deque[Span] = deque(maxlen=_MAX_AUDIO_GAPS)

    @property
    def is_variable_rate(self) -> bool:
        return self._irregular_count >= _MIN_IRREGULAR_INTERVALS

    def add_audio(self, start: float, end: float) -> None:
        if math.inf > start - self.audio_end_time > _MIN_HOLD_SECONDS:
            self._audio_gaps.append(Span(self.audio_end_time, start))
        self.audio_end_time = max(self.audio_end_time, end)

    def add_interval(self, start: float, end: float, is_corrupt: bool) -> bool:
        """Record the interval between two frames, and return whether the first is held in it."""
        seconds = end - start
        if is_corrupt or seconds <= 0:
            return False
        is_held = seconds > self.min_hold_seconds and self._is_hold(Span(start, end))
        if seconds < self._frame_seconds:
            self._frame_seconds = max(seconds, _MIN_FRAME_SECONDS)
            frames_seconds = _MIN_HOLD_FRAMES * self._frame_seconds
            self.min_hold_seconds = min(max(_MIN_HOLD_SECONDS, frames_seconds), _MAX_FRAME_SECONDS)
        if (
            seconds > _IRREGULAR_INTERVAL_RATIO * self._frame_seconds
            or seconds > _MAX_FRAME_SECONDS
        ):
            self._irregular_count += 1
        return is_held

    def _is_hold(self, interval: Span) -> bool:
        max_seconds = self._max_constant_rate_seconds
        if self.is_variable_rate:
            max_seconds = _MAX_VARIABLE_RATE_HOLD_SECONDS
        audio_time = self.audio_end_time + _MAX_AUDIO_SKEW_SECONDS
        has_audio_stopped = interval.start <= audio_time < interval.end
        return (
            interval.seconds <= max_seconds
            and not has_audio_stopped
            and all(gap.get_overlap(interval) < interval.seconds / 2 for gap in self._audio_gaps)
        )
