"""Measures how a copy's band levels depart from its reference's, after undoing processing."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vcdstream.descriptors.audio_detail import BAND_COUNT, MIN_LEVEL_DB
from vcdstream.matching import thresholds
from vcdstream.util.arrays import Array, compile_kernel

_EPSILON = 1e-12


@dataclass(frozen=True)
class AudioMeasurement:
    """One value for each row. The terms are defined in `thresholds`."""

    distance: Array
    deficit: Array
    reference_db: Array
    """The level relative to the reference's foreground."""
    added_db: Array
    """The same for the sound that only the copy has."""
    silent_mask: Array


def align_levels(reference: Array, query: Array, lags_per_row: int) -> tuple[Array, Array]:
    """Return the row of `query` for each row of `reference`, and the correlation of each pair.

    `query` has `lags_per_row` rows per reference row, and an equal margin at both ends.
    """
    lag_count = len(query) - (len(reference) - 1) * lags_per_row
    windows = sliding_window_view(_normalize_shapes(query), lag_count, axis=0)[::lags_per_row]
    correlations = (_normalize_shapes(reference)[:, None] @ windows)[:, 0]
    penalty = thresholds.AUDIO_DETAIL_LAG_PENALTY * thresholds.AUDIO_DETAIL_LAGS_PER_ROW
    lags = _find_best_path(np.ascontiguousarray(correlations, np.float32), penalty / lags_per_row)
    rows = np.arange(len(reference))
    return query[rows * lags_per_row + lags], correlations[rows, lags]


def _normalize_shapes(levels: Array) -> Array:
    """Return unit vectors that depend on neither gain nor equalisation. NaN rows become zero."""
    decoded_mask = ~np.isnan(levels[:, 0])
    shapes = np.zeros(levels.shape, np.float32)
    if decoded_mask.any():
        decoded = levels[decoded_mask]
        decoded = decoded - decoded.max(axis=1, keepdims=True)
        decoded -= decoded.mean(axis=0)
        floor = decoded.max(axis=1, keepdims=True) - thresholds.AUDIO_DETAIL_DYNAMIC_RANGE_DB
        decoded = np.maximum(decoded, floor)
        shapes[decoded_mask] = _normalize_rows(decoded - decoded.mean(axis=1, keepdims=True))
    return shapes


