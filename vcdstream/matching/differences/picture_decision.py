"""Decides, from the observations of one airing, where its picture differs. It uses no frames.

A change replaces something that the reference has, for as long as the reference has it. What a
channel adds covers areas where the reference has less, or comes and goes at other times.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise, permutations
from typing import Literal, NamedTuple

import cv2
import numpy as np

from vcdstream.matching import thresholds
from vcdstream.matching.differences.frame_alignment import correlate_arrays
from vcdstream.matching.differences.observations import (
    SIGNATURE_SCALE,
    WINDOW_GRID_SIZE,
    DetailObservation,
    FrameOutcome,
)
from vcdstream.model.records import Difference, Region, Span
from vcdstream.util.arrays import Array

_WHOLE_FRAME: Region = ((0.0, 0.0), (1.0, 0.0), (1.0, 1.0), (0.0, 1.0))
_KINDS: dict[FrameOutcome, Literal["changed", "missing"]] = {
    FrameOutcome.OTHER_PICTURE: "changed",
    FrameOutcome.BLANK: "missing",
}


class Patch(NamedTuple):
    """Connected windows of one frame that may be a change."""

    mask: Array
    """The changed windows."""
    may_be_overlay: bool
    """Whether it is where channels put overlays, or extends beyond the reference's edges."""


@dataclass(frozen=True, eq=False)
class DetailSample:
    reference_time: float
    observation: DetailObservation

    @cached_property
    def _components(self) -> tuple[list[Patch], Array]:
        return _split_components(self.observation)

    @property
    def patches(self) -> list[Patch]:
        return self._components[0]

    @property
    def overlay_mask(self) -> Array:
        """The windows that a channel's additions cover."""
        return self._components[1]

    @property
    def is_suspect(self) -> bool:
        """Whether adjacent frames must be compared, to confirm a difference."""
        return bool(self.patches) or self.observation.outcome in _KINDS


class AdjacentFrames(NamedTuple):
    """The signatures of the source just before and just after an airing, if it was seen."""

    before: Array | None = None
    after: Array | None = None


def find_differences(
    samples: Sequence[DetailSample], adjacent: AdjacentFrames, compared: Span
) -> tuple[Difference, ...] | None:
    """Return the differences in `samples`, which are in time order, or None if they cannot tell.

    `compared` is the interval of the reference that they sample.
    """
    outcomes = [sample.observation.outcome for sample in samples]
    differences = _find_changed_regions(samples, adjacent, compared)
    illegible_count = outcomes.count(FrameOutcome.ILLEGIBLE)
    compared_count = outcomes.count(FrameOutcome.COMPARED)
    # Without frames that match exactly, other pictures may be due to damage or a wrong alignment.
    if compared_count >= max(thresholds.MIN_DIFFERENCE_SAMPLES, illegible_count):
        for outcome, run in groupby(range(len(samples)), outcomes.__getitem__):
            indices = list(run)
            if outcome in _KINDS and len(indices) >= thresholds.MIN_DIFFERENCE_SAMPLES:
                span = _get_reference_span(samples, indices[0], indices[-1], compared)
                differences.append(Difference("video", _KINDS[outcome], *span, _WHOLE_FRAME))
    if differences:
        return tuple(sorted(differences, key=lambda difference: difference.reference_start))
    judged_count = len(outcomes) - outcomes.count(FrameOutcome.FEATURELESS)
    is_legible = compared_count >= max(thresholds.MIN_LEGIBLE_SAMPLE_SHARE * judged_count, 1)
    return () if is_legible else None


def vote_for_version(a: Sequence[DetailObservation], b: Sequence[DetailObservation]) -> int:
    """Return 1 if consecutive frames match only `a` where the versions differ, -1 for `b`, or 0.

    The same windows must decide in all of the frames, which coding noise does not.
    """

    a_count, b_count = _count_deciding_windows(a, b), _count_deciding_windows(b, a)
    margin = thresholds.MIN_CHANGED_WINDOWS + thresholds.VERSION_ERROR_FACTOR * min(
        a_count, b_count
    )
    return (a_count >= margin) - (b_count >= margin)


def _count_deciding_windows(
    better: Sequence[DetailObservation], worse: Sequence[DetailObservation]
) -> int:
    """Count the windows in which every frame matches `better`, and differs from `worse`."""
    # A detail may be blurred where it moves, so only a static graphic counts as one that it lacks.
    first, last = (better[index].reference_signature.astype(np.float32) for index in (0, -1))
    product, energy = (
        cv2.blur(cv2.resize(values, WINDOW_GRID_SIZE, interpolation=cv2.INTER_AREA), (3, 3))
        for values in (2 * first * last, first**2 + last**2)
    )
    static = product > thresholds.MIN_SAME_PATCH_CORRELATION * energy
    deciding = np.ones_like(static)
    for matching, other in zip(better, worse, strict=True):
        margin = thresholds.VERSION_ERROR_FACTOR * matching.error
        is_unlike = static & (other.error > thresholds.MAX_MATCHING_DETAIL_ERROR + margin)
        is_changed = other.changed & (other.error > thresholds.MIN_CHANGED_DETAIL_ERROR + margin)
        deciding &= is_unlike | is_changed
    return int(deciding.sum())


