"""Groups the video and audio tracks that belong to one airing of one reference."""

import math
from typing import NamedTuple

import numpy as np

from vcdstream.matching import thresholds
from vcdstream.matching.tracks import Track
from vcdstream.matching.video.grids import project_corners
from vcdstream.matching.video.stills import StillTrack
from vcdstream.model.extent import is_full_coverage, measure_coverage
from vcdstream.model.records import Difference, Medium, Span, Transform
from vcdstream.model.references import Reference
from vcdstream.model.spans import find_uncovered, merge_spans, sum_seconds

_ASPECT_RATIO = 16, 9


def get_max_gap_seconds(reference: Reference, reference_time: float) -> float:
    """Return the duration of `reference` from `reference_time` that one airing may lack.

    An excluded interval that begins within it does not count.
    """
    is_slide_show = reference.is_slide_show and len(reference.stills) > 1
    seconds = thresholds.MAX_SLIDE_SHOW_GAP_SECONDS if is_slide_show else thresholds.MAX_GAP_SECONDS
    for start, end in merge_spans(reference.excluded):
        if start < reference_time + seconds and reference_time < end < reference.content_span.end:
            seconds += end - max(start, reference_time)
    return seconds


class Inspection(NamedTuple):
    """What the comparison in detail adds to the record of a finished candidate."""

    differences: tuple[Difference, ...] | None = None
    audio_offset_seconds: float | None = None
    is_shared_material: bool = False
    """Whether nothing matched that is particular to the reference."""


class AiringCandidate:
    def __init__(self, track: Track) -> None:
        self.reference = track.reference
        self.tracks = [track]
        self._inherited_start = math.inf

    def get_tracks(self, medium: Medium) -> list[Track]:
        return [track for track in self.tracks if track.medium == medium]

    @property
    def primary_tracks(self) -> list[Track]:
        """The video tracks if there are any, because another advert can have the same audio."""
        return sorted(self.get_tracks("video") or self.tracks, key=lambda track: track.span.start)

    @property
    def media(self) -> tuple[Medium, ...]:
        all_media: tuple[Medium, ...] = ("video", "audio")
        return tuple(medium for medium in all_media if self.get_tracks(medium))

    @property
    def is_active(self) -> bool:
        return any(track.is_active for track in self.tracks)

    @property
    def span(self) -> Span:
        tracks = self.primary_tracks
        start = min(tracks[0].span.start, self._inherited_start)
        return Span(start, max(track.span.end for track in tracks))

    @property
    def all_media_span(self) -> Span:
        """`span` extended by the audio, which is ahead of video that is tracked on key frames."""
        return Span(self.span.start, max(track.span.end for track in self.tracks))

    @property
    def reference_spans(self) -> list[Span]:
        first, *others = self.primary_tracks
        start, end = first.reference_span
        start -= max(first.span.start - self._inherited_start, 0) * first.alignment.speed
        return [Span(max(start, 0.0), end), *(track.reference_span for track in others)]

    @property
    def reference_span(self) -> Span:
        spans = self.reference_spans
        return Span(min(span.start for span in spans), max(span.end for span in spans))

    @property
    def content_span(self) -> Span:
        """The interval that `coverage` refers to, without a slide show's short lead and tail."""
        start, end = self.reference.content_span
        if self.reference.is_slide_show:
            first, last = self.reference.stills[0].start, self.reference.stills[-1].end
            start = first if first < start + thresholds.MAX_SLIDE_SHOW_LEAD_SECONDS else start
            end = last if last > end - thresholds.MAX_SLIDE_SHOW_LEAD_SECONDS else end
        return Span(start, end)

    @property
    def coverage(self) -> float:
        matched_seconds, required_seconds = self._measure_coverage()
        return matched_seconds / required_seconds

    @property
    def has_full_coverage(self) -> bool:
        return is_full_coverage(*self._measure_coverage())

    def _measure_coverage(self) -> tuple[float, float]:
        matched_spans = merge_spans(self.reference_spans, thresholds.MAX_SLIDE_FADE_SECONDS)
        return measure_coverage(matched_spans, self.content_span, self.reference.excluded)

    @property
    def is_excluded(self) -> bool:
        """Whether too little of the match lies outside the reference's excluded intervals."""
        excluded = self.reference.excluded
        return bool(excluded) and (
            sum(sum_seconds(find_uncovered(excluded, span)) for span in self.reference_spans)
            < thresholds.MIN_UNEXCLUDED_SECONDS
        )

    @property
    def score(self) -> float:
        return self._longest_track.score

    @property
    def _longest_track(self) -> Track:
        return max(self.primary_tracks, key=lambda track: track.matched_seconds)

    def get_matched_seconds(self, medium: Medium) -> float:
        tracks = self.get_tracks(medium)
        spanned_seconds = sum_seconds(merge_spans(track.span for track in tracks))
        return min(sum(track.matched_seconds for track in tracks), spanned_seconds)

    @property
    def transform(self) -> Transform:
        track = self._longest_track
        speed = round(track.alignment.speed, 2)
        audio_track = max(self.get_tracks("audio"), key=lambda t: t.matched_seconds, default=None)
        pitch = audio_track.pitch if audio_track else None
        if track.homography is None:
            return Transform(speed, pitch=pitch)
        corners = project_corners(track.homography)
        x_axis = (corners[1] - corners[0] + corners[2] - corners[3]) * _ASPECT_RATIO
        y_axis = (corners[3] - corners[0] + corners[2] - corners[1]) * _ASPECT_RATIO
        mirrored = bool(x_axis[0] * y_axis[1] < x_axis[1] * y_axis[0])
        rotation = round(math.degrees(math.atan2(-y_axis[0], y_axis[1])))
        if abs(rotation) <= thresholds.MAX_IGNORED_ROTATION_DEGREES:
            rotation = 0
        # Adding 0.0 turns -0.0 into 0.0.
        region = tuple((x + 0.0, y + 0.0) for x, y in np.round(corners, 2).tolist())
        return Transform(speed, mirrored, rotation, region, pitch)

    def is_continued_by(self, new_track: Track) -> bool:
        """Return whether `new_track` belongs to this airing."""
        tracks = self.tracks
        if new_track.medium == "video" and self.get_tracks("video"):
            # Late or repetitive audio also overlaps the next copy, which it must not join to this.
            tracks = [
                track
                for track in tracks
                if track.medium == "video"
                or _measure_offset_error(track, new_track) < self.reference.seconds / 2
            ]
        return new_track.reference.version == self.reference.version and any(
            _are_tracks_joinable(*sorted((track, new_track), key=lambda track: track.span.start))
            for track in tracks
        )

    def inherit_start(self, loser: "AiringCandidate") -> None:
        """Take the start of `loser` if the media needed to verify it are no longer retained."""
        first = self.primary_tracks[0]
        if first.reached_history_start:
            start = max(loser.span.start, first.alignment.to_source(0.0))
            self._inherited_start = min(self._inherited_start, start)


