"""The frames of a reference's proxy, as band-passed grids."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from vcdstream.matching.video import grids
from vcdstream.media.proxy import PROXY_SEGMENT_FRAMES, count_proxy_frames, read_proxy_segment
from vcdstream.model.references import Reference, ReferenceStore
from vcdstream.util.arrays import Array

_DEFAULT_CACHED_SEGMENTS = 32
"""Proxy segments that are cached as grids, at 0.6 MB each."""


class ReferenceFrames:
    def __init__(self, reference: Reference, load_segment: Callable[[str, int], Array]) -> None:
        self.reference, self._load_segment = reference, load_segment
        self.frame_count = count_proxy_frames(reference)

    def to_negative(self) -> "ReferenceFrames":
        """Return the frames of the reference's negative, whose grids have the opposite sign."""
        return ReferenceFrames(
            self.reference, lambda version, index: -self._load_segment(version, index)
        )

    def __getitem__(self, indices: Array) -> Array:
        """Return the float32 grids at ascending `indices`, which are clamped to the reference."""
        return self.get_int8_grids(indices).astype(np.float32)

    def get_int8_grids(self, indices: Array) -> Array:
        """Return the same grids in their cached type."""
        indices = np.minimum(np.maximum(indices, 0), self.frame_count - 1)
        segments, offsets = np.divmod(indices, PROXY_SEGMENT_FRAMES)
        return np.concatenate(
            [
                self._load_segment(self.reference.version, segment)[offsets[segments == segment]]
                for segment in range(int(segments[0]), int(segments[-1]) + 1)
            ]
        )


class ReferenceFrameCache:
    """Provides the `ReferenceFrames` of any reference from one LRU cache of segments."""

    def __init__(
        self, reference_store: ReferenceStore, max_segments: int = _DEFAULT_CACHED_SEGMENTS
    ) -> None:
        self._reference_store = reference_store
        self._load_segment = lru_cache(max_segments)(self._decode_segment)

    def __getitem__(self, reference: Reference) -> ReferenceFrames:
        return ReferenceFrames(reference, self._load_segment)

    def _decode_segment(self, version: str, index: int) -> Array:
        images = read_proxy_segment(self._reference_store, version, index)
        segment_grids = grids.warp_and_bandpass(list(images), np.eye(3))
        return segment_grids.round().clip(-127, 127).astype(np.int8)