@compile_kernel
def _find_best_path(scores: Array, penalty: float) -> Array:
    """Return the column of each row that maximises the sum, less `penalty` per column moved."""
    row_count, column_count = scores.shape
    origins = np.empty((row_count, column_count), np.int32)
    totals = np.empty(column_count)
    for column in range(column_count):  # A tie selects the middle.
        totals[column] = -1e-6 * abs(column - column_count // 2)
    for row in range(row_count):
        for column in range(column_count):
            origins[row, column] = column
        for step in (1, -1):
            for index in range(1, column_count):
                column = index if step > 0 else column_count - 1 - index
                if totals[column - step] - penalty > totals[column]:
                    totals[column] = totals[column - step] - penalty
                    origins[row, column] = origins[row, column - step]
        for column in range(column_count):
            totals[column] += scores[row, column]
    path = np.empty(row_count, np.int32)
    column = int(totals.argmax())
    for row in range(row_count - 1, -1, -1):
        path[row] = column
        column = int(origins[row, column])
    return path


def measure_levels(reference: Array, query: Array, correlations: Array) -> AudioMeasurement:
    """Compare aligned band levels in dB. Rows of `query` that are NaN have no weight."""
    compared_mask = ~np.isnan(query[:, 0])
    query = np.where(compared_mask[:, None], query, reference)
    drops_db = _sum_levels(reference) - _sum_levels(query)
    muted_mask = (drops_db > thresholds.AUDIO_MUTED_DROP_DB) | (
        (drops_db > thresholds.AUDIO_DROPOUT_DROP_DB)
        & (smooth_rows(correlations) < thresholds.AUDIO_MAX_NOISE_CORRELATION)
    )
    row_weights = np.maximum(correlations, 0) ** thresholds.AUDIO_DETAIL_SIMILARITY_EXPONENT
    band_gains = _estimate_band_gains(reference, query, row_weights * compared_mask * ~muted_mask)
    passband_db = np.percentile(band_gains, thresholds.AUDIO_DETAIL_PASSBAND_PERCENTILE)
    emphasis_db = np.minimum(band_gains - passband_db + thresholds.AUDIO_DETAIL_PASSBAND_DB, 0)
    emphasis_db -= thresholds.AUDIO_DETAIL_WHITENING_SHARE * _sum_levels(reference.T)
    reference, query = reference + emphasis_db, query - band_gains + emphasis_db
    reference_db, query_db = _sum_levels(reference), _sum_levels(query)
    foreground_db = get_foreground_level(reference_db)
    reference_db, query_db = reference_db - foreground_db, query_db - foreground_db
    expected, actual = (
        _to_amplitude(reference - foreground_db),
        _to_amplitude(query - foreground_db),
    )

    def average(values: Array, levels_db: Array, weight_range_db: tuple[int, int]) -> Array:
        weights = np.interp(levels_db, np.negative(weight_range_db), (0, 1)) * compared_mask
        total = np.maximum(smooth_rows(weights), thresholds.AUDIO_DETAIL_MIN_WINDOW_WEIGHT)
        return smooth_rows(values * weights) / total

    silent_mask = muted_mask | (query_db < reference_db - thresholds.AUDIO_DROPOUT_DROP_DB)
    distances = np.where(silent_mask, 1, _measure_distances(expected, actual))
    deficits = np.where(silent_mask, 1, _measure_deficits(expected, actual))
    louder_db = np.maximum(reference_db, query_db - thresholds.AUDIO_DETAIL_MAX_COMPRESSION_DB)
    excess = np.maximum(
        actual - expected * 10 ** (thresholds.AUDIO_DETAIL_MAX_COMPRESSION_DB / 20), 0
    )
    return AudioMeasurement(
        distance=average(distances, louder_db, thresholds.AUDIO_DISTANCE_WEIGHT_RANGE_DB),
        deficit=average(deficits, reference_db, thresholds.AUDIO_DEFICIT_WEIGHT_RANGE_DB),
        reference_db=reference_db,
        added_db=10 * np.log10((excess**2).sum(axis=1) + _EPSILON),
        silent_mask=silent_mask,
    )


def _estimate_band_gains(reference: Array, query: Array, row_weights: Array) -> Array:
    """Return each band's gain in dB in the reference's loud rows: the equaliser and the volume."""
    if not row_weights.any():
        return np.zeros(BAND_COUNT, np.float32)
    gains = query - reference
    weights = _to_amplitude((reference - reference.max()) / 2)
    cell_weights = weights * row_weights[:, None]
    band_gains = _compute_weighted_median(gains, cell_weights)
    for _ in range(thresholds.AUDIO_DETAIL_EQUALIZER_ITERATIONS):
        row_gains = np.average(gains - band_gains, 1, weights, keepdims=True)
        band_gains = _compute_weighted_median(gains - row_gains, cell_weights)
    loud_weights = (row_weights * weights.max(axis=1) ** 2)[:, None]
    return np.asarray(band_gains + _compute_weighted_median(row_gains, loud_weights))


def _compute_weighted_median(values: Array, weights: Array) -> Array:
    """Return the median of each column."""
    order = values.argsort(axis=0)
    totals = np.take_along_axis(weights, order, axis=0).cumsum(axis=0)
    columns = np.arange(values.shape[1])
    return np.asarray(values[order[(totals >= totals[-1] / 2).argmax(axis=0), columns], columns])


def _measure_distances(expected: Array, actual: Array) -> Array:
    """Return the distance of each pair of amplitude spectra, allowing for multiband gains."""
    expected, actual = _normalize_rows(expected) + _EPSILON, _normalize_rows(actual) + _EPSILON
    band_sigma, row_sigma = thresholds.AUDIO_DETAIL_MULTIBAND_SIGMAS

    def blur(values: Array) -> Array:
        return cv2.GaussianBlur(values.astype(float), (0, 0), sigmaX=band_sigma, sigmaY=row_sigma)

    weights = expected * actual
    gains_db = blur(weights * 20 * np.log10(actual / expected)) / blur(weights)
    limit = thresholds.AUDIO_DETAIL_MAX_MULTIBAND_GAIN_DB
    actual = _normalize_rows(actual / _to_amplitude(gains_db.clip(-limit, limit)))
    return np.asarray(np.linalg.norm(expected - actual, axis=1))


def _measure_deficits(expected: Array, actual: Array) -> Array:
    expected_norms = np.linalg.norm(expected, axis=1, keepdims=True) + _EPSILON
    makeup = expected_norms / (np.linalg.norm(actual, axis=1, keepdims=True) + _EPSILON)
    makeup = makeup.clip(1, 10 ** (thresholds.AUDIO_DETAIL_MAX_COMPRESSION_DB / 20))
    required = expected * 10 ** (-thresholds.AUDIO_DETAIL_DEFICIT_TOLERANCE_DB / 20)
    shortfall = np.maximum(required - actual * makeup, 0) / expected_norms
    return np.asarray(np.linalg.norm(shortfall, axis=1))


def get_foreground_level(levels_db: Array) -> float:
    """Return the typical level of the loud rows, however much of the reference is silent."""
    audible = levels_db[levels_db >= levels_db.max() - thresholds.AUDIO_MUTED_DROP_DB]
    return float(np.percentile(audible, thresholds.AUDIO_FOREGROUND_PERCENTILE))


def smooth_rows(values: Array, row_count: int = thresholds.AUDIO_DETAIL_WINDOW_ROWS) -> Array:
    """Return the centred moving average."""
    return cv2.blur(values.astype(np.float64)[:, None], (1, row_count))[:, 0]


def smooth_levels(levels_db: Array) -> Array:
    """Return the level in dB of the moving average of the power."""
    power = smooth_rows(_to_amplitude(levels_db) ** 2)
    return np.asarray(10 * np.log10(np.maximum(power, 10 ** (MIN_LEVEL_DB / 10))))


def _normalize_rows(values: Array) -> Array:
    return np.asarray(values / (np.linalg.norm(values, axis=1, keepdims=True) + _EPSILON))


def _to_amplitude(levels_db: Array) -> Array:
    return np.asarray(np.exp(levels_db * np.float32(np.log(10) / 20)))


def _sum_levels(levels_db: Array) -> Array:
    """Return the level of each row's total power."""
    return np.asarray(10 * np.log10((_to_amplitude(levels_db) ** 2).sum(axis=1)))
