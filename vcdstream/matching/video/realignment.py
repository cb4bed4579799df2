"""Tests a track against rigid alignments: one homography, one offset and one speed.

Tracking refits the homography and the offset for each block, so it also follows video that is only
similar, such as the seconds before an excerpt of a slow pan, at whatever speed fits. A true copy
has a much lower residual under a rigid alignment than such video has under the tracked one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vcdstream.matching import thresholds
from vcdstream.matching.tracks import TimeAlignment
from vcdstream.matching.video import grids
from vcdstream.matching.video.line_fit import get_speed_limits
from vcdstream.matching.video.reference_frames import ReferenceFrames
from vcdstream.media.proxy import PROXY_FRAME_RATE
from vcdstream.media.samples import LumaFrame
from vcdstream.util.arrays import Array


class TrackedFrame(NamedTuple):
    """A frame that matched, with the alignment that tracking gave it."""

    frame: LumaFrame
    homography: Array
    reference_time: float


class RigidAlignment(NamedTuple):
    homography: Array
    time_alignment: TimeAlignment
    gain: float
    """The mean gain over the tracked alignment: positive if this one fits better."""
    total_gain: float
    """The sum of the gains, by which alignments that cover different samples are compared."""
    anchor: LumaFrame
    """The frame that fits best."""


class TrackedFrameSample:
    """A bounded sample of one track's matched frames, in time order."""

    def __init__(self) -> None:
        self.frames: list[TrackedFrame] = []

    def add_frame(self, new: TrackedFrame) -> None:
        """Add a frame from either end of the track, unless it is too close to a sampled one."""
        interval = thresholds.REALIGNMENT_SAMPLE_INTERVAL_SECONDS
        if not self.frames or new.frame.time >= self.frames[-1].frame.time + interval:
            self.frames.append(new)
        elif new.frame.time <= self.frames[0].frame.time - interval:
            self.frames.insert(0, new)
        if len(self.frames) > thresholds.MAX_REALIGNMENT_SAMPLES:
            del self.frames[1 : len(self.frames) // 2 : 2]


class ResidualMeasurer:
    """Compares the `cell_mask` of frames with the reference near `reference_times`.

    Pixels are weighted by how much they vary in the reference, since the others fit at any time.
    """

    def __init__(
        self, reference_frames: ReferenceFrames, reference_times: Array, cell_mask: Array
    ) -> None:
        self._cell_mask = cell_mask
        indices = _to_frame_indices(reference_times).clip(0, reference_frames.frame_count - 1)
        radius = thresholds.WIDE_SEARCH_RADIUS_SECONDS * PROXY_FRAME_RATE
        self.first_index = max(int(indices.min()) - radius, 0)
        self.last_index = min(int(indices.max()) + radius, reference_frames.frame_count - 1)
        reference = self._normalize_cells(
            reference_frames[np.arange(self.first_index, self.last_index + 1)]
        )
        nearby = reference[indices.min() - self.first_index : indices.max() + 1 - self.first_index]
        variance = nearby.var(axis=0) + thresholds.MIN_PIXEL_VARIANCE
        weights = variance / (variance + thresholds.HALF_WEIGHT_PIXEL_VARIANCE)
        self._scales = np.sqrt(weights / weights.sum())
        self._reference = reference * self._scales
        self._reference_energy = np.einsum("ij,ij->i", self._reference, self._reference)

    def measure_grids(self, query_grids: Array) -> Array:
        """Return the logarithm of each query grid's residual against each reference frame."""
        query = self._normalize_cells(query_grids) * self._scales
        energies = np.add.outer(np.einsum("ij,ij->i", query, query), self._reference_energy)
        residuals = energies - 2 * query @ self._reference.T
        logarithms: Array = np.log(residuals + thresholds.RESIDUAL_FLOOR)
        return logarithms

    def measure_tracked(self, samples: Sequence[TrackedFrame]) -> Array:
        """Return the logarithm of each sample's residual under its tracked alignment."""
        query_grids = np.concatenate(
            [grids.warp_and_bandpass([sample.frame.luma], sample.homography) for sample in samples]
        )
        indices = _to_frame_indices(get_reference_times(samples))
        columns = indices.clip(self.first_index, self.last_index) - self.first_index
        minima = _take_nearby_minimum(self.measure_grids(query_grids))
        residuals: Array = minima[np.arange(len(samples)), columns]
        return residuals

    def _normalize_cells(self, frame_grids: Array) -> Array:
        """Return one row per grid: its masked cells, each scaled so that texture has energy 1."""
        rows, columns = self._cell_mask.shape
        shape = len(frame_grids), rows, grids.CELL_HEIGHT, columns, grids.CELL_WIDTH
        cells = frame_grids.reshape(shape).swapaxes(2, 3)[:, self._cell_mask]
        cells = cells.reshape(len(frame_grids), -1, grids.CELL_HEIGHT * grids.CELL_WIDTH)
        energy = np.einsum("nij,nij->ni", cells, cells) / cells.shape[2]
        cells /= np.sqrt(energy + thresholds.HALF_WEIGHT_TEXTURE_ENERGY)[..., None]
        normalized: Array = cells.reshape(len(frame_grids), -1)
        return normalized


class RigidAlignmentSearch:
    """Searches the rigid alignments of one track's `samples`."""

    def __init__(
        self, samples: Sequence[TrackedFrame], reference_frames: ReferenceFrames, cell_mask: Array
    ) -> None:
        self._samples, self._reference_frames = samples, reference_frames
        self._times = np.array([sample.frame.time for sample in samples])
        self._measurer = ResidualMeasurer(reference_frames, get_reference_times(samples), cell_mask)
        self._first, self._last = self._measurer.first_index, self._measurer.last_index
        self._tracked_residuals = self._measurer.measure_tracked(samples)
        self._residuals_by_homography: list[tuple[Array, Array, Array]] = []
        for homography in _list_homographies(samples):
            self._add_homography(homography)

    def add_refitted_homographies(self) -> None:
        """Also try the homographies that fit at nearby offsets. In a pan, the two trade off."""
        frame, tracked, reference_time = self._samples[len(self._samples) // 2]
        centre = round(reference_time * PROXY_FRAME_RATE)
        stride = thresholds.JOINT_SEARCH_STRIDE_FRAMES
        offsets = stride * np.arange(thresholds.REFIT_STEP_COUNT + 1)
        for indices in (centre + offsets, centre - offsets[1:]):
            homography = tracked
            for index in indices:
                grid = self._reference_frames[np.array([index])][0]
                iterations = thresholds.JOINT_SEARCH_ITERATIONS
                refitted, _ = grids.refine_homography(frame.luma, grid, homography, iterations, 0.0)
                if refitted is not homography:
                    self._add_homography(homography := refitted)

    def find_alignment(self, speed: float = 1.0) -> RigidAlignment | None:
        """Return the best alignment at `speed`. Dropping frames that fit well counts against it."""
        frame_count = round((self._times[-1] - self._times[0]) * speed * PROXY_FRAME_RATE)
        start_indices = np.arange(self._first - frame_count, self._last)
        return self._select_best(start_indices / PROXY_FRAME_RATE, speed, True)

    def find_speed(self, fitted_speed: float) -> RigidAlignment | None:
        """Return the best alignment at any speed within the limits around `fitted_speed`."""
        min_speed, max_speed = get_speed_limits(fitted_speed)
        step = thresholds.REALIGNMENT_SPEED_STEP * min_speed / thresholds.MIN_SPEED_RATIO
        speeds = np.arange(min_speed, max_speed, step)
        alignments = filter(None, map(self.find_alignment, speeds.tolist()))
        return max(alignments, key=lambda alignment: alignment.total_gain, default=None)

    def measure_alignment(self, alignment: TimeAlignment) -> RigidAlignment | None:
        """Return the gain of `alignment` on the samples that it maps into the reference."""
        start_time = alignment.to_reference(float(self._times[0]))
        return self._select_best(np.array([start_time]), alignment.speed, False)

    def _select_best(
        self, start_times: Array, speed: float, penalize_dropped: bool
    ) -> RigidAlignment | None:
        """Select among the homographies, and the reference times of the first sample."""
        indices = _to_frame_indices(start_times[:, None] + (self._times - self._times[0]) * speed)
        inside = (indices >= self._first) & (indices <= self._last)
        usable = inside.sum(axis=1) >= thresholds.MIN_REALIGNMENT_SAMPLES
        if not usable.any():
            return None
        start_times, inside = start_times[usable], inside[usable]
        columns = indices[usable].clip(self._first, self._last) - self._first
        rows, inside_counts = np.arange(len(self._times)), inside.sum(axis=1)
        best, best_total = None, -np.inf
        for homography, residuals, minima in self._residuals_by_homography:
            nearby = minima[rows, columns]
            totals = ((self._tracked_residuals - nearby) * inside).sum(axis=1)
            if penalize_dropped:
                typical = (nearby * inside).sum(axis=1) / inside_counts
                lookalike = typical + np.log(thresholds.LOOKALIKE_RESIDUAL_RATIO)
                losses = np.minimum(self._tracked_residuals - lookalike[:, None], 0)
                totals += (losses * ~inside).sum(axis=1)
            # Adjacent offsets share their nearby minima, so the exact frames break the tie.
            exact = residuals[rows, columns]
            ranks = totals - ((exact - nearby) * inside).sum(axis=1) / inside_counts
            index = int(ranks.argmax())
            if ranks[index] > best_total:
                best_total = ranks[index]
                anchor_index = int(np.where(inside[index], exact[index], np.inf).argmin())
                best = RigidAlignment(
                    homography,
                    TimeAlignment(float(self._times[0]), float(start_times[index]), speed),
                    float(totals[index] / inside_counts[index]),
                    float(ranks[index]),
                    self._samples[anchor_index].frame,
                )
        return best

    def _add_homography(self, homography: Array) -> None:
        images = [sample.frame.luma for sample in self._samples]
        residuals = self._measurer.measure_grids(grids.warp_and_bandpass(images, homography))
        minima = _take_nearby_minimum(residuals)
        self._residuals_by_homography.append((homography, residuals, minima))


def get_reference_times(samples: Sequence[TrackedFrame]) -> Array:
    return np.array([sample.reference_time for sample in samples])


def _list_homographies(samples: Sequence[TrackedFrame]) -> list[Array]:
    """Return the distinct ones of the identity, and of the first, middle and last sample's."""
    candidates = [samples[index].homography for index in (len(samples) // 2, -1, 0)]
    max_distance = thresholds.MAX_FULL_SCREEN_CORNER_DISTANCE
    distinct = []
    if any(grids.compute_corner_distance(h, np.eye(3)) < max_distance for h in candidates):
        distinct.append(np.eye(3))
    for homography in candidates:
        if not any(np.array_equal(homography, other) for other in distinct):
            distinct.append(homography)
    return distinct


def _take_nearby_minimum(residuals: Array) -> Array:
    """Allow each sample one reference frame of error, because rate conversion displaces frames."""
    padded = np.pad(residuals, ((0, 0), (1, 1)), "edge")
    minima: Array = np.minimum(np.minimum(padded[:, :-2], padded[:, 2:]), residuals)
    return minima


def _to_frame_indices(reference_times: Array) -> Array:
    indices: Array = np.rint(reference_times * PROXY_FRAME_RATE).astype(int)
    return indices
