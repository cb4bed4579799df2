"""Refines an airing's boundaries, and decides whether sparse frames prove it was cut short."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from vcdstream.archive.frames import ArchivedFrames
from vcdstream.matching import thresholds
from vcdstream.matching.tracks import TimeAlignment, Track
from vcdstream.model.extent import classify_extent, is_full_coverage, measure_coverage
from vcdstream.model.identity import BOUNDARY_TOLERANCE_SECONDS
from vcdstream.model.records import Airing, Span
from vcdstream.model.references import Reference

_START, _END = range(2)


class BoundaryEvidence(NamedTuple):
    frames: ArchivedFrames
    audio_tracks: Sequence[Track]
    audible_span: Span
    """The interval of the reference whose audio can be recognised."""
    measure_similarity: Callable[[float, float], float | None]
    """Compares the frame at a source time with a reference time. None if the reference is blank."""


class _Boundary(NamedTuple):
    source_time: float
    reference_time: float
    is_cut: bool = False
    """Whether a frame beyond it shows other video where the reference would continue."""


def refine_boundaries(airing: Airing, reference: Reference, evidence: BoundaryEvidence) -> Airing:
    """Extend each boundary over the frames that resemble the reference, and then between frames.

    An incomplete airing is `partial` only if a frame proves a cut, and its audio is incomplete too.
    """
    if "video" not in airing.media:
        return airing
    tracks = [
        track
        for track in evidence.audio_tracks
        if track.reference.version == reference.version
        and track.span.get_overlap(airing.source_span)
        > thresholds.LOOKBACK_MIN_AUDIO_OVERLAP_SECONDS
    ]
    evidence = evidence._replace(audio_tracks=tracks)
    start, end = (_refine_boundary(side, airing, reference, evidence) for side in (_START, _END))
    source_span = Span(round(start.source_time, 3), round(end.source_time, 3))
    reference_span = Span(
        round(max(start.reference_time, 0.0), 3),
        round(min(end.reference_time, reference.seconds), 3),
    )
    content = reference.content_span
    (tracked_seconds, required_seconds), (refined_seconds, _) = (
        measure_coverage([span], content, reference.excluded)
        for span in (airing.reference_span, reference_span)
    )
    gained_share = (refined_seconds - tracked_seconds) / required_seconds
    coverage = min(max(airing.coverage + gained_share, 0.0), 1.0)
    has_full_duration = any(
        is_full_coverage(span.seconds, content.seconds)
        for span in (source_span, *(track.reference_span for track in tracks))
    )
    extent = classify_extent(
        is_complete=is_full_coverage(coverage * required_seconds, required_seconds),
        is_unreliable=airing.extent == "fragment",
        is_ambiguous=has_full_duration or not (start.is_cut or end.is_cut),
    )
    return replace(
        airing,
        source_start=source_span.start,
        source_end=source_span.end,
        reference_start=reference_span.start,
        reference_end=reference_span.end,
        coverage=round(coverage, 3),
        extent=extent,
    )


def _refine_boundary(
    side: int, airing: Airing, reference: Reference, evidence: BoundaryEvidence
) -> _Boundary:
    tracked = _Boundary(airing.source_span[side], airing.reference_span[side])
    direction, frames = 1 if side == _END else -1, evidence.frames
    alignment = TimeAlignment(tracked.source_time, tracked.reference_time, airing.transform.speed)
    audio = _find_outermost_audio(side, tracked, evidence.audio_tracks)
    if audio:
        alignment = audio.alignment
    elif abs(airing.transform.speed - 1) < thresholds.LOOKBACK_MAX_SPEED_ERROR:
        alignment = TimeAlignment(sum(airing.source_span) / 2, sum(airing.reference_span) / 2)
    limit = alignment.to_source(reference.content_span[side])
    limit = min(max(limit, frames.span.start), frames.span.end)

    # Frames within a fade's length of the limit may lie outside the copy, or be unrecognisable.
    frame_limit = limit - direction * thresholds.LOOKBACK_FADE_TOLERANCE_SECONDS
    bounds = (tracked.source_time, frame_limit)[::direction]
    frame_times = frames.get_frame_times(*bounds)[::direction]
    time, mismatch = _extend_over_frames(tracked.source_time, frame_times, alignment, evidence)
    is_cut = mismatch is not None and mismatch < thresholds.MIN_UNOCCLUDED_SIMILARITY
    is_limit_reachable = mismatch is None and abs(limit - time) < BOUNDARY_TOLERANCE_SECONDS
    if audio and not frames.get_frame_times(*_get_interior(time, audio.span[side])):
        unheard_seconds = direction * (evidence.audible_span[side] - audio.reference_span[side])
        has_audio_stopped = unheard_seconds > thresholds.BOUNDARY_TOLERANCE_SECONDS
        is_near = abs(audio.span[side] - time) < BOUNDARY_TOLERANCE_SECONDS
        is_past_last_match = (
            direction * (audio.span[side] - time) >= 0 or time == tracked.source_time
        )
        if is_near and is_past_last_match and (has_audio_stopped or not is_limit_reachable):
            return _Boundary(audio.span[side], audio.reference_span[side], is_cut)
    if is_limit_reachable:
        time = limit if audio or direction * (limit - time) > 0 else time
    elif time == tracked.source_time:
        return tracked._replace(is_cut=is_cut)
    return _Boundary(time, alignment.to_reference(time), is_cut)


def _get_interior(a: float, b: float) -> Span:
    tolerance = thresholds.LOOKBACK_AUDIO_EDGE_TOLERANCE_SECONDS
    return Span(min(a, b) + tolerance, max(a, b) - tolerance)


def _extend_over_frames(
    start: float, frame_times: Sequence[float], alignment: TimeAlignment, evidence: BoundaryEvidence
) -> tuple[float, float | None]:
    """Return the last of `frame_times` in the copy, and the similarity of the one that ends it."""
    last_time = start
    for time in frame_times:
        if abs(time - last_time) > BOUNDARY_TOLERANCE_SECONDS:
            break
        similarity = evidence.measure_similarity(time, alignment.to_reference(time))
        if similarity is None or time == start:
            continue
        if similarity < thresholds.LOOKBACK_MIN_COPY_SIMILARITY:
            return last_time, similarity
        last_time = time
    return last_time, None


def _find_outermost_audio(side: int, video: _Boundary, tracks: Sequence[Track]) -> Track | None:
    """Return the track that reaches furthest to `side`, of those aligned with the video there."""
    aligned_tracks = [
        track
        for track in tracks
        if abs(track.alignment.to_reference(video.source_time) - video.reference_time)
        < thresholds.LOOKBACK_MAX_OFFSET_ERROR_SECONDS
    ]
    select_outermost = max if side == _END else min
    return select_outermost(aligned_tracks, key=lambda track: track.span[side], default=None)
