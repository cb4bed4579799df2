"""A multi-probe index of 128-bit codes, each the signs of a projected descriptor.

The low bits of a code's first word select its cell. More bits are used as the index grows, so the
lists stay short without refitting. A search also probes the cells obtained by flipping the query's
least reliable bits. The lists hold each code's second word, and distances are measured on it alone.
"""

import math
from collections.abc import Sequence

import numpy as np

from vcdstream.util.arrays import Array, compile_kernel
from vcdstream.util.intrinsics import popcount, prefetch

_MIN_CELL_BITS = 6
MAX_CELL_BITS = 24
_TARGET_LIST_LENGTH = 24
_MAX_ENTRIES_PER_QUERY = 2000
_MIN_FLIPPED_BITS, _MAX_FLIPPED_BITS = 3, 6
"""A query probes 2**n cells, where n is in this range and grows with the cell bits."""
_CELL_BITS_PER_FLIPPED_BIT = 3
_PREFETCH_DISTANCE_CODES = 16
_PREFETCHED_ENTRIES_PER_LIST = 30
_ENTRIES_PER_CACHE_LINE = 5


def encode_signs(projected: Array) -> Array:
    """Pack the signs of each row of 128 values into two 64-bit words."""
    return np.packbits(projected > 0, axis=1, bitorder="little").view("<u8")


def build_inverted_lists(code_batches: Sequence[Array]) -> tuple[Array, Array]:
    """Return the start offset of each cell's list, and the entries of all lists.

    An entry is three uint32: the halves of a code's second word, and its index across all batches.
    """
    code_count = sum(map(len, code_batches))
    cell_bits = round(math.log2(code_count / _TARGET_LIST_LENGTH + 1))
    cell_bits = min(max(cell_bits, _MIN_CELL_BITS), MAX_CELL_BITS)
    starts = np.zeros((1 << cell_bits) + 1, np.uint32)
    for codes in code_batches:
        _count_cells(np.ascontiguousarray(codes), starts[1:])
    np.cumsum(starts, out=starts)
    next_slots, entries, first_index = starts[:-1].copy(), np.empty((code_count, 3), np.uint32), 0
    for codes in code_batches:
        _insert_entries(np.ascontiguousarray(codes), first_index, next_slots, entries)
        first_index += len(codes)
    return starts, entries


@compile_kernel
def _count_cells(codes: Array, counts: Array) -> None:
    cell_mask = np.uint64(len(counts) - 1)
    for n in range(len(codes)):
        counts[codes[n, 0] & cell_mask] += 1


@compile_kernel
def _insert_entries(codes: Array, first_index: int, next_slots: Array, entries: Array) -> None:
    cell_mask, slots = np.uint64(len(next_slots) - 1), np.empty(len(codes), np.uint32)
    for n in range(len(codes)):
        slots[n] = next_slots[codes[n, 0] & cell_mask]
        next_slots[codes[n, 0] & cell_mask] += 1
    for n, slot in enumerate(slots):
        prefetch(entries, slots[min(n + _PREFETCH_DISTANCE_CODES, len(slots) - 1)])
        entries[slot, 0], entries[slot, 1] = codes[n, 1], codes[n, 1] >> np.uint64(32)
        entries[slot, 2] = first_index + n


@compile_kernel
def find_nearest(
    starts: Array, entries: Array, queries: Array, unreliable_bits: Array, k: int, max_distance: int
) -> tuple[Array, Array]:
    """Return indices and Hamming distances of each query's `k` nearest codes below `max_distance`.

    Unused slots have index -1. `unreliable_bits` lists each query's bits, least reliable first.
    """
    indices = np.full((len(queries), k), -1)
    distances = np.full((len(queries), k), max_distance)
    probes = _plan_probes(starts, queries, unreliable_bits)
    for q in range(len(queries)):
        if q + 1 < len(queries):
            for start, end in probes[q + 1]:
                prefetch_end = min(end, start + _PREFETCHED_ENTRIES_PER_LIST)
                for entry in range(start, prefetch_end, _ENTRIES_PER_CACHE_LINE):
                    prefetch(entries, entry)
        top_distances, top_indices = distances[q], indices[q]
        distance_limit, query_word = max_distance, queries[q, 1]
        for probe in range(probes.shape[1]):
            for entry in range(probes[q, probe, 0], probes[q, probe, 1]):
                word = np.uint64(entries[entry, 0]) | np.uint64(entries[entry, 1]) << np.uint64(32)
                distance = popcount(word ^ query_word)
                if distance < distance_limit:
                    slot = k - 1
                    while slot and distance < top_distances[slot - 1]:
                        top_distances[slot] = top_distances[slot - 1]
                        top_indices[slot] = top_indices[slot - 1]
                        slot -= 1
                    top_distances[slot], top_indices[slot] = distance, entries[entry, 2]
                    distance_limit = top_distances[k - 1]
    return indices, distances


@compile_kernel
def find_nearest_exhaustive(words: Array, candidates: Array) -> tuple[Array, Array]:
    """Return, for each of `words`, the index and Hamming distance of the nearest candidate."""
    packed = np.full(len(words), 1 << 30, np.int64)  # distance << 16 | index
    for index, candidate in enumerate(candidates):
        for n in range(len(words)):
            packed[n] = min(packed[n], popcount(words[n] ^ candidate) << 16 | index)
    return packed & 0xFFFF, packed >> 16


@compile_kernel
def _plan_probes(starts: Array, queries: Array, unreliable_bits: Array) -> Array:
    """Return the start and end offsets of the lists that each query reads, most probable first.

    With more cell bits, more of them can be wrong, so more cells are probed.
    """
    flipped_bits = popcount(np.uint64(len(starts) - 2)) // _CELL_BITS_PER_FLIPPED_BIT - 1
    probe_count = 1 << min(max(flipped_bits, _MIN_FLIPPED_BITS), _MAX_FLIPPED_BITS)
    cells = np.empty((len(queries), probe_count), np.uint32)
    for q in range(len(queries)):
        cells[q] = queries[q, 0] & np.uint64(len(starts) - 2)
        count = 1
        for bit in unreliable_bits[q]:
            if count < probe_count and 1 << bit < len(starts) - 1:
                for c in range(count):
                    cells[q, count + c] = cells[q, c] ^ (1 << bit)
                count *= 2
    probes = np.zeros((len(queries), probe_count, 2), np.uint32)
    for q in range(len(queries)):
        budget = _MAX_ENTRIES_PER_QUERY
        for c, cell in enumerate(cells[q]):
            length = min(starts[cell + 1] - starts[cell], budget) * (c == 0 or cell != cells[q, 0])
            probes[q, c, 0], probes[q, c, 1] = starts[cell], starts[cell] + length
            budget -= length
    return probes
