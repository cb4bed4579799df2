"""Picture-in-picture detection: four straight edges that persist while the content moves."""

import math
from collections.abc import Sequence
from functools import reduce

import cv2
import numpy as np

from vcdstream.util.arrays import Array, compile_kernel

PixelBox = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""

_EDGE_DECAY_SECONDS = 0.7
"""The time constant of the exponential moving average of the edge maps."""
_SATURATING_EDGE_CONTRAST = 10
"""A step that exceeds the adjacent steps by this many grey levels has the full edge strength."""
_CANDIDATE_LINE_COUNT = 20
"""The number of columns, and of rows, that are tested as sides."""
_SEGMENT_PIXELS = 16
"""A line is ranked by its strongest three consecutive segments of this length."""
_FULL_LINE_PENALTY_PIXELS = 24
"""Multiplies a line's mean edge strength. An edge across the whole frame is part of the scene."""
_OVERSHOOT_PIXELS, _OVERSHOOT_PENALTY = 12, 0.3
"""How far beyond each corner a side is checked, and the weight of the edge found there."""
_MIN_WIDTH_FRACTION, _MAX_WIDTH_FRACTION = 0.2, 0.8
_MIN_ASPECT_RATIO, _MAX_ASPECT_RATIO = 1.2, 2
_MIN_OUTLINE_SCORE = 0.45
"""The fraction of a box's outline that must be an edge. The weakest side has triple weight."""


class InsetDetector:
    """Detects an inset in the frames of one source, which must be passed in time order."""

    def __init__(self) -> None:
        self._previous_time = -math.inf
        self._edge_maps: list[Array] = []

    def detect_inset(self, time: float, rgb: Array) -> PixelBox | None:
        planes = cv2.split(rgb)
        transposed_planes = [cv2.transpose(plane) for plane in planes]
        edge_maps = [_compute_row_edges(transposed_planes), _compute_row_edges(planes)]
        if self._edge_maps and self._edge_maps[0].shape == edge_maps[0].shape:
            decay = math.exp((self._previous_time - time) / _EDGE_DECAY_SECONDS)
            edge_maps = [
                cv2.addWeighted(old, decay, new, 1 - decay, 0)
                for old, new in zip(self._edge_maps, edge_maps, strict=True)
            ]
        self._previous_time, self._edge_maps = time, edge_maps
        score, box = _find_best_box(*edge_maps)
        return box if score >= _MIN_OUTLINE_SCORE else None


def _compute_row_edges(planes: Sequence[Array]) -> Array:
    """Return the strength, from 0 to 255, of the step between each pixel and the one above it."""
    steps = reduce(cv2.max, (cv2.absdiff(plane[1:], plane[:-1]) for plane in planes))
    steps = cv2.copyMakeBorder(steps, 3, 2, 0, 0, cv2.BORDER_CONSTANT)
    contrast = cv2.subtract(steps[2:-2], cv2.max(steps[:-4], steps[4:]))
    return cv2.convertScaleAbs(contrast, alpha=255 / _SATURATING_EDGE_CONTRAST)


@compile_kernel
def _select_lines(edges: Array) -> tuple[Array, Array]:
    """Return the sorted indices of the rows with the strongest edges, and their prefix sums."""
    row_count, length = edges.shape
    strength = np.zeros(row_count, np.int32)
    for row in range(row_count):
        first = second = total = np.int32(0)
        for start in range(0, length - _SEGMENT_PIXELS + 1, _SEGMENT_PIXELS):
            third = np.int32(0)
            for value in edges[row, start : start + _SEGMENT_PIXELS]:
                third += np.int32(value)
            strength[row] = max(strength[row], first + second + third)
            first, second, total = second, third, total + third
        strength[row] -= _FULL_LINE_PENALTY_PIXELS * total // length
    rows = np.empty(_CANDIDATE_LINE_COUNT, np.int64)
    for n in range(_CANDIDATE_LINE_COUNT):
        rows[n] = strongest = strength.argmax()
        strength[max(strongest - 1, 0) : strongest + 2] = -(1 << 30)
    rows.sort()
    prefix_sums = np.zeros((_CANDIDATE_LINE_COUNT, length + 1), np.float32)
    for n in range(_CANDIDATE_LINE_COUNT):
        for x in range(length):
            prefix_sums[n, x + 1] = prefix_sums[n, x] + edges[rows[n], x] / 255
    return rows, prefix_sums


@compile_kernel
def _score_side(prefix_sums: Array, start: int, end: int) -> float:
    """Return the fraction of [start, end) that is an edge, minus a penalty for overshooting it."""
    outer_start = max(start - _OVERSHOOT_PIXELS, 0)
    outer_end = min(end + _OVERSHOOT_PIXELS, len(prefix_sums) - 1)
    inside = prefix_sums[end] - prefix_sums[start]
    overshoot = prefix_sums[outer_end] - prefix_sums[outer_start] - inside
    return float(inside / (end - start) - _OVERSHOOT_PENALTY * overshoot / (2 * _OVERSHOOT_PIXELS))


@compile_kernel
def _find_best_box(vertical_edges: Array, horizontal_edges: Array) -> tuple[float, PixelBox]:
    frame_width = horizontal_edges.shape[1]
    xs, column_sums = _select_lines(vertical_edges)
    ys, row_sums = _select_lines(horizontal_edges)
    best_score, best_box = 0.0, (0, 0, 0, 0)
    for i, left in enumerate(xs):
        for j, right in enumerate(xs):
            width = right - left
            if not _MIN_WIDTH_FRACTION * frame_width < width < _MAX_WIDTH_FRACTION * frame_width:
                continue
            for m, top in enumerate(ys):
                for n, bottom in enumerate(ys):
                    height = bottom - top
                    if not _MIN_ASPECT_RATIO * height < width < _MAX_ASPECT_RATIO * height:
                        continue
                    a = _score_side(column_sums[i], top, bottom)
                    b = _score_side(column_sums[j], top, bottom)
                    c = _score_side(row_sums[m], left, right)
                    d = _score_side(row_sums[n], left, right)
                    score = (a + b + c + d + 2 * min(a, b, c, d)) / 6
                    if score > best_score:
                        best_score, best_box = score, (left, top, right, bottom)
    return best_score, best_box
