"""JPEG images for users: an airing beside its reference, and a live source's latest frame."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

import cv2
import numpy as np
from redis import Redis, RedisError

from vcdstream.media.detail import read_detail_frame
from vcdstream.media.proxy import ProxyReader
from vcdstream.media.samples import LumaFrame
from vcdstream.model.records import Airing, Region, Span
from vcdstream.model.references import ReferenceStore
from vcdstream.model.spans import clip_spans
from vcdstream.store.keys import get_source_picture_key
from vcdstream.util.arrays import Array
from vcdstream_daemon.evidence.clips import ClipMetadata, EvidenceClip, write_atomically
from vcdstream_daemon.observer import PipelineStep

FrameT = TypeVar("FrameT", bound=LumaFrame)

UNIT_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.float32)

_JPEG_QUALITY = 80
_CONTRAST_STRIDE_PIXELS = 8
_MATCH_RGB, _DIFFERENCE_RGB = (255, 196, 0), (255, 0, 0)
_DIFFERENCE_PADDING_FRACTION = 0.015
"""Of the frame, so that an outline does not cover what differs."""
_OUTLINE_PIXELS = 2
_GUTTER_PIXELS = 4
_PUBLISH_INTERVAL_SECONDS = 3
_LATEST_FRAME_TTL_SECONDS = 60


def encode_jpeg(rgb: Array) -> bytes:
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()


def select_highest_contrast_frame(frames: Iterable[FrameT], airing: Airing) -> FrameT | None:
    """Return the frame within `airing` whose luma has the largest standard deviation."""
    stride = _CONTRAST_STRIDE_PIXELS
    candidates = (frame for frame in frames if airing.source_start < frame.time < airing.source_end)
    return max(candidates, key=lambda frame: frame.luma[::stride, ::stride].std(), default=None)


def select_difference_time(airing: Airing, recorded: Span) -> float | None:
    """Return the middle of the longest `recorded` difference, of the video if it has one."""
    alignment = ClipMetadata.from_airing(airing, 0).alignment
    candidates = [
        (difference.medium == "video", span.seconds, sum(span) / 2)
        for difference in airing.differences or ()
        for span in clip_spans(
            [Span(*map(alignment.to_source, difference.reference_span))], recorded
        )
    ]
    return max(candidates)[-1] if candidates else None


def save_comparison_image(
    clip: EvidenceClip, airing: Airing, reference_store: ReferenceStore, time: float, rgb: Array
) -> None:
    """Save the source's frame at `time`, beside the reference's frame if that has video."""
    reference = reference_store.get_by_version(airing.reference_version)
    if reference and "video" in reference.media:
        reference_time = ClipMetadata.from_airing(airing, 0).alignment.to_reference(time)
        luma = read_detail_frame(reference_store, reference, reference_time)
        if luma is None:
            proxy_reader = ProxyReader(reference_store)
            _, [luma] = proxy_reader.read_frames(reference, reference_time, reference_time)
        differing_regions = [
            difference.region
            for difference in airing.differences or ()
            if difference.region
            and difference.reference_start <= reference_time <= difference.reference_end
        ]
        rgb = _compose_side_by_side(rgb, airing.transform.region, luma, differing_regions)
    write_atomically(clip.image_path, encode_jpeg(rgb))


def _compose_side_by_side(
    source_rgb: Array, region: Region | None, luma: Array, differing_regions: Sequence[Region]
) -> Array:
    """Return the source's frame with `region` outlined, and the reference's `luma` to its right.

    `differing_regions` are in the reference's frame, and are outlined in both.
    """
    height = source_rgb.shape[0]
    size = round(height * luma.shape[1] / luma.shape[0]), height
    left = source_rgb.copy()
    right = cv2.cvtColor(cv2.resize(luma, size, interpolation=cv2.INTER_CUBIC), cv2.COLOR_GRAY2RGB)
    if region:
        _draw_outline(left, np.array(region), _MATCH_RGB)
    homography = cv2.getPerspectiveTransform(
        UNIT_SQUARE, np.array(region or UNIT_SQUARE, np.float32)
    )
    for corners in map(np.array, differing_regions):
        corners = corners + np.sign(corners - corners.mean(axis=0)) * _DIFFERENCE_PADDING_FRACTION
        _draw_outline(left, cv2.perspectiveTransform(corners[None], homography)[0], _DIFFERENCE_RGB)
        _draw_outline(right, corners, _DIFFERENCE_RGB)
    return np.hstack([left, np.zeros((height, _GUTTER_PIXELS, 3), np.uint8), right])


def _draw_outline(rgb: Array, corners: Array, colour: tuple[int, int, int]) -> None:
    height, width = rgb.shape[:2]
    points = (corners.clip(0, 1) * (width - 1, height - 1)).round().astype(np.int32)
    cv2.polylines(rgb, [points], True, colour, _OUTLINE_PIXELS, cv2.LINE_AA)


class LatestFramePublisher:
    """An observer that stores a live source's latest frame in the volatile Redis."""

    def __init__(self, volatile: Redis) -> None:
        self._volatile = volatile
        self._next_publish_time = 0.0

    def observe_step(self, step: PipelineStep) -> None:
        frames = step.progress.sampled_frames
        if step.is_live and frames and time.monotonic() >= self._next_publish_time:
            self._next_publish_time = time.monotonic() + _PUBLISH_INTERVAL_SECONDS
            jpeg = encode_jpeg(frames[-1].rgb)
            with suppress(RedisError):
                self._volatile.set(
                    get_source_picture_key(step.source), jpeg, ex=_LATEST_FRAME_TTL_SECONDS
                )

    def close(self) -> None:
        pass
