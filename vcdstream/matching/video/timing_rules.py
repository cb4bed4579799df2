"""Decides between alignments of one reference, from their residuals. It uses no frames."""

from enum import Enum, auto
from typing import NamedTuple

from vcdstream.matching import thresholds
from vcdstream.matching.tracks import TimeAlignment
from vcdstream.model.records import Span
from vcdstream.util.arrays import Array


class TimingDecision(Enum):
    KEEP_FITTED_SPEED = auto()
    KEEP_AT_UNIT_SPEED = auto()
    REALIGN = auto()


class TrackTiming(NamedTuple):
    span: Span
    alignment: TimeAlignment
    reference_seconds: float
    starts_at_cut: bool
    """Whether the reference's start coincides with a cut in the source, which fixes the offset."""


class TrackResiduals(NamedTuple):
    """The times of a track's sampled frames, and the logarithms of their residuals."""

    times: Array
    values: Array

    def compute_mean(self, span: Span, *, inside: bool = True) -> float | None:
        """Return the mean inside or outside `span`, or None if too few frames are there."""
        mask = ((self.times >= span.start) & (self.times <= span.end)) == inside
        is_sufficient = mask.sum() >= thresholds.MIN_COMPARED_SAMPLES
        return float(self.values[mask].mean()) if is_sufficient else None


def is_same_timing(a: TimeAlignment, b: TimeAlignment, span: Span) -> bool:
    """Return whether `a` and `b` agree throughout the source interval `span`."""
    tolerance = thresholds.SAME_TIMING_TOLERANCE_SECONDS
    return all(abs(a.to_reference(time) - b.to_reference(time)) <= tolerance for time in span)


def is_speed_change_proven(gain: float, unit_speed_gain: float) -> bool:
    """Return whether the `gain` at another speed is positive, and far above that at speed 1."""
    return gain > max(unit_speed_gain + thresholds.MIN_DECISIVE_GAIN, 0.0)


def decide_timing(track: TrackTiming, unit_speed: TimeAlignment, gain: float) -> TimingDecision:
    """Decide on `track`, given the best alignment at speed 1 and its `gain` over the track."""
    if gain <= thresholds.MIN_TIE_GAIN:
        return TimingDecision.KEEP_FITTED_SPEED
    if is_same_timing(track.alignment, unit_speed, track.span):
        start, end = map(unit_speed.to_reference, track.span)
        excess_seconds = max(-start, end - track.reference_seconds)
        needs_realignment = (
            excess_seconds > thresholds.SAME_TIMING_TOLERANCE_SECONDS
            or gain > thresholds.MIN_REFIT_GAIN
        )
    else:
        is_decisive = gain > thresholds.MIN_DECISIVE_GAIN and not track.starts_at_cut
        needs_realignment = is_decisive or track.alignment.speed != 1
    return TimingDecision.REALIGN if needs_realignment else TimingDecision.KEEP_AT_UNIT_SPEED


def compare_overlapping_tracks(a: TrackResiduals, b: TrackResiduals, overlap: Span) -> int:
    """Return 1 if `a` fits `overlap` decisively better, -1 if `b` does, and otherwise 0."""
    a_mean, b_mean = a.compute_mean(overlap), b.compute_mean(overlap)
    if a_mean is None or b_mean is None:
        return 0
    threshold = thresholds.MIN_DECISIVE_GAIN
    return (b_mean - a_mean > threshold) - (a_mean - b_mean > threshold)


def is_lookalike_track(loser: TrackResiduals, winner: TrackResiduals, overlap: Span) -> bool:
    """Return whether the rest of `loser` fits as badly as its `overlap`, which is not a copy."""
    rest = loser.compute_mean(overlap, inside=False)
    lookalike, copy = loser.compute_mean(overlap), winner.compute_mean(overlap)
    if lookalike is None or copy is None:
        return False
    return rest is None or rest > (lookalike + copy) / 2
