"""Reads an image or a clip as the small RGB frames that concept detection uses."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from vcdstream.media.container import open_media
from vcdstream.media.demuxer import read_packets
from vcdstream.media.frame_cache import DecodedFrameCache
from vcdstream.media.ring_buffer import PacketRingBuffer
from vcdstream.media.samples import SampledFrame
from vcdstream.media.video_decoder import compute_frame_size
from vcdstream.util.arrays import Array
from vcdstream.util.errors import MediaError

_MAX_IMAGE_BYTES = 1 << 28
_ANIMATION_SUFFIXES = {".gif", ".mjpeg", ".mjpg"}
_IMAGE_SUFFIXES = {".avif", ".bmp", ".heic", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_FULL_RANGE_TABLE = np.interp(np.arange(256), (16, 235), (0, 255)).round().astype(np.uint8)
_BLANK_STD = 3.0
"""The standard deviation, in grey levels, below which an image is blank."""


def read_image(path: Path) -> Array | None:
    """Return upright RGB at the size of a sampled frame, or None if `path` is not an image."""
    try:
        if not path.is_file() or not 0 < path.stat().st_size < _MAX_IMAGE_BYTES:
            return None
        if path.suffix.lower() in _ANIMATION_SUFFIXES:
            return None
        rgb = cv2.imdecode(np.memmap(path, mode="r"), cv2.IMREAD_COLOR_RGB)
    except (OSError, cv2.error):
        return None
    if rgb is None:
        return None
    return cv2.resize(
        rgb, compute_frame_size(rgb.shape[1] / rgb.shape[0]), interpolation=cv2.INTER_AREA
    )


def read_clip_frames(path: Path) -> Iterator[tuple[float, Array]]:
    """Yield the time and the RGB of each frame that a live source would sample from the clip."""
    if path.suffix.lower() in _IMAGE_SUFFIXES and path.is_file():
        raise MediaError("the image is damaged, too large or in an unknown format", path)
    with open_media(path) as media_input:
        if media_input.video is None:
            raise MediaError("it has audio but no video", path)
        packet_buffer = PacketRingBuffer()
        frame_cache = DecodedFrameCache(packet_buffer)
        for packet in read_packets(media_input):
            if packet.medium == "video":
                packet_buffer.add_packet(packet)
                frame_cache.add_packet(packet)
                yield from (
                    (frame.time, to_full_range_rgb(frame)) for frame in frame_cache.sample_frames()
                )
        yield from (
            (frame.time, to_full_range_rgb(frame))
            for frame in frame_cache.sample_frames(final=True)
        )


def to_full_range_rgb(frame: SampledFrame) -> Array:
    """Convert from video's range of 16 to 235 to the 0 to 255 of images."""
    return cv2.LUT(frame.rgb, _FULL_RANGE_TABLE)


def is_blank(rgb: Array) -> bool:
    return bool(cv2.meanStdDev(rgb)[1].max() < _BLANK_STD)
