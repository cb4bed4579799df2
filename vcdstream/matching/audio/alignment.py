"""Measures one alignment of a reference's audio with a source."""

import numpy as np

from vcdstream.descriptors.audio import (
    FRAME_SECONDS,
    LEVEL_COLUMN,
    PITCH_SEMITONES,
    PLAYBACK_VARIANTS,
    RELIABLE_BIT_PENALTY,
    ROW_SECONDS,
    AudioFrameBuffer,
    Playback,
)
from vcdstream.matching import thresholds
from vcdstream.matching.audio.extension import (
    AGREEMENT,
    GAIN_DB,
    MISMATCH_WEIGHT,
    QUERY_FRAME,
    RELIABLE_BITS,
    ROW_LOG_COLUMNS,
    AlignmentExtension,
    ExtensionState,
    measure_line,
)
from vcdstream.matching.audio.seeds import AudioSeed, find_audio_seeds
from vcdstream.matching.audio.state_machine import AudioObservation, is_faint_match
from vcdstream.matching.tracks import TimeAlignment
from vcdstream.model.records import Span
from vcdstream.util.arrays import Array

_FRAMES_PER_ROW = 2


class AudioAlignment:
    """An alignment that is extended from a seed in both directions.

    The constructor extends it backwards, as far as source time `min_start_time`. The attributes
    below are set by `extend_to`.
    """

    observation: AudioObservation
    time_alignment: TimeAlignment
    is_layer_missing: bool

    def __init__(
        self,
        reference_rows: Array,
        reference_seconds: float,
        frames: AudioFrameBuffer,
        seed: AudioSeed,
        min_start_time: float,
    ) -> None:
        self._reference_rows, self._reference_seconds = reference_rows, reference_seconds
        self._frames = frames
        self.pitch_index, self.speed = seed.pitch_index, seed.speed
        self._row_log = np.zeros((len(reference_rows), len(ROW_LOG_COLUMNS)))
        self._silence_levels = _measure_silence_levels(reference_rows, frames, seed)
        self._seed_row = row = seed.middle_row
        self._forward = AlignmentExtension(1, row, seed.to_frame(row), row)
        backward = AlignmentExtension(-1, row, seed.to_frame(row), row)
        min_start_time = max(min_start_time, frames.start_index * FRAME_SECONDS)
        self._extend(backward, min_start_time / FRAME_SECONDS)
        self._try_complete(backward, min_start_time / FRAME_SECONDS)
        self._awaits_completion = False
        self._first_row, self._start_time = self._locate_boundary(backward, min_start_time)
        self._reset_totals()

    def extend_to(self, time: float, final: bool) -> AudioObservation:
        """Extend forwards to `time`, which is the end of the source if `final`."""
        self._extend(self._forward, time / FRAME_SECONDS - (0 if final else _FRAMES_PER_ROW))
        is_decided = self._try_complete(self._forward, time / FRAME_SECONDS)
        self._awaits_completion = not is_decided
        last_row, end_time = self._locate_boundary(self._forward, time if final else None)
        self._summarize(last_row, end_time, time, final)
        return self.observation

    def truncate_at(self, time: float) -> None:
        """End the alignment at a source time inside its span."""
        frames = self._row_log[self._first_row : self._last_row, QUERY_FRAME]
        last_row = self._first_row + int(np.searchsorted(frames, time / FRAME_SECONDS))
        self._forward.state, self._awaits_completion = ExtensionState.LOST, False
        self._reset_totals()
        self._summarize(last_row, time, self.observation.measured_until, final=False)

    @property
    def compensation(self) -> Playback | None:
        return self._frames.playback

    @property
    def playback(self) -> Playback:
        pitch = self.compensation.pitch if self.compensation else PITCH_SEMITONES[self.pitch_index]
        return Playback(pitch, self.speed)

    @property
    def is_lost(self) -> bool:
        return self._forward.state is ExtensionState.LOST

    def measure_distance(self, seed: AudioSeed) -> float:
        """Return the seconds of reference between `seed` and this alignment."""
        expected = self.time_alignment.to_reference(seed.start_frame * FRAME_SECONDS)
        return abs(expected - seed.start_row * ROW_SECONDS)

    def accumulate_evidence(self, times: Array) -> Array:
        """Return the cumulative evidence at ascending `times`, from just before the first."""
        start_row = round(self.time_alignment.to_reference(times[0]) / ROW_SECONDS)
        start_row = max(start_row - thresholds.AUDIO_MAX_SLIP_ROWS, self._first_row)
        rows = self._row_log[min(start_row, self._last_row) : self._last_row + 1]
        evidence = np.cumsum(rows[:, AGREEMENT] - RELIABLE_BIT_PENALTY * rows[:, RELIABLE_BITS])
        return np.asarray(np.interp(times, rows[:, QUERY_FRAME] * FRAME_SECONDS, evidence))

    def get_row_scores(self) -> tuple[Array, Array]:
        """Return each row's agreement and reliable bits. Both are 0 in pauses and if unmeasured."""
        audible_mask = self._row_log[:, MISMATCH_WEIGHT] == 1
        agreement, reliable_bits = self._row_log[:, [AGREEMENT, RELIABLE_BITS]].T * audible_mask
        return agreement, reliable_bits

    def _reset_totals(self) -> None:
        self._totals_stop_row, self._totals = self._first_row, np.zeros(4)

    def _summarize(
        self, last_row: int, end_time: float, measured_until: float, final: bool
    ) -> None:
        self._last_row = last_row
        # Rows that the boundary can no longer exclude are summed only once.
        stop_row = self._forward.last_matched_row - thresholds.AUDIO_EDGE_SEARCH_ROWS
        stop_row = max(min(stop_row, last_row), self._totals_stop_row)
        self._totals = self._totals + _sum_rows(self._row_log[self._totals_stop_row : stop_row])
        self._totals_stop_row = stop_row
        totals = self._totals + _sum_rows(self._row_log[stop_row : last_row + 1])
        evidence, agreement, reliable_bits, unmatched_rows = totals.tolist()
        span = Span(self._start_time, max(end_time, self._start_time))
        self.observation = AudioObservation(
            span=span,
            evidence=evidence,
            score=_compute_score(agreement, reliable_bits),
            matched_seconds=max(span.seconds - unmatched_rows * ROW_SECONDS / self.speed, 0.0),
            starts_at_first_row=self._first_row == 0,
            is_exhausted=self._is_exhausted(self._forward) and not self._awaits_completion,
            measured_until=measured_until,
            is_final=final,
        )
        max_rows = thresholds.AUDIO_LAYER_MAX_BLOCKS * thresholds.AUDIO_LAYER_BLOCK_ROWS
        recent_rows = self._row_log[max(self._first_row, last_row - max_rows) : last_row + 1]
        self.is_layer_missing = (
            self.observation.score < thresholds.AUDIO_LAYER_CHECK_MAX_SCORE
            and _is_layer_missing(recent_rows)
        )
        self._fit_time_alignment(last_row)

    def _extend(self, extension: AlignmentExtension, limit_frame: float) -> None:
        while extension.state is ExtensionState.EXTENDING:
            extension.extend_to(
                limit_frame,
                self._reference_rows,
                self._frames.words[self.pitch_index],
                self._frames.start_index,
                self._silence_levels,
                self.speed,
                self._row_log,
            )
            if not self._try_reacquire(extension):
                return

    def _is_exhausted(self, extension: AlignmentExtension) -> bool:
        has_more_rows = 0 <= extension.next_row < len(self._reference_rows)
        return extension.state is ExtensionState.LOST or not has_more_rows

    def _try_complete(self, extension: AlignmentExtension, limit_frame: float) -> bool:
        """Extend over the reference's last seconds if other sound only masks them.

        That is so when another offer is read over the same music, or a presenter talks over the
        end. Return False if the source up to `limit_frame` is too short to decide.
        """
        direction, row = extension.direction, extension.last_matched_row
        rows = np.arange(
            row + direction, len(self._reference_rows) if direction > 0 else -1, direction
        )
        low, high = thresholds.AUDIO_FAINT_END_RANGE_SECONDS
        if not self._is_exhausted(extension) or not low < len(rows) * ROW_SECONDS < high:
            return True
        frames = self._row_log[row, QUERY_FRAME] + (rows - row) * _FRAMES_PER_ROW / self.speed
        if (
            frames[-1] - limit_frame
        ) * direction > _FRAMES_PER_ROW * thresholds.AUDIO_EDGE_SNAP_ROWS:
            return False
        row_log = measure_line(
            self._reference_rows,
            rows,
            self._frames.words[self.pitch_index],
            frames,
            self._frames.start_index,
            self._silence_levels,
            thresholds.AUDIO_PAUSE_MISMATCH_WEIGHT,
        )
        if is_faint_match(row_log[:, AGREEMENT], row_log[:, RELIABLE_BITS]):
            self._row_log[rows] = row_log
            extension.complete_at(int(rows[-1]))
        return True

    def _try_reacquire(self, extension: AlignmentExtension) -> bool:
        """Resume a lost extension at a slightly different offset. Return whether it resumed."""
        if extension.state is not ExtensionState.LOST:
            return False
        time, is_forward = extension.next_frame * FRAME_SECONDS, extension.direction > 0
        seconds = thresholds.AUDIO_REACQUISITION_PROBE_SECONDS
        probe = Span(time - seconds, time) if is_forward else Span(time, time + seconds)
        expected = extension.next_row * ROW_SECONDS + (probe.start - time) * self.speed
        max_slip = thresholds.AUDIO_MAX_SLIP_ROWS * ROW_SECONDS
        search_range = Span(expected - max_slip, expected + max_slip)
        for seed in find_audio_seeds(
            self._reference_rows, self._frames, probe, search_range, self.pitch_index, self.speed
        ):
            advances = (seed.middle_row - extension.last_matched_row) * extension.direction > 0
            if seed.evidence > thresholds.AUDIO_MIN_REACQUISITION_EVIDENCE and advances:
                row = (min if is_forward else max)(seed.middle_row, extension.next_row)
                extension.resume_at(row, seed.to_frame(row))
                return True
        return False

    def _locate_boundary(
        self, extension: AlignmentExtension, source_limit: float | None
    ) -> tuple[int, float]:
        """Return the copy's outermost row and its source time.

        `source_limit` is the time at which the source ends in that direction, if known.
        """
        direction, row = extension.direction, self._find_change_point(extension)
        outer_rows = np.arange(row + direction, extension.next_row, direction)
        has_more_rows = 0 <= extension.next_row < len(self._reference_rows)
        mismatched_rows = self._row_log[outer_rows, MISMATCH_WEIGHT].sum()
        if mismatched_rows > thresholds.AUDIO_EDGE_SNAP_ROWS - has_more_rows or (
            has_more_rows and source_limit is None
        ):
            return row, float(self._row_log[row, QUERY_FRAME] + direction) * FRAME_SECONDS
        if has_more_rows and source_limit is not None:
            return row + direction * len(outer_rows), source_limit
        last_row = extension.next_row - direction
        tail_seconds = (self._reference_seconds if direction > 0 else 0.0) - last_row * ROW_SECONDS
        if abs(tail_seconds) >= thresholds.AUDIO_MAX_UNDESCRIBED_TAIL_SECONDS:
            tail_seconds = 0.0
        time = float(self._row_log[last_row, QUERY_FRAME]) * FRAME_SECONDS
        time += tail_seconds / self.speed
        if source_limit is not None:
            time = direction * min(direction * time, direction * source_limit)
        return last_row, time

    def _find_change_point(self, extension: AlignmentExtension) -> int:
        """Return the row at which agreement falls from its level inside the copy to none."""
        if extension.state is ExtensionState.COMPLETED:
            return extension.last_matched_row
        direction, search_rows = extension.direction, thresholds.AUDIO_EDGE_SEARCH_ROWS
        # Rows are multiplied by `direction`, so that a larger value is always farther out.
        matched = direction * extension.last_matched_row
        compared = direction * extension.next_row - 1
        inner = max(direction * self._seed_row, matched - search_rows)
        outer = max(inner, min(compared, matched + thresholds.AUDIO_EDGE_OVERSHOOT_ROWS))
        rows = direction * np.arange(inner, outer + 1)
        agreement, reliable = self._row_log[rows, AGREEMENT], self._row_log[rows, RELIABLE_BITS]
        inner_half = slice(search_rows // 2)
        inner_score = _compute_score(agreement[inner_half].sum(), reliable[inner_half].sum())
        return int(rows[np.cumsum(agreement - inner_score / 2 * reliable).argmax()])

    def _fit_time_alignment(self, last_row: int) -> None:
        """Fit a line to the logged rows. Its speed is a standard one unless the rows deviate."""
        step = 1 + (last_row - self._first_row) // thresholds.AUDIO_MAX_LINE_FIT_ROWS
        rows = np.arange(self._first_row, last_row + 1, step)
        frames = self._row_log[rows, QUERY_FRAME]
        weights = np.maximum(self._row_log[rows, AGREEMENT], thresholds.AUDIO_MIN_ROW_WEIGHT_BITS)
        weights /= weights.sum()
        mean_row, mean_frame = float(weights @ rows), float(weights @ frames)
        variance = float(weights @ (rows - mean_row) ** 2)
        if variance > (thresholds.AUDIO_MIN_SPEED_FIT_DEVIATION_SECONDS / ROW_SECONDS) ** 2:
            slope = float(weights @ ((rows - mean_row) * (frames - mean_frame))) / variance
            standard_speed = min(
                (speed for index, speed in PLAYBACK_VARIANTS if index == self.pitch_index),
                key=lambda speed: abs(_FRAMES_PER_ROW / speed - slope),
            )
            error_frames = abs(_FRAMES_PER_ROW / standard_speed - slope) * variance**0.5
            is_standard = error_frames < thresholds.AUDIO_MAX_STANDARD_SPEED_ERROR_FRAMES
            self.speed = standard_speed if is_standard else _FRAMES_PER_ROW / slope
        self.time_alignment = TimeAlignment(
            mean_frame * FRAME_SECONDS, mean_row * ROW_SECONDS, self.speed
        )


def _measure_silence_levels(
    reference_rows: Array, frames: AudioFrameBuffer, seed: AudioSeed
) -> tuple[float, float]:
    """Return the levels in dB below which the reference and the query count as silent."""
    start_frame = round(seed.start_frame)
    stop_frame = start_frame + _FRAMES_PER_ROW * (seed.stop_row - seed.start_row)
    query_levels = frames.get_frames(start_frame, stop_frame)[seed.pitch_index][:, LEVEL_COLUMN]
    reference_levels = reference_rows[seed.start_row : seed.stop_row, LEVEL_COLUMN]
    return (
        float(reference_levels.mean()) - thresholds.AUDIO_REFERENCE_SILENCE_DROP_DB,
        float(query_levels.mean()) - thresholds.AUDIO_QUERY_SILENCE_DROP_DB,
    )


def _compute_score(agreement: float, reliable_bits: float) -> float:
    """Return the net fraction of reliable bits that agreed, from 0 to 1."""
    return float(min(max(agreement / max(reliable_bits, 1), 0.0), 1.0))


def _get_unmatched_mask(agreement: Array, reliable_bits: Array) -> Array:
    chance_level = thresholds.AUDIO_MATCHED_ROW_CHANCE_FACTOR * RELIABLE_BIT_PENALTY
    return agreement <= chance_level * reliable_bits


def _sum_rows(rows: Array) -> Array:
    """Return the evidence, the agreement and reliable bits outside pauses, and unmatched rows."""
    agreement, reliable_bits = rows[:, AGREEMENT], rows[:, RELIABLE_BITS]
    weights = rows[:, MISMATCH_WEIGHT]
    unmatched_rows = weights @ _get_unmatched_mask(agreement, reliable_bits)
    unmatched_rows += np.count_nonzero(reliable_bits == 0)
    evidence = agreement.sum() - RELIABLE_BIT_PENALTY * reliable_bits.sum()
    audible_mask = weights == 1
    return np.array(
        [evidence, agreement @ audible_mask, reliable_bits @ audible_mask, unmatched_rows]
    )


def _is_layer_missing(rows: Array) -> bool:
    """Return whether most blocks of `rows` lack a layer of the reference, such as its voice.

    A voice-over or an echo makes rows disagree by adding energy. Rows that disagree and are too
    quiet have lost some.
    """
    block_rows = thresholds.AUDIO_LAYER_BLOCK_ROWS
    blocks = rows[: len(rows) // block_rows * block_rows].reshape(-1, block_rows, rows.shape[1])
    agreement, reliable_bits = blocks[..., AGREEMENT], blocks[..., RELIABLE_BITS]
    weights = np.maximum(agreement, thresholds.AUDIO_MIN_ROW_WEIGHT_BITS)
    weights = weights**thresholds.AUDIO_LAYER_GAIN_WEIGHT_EXPONENT
    block_gains = np.average(blocks[..., GAIN_DB], 1, weights, keepdims=True)
    attenuated_mask = (
        (reliable_bits > 0)
        & _get_unmatched_mask(agreement, reliable_bits)
        & (blocks[..., GAIN_DB] < block_gains - thresholds.AUDIO_LAYER_MIN_DROP_DB)
    )
    block_mask = attenuated_mask.sum(axis=1) >= thresholds.AUDIO_LAYER_MIN_ROWS_PER_BLOCK
    return int(block_mask.sum()) > max(len(blocks) / 2, 1)
