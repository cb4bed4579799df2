"""Compares a source's frames with a reference's, and returns observations.

The measurer owns the estimates that comparison needs: the homography, the time alignment, and
which cells show the reference. Cells that never agree are overlays, and are not measured.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vcdstream.matching import thresholds
from vcdstream.matching.tracks import TimeAlignment
from vcdstream.matching.video import grids
from vcdstream.matching.video.alignment import (
    SpatiotemporalAlignment,
    find_lagged_indices,
    search_time_alignment,
)
from vcdstream.matching.video.line_fit import LineFit, get_speed_limits
from vcdstream.matching.video.observations import (
    BlockObservation,
    KeyframeObservation,
    TrackObservation,
)
from vcdstream.matching.video.realignment import TrackedFrame, TrackedFrameSample
from vcdstream.matching.video.reference_frames import ReferenceFrames
from vcdstream.matching.video.stills import StillVerifier
from vcdstream.media.proxy import PROXY_FRAME_RATE
from vcdstream.media.samples import LumaFrame
from vcdstream.util.arrays import Array


class TrackEstimates:
    """The per-cell agreement history and the global time fit, shared by both directions."""

    def __init__(
        self,
        anchor_cells: grids.CellComparison,
        alignment: SpatiotemporalAlignment,
        still_verifier: StillVerifier | None,
    ) -> None:
        self.still_verifier = still_verifier
        """Set for a slide show, whose moving parts may be a template that others share."""
        self.global_fit = LineFit(alignment.time_alignment, alignment.motion_agreement**2)
        self.sample = TrackedFrameSample()
        self._weights: Array = anchor_cells.weights[0].copy()
        self._agreement: Array = anchor_cells.agreement[0] * self._weights

    @property
    def matching_mask(self) -> Array:
        return (self._agreement > thresholds.MIN_MATCHING_CELL_AGREEMENT * self._weights) & (
            self._weights > thresholds.MIN_MATCHING_CELL_WEIGHT
        )

    @property
    def occluded_mask(self) -> Array:
        return (self._agreement < thresholds.MAX_OCCLUDED_CELL_AGREEMENT * self._weights) & (
            self._weights > thresholds.MIN_OCCLUDED_CELL_WEIGHT
        )

    @property
    def clear_mask(self) -> Array:
        """The cells that contain not even the edge of an overlay."""
        return self._agreement > thresholds.MIN_CLEAR_CELL_AGREEMENT * self._weights

    def update_cells(self, agreement: Array, weights: Array) -> None:
        """Add a block's cells to the history, which decays because overlays are temporary."""
        retained = 1 - thresholds.CELL_HISTORY_DECAY * weights.mean(axis=0)
        self._weights = self._weights * retained + weights.mean(axis=0)
        self._agreement = self._agreement * retained + (agreement * weights).mean(axis=0)

    def measure_track(self, homography: Array) -> TrackObservation:
        matching_mask, interior_weights = self.matching_mask, self._weights[1:-1, 1:-1]
        matching_weight = float((interior_weights * matching_mask[1:-1, 1:-1]).sum())
        total_weight = float(interior_weights.sum())
        corners = grids.project_corners(homography).clip(0, 1)
        return TrackObservation(
            time_alignment=self.global_fit.time_alignment,
            visible_share=matching_weight / total_weight if total_weight else 0.0,
            matching_cell_count=int(matching_mask.sum()),
            occluded_cell_count=int(self.occluded_mask.sum()),
            screen_share=float(np.ptp(corners, axis=0).prod()),
            awaits_still_match=bool(
                self.still_verifier and not self.still_verifier.verified_indices
            ),
        )


class MeasuredBlock(NamedTuple):
    """An observation, with the data that `FrameMeasurer.update_estimates` needs."""

    observation: BlockObservation
    frames: list[LumaFrame]
    reference_grids: Array
    cells: grids.CellComparison
    on_screen_mask: Array


