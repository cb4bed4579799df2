"""Views: regions of a frame, resampled to undo an edit before a global descriptor is computed."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from vcdstream.descriptors.insets import InsetDetector, PixelBox
from vcdstream.media.samples import SampledFrame
from vcdstream.util.arrays import Array

VIEW_SIZE = 160, 90
MIRROR_HOMOGRAPHY = np.array([[-1.0, 0, 1], [0, 1, 0], [0, 0, 1]])
_MAX_BORDER_LUMA, _MAX_BORDER_LUMA_RANGE = 40, 14
"""A row or column of a black border is within both limits, in grey levels."""
_MIN_CONTENT_FRACTION = 0.25
"""Borders are not removed if a smaller fraction of the width or height would remain."""


class FrameView(NamedTuple):
    time: float
    luma: Array
    rgb: Array
    homography: Array
    """From the view's unit square to the frame's."""
    is_negative: bool = False


ViewExtractor = Callable[[SampledFrame], dict[str, FrameView]]
"""Returns the views of a frame by name. It may keep state, so each source needs its own."""


def box_to_homography(left: float, top: float, right: float, bottom: float) -> Array:
    """Return the homography from the unit square to a box."""
    return np.array([[right - left, 0, left], [0, bottom - top, top], [0, 0, 1]])


def crop_view(frame: SampledFrame, box: PixelBox, size: tuple[int, int] = VIEW_SIZE) -> FrameView:
    height, width = frame.luma.shape
    left, top, right, bottom = box
    return FrameView(
        frame.time,
        cv2.resize(frame.luma[top:bottom, left:right], size),
        cv2.resize(frame.rgb[top:bottom, left:right], size),
        box_to_homography(left / width, top / height, right / width, bottom / height),
    )


def remove_borders(frame: SampledFrame, size: tuple[int, int] = VIEW_SIZE) -> FrameView:
    """Return the view inside any black borders."""
    (left, right), (top, bottom) = (find_content_range(frame.luma, axis) for axis in (0, 1))
    return crop_view(frame, (left, top, right, bottom), size)


def extract_plain_view(frame: SampledFrame) -> dict[str, FrameView]:
    """The `ViewExtractor` for references: the frame without its borders."""
    return {"plain": remove_borders(frame)}


def create_inset_view_extractor() -> ViewExtractor:
    """Return an extractor of the plain view and, if the frame has an inset, the inset's view."""
    detector = InsetDetector()

    def extract_views(frame: SampledFrame) -> dict[str, FrameView]:
        box = detector.detect_inset(frame.time, frame.rgb)
        return extract_plain_view(frame) | ({"inset": crop_view(frame, box)} if box else {})

    return extract_views


def add_negative_views(extract_views: ViewExtractor) -> ViewExtractor:
    """Return an extractor of the views of `extract_views`, and of the negative of each."""

    def extract_with_negatives(frame: SampledFrame) -> dict[str, FrameView]:
        views = extract_views(frame)
        return views | {
            f"negative {name}": view._replace(luma=~view.luma, rgb=~view.rgb, is_negative=True)
            for name, view in views.items()
        }

    return extract_with_negatives


def find_content_range(luma: Array, axis: int) -> tuple[int, int]:
    """Return [start, stop) of the columns (`axis` 0) or rows (1) between black borders."""
    maxima, minima = luma.max(axis), luma.min(axis)
    lines = np.flatnonzero((maxima > _MAX_BORDER_LUMA) | (maxima - minima > _MAX_BORDER_LUMA_RANGE))
    if not len(lines) or lines[-1] - lines[0] < len(maxima) * _MIN_CONTENT_FRACTION:
        return 0, len(maxima)
    return int(lines[0]), int(lines[-1]) + 1
