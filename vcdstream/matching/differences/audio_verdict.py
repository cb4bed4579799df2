"""Decides from measurements where a copy's audio differs. It uses no samples and no store."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from vcdstream.descriptors.audio_detail import DETAIL_ROW_SECONDS
from vcdstream.matching import thresholds
from vcdstream.matching.differences.audio_measurement import (
    AudioMeasurement,
    get_foreground_level,
    smooth_levels,
    smooth_rows,
)
from vcdstream.model.records import Difference, Span
from vcdstream.model.spans import merge_spans
from vcdstream.util.arrays import Array


@dataclass(frozen=True)
class AudioVerdict:
    """Each mask has one value for each row of the reference."""

    compared_mask: Array
    foreground_mask: Array
    differing_mask: Array
    replaced_mask: Array
    """The differing rows that lack sound of the reference, and do not merely have more."""
    silent_mask: Array
    is_conclusive: bool
    """Whether the rows that do not differ are known to be unchanged."""

    @classmethod
    def from_measurement(
        cls, measurement: AudioMeasurement, compared_mask: Array, is_complete: bool
    ) -> Self:
        """`is_complete` means that all the audio of the copy was decoded."""
        foreground_mask = _find_foreground(measurement.reference_db)
        baseline = get_baseline_distance(measurement, compared_mask)
        min_deficit = thresholds.AUDIO_MIN_CHANGED_DEFICIT + (
            thresholds.AUDIO_DEFICIT_PER_DISTANCE
            * min(baseline, thresholds.AUDIO_MAX_BASELINE_DISTANCE)
        )
        distant_mask = compared_mask & (
            measurement.distance > thresholds.AUDIO_MIN_CHANGED_DISTANCE
        )
        replaced_mask = differing_mask = _grow_seeds(
            measurement.deficit > min_deficit, distant_mask
        )
        if baseline < thresholds.AUDIO_MAX_CLEAN_DISTANCE and compared_mask.any():
            added_db = smooth_levels(measurement.added_db)
            min_added_db = max(
                -thresholds.AUDIO_ADDED_SOUND_RANGE_DB,
                np.median(added_db[compared_mask]) + thresholds.AUDIO_ADDED_SOUND_RISE_DB,
            )
            differing_mask = replaced_mask | _grow_seeds(added_db > min_added_db, distant_mask)
        masked_mask = distant_mask & (measurement.distance > thresholds.AUDIO_MIN_MASKING_DISTANCE)
        is_conclusive = (
            is_complete
            and baseline < thresholds.AUDIO_MAX_CONCLUSIVE_DISTANCE
            and not (masked_mask & foreground_mask & ~differing_mask).any()
        )
        silent_mask = measurement.silent_mask
        return cls(
            compared_mask,
            foreground_mask,
            differing_mask,
            replaced_mask,
            silent_mask,
            is_conclusive,
        )

    @classmethod
    def from_bit_agreement(
        cls, agreement: Array, reliable_bits: Array, levels_db: Array, compared_mask: Array
    ) -> Self:
        """Judge by fingerprint bits, which show a changed phrase but may miss a changed word."""
        window_rows = thresholds.AUDIO_COARSE_WINDOW_ROWS
        audible_mask = compared_mask & (reliable_bits > 0)
        scores = smooth_rows(agreement * audible_mask, window_rows) / np.maximum(
            smooth_rows(reliable_bits * audible_mask, window_rows), 1
        )
        judged_mask = audible_mask & (
            smooth_rows(audible_mask, window_rows) > thresholds.AUDIO_DETAIL_MIN_WINDOW_WEIGHT
        )
        differing_mask = np.zeros_like(judged_mask)
        if judged_mask.any():
            clean = np.percentile(scores[judged_mask], thresholds.AUDIO_COARSE_CLEAN_PERCENTILE)
            if clean > thresholds.AUDIO_COARSE_MIN_CLEAN_SCORE:
                seed_mask = judged_mask & (scores < thresholds.AUDIO_COARSE_CHANGED_RATIO * clean)
                differing_mask = compared_mask & (smooth_rows(seed_mask) > 1 / window_rows)
        # A faint match, as of a bed under another voice, proves nothing either way.
        faint_mask = judged_mask & (scores < thresholds.AUDIO_COARSE_MIN_UNCHANGED_SCORE)
        compared_mask = compared_mask & (differing_mask | ~faint_mask)
        foreground_mask = _find_foreground(levels_db - get_foreground_level(levels_db))
        silent_mask = np.zeros_like(judged_mask)
        return cls(
            compared_mask, foreground_mask, differing_mask, differing_mask, silent_mask, False
        )

    def list_differences(self, bounds: Span) -> tuple[Difference, ...] | None:
        """Return the differences that reach into `bounds`, or None if there may be others."""
        spans = (
            Span(start * DETAIL_ROW_SECONDS, stop * DETAIL_ROW_SECONDS)
            for start, stop in _find_runs(self.differing_mask)
        )
        differences = []
        for span in merge_spans(
            (span for span in spans if span.get_overlap(bounds) > 0),
            thresholds.AUDIO_DIFFERENCE_MERGE_SECONDS,
        ):
            rows = slice(*(round(time / DETAIL_ROW_SECONDS) for time in span))
            # Averaging extends a difference by half a window at each end.
            row_count = max(
                self.differing_mask[rows].sum() - thresholds.AUDIO_DETAIL_WINDOW_ROWS, 1
            )
            is_missing = (
                self.silent_mask[rows].sum() >= thresholds.AUDIO_MIN_MISSING_SHARE * row_count
            )
            start, end = round(span.start, 2), round(span.end, 2)
            differences.append(
                Difference("audio", "missing" if is_missing else "changed", start, end)
            )
        return tuple(differences) if differences or self.is_conclusive else None

    def is_shared_material(self, is_complete: bool) -> bool:
        """Return whether nothing particular to the reference aired, only what others can share."""
        foreground_mask = self.foreground_mask & self.compared_mask
        changed_mask = foreground_mask & self.replaced_mask & ~self.silent_mask
        changed_seconds = _sum_seconds(changed_mask)
        unchanged_seconds = _sum_seconds(foreground_mask & ~self.replaced_mask)
        if changed_seconds > thresholds.AUDIO_SUSPECT_CHANGE_RATIO * unchanged_seconds:
            # What is not matched at all is then probably other words too.
            changed_seconds += _sum_seconds(self.foreground_mask & ~self.compared_mask)
        max_share = thresholds.AUDIO_MAX_CHANGED_FOREGROUND_SHARE
        if changed_seconds > max_share * (changed_seconds + unchanged_seconds):
            return True
        if is_complete and not self.replaced_mask.any():
            return False
        min_seconds = min(
            thresholds.AUDIO_MIN_PARTICULAR_FOREGROUND_SECONDS,
            thresholds.AUDIO_SUFFICIENT_FOREGROUND_SHARE * _sum_seconds(self.foreground_mask),
        )
        return unchanged_seconds < min_seconds or (
            not is_complete
            and _sum_seconds(self.compared_mask & ~self.replaced_mask)
            < thresholds.AUDIO_MIN_PARTICULAR_SECONDS
        )


def get_baseline_distance(measurement: AudioMeasurement, compared_mask: Array) -> float:
    """Return the median distance in the foreground, which shows how damaged the copy is."""
    mask = compared_mask & _find_foreground(measurement.reference_db) & ~measurement.silent_mask
    return float(np.median(measurement.distance[mask])) if mask.any() else 0.0


def _find_foreground(relative_db: Array) -> Array:
    return smooth_levels(relative_db) > -thresholds.AUDIO_FOREGROUND_RANGE_DB


def _grow_seeds(seed_mask: Array, distant_mask: Array) -> Array:
    """Return the distant rows near a distant seed, without runs that barely pass the threshold."""
    kernel = np.ones(2 * thresholds.AUDIO_SEED_RADIUS_ROWS + 1)
    counts = np.convolve(seed_mask & distant_mask, kernel)[thresholds.AUDIO_SEED_RADIUS_ROWS :]
    mask: Array = distant_mask & (counts[: len(distant_mask)] > 0)
    for start, stop in _find_runs(mask):
        mask[start:stop] = stop - start >= thresholds.AUDIO_MIN_DIFFERENCE_ROWS
    return mask


def _find_runs(mask: Array) -> list[list[int]]:
    """Return [start, stop] of each run of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return list(edges.reshape(-1, 2).tolist())


def _sum_seconds(mask: Array) -> float:
    return int(mask.sum()) * DETAIL_ROW_SECONDS
