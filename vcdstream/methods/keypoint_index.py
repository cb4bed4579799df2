"""The keypoint index, which finds the reference frames that a query frame contains.

A reference's keypoints are grouped into windows of a few seconds, because a static shot spreads
them over several frames. The search has two stages. The inverted lists only need to yield two
geometrically consistent matches in a window. The best windows are then matched exhaustively, so
recall in a large library is about the same as in a small one.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vcdstream.descriptors.keypoints import unpack_geometry
from vcdstream.descriptors.views import MIRROR_HOMOGRAPHY
from vcdstream.index import binary_codes
from vcdstream.index.geometry import find_consensus, fit_affine_transform, score_match_groups
from vcdstream.media.video_decoder import LUMA_FRAME_PIXELS
from vcdstream.util.arrays import Array, IndexArrays, Rows

WINDOW_SECONDS = 8.0
_MAX_MATCHES_PER_KEYPOINT = 8
_MAX_LOOKUP_DISTANCE_BITS, _MAX_EXHAUSTIVE_DISTANCE_BITS = 18, 17
"""Exclusive limits on the Hamming distance between 64-bit words, in each stage."""
_CONSENSUS_SEED_COUNT = 40
_POSITION_GRID_PIXELS = 3
"""Keypoints in one cell of this size count once, since one point can have several orientations."""
_MIN_CONSISTENT_POINTS = 5
_MIN_TRANSFORM_INLIERS = 3
_MAX_WINDOWS_PER_REFERENCE = 2
_MAX_REFERENCES_PER_FRAME, _MAX_FAILED_WINDOWS = 8, 3
"""The search of a frame stops at either limit."""


class KeypointMatch(NamedTuple):
    """A geometrically verified match between a query frame and a reference."""

    reference_index: int
    reference_time: float
    point_count: int
    """The number of distinct positions among the consistent keypoints."""
    homography: Array
    """From the reference's unit square to the query frame's."""


def build_index(references: Sequence[Rows]) -> IndexArrays:
    keypoint_count = sum(map(len, references))
    words, geometry = np.empty(keypoint_count, np.uint64), np.empty((keypoint_count, 4), np.uint8)
    code_batches, windows, frames, offset = [], [], [], 0
    for reference_index, stored in enumerate(references):
        if not len(stored):
            continue
        has_one_aspect = (stored["aspect"] == stored["aspect"][0]).all()
        rows = stored if has_one_aspect else stored.take(stored["aspect"].argsort(kind="stable"))
        target = slice(offset, offset + len(rows))
        words[target] = rows["code"][:, 0]
        geometry[target].view("<u4")[:] = rows["geometry"].view("<u4")
        frame_starts = np.flatnonzero(np.diff(rows["time"], prepend=-1))
        times, aspects = rows["time"][frame_starts], rows["aspect"][frame_starts].astype(np.float32)
        first_frames = np.flatnonzero(
            np.diff([times // WINDOW_SECONDS, aspects], prepend=-1).any(axis=0)
        )
        frames.append((offset + frame_starts, times))
        windows.append(
            (
                offset + frame_starts[first_frames],
                np.full(len(first_frames), reference_index),
                aspects[first_frames],
            )
        )
        code_batches.append(rows["code"])
        offset += len(rows)
    starts, entries = binary_codes.build_inverted_lists(code_batches)
    frame_starts, times = map(np.concatenate, zip(*frames, strict=True))
    window_starts, reference_indices, aspects = map(np.concatenate, zip(*windows, strict=True))
    return {
        "starts": starts,
        "entries": entries,
        "words": words,
        "geometry": geometry,
        "frame_starts": frame_starts,
        "frame_times": times,
        "window_bounds": np.append(window_starts, keypoint_count),
        "window_references": reference_indices,
        "window_aspects": aspects,
    }


def search_frame(index: IndexArrays, query: Rows, active_mask: Array) -> Iterator[KeypointMatch]:
    """Yield the matches of one frame. `query` holds its keypoints, both plain and mirrored."""
    aspect = float(query["aspect"][0])
    query_geometry = _convert_to_pixels(query["geometry"], aspect)
    window_counts: Counter[int] = Counter()
    failure_count = 0
    for window, mirrored in _rank_windows(index, query, query_geometry, active_mask):
        reference_index = int(index["window_references"][window])
        window_counts[reference_index] += 1
        if len(window_counts) > _MAX_REFERENCES_PER_FRAME or failure_count == _MAX_FAILED_WINDOWS:
            return
        if window_counts[reference_index] <= _MAX_WINDOWS_PER_REFERENCE:
            rows = np.flatnonzero(query["mirrored"] == mirrored)
            if match := _match_window(index, window, query["code"][rows, 0], query_geometry[rows]):
                homography = match.homography / _get_pixel_scales(aspect)[:, None]
                yield match._replace(
                    homography=MIRROR_HOMOGRAPHY @ homography if mirrored else homography
                )
            failure_count += match is None


def _rank_windows(
    index: IndexArrays, query: Rows, query_geometry: Array, active_mask: Array
) -> Iterator[tuple[int, int]]:
    """Return (window, mirrored) pairs with consistent inverted-list matches, best first."""
    rows, distances = binary_codes.find_nearest(
        index["starts"],
        index["entries"],
        query["code"].copy(),
        query["unreliable_bits"].copy(),
        _MAX_MATCHES_PER_KEYPOINT,
        _MAX_LOOKUP_DISTANCE_BITS,
    )
    is_match = rows >= 0
    query_indices, rows, distances = np.nonzero(is_match)[0], rows[is_match], distances[is_match]
    windows = index["window_bounds"].searchsorted(rows, "right") - 1
    groups = 2 * windows + query["mirrored"][query_indices]
    order = np.argsort(groups * _MAX_LOOKUP_DISTANCE_BITS + distances)
    continues_group = np.diff(groups[order], prepend=-1, append=-2) == 0
    is_active = active_mask[index["window_references"][groups[order] // 2]]
    order = order[(continues_group[1:] | continues_group[:-1]) & is_active]
    groups, query_indices = groups[order], query_indices[order]
    bounds = np.flatnonzero(np.diff(groups, prepend=-1, append=-2))
    reference_geometry = _convert_to_pixels(
        unpack_geometry(index["geometry"][rows[order]]), index["window_aspects"][groups // 2]
    )
    weights = _MAX_LOOKUP_DISTANCE_BITS - distances[order]
    scores = score_match_groups(
        query_geometry[query_indices], reference_geometry, query_indices, weights, bounds
    )
    ranking = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
    return (divmod(group, 2) for group in groups[bounds[ranking]].tolist())


def _match_window(
    index: IndexArrays, window: int, query_words: Array, query_geometry: Array
) -> KeypointMatch | None:
    """Match all keypoints of `window` to the query's. The homography maps to query pixels."""
    start, stop = index["window_bounds"][window : window + 2]
    query_indices, distances = binary_codes.find_nearest_exhaustive(
        index["words"][start:stop], query_words
    )
    match_count = np.count_nonzero(distances < _MAX_EXHAUSTIVE_DISTANCE_BITS)
    rows = np.argsort(distances, kind="stable")[:match_count]
    if len(rows) < _MIN_CONSISTENT_POINTS:
        return None
    query_indices, rows = query_indices[rows], start + rows
    aspect = float(index["window_aspects"][window])
    query_points = query_geometry[query_indices]
    reference_points = _convert_to_pixels(unpack_geometry(index["geometry"][rows]), aspect)
    consistent = np.flatnonzero(
        find_consensus(query_points, reference_points, query_indices, _CONSENSUS_SEED_COUNT)
    )
    positions = {
        (x // _POSITION_GRID_PIXELS, y // _POSITION_GRID_PIXELS)
        for x, y in reference_points[consistent, :2].tolist()
    }
    if len(positions) < _MIN_CONSISTENT_POINTS:
        return None
    matrix, inliers = fit_affine_transform(query_points[consistent], reference_points[consistent])
    if inliers.sum() < _MIN_TRANSFORM_INLIERS:
        return None
    frames = index["frame_starts"].searchsorted(rows[consistent[inliers]], "right") - 1
    best_frame = frames.min() + np.bincount(frames - frames.min()).argmax()
    return KeypointMatch(
        reference_index=int(index["window_references"][window]),
        reference_time=float(index["frame_times"][best_frame]),
        point_count=len(positions),
        homography=matrix * _get_pixel_scales(aspect),
    )


def _get_pixel_scales(aspect: float) -> Array:
    """Return the homogeneous scale factors from a frame's unit square to its pixels."""
    height = (LUMA_FRAME_PIXELS / aspect) ** 0.5
    return np.array([LUMA_FRAME_PIXELS / height, height, 1])


def _convert_to_pixels(geometry: Array, aspect: Array | float) -> Array:
    height = np.sqrt(LUMA_FRAME_PIXELS / np.asarray(aspect, np.float32))
    pixels = geometry.astype(np.float32)
    pixels[:, 0] *= LUMA_FRAME_PIXELS / height
    pixels[:, 1] *= height
    return pixels
