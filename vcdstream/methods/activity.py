"""IBM's temporal methods, over video activity and audio loudness."""

import math
from collections.abc import Callable
from typing import Any, Generic

import numpy as np

from vcdstream.descriptors.activity import (
    REGION_COUNT,
    EnergySequence,
    EnergySequenceExtractor,
    EnergySeries,
    LoudnessMeter,
    MotionMeter,
)
from vcdstream.media.samples import AudioChunk, SampledFrame
from vcdstream.methods.base import Neighbour, SampleT
from vcdstream.methods.pivot_method import PIVOT_COUNT, PivotMethod
from vcdstream.model.records import Medium
from vcdstream.util.arrays import Array, IndexArrays, Rows

_DURATION_BYTES = 4
"""A sequence's log duration is repeated in its vector, so only similar durations are near."""
_DURATION_ORIGIN_SECONDS, _DURATION_LOG_SCALE = 2.4, 250
"""These map the durations of sequences, 2.5 to 6 s, into the range of a byte."""
QUERY_DTYPE = np.dtype(
    [("start", "<f8"), ("end", "<f8"), ("vector", "u1", REGION_COUNT + _DURATION_BYTES)]
)
REFERENCE_DTYPE = np.dtype([*QUERY_DTYPE.descr, ("pivot_distances", "u1", PIVOT_COUNT)])


class ActivityMethod(PivotMethod[SampleT]):
    reference_dtype, query_dtype = REFERENCE_DTYPE, QUERY_DTYPE
    min_votes = 0.6

    def __init__(
        self,
        name: str,
        medium: Medium,
        create_meter: Callable[[], Callable[[SampleT], EnergySeries]],
    ) -> None:
        self.name, self.medium = name, medium
        self._create_meter: Callable[[], Callable[[SampleT], EnergySeries]] = create_meter

    def create_reference_extractor(self) -> "_ActivityExtractor[SampleT]":
        return _ActivityExtractor(self._create_meter(), REFERENCE_DTYPE, self._build_reference_row)

    def create_query_extractor(self) -> "_ActivityExtractor[SampleT]":
        return _ActivityExtractor(self._create_meter(), QUERY_DTYPE, _build_query_row)

    def search_index(self, index: IndexArrays, query: Rows, active_mask: Array) -> list[Neighbour]:
        return [
            Neighbour(reference_index, float(start), float(end), float(index["start"][row]), vote)
            for start, end, vector in query
            for reference_index, row, vote in self.find_nearest(index, vector, active_mask)
        ]

    def _build_reference_row(self, sequence: EnergySequence) -> tuple[Any, ...]:
        return *_build_query_row(sequence), self.compute_pivot_distances(_compute_vector(sequence))


def create_activity_method() -> ActivityMethod[SampledFrame]:
    return ActivityMethod("activity", "video", MotionMeter)


def create_loudness_method() -> ActivityMethod[AudioChunk]:
    return ActivityMethod("loudness", "audio", LoudnessMeter)


def _build_query_row(sequence: EnergySequence) -> tuple[Any, ...]:
    return sequence.start, sequence.end, _compute_vector(sequence)


def _compute_vector(sequence: EnergySequence) -> Array:
    log_duration = math.log((sequence.end - sequence.start) / _DURATION_ORIGIN_SECONDS)
    duration_values = [_DURATION_LOG_SCALE * log_duration] * _DURATION_BYTES
    values = np.concatenate([128 + 127 * sequence.regions, duration_values])
    vector: Array = values.round().astype(np.uint8)
    return vector


class _ActivityExtractor(Generic[SampleT]):
    def __init__(
        self,
        meter: Callable[[SampleT], EnergySeries],
        dtype: np.dtype[Any],
        build_row: Callable[[EnergySequence], tuple[Any, ...]],
    ) -> None:
        self._meter: Callable[[SampleT], EnergySeries] = meter
        self._sequence_extractor = EnergySequenceExtractor()
        self._dtype, self._build_row = dtype, build_row

    def add_sample(self, sample: SampleT) -> Rows:
        rows = [
            self._build_row(sequence)
            for time, energy in self._meter(sample)
            for sequence in self._sequence_extractor.add_energy(time, energy)
        ]
        return np.array(rows, self._dtype)

    def flush(self) -> Rows:
        return np.empty(0, self._dtype)
