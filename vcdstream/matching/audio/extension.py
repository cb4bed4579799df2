"""Extends an audio alignment in one direction, row by row.

Each row is measured (`_measure_row`) and then judged by pure functions (`is_lost`, `apply_row`).
They alternate in one compiled loop, because each decision moves the next measurement.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from vcdstream.descriptors.audio import (
    LEVEL_COLUMN,
    MASK_COLUMN,
    RELIABLE_BIT_PENALTY,
    ROW_SECONDS,
    score_bit_agreement,
)
from vcdstream.matching import thresholds
from vcdstream.util.arrays import Array, compile_kernel
from vcdstream.util.intrinsics import popcount

AGREEMENT, RELIABLE_BITS, MISMATCH_WEIGHT, QUERY_FRAME, GAIN_DB = ROW_LOG_COLUMNS = range(5)
"""The columns of the row log, which holds the measurements of each compared reference row."""

# Kernels take thresholds as arguments. numba would compile a global into its disk cache, which a
# change to `thresholds` does not invalidate.
_KERNEL_THRESHOLDS = (
    thresholds.AUDIO_FULL_CREDIT,
    thresholds.AUDIO_MIN_CREDIT,
    thresholds.AUDIO_MAX_MISMATCH_SECONDS / ROW_SECONDS,
    thresholds.AUDIO_PAUSE_MISMATCH_WEIGHT,
    thresholds.AUDIO_TIMING_GAIN_FRAMES_PER_BIT,
)


class ExtensionState(Enum):
    EXTENDING = auto()
    LOST = auto()
    COMPLETED = auto()
    """The rows up to the reference's end agree only faintly, but as a whole beyond chance."""


@dataclass
class AlignmentExtension:
    """One end of an alignment."""

    direction: int
    """1 for forwards in time, -1 for backwards."""
    next_row: int
    next_frame: float
    """The query frame that corresponds to `next_row`."""
    last_matched_row: int
    credit: float = thresholds.AUDIO_FULL_CREDIT
    """Recent evidence, capped at `AUDIO_FULL_CREDIT`. A row that reaches the cap is matched."""
    mismatched_rows: float = 0.0
    """The weighted count of rows since `last_matched_row`."""
    state: ExtensionState = ExtensionState.EXTENDING

    def extend_to(
        self,
        limit_frame: float,
        reference_rows: Array,
        query_frames: Array,
        first_frame_index: int,
        silence_levels: tuple[float, float],
        speed: float,
        row_log: Array,
    ) -> None:
        """Compare rows into `row_log` until `limit_frame`, the reference's end or a loss.

        `silence_levels` are the levels in dB below which the reference and the query are silent.
        """
        lost, position = _compare_rows(
            reference_rows,
            query_frames,
            first_frame_index,
            limit_frame,
            silence_levels,
            speed,
            self.direction,
            (self.next_row, self.next_frame, self.last_matched_row),
            (self.credit, self.mismatched_rows),
            _KERNEL_THRESHOLDS,
            row_log,
        )
        self.next_row, self.next_frame, self.last_matched_row = position[:3]
        self.credit, self.mismatched_rows = position[3:]
        if lost:
            self.state = ExtensionState.LOST

    def complete_at(self, row: int) -> None:
        self.next_row, self.last_matched_row = row + self.direction, row
        self.state = ExtensionState.COMPLETED

    def resume_at(self, row: int, frame: float) -> None:
        self.next_row, self.next_frame, self.last_matched_row = row, frame, row
        self.credit, self.mismatched_rows = thresholds.AUDIO_FULL_CREDIT, 0.0
        self.state = ExtensionState.EXTENDING


@compile_kernel
def is_lost(credit: float, mismatched_rows: float, min_credit: float, max_rows: float) -> bool:
    """Return whether more than `max_rows` mismatched, or twice as many with `min_credit` left."""
    return mismatched_rows > max_rows and (credit < min_credit or mismatched_rows > 2 * max_rows)


