"""Compares one frame of a source with a reference's detail, window by window."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vcdstream.matching import thresholds
from vcdstream.matching.differences import frame_alignment
from vcdstream.matching.differences.frame_alignment import bandpass_image, warp_to_reference
from vcdstream.matching.differences.observations import (
    SIGNATURE_SIZE,
    WINDOW_GRID_SIZE,
    DetailObservation,
    FrameOutcome,
)
from vcdstream.media.samples import LumaFrame
from vcdstream.util.arrays import Array

_BORDER_WINDOWS = 2
"""Windows at the edge of the picture or the screen, which blanking and scaling disturb."""


class _WindowComparison(NamedTuple):
    error: Array
    """One minus the correlation: 0 for equal detail at any contrast, 1 for unrelated detail."""
    query_energy: Array
    reference_energy: Array


def compare_frame(luma: Array, homography: Array, images: Sequence[Array]) -> DetailObservation:
    """Compare `luma` with the best of `images`, consecutive frames centred on the expected one."""
    query, fitted, index, correlation = frame_alignment.align_frame(luma, homography, images)
    image, on_screen = images[index], _get_on_screen_mask(fitted)
    query_band, reference_band = bandpass_image(query), bandpass_image(image)
    error, query_energy, reference_energy = _compare_windows(query_band, reference_band)
    textured = on_screen & (reference_energy > thresholds.DETAIL_TEXTURE_ENERGY)
    edges = on_screen & (reference_energy > thresholds.DETAIL_EDGE_ENERGY)
    query_edges = on_screen & (query_energy > thresholds.DETAIL_EDGE_ENERGY)
    is_same_picture = correlation > thresholds.MIN_SAME_PICTURE_CORRELATION

    coding_error = thresholds.DETAIL_CODING_ENERGY / (
        reference_energy + thresholds.DETAIL_NOISE_ENERGY
    )
    min_error, static = thresholds.MIN_CHANGED_DETAIL_ERROR + coding_error, edges

    def has_differing_edges() -> bool:
        return (
            is_same_picture
            and (edges & (error > min_error)).sum() >= thresholds.MIN_CHANGED_WINDOWS
        )

    # A caption stays where it is while the fitted homography follows a shaking camera.
    for steady in frame_alignment.list_steady_homographies(homography):
        if has_differing_edges() and not np.array_equal(steady, fitted):
            steady_band = bandpass_image(warp_to_reference(luma, steady, image.shape))
            error = np.minimum(error, _compare_windows(steady_band, reference_band).error)
    if has_differing_edges():
        error = np.minimum(error, _measure_moved_error(query, query_band, image, reference_band))
    if has_differing_edges():
        shifted = frame_alignment.shift_patches(
            query_band, reference_band, edges & (error > min_error)
        )
        error = np.minimum(error, _compare_windows(shifted, reference_band).error)
    if has_differing_edges():
        # Where the reference's own frames do not predict each other, an error proves nothing.
        neighbours = [images[i] for i in (index - 1, index + 1) if 0 <= i < len(images)]
        static_drift, drift = _measure_drift(
            image, reference_band, neighbours, edges & (error > min_error)
        )
        static = edges & (static_drift < thresholds.MAX_PREDICTABLE_DETAIL_ERROR)
        edges = edges & (drift < thresholds.MAX_PREDICTABLE_DETAIL_ERROR)
        min_error += drift

    matching = textured & (error < thresholds.MAX_MATCHING_DETAIL_ERROR)
    gain = np.median(query_energy[matching] / reference_energy[matching]) if matching.any() else 1
    added = (
        query_edges
        & (error > thresholds.MAX_MATCHING_DETAIL_ERROR)
        & (query_energy > thresholds.MIN_ADDED_ENERGY_RATIO * gain * reference_energy)
    )
    edges = edges & ~added
    faded = (
        edges
        & (error > min_error)
        & (query_energy < thresholds.MAX_FADED_ENERGY_RATIO * gain * reference_energy)
    )
    if is_same_picture and faded.any():
        # Encoders blur what moves, so only a static graphic can be missed.
        for distant in (images[0], images[-1]):
            faded &= (
                _compare_windows(bandpass_image(distant), reference_band).error
                > thresholds.MAX_PREDICTABLE_DETAIL_ERROR
            )
        edges &= ~faded
    # Static edges are judged first, because the detail's encoder serves them best.
    noise = _measure_noise(
        error, [static & ~added, edges, textured & ~added], matching, query_band, reference_band
    )
    if noise is not None:
        outcome = FrameOutcome.COMPARED
    elif not is_same_picture and textured.sum() >= thresholds.MIN_COMPARABLE_PICTURE_WINDOWS:
        if LumaFrame(0.0, query).is_blank:
            outcome = FrameOutcome.BLANK
        elif frame_alignment.is_changing_fast(images):
            outcome = FrameOutcome.FEATURELESS
        else:
            outcome = FrameOutcome.OTHER_PICTURE
    elif _has_other_graphics(error, static, query_edges, query_band, reference_band):
        outcome = FrameOutcome.OTHER_PICTURE
    elif edges.sum() >= thresholds.MIN_JUDGED_WINDOWS:
        outcome = FrameOutcome.ILLEGIBLE
    else:
        outcome = FrameOutcome.FEATURELESS
    min_error += thresholds.DETAIL_NOISE_FACTOR * (noise or 0)
    has_edges = np.maximum(query_energy, reference_energy) > thresholds.DETAIL_EDGE_ENERGY
    return DetailObservation(
        outcome=outcome,
        changed=edges & (error > min_error) & (noise is not None),
        added=added,
        error=np.where(on_screen, error * has_edges, np.nan).astype(np.float16),
        query_energy=query_energy.astype(np.float16),
        reference_energy=reference_energy.astype(np.float16),
        query_signature=_to_signature(query_band),
        reference_signature=_to_signature(reference_band),
    )


def compute_signature(luma: Array, homography: Array, shape: tuple[int, ...]) -> Array:
    """Return what `DetailObservation.query_signature` would be for a reference of `shape`."""
    return _to_signature(bandpass_image(warp_to_reference(luma, homography, shape)))


def has_unseen_graphic(first: Array, second: Array, seen_signatures: Sequence[Array]) -> bool:
    """Return whether two frames of a reference share static edges that no signature has."""
    first_band = bandpass_image(first)
    error, _, energy = _compare_windows(bandpass_image(second), first_band)
    unseen = (energy > thresholds.DETAIL_EDGE_ENERGY) & (error < thresholds.MAX_STATIC_DETAIL_ERROR)
    signature = _to_signature(first_band).astype(np.float32)
    for seen in seen_signatures:
        seen_error = _compare_windows(seen.astype(np.float32), signature).error
        unseen &= seen_error > thresholds.MAX_MATCHING_DETAIL_ERROR
    return int(unseen.sum()) >= thresholds.MIN_UNSEEN_GRAPHIC_WINDOWS


def _measure_noise(
    error: Array, masks: Sequence[Array], matching: Array, query_band: Array, reference_band: Array
) -> float | None:
    """Return the typical error in the first of `masks` that is legible, or None if none is."""
    for mask in masks:
        if mask.sum() >= thresholds.MIN_JUDGED_WINDOWS:
            noise = float(np.quantile(error[mask], thresholds.LEGIBLE_WINDOW_SHARE))
            if noise < thresholds.MAX_LEGIBLE_DETAIL_ERROR:
                sharpness = _measure_sharpness(query_band, reference_band, mask & matching)
                return noise if sharpness > thresholds.MIN_DETAIL_SHARPNESS else None
    return None


def _has_other_graphics(
    error: Array, static: Array, query_edges: Array, query_band: Array, reference_band: Array
) -> bool:
    """Return whether most static edges are replaced by equally sharp ones, as on another card."""
    shared = static & query_edges
    return bool(
        shared.sum() >= thresholds.MIN_JUDGED_WINDOWS
        and np.median(error[static]) > thresholds.MAX_MATCHING_DETAIL_ERROR
        and _measure_sharpness(query_band, reference_band, shared) > thresholds.MIN_DETAIL_SHARPNESS
    )


def _measure_drift(
    image: Array, band: Array, neighbours: Sequence[Array], differing: Array
) -> tuple[Array, Array]:
    """Return each window's worst error against `neighbours`: in place, and allowing for motion."""
    static_drift = drift = np.zeros(differing.shape, np.float32)
    for neighbour in neighbours:
        neighbour_band = bandpass_image(neighbour)
        error = _compare_windows(neighbour_band, band).error
        static_drift = np.maximum(static_drift, error)
        moving = differing & (error > thresholds.MAX_PREDICTABLE_DETAIL_ERROR)
        if moving.sum() >= thresholds.MIN_MOVING_CHANGED_WINDOWS:
            error = np.minimum(error, _measure_moved_error(neighbour, neighbour_band, image, band))
        drift = np.maximum(drift, error)
    return static_drift, drift


