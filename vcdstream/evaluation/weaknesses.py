"""Finds what makes a reference hard to detect or easy to confuse, from its stored data alone."""

from typing import Literal, NamedTuple

import numpy as np

from vcdstream.media.proxy import ProxyReader
from vcdstream.model.records import Span
from vcdstream.model.references import Reference

MIN_CONTENT_SECONDS = 4.0
"""A reference with less content is reported as `short`."""
MIN_CONTRAST_LEVELS = 12.0
"""A lower median standard deviation of grey levels within a frame is reported as `plain`."""
MIN_MOTION_LEVELS = 2.0
"""A lower standard deviation of a pixel's grey level over time is reported as `still`."""
_MOTION_PERCENTILE = 95
"""The percentile of pixels that is compared with `MIN_MOTION_LEVELS`."""
_FRAME_STRIDE = 10
_ANALYSED_SECONDS = 10.0


class ReferenceWeakness(NamedTuple):
    reference: str
    kind: Literal["short", "plain", "still", "alike", "missed"]
    detail: str


def get_central_span(reference: Reference, max_seconds: float) -> Span:
    """Return at most `max_seconds` from the centre of the reference's content."""
    start, end = reference.content or (0.0, reference.seconds)
    margin = max(0.0, end - start - max_seconds) / 2
    return Span(start + margin, end - margin)


def find_weaknesses(reference: Reference, proxies: ProxyReader) -> list[ReferenceWeakness]:
    weaknesses = []
    span = get_central_span(reference, _ANALYSED_SECONDS)
    if span.seconds < MIN_CONTENT_SECONDS:
        detail = f"{span.seconds:.1f} s leave little evidence once a copy is damaged"
        weaknesses.append(ReferenceWeakness(reference.id, "short", detail))
    if "video" in reference.media:
        frames = proxies.read_frames(reference, *span)[1][::_FRAME_STRIDE].astype(np.float32)
        if np.median(frames.std(axis=(1, 2))) < MIN_CONTRAST_LEVELS:
            weaknesses.append(
                ReferenceWeakness(reference.id, "plain", "its picture has little contrast")
            )
        if (
            reference.is_slide_show
            or np.percentile(frames.std(axis=0), _MOTION_PERCENTILE) < MIN_MOTION_LEVELS
        ):
            detail = "little moves, so a position in it cannot be told from the picture"
            weaknesses.append(ReferenceWeakness(reference.id, "still", detail))
    return weaknesses
