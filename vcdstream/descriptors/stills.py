"""Detection of a reference's slides and end card, which have no motion to be verified by."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from vcdstream.media.samples import BLANK_LUMA_STD, LumaFrame, SampledFrame
from vcdstream.media.video_decoder import downscale_image
from vcdstream.model.records import Span
from vcdstream.model.references import is_mostly_still
from vcdstream.util.arrays import Array

_THUMBNAIL_SIZE = 80, 45
_MIN_STILL_SECONDS = 0.9
_MAX_PIXEL_CHANGE = 12
"""The largest change of a thumbnail pixel within a still, in grey levels at full contrast."""
_MIN_TOLERANCE_GAIN = 0.4
"""A fade scales `_MAX_PIXEL_CHANGE` by its contrast gain, but by no less than this."""
_MIN_FADE_IN_GAIN = 1.05
"""A frame with this much more contrast replaces the still's thumbnail."""
_FADE_IN_SECONDS = 1
"""The stored image is updated for this long after a still starts or gains contrast."""
_MIN_IMAGE_CONTRAST_RATIO = 0.9
"""Such an update needs this fraction of the still's highest contrast."""
_RECENT_FRAME_COUNT = 4
_MIN_SCENE_CHANGE = 20
"""The mean difference from the oldest recent frame, in grey levels, that is a scene change."""
_MAX_END_CARD_GAP_SECONDS = 1
"""An end card must last until this close to the end of the content."""
_MIN_EDGE_MAGNITUDE = 60
"""The Sobel response that a diagonal edge exceeds both horizontally and vertically."""
_MIN_DIAGONAL_EDGE_PIXELS = 150
"""Text and photographs have diagonal edges; black frames and colour bars do not."""
_JPEG_QUALITY = 80


@dataclass
class _StillCandidate:
    """A run of frames that show one image, including its fade-in and fade-out."""

    start: float
    thumbnail: Array
    """The frame with the highest contrast so far."""
    follows_scene_change: bool
    contrast_increase_time: float = -math.inf
    detail_luma: Array | None = None

    def try_extend(self, time: float, thumbnail: Array) -> bool:
        """Accept a frame if it equals this image up to brightness and contrast."""
        mean, std = _compute_mean_and_std(thumbnail)
        still_mean, still_std = _compute_mean_and_std(self.thumbnail)
        if min(std, still_std) < BLANK_LUMA_STD:
            return False
        gain = std / still_std
        expected = cv2.addWeighted(self.thumbnail, gain, thumbnail, 0, mean - gain * still_mean)
        tolerance = _MAX_PIXEL_CHANGE * max(gain, _MIN_TOLERANCE_GAIN)
        if cv2.norm(thumbnail, expected, cv2.NORM_INF) > tolerance:
            return False
        if gain > _MIN_FADE_IN_GAIN:
            self.thumbnail, self.contrast_increase_time = thumbnail, time
        return True


def _compute_mean_and_std(image: Array) -> tuple[float, float]:
    mean, std = cv2.meanStdDev(image)
    return mean.item(), std.item()


class StillDetector:
    """Collects the stills of one reference from all of its frames, in time order."""

    def __init__(self) -> None:
        self._stills: list[tuple[Span, bytes, bool]] = []
        self._candidate: _StillCandidate | None = None
        self._recent_thumbnails: list[Array] = []

    def add_frame(self, frame: LumaFrame) -> None:
        thumbnail = downscale_image(frame.luma, _THUMBNAIL_SIZE)
        candidate = self._candidate
        if candidate is None or not candidate.try_extend(frame.time, thumbnail):
            self._close_candidate(frame.time)
            is_scene_change = bool(self._recent_thumbnails) and (
                cv2.norm(thumbnail, self._recent_thumbnails[0], cv2.NORM_L1)
                > _MIN_SCENE_CHANGE * thumbnail.size
            )
            candidate = self._candidate = _StillCandidate(frame.time, thumbnail, is_scene_change)
        if isinstance(frame, SampledFrame):
            self._recent_thumbnails = [*self._recent_thumbnails, thumbnail][-_RECENT_FRAME_COUNT:]
            fade_in_end = max(candidate.start, candidate.contrast_increase_time) + _FADE_IN_SECONDS
            if candidate.detail_luma is None or (
                frame.time < fade_in_end
                and _compute_mean_and_std(thumbnail)[1]
                > _MIN_IMAGE_CONTRAST_RATIO * _compute_mean_and_std(candidate.thumbnail)[1]
            ):
                candidate.detail_luma = frame.detail_luma

    def select_stills(self, content: Span) -> dict[Span, bytes]:
        """Return JPEGs by interval: every still of a slide show, or another clip's end card.

        An end card must follow a scene change, which excludes a static shot of an empty set.
        """
        self._close_candidate(content.end)
        if is_mostly_still([span for span, _, _ in self._stills], content):
            return {span: jpeg for span, jpeg, _ in self._stills}
        return {
            span: jpeg
            for span, jpeg, follows_scene_change in self._stills[-1:]
            if follows_scene_change and span.end > content.end - _MAX_END_CARD_GAP_SECONDS
        }

    def _close_candidate(self, end: float) -> None:
        still = self._candidate
        if still is None or still.detail_luma is None or end - still.start < _MIN_STILL_SECONDS:
            return
        luma = still.detail_luma
        dx, dy = (np.abs(cv2.Sobel(luma, cv2.CV_16S, *order)) for order in ((1, 0), (0, 1)))
        if np.count_nonzero(np.minimum(dx, dy) > _MIN_EDGE_MAGNITUDE) >= _MIN_DIAGONAL_EDGE_PIXELS:
            _, jpeg = cv2.imencode(".jpg", luma, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
            span = Span(still.start, end)
            self._stills.append((span, jpeg.tobytes(), still.follows_scene_change))
