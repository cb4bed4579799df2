import pytest

from tests.matching.fake_tracks import FakeTrack, RankComparator, make_reference
from vcdstream.matching import thresholds
from vcdstream.matching.matcher import Matcher
from vcdstream.matching.tracks import Hypothesis, TimeAlignment
from vcdstream.methods.base import Neighbour
from vcdstream.model.records import Span
from vcdstream.model.references import InMemoryReferenceStore

AD = make_reference("ad")


class MatcherHarness:
    """A matcher whose verifier records its calls, and returns `tracks` and then None."""

    def __init__(self, *tracks):
        self.tracks, self.verified = list(tracks), []
        store = InMemoryReferenceStore()
        store.put_reference(AD, {}, None)
        self.matcher = Matcher("tv", store, {"video": self, "audio": self}, RankComparator())

    def verify_hypothesis(self, hypothesis, now):
        self.verified.append((hypothesis.reference.id, hypothesis.span.start))
        return self.tracks.pop(0) if self.tracks else None

    def queue_hypothesis(self, time, reference=AD, priority=0.5, method_name="sound"):
        hypothesis = Hypothesis(reference, Span(time, time), TimeAlignment(time, 0), 1)
        self.matcher.add_hypothesis(method_name, hypothesis, priority)

    def run_step(self, time, **arguments):
        self.queue_hypothesis(time, **arguments)
        return self.matcher.collect_events(time)


@pytest.mark.parametrize(
    ("version", "votes", "expected_times"),
    [
        (AD.version, [0.4], []),
        (AD.version, [0.5], [0]),
        (AD.version, [0.3, 0.3], [0.5]),
        ("removed", [1.0], []),
    ],
)
def test_hypothesis_needs_min_votes_and_a_stored_reference(version, votes, expected_times):
    harness = MatcherHarness()
    for index, vote in enumerate(votes):
        time = index / 2
        neighbour = Neighbour(0, time, time, time, vote)
        harness.matcher.add_neighbours(0, {"sound": [(version, neighbour)]})
        harness.matcher.collect_events(time)
    assert [time for _, time in harness.verified] == expected_times


@pytest.mark.parametrize(
    ("method_name", "now", "final", "is_verified"),
    [
        ("sound", 10, False, True),
        ("chunks", 10.5, False, False),
        ("chunks", 10.6, False, True),
        ("chunks", 10, True, True),
    ],
)
def test_video_hypothesis_waits_for_lookahead(method_name, now, final, is_verified):
    harness = MatcherHarness()
    harness.queue_hypothesis(10, method_name=method_name)
    harness.matcher.collect_events(now, final)
    assert bool(harness.verified) is is_verified
    assert harness.matcher.get_earliest_pending_time(now) == (now if is_verified else 10)


@pytest.mark.parametrize(
    ("is_tracking", "expected_times"),
    [(False, [0, 1, 3, 6, 9, 12, 15, 18]), (True, [0, 1, 3, 6, 10, 15])],
)
def test_failed_verification_backs_off(is_tracking, expected_times):
    other = make_reference("other")
    harness = MatcherHarness(FakeTrack(other, 0, 30, medium="audio", is_active=is_tracking))
    harness.run_step(0, reference=other)
    for time in range(20):
        harness.run_step(time)
    assert [time for name, time in harness.verified if name == "ad"] == expected_times


@pytest.mark.parametrize(("priority", "expected_count"), [(0.75, 1), (0.76, 2)])
def test_much_higher_priority_bypasses_backoff(priority, expected_count):
    harness = MatcherHarness()
    harness.run_step(0, priority=0.5)
    harness.run_step(0.1, priority=priority)
    assert len(harness.verified) == expected_count


def test_step_verifies_highest_priorities_and_penalizes_retries():
    harness = MatcherHarness()
    harness.run_step(0, reference=make_reference("6"))
    for index in range(7):
        harness.queue_hypothesis(5, make_reference(str(index)), priority=index * 0.15)
    harness.matcher.collect_events(5)
    assert [name for name, _ in harness.verified[1:]] == ["5", "6", "4", "3", "2"]


@pytest.mark.parametrize(
    ("medium", "covers_everything", "expected_count"),
    [("audio", True, 1), ("audio", False, 2), ("video", True, 2)],
)
def test_covered_hypothesis_is_skipped(medium, covers_everything, expected_count):
    track = FakeTrack(AD, 0, 5, medium=medium, covers_everything=covers_everything)
    harness = MatcherHarness(track)
    harness.run_step(4)
    harness.run_step(4.1)
    assert len(harness.verified) == expected_count


def test_concurrent_tracks_are_limited():
    references = [make_reference(str(index)) for index in range(20)]
    harness = MatcherHarness(
        *(FakeTrack(reference, 0, 5, medium="audio", is_active=True) for reference in references)
    )
    for reference in references:
        harness.run_step(5, reference=reference)
    assert len(harness.verified) == thresholds.MAX_CONCURRENT_TRACKS


@pytest.mark.parametrize(("second_score", "expected_start"), [(0.4, 0), (0.6, 2)])
def test_only_the_best_tentative_track_of_a_reference_is_kept(second_score, expected_start):
    attributes = {"medium": "audio", "is_active": True, "is_confirmed": False}
    harness = MatcherHarness(
        FakeTrack(AD, 0, 1, score=0.5, **attributes),
        FakeTrack(AD, 2, 3, score=second_score, **attributes),
    )
    tracks = list(harness.tracks)
    assert harness.run_step(1) == harness.run_step(3) == []
    for track in tracks:
        track.is_confirmed = True
    [start] = harness.matcher.collect_events(3)
    assert (start.event, start.source_start) == ("start", expected_start)
    assert harness.matcher.collect_events(3.5) == []


def test_final_step_ends_the_airing_and_frees_the_frame():
    harness = MatcherHarness(FakeTrack(AD, 0, 5, is_active=True, fills_frame=True))
    harness.run_step(5)
    assert harness.matcher.is_frame_filled
    assert harness.matcher.get_earliest_pending_time(5) == 0
    harness.matcher.advance_tracks(6, True)
    assert [event.event for event in harness.matcher.collect_events(6, True)] == ["end"]
    assert not harness.matcher.is_frame_filled


def test_backoff_stays_at_its_limit_on_a_frozen_feed():
    """Every attempt fails for hours, so the attempt count exceeds any float's exponent."""
    harness, interval = MatcherHarness(), thresholds.MAX_BACKOFF_SECONDS
    for index in range(2500):
        harness.run_step(index * interval)
    assert len(harness.verified) == 2500
