"""A reference's detail: a greyscale H.264 video of about 480x270, in which small text is legible.

It has enough frames for any frame of a source to be compared, so key frames need no others decoded.
"""

import math

import cv2
import numpy as np

from vcdstream.media.proxy import ProxyWriter, decode_segment, encode_segment
from vcdstream.media.samples import DetailFrame
from vcdstream.media.video_decoder import downscale_image
from vcdstream.model.references import MAX_DETAIL_SECONDS, Reference, ReferenceStore
from vcdstream.util.arrays import Array

DETAIL_FRAME_RATE = 12.5
DETAIL_SEGMENT_FRAMES = 50
MAX_DETAIL_BYTES_PER_SECOND = 25e6 / 3600
"""With the audio's detail, this is under 30 MB an hour."""
_BEST_CRF, _WORST_CRF = 27.0, 51.0
_CRF_PER_HALVING = 6.5
"""The increase of x264's rate factor that at least halves a segment."""
_CRF_MARGIN = 0.5
_MAX_UNFILTERED_CRF, _FILTERED_CRF = 39.0, 33.0
"""Above the first, small text is distorted. Moving areas are then blurred, from the second."""
_MOVING_BLUR_SIGMA_PIXELS = 4.0
_MOTION_WINDOW_SIZE, _MOTION_LAG_FRAMES = (9, 9), 3
_MIN_STATIC_CORRELATION, _MIN_STATIC_ENERGY = 0.6, 60.0
"""A window is static above this correlation over the lag, plus these squared grey levels."""


class DetailWriter(ProxyWriter):
    """Encodes frames of any rate, at the best quality that the byte budget allows."""

    _frame_rate, _segment_frames = DETAIL_FRAME_RATE, DETAIL_SEGMENT_FRAMES

    def add_detail_frame(self, frame: DetailFrame) -> None:
        image, previous = frame.luma, self._current_image
        if previous is not None and image.shape != previous.shape:
            image = downscale_image(image, previous.shape[::-1])
        if frame.time <= MAX_DETAIL_SECONDS:
            self._add_image(frame.time, image)

    def finish_encoding(self, seconds: float) -> dict[str, bytes]:
        """Return the segments by blob name, or none if `seconds` exceeds `MAX_DETAIL_SECONDS`."""
        return super().finish_encoding(seconds) if seconds <= MAX_DETAIL_SECONDS else {}

    def _store_segment(self, images: list[Array]) -> None:
        seconds = (len(self._blobs) * DETAIL_SEGMENT_FRAMES + len(images)) / DETAIL_FRAME_RATE
        max_size = MAX_DETAIL_BYTES_PER_SECOND * seconds - sum(map(len, self._blobs.values()))
        crf, is_filtered = _BEST_CRF, False
        while len(blob := encode_segment(images, crf)) > max_size and crf < _WORST_CRF:
            excess = math.log2(len(blob) / max(max_size, 1))
            crf = min(crf + _CRF_PER_HALVING * excess + _CRF_MARGIN, _WORST_CRF)
            if crf > _MAX_UNFILTERED_CRF and not is_filtered:
                images, crf, is_filtered = _blur_moving_areas(images), _FILTERED_CRF, True
        self._blobs[_get_blob_name(len(self._blobs))] = blob


def _blur_moving_areas(images: list[Array]) -> list[Array]:
    """Keep only the detail that lasts, so that captions get the bytes that busy footage takes."""
    blurred = [cv2.GaussianBlur(image, (0, 0), _MOVING_BLUR_SIGMA_PIXELS) for image in images]
    details = [cv2.subtract(*pair, dtype=cv2.CV_32F) for pair in zip(images, blurred, strict=True)]
    energies = [cv2.blur(detail**2, _MOTION_WINDOW_SIZE) for detail in details]
    lag = min(_MOTION_LAG_FRAMES, len(images) // 2)
    static_masks = [
        2 * cv2.blur(details[index] * details[index + lag], _MOTION_WINDOW_SIZE)
        > _MIN_STATIC_CORRELATION * (energies[index] + energies[index + lag]) + _MIN_STATIC_ENERGY
        for index in range(len(images) - lag)
    ]
    filtered = []
    for index, (image, smooth) in enumerate(zip(images, blurred, strict=True)):
        # A caption's first frames resemble only later ones, and its last frames only earlier ones.
        static = static_masks[max(index - lag, 0)] | static_masks[min(index, len(static_masks) - 1)]
        widened = cv2.dilate(static.astype(np.uint8), np.ones(_MOTION_WINDOW_SIZE, np.uint8))
        weights = cv2.blur(widened.astype(np.float32), _MOTION_WINDOW_SIZE)
        filtered.append(cv2.blendLinear(image, smooth, weights, 1 - weights))
    return filtered


def _get_blob_name(segment_index: int) -> str:
    return f"detail/{segment_index}"


def read_detail_segment(
    reference_store: ReferenceStore, version: str, segment_index: int
) -> list[Array]:
    """Decode one segment. The list is empty if the reference lacks it."""
    [blob] = reference_store.get_blobs([version], _get_blob_name(segment_index))
    return decode_segment(blob) if blob else []


def read_detail_frame(
    reference_store: ReferenceStore, reference: Reference, time: float
) -> Array | None:
    """Return the detail's luma at reference time `time`, or None if there is none."""
    index = max(round(min(time, reference.seconds - 1 / DETAIL_FRAME_RATE) * DETAIL_FRAME_RATE), 0)
    segment_index, offset = divmod(index, DETAIL_SEGMENT_FRAMES)
    images = read_detail_segment(reference_store, reference.version, segment_index)
    return images[min(offset, len(images) - 1)] if images else None
