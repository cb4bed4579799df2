"""Measures what `boundaries` decides on: single archived frames, and a reference's silence."""

import cv2
import numpy as np

from vcdstream.archive.frames import ArchivedFrames
from vcdstream.descriptors.audio import AUDIO_ROW_DTYPE, ROW_SECONDS
from vcdstream.matching import thresholds
from vcdstream.matching.video import grids
from vcdstream.matching.video.reference_frames import ReferenceFrames
from vcdstream.media.proxy import PROXY_FRAME_RATE
from vcdstream.model.records import Region, Span
from vcdstream.model.references import Reference, ReferenceStore
from vcdstream.util.arrays import Array

_UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)


def compute_region_homography(region: Region) -> Array:
    return cv2.getPerspectiveTransform(_UNIT_SQUARE, np.array(region, np.float32))


def measure_frame_similarity(
    frames: ArchivedFrames,
    reference_frames: ReferenceFrames,
    region: Region | None,
    time: float,
    reference_time: float,
) -> float | None:
    """Return the best similarity of the frame at `time` near `reference_time`.

    Returns None if the reference is blank there. A squeeze-back may have begun or ended, so the
    whole screen is compared as well as `region`.
    """
    [frame], radius = (
        frames.get_frames(time, time),
        thresholds.LOOKBACK_FRAME_SEARCH_RADIUS_FRAMES,
    )
    offsets = np.arange(-radius, radius + 1)
    candidates = reference_frames[round(reference_time * PROXY_FRAME_RATE) + offsets]
    similarity = 0.0
    for homography in (np.eye(3), *([compute_region_homography(region)] if region else [])):
        cells = grids.compare_cells(grids.warp_and_bandpass([frame.luma], homography), candidates)
        if cells.weights[radius].mean() <= thresholds.MAX_BLANK_REFERENCE_CELL_SHARE:
            return None
        on_screen_mask = grids.get_on_screen_mask(homography, *grids.GRID_SHAPE)
        similarity = max(similarity, float(cells.compute_similarity(on_screen_mask).max()))
    return similarity


def read_audible_span(reference_store: ReferenceStore, reference: Reference) -> Span:
    """Return the interval from the first to the last audio of `reference` that can match."""
    [blob] = reference_store.get_blobs([reference.version], "sound")
    rows = np.flatnonzero(np.frombuffer(blob or b"", AUDIO_ROW_DTYPE)["mask"])
    if not len(rows):
        return reference.content_span
    return Span(float(rows[0]) * ROW_SECONDS, float(rows[-1] + 1) * ROW_SECONDS)
