"""P-VCD's method: global descriptors of chunks of frames, searched in a pivot index."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from vcdstream.descriptors import histograms, views
from vcdstream.descriptors.chunks import Chunker
from vcdstream.descriptors.views import FrameView, ViewExtractor
from vcdstream.media.samples import SampledFrame
from vcdstream.methods.base import Neighbour
from vcdstream.methods.fitted import load_fitted_arrays
from vcdstream.methods.pivot_method import PIVOT_COUNT, PivotMethod
from vcdstream.util.arrays import Array, IndexArrays, Rows

MAX_QUERY_CHUNK_SECONDS = 0.6
"""Bounds the search latency, which would otherwise last until the scene changes."""

_Chunk = list[FrameView]
_Row = tuple[Any, ...]


class GlobalDescriptor(NamedTuple):
    length: int
    describe_view: Callable[[FrameView], Array]
    mirror_permutation: Array | None = None
    """Reorders the values into those of the mirrored view. None disables the mirrored search."""

    def describe_chunk(self, chunk: Sequence[FrameView]) -> Array:
        mean: Array = np.mean([self.describe_view(view) for view in chunk], axis=0)
        return mean


def _create_grid_descriptor(
    describe_view: Callable[[FrameView], Array], rows: int, columns: int, mirrored_bins: range
) -> GlobalDescriptor:
    """`mirrored_bins` is the order of the bins within one block of the mirrored view."""
    indices = np.arange(rows * columns * len(mirrored_bins)).reshape(rows, columns, -1)
    permutation = indices[:, ::-1, list(mirrored_bins)].ravel()
    return GlobalDescriptor(indices.size, describe_view, permutation)


EDGE_DESCRIPTOR = _create_grid_descriptor(
    lambda view: histograms.compute_edge_histogram(view.luma), 4, 4, range(0, -10, -1)
)
GREY_DESCRIPTOR = _create_grid_descriptor(
    lambda view: histograms.compute_grey_histogram(view.luma), 3, 3, range(20)
)
COLOUR_DESCRIPTOR = _create_grid_descriptor(
    lambda view: histograms.compute_colour_histogram(view.rgb), 3 * 2, 2, range(16)
)
THUMBNAIL_DESCRIPTOR = _create_grid_descriptor(
    lambda view: histograms.compute_thumbnail(view.luma), 9, 16, range(1)
)
_DEFAULT_DESCRIPTORS = EDGE_DESCRIPTOR, GREY_DESCRIPTOR, THUMBNAIL_DESCRIPTOR


class ChunkMethod(PivotMethod[SampledFrame]):
    """Descriptors are premultiplied by their weights, so the weighted distance is plain L1."""

    medium = "video"
    min_votes = 0.3
    max_reference_chunk_seconds = 2.0

    def __init__(
        self, name: str = "chunks", descriptors: Sequence[GlobalDescriptor] = _DEFAULT_DESCRIPTORS
    ) -> None:
        self.name, self.descriptors = name, descriptors
        *offsets, length = accumulate((descriptor.length for descriptor in descriptors), initial=0)
        permutations = [
            offset + descriptor.mirror_permutation
            for offset, descriptor in zip(offsets, descriptors, strict=True)
            if descriptor.mirror_permutation is not None
        ]
        can_mirror = len(permutations) == len(descriptors)
        self._mirror_permutation = np.concatenate(permutations) if can_mirror else None
        time_fields = [("start", "<f8"), ("end", "<f8")]
        query_length = length * (2 * self.temporal_radius + 1)
        self.query_dtype = np.dtype(
            [
                *time_fields,
                ("homography", "<f4", (3, 3)),
                ("is_negative", "?"),
                ("vector", "u1", query_length),
            ]
        )
        self.reference_dtype = np.dtype(
            [
                *time_fields,
                ("box", "u1", 4),
                ("pivot_distances", "u1", PIVOT_COUNT),
                ("vector", "u1", length),
            ]
        )

    def create_reference_view_extractor(self) -> ViewExtractor:
        return views.extract_plain_view

    def create_query_view_extractor(self) -> ViewExtractor:
        return views.create_inset_view_extractor()

    def create_reference_extractor(self) -> "_ChunkExtractor":
        return _ChunkExtractor(
            self,
            self.create_reference_view_extractor(),
            self.max_reference_chunk_seconds,
            self.reference_dtype,
            self._build_reference_rows,
        )

    def create_query_extractor(self) -> "_ChunkExtractor":
        return self._create_query_extractor(self.create_query_view_extractor())

    def create_wide_query_extractor(self) -> "_ChunkExtractor":
        extract_views = views.add_negative_views(self.create_query_view_extractor())
        return self._create_query_extractor(extract_views)

    def _create_query_extractor(self, extract_views: ViewExtractor) -> "_ChunkExtractor":
        return _ChunkExtractor(
            self, extract_views, MAX_QUERY_CHUNK_SECONDS, self.query_dtype, self._build_query_rows
        )

    def compute_vector(self, chunk: Sequence[FrameView]) -> Array:
        weights = load_fitted_arrays(self.name)["weights"]
        scaled = [
            descriptor.describe_chunk(chunk) * weight
            for descriptor, weight in zip(self.descriptors, weights, strict=True)
        ]
        vector: Array = np.concatenate(scaled).round().clip(0, 255).astype(np.uint8)
        return vector

    def search_index(self, index: IndexArrays, query: Rows, active_mask: Array) -> list[Neighbour]:
        neighbours = []
        for query_row in query:
            start, end = float(query_row["start"]), float(query_row["end"])
            nearest = self.find_nearest(index, query_row["vector"], active_mask)
            for reference_index, row, vote in nearest:
                reference_midpoint = float(index["start"][row] + index["end"][row]) / 2
                view_to_reference = views.box_to_homography(*index["box"][row] / 255)
                homography = query_row["homography"] @ np.linalg.inv(view_to_reference)
                neighbours.append(
                    Neighbour(
                        reference_index=reference_index,
                        start=start,
                        end=end,
                        reference_time=reference_midpoint - (end - start) / 2,
                        vote=vote,
                        homography=tuple(homography.ravel().tolist()),
                        is_negative=bool(query_row["is_negative"]),
                    )
                )
        return neighbours

    def _build_reference_rows(self, chunk: _Chunk, vectors: list[Array]) -> list[_Row]:
        (width, _, left), (_, height, top), _ = chunk[0].homography
        box = np.rint(np.array([left, top, left + width, top + height]) * 255)
        distances = self.compute_pivot_distances(np.concatenate(vectors))
        return [(chunk[0].time, chunk[-1].time, box, distances, vectors[self.temporal_radius])]

    def _build_query_rows(self, chunk: _Chunk, vectors: list[Array]) -> list[_Row]:
        times, homography = (chunk[0].time, chunk[-1].time), chunk[0].homography
        is_negative = chunk[0].is_negative
        rows = [(*times, homography, is_negative, np.concatenate(vectors))]
        if self._mirror_permutation is not None:
            mirrored = np.concatenate([vector[self._mirror_permutation] for vector in vectors])
            rows.append((*times, homography @ views.MIRROR_HOMOGRAPHY, is_negative, mirrored))
        return rows


class _ChunkExtractor:
    """Chunks each named view separately, and emits a chunk's rows when its window is complete.

    A window is the chunk and the `temporal_radius` chunks on each side. At the ends of a view, the
    first or last chunk is repeated. `build_rows` receives the chunk and the window's vectors.
    """

    def __init__(
        self,
        method: ChunkMethod,
        extract_views: ViewExtractor,
        max_chunk_seconds: float,
        dtype: np.dtype[Any],
        build_rows: Callable[[_Chunk, list[Array]], list[_Row]],
    ) -> None:
        self._method, self._extract_views = method, extract_views
        self._dtype, self._build_rows = dtype, build_rows
        self._chunkers: dict[str, Chunker] = defaultdict(lambda: Chunker(max_chunk_seconds))
        self._windows: dict[str, deque[tuple[_Chunk, Array]]] = defaultdict(deque)

    def add_sample(self, sample: SampledFrame) -> Rows:
        views_by_name = self._extract_views(sample)
        ended_names = self._chunkers.keys() - views_by_name.keys()
        rows = [row for name in ended_names for row in self._flush_view(name)]
        for name, view in views_by_name.items():
            rows += self._add_chunks(name, self._chunkers[name].add_view(view))
        return np.array(rows, self._dtype)

    def flush(self) -> Rows:
        rows = [row for name in list(self._chunkers) for row in self._flush_view(name)]
        return np.array(rows, self._dtype)

    def _add_chunks(self, view_name: str, chunks: list[_Chunk]) -> list[_Row]:
        rows = []
        for chunk in chunks:
            entry = chunk, self._method.compute_vector(chunk)
            if not self._windows[view_name]:
                self._windows[view_name].extend([entry] * self._method.temporal_radius)
            rows += self._slide_window(self._windows[view_name], entry)
        return rows

    def _flush_view(self, view_name: str) -> list[_Row]:
        rows = self._add_chunks(view_name, self._chunkers.pop(view_name).flush())
        if window := self._windows.pop(view_name, None):
            for _ in range(self._method.temporal_radius):
                rows += self._slide_window(window, window[-1])
        return rows

    def _slide_window(
        self, window: deque[tuple[_Chunk, Array]], entry: tuple[_Chunk, Array]
    ) -> list[_Row]:
        window.append(entry)
        if len(window) <= 2 * self._method.temporal_radius:
            return []
        central_chunk = window[self._method.temporal_radius][0]
        rows = self._build_rows(central_chunk, [vector for _, vector in window])
        window.popleft()
        return rows
