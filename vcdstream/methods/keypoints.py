"""The keypoint method. It finds insets, crops, shifts, rotations and filmed screens."""

import math
from collections.abc import Sequence

import numpy as np

from vcdstream.descriptors.keypoints import (
    Keypoints,
    find_keypoints,
    mirror_descriptors,
    mirror_geometry,
    negate_keypoints,
    pack_geometry,
)
from vcdstream.index import binary_codes
from vcdstream.media.frame_cache import SAMPLE_INTERVAL_SECONDS
from vcdstream.media.samples import SampledFrame
from vcdstream.media.video_decoder import compute_frame_size, downscale_image
from vcdstream.methods import keypoint_index
from vcdstream.methods.base import Neighbour, SearchMethod
from vcdstream.methods.fitted import load_fitted_arrays
from vcdstream.util.arrays import Array, IndexArrays, Rows, compile_kernel
from vcdstream.util.intrinsics import popcount

_UNRELIABLE_BIT_COUNT = 12
REFERENCE_DTYPE = np.dtype(
    [("time", "<f4"), ("aspect", "<f2"), ("geometry", "u1", 4), ("code", "<u8", 2)]
)
QUERY_DTYPE = np.dtype(
    [
        ("time", "<f8"),
        ("aspect", "<f2"),
        ("mirrored", "?"),
        ("is_negative", "?"),
        ("geometry", "<f2", 4),
        ("code", "<u8", 2),
        ("unreliable_bits", "u1", _UNRELIABLE_BIT_COUNT),
    ]
)

_MAX_QUERY_KEYPOINTS = 500
_MIN_QUERY_INTERVAL_SECONDS = 0.9
_MAX_WIDESCREEN_KEYPOINTS, _MAX_OTHER_ASPECT_KEYPOINTS = 90, 67
"""Per reference frame."""
_MAX_KEYPOINTS_PER_SECOND = 72
"""The storage rate of a 16:9 reference."""
_OTHER_ASPECT_RATE_FACTOR = 1.35
"""Multiplies that rate for other references, which are described at two aspect ratios."""
_WIDESCREEN_ASPECT = 16 / 9
_MAX_LOG_ASPECT_ERROR = 0.2
"""A reference whose aspect ratio is this close to 16:9 is not stretched."""
_REFERENCE_SIZE_EXPONENT = 0.5
"""Favours large keypoints, which survive when a copy is downscaled."""
_REFERENCE_MIN_RELATIVE_STRENGTH = 0.08
_MAX_DUPLICATE_OFFSET = 2
"""In x and in y, in units of 1/255 of the frame."""
_MAX_DUPLICATE_DISTANCE_BITS = 12
_ZERO_VOTE_POINTS, _POINTS_PER_VOTE = 4, 12
"""A match's vote rises linearly with its inlier count above `_ZERO_VOTE_POINTS`."""
_SATURATED_VOTE, _SATURATED_POINTS_PER_VOTE = 0.9, 5000
"""Above `_SATURATED_VOTE` it rises slowly, so that strong matches are still ordered."""


def _project_descriptors(descriptors: Array) -> Array:
    model = load_fitted_arrays("keypoints")
    projected: Array = (descriptors - model["mean"]) @ model["projection"]
    return projected


@compile_kernel
def _find_duplicates(
    geometry: Array, codes: Array, stored_geometry: Array, stored_codes: Array
) -> Array:
    """Return a mask of the keypoints that are near a stored one in both position and code."""
    is_duplicate = np.zeros(len(geometry), np.bool_)
    for n in range(len(geometry)):
        x, y = np.int32(geometry[n, 0]), np.int32(geometry[n, 1])
        for k in range(len(stored_geometry)):
            if (
                abs(x - stored_geometry[k, 0]) <= _MAX_DUPLICATE_OFFSET
                and abs(y - stored_geometry[k, 1]) <= _MAX_DUPLICATE_OFFSET
            ):
                low, high = codes[n, 0] ^ stored_codes[k, 0], codes[n, 1] ^ stored_codes[k, 1]
                is_duplicate[n] |= popcount(low) + popcount(high) <= _MAX_DUPLICATE_DISTANCE_BITS
    return is_duplicate


