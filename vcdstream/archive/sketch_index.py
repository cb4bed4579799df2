"""Finds the proxy frames of some references that are similar to archived frames."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from vcdstream.archive.sketches import (
    FULL_WINDOW,
    SKETCH_NORM,
    SketchWindow,
    compute_sketches,
    mirror_sketches,
)
from vcdstream.descriptors.views import MIRROR_HOMOGRAPHY, box_to_homography, find_content_range
from vcdstream.index.inverted_lists import group_by_cell
from vcdstream.matching.video import grids
from vcdstream.media.proxy import (
    PROXY_FRAME_RATE,
    PROXY_SEGMENT_FRAMES,
    count_proxy_frames,
    read_proxy_segment,
)
from vcdstream.media.samples import LumaFrame
from vcdstream.methods.base import Neighbour
from vcdstream.model.references import Reference, ReferenceStore
from vcdstream.util.arrays import Array, compile_kernel


def _build_windows(size: float, positions: Sequence[float]) -> list[SketchWindow]:
    corners = product([position * (1 - size) for position in positions], repeat=2)
    return [(x, y, x + size, y + size) for x, y in corners]


_REFERENCE_CROPS = (
    FULL_WINDOW,
    *_build_windows(0.88, (1 / 4, 3 / 4)),
    *_build_windows(0.76, (1 / 6, 1 / 2, 5 / 6)),
)
"""The parts of a reference that may fill the screen."""
_SCREEN_REGIONS = (FULL_WINDOW, *_build_windows(0.78, (0, 1)), *_build_windows(0.78, (1 / 2,)))
"""The parts of the screen that a reference may be squeezed into."""
_PROXY_STRIDE_FRAMES = 8
"""The step between the proxy frames that are sketched."""
_IDENTICAL_CORRELATION = 0.95
"""The correlation from which two sketches show one image at one position."""
_PROBED_CELL_COUNT = 4
"""The number of cells that a query sketch is compared with."""
_MIN_CORRELATION, _MAX_CORRELATION_DEFICIT, _MAX_NEIGHBOURS = 0.64, 0.1, 12
"""A neighbour's minimum sketch correlation, its maximum deficit to the best, and their number."""
_MIN_REFINEMENT_SUM = 0.8
"""The sum of sketch correlation and grid similarity from which the homography is refined."""
_MIN_GRID_SIMILARITY, _MIN_NEIGHBOUR_SUM = 0.25, 1.04
"""A neighbour's minimum grid similarity after refinement, and its minimum sum of both measures."""
_REFINEMENT_ITERATIONS, _MIN_REFINEMENT_GAIN = 3, 0.02
_KMEANS_SAMPLES_PER_CELL, _KMEANS_ITERATIONS = 20, 3
_ASSIGNMENT_BATCH_ROWS = 2000
"""Rows that are assigned to cells at once, which bounds memory."""


class SketchIndex:
    """An inverted index of sketches, with k-means cells, so that a lookup reads few of them."""

    def __init__(self, reference_store: ReferenceStore, references: Sequence[Reference]) -> None:
        self._frames: list[tuple[int, float, Array, Array]] = []
        """Reference index, time, homography of the area inside the borders, and grid."""
        sketches = []
        for reference_index, reference in enumerate(references):
            for time, image, content_homography, crop_sketches in _iter_distinct_frames(
                reference_store, reference
            ):
                [grid] = (
                    grids.warp_and_bandpass([image], np.eye(3))
                    .round()
                    .clip(-127, 127)
                    .astype(np.int8)
                )
                self._frames.append((reference_index, time, content_homography, grid))
                sketches.append(crop_sketches)
        if sketches:
            rows = np.concatenate(sketches)
            self._centres = _fit_centres(rows)
            self._starts, self._order = group_by_cell(
                _assign_cells(rows, self._centres), len(self._centres)
            )
            self._rows = rows[self._order]
            self._reference_indices = np.repeat(
                [frame[0] for frame in self._frames], len(_REFERENCE_CROPS)
            )[self._order]

    def __bool__(self) -> bool:
        return bool(self._frames)

    def find_neighbours(
        self, query_frames: Sequence[LumaFrame], active_mask: Array
    ) -> Iterator[Neighbour]:
        """Yield at most one neighbour per frame and reference. Its vote is the grid similarity."""
        images, content_homographies = zip(
            *(_remove_borders(query_frame.luma) for query_frame in query_frames), strict=True
        )
        sketches = compute_sketches(images, _SCREEN_REGIONS)
        queries = np.concatenate([sketches, mirror_sketches(sketches[:, :1])], axis=1)
        cells = queries.reshape(-1, queries.shape[2]).astype(np.float32) @ self._centres.T
        for query_frame, content_homography, views, cell_scores in zip(
            query_frames,
            content_homographies,
            queries,
            np.split(cells, len(query_frames)),
            strict=True,
        ):
            matches = _find_nearest(
                views, cell_scores, self._starts, self._rows, self._reference_indices, active_mask
            )
            for view, row, correlation in matches:
                frame, crop = divmod(int(self._order[row]), len(_REFERENCE_CROPS))
                reference_index, time, reference_homography, grid = self._frames[frame]
                screen = (
                    box_to_homography(*_SCREEN_REGIONS[view])
                    if view < len(_SCREEN_REGIONS)
                    else MIRROR_HOMOGRAPHY
                )
                homography = (
                    content_homography
                    @ screen
                    @ np.linalg.inv(
                        reference_homography @ box_to_homography(*_REFERENCE_CROPS[crop])
                    )
                )
                frame_grid = grid.astype(np.float32)
                _, similarity = grids.refine_homography(query_frame.luma, frame_grid, homography, 0)
                if (
                    correlation < _IDENTICAL_CORRELATION
                    and similarity + correlation >= _MIN_REFINEMENT_SUM
                ):
                    homography, similarity = grids.refine_homography(
                        query_frame.luma,
                        frame_grid,
                        homography,
                        _REFINEMENT_ITERATIONS,
                        _MIN_REFINEMENT_GAIN,
                    )
                if similarity >= max(_MIN_GRID_SIMILARITY, _MIN_NEIGHBOUR_SUM - correlation):
                    flattened = tuple(homography.ravel().tolist())
                    yield Neighbour(
                        reference_index,
                        query_frame.time,
                        query_frame.time,
                        time,
                        similarity,
                        1.0,
                        flattened,
                    )


