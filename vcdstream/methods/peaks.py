"""The `peaks` method: an index of triplets of spectral peaks, invariant to pitch and tempo.

A triplet's key is its two intervals and its time ratio. Each hit implies a pitch, a speed and an
offset. Where hits agree, all peaks of the query are fitted to the reference's.
"""

from collections.abc import Sequence

import numpy as np

from vcdstream.descriptors.audio_peaks import PEAK_DTYPE, PeakExtractor
from vcdstream.index.inverted_lists import group_by_cell
from vcdstream.media.samples import AudioChunk
from vcdstream.methods.base import Neighbour, SearchMethod
from vcdstream.util.arrays import Array, IndexArrays, Rows, compile_kernel

_STRIDE_SECONDS, _WINDOW_SECONDS = 1.0, 3.0
_MIN_WINDOW_PEAKS, _MAX_WINDOW_PEAKS = 8, 128
_QUERY_DTYPE = np.dtype([("count", "<i8"), ("peaks", PEAK_DTYPE, _MAX_WINDOW_PEAKS)])
_REFERENCE_DTYPE = np.dtype([("time", "<f4"), ("pitch", "<f2"), ("level", "u1")])
_MAX_REFERENCE_PEAKS_PER_SECOND = 24
_REFERENCE_GAP_SECONDS = 10.0
"""Separates the references on the index's time axis, so that no window reaches two of them."""

_MIN_SPEED, _MAX_SPEED, _MAX_PITCH_SEMITONES = 0.68, 1.65, 4.3
"""The range of hits: 0.75 to 1.5 and three semitones, with a margin for the error of one hit."""
_MIN_PARTNER_SECONDS, _MAX_PARTNER_SECONDS, _MAX_INTERVAL_SEMITONES = 0.04, 0.8, 15
"""A triplet is an anchor peak and two of its loudest partners, which are within this range."""
_MIN_TRIPLET_SECONDS = 0.2
_REFERENCE_PARTNERS, _QUERY_PARTNERS = 4, 7
_INTERVAL_STEP_SEMITONES, _RATIO_STEPS, _ANCHOR_STEP_SEMITONES = 0.5, 6, 10
_INTERVAL_STEPS = round(2 * _MAX_INTERVAL_SEMITONES / _INTERVAL_STEP_SEMITONES) + 1
_ANCHOR_STEPS = 7
_CELL_COUNT = _INTERVAL_STEPS**2 * _RATIO_STEPS * _ANCHOR_STEPS
_MAX_ENTRIES_PER_PROBE = 512
"""A key with more entries is too common to identify anything, and is skipped."""

_PITCH_TOLERANCE_SEMITONES, _TIME_TOLERANCE_SECONDS = 0.25, 0.035
_HIT_SPEED_TOLERANCE = 0.08
_MAX_FITS_PER_QUERY, _FIT_ITERATIONS = 24, 4
_MIN_MATCHED_PEAKS, _FULL_VOTE_PEAKS = 9, 20
_MAX_REFERENCES_PER_QUERY = 4

_Fit = tuple[int, float, float, float, float, float]
"""Matched peak count, source start and end, index time of that start, speed and pitch."""


def _select_loudest(peaks: Rows, max_count: int) -> Rows:
    return peaks[np.sort(np.argsort(-peaks["level"], kind="stable")[:max_count])]


