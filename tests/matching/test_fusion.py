import pytest

from vcdstream.matching.fusion import MethodMatch, fuse_matches
from vcdstream.matching.voting import OffsetVoter
from vcdstream.methods.base import Neighbour
from vcdstream.model.records import Span


def test_fusion_sums_each_methods_best_and_rewards_agreement():
    median_votes = {"a": 2.0, "b": 100.0}
    strongest, weaker = (
        MethodMatch("a", None, 6, Span(0, 10)),
        MethodMatch("a", None, 4, Span(0, 10)),
    )
    other = MethodMatch("b", None, 50, Span(5, 15))
    assert fuse_matches([strongest, weaker], median_votes) == (3, strongest)
    assert fuse_matches([other, strongest, weaker], median_votes) == (
        3 + 0.5 + 0.25 * 0.5,
        strongest,
    )


def test_match_ends_at_peak_votes():
    voter, match = OffsetVoter(), None
    for time, vote in (0.0, 1.0), (0.5, 1.0), (5.0, 0.1):
        [run] = voter.add_neighbours([("v", Neighbour(0, time, time, time + 7, vote))])
        match = match or MethodMatch("a", run)
        match.update_peak()
    assert (match.votes, match.offset, *match.span) == pytest.approx((2, 7, -0.2, 0.7))