def _measure_offset_error(first: Track, second: Track) -> float:
    """Return the seconds between the reference times that two tracks give the start of `second`."""
    time = second.span.start
    return abs(first.alignment.to_reference(time) - second.alignment.to_reference(time))


def _are_tracks_joinable(first: Track, second: Track) -> bool:
    """Return whether two tracks of one reference, in order of start, are parts of one airing."""
    overlap = first.span.get_overlap(second.span)
    shorter_seconds = min(first.span.seconds, second.span.seconds)
    if overlap > thresholds.SAME_AIRING_MIN_OVERLAP_FRACTION * shorter_seconds and (
        first.medium != second.medium
        or isinstance(first, StillTrack) != isinstance(second, StillTrack)
    ):
        return True
    gap = -overlap
    if gap > get_max_gap_seconds(first.reference, first.reference_span.end):
        return False
    if _measure_offset_error(first, second) < thresholds.SAME_AIRING_OFFSET_TOLERANCE_SECONDS:
        return True
    # After inserted black or a freeze, the reference resumes where it stopped.
    tolerance = thresholds.RESUMPTION_TOLERANCE_SECONDS
    if first.medium != second.medium or not -tolerance < gap < thresholds.MAX_INSERTION_SECONDS:
        return False
    if isinstance(first, StillTrack):
        skipped_seconds = second.reference_span.start - first.still.end
        return abs(skipped_seconds) < thresholds.MAX_SLIDE_FADE_SECONDS
    return abs(second.reference_span.start - first.reference_span.end) < tolerance
