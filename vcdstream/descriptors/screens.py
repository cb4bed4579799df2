"""Detection of a screen filmed by a camcorder: a straight line near each border of the frame."""

import math
from collections import deque

import cv2
import numpy as np

from vcdstream.util.arrays import Array

_MARGIN_FRACTION = 0.27
"""A side of the screen is searched for within this fraction of the frame from each border."""
_MAX_TILT_RADIANS = math.radians(22)
_SIDE_RETENTION_SECONDS = 1.5
"""A side that is no longer detected keeps its last position for this long."""
_CANNY_THRESHOLDS = 12, 24
_MIN_DETECTED_SIDES = 3
_MAX_CORNER_OFFSET = 0.7
"""The limit on a corner's distance from the centre in x and in y, as a fraction of the frame."""
_OUTERMOST_TOLERANCE_PIXELS = 3
"""The line with the most Hough votes is chosen among those this close to the outermost one."""


class ScreenDetector:
    """Detects a screen in one source's frames. Per-frame corners compensate for camera shake."""

    def __init__(self) -> None:
        self._recent_sides: deque[tuple[float, list[Array | None]]] = deque()

    def detect_corners(self, time: float, luma: Array) -> Array | None:
        """Return the corners in the frame's unit square, clockwise from the top left, or None."""
        edges = cv2.Canny(cv2.GaussianBlur(luma, (3, 3), 0), *_CANNY_THRESHOLDS)
        self._recent_sides.appendleft((time, [_detect_side(edges, side) for side in range(4)]))
        while self._recent_sides[-1][0] < time - _SIDE_RETENTION_SECONDS:
            self._recent_sides.pop()
        lines_by_side = [
            [line for _, lines in self._recent_sides if (line := lines[side]) is not None]
            for side in range(4)
        ]
        if sum(map(bool, lines_by_side)) < _MIN_DETECTED_SIDES:
            return None
        # An undetected side is assumed to be outside the frame, whose border replaces it.
        outline = np.array(
            [
                lines[0] if lines else _build_line(0, 0, side)
                for side, lines in enumerate(lines_by_side)
            ]
        )
        intersections = np.cross(outline, np.roll(outline, -1, axis=0))
        corners: Array = intersections[:, :2] / intersections[:, 2:]
        return corners if np.abs(corners - 0.5).max() < _MAX_CORNER_OFFSET else None


def _detect_side(edges: Array, side: int) -> Array | None:
    """Return the outermost long line at the left (`side` 0), top (1), right (2) or bottom (3)."""
    rotated = np.rot90(edges, side)
    height, width = rotated.shape
    margin = np.ascontiguousarray(rotated[:, : int(_MARGIN_FRACTION * width)])
    min_votes = height // 4
    lines = cv2.HoughLinesWithAccumulator(
        margin, 1, math.pi / 360, min_votes,
        min_theta=-_MAX_TILT_RADIANS, max_theta=_MAX_TILT_RADIANS,
    )  # fmt: skip
    if lines is None or not len(lines):
        return None
    distance, angle, votes = lines.reshape(-1, 3).T
    top_x, bottom_x = ((distance - y * np.sin(angle)) / np.cos(angle) + 0.5 for y in (0, height))
    middle_x = (top_x + bottom_x) / 2
    best = np.where(middle_x < middle_x.min() + _OUTERMOST_TOLERANCE_PIXELS, votes, 0).argmax()
    return _build_line(top_x[best] / width, bottom_x[best] / width, side)


def _build_line(top_x: float, bottom_x: float, side: int) -> Array:
    """Return the homogeneous line through (top_x, 0) and (bottom_x, 1) of the rotated frame."""
    endpoints = np.array([[top_x, 0, 1], [bottom_x, 1, 1]], float)
    inverse_rotation = np.linalg.matrix_power(np.array([[0, -1, 1], [1, 0, 0], [0, 0, 1]]), side)
    return np.cross(*endpoints @ inverse_rotation.T)
