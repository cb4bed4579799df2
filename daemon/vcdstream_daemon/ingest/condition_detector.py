"""Detects a signal that is received but is black, frozen or silent."""

from collections.abc import Sequence

import numpy as np

from vcdstream.media.samples import AudioChunk, SampledFrame
from vcdstream.model.records import Span
from vcdstream.store.coverage import SignalCondition
from vcdstream.util.arrays import Array

MIN_CONDITION_SECONDS = 10.0
"""Duration before a condition is reported. Programmes contain shorter ones on purpose."""
_PIXEL_STRIDE = 3
_MAX_BLACK_LUMA = 32
_MAX_LUMA_NOISE = 12
"""Largest change of a pixel's luma that is attributed to coding noise."""
_MAX_LIT_FRACTION = 0.02
"""Pixels that may exceed `_MAX_BLACK_LUMA` in a black frame, to allow for a logo."""
_MAX_CHANGED_FRACTION = 0.002
"""Pixels that may change in a frozen frame."""
_MAX_SILENCE_RMS = 0.001
"""-60 dBFS."""


class ConditionDetector:
    def __init__(self) -> None:
        self.has_video = False
        """Whether the source declares video. If so, it is black until a frame is decoded."""
        self._start_times: dict[SignalCondition, float] = {}
        self._reported_until: dict[SignalCondition, float] = {}
        self._baseline_luma: Array | None = None

    @property
    def active_conditions(self) -> tuple[SignalCondition, ...]:
        return tuple(self._reported_until)

    def detect_conditions(
        self, frames: Sequence[SampledFrame], audio_chunks: Sequence[AudioChunk]
    ) -> list[tuple[SignalCondition, Span]]:
        """Return the intervals, in source seconds, that are newly known to have a condition."""
        intervals = []
        for frame in frames:
            luma = frame.luma[::_PIXEL_STRIDE, ::_PIXEL_STRIDE].astype(np.int16)
            lit_count = int(np.count_nonzero(luma > _MAX_BLACK_LUMA))
            is_black = lit_count <= _MAX_LIT_FRACTION * luma.size
            is_frozen = self._matches_baseline(luma) and not is_black
            intervals += self._update_condition("black", is_black, frame.time)
            intervals += self._update_condition("frozen", is_frozen, frame.time)
        for chunk in audio_chunks:
            if self.has_video and self._baseline_luma is None:
                intervals += self._update_condition("black", True, chunk.end)
            if len(chunk.samples):
                is_silent = float(chunk.samples.std()) < _MAX_SILENCE_RMS
                intervals += self._update_condition("silent", is_silent, chunk.end)
        return intervals

    def _matches_baseline(self, luma: Array) -> bool:
        """Compare with the last frame that differed, so that slow changes accumulate."""
        baseline = self._baseline_luma
        if baseline is not None and baseline.shape == luma.shape:
            changed_count = np.count_nonzero(abs(luma - baseline) > _MAX_LUMA_NOISE)
            if changed_count <= _MAX_CHANGED_FRACTION * luma.size:
                return True
        self._baseline_luma = luma
        return False

    def _update_condition(
        self, condition: SignalCondition, is_present: bool, time: float
    ) -> list[tuple[SignalCondition, Span]]:
        if not is_present:
            self._start_times.pop(condition, None)
            self._reported_until.pop(condition, None)
            return []
        start_time = self._start_times.setdefault(condition, time)
        if time - start_time < MIN_CONDITION_SECONDS:
            return []
        unreported_span = Span(self._reported_until.get(condition, start_time), time)
        self._reported_until[condition] = time
        return [(condition, unreported_span)]