@compile_kernel
def apply_row(
    credit: float,
    mismatched_rows: float,
    agreement: int,
    reliable_bits: int,
    mismatch_weight: float,
    full_credit: float,
) -> tuple[float, float, bool]:
    """Return `credit` and `mismatched_rows` after one row, and whether the row is matched."""
    credit = max(credit + agreement - RELIABLE_BIT_PENALTY * reliable_bits, 0.0)
    if credit >= full_credit and reliable_bits:
        return full_credit, 0.0, True
    return credit, mismatched_rows + mismatch_weight, False


@compile_kernel
def _measure_row(
    reference_rows: Array,
    row: int,
    query_frames: Array,
    position: float,
    silence_levels: tuple[float, float],
    pause_weight: float,
) -> tuple[int, int, float, float, int]:
    """Return a row's agreement, reliable bits, mismatch weight, gain and timing error in bits."""
    agreement = score_bit_agreement(reference_rows, row, query_frames, position)
    reliable_bits = popcount(np.uint64(reference_rows[row, MASK_COLUMN]))
    nearest = int(position + 0.5)
    level = float(query_frames[nearest, LEVEL_COLUMN]) if 0 <= nearest < len(query_frames) else 0.0
    mismatch_weight = 1.0
    if not reliable_bits or reference_rows[row, LEVEL_COLUMN] < silence_levels[0]:
        is_audible = level > max(silence_levels[1], 0.0)
        mismatch_weight = pause_weight if is_audible and query_frames[nearest, MASK_COLUMN] else 0.0
    later = score_bit_agreement(reference_rows, row, query_frames, position + 1)
    earlier = score_bit_agreement(reference_rows, row, query_frames, position - 1)
    gain = level - reference_rows[row, LEVEL_COLUMN]
    return agreement, reliable_bits, mismatch_weight, gain, later - earlier


@compile_kernel
def measure_line(
    reference_rows: Array,
    rows: Array,
    query_frames: Array,
    frames: Array,
    first_frame_index: int,
    silence_levels: tuple[float, float],
    pause_weight: float,
) -> Array:
    """Return the row log of `rows` at the fixed query `frames`, with no decisions."""
    row_log = np.empty((len(rows), 5))
    for index, frame in enumerate(frames):
        position = frame - first_frame_index
        agreement, reliable_bits, weight, gain, _ = _measure_row(
            reference_rows, rows[index], query_frames, position, silence_levels, pause_weight
        )
        row_log[index] = float(agreement), float(reliable_bits), weight, frame, gain
    return row_log


@compile_kernel
def _compare_rows(
    reference_rows: Array,
    query_frames: Array,
    first_frame_index: int,
    limit_frame: float,
    silence_levels: tuple[float, float],
    speed: float,
    direction: int,
    position: tuple[int, float, int],
    counters: tuple[float, float],
    kernel_thresholds: tuple[float, float, float, float, float],
    row_log: Array,
) -> tuple[bool, tuple[int, float, int, float, float]]:
    """Return whether the alignment was lost, and the new `position` and `counters`."""
    row, frame, last_matched_row = position
    credit, mismatched_rows = counters
    full_credit, min_credit, max_mismatched_rows, pause_weight, timing_gain = kernel_thresholds
    while 0 <= row < len(reference_rows) and (limit_frame - frame) * direction >= 0:
        if is_lost(credit, mismatched_rows, min_credit, max_mismatched_rows):
            return True, (row, frame, last_matched_row, credit, mismatched_rows)
        index = frame - first_frame_index
        agreement, reliable_bits, weight, gain, timing_error = _measure_row(
            reference_rows, row, query_frames, index, silence_levels, pause_weight
        )
        row_log[row] = float(agreement), float(reliable_bits), weight, frame, gain
        credit, mismatched_rows, is_matched = apply_row(
            credit, mismatched_rows, agreement, reliable_bits, weight, full_credit
        )
        if is_matched:
            last_matched_row = row
        frame += direction * 2 / speed + (
            timing_gain * timing_error if credit > min_credit else 0.0
        )
        row += direction
    return False, (row, frame, last_matched_row, credit, mismatched_rows)
