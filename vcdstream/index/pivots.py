"""P-VCD's pivot index, for the L1 distance between uint8 vectors.

The table holds each vector's distance to each pivot, quantised to one byte. It is partitioned into
blocks of similar rows, each with its minima and maxima, so that a search can skip most blocks.
"""

from typing import NamedTuple

import numpy as np

from vcdstream.util.arrays import Array, compile_kernel
from vcdstream.util.intrinsics import prefetch

BLOCK_ROWS = 256
_VARIANCE_SAMPLE_ROWS = 128
"""About this many rows of a partition are sampled to choose the pivot that splits it."""
_CACHE_LINE_BYTES = 64
_PREFETCH_DISTANCE_VECTORS = 4


class PivotTable(NamedTuple):
    blocks: Array
    """Quantised distances, indexed by block, pivot and row."""
    block_minima: Array
    """Indexed by pivot and block, as is `block_maxima`."""
    block_maxima: Array
    vector_offsets: Array
    """The offset of each row's vector in the flat array of all vectors; -1 for padding."""
    reference_indices: Array


@compile_kernel
def compute_l1_distance(a: Array, b: Array) -> int:
    total = np.int32(0)
    for i in range(len(a)):
        total += abs(np.int32(np.int32(a[i]) - np.int32(b[i])))
    return int(total)


@compile_kernel
def compute_pivot_distances(vector: Array, pivots: Array, quantisation_step: int) -> Array:
    """Return the table row of `vector`. Clipping a distance at 255 keeps lower bounds valid."""
    row = np.empty(len(pivots), np.uint8)
    for p in range(len(pivots)):
        row[p] = min(compute_l1_distance(vector, pivots[p]) // quantisation_step, 255)
    return row


def build_pivot_table(rows: Array, vector_offsets: Array, reference_indices: Array) -> PivotTable:
    """Partition `rows` into blocks by recursive median splits on the pivot of highest variance."""
    order = np.arange(len(rows))
    partitions = [(0, len(rows))]
    while partitions:
        start, end = partitions.pop()
        if end - start > BLOCK_ROWS:
            members = order[start:end]
            sample = members[:: max(len(members) // _VARIANCE_SAMPLE_ROWS, 1)]
            pivot = rows[sample].var(axis=0).argmax()
            order[start:end] = members[rows[members, pivot].argsort(kind="stable")]
            middle = start + -(-(end - start) // (2 * BLOCK_ROWS)) * BLOCK_ROWS
            partitions += [(start, middle), (middle, end)]
    padding = -len(rows) % BLOCK_ROWS
    padded_order = np.pad(order, (0, padding), "edge")
    blocks = np.ascontiguousarray(
        rows[padded_order].reshape(-1, BLOCK_ROWS, rows.shape[1]).swapaxes(1, 2)
    )
    return PivotTable(
        blocks,
        blocks.min(axis=2).T.copy(),
        blocks.max(axis=2).T.copy(),
        np.pad(vector_offsets[order].astype(np.int64), (0, padding), constant_values=-1),
        reference_indices[padded_order].astype(np.uint32),
    )


@compile_kernel
def _compute_block_bounds(block_minima: Array, block_maxima: Array, query_row: Array) -> Array:
    bounds = np.zeros(block_minima.shape[1], np.uint8)
    for p in range(len(query_row)):
        low, high, q = block_minima[p], block_maxima[p], query_row[p]
        for b in range(len(bounds)):
            bounds[b] = max(bounds[b], np.uint8(max(low[b], q) - min(high[b], q)))
    return bounds


@compile_kernel
def _compute_row_bounds(block: Array, query_row: Array, bounds: Array) -> None:
    bounds[:] = 0
    for p in range(len(query_row)):
        column, q = block[p], query_row[p]
        for r in range(BLOCK_ROWS):
            bounds[r] = max(bounds[r], np.uint8(max(column[r], q) - min(column[r], q)))


@compile_kernel
def _select_lowest(bounds: Array, count: int, max_bound: int) -> Array:
    """Return the indices of the `count` lowest bounds up to `max_bound`, by counting sort."""
    starts = np.zeros(258, np.int64)
    for bound in bounds:
        starts[bound + 2] += 1
    starts = np.cumsum(starts)
    count = min(count, starts[min(max_bound, 255) + 2])
    selected = np.empty(count, np.int64)
    for index, bound in enumerate(bounds):
        if starts[bound + 1] < count:
            selected[starts[bound + 1]] = index
            starts[bound + 1] += 1
    return selected


@compile_kernel
def find_nearest(
    table: PivotTable,
    vectors: Array,
    active_mask: Array,
    query: Array,
    query_row: Array,
    quantisation_step: int,
    max_distance: int,
    k: int,
    max_blocks: int,
    max_candidates: int,
) -> tuple[Array, Array]:
    """Return the table rows and distances of the `k` nearest vectors below `max_distance`.

    `query_row` holds the pivot distances of `query`. Distances are evaluated for the
    `max_candidates` lowest lower bounds in the `max_blocks` blocks with the lowest bounds (the
    paper's Algorithm 2). If both cover the whole table, the search is exact (Algorithm 1). Because
    of quantisation, a bound of n steps only proves a distance above n - 1 steps.
    """
    max_bound = max_distance // quantisation_step + 1
    block_bounds = _compute_block_bounds(table.block_minima, table.block_maxima, query_row)
    blocks = _select_lowest(block_bounds, max_blocks, max_bound)
    bounds = np.empty((len(blocks), BLOCK_ROWS), np.uint8)
    for i, block in enumerate(blocks):
        _compute_row_bounds(table.blocks[block], query_row, bounds[i])
    flat_bounds = bounds.ravel()
    rows, distances = np.full(k, -1), np.full(k, max_distance)
    candidates = _select_lowest(flat_bounds, max_candidates, max_bound)
    candidate_rows = blocks[candidates // BLOCK_ROWS] * BLOCK_ROWS + candidates % BLOCK_ROWS
    is_active = active_mask[table.reference_indices[candidate_rows]]
    offsets = np.where(is_active, table.vector_offsets[candidate_rows], -1)
    for n, candidate in enumerate(candidates):
        for line in range(0, len(query), _CACHE_LINE_BYTES):
            prefetch(vectors, offsets[min(n + _PREFETCH_DISTANCE_VECTORS, len(offsets) - 1)] + line)
        if (np.int64(flat_bounds[candidate]) - 1) * quantisation_step >= distances[-1]:
            break
        row, offset = candidate_rows[n], offsets[n]
        if offset < 0:
            continue
        distance = compute_l1_distance(query, vectors[offset : offset + len(query)])
        slot = k
        while slot and distance < distances[slot - 1]:
            slot -= 1
            if slot + 1 < k:
                rows[slot + 1], distances[slot + 1] = rows[slot], distances[slot]
        if slot < k:
            rows[slot], distances[slot] = row, distance
    result_count = np.count_nonzero(rows >= 0)
    return rows[:result_count], distances[:result_count]
