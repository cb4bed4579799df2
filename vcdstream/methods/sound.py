"""The `sound` method: an inverted index of keys made from bit fields of the audio rows."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from vcdstream.descriptors.audio import (
    AUDIO_ROW_DTYPE,
    BITS_COLUMN,
    FRAME_SECONDS,
    KEY_BIT_COUNT,
    KEY_FIRST_BITS,
    LEVEL_COLUMN,
    MASK_COLUMN,
    PITCH_FACTORS,
    PLAYBACK_VARIANTS,
    ROW_SECONDS,
    WEAK_COLUMN,
    AudioFrameBuffer,
    apply_speed_prior,
    find_best_run,
)
from vcdstream.index.inverted_lists import group_by_cell
from vcdstream.media.samples import AudioChunk
from vcdstream.methods.base import Neighbour, SearchMethod
from vcdstream.util.arrays import Array, IndexArrays, Rows, compile_kernel
from vcdstream.util.intrinsics import popcount

_STRIDE_FRAMES, _WINDOW_FRAMES = 32, 96
"""A query looks up its newest `_STRIDE_FRAMES`, and scores the hits on its whole window."""
_QUERY_DTYPE = np.dtype(
    [("first", "<i8"), ("words", "<u4", (len(PITCH_FACTORS), _WINDOW_FRAMES, 4))]
)
_KEY_LAG_ROWS = 2
"""The offset between the two rows that form a key."""
_TAG_LAG_ROWS = 4
"""An entry has a tag: the bits of the row this far before it, which reject most chance hits."""
_RELIABLE_BITS_PER_TAG_ERROR = 3
"""A tag may differ from the query in at most one of this many reliable bits."""
_BLOCK_ROWS = 4
"""Each block of rows has one index entry for each of the two key types."""
_MIN_RELIABLE_KEY_BITS = 4
_DB_PER_RELIABLE_BIT = 4
"""The level that one reliable bit is worth when a block's row is selected."""
_ROWS_PER_CELL = 4
_MAX_PROBES_PER_KEY = 64
_MAX_ENTRIES_PER_PROBE = 64
_MAX_REFERENCES_PER_QUERY = 12
_LOCAL_ROWS_BEFORE, _LOCAL_ROWS_AFTER = 8, 4
_MIN_LOCAL_SCORE = 30.0
"""The score that a hit needs on those rows around it before the whole window is scored."""
_MIN_NEIGHBOUR_SCORE = 100.0
_FULL_VOTE_SCORE = 300.0

_Run = tuple[float, int, float, int, int, float]
"""Score, reference index, first frame, first row, row count and speed of a matching run."""


class _ReferenceExtractor:
    def __init__(self) -> None:
        self._buffer = AudioFrameBuffer(0.0, reference_rate=True)
        self._emitted_count = 0

    def add_sample(self, sample: AudioChunk) -> Rows:
        self._buffer.add_chunk(sample)
        return self._emit_rows()

    def flush(self) -> Rows:
        self._buffer.flush()
        return self._emit_rows()

    def _emit_rows(self) -> Rows:
        [words] = self._buffer.get_frames(self._emitted_count, self._buffer.stop_index)
        self._emitted_count = self._buffer.stop_index
        rows = np.empty(len(words), AUDIO_ROW_DTYPE)
        rows["bits"] = words[:, BITS_COLUMN]
        rows["mask"] = words[:, MASK_COLUMN]
        rows["level"] = words[:, LEVEL_COLUMN]
        return rows


class _QueryExtractor:
    """Windows end at multiples of `_STRIDE_FRAMES`, so queries do not depend on chunk sizes."""

    def __init__(self) -> None:
        self._buffer = AudioFrameBuffer(2 * _WINDOW_FRAMES * FRAME_SECONDS)
        self._window_stop = 0

    def add_sample(self, sample: AudioChunk) -> Rows:
        self._buffer.add_chunk(sample)
        return self._emit_windows(self._buffer.stop_index)

    def flush(self) -> Rows:
        self._buffer.flush()
        return self._emit_windows(self._buffer.stop_index + _STRIDE_FRAMES - 1)

    def _emit_windows(self, stop_index: int) -> Rows:
        aligned_start = self._buffer.start_index // _STRIDE_FRAMES * _STRIDE_FRAMES
        self._window_stop = max(self._window_stop, aligned_start)
        windows = []
        while self._window_stop + _STRIDE_FRAMES <= stop_index:
            self._window_stop += _STRIDE_FRAMES
            words = self._buffer.get_frames(self._window_stop - _WINDOW_FRAMES, self._window_stop)
            if words[:, -_STRIDE_FRAMES:, MASK_COLUMN].any():
                windows.append((self._window_stop - _WINDOW_FRAMES, words))
        return np.array(windows, _QUERY_DTYPE)