def _split_components(observation: DetailObservation) -> tuple[list[Patch], Array]:
    """Group the changed windows into lines of text, and separate patches from overlays."""
    # Additions all over the frame are busy footage, which is blurred in the detail.
    is_busy = observation.added.mean() > thresholds.MAX_OVERLAY_FRAME_SHARE
    patches, covered_mask = [], observation.added & ~is_busy
    joined = _dilate_mask(observation.changed, *thresholds.PATCH_JOIN_WINDOWS)
    count, labels, boxes, _ = cv2.connectedComponentsWithStats(joined.astype(np.uint8))
    with_additions = joined | _dilate_mask(observation.added, *thresholds.PATCH_JOIN_WINDOWS)
    rows, columns = joined.shape
    for label in range(1, count):
        changed = (labels == label) & observation.changed
        if changed.sum() < thresholds.MIN_CHANGED_WINDOWS:
            continue
        # The line is the changed windows, and the additions that continue them sideways.
        _, top, _, height, _ = boxes[label]
        band = np.zeros(joined.shape, np.uint8)
        band[top : top + height] = with_additions[top : top + height]
        band_labels = cv2.connectedComponents(band)[1]
        line = band_labels == band_labels[changed][0]
        # Busy footage is blurred in the detail, so only additions that stand out from it count.
        min_energy = _get_min_graphic_energy(observation.query_energy, line)
        added = line & observation.added & (observation.query_energy > min_energy)
        added_energy = observation.query_energy[added].sum(dtype=float)
        changed_energy = observation.reference_energy[changed].sum(dtype=float)
        added_share = added_energy / (added_energy + changed_energy)
        is_extended = added_share > thresholds.MIN_OVERLAY_ADDED_SHARE
        centre = (top + height / 2) / rows
        is_peripheral = not thresholds.OVERLAY_ZONE_TOP < centre < thresholds.OVERLAY_ZONE_BOTTOM
        reference_energy = observation.reference_energy
        is_graphic = np.median(reference_energy[changed]) > _get_min_graphic_energy(
            reference_energy, line
        )
        added_width = (line & observation.added).any(axis=0).sum()
        is_wide = line.any(axis=0).sum() > thresholds.MIN_TICKER_WIDTH_SHARE * columns
        is_ticker = is_wide and (
            is_extended or (added_width > changed.any(axis=0).sum() and not is_busy)
        )
        if added_share > thresholds.MAX_CHANGE_ADDED_SHARE or (
            is_peripheral and (is_ticker or not is_graphic)
        ):
            covered_mask |= changed
        else:
            patches.append(Patch(changed, bool(is_peripheral or is_extended)))
    return patches, _dilate_mask(covered_mask, 1, 1)


def _get_min_graphic_energy(energy: Array, line: Array) -> float:
    """Return the energy from which a window of `line` stands out from the rows around it."""
    surroundings = _dilate_mask(line, 0, thresholds.GRAPHIC_SURROUND_WINDOWS) & ~line
    typical_energy = float(np.median(energy[surroundings])) if surroundings.any() else 0.0
    return thresholds.MIN_GRAPHIC_ENERGY_RATIO * typical_energy


def _find_changed_regions(
    samples: Sequence[DetailSample], adjacent: AdjacentFrames, compared: Span
) -> list[Difference]:
    """Return the patches that last for consecutive samples, and that no overlay explains."""
    runs: list[list[tuple[int, Patch]]] = []
    previous_index = -1
    for index, sample in enumerate(samples):
        for patch in sample.patches:
            reach = _dilate_mask(patch.mask, *thresholds.PATCH_JOIN_WINDOWS)
            continued = (
                run
                for run in runs
                if run[-1][0] >= previous_index and (run[-1][1].mask & reach).any()
            )
            if run := next(continued, None):
                run.append((index, patch))
            else:
                runs.append([(index, patch)])
        if sample.observation.outcome is FrameOutcome.COMPARED:
            previous_index = index
    return [
        Difference(
            "video",
            "changed",
            *_get_reference_span(samples, run[0][0], run[-1][0], compared),
            _get_region(np.logical_or.reduce([patch.mask for _, patch in run])),
        )
        for run in runs
        if _is_lasting(run, samples) and not _is_overlay(run, samples, adjacent)
    ]


def _is_lasting(run: list[tuple[int, Patch]], samples: Sequence[DetailSample]) -> bool:
    """Return whether two samples differ in the same way, or several differ in a large area."""
    large_indices = {
        index for index, patch in run if patch.mask.sum() >= thresholds.MIN_LARGE_PATCH_WINDOWS
    }
    return len(large_indices) >= thresholds.MIN_LARGE_PATCH_SAMPLES or any(
        index != other_index
        and _is_same_change(patch, samples[index].observation, samples[other_index].observation)
        for (index, patch), (other_index, _) in permutations(run, 2)
    )


