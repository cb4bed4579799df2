"""Makes the confirmed tracks of each reference consistent with each other.

Audio guides the alignment of video. Two video tracks in one screen region cannot both be right at
one time unless they have one alignment, so the one that fits worse is shortened or dropped.
"""

import math
from collections.abc import Collection, Sequence
from itertools import combinations

from vcdstream.matching import thresholds
from vcdstream.matching.tracks import TimeAlignment, Track
from vcdstream.matching.version_resolver import compute_screen_overlap
from vcdstream.matching.video.timing_rules import (
    compare_overlapping_tracks,
    is_lookalike_track,
    is_same_timing,
)
from vcdstream.matching.video.track import VideoTrack
from vcdstream.model.extent import END_TOLERANCE_SECONDS
from vcdstream.model.records import Span


def reconcile_tracks(
    tracks: Sequence[Track], reported_tracks: Collection[Track], now: float, final: bool
) -> dict[Track, Track]:
    """Realign and shorten `tracks`, oldest first. Return the winner over each superseded one.

    `reported_tracks` are not changed, because the `end` of their airing has been emitted.
    """
    video_tracks = [track for track in tracks if isinstance(track, VideoTrack)]
    for track in video_tracks:
        if track not in reported_tracks:
            track.review_alignment(now, final, _find_audio_alignment(track, tracks))
    winners: dict[Track, Track] = {}
    for old, new in combinations(video_tracks, 2):
        if old in winners or new in winners or new in reported_tracks:
            continue
        if not _share_time_and_region(old, new):
            continue
        if not is_same_timing(old.alignment, new.alignment, _intersect_spans(old, new)):
            winners |= _resolve_conflict(old, new, old in reported_tracks, now, final)
        elif _is_redundant(new, old):
            new.restrict_span(old.span)
            winners[new] = old
    return winners


def _find_audio_alignment(video: Track, tracks: Sequence[Track]) -> TimeAlignment | None:
    """Return the alignment of the reference's audio track that overlaps `video` most."""
    overlaps = {
        track: overlap
        for track in tracks
        if track.medium == "audio"
        and track.reference.version == video.reference.version
        and (overlap := track.span.get_overlap(video.span)) > thresholds.BOUNDARY_TOLERANCE_SECONDS
    }
    return max(overlaps, key=overlaps.__getitem__).alignment if overlaps else None


def _intersect_spans(a: Track, b: Track) -> Span:
    return Span(max(a.span.start, b.span.start), min(a.span.end, b.span.end))


def _is_redundant(new: Track, old: Track) -> bool:
    """Return whether `new`, on the alignment of `old`, could only add error to its boundaries."""
    earliest_start = old.span.start - thresholds.BOUNDARY_TOLERANCE_SECONDS
    return not old.is_active and _has_reached_reference_end(old) and new.span.start > earliest_start


def _share_time_and_region(a: VideoTrack, b: VideoTrack) -> bool:
    return (
        a.reference.version == b.reference.version
        and a.span.get_overlap(b.span) > thresholds.MAX_IGNORED_OVERLAP_SECONDS
        and a.homography is not None
        and b.homography is not None
        and compute_screen_overlap(a.homography, b.homography)
        > thresholds.MIN_COMPETING_SCREEN_OVERLAP
    )


def _resolve_conflict(
    old: VideoTrack, new: VideoTrack, is_old_reported: bool, now: float, final: bool
) -> dict[Track, Track]:
    """Give the common interval to one track. Return {loser: winner} if the other is superseded."""
    overlap = _intersect_spans(old, new)
    residuals = dict(zip((old, new), old.compare_residuals(new), strict=True))
    comparison = compare_overlapping_tracks(residuals[old], residuals[new], overlap)
    preference = comparison or (old.alignment.speed == 1) - (new.alignment.speed == 1)
    winner, loser = (new, old) if preference < 0 and not is_old_reported else (old, new)
    is_decisive = comparison > 0 if winner is old else comparison < 0
    is_superseded = is_decisive and is_lookalike_track(residuals[loser], residuals[winner], overlap)
    if (
        winner is old
        and comparison >= 0
        and overlap.seconds > END_TOLERANCE_SECONDS
        and new.span.end > old.span.end
        and _has_reached_reference_end(old)
    ):
        # A reference that loops fits at each repetition, but a second copy follows the first.
        is_superseded = not new.try_start_at(old.span.end, now, final)
    if sum(loser.span) > sum(winner.span):
        bounds = Span(winner.span.end, math.inf)
    else:
        bounds = Span(-math.inf, winner.span.start)
    is_superseded |= bounds.get_overlap(loser.span) <= 0
    loser.restrict_span(bounds, is_lookalike=is_superseded)
    return {loser: winner} if is_superseded else {}


def _has_reached_reference_end(track: Track) -> bool:
    end = track.reference.content_span.end - thresholds.BOUNDARY_TOLERANCE_SECONDS
    return track.reference_span.end > end
