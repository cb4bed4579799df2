import numpy as np
import pytest

from vcdstream.matching.tracks import TimeAlignment
from vcdstream.matching.video.timing_rules import (
    TimingDecision,
    TrackResiduals,
    TrackTiming,
    compare_overlapping_tracks,
    decide_timing,
    is_lookalike_track,
)
from vcdstream.model.records import Span

OVERLAP = Span(0, 2.5)


@pytest.mark.parametrize(
    ("speed", "end", "starts_at_cut", "other_start", "gain", "expected"),
    [
        (0.9, 6, False, 0, -0.5, TimingDecision.KEEP_FITTED_SPEED),
        (0.9, 6, False, 0, 0.0, TimingDecision.REALIGN),
        (0.99, 6, False, 0, 0.0, TimingDecision.KEEP_AT_UNIT_SPEED),
        (1.0, 6.3, False, 0, 0.0, TimingDecision.REALIGN),
        (1.0, 6, False, 0, 1.0, TimingDecision.REALIGN),
        (1.0, 6, False, 2, 0.05, TimingDecision.KEEP_AT_UNIT_SPEED),
        (1.0, 6, False, 2, 0.3, TimingDecision.REALIGN),
        (1.0, 6, True, 2, 0.3, TimingDecision.KEEP_AT_UNIT_SPEED),
    ],
)
def test_decide_timing(speed, end, starts_at_cut, other_start, gain, expected):
    track = TrackTiming(Span(0, end), TimeAlignment(0, 0, speed), 6.0, starts_at_cut)
    assert decide_timing(track, TimeAlignment(other_start, 0), gain) is expected


def make_residuals(*values):
    return TrackResiduals(np.arange(len(values), dtype=float), np.array(values, float))


def test_lower_residual_wins_the_overlap():
    good, bad, short = make_residuals(-4, -4, -4), make_residuals(-2, -2, -2), make_residuals(-1)
    pairs = (good, bad), (bad, good), (good, good), (good, short)
    assert [compare_overlapping_tracks(*pair, OVERLAP) for pair in pairs] == [1, -1, 0, 0]


@pytest.mark.parametrize(("rest", "expected"), [((), True), ((-2, -2), True), ((-4, -4), False)])
def test_loser_is_a_lookalike_unless_its_rest_fits_like_a_copy(rest, expected):
    loser, winner = make_residuals(-2, -2, -2, *rest), make_residuals(-4, -4, -4)
    assert is_lookalike_track(loser, winner, OVERLAP) is expected