class FrameMeasurer:
    """Measures successive frames in one direction of time."""

    def __init__(
        self,
        reference_frames: ReferenceFrames,
        estimates: TrackEstimates,
        alignment: SpatiotemporalAlignment,
        anchor: LumaFrame,
    ) -> None:
        self._reference_frames, self._estimates = reference_frames, estimates
        self.homography, self._time_alignment = alignment.homography, alignment.time_alignment
        self._local_fit = LineFit(
            alignment.time_alignment,
            alignment.motion_agreement**2,
            thresholds.LOCAL_FIT_TIME_CONSTANT_SECONDS,
            get_speed_limits(alignment.time_alignment.speed),
        )
        self._context_frames = [anchor]

    def measure_block(self, new_frames: Sequence[LumaFrame]) -> MeasuredBlock:
        """Refit the time alignment to `new_frames`, and compare them with the reference."""
        frames, estimates = [*self._context_frames, *new_frames], self._estimates
        times = np.array([frame.time for frame in frames])
        query_grids = grids.warp_and_bandpass([frame.luma for frame in frames], self.homography)
        on_screen_mask = grids.get_on_screen_mask(self.homography, *grids.GRID_SHAPE)
        matching_mask = estimates.matching_mask & on_screen_mask
        self._refit_time_alignment(query_grids, times, matching_mask)

        indices = self._predict_frame_indices(frames)
        reference_grids = self._select_reference_grids(query_grids, indices, matching_mask)
        cells = grids.compare_cells(query_grids, reference_grids)
        eligible = (indices >= -1) & (indices <= self._reference_frames.frame_count)
        if estimates.still_verifier:
            eligible &= estimates.still_verifier.get_eligible_mask(
                frames, indices / PROXY_FRAME_RATE, self.homography
            )
        lagged_indices = find_lagged_indices(times)
        expected_motion, observed_motion = _measure_motion(
            query_grids, reference_grids, lagged_indices, cells, matching_mask, estimates.clear_mask
        )
        weights = cells.weights * matching_mask
        textured_mask = (cells.query_energy > thresholds.HALF_WEIGHT_TEXTURE_ENERGY) & matching_mask
        observation = BlockObservation(
            times=times,
            context_count=len(self._context_frames),
            lagged_indices=lagged_indices,
            time_alignment=self._time_alignment,
            matching_cell_count=int(matching_mask.sum()),
            weighted_agreement=(weights * cells.agreement).sum(axis=(1, 2)),
            reference_texture=weights.sum(axis=(1, 2)),
            textured_cell_counts=textured_mask.sum(axis=(1, 2)),
            unoccluded_similarity=cells.compute_similarity(
                ~estimates.occluded_mask & on_screen_mask
            ),
            eligible=eligible,
            expected_motion=expected_motion,
            observed_motion=observed_motion,
            frozen=_detect_frozen_frames(query_grids, reference_grids, matching_mask),
        )
        is_dense = abs(times[-1] - times[-2]) < thresholds.MOTION_LAG_SECONDS
        self._context_frames = frames[lagged_indices[-1] :] if is_dense else frames[-1:]
        return MeasuredBlock(observation, frames, reference_grids, cells, on_screen_mask)

    def update_estimates(self, block: MeasuredBlock, matched_indices: Array) -> None:
        """Update the cell history and the homography from the frames that were accepted."""
        if not len(matched_indices):
            return
        for index in matched_indices:
            frame = block.frames[index]
            reference_time = self._time_alignment.to_reference(frame.time)
            self._estimates.sample.add_frame(TrackedFrame(frame, self.homography, reference_time))
        self._estimates.update_cells(
            block.cells.agreement[matched_indices] * block.on_screen_mask,
            block.cells.weights[matched_indices],
        )
        last = matched_indices[-1]
        self.homography, _ = grids.refine_homography(
            block.frames[last].luma,
            block.reference_grids[last],
            self.homography,
            iterations=1,
            min_gain=thresholds.MIN_TRACKING_REFINEMENT_GAIN,
        )

    def measure_keyframe(self, keyframe: LumaFrame) -> KeyframeObservation | None:
        """Compare a later key frame, changing no estimate. Return None past the reference's end."""
        frames = [self._context_frames[-1], keyframe]
        indices = self._predict_frame_indices(frames)
        if indices[1] >= self._reference_frames.frame_count:
            return None
        query_grids = grids.warp_and_bandpass([frame.luma for frame in frames], self.homography)
        on_screen_mask = grids.get_on_screen_mask(self.homography, *grids.GRID_SHAPE)
        matching_mask = self._estimates.matching_mask & on_screen_mask
        reference_grids = self._select_reference_grids(query_grids, indices, matching_mask)
        cells = grids.compare_cells(query_grids, reference_grids)
        lagged_indices, clear_mask = np.array([1, 0]), self._estimates.clear_mask
        expected, observed = _measure_motion(
            query_grids, reference_grids, lagged_indices, cells, matching_mask, clear_mask
        )
        similarity = cells.compute_similarity(matching_mask)
        return KeyframeObservation(similarity[1], expected[1], observed[1])

    def truncate_context(self) -> None:
        """Keep only the last frame as context, because the next frame is a distant key frame."""
        self._context_frames = self._context_frames[-1:]

    def _predict_frame_indices(self, frames: Sequence[LumaFrame]) -> Array:
        reference_times = (self._time_alignment.to_reference(frame.time) for frame in frames)
        return np.array([round(time * PROXY_FRAME_RATE) for time in reference_times])

    def _select_reference_grids(self, query_grids: Array, indices: Array, mask: Array) -> Array:
        """Return the most similar grid near each index, since rate conversion displaces frames."""
        radius = len(thresholds.NEAREST_FRAME_WEIGHTS) // 2
        first = indices.min() - radius
        candidates = self._reference_frames[np.arange(first, indices.max() + radius + 1)]
        masked = (candidates * grids.upsample_cells(mask)).reshape(len(candidates), -1)
        products = query_grids.reshape(len(query_grids), -1) @ masked.T
        similarities = products / (np.linalg.norm(masked, axis=1) + 1)
        nearby = indices[:, None] - first + np.arange(-radius, radius + 1)
        fits = np.take_along_axis(similarities, nearby, axis=1) * thresholds.NEAREST_FRAME_WEIGHTS
        selected: Array = candidates[nearby[np.arange(len(nearby)), fits.argmax(axis=1)]]
        return selected

    def _refit_time_alignment(self, query_grids: Array, times: Array, mask: Array) -> None:
        """Update the offset and the speed from the block's motion."""
        midpoint, current = float(times.mean()), self._time_alignment
        duration = self._reference_frames.reference.seconds
        # Frames outside the reference add nothing to a fit, so the search would pull them inside.
        if not all(0 <= current.to_reference(time) <= duration for time in times[[0, -1]]):
            return
        best, _, motion_agreement = search_time_alignment(
            query_grids,
            times,
            mask,
            self._reference_frames,
            TimeAlignment(midpoint, current.to_reference(midpoint), current.speed),
            thresholds.TRACKING_SEARCH_RADIUS_FRAMES,
            [current.speed],
        )
        inside = all(0 <= best.to_reference(time) <= duration for time in times[[0, -1]])
        if motion_agreement > thresholds.MIN_TIMING_MOTION_AGREEMENT and inside:
            for fit in (self._local_fit, self._estimates.global_fit):
                fit.add_point(midpoint, best.reference_time, motion_agreement**2)
            self._time_alignment = self._local_fit.time_alignment


