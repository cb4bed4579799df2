"""Builds libraries of synthetic clips, scans synthetic feeds, and compares the airings."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

import vcdstream
from tests.footage import encode_cached, make_feed_file

BOUNDARY_TOLERANCE_SECONDS = 0.15
"""The largest accepted error of a start or an end."""


def build_library(suffix=".mp4", **clips):
    library = vcdstream.Library()
    for name, clip in clips.items():
        library.add(encode_cached(clip, suffix), name)
    return library


def scan_sorted(library, location):
    return sorted(vcdstream.scan(location, library), key=lambda a: (a.source_start, a.reference))


def scan_synthetic_feed(library, *parts, **options):
    """Return the airings in a feed of `parts`. A number stands for that many seconds of filler."""
    return scan_sorted(library, make_feed_file(*parts, **options))


def summarize_airings(airings):
    """Return for each airing (reference, extent, start, end, start in the reference)."""
    return [
        (a.reference, a.extent, *(round(t, 2) for t in (*a.source_span, a.reference_start)))
        for a in airings
    ]


def approx_airings(*rows, tolerance=BOUNDARY_TOLERANCE_SECONDS):
    return [pytest.approx(row, abs=tolerance) for row in rows]


def make_still_clip(picture, template):
    """Return a clip of one image, with the duration and the audio of `template`."""
    return replace(template, render_frame=lambda _: picture)


def draw_text(picture, text, x, y, scale, colour=(255, 255, 255)):
    """Return a copy of `picture` with `text` at (`x`, `y`), in shares of the screen."""
    picture = np.ascontiguousarray(picture).copy()
    height, width = picture.shape[:2]
    origin, size = (round(x * width), round(y * height)), scale * height / 180
    cv2.putText(picture, text, origin, cv2.FONT_HERSHEY_DUPLEX, size, colour, 1, cv2.LINE_AA)
    return picture


def apply_gain(clip, gain):
    """Return a clip whose video and audio are scaled by `gain(time)`, from 0 to 1."""
    return replace(
        clip,
        render_frame=lambda t: cv2.convertScaleAbs(clip.render_frame(t), alpha=float(gain(t))),
        render_audio=lambda t: clip.render_audio(t) * gain(t),
    )
