"""A reference's proxy: a 160x90 greyscale H.264 video, in independently decodable segments."""

import math
import re
from fractions import Fraction
from functools import lru_cache, partial

import av
import numpy as np

from vcdstream.media.samples import LumaFrame
from vcdstream.media.video_decoder import downscale_image
from vcdstream.model.references import Reference, ReferenceStore
from vcdstream.util.arrays import Array

PROXY_WIDTH, PROXY_HEIGHT = 160, 90
PROXY_FRAME_RATE = 25
PROXY_SEGMENT_FRAMES = 10 * PROXY_FRAME_RATE
_ROUNDING_TOLERANCE_FRAMES = 1e-3
_PROXY_CRF = 31.5
_X264_OPTIONS = {"preset": "veryfast", "tune": "psnr", "sc_threshold": "0"}
_X264_SETTINGS_SEI = re.compile(rb"\x00\x00\x01\x06\x05.*?(?=\x00\x00\x01)", re.DOTALL)
"""The SEI message in which x264 lists its settings. It would be 3% of a segment."""


def count_proxy_frames(reference: Reference) -> int:
    return max(round(reference.seconds * PROXY_FRAME_RATE), 1)


class ProxyWriter:
    """Encodes frames of any rate. Each proxy frame is the input frame displayed at its time."""

    _frame_rate: float = PROXY_FRAME_RATE
    _segment_frames = PROXY_SEGMENT_FRAMES

    def __init__(self) -> None:
        self._blobs: dict[str, bytes] = {}
        self._pending_images: list[Array] = []
        self._current_image: Array | None = None

    def add_frame(self, frame: LumaFrame) -> None:
        self._add_image(frame.time, downscale_image(frame.luma, (PROXY_WIDTH, PROXY_HEIGHT)))

    def finish_encoding(self, seconds: float) -> dict[str, bytes]:
        """Extend the proxy to `seconds`, and return its segments by blob name."""
        if self._current_image is not None:
            self._repeat_image(self._current_image, seconds)
        if self._pending_images:
            self._flush_segment()
        return self._blobs

    def _add_image(self, time: float, image: Array) -> None:
        self._repeat_image(
            image if self._current_image is None else self._current_image,
            time - 0.5 / PROXY_FRAME_RATE,
        )
        self._current_image = image

    def _repeat_image(self, image: Array, end_time: float) -> None:
        frame_count = math.ceil(end_time * self._frame_rate - _ROUNDING_TOLERANCE_FRAMES)
        while len(self._blobs) * self._segment_frames + len(self._pending_images) < frame_count:
            self._pending_images.append(image)
            if len(self._pending_images) == self._segment_frames:
                self._flush_segment()

    def _flush_segment(self) -> None:
        self._store_segment(self._pending_images)
        self._pending_images = []

    def _store_segment(self, images: list[Array]) -> None:
        self._blobs[f"proxy/{len(self._blobs)}"] = encode_segment(images, _PROXY_CRF)


def encode_segment(images: list[Array], crf: float) -> bytes:
    """Encode greyscale `images` of one even size as H.264, at x264's rate factor `crf`."""
    codec = av.CodecContext.create("libx264", "w")
    (codec.height, codec.width), codec.pix_fmt = images[0].shape, "gray"
    codec.time_base, codec.framerate = Fraction(1, PROXY_FRAME_RATE), Fraction(PROXY_FRAME_RATE)
    codec.thread_count = 1
    codec.options = {"crf": f"{crf:.1f}", **_X264_OPTIONS}
    packets = []
    for frame_index, image in enumerate(images):
        frame = av.VideoFrame.from_ndarray(image, format="gray")
        frame.pts = frame_index
        packets += codec.encode(frame)
    packets += codec.encode(None)
    return _X264_SETTINGS_SEI.sub(b"", b"".join(map(bytes, packets)))


def decode_segment(blob: bytes) -> list[Array]:
    """Return the images of the result of `encode_segment`."""
    codec = av.CodecContext.create("h264", "r")
    codec.thread_count = 1
    packets = [*codec.parse(blob), *codec.parse(None), None]
    planes = (frame.planes[0] for packet in packets for frame in codec.decode(packet))
    return [
        np.frombuffer(memoryview(plane), np.uint8)
        .reshape(plane.height, -1)[:, : plane.width]
        .copy()
        for plane in planes
    ]


def read_proxy_segment(reference_store: ReferenceStore, version: str, segment_index: int) -> Array:
    """Decode one segment. Frames past the reference's end, or of a removed reference, are black."""
    images = np.zeros((PROXY_SEGMENT_FRAMES, PROXY_HEIGHT, PROXY_WIDTH), np.uint8)
    [blob] = reference_store.get_blobs([version], f"proxy/{segment_index}")
    for image, decoded in zip(images, decode_segment(blob) if blob else [], strict=False):
        image[:] = decoded
    return images


class ProxyReader:
    """Reads proxy frames through an LRU cache of decoded segments."""

    def __init__(self, reference_store: ReferenceStore, cached_segment_count: int = 2) -> None:
        self._read_segment = lru_cache(cached_segment_count)(
            partial(read_proxy_segment, reference_store)
        )

    def read_frames(self, reference: Reference, start: float, end: float) -> tuple[Array, Array]:
        """Return the times and images of the frames from `start` to `end`, at least one."""
        first_index, last_index = np.clip(
            np.rint([start * PROXY_FRAME_RATE, end * PROXY_FRAME_RATE]),
            0,
            count_proxy_frames(reference) - 1,
        )
        frame_indices = np.arange(int(first_index), int(max(first_index, last_index)) + 1)
        positions = (divmod(index, PROXY_SEGMENT_FRAMES) for index in frame_indices.tolist())
        images = [
            self._read_segment(reference.version, segment_index)[offset]
            for segment_index, offset in positions
        ]
        return frame_indices / PROXY_FRAME_RATE, np.stack(images)