@compile_kernel
def _extract_key(words: Array, newer: int, older: int, column: int, key_type: int) -> int:
    """Concatenate the low (`key_type` 0) or high (1) bands of frames `newer` and `older`.

    Noise or filtering rarely corrupts both types.
    """
    shift, field_mask = KEY_FIRST_BITS[key_type], (1 << KEY_BIT_COUNT) - 1
    high, low = np.int64(words[newer, column]) >> shift, np.int64(words[older, column]) >> shift
    return int((high & field_mask) << KEY_BIT_COUNT | low & field_mask)


@compile_kernel
def _hash_key(key: int, key_type: int, cell_count: int) -> int:
    return ((2 * key + key_type) * 0x9E3779B1 & 0xFFFFFFFF) * cell_count >> 32


@compile_kernel
def _select_indexed_rows(words: Array, levels: Array, cell_count: int) -> tuple[Array, Array]:
    """Return the most robust row, and its cell, for each key type in each block of rows.

    A block without a reliable key is assigned to the extra cell `cell_count`.
    """
    block_count = max(len(words) - _TAG_LAG_ROWS, 0) // _BLOCK_ROWS
    rows = np.zeros(2 * block_count, np.uint32)
    cells = np.full(2 * block_count, cell_count, np.uint32)
    for entry in range(2 * block_count):
        first_row, key_type, best_quality = _TAG_LAG_ROWS + entry // 2 * _BLOCK_ROWS, entry % 2, 0
        for row in range(first_row, first_row + _BLOCK_ROWS):
            older = row - _KEY_LAG_ROWS
            key_mask = _extract_key(words, row, older, MASK_COLUMN, key_type)
            reliable_bits = popcount(np.uint64(key_mask))
            quality = _DB_PER_RELIABLE_BIT * reliable_bits + int(min(levels[row], levels[older]))
            if reliable_bits >= _MIN_RELIABLE_KEY_BITS and quality > best_quality:
                rows[entry], best_quality = row, quality
                key = _extract_key(words, row, older, BITS_COLUMN, key_type)
                cells[entry] = _hash_key(key, key_type, cell_count)
    return rows, cells


@compile_kernel
def _look_up_keys(
    query: Array, frame_step: int, starts: Array, entries: Array
) -> list[tuple[int, int]]:
    """Return the (frame, row) hits: entries in a new frame's cells whose tag also matches.

    Every combination of a key's weak bits is probed. The memory reads within each loop are
    independent, so that the cache misses of a large index overlap.
    """
    probes = []
    for frame in range(_WINDOW_FRAMES - _STRIDE_FRAMES, _WINDOW_FRAMES, frame_step):
        older = frame - 2 * _KEY_LAG_ROWS
        for key_type in range(2 if query[frame, MASK_COLUMN] and query[older, MASK_COLUMN] else 0):
            key = _extract_key(query, frame, older, BITS_COLUMN, key_type)
            flips = weak_bits = _extract_key(query, frame, older, WEAK_COLUMN, key_type)
            for _ in range(min(1 << popcount(np.uint64(weak_bits)), _MAX_PROBES_PER_KEY)):
                probes.append((frame, _hash_key(key ^ flips, key_type, len(starts) - 1)))
                flips = flips - 1 & weak_bits  # The next subset of `weak_bits`.
    lists = [(frame, np.int64(starts[cell]), np.int64(starts[cell + 1])) for frame, cell in probes]
    hits = []
    for frame, start, stop in lists:
        tag_frame = frame - 2 * _TAG_LAG_ROWS
        tag, mask = query[tag_frame, BITS_COLUMN], query[tag_frame, MASK_COLUMN]
        max_errors = popcount(np.uint64(mask)) // _RELIABLE_BITS_PER_TAG_ERROR
        for entry in range(start, min(stop, start + _MAX_ENTRIES_PER_PROBE)):
            if popcount(np.uint64((entries[entry, 1] ^ tag) & mask)) <= max_errors:
                hits.append((frame, int(entries[entry, 0])))
    return hits


