"""Refines an approximate hypothesis into a homography and a time alignment."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from vcdstream.matching import thresholds
from vcdstream.matching.tracks import TimeAlignment
from vcdstream.matching.video import grids
from vcdstream.matching.video.reference_frames import ReferenceFrames
from vcdstream.media.proxy import PROXY_FRAME_RATE
from vcdstream.media.samples import LumaFrame
from vcdstream.util.arrays import Array

_TIME_SEARCH_PIXEL_MASK = np.indices(grids.GRID_SHAPE).sum(axis=0) % 3 == 0
"""The third of the pixels that a time search compares."""


class SpatiotemporalAlignment(NamedTuple):
    homography: Array
    time_alignment: TimeAlignment
    fit: float = 0.0
    """The mean agreement of the frames plus that of their motion."""
    motion_agreement: float = 0.0


def find_lagged_indices(times: Array) -> Array:
    """Return for each of the monotonic `times` the index `MOTION_LAG_SECONDS` earlier in order."""
    distances = np.abs(times - times[0])
    lagged = distances - thresholds.MOTION_LAG_SECONDS + thresholds.MOTION_LAG_TOLERANCE_SECONDS
    indices: Array = (np.searchsorted(distances, lagged, "right") - 1).clip(0)
    return indices


def align_frame(
    frame: LumaFrame,
    reference_frames: ReferenceFrames,
    homography: Array,
    time_alignment: TimeAlignment,
) -> SpatiotemporalAlignment | None:
    """Fit `frame` to the reference frames near its predicted time. Return None if none fits."""
    radius, stride = thresholds.FRAME_SEARCH_RADIUS_FRAMES, thresholds.FRAME_SEARCH_STRIDE_FRAMES
    indices = _get_frame_index(time_alignment, frame.time) + np.arange(-radius, radius + 1, stride)
    indices = np.unique(indices.clip(0, reference_frames.frame_count - 1))
    candidates, similarity = reference_frames[indices], 0.0
    for iterations in thresholds.FRAME_REFINEMENT_ITERATIONS:
        cells = grids.compare_cells(grids.warp_and_bandpass([frame.luma], homography), candidates)
        on_screen_mask = grids.get_on_screen_mask(homography, *grids.GRID_SHAPE)
        best = cells.compute_similarity(on_screen_mask).argmax()
        homography, similarity = grids.refine_homography(
            frame.luma, candidates[best], homography, iterations
        )
        if similarity < thresholds.MIN_FIRST_PASS_SIMILARITY:
            break
    if similarity < thresholds.MIN_FRAME_SIMILARITY:
        return None
    reference_time = float(indices[best]) / PROXY_FRAME_RATE
    return SpatiotemporalAlignment(homography, TimeAlignment(frame.time, reference_time))


def compare_aligned_frame(
    frame: LumaFrame, reference_frames: ReferenceFrames, alignment: SpatiotemporalAlignment
) -> grids.CellComparison:
    """Compare `frame` with its reference frame. Off-screen cells get agreement 0."""
    index = _get_frame_index(alignment.time_alignment, frame.time)
    query_grids = grids.warp_and_bandpass([frame.luma], alignment.homography)
    cells = grids.compare_cells(query_grids, reference_frames[np.array([index])])
    on_screen_mask = grids.get_on_screen_mask(alignment.homography, *grids.GRID_SHAPE)
    return cells._replace(agreement=cells.agreement * on_screen_mask)


def align_window(
    anchor: LumaFrame,
    frames: Sequence[LumaFrame],
    reference_frames: ReferenceFrames,
    initial: SpatiotemporalAlignment,
    wide_speeds: Sequence[float] = (),
) -> SpatiotemporalAlignment:
    """Return the best alignment of `frames`, given `align_frame`'s result for `anchor`.

    `wide_speeds` are tried in addition to `CANDIDATE_SPEEDS`.

    In a static shot any offset fits one frame, so a wide range of offsets is searched. In a moving
    shot a wrong offset fits with a wrong homography, so the two are also searched jointly.
    """
    times = np.array([frame.time for frame in frames])
    images = [frame.luma for frame in frames]
    centre = round(initial.time_alignment.reference_time * PROXY_FRAME_RATE)
    mask = _find_unoccluded_cells(anchor, reference_frames, initial.homography, centre)

    def search_offsets(
        homography: Array, time_alignment: TimeAlignment, radius: int
    ) -> SpatiotemporalAlignment:
        query_grids = grids.warp_and_bandpass(images, homography)
        search = partial(search_time_alignment, query_grids, times, mask, reference_frames)
        results = [search(time_alignment, radius, thresholds.CANDIDATE_SPEEDS)]
        # Each has its own search, because the reference's motion lag depends on the speed.
        for speed in wide_speeds:
            found, fit, motion = search(replace(time_alignment, speed=speed), radius, [speed])
            results.append((found, fit - thresholds.WIDE_SPEED_PENALTY, motion))
        return SpatiotemporalAlignment(homography, *max(results, key=lambda result: result[1]))

    def refit_homography(homography: Array, index: int) -> Array:
        reference_grid = reference_frames[np.array([index])][0]
        iterations = thresholds.JOINT_SEARCH_ITERATIONS
        return grids.refine_homography(anchor.luma, reference_grid, homography, iterations)[0]

    conclusive = thresholds.CONCLUSIVE_MOTION_AGREEMENT
    for radius in (
        thresholds.NARROW_SEARCH_RADIUS_FRAMES,
        thresholds.WIDE_SEARCH_RADIUS_SECONDS * PROXY_FRAME_RATE,
    ):
        best = search_offsets(initial.homography, initial.time_alignment, radius)
        if best.motion_agreement >= conclusive:
            break
    for stride in (thresholds.JOINT_SEARCH_STRIDE_FRAMES, -thresholds.JOINT_SEARCH_STRIDE_FRAMES):
        homography = initial.homography
        for step in range(1, thresholds.JOINT_SEARCH_STEP_COUNT + 1):
            index = centre + step * stride
            if best.motion_agreement >= conclusive or not 0 <= index < reference_frames.frame_count:
                break
            refitted = refit_homography(homography, index)
            displacement = grids.compute_corner_distance(refitted, homography)
            if displacement > thresholds.MIN_CORNER_DISPLACEMENT:
                homography = refitted
                shifted = TimeAlignment(anchor.time, index / PROXY_FRAME_RATE)
                trial = search_offsets(homography, shifted, thresholds.JOINT_SEARCH_RADIUS_FRAMES)
                best = max(best, trial, key=lambda alignment: alignment.fit)
    index = _get_frame_index(best.time_alignment, anchor.time)
    return best._replace(homography=refit_homography(best.homography, index))


def try_realign_window(
    frames: Sequence[LumaFrame],
    reference_frames: ReferenceFrames,
    current: SpatiotemporalAlignment,
    alternative: TimeAlignment,
) -> SpatiotemporalAlignment | None:
    """Return the alignment near `alternative`, if `frames` fit it about as well as `current`."""
    times = np.array([frame.time for frame in frames])
    query_grids = grids.warp_and_bandpass([frame.luma for frame in frames], current.homography)
    mask = grids.get_on_screen_mask(current.homography, *grids.GRID_SHAPE)

    def search_offsets(initial: TimeAlignment) -> SpatiotemporalAlignment:
        radius = thresholds.LOOP_SEARCH_RADIUS_FRAMES
        result = search_time_alignment(
            query_grids, times, mask, reference_frames, initial, radius, [initial.speed]
        )
        return SpatiotemporalAlignment(current.homography, *result)

    original, realigned = search_offsets(current.time_alignment), search_offsets(alternative)
    return realigned if realigned.fit > original.fit - thresholds.LOOP_FIT_TOLERANCE else None


def search_time_alignment(
    query_grids: Array,
    times: Array,
    cell_mask: Array,
    reference_frames: ReferenceFrames,
    initial: TimeAlignment,
    radius_frames: int,
    speeds: Sequence[float],
) -> tuple[TimeAlignment, float, float]:
    """Return the best alignment within `radius_frames`, its fit, and its motion agreement."""
    shifts = np.arange(-radius_frames, radius_frames + 1)
    reference_times = initial.reference_time + np.outer(speeds, times - initial.source_time)
    unshifted = np.rint(reference_times * PROXY_FRAME_RATE).astype(int)
    indices = unshifted[:, None, :] + shifts[None, :, None]  # [speed, shift, query frame]
    inside = (indices >= 0) & (indices < reference_frames.frame_count)
    indices = indices.clip(0, reference_frames.frame_count - 1)
    lagged = find_lagged_indices(times)
    lag_frames = round(float(times[-1] - times[lagged[-1]]) * initial.speed * PROXY_FRAME_RATE)
    first, last = indices.min() - abs(lag_frames), indices.max() + abs(lag_frames)
    reference_grids = reference_frames.get_int8_grids(np.arange(first, last + 1))
    pixels = np.flatnonzero(grids.upsample_cells(cell_mask) * _TIME_SEARCH_PIXEL_MASK)
    query = query_grids.reshape(len(query_grids), -1).take(pixels, axis=1)
    reference = reference_grids.reshape(len(reference_grids), -1).take(pixels, axis=1)
    reference = reference.astype(np.float32)
    rows, noise = np.arange(len(times)), thresholds.ALIGNMENT_NOISE_ENERGY * len(pixels)

    def sum_correlations(a: Array, b: Array) -> Array:
        norms = [np.sqrt(np.einsum("ij,ij->i", x, x) + noise + 1) for x in (a, b)]
        correlations = (a @ b.T) / np.outer(*norms)
        sums: Array = (correlations[rows, indices - first] * inside).sum(axis=-1)
        return sums

    agreement = sum_correlations(query, reference) / len(times)
    motion_agreement = sum_correlations(
        query - query[lagged], reference - np.roll(reference, lag_frames, axis=0)
    )
    has_motion = np.abs(times - times[lagged]) > thresholds.MOTION_LAG_SECONDS / 2
    motion_agreement /= max(np.count_nonzero(has_motion), 1)
    fits = (
        agreement
        + motion_agreement
        - thresholds.OFFSET_CHANGE_PENALTY * np.log1p(np.abs(shifts))
        - thresholds.SPEED_CHANGE_PENALTY * (np.arange(len(speeds)) > 0)[:, None]
    )
    best = speed_index, shift_index = divmod(int(fits.argmax()), len(shifts))
    reference_time = initial.reference_time + float(shifts[shift_index]) / PROXY_FRAME_RATE
    time_alignment = TimeAlignment(initial.source_time, reference_time, speeds[speed_index])
    return time_alignment, float(fits[best]), float(motion_agreement[best])


def _find_unoccluded_cells(
    frame: LumaFrame, reference_frames: ReferenceFrames, homography: Array, centre: int
) -> Array:
    """Return the on-screen cells that agree with any reference frame near index `centre`.

    At a wrong offset the moving cells disagree, and only they identify the reference time.
    """
    radius, stride = thresholds.MASK_SEARCH_RADIUS_FRAMES, thresholds.MASK_SEARCH_STRIDE_FRAMES
    cells = grids.compare_cells(
        grids.warp_and_bandpass([frame.luma], homography),
        reference_frames[centre + np.arange(-radius, radius + 1, stride)],
    )
    agreeing_mask = cells.agreement.max(axis=0) > thresholds.MIN_ALIGNMENT_CELL_AGREEMENT
    mask: Array = agreeing_mask & grids.get_on_screen_mask(homography, *grids.GRID_SHAPE)
    return mask


def _get_frame_index(time_alignment: TimeAlignment, time: float) -> int:
    return round(time_alignment.to_reference(time) * PROXY_FRAME_RATE)