def _is_same_change(patch: Patch, first: DetailObservation, second: DetailObservation) -> bool:
    """Return whether `second` has the residual of `first`, where its reference has moved to."""
    pixels = _to_signature_mask(patch.mask)
    x, y, width, height = cv2.boundingRect(pixels.astype(np.uint8))
    radius = thresholds.MAX_PATCH_MOTION_WINDOWS * SIGNATURE_SCALE
    left, top = max(x - radius, 0), max(y - radius, 0)
    area = second.reference_signature[top : y + height + radius, left : x + width + radius]
    template = first.reference_signature[y : y + height, x : x + width]
    scores = cv2.matchTemplate(
        area.astype(np.float32), template.astype(np.float32), cv2.TM_CCORR_NORMED
    )
    _, _, _, (dx, dy) = cv2.minMaxLoc(scores)
    rows, columns = np.nonzero(pixels)

    def compute_residual(
        observation: DetailObservation, row_shift: int, column_shift: int
    ) -> Array:
        position = rows + row_shift, columns + column_shift
        query, reference = (
            signature[position].astype(np.float32)
            for signature in (observation.query_signature, observation.reference_signature)
        )
        # The part of the reference that the query does not explain, at any contrast.
        return np.asarray(
            reference - query * max(float(query @ reference), 0.0) / (query @ query + len(query))
        )

    residuals = compute_residual(first, 0, 0), compute_residual(second, top + dy - y, left + dx - x)
    return correlate_arrays(*residuals) > thresholds.MIN_SAME_CHANGE_CORRELATION


def _to_signature_mask(mask: Array) -> Array:
    return mask.repeat(SIGNATURE_SCALE, axis=0).repeat(SIGNATURE_SCALE, axis=1)


def _is_overlay(
    run: list[tuple[int, Patch]], samples: Sequence[DetailSample], adjacent: AdjacentFrames
) -> bool:
    # A frame's largest patch is the change itself, and the median of those is not an outlier.
    largest = dict(sorted(run, key=lambda member: member[1].mask.sum()))
    index, patch = sorted(largest.items(), key=lambda item: item[1].mask.sum())[
        (len(largest) - 1) // 2
    ]
    others = [sample for other_index, sample in enumerate(samples) if other_index not in largest]
    observation = samples[index].observation
    pixels = _to_signature_mask(patch.mask)

    def is_same_patch(a: Array, b: Array) -> bool:
        return correlate_arrays(a[pixels], b[pixels]) > thresholds.MIN_SAME_PATCH_CORRELATION

    # The reference's own graphic aired at another time, so it was only covered at this one.
    if any(
        other.outcome is FrameOutcome.COMPARED
        and np.quantile(other.error[patch.mask], thresholds.UNCOVERED_WINDOW_SHARE)
        < thresholds.MAX_UNCOVERED_DETAIL_ERROR
        and is_same_patch(other.reference_signature, observation.reference_signature)
        for other in (sample.observation for sample in others)
    ):
        return True
    if not any(member.may_be_overlay for _, member in run):
        return False
    overlay_mask = np.zeros_like(patch.mask)
    for first, second in pairwise(others):
        overlay_mask |= first.overlay_mask & second.overlay_mask
    if overlay_mask[patch.mask].mean() > thresholds.MIN_OVERLAY_COVERED_SHARE:
        return True
    # The patch was there before the airing or stayed after it, over another picture.
    return any(
        signature is not None
        and is_same_patch(signature, observation.query_signature)
        and correlate_arrays(signature[~pixels], observation.query_signature[~pixels])
        < thresholds.MIN_LOCATED_CORRELATION
        for signature in adjacent
    )


def _get_reference_span(
    samples: Sequence[DetailSample], first: int, last: int, compared: Span
) -> Span:
    """Return the interval from midway before sample `first` to midway after sample `last`."""
    times = [sample.reference_time for sample in samples]
    start = (times[first - 1] + times[first]) / 2 if first else compared.start
    end = (times[last] + times[last + 1]) / 2 if last + 1 < len(times) else compared.end
    return Span(round(min(start, times[first]), 2), round(max(end, times[last]), 2))


def _get_region(mask: Array) -> Region:
    """Return the bounding box of `mask`, with a margin of one window."""
    x, y, width, height = cv2.boundingRect(_dilate_mask(mask, 1, 1).astype(np.uint8))
    rows, columns = mask.shape
    left, right = round(x / columns, 2), round((x + width) / columns, 2)
    top, bottom = round(y / rows, 2), round((y + height) / rows, 2)
    return (left, top), (right, top), (right, bottom), (left, bottom)


def _dilate_mask(mask: Array, columns: int, rows: int) -> Array:
    kernel = np.ones((2 * rows + 1, 2 * columns + 1), np.uint8)
    return np.asarray(cv2.dilate(mask.astype(np.uint8), kernel) > 0)