class _ReferenceExtractor:
    """Stores each keypoint once per index window, so a static shot is sampled more often.

    The frames of a reference that is not 16:9 alternate between its own aspect ratio and 16:9, to
    which broadcasters often stretch it.
    """

    def __init__(self) -> None:
        self._next_time = 0.0
        self._is_stretched = True
        self._stored_rows: dict[tuple[float, bool], Rows] = {}

    def add_sample(self, sample: SampledFrame) -> Rows:
        if sample.time < self._next_time:
            return self.flush()
        height, width = sample.luma.shape
        is_widescreen = abs(math.log(width / height / _WIDESCREEN_ASPECT)) < _MAX_LOG_ASPECT_ERROR
        self._is_stretched = not (is_widescreen or self._is_stretched)
        luma = sample.luma
        if self._is_stretched:
            luma = downscale_image(sample.detail_luma, compute_frame_size(_WIDESCREEN_ASPECT))
        geometry, descriptors = find_keypoints(
            luma,
            _MAX_WIDESCREEN_KEYPOINTS if is_widescreen else _MAX_OTHER_ASPECT_KEYPOINTS,
            size_exponent=_REFERENCE_SIZE_EXPONENT,
            min_relative_strength=_REFERENCE_MIN_RELATIVE_STRENGTH,
        )
        rows = np.empty(len(geometry), REFERENCE_DTYPE)
        rows["time"], rows["aspect"] = sample.time, luma.shape[1] / luma.shape[0]
        rows["geometry"] = pack_geometry(geometry)
        rows["code"] = binary_codes.encode_signs(_project_descriptors(descriptors))
        rows = self._drop_duplicates(rows, sample.time // keypoint_index.WINDOW_SECONDS)
        rate_factor = 1 if is_widescreen else _OTHER_ASPECT_RATE_FACTOR
        delay = len(rows) / _MAX_KEYPOINTS_PER_SECOND / rate_factor
        self._next_time = max(self._next_time, sample.time - SAMPLE_INTERVAL_SECONDS) + delay
        return rows

    def flush(self) -> Rows:
        return np.empty(0, REFERENCE_DTYPE)

    def _drop_duplicates(self, rows: Rows, window: float) -> Rows:
        """Record and return the rows that are new in `window` at the current aspect ratio."""
        self._stored_rows = {
            key: stored for key, stored in self._stored_rows.items() if key[0] == window
        }
        stored = self._stored_rows.get((window, self._is_stretched), rows[:0])
        columns = (table[name].copy() for table in (rows, stored) for name in ("geometry", "code"))
        new_rows: Rows = rows[~_find_duplicates(*columns)]
        self._stored_rows[window, self._is_stretched] = np.concatenate([stored, new_rows])
        return new_rows


class _QueryExtractor:
    """Emits each keypoint twice: as detected, and mirrored. Optionally also their negatives."""

    def __init__(self, includes_negatives: bool = False) -> None:
        self._includes_negatives = includes_negatives
        self._next_time = -math.inf

    def add_sample(self, sample: SampledFrame) -> Rows:
        if sample.time < self._next_time:
            return self.flush()
        self._next_time = sample.time + _MIN_QUERY_INTERVAL_SECONDS
        keypoints = find_keypoints(sample.detail_luma, _MAX_QUERY_KEYPOINTS)
        rows = [self._build_rows(sample, keypoints, False)]
        if self._includes_negatives:
            rows.append(self._build_rows(sample, negate_keypoints(keypoints), True))
        return np.concatenate(rows)

    def _build_rows(self, sample: SampledFrame, keypoints: Keypoints, is_negative: bool) -> Rows:
        geometry, descriptors = keypoints
        projected = _project_descriptors(
            np.concatenate([descriptors, mirror_descriptors(descriptors)])
        )
        rows = np.empty(len(projected), QUERY_DTYPE)
        rows["time"], rows["aspect"] = sample.time, sample.luma.shape[1] / sample.luma.shape[0]
        rows["mirrored"], rows["is_negative"] = np.arange(len(rows)) >= len(geometry), is_negative
        rows["geometry"] = np.concatenate([geometry, mirror_geometry(geometry)])
        rows["code"] = binary_codes.encode_signs(projected)
        reliability = np.abs(projected[:, : binary_codes.MAX_CELL_BITS])
        rows["unreliable_bits"] = reliability.argsort(axis=1)[:, :_UNRELIABLE_BIT_COUNT]
        return rows

    def flush(self) -> Rows:
        return np.empty(0, QUERY_DTYPE)


class KeypointMethod(SearchMethod[SampledFrame]):
    name = "keypoints"
    medium = "video"
    reference_dtype, query_dtype = REFERENCE_DTYPE, QUERY_DTYPE
    min_votes = 0.24
    is_expensive = True

    def create_reference_extractor(self) -> _ReferenceExtractor:
        return _ReferenceExtractor()

    def create_query_extractor(self) -> _QueryExtractor:
        return _QueryExtractor()

    def create_wide_query_extractor(self) -> _QueryExtractor:
        return _QueryExtractor(includes_negatives=True)

    def build_index(self, references: Sequence[Rows]) -> IndexArrays:
        return keypoint_index.build_index(references)

    def search_index(self, index: IndexArrays, query: Rows, active_mask: Array) -> list[Neighbour]:
        return [
            Neighbour(
                reference_index=match.reference_index,
                start=time,
                end=time,
                reference_time=match.reference_time,
                vote=min(
                    (match.point_count - _ZERO_VOTE_POINTS) / _POINTS_PER_VOTE,
                    _SATURATED_VOTE + match.point_count / _SATURATED_POINTS_PER_VOTE,
                ),
                homography=tuple(match.homography.ravel().tolist()),
                is_negative=is_negative,
            )
            for time in np.unique(query["time"]).tolist()
            for is_negative in (False, True)
            if (mask := (query["time"] == time) & (query["is_negative"] == is_negative)).any()
            for match in keypoint_index.search_frame(index, query[mask], active_mask)
        ]