def _measure_moved_error(
    query: Array, query_band: Array, image: Array, reference_band: Array
) -> Array:
    """Return each window's error after motion compensation."""
    moved_band = frame_alignment.compensate_motion(query_band, query, image)
    return _compare_windows(moved_band, reference_band).error


def _compare_windows(query: Array, reference: Array) -> _WindowComparison:
    query_energy, reference_energy = _average_windows(query**2), _average_windows(reference**2)
    floor = thresholds.DETAIL_NOISE_ENERGY
    norm = np.sqrt((query_energy + floor) * (reference_energy + floor))
    return _WindowComparison(
        1 - (_average_windows(query * reference) + floor) / norm, query_energy, reference_energy
    )


def _average_windows(values: Array) -> Array:
    """Return the mean of each window: 9x9 pixels, or the same share of a smaller image."""
    side = max(round(thresholds.DETAIL_WINDOW_SHARE * math.sqrt(values.size)) | 1, 5)
    return cv2.resize(
        cv2.blur(values, (side, side)), WINDOW_GRID_SIZE, interpolation=cv2.INTER_NEAREST_EXACT
    )


def _measure_sharpness(query_band: Array, reference_band: Array, mask: Array) -> float:
    """Return the query's gain at the band's fine end over that at its coarse end, in `mask`."""
    query_low, reference_low = (cv2.blur(band, (5, 5)) for band in (query_band, reference_band))
    energies = [
        _average_windows(band**2)[mask]
        for band in (
            query_band - query_low,
            query_low,
            reference_band - reference_low,
            reference_low,
        )
    ]
    query_high, query_low, reference_high, reference_low = (energy + 1e-3 for energy in energies)
    return math.sqrt(np.median(query_high / query_low * reference_low / reference_high))


def _get_on_screen_mask(homography: Array) -> Array:
    columns, rows = WINDOW_GRID_SIZE
    v, u = (np.indices((rows, columns)) + 0.5) / np.array([rows, columns])[:, None, None]
    points = cv2.perspectiveTransform(np.dstack([u, v]), homography)
    inside = np.asarray(((points > 0) & (points < 1)).all(axis=2), np.uint8)
    kernel = np.ones((2 * _BORDER_WINDOWS + 1,) * 2, np.uint8)
    return np.asarray(
        cv2.erode(inside, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=(0,)) > 0
    )


def _to_signature(band: Array) -> Array:
    resized = cv2.resize(band, SIGNATURE_SIZE, interpolation=cv2.INTER_AREA)
    return np.asarray(resized.clip(-127, 127).round().astype(np.int8))
