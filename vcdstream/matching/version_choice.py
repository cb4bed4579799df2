"""Chooses which of two competing references aired, from measurements. It uses no frames."""

from typing import NamedTuple

from vcdstream.matching import thresholds
from vcdstream.model.records import Span


class VersionObservation(NamedTuple):
    """What was measured of one candidate."""

    duration_seconds: float
    has_video: bool
    matched_video_seconds: float
    matched_audio_seconds: float
    has_full_coverage: bool
    score: float


def is_same_interval(a: Span, b: Span) -> bool:
    """Return whether `a` and `b` overlap enough for their candidates to compete."""
    return a.get_overlap(b) >= min(
        thresholds.MIN_COMPETING_OVERLAP_SHARE * min(a.seconds, b.seconds),
        thresholds.SUFFICIENT_COMPETING_OVERLAP_SECONDS,
    )


def choose_version(a: VersionObservation, b: VersionObservation, lead_seconds: float) -> int:
    """Return 1 if `a` aired, -1 if `b` aired, and 0 if they are indistinguishable.

    `lead_seconds` is the time for which frames voted for `a`, minus that for `b`. The first
    criterion whose difference exceeds its tolerance decides.
    """
    margin = thresholds.VERSION_MARGIN_SECONDS + thresholds.VERSION_MARGIN_SHARE * min(
        a.duration_seconds, b.duration_seconds, thresholds.MAX_VERSION_MARGIN_LENGTH_SECONDS
    )
    video_difference = a.matched_video_seconds - b.matched_video_seconds
    for difference, tolerance in (
        (a.has_video - b.has_video, 0),
        (video_difference, thresholds.DECISIVE_VERSION_MARGIN_FACTOR * margin),
        (lead_seconds, thresholds.MIN_VERSION_LEAD_SECONDS),
        (video_difference, margin),
        (a.matched_audio_seconds - b.matched_audio_seconds, margin),
        (a.has_full_coverage - b.has_full_coverage, 0),
        (a.score - b.score, thresholds.MIN_VERSION_SCORE_DIFFERENCE),
    ):
        if sign := _get_significant_sign(difference, tolerance):
            return sign
    return 0


def _get_significant_sign(value: float, tolerance: float) -> int:
    return 1 if value > tolerance else -1 if value < -tolerance else 0
