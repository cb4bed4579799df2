"""Compares the audio of a located copy with its reference's, or that of two references."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vcdstream.descriptors.audio_detail import (
    AUDIO_DETAIL_BLOB,
    DETAIL_ROW_SECONDS,
    compute_band_levels,
    decode_audio_detail,
)
from vcdstream.matching import thresholds
from vcdstream.matching.audio.verifier import AudioTrack
from vcdstream.matching.differences.audio_measurement import align_levels, measure_levels
from vcdstream.matching.differences.audio_verdict import AudioVerdict, get_baseline_distance
from vcdstream.matching.tracks import TimeAlignment, Track
from vcdstream.matching.video.stills import StillTrack
from vcdstream.media.audio_history import AudioHistory
from vcdstream.model.records import Difference, Span
from vcdstream.model.references import Reference, ReferenceStore
from vcdstream.model.spans import find_uncovered, merge_spans, sum_seconds
from vcdstream.util.arrays import Array

_MAX_CACHED_COMPARISONS = 16


class _Segment(NamedTuple):
    """An interval of the reference, and where its audio is expected in the source."""

    span: Span
    alignment: TimeAlignment
    is_tracked: bool
    """Whether `alignment` comes from the audio itself."""
    pitch: float | None = None
    """Semitones, if they were measured."""


@dataclass(frozen=True)
class _DetailComparison:
    verdict: AudioVerdict
    source_times: Array
    distances: Array
    """Both have one value for each compared row."""
    baseline_distance: float


class AudioComparator:
    """Each method takes the tracks of one airing of one reference, in any media."""

    def __init__(self, reference_store: ReferenceStore, history: AudioHistory) -> None:
        self._reference_store, self._history = reference_store, history
        self._get_comparison = lru_cache(_MAX_CACHED_COMPARISONS)(self._compare_segments)

    def find_differences(self, tracks: Sequence[Track]) -> tuple[Difference, ...] | None:
        """Return where the audio is changed or missing, or None if that cannot be determined."""
        reference = tracks[0].reference
        if "audio" not in reference.media:
            return ()
        verdict = self._judge_tracks(tracks)
        return verdict.list_differences(_get_protected_span(reference)) if verdict else None

    def is_shared_material(self, tracks: Sequence[Track], is_complete: bool) -> bool:
        """Return whether only a music bed, a tag or a phrase matched. Video is never that."""
        if any(track.medium == "video" for track in tracks):
            return False
        verdict = self._judge_tracks(tracks)
        return verdict is not None and verdict.is_shared_material(is_complete)

    def measure_lead_seconds(self, a_tracks: Sequence[Track], b_tracks: Sequence[Track]) -> float:
        """Return the seconds in which the audio is `a`'s and not `b`'s, less the reverse.

        It is 0 for copies of very different durations, which their matched seconds separate.
        """
        shorter, longer = sorted(
            sum_seconds(merge_spans(track.span for track in tracks))
            for tracks in (a_tracks, b_tracks)
        )
        if shorter < thresholds.AUDIO_MIN_VERSION_DURATION_RATIO * longer:
            return 0.0
        a, b = self._compare_tracks(a_tracks), self._compare_tracks(b_tracks)
        return _count_lead_seconds(a, b) - _count_lead_seconds(b, a) if a and b else 0.0

    def _judge_tracks(self, tracks: Sequence[Track]) -> AudioVerdict | None:
        comparison = self._compare_tracks(tracks)
        return comparison.verdict if comparison else _judge_by_bits(tracks)

    def _compare_tracks(self, tracks: Sequence[Track]) -> _DetailComparison | None:
        segments = tuple(_list_segments(tracks))
        histories = (track.history for track in tracks if isinstance(track, AudioTrack))
        history = next(histories, self._history)
        if not segments:
            return None
        # More audio changes the result only until the search radius after the copy is decoded.
        end_time = max(segment.alignment.to_source(segment.span.end) for segment in segments)
        needed_time = end_time + 2 * thresholds.AUDIO_DETAIL_UNTRACKED_RADIUS_SECONDS
        version = tracks[0].reference.version
        comparisons = [
            self._get_comparison(version, source, segments, min(source.end_time, needed_time))
            for source in (history, *history.channels)
            if source.end_time >= end_time or (source is history and source.end_time)
        ]
        # In dual mono, the half that carries the copy is cleaner than the mix.
        return min(filter(None, comparisons), key=_get_sort_key, default=None)

    def _compare_segments(
        self,
        version: str,
        history: AudioHistory,
        segments: tuple[_Segment, ...],
        _decoded_until: float,
    ) -> _DetailComparison | None:
        [blob] = self._reference_store.get_blobs([version], AUDIO_DETAIL_BLOB)
        if not blob:
            return None
        levels = decode_audio_detail(blob)
        times = np.arange(len(levels)) * DETAIL_ROW_SECONDS
        query, correlations = np.full_like(levels, np.nan), np.zeros(len(levels), np.float32)
        source_times = np.full(len(levels), np.nan)
        for segment in segments:
            mask = _select_rows(times, segment.span)
            if mask.any():
                elapsed = times[mask] / segment.alignment.speed
                source_times[mask] = segment.alignment.to_source(0) + elapsed
                query[mask], correlations[mask] = _align_segment(
                    history, levels[mask], float(times[mask][0]), segment
                )
        compared_mask = ~np.isnan(query[:, 0])
        if not compared_mask.any():
            return None
        undecoded_seconds = (~np.isnan(source_times) & ~compared_mask).sum() * DETAIL_ROW_SECONDS
        is_complete = bool(undecoded_seconds <= thresholds.AUDIO_MAX_UNDECODED_SECONDS)
        measurement = measure_levels(levels, query, correlations)
        order = np.flatnonzero(compared_mask)[source_times[compared_mask].argsort()]
        return _DetailComparison(
            AudioVerdict.from_measurement(measurement, compared_mask, is_complete),
            source_times[order],
            measurement.distance[order],
            get_baseline_distance(measurement, compared_mask),
        )


def measure_audio_offset(tracks: Sequence[Track]) -> float | None:
    """Return the seconds by which the audio is later than the video, if both are timed.

    A still has no timing of its own.
    """
    pairs = [
        (video, audio)
        for video in tracks
        for audio in tracks
        if video.medium == "video" and not isinstance(video, StillTrack)
        if audio.medium == "audio" and video.reference_span.get_overlap(audio.reference_span) > 0
    ]
    if not pairs:
        return None
    video, audio = max(pairs, key=lambda pair: pair[0].span.get_overlap(pair[1].span))
    starts, ends = zip(video.reference_span, audio.reference_span, strict=True)
    time = (max(starts) + min(ends)) / 2
    # Adding 0.0 turns -0.0 into 0.0.
    return round(audio.alignment.to_source(time) - video.alignment.to_source(time), 2) + 0.0


def do_stored_sounds_differ(a_blob: bytes, b_blob: bytes, offset_seconds: float = 0) -> bool | None:
    """Compare two `AUDIO_DETAIL_BLOB`s where both have rows. None if that is inconclusive.

    Time `t` of `a_blob` is about `t + offset_seconds` of `b_blob`.
    """
    a, b = decode_audio_detail(a_blob), decode_audio_detail(b_blob)
    verdicts = [_compare_stored(a, b, offset_seconds), _compare_stored(b, a, -offset_seconds)]
    if any(verdict.differing_mask.any() for verdict in verdicts):
        return True
    return False if all(verdict.is_conclusive for verdict in verdicts) else None


def _align_segment(
    history: AudioHistory, levels: Array, start: float, segment: _Segment
) -> tuple[Array, Array]:
    """Return `align_levels` of the rows from reference time `start`, at the better pitch."""
    lags_per_row, speed = thresholds.AUDIO_DETAIL_LAGS_PER_ROW, segment.alignment.speed
    lag_seconds = DETAIL_ROW_SECONDS / lags_per_row
    radius_seconds = (
        thresholds.AUDIO_DETAIL_TRACKED_RADIUS_SECONDS
        if segment.is_tracked
        else thresholds.AUDIO_DETAIL_UNTRACKED_RADIUS_SECONDS
    )
    radius = round(radius_seconds / lag_seconds)
    lags = np.arange(-radius, (len(levels) - 1) * lags_per_row + radius + 1)
    times = segment.alignment.to_source(start) + lags * lag_seconds / speed
    pitch_factors = [1.0]
    if abs(speed - 1) > thresholds.AUDIO_DETAIL_MIN_PITCH_SHIFT:
        pitch_factors.append(speed)
    tracked_factor = 2 ** ((segment.pitch or 0) / 12)
    distance = min(abs(tracked_factor - factor) for factor in pitch_factors)
    if distance > thresholds.AUDIO_DETAIL_MIN_PITCH_SHIFT:
        pitch_factors.append(tracked_factor)
    candidates = [
        align_levels(levels, compute_band_levels(history, times, factor), lags_per_row)
        for factor in pitch_factors
    ]
    return max(candidates, key=lambda candidate: float(candidate[1].sum()))


def _compare_stored(reference: Array, other: Array, offset_seconds: float) -> AudioVerdict:
    """Align `other`, interpolated between its rows, with `reference`."""
    lags_per_row = thresholds.AUDIO_DETAIL_LAGS_PER_ROW
    radius = round(thresholds.AUDIO_DETAIL_TRACKED_RADIUS_SECONDS / DETAIL_ROW_SECONDS)
    lags = np.arange(-radius * lags_per_row, (len(reference) - 1 + radius) * lags_per_row + 1)
    positions = lags / lags_per_row + offset_seconds / DETAIL_ROW_SECONDS
    power = [
        np.interp(positions, np.arange(len(other)), 10 ** (band / 10), np.nan, np.nan)
        for band in other.T
    ]
    query, correlations = align_levels(reference, 10 * np.log10(power).T, lags_per_row)
    compared_mask = ~np.isnan(query[:, 0])
    measurement = measure_levels(reference, query, correlations)
    return AudioVerdict.from_measurement(measurement, compared_mask, bool(compared_mask.any()))


def _list_segments(tracks: Sequence[Track]) -> Iterator[_Segment]:
    """Yield disjoint segments: of the audio tracks, the gaps between them, and the video's rest."""
    audio_tracks = sorted(
        (track for track in tracks if track.medium == "audio"), key=lambda track: track.span.start
    )
    segments = [_Segment(t.reference_span, t.alignment, True, t.pitch) for t in audio_tracks]
    for first, second in pairwise(audio_tracks):
        drift = first.alignment.to_reference(second.span.start) - second.reference_span.start
        if abs(drift) < thresholds.AUDIO_DETAIL_MAX_GAP_DRIFT_SECONDS:
            span = Span(first.reference_span.start, second.reference_span.end)
            segments.insert(0, _Segment(span, first.alignment, True, first.pitch))
    for video in (track for track in tracks if track.medium == "video"):
        audio = max(audio_tracks, key=lambda t: t.span.get_overlap(video.span), default=None)
        if audio is None:
            segments.append(_Segment(video.reference_span, video.alignment, False))
        else:
            # Late or early audio may be cut off with the video.
            start, end = map(audio.alignment.to_reference, video.span)
            span = Span(max(start, video.reference_span.start), min(end, video.reference_span.end))
            segments.append(_Segment(span, audio.alignment, True, audio.pitch))
    margin, covered = thresholds.AUDIO_DETAIL_BOUNDARY_MARGIN_SECONDS, list[Span]()
    for segment in segments:
        start, end = segment.span
        if end - start > 2 * margin:
            for span in find_uncovered(covered, Span(start + margin, end - margin)):
                covered.append(span)
                yield segment._replace(span=span)