def _subtract_lagged(query: Array, reference: Array, lagged: Array) -> tuple[Array, Array]:
    """Return each grid minus its lagged grid at equal contrast, so that a fade is not motion."""
    contrast = np.sqrt(np.einsum("nij,nij->n", reference, reference) + 1)[:, None, None]
    lower_contrast = np.minimum(contrast, contrast[lagged])
    gain, lagged_gain = lower_contrast / contrast, lower_contrast / contrast[lagged]
    return (
        gain * query - lagged_gain * query[lagged],
        gain * reference - lagged_gain * reference[lagged],
    )


def _measure_motion(
    query_grids: Array,
    reference_grids: Array,
    lagged_indices: Array,
    texture: grids.CellComparison,
    matching_mask: Array,
    clear_mask: Array,
) -> tuple[Array, Array]:
    """Return each frame's motion agreement: that expected of a true copy, and that observed.

    Both are 0 in a static frame, and up to 1 where `FULL_MOTION_CELL_COUNT` cells move strongly.
    """
    noise, coding = thresholds.MOTION_NOISE_ENERGY, thresholds.MOTION_CODING_ENERGY
    half_weight, frame_count = thresholds.HALF_WEIGHT_MOTION_ENERGY, len(query_grids)
    motion = grids.compare_cells(*_subtract_lagged(query_grids, reference_grids, lagged_indices))
    gain = (texture.reference_energy * matching_mask).sum() / (
        (texture.query_energy * matching_mask).sum() + 1
    )
    # Motion in the source alone counts too, where it exceeds noise and camera shake.
    above_shake = motion.query_energy - thresholds.CAMERA_SHAKE_ENERGY_SHARE * texture.query_energy
    query_only_energy = (
        thresholds.QUERY_ONLY_MOTION_WEIGHT * gain * above_shake - thresholds.STRONG_MOTION_ENERGY
    ) * clear_mask
    energy = np.maximum(motion.reference_energy - noise, query_only_energy).clip(0) * matching_mask
    energy = energy.reshape(frame_count, -1)
    moving_cells = (energy / (energy + half_weight)).sum(axis=1)
    frame_weights = np.minimum(moving_cells / thresholds.FULL_MOTION_CELL_COUNT, 1)
    damping = thresholds.PEAK_MOTION_DAMPING * energy.max(axis=1, keepdims=True)
    weights = energy / (energy + half_weight + damping)
    weights *= (frame_weights / (weights.sum(axis=1) + 1e-6))[:, None]
    expected = (weights * (1 - coding / (energy + noise + coding))).sum(axis=1)
    return expected, (weights * motion.agreement.reshape(frame_count, -1)).sum(axis=1)


def _detect_frozen_frames(query_grids: Array, reference_grids: Array, mask: Array) -> Array:
    """Return the mask of the frames that repeat the previous one while the reference moves."""
    previous = np.arange(-1, len(query_grids) - 1).clip(0)
    motion = grids.compare_cells(
        query_grids - query_grids[previous], reference_grids - reference_grids[previous]
    )
    moving = (motion.reference_energy > thresholds.STRONG_MOTION_ENERGY) & mask
    static = motion.query_energy < thresholds.MAX_FROZEN_ENERGY_RATIO * motion.reference_energy
    required_count = thresholds.MIN_FROZEN_CELL_SHARE * moving.sum(axis=(1, 2))
    frozen: Array = (moving & static).sum(axis=(1, 2)) > required_count
    return frozen
