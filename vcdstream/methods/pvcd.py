"""P-VCD as published: two histograms, the temporal distance, and all views of a source."""

import cv2
import numpy as np

from vcdstream.descriptors import views
from vcdstream.descriptors.insets import InsetDetector, PixelBox
from vcdstream.descriptors.screens import ScreenDetector
from vcdstream.descriptors.views import VIEW_SIZE, FrameView, ViewExtractor
from vcdstream.media.samples import SampledFrame
from vcdstream.methods.chunks import (
    COLOUR_DESCRIPTOR,
    EDGE_DESCRIPTOR,
    GREY_DESCRIPTOR,
    MAX_QUERY_CHUNK_SECONDS,
    ChunkMethod,
)
from vcdstream.util.arrays import Array

_UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)


class PvcdMethod(ChunkMethod):
    temporal_radius = 1
    # The temporal distance requires references and queries to be segmented in the same way.
    max_reference_chunk_seconds = MAX_QUERY_CHUNK_SECONDS
    range_quantile = 0.01

    def create_query_view_extractor(self) -> ViewExtractor:
        inset_detector, screen_detector = InsetDetector(), ScreenDetector()

        def extract_views(frame: SampledFrame) -> dict[str, FrameView]:
            views_by_name = views.extract_plain_view(frame)
            if box := inset_detector.detect_inset(frame.time, frame.rgb):
                views_by_name["inset"] = views.crop_view(frame, box)
                views_by_name["background"] = _mask_inset(frame, box)
            if (corners := screen_detector.detect_corners(frame.time, frame.luma)) is not None:
                views_by_name["screen"] = _rectify_screen(frame, corners)
            return views_by_name

        return extract_views


def create_grey_method() -> PvcdMethod:
    return PvcdMethod("pvcd-grey", (EDGE_DESCRIPTOR, GREY_DESCRIPTOR))


def create_colour_method() -> PvcdMethod:
    return PvcdMethod("pvcd-colour", (EDGE_DESCRIPTOR, COLOUR_DESCRIPTOR))


def _mask_inset(frame: SampledFrame, box: PixelBox) -> FrameView:
    left, top, right, bottom = box
    luma, rgb = frame.luma.copy(), frame.rgb.copy()
    luma[top:bottom, left:right] = rgb[top:bottom, left:right] = 0
    return views.remove_borders(SampledFrame(frame.time, luma, rgb, frame.detail_luma))


def _rectify_screen(frame: SampledFrame, corners: Array) -> FrameView:
    homography = cv2.getPerspectiveTransform(_UNIT_SQUARE, corners.astype(np.float32))
    height, width = frame.luma.shape
    matrix = np.diag([width, height, 1]) @ homography / (*VIEW_SIZE, 1)
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    luma, rgb = (
        cv2.warpPerspective(image, matrix, VIEW_SIZE, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        for image in (frame.luma, frame.rgb)
    )
    return FrameView(frame.time, luma, rgb, homography)