class _WindowExtractor:
    """Collects peaks, and emits the rows of each window that ends at a multiple of the stride."""

    def __init__(self, is_reference: bool) -> None:
        self._is_reference = is_reference
        self._extractor = PeakExtractor()
        self._peaks = np.zeros(0, PEAK_DTYPE)
        self._emitted_until = -np.inf

    def add_sample(self, sample: AudioChunk) -> Rows:
        self._extractor.add_chunk(sample)
        return self._emit_rows(final=False)

    def flush(self) -> Rows:
        self._extractor.flush()
        return self._emit_rows(final=True)

    def _emit_rows(self, final: bool) -> Rows:
        batches = [np.zeros(0, _REFERENCE_DTYPE if self._is_reference else _QUERY_DTYPE)]
        new_peaks = self._extractor.pop_peaks()
        if not len(new_peaks) and not final:
            return batches[0]
        peaks = np.sort(np.concatenate([self._peaks, new_peaks]), order="time")
        times = peaks["time"]
        ends = (np.unique(times[times >= self._emitted_until] // _STRIDE_SECONDS) + 1).tolist()
        for end in (index * _STRIDE_SECONDS for index in (ends if final else ends[:-1])):
            seconds = _STRIDE_SECONDS if self._is_reference else _WINDOW_SECONDS
            batches.append(self._build_rows(peaks[(times >= end - seconds) & (times < end)]))
            self._emitted_until = end
        self._peaks = peaks[times >= self._emitted_until - _WINDOW_SECONDS]
        return np.concatenate(batches)

    def _build_rows(self, peaks: Rows) -> Rows:
        if self._is_reference:
            return _select_loudest(peaks, _MAX_REFERENCE_PEAKS_PER_SECOND).astype(_REFERENCE_DTYPE)
        peaks = _select_loudest(peaks, _MAX_WINDOW_PEAKS)
        rows = np.zeros(int(len(peaks) >= _MIN_WINDOW_PEAKS), _QUERY_DTYPE)
        rows["count"], rows["peaks"][:, : len(peaks)] = len(peaks), peaks
        return rows


@compile_kernel
def _build_triplets(
    times: Array, pitches: Array, levels: Array, partner_count: int
) -> tuple[Array, Array, Array]:
    """Return each triplet's anchor index, its duration, and its key without the anchor's pitch."""
    capacity = len(times) * partner_count * (partner_count - 1) // 2
    anchors, keys = np.empty(capacity, np.uint32), np.empty(capacity, np.uint32)
    durations, count = np.empty(capacity, np.float32), 0
    partners = np.empty(_MAX_WINDOW_PEAKS, np.int64)
    for anchor in range(len(times)):
        size = 0
        for peak in range(anchor + 1, min(anchor + 1 + len(partners), len(times))):
            seconds = times[peak] - times[anchor]
            if seconds > _MAX_PARTNER_SECONDS:
                break
            interval = abs(pitches[peak] - pitches[anchor])
            if seconds > _MIN_PARTNER_SECONDS and interval < _MAX_INTERVAL_SEMITONES:
                partners[size] = peak
                size += 1
        while size > partner_count:  # Removes the quietest.
            quietest = 0
            for slot in range(size):
                if levels[partners[slot]] <= levels[partners[quietest]]:
                    quietest = slot
            size -= 1
            for slot in range(quietest, size):
                partners[slot] = partners[slot + 1]
        for slot in range(size):
            last = partners[slot]
            duration = times[last] - times[anchor]
            for middle in partners[: slot if duration > _MIN_TRIPLET_SECONDS else 0]:
                ratio = (times[middle] - times[anchor]) / duration
                key = min(int(ratio * _RATIO_STEPS), _RATIO_STEPS - 1)
                for peak in (middle, last):
                    interval = pitches[peak] - pitches[anchor] + _MAX_INTERVAL_SEMITONES
                    key = key * _INTERVAL_STEPS + int(interval / _INTERVAL_STEP_SEMITONES + 0.5)
                anchors[count], durations[count], keys[count] = anchor, duration, key
                count += 1
    return anchors[:count], durations[:count], keys[:count]


@compile_kernel
def _look_up_triplets(
    triplets: tuple[Array, Array, Array],
    query: tuple[Array, Array],
    reference: tuple[Array, Array],
    lists: tuple[Array, Array, Array],
) -> list[tuple[float, float, float, float]]:
    """Return the hits as (index time, source time, speed, pitch)."""
    starts, entry_anchors, entry_durations = lists
    hits = []
    for index, anchor in enumerate(triplets[0]):
        anchor_pitch = query[1][anchor]
        low = max(int((anchor_pitch - _MAX_PITCH_SEMITONES) / _ANCHOR_STEP_SEMITONES), 0)
        high = int((anchor_pitch + _MAX_PITCH_SEMITONES) / _ANCHOR_STEP_SEMITONES)
        for step in range(low, min(high + 1, _ANCHOR_STEPS)):
            cell = triplets[2][index] * _ANCHOR_STEPS + step
            if starts[cell + 1] - starts[cell] > _MAX_ENTRIES_PER_PROBE:
                continue
            for entry in range(starts[cell], starts[cell + 1]):
                speed = float(entry_durations[entry] / triplets[1][index])
                if _MIN_SPEED < speed < _MAX_SPEED:
                    row = entry_anchors[entry]
                    pitch = float(anchor_pitch - reference[1][row])
                    if abs(pitch) < _MAX_PITCH_SEMITONES:
                        hits.append((reference[0][row], query[0][anchor], speed, pitch))
    return hits


@compile_kernel
def _count_agreeing_hits(hits: Array) -> Array:
    """Return the number of later anchors that agree with each of `hits`, which are sorted."""
    counts = np.zeros(len(hits), np.int64)
    for first in range(len(hits)):
        counted_time, speed = hits[first, 0], hits[first, 2]
        for second in range(first + 1, len(hits)):
            elapsed = hits[second, 0] - hits[first, 0]
            if elapsed > _WINDOW_SECONDS * speed:
                break
            error = abs(elapsed - (hits[second, 1] - hits[first, 1]) * speed)
            if (
                hits[second, 0] > counted_time
                and abs(hits[second, 3] - hits[first, 3]) < _PITCH_TOLERANCE_SEMITONES
                and abs(hits[second, 2] / speed - 1) < 2 * _HIT_SPEED_TOLERANCE
                and error < _TIME_TOLERANCE_SECONDS + _HIT_SPEED_TOLERANCE * elapsed
            ):
                counts[first] += 1
                counted_time = hits[second, 0]
    return counts


@compile_kernel
def _fit_peaks(hit: Array, query: tuple[Array, Array], reference: tuple[Array, Array]) -> _Fit:
    """Refine `hit` by least squares over the matching peaks, with a decreasing tolerance."""
    index_time, source_time, speed, pitch = hit[0], hit[1], hit[2], hit[3]
    count, start, end = 0, 0.0, 0.0
    for iteration in range(_FIT_ITERATIONS):
        speed_tolerance = _HIT_SPEED_TOLERANCE * max(1 - iteration / 2, 0.0) ** 2
        count, sum_x, sum_y, sum_xx, sum_xy, sum_pitch = 0, 0.0, 0.0, 0.0, 0.0, 0.0
        for peak, time in enumerate(query[0]):
            x = time - source_time
            tolerance = _TIME_TOLERANCE_SECONDS + speed_tolerance * abs(x)
            expected = index_time + x * speed
            row = np.searchsorted(reference[0], expected - tolerance)
            while row < len(reference[0]) and reference[0][row] < expected + tolerance:
                shift = query[1][peak] - reference[1][row]
                if abs(shift - pitch) < _PITCH_TOLERANCE_SEMITONES:
                    y = reference[0][row] - index_time
                    start, end, count = start if count else time, time, count + 1
                    sum_x, sum_y, sum_pitch = sum_x + x, sum_y + y, sum_pitch + shift
                    sum_xx, sum_xy = sum_xx + x * x, sum_xy + x * y
                    break
                row += 1
        if end - start < _MIN_TRIPLET_SECONDS or not count:
            return 0, start, end, index_time, speed, pitch
        speed = (count * sum_xy - sum_x * sum_y) / (count * sum_xx - sum_x * sum_x)
        index_time, source_time = index_time + sum_y / count, source_time + sum_x / count
        pitch = sum_pitch / count
    return count, start, end, index_time + (start - source_time) * speed, speed, pitch


def _search_window(index: IndexArrays, peaks: Rows, active_mask: Array) -> list[Neighbour]:
    query = peaks["time"].copy(), peaks["pitch"].copy()
    reference = index["times"], index["pitches"]
    triplets = _build_triplets(*query, peaks["level"].copy(), _QUERY_PARTNERS)
    lists = index["starts"], index["anchors"], index["durations"]
    hits = np.array(_look_up_triplets(triplets, query, reference, lists)).reshape(-1, 4)
    hits = hits[hits[:, 0].argsort(kind="stable")]
    owners = np.searchsorted(index["offsets"], hits[:, 0] + _REFERENCE_GAP_SECONDS / 2) - 1
    counts = _count_agreeing_hits(hits) * active_mask[owners]
    candidates = np.argsort(-counts, kind="stable")[:_MAX_FITS_PER_QUERY]
    fits = [
        (_fit_peaks(hits[hit], query, reference), int(owners[hit]))
        for hit in candidates[counts[candidates] > 0]
    ]
    best: dict[int, Neighbour] = {}
    for (count, start, end, index_time, speed, pitch), owner in sorted(fits, reverse=True):
        if count >= _MIN_MATCHED_PEAKS and _MIN_SPEED < speed < _MAX_SPEED and owner not in best:
            time, vote = index_time - index["offsets"][owner], min(count / _FULL_VOTE_PEAKS, 1.0)
            best[owner] = Neighbour(owner, start, end, float(time), vote, speed, pitch=pitch)
    return list(best.values())[:_MAX_REFERENCES_PER_QUERY]


class PeakMethod(SearchMethod[AudioChunk]):
    """Once per second, finds the references that match the last 3 s at any pitch and tempo."""

    name = "peaks"
    medium = "audio"
    is_wide_only = True
    reference_dtype = _REFERENCE_DTYPE
    query_dtype = _QUERY_DTYPE
    min_votes = _MIN_MATCHED_PEAKS / _FULL_VOTE_PEAKS

    def create_reference_extractor(self) -> _WindowExtractor:
        return _WindowExtractor(is_reference=True)

    def create_query_extractor(self) -> _WindowExtractor:
        return _WindowExtractor(is_reference=False)

    def build_index(self, references: Sequence[Rows]) -> IndexArrays:
        ends = [float(rows["time"].max(initial=0)) + _REFERENCE_GAP_SECONDS for rows in references]
        offsets = np.cumsum([0.0, *ends[:-1]])
        peaks = np.concatenate(references)
        times = peaks["time"] + offsets.repeat([len(rows) for rows in references])
        pitches, levels = (peaks[name].astype(np.float32) for name in ("pitch", "level"))
        anchors, durations, keys = _build_triplets(times, pitches, levels, _REFERENCE_PARTNERS)
        anchor_steps = (pitches[anchors] / _ANCHOR_STEP_SEMITONES).astype(np.uint32)
        starts, order = group_by_cell(keys * _ANCHOR_STEPS + anchor_steps, _CELL_COUNT)
        return {
            "offsets": offsets,
            "times": times,
            "pitches": pitches,
            "starts": starts,
            "anchors": anchors[order],
            "durations": durations[order],
        }

    def search_index(self, index: IndexArrays, query: Rows, active_mask: Array) -> list[Neighbour]:
        return [
            neighbour
            for count, peaks in zip(query["count"].tolist(), query["peaks"], strict=True)
            for neighbour in _search_window(index, peaks[:count], active_mask)
        ]