def _iter_distinct_frames(
    reference_store: ReferenceStore, reference: Reference
) -> Iterator[tuple[float, Array, Array, Array]]:
    """Yield the frames that differ from the last. Stills prove nothing at this resolution."""
    count, last_sketch = count_proxy_frames(reference), None
    for first_index in range(0, count, PROXY_SEGMENT_FRAMES):
        segment = read_proxy_segment(
            reference_store, reference.version, first_index // PROXY_SEGMENT_FRAMES
        )
        indices = range(0, min(count - first_index, PROXY_SEGMENT_FRAMES), _PROXY_STRIDE_FRAMES)
        images, content_homographies = zip(
            *(_remove_borders(segment[index]) for index in indices), strict=True
        )
        for index, content_homography, crop_sketches in zip(
            indices, content_homographies, compute_sketches(images, _REFERENCE_CROPS), strict=True
        ):
            full_sketch = crop_sketches[0].astype(np.float32) / SKETCH_NORM
            time = (first_index + index) / PROXY_FRAME_RATE
            is_still = any(start <= time <= end for start, end in reference.stills)
            if (
                full_sketch.any()
                and not is_still
                and (last_sketch is None or full_sketch @ last_sketch < _IDENTICAL_CORRELATION)
            ):
                last_sketch = full_sketch
                yield time, segment[index], content_homography, crop_sketches.copy()


def _remove_borders(image: Array) -> tuple[Array, Array]:
    """Return the area inside any black borders, and the homography from it to `image`."""
    height, width = image.shape
    (left, right), (top, bottom) = (
        find_content_range(image[::4], 0),
        find_content_range(image.T[::4].copy(), 0),
    )
    content_homography = box_to_homography(
        left / width, top / height, right / width, bottom / height
    )
    return image[top:bottom, left:right], content_homography


def _fit_centres(rows: Array) -> Array:
    count, rng = min(2 * math.isqrt(len(rows)), len(rows)), np.random.default_rng(0)
    sample = rows[rng.permutation(len(rows))[: _KMEANS_SAMPLES_PER_CELL * count]].astype(np.float32)
    centres: Array = sample[:count]
    for _ in range(_KMEANS_ITERATIONS):
        cells, centres = _assign_cells(sample, centres), centres / SKETCH_NORM
        np.add.at(centres, cells, sample)
        centres /= np.linalg.norm(centres, axis=1, keepdims=True) + 1e-6
    return centres


def _assign_cells(rows: Array, centres: Array) -> Array:
    parts = np.array_split(rows, len(rows) // _ASSIGNMENT_BATCH_ROWS + 1)
    return np.concatenate([(part.astype(np.float32) @ centres.T).argmax(axis=1) for part in parts])


@compile_kernel
def _find_nearest(
    views: Array,
    cells: Array,
    starts: Array,
    rows: Array,
    reference_indices: Array,
    active_mask: Array,
) -> list[tuple[int, int, float]]:
    """Return (view, row, correlation) for each reference that is similar and close to the best."""
    best_dot_products = np.zeros(len(active_mask), np.int32)
    positions = np.zeros((len(active_mask), 2), np.int64)
    for view, query in enumerate(views):
        for _ in range(_PROBED_CELL_COUNT):
            cell = cells[view].argmax()
            cells[view, cell] = -np.float32(SKETCH_NORM)
            for row in range(starts[cell], starts[cell + 1]):
                dot_product = np.int32(0)
                for k in range(len(query)):
                    dot_product = np.int32(
                        dot_product + np.int32(np.int16(query[k]) * np.int16(rows[row, k]))
                    )
                reference_index = reference_indices[row]
                if (
                    dot_product > best_dot_products[reference_index]
                    and active_mask[reference_index]
                ):
                    (
                        best_dot_products[reference_index],
                        positions[reference_index, 0],
                        positions[reference_index, 1],
                    ) = dot_product, view, row
    min_dot_product = max(
        _MIN_CORRELATION * SKETCH_NORM**2,
        best_dot_products.max() - _MAX_CORRELATION_DEFICIT * SKETCH_NORM**2,
    )
    nearest = np.flatnonzero(best_dot_products >= min_dot_product)
    nearest = nearest[np.argsort(-best_dot_products[nearest])][:_MAX_NEIGHBOURS]
    return [
        (
            positions[reference_index, 0],
            positions[reference_index, 1],
            best_dot_products[reference_index] / SKETCH_NORM**2,
        )
        for reference_index in nearest
    ]