@compile_kernel
def _search_window(
    window: Array, words: Array, bounds: Array, starts: Array, entries: Array, active_mask: Array
) -> list[_Run]:
    """Return the runs of rows that match `window`. `bounds` holds each reference's first row."""
    runs = []
    for pitch in range(len(window)):
        query = window[pitch]
        # At a speed other than 1, rows drift relative to frames, so every second frame suffices.
        for frame, row in _look_up_keys(query, 2 if pitch else 1, starts, entries):
            start = max(row - _LOCAL_ROWS_BEFORE, 0)
            stop = min(row + _LOCAL_ROWS_AFTER + 1, len(words))
            local_run = find_best_run(words, start, stop, query, frame - 2.0 * (row - start), 1.0)
            if local_run[0] < _MIN_LOCAL_SCORE:
                continue
            reference_index = int(np.searchsorted(bounds, row, side="right")) - 1
            start = max(row - frame // 2, bounds[reference_index])
            stop = min(row + (_WINDOW_FRAMES + 1 - frame) // 2, bounds[reference_index + 1])
            for variant_pitch, speed in PLAYBACK_VARIANTS:
                if variant_pitch == pitch and active_mask[reference_index]:
                    position = frame - (row - start) * 2 / speed
                    score, low, high = find_best_run(words, start, stop, query, position, speed)
                    if score >= _MIN_NEIGHBOUR_SCORE:
                        position += (low - start) * 2 / speed
                        first_row = low - bounds[reference_index]
                        runs.append(
                            (score, reference_index, position, first_row, high - low, speed)
                        )
    return runs


def _get_sort_key(run: _Run) -> tuple[float, int]:
    """Sort best first. Ties always select the same references, so that their votes accumulate."""
    score, reference_index, *_, speed = run
    return -apply_speed_prior(score, speed), reference_index


class SoundMethod(SearchMethod[AudioChunk]):
    """Twice per second, finds the references whose audio best matches the last 1.5 s."""

    name = "sound"
    medium = "audio"
    reference_dtype = AUDIO_ROW_DTYPE
    query_dtype = _QUERY_DTYPE
    min_votes = 0.5

    def create_reference_extractor(self) -> _ReferenceExtractor:
        return _ReferenceExtractor()

    def create_query_extractor(self) -> _QueryExtractor:
        return _QueryExtractor()

    def build_index(self, references: Sequence[Rows]) -> IndexArrays:
        bounds = np.cumsum([0, *map(len, references)])
        words, levels = np.empty((bounds[-1], 2), np.uint32), np.empty(bounds[-1], np.uint8)
        for reference_rows, (start, stop) in zip(references, pairwise(bounds), strict=True):
            words[start:stop, BITS_COLUMN] = reference_rows["bits"]
            words[start:stop, MASK_COLUMN] = reference_rows["mask"]
            levels[start:stop] = reference_rows["level"]
        cell_count = len(words) // _ROWS_PER_CELL + 1
        rows, cells = _select_indexed_rows(words, levels, cell_count)
        starts, order = group_by_cell(cells, cell_count + 1)
        rows = rows[order[: starts[cell_count]]]
        entries = np.column_stack([rows, words[rows - _TAG_LAG_ROWS, BITS_COLUMN]])
        return {"words": words, "bounds": bounds, "starts": starts[:-1], "entries": entries}

    def search_index(self, index: IndexArrays, query: Rows, active_mask: Array) -> list[Neighbour]:
        arrays = index["words"], index["bounds"], index["starts"], index["entries"]
        neighbours: list[Neighbour] = []
        for first_frame, window in zip(query["first"].tolist(), query["words"], strict=True):
            runs = sorted(_search_window(window.copy(), *arrays, active_mask), key=_get_sort_key)
            best: dict[int, Neighbour] = {}
            for score, reference_index, frame, row, row_count, speed in runs:
                if reference_index not in best and len(best) < _MAX_REFERENCES_PER_QUERY:
                    start = (first_frame + frame) * FRAME_SECONDS
                    end = start + row_count * ROW_SECONDS / speed
                    vote = min(score / _FULL_VOTE_SCORE, 1.0)
                    best[reference_index] = Neighbour(
                        reference_index, start, end, row * ROW_SECONDS, vote, speed
                    )
            neighbours += best.values()
        return neighbours