def _judge_by_bits(tracks: Sequence[Track]) -> AudioVerdict | None:
    """Judge without samples or without detail: in look-back, and for a long reference."""
    audio_tracks = [track for track in tracks if isinstance(track, AudioTrack)]
    if not audio_tracks:
        return None
    *_, levels_db = audio_tracks[0].get_row_scores()
    times = np.arange(len(levels_db)) * DETAIL_ROW_SECONDS
    scores, compared_mask = np.zeros((2, len(times))), np.zeros(len(times), bool)
    for track in audio_tracks:
        mask = _select_rows(times, track.reference_span)
        scores[:, mask] = [values[mask] for values in track.get_row_scores()[:2]]
        compared_mask |= mask
    agreement, reliable_bits = scores
    return AudioVerdict.from_bit_agreement(
        agreement, reliable_bits, levels_db.astype(float), compared_mask
    )


def _get_sort_key(comparison: _DetailComparison) -> tuple[int, float]:
    """Sort by the rows with sound, most first, and then by damage."""
    verdict = comparison.verdict
    audible_share = np.mean(verdict.compared_mask & ~verdict.silent_mask)
    return -round(audible_share / thresholds.AUDIO_CHANNEL_SHARE_STEP), comparison.baseline_distance


def _count_lead_seconds(a: _DetailComparison, b: _DetailComparison) -> float:
    """Return the seconds in which `a` fits as well as it does elsewhere, and `b` does not.

    That includes time outside `b`'s copy, so that a part never beats a whole advert.
    """
    b_distances = np.interp(a.source_times, b.source_times, b.distances, np.nan, np.nan)
    ratio, min_distance = (
        thresholds.AUDIO_VERSION_DISTANCE_RATIO,
        thresholds.AUDIO_MIN_CHANGED_DISTANCE,
    )
    baseline = min(a.baseline_distance, thresholds.AUDIO_MAX_BASELINE_DISTANCE)
    fitting_mask = a.distances < max(min_distance, ratio * baseline)
    differing_mask = b_distances > np.maximum(min_distance, ratio * a.distances)
    outside_seconds = int((fitting_mask & np.isnan(b_distances)).sum()) * DETAIL_ROW_SECONDS
    outside_seconds = max(outside_seconds - thresholds.AUDIO_VERSION_BOUNDARY_SECONDS, 0)
    return int((fitting_mask & differing_mask).sum()) * DETAIL_ROW_SECONDS + outside_seconds


def _get_protected_span(reference: Reference) -> Span:
    """Return the interval that a difference must reach, so that it is not a presenter's voice."""
    half_window_seconds = thresholds.AUDIO_DETAIL_WINDOW_ROWS * DETAIL_ROW_SECONDS / 2
    start, end = reference.content_span
    margin = min(thresholds.AUDIO_PRESENTER_SECONDS + half_window_seconds, (end - start) / 3)
    return Span(start + margin, end - margin)


def _select_rows(times: Array, span: Span) -> Array:
    return (times >= span.start) & (times < span.end)
