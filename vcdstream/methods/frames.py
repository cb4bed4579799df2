"""IBM's two single-frame methods, at one frame per second: the correlogram and the SIFTogram."""

import math

import cv2
import numpy as np

from vcdstream.descriptors import views
from vcdstream.descriptors.correlogram import (
    COLOUR_COUNT,
    compute_correlogram,
    count_colours,
    quantise_colours,
)
from vcdstream.descriptors.keypoints import find_keypoints
from vcdstream.descriptors.views import FrameView, ViewExtractor
from vcdstream.descriptors.visual_words import compute_bag_of_words
from vcdstream.media.samples import SampledFrame
from vcdstream.methods.chunks import ChunkMethod, GlobalDescriptor
from vcdstream.methods.fitted import load_fitted_arrays
from vcdstream.util.arrays import Array

VISUAL_WORD_COUNT = 1000
_MIN_FRAME_INTERVAL_SECONDS = 0.85
"""Frames are sampled about three times per second, so this selects every third one."""
_SATURATING_WORD_FRACTION = 0.04
"""A visual word with this fraction of a frame's keypoints has the byte value 255."""
_CLAHE_CLIP_LIMIT = 4.0
_SIFTOGRAM_VIEW_SIZE = 320, 180
_MAX_KEYPOINTS = 300
_KEYPOINT_SIZE_EXPONENT = 0.5
_DESCRIPTOR_NORM = 512
"""The L2 norm of the paper's descriptors, which `SOFT_ASSIGNMENT_SIGMA` assumes."""


class FrameMethod(ChunkMethod):
    """Each selected frame is its own chunk, because the frames between them yield no view."""

    range_quantile = 0.01

    def __init__(self, name: str, descriptor: GlobalDescriptor, view_size: tuple[int, int]) -> None:
        super().__init__(name, [descriptor])
        self._view_size = view_size

    def create_reference_view_extractor(self) -> ViewExtractor:
        next_time = -math.inf

        def extract_views(frame: SampledFrame) -> dict[str, FrameView]:
            nonlocal next_time
            if frame.time < next_time:
                return {}
            next_time = frame.time + _MIN_FRAME_INTERVAL_SECONDS
            return {"plain": views.remove_borders(frame, self._view_size)}

        return extract_views

    create_query_view_extractor = create_reference_view_extractor


def compute_cross_correlogram(view: FrameView) -> Array:
    """Return the auto-correlograms of the middle row and column of a 3x3 grid, after CLAHE."""
    hue, saturation, value = cv2.split(cv2.cvtColor(view.rgb, cv2.COLOR_RGB2HSV))
    value = cv2.createCLAHE(_CLAHE_CLIP_LIMIT, (1, 1)).apply(value)
    equalised = cv2.cvtColor(cv2.merge([hue, saturation, value]), cv2.COLOR_HSV2RGB)
    counts = count_colours(quantise_colours(equalised), 3, 3)
    return compute_correlogram(np.stack([counts[1].sum(axis=0), counts[:, 1].sum(axis=0)])).ravel()


def compute_local_features(view: FrameView) -> Array:
    keypoints = find_keypoints(view.luma, _MAX_KEYPOINTS, size_exponent=_KEYPOINT_SIZE_EXPONENT)
    return keypoints.descriptors * _DESCRIPTOR_NORM


def compute_siftogram(view: FrameView) -> Array:
    codebook = load_fitted_arrays("words")["words"].astype(np.float32)
    return compute_bag_of_words(compute_local_features(view), codebook) / _SATURATING_WORD_FRACTION


def create_correlogram_method() -> FrameMethod:
    descriptor = GlobalDescriptor(2 * COLOUR_COUNT, compute_cross_correlogram)
    return FrameMethod("correlogram", descriptor, views.VIEW_SIZE)


def create_siftogram_method() -> FrameMethod:
    descriptor = GlobalDescriptor(VISUAL_WORD_COUNT, compute_siftogram)
    return FrameMethod("siftogram", descriptor, _SIFTOGRAM_VIEW_SIZE)
