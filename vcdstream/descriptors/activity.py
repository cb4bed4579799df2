"""IBM's temporal fingerprints: the normalised profile of an energy series between two extrema."""

import math
from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from vcdstream.media.samples import AUDIO_SAMPLE_RATE, AudioChunk, SampledFrame
from vcdstream.util.arrays import Array

REGION_COUNT = 16
"""Equal parts of a sequence, each of which contributes one value to its descriptor."""
_TICK_SECONDS = 0.1
"""Sampling interval of an energy series."""
_RADIUS_TICKS = 5
"""Radius of the smoothing window, and of the neighbourhood that an extremum must dominate."""
_MIN_SEQUENCE_TICKS, _MAX_SEQUENCE_TICKS = 25, 60
_MAX_GAP_SECONDS = 3.0
"""A longer interval without a value resets the series."""
_MIN_LOG_ENERGY_RANGE = 0.1
"""A sequence with a smaller range is too flat to describe."""
_MOTION_FRAME_SIZE = 32, 18
_MIN_AMPLITUDE = 1e-3
"""Added to the audio's standard deviation so that silence has a finite logarithm."""
_SMOOTHING_WINDOW = np.hanning(2 * _RADIUS_TICKS + 1) / _RADIUS_TICKS

EnergySeries = list[tuple[float, float]]
"""Pairs of a time in seconds and a log energy."""


class MotionMeter:
    """Measures the mean absolute luma change per second between consecutive frames."""

    def __init__(self) -> None:
        self._previous: tuple[float, Array] | None = None

    def __call__(self, frame: SampledFrame) -> EnergySeries:
        cells = cv2.resize(frame.luma, _MOTION_FRAME_SIZE, interpolation=cv2.INTER_AREA)
        previous, self._previous = self._previous, (frame.time, cells)
        if previous is None:
            return []
        change = cv2.norm(cells, previous[1], cv2.NORM_L1) / cells.size / (frame.time - previous[0])
        return [((frame.time + previous[0]) / 2, math.log1p(change))]


class LoudnessMeter:
    """Measures the log amplitude of each tick of audio."""

    def __init__(self) -> None:
        self._remainder = np.empty(0, np.float32)

    def __call__(self, chunk: AudioChunk) -> EnergySeries:
        samples = np.concatenate([self._remainder, chunk.samples])
        tick_samples = round(_TICK_SECONDS * AUDIO_SAMPLE_RATE)
        start = chunk.end - len(samples) / AUDIO_SAMPLE_RATE
        complete, self._remainder = np.split(samples, [len(samples) // tick_samples * tick_samples])
        levels = np.log(complete.reshape(-1, tick_samples).std(axis=1) + _MIN_AMPLITUDE)
        return [
            (start + (tick + 0.5) * _TICK_SECONDS, level)
            for tick, level in enumerate(levels.tolist())
        ]


class EnergySequence(NamedTuple):
    start: float
    end: float
    regions: Array
    """The mean energy of each region, minus the mean of all regions, divided by their range."""


class EnergySequenceExtractor:
    """Resamples and smooths an energy series, and cuts sequences between its local extrema."""

    def __init__(self) -> None:
        self._previous = -math.inf, 0.0
        self._resampled: deque[float] = deque(maxlen=len(_SMOOTHING_WINDOW))
        self._smoothed: deque[float] = deque(maxlen=_MAX_SEQUENCE_TICKS + _RADIUS_TICKS + 1)
        self._extremum_ticks: deque[int] = deque(maxlen=_MAX_SEQUENCE_TICKS // _RADIUS_TICKS)

    def add_energy(self, time: float, energy: float) -> list[EnergySequence]:
        """Return the sequences that this value completes. `time` must increase between calls."""
        (last_time, last_energy), self._previous = self._previous, (time, energy)
        if time - last_time > _MAX_GAP_SECONDS:
            for series in self._resampled, self._smoothed, self._extremum_ticks:
                series.clear()
            return []
        sequences = []
        first_tick = math.floor(last_time / _TICK_SECONDS) + 1
        for tick in range(first_tick, math.floor(time / _TICK_SECONDS) + 1):
            self._resampled.append(
                last_energy
                + (energy - last_energy) * (tick * _TICK_SECONDS - last_time) / (time - last_time)
            )
            if len(self._resampled) == len(_SMOOTHING_WINDOW):
                self._smoothed.append(float(_SMOOTHING_WINDOW @ np.array(self._resampled)))
                sequences += self._extract_sequences(tick - 2 * _RADIUS_TICKS)
        return sequences

    def _extract_sequences(self, end_tick: int) -> list[EnergySequence]:
        """Return the sequences that end at `end_tick`, if it is a local extremum."""
        series = np.array(self._smoothed)
        window = series[-2 * _RADIUS_TICKS - 1 :]
        if len(window) <= 2 * _RADIUS_TICKS:
            return []
        if _RADIUS_TICKS not in (window.argmax(), window.argmin()):
            return []
        sequences = []
        for start_tick in self._extremum_ticks:
            if _MIN_SEQUENCE_TICKS <= end_tick - start_tick <= _MAX_SEQUENCE_TICKS:
                values = series[start_tick - end_tick - _RADIUS_TICKS - 1 : -_RADIUS_TICKS]
                regions = values.repeat(REGION_COUNT).reshape(REGION_COUNT, -1).mean(axis=1)
                if (energy_range := np.ptp(regions)) > _MIN_LOG_ENERGY_RANGE:
                    regions = (regions - regions.mean()) / energy_range
                    start, end = start_tick * _TICK_SECONDS, end_tick * _TICK_SECONDS
                    sequences.append(EnergySequence(start, end, regions))
        self._extremum_ticks.append(end_tick)
        return sequences
