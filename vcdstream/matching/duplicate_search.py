"""Decides whether a new reference duplicates another, from the cheapest evidence that suffices."""

import numpy as np

from vcdstream.descriptors.audio import AUDIO_ROW_DTYPE, ROW_SECONDS
from vcdstream.matching.differences.duplicates import is_same_clip
from vcdstream.model.references import Reference, ReferenceStore
from vcdstream.util.arrays import Rows

_MAX_LENGTH_DIFFERENCE_SECONDS = 0.3
_MAX_VIDEO_OUTLINE_DISTANCE, _MAX_AUDIO_OUTLINE_DISTANCE = 0.25, 0.58
"""References are compared further if the Jaccard distance between their outlines is no higher."""
_MAX_TWIN_VIDEO_OUTLINE_DISTANCE = 0.1
_AUDIO_WINDOW_ROWS = round(2 / ROW_SECONDS)
_MIN_WINDOW_BITS = 200
_MAX_TWIN_BIT_ERROR_RATE = 0.3
"""In the worst window of two encodings of one sound. Unrelated audio has 0.5."""
_MIN_UNRELATED_BIT_ERROR_RATE = 0.38
"""In the worst window. Above it, two references are not compared in detail."""
_MAX_SHIFT_ROWS = round(_MAX_LENGTH_DIFFERENCE_SECONDS / ROW_SECONDS)


def is_duplicate_candidate(first: Reference, second: Reference) -> bool:
    """A test without blobs, which duplicates and versions of one advert pass."""
    if abs(first.seconds - second.seconds) > _MAX_LENGTH_DIFFERENCE_SECONDS:
        return False
    has_video = "video" in first.media
    max_distance = _MAX_VIDEO_OUTLINE_DISTANCE if has_video else _MAX_AUDIO_OUTLINE_DISTANCE
    return _is_same_file(first, second) or _measure_outline_distance(first, second) <= max_distance


def check_duplicate(
    first: Reference, first_store: ReferenceStore, second: Reference, second_store: ReferenceStore
) -> bool | None:
    """Return whether two candidates are the same clip.

    None if their fingerprints agree throughout, but they cannot be compared in detail.
    """
    if _is_same_file(first, second):
        return True
    first_rows, second_rows = (
        np.frombuffer(store.get_blobs([reference.version], "sound")[0] or b"", AUDIO_ROW_DTYPE)
        for reference, store in ((first, first_store), (second, second_store))
    )
    bit_error_rate = _measure_worst_bit_error_rate(first_rows, second_rows)
    # Every pair of a series' episodes can be a candidate, and the detail costs far more.
    if bit_error_rate > _MIN_UNRELATED_BIT_ERROR_RATE:
        return False
    if (verdict := is_same_clip(first, first_store, second, second_store)) is not None:
        return verdict
    outline_distance = _measure_outline_distance(first, second)
    if "video" in first.media and outline_distance > _MAX_TWIN_VIDEO_OUTLINE_DISTANCE:
        return False
    return None if bit_error_rate <= _MAX_TWIN_BIT_ERROR_RATE else False


def _is_same_file(first: Reference, second: Reference) -> bool:
    return (first.sha256, first.cut) == (second.sha256, second.cut)


def _measure_outline_distance(first: Reference, second: Reference) -> float:
    if not first.outline or len(first.outline) != len(second.outline):
        return 1.0
    first_bits, second_bits = int(first.outline, 16), int(second.outline, 16)
    return (first_bits ^ second_bits).bit_count() / max((first_bits | second_bits).bit_count(), 1)


def _measure_worst_bit_error_rate(first: Rows, second: Rows) -> float:
    """Return the highest rate among the windows with enough reliable bits, at the best shift."""
    row_count = min(len(first), len(second))
    if not row_count:
        return 0.0
    indices = np.arange(row_count) + np.arange(-_MAX_SHIFT_ROWS, _MAX_SHIFT_ROWS + 1)[:, None]
    is_inside = (indices >= 0) & (indices < len(second))
    first = first[:row_count]
    reliable = first["mask"] & second["mask"].take(indices, mode="clip") * is_inside
    errors = reliable & (first["bits"] ^ second["bits"].take(indices, mode="clip"))
    window_starts = np.arange(0, row_count, _AUDIO_WINDOW_ROWS)
    bit_counts, error_counts = (
        np.add.reduceat(np.bitwise_count(words), window_starts, axis=1, dtype=np.int64)
        for words in (reliable, errors)
    )
    rates = error_counts / np.maximum(bit_counts, 1) * (bit_counts >= _MIN_WINDOW_BITS)
    return float(rates.max(axis=1).min())
