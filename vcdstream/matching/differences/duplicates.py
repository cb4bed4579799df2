"""Decides whether two references are the same clip, by the comparison that finds differences."""

import numpy as np

from vcdstream.descriptors.audio_detail import AUDIO_DETAIL_BLOB
from vcdstream.matching import thresholds
from vcdstream.matching.differences.audio import do_stored_sounds_differ
from vcdstream.matching.differences.frame_alignment import warp_to_reference
from vcdstream.matching.differences.frame_comparison import compare_frame
from vcdstream.matching.differences.picture import ReferenceImages
from vcdstream.matching.differences.picture_decision import (
    AdjacentFrames,
    DetailSample,
    find_differences,
)
from vcdstream.model.references import Reference, ReferenceStore


def is_same_clip(
    first: Reference, first_store: ReferenceStore, second: Reference, second_store: ReferenceStore
) -> bool | None:
    """Return whether two references of about equal duration have the same picture and sound.

    None if either lacks detail, or is too blurred to tell. Unlike in an airing, text that only one
    of them has is a difference.
    """
    if set(first.media) != set(second.media):
        return False
    offset_seconds = second.content_span.start - first.content_span.start
    results: list[bool | None] = []
    if "audio" in first.media:
        [a] = first_store.get_blobs([first.version], AUDIO_DETAIL_BLOB)
        [b] = second_store.get_blobs([second.version], AUDIO_DETAIL_BLOB)
        results.append(do_stored_sounds_differ(a, b, offset_seconds) if a and b else None)
    if "video" in first.media and True not in results:
        results.append(
            _do_pictures_differ(first, first_store, second, second_store, offset_seconds)
        )
    return False if True in results else None if None in results else True


def _do_pictures_differ(
    first: Reference,
    first_store: ReferenceStore,
    second: Reference,
    second_store: ReferenceStore,
    offset_seconds: float,
) -> bool | None:
    """Compare in both directions, because only what the reference has can be changed."""
    first_images, second_images = ReferenceImages(first_store), ReferenceImages(second_store)
    content, margin = first.content_span, thresholds.DETAIL_BOUNDARY_MARGIN_SECONDS
    forward: list[DetailSample] = []
    backward: list[DetailSample] = []
    for time in np.arange(
        content.start + margin, content.end - margin, thresholds.DUPLICATE_SAMPLE_INTERVAL_SECONDS
    ).tolist():
        a, b = (
            first_images.read_detail(first, time),
            second_images.read_detail(second, time + offset_seconds),
        )
        if not a or not b:
            return None
        shape = min(a[0], b[0], key=np.size).shape
        a, b = ([warp_to_reference(image, np.eye(3), shape) for image in side] for side in (a, b))
        for samples, query, images in ((forward, a, b), (backward, b, a)):
            samples.append(
                DetailSample(time, compare_frame(query[len(query) // 2], np.eye(3), images))
            )
    results = [
        find_differences(samples, AdjacentFrames(), content) for samples in (forward, backward)
    ]
    return True if any(results) else None if None in results else False
