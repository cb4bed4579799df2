import pytest

from tests.matching.fake_tracks import FakeTrack, RankComparator, make_reference
from vcdstream.matching.candidates import Inspection
from vcdstream.matching.lifecycle import AiringLifecycle
from vcdstream.matching.lifecycle_states import AiringState, get_transition
from vcdstream.model.records import Difference, Span

AD, OTHER, THIRD = make_reference("ad"), make_reference("other"), make_reference("third")


def build_lifecycle(*tracks, **ranks):
    lifecycle = AiringLifecycle("tv", RankComparator(**ranks))
    lifecycle.source_has_video = True
    for track in tracks:
        lifecycle.add_track(track)
    return lifecycle


def collect_end_events(lifecycle):
    return [event for event in lifecycle.collect_events(1000, True) if event.event == "end"]


def summarize_events(events):
    return [(event.event, event.reference) for event in events]


@pytest.mark.parametrize(
    ("state", "is_finished", "is_reportable", "expected_state", "expected_events"),
    [
        ("PENDING", False, True, "OPEN", ("start",)),
        ("PENDING", False, False, "PENDING", ()),
        ("PENDING", True, True, "ENDED", ("start", "end")),
        ("PENDING", True, False, "DISCARDED", ()),
        ("OPEN", False, True, "OPEN", ("update",)),
        ("OPEN", False, False, "OPEN", ("update",)),
        ("OPEN", True, True, "ENDED", ("end",)),
        ("OPEN", True, False, "ENDED", ("end",)),
        ("ENDED", True, True, "ENDED", ()),
        ("DISCARDED", False, True, "DISCARDED", ()),
    ],
)
def test_get_transition(state, is_finished, is_reportable, expected_state, expected_events):
    transition = get_transition(
        AiringState[state], is_finished=is_finished, is_reportable=is_reportable
    )
    assert transition == (AiringState[expected_state], expected_events)


def test_airing_emits_start_updates_and_end_with_one_id():
    track = FakeTrack(AD, 100, 101, is_active=True)
    lifecycle, events = build_lifecycle(track), []
    for now in range(101, 140):
        track.span, track.is_active = Span(100, min(now, 130)), now < 130
        events += [(now, event) for event in lifecycle.collect_events(now, False)]
    timeline = [(now, event.event) for now, event in events]
    assert timeline == [(101, "start"), (112, "update"), (123, "update"), (133, "end")]
    assert len({event.id for _, event in events}) == 1
    assert not lifecycle.pending_start_times


@pytest.mark.parametrize(("end", "delay"), [(130, 2.5), (129, 2.5), (128, 6.5)])
def test_end_is_delayed_longer_if_the_copy_can_resume(end, delay):
    lifecycle = build_lifecycle(FakeTrack(AD, 100, end))
    assert summarize_events(lifecycle.collect_events(end + delay, False)) == [("start", "ad")]
    assert summarize_events(lifecycle.collect_events(end + delay + 0.1, False)) == [("end", "ad")]


@pytest.mark.parametrize(
    ("later_tracks", "expected_spans"),
    [
        pytest.param([(114, 130, 14)], [(100, 130)], id="4 s missing"),
        pytest.param([(115, 130, 15)], [(100, 110), (115, 130)], id="5 s missing"),
        pytest.param([(112, 132, 10)], [(100, 132)], id="2 s inserted"),
        pytest.param([(113, 133, 10)], [(100, 110), (113, 133)], id="3 s inserted"),
        pytest.param([(110, 120, 0)], [(100, 110), (110, 120)], id="repeat"),
        pytest.param([(120, 130, 20), (110, 120, 10)], [(100, 130)], id="gap filled later"),
        pytest.param(
            [(110, 113, 25), (113, 120, 13)], [(100, 110), (110, 113), (113, 120)], id="re-edit"
        ),
    ],
)
def test_tracks_are_joined_into_airings(later_tracks, expected_spans):
    tracks = [FakeTrack(AD, *arguments) for arguments in [(100, 110, 0), *later_tracks]]
    events = collect_end_events(build_lifecycle(*tracks))
    assert [event.source_span for event in events] == expected_spans


@pytest.mark.parametrize(
    ("arguments", "attributes", "expected"),
    [
        pytest.param((100, 130), {}, "full", id="complete"),
        pytest.param((100, 129.5), {}, "full", id="0.5 s short"),
        pytest.param((100, 129), {}, "partial", id="1 s short"),
        pytest.param((100, 107, 23), {}, "fragment", id="end card"),
        pytest.param((100, 109, 21), {}, "partial", id="more than the end card"),
        pytest.param((100, 130), {"medium": "audio"}, "fragment", id="audio under other video"),
        pytest.param((100, 130), {"is_layer_missing": True}, "fragment", id="missing layer"),
        pytest.param((100, 130), {"is_score_degraded": True}, "fragment", id="degraded score"),
    ],
)
def test_extent(arguments, attributes, expected):
    [event] = collect_end_events(build_lifecycle(FakeTrack(AD, *arguments, **attributes)))
    assert event.extent == expected


@pytest.mark.parametrize(
    ("ranks", "other_score", "expected"),
    [
        ({"ad": 1}, 0.95, ("ad", (), "partial")),
        ({"other": 1}, 0.85, ("other", (), "partial")),
        ({}, 0.85, ("ad", ("other",), "fragment")),
        ({}, 0.95, ("other", ("ad",), "fragment")),
    ],
)
def test_competing_references_produce_one_airing(ranks, other_score, expected):
    tracks = FakeTrack(AD, 100, 110), FakeTrack(OTHER, 100, 110, score=other_score)
    [event] = collect_end_events(build_lifecycle(*tracks, **ranks))
    assert (event.reference, event.alternatives, event.extent) == expected


def test_better_reference_takes_over_the_open_airing():
    lifecycle = build_lifecycle(FakeTrack(AD, 100, 105, is_active=True), other=1)
    [start] = lifecycle.collect_events(105, False)
    lifecycle.add_track(FakeTrack(OTHER, 100, 106, is_active=True))
    [update] = lifecycle.collect_events(106, False)
    assert (update.event, update.reference, update.id) == ("update", "other", start.id)


def test_second_open_loser_ends_as_a_fragment():
    tracks = FakeTrack(AD, 100, 105, is_active=True), FakeTrack(OTHER, 105, 110, is_active=True)
    lifecycle = build_lifecycle(*tracks, third=1)
    first, second = lifecycle.collect_events(110, False)
    lifecycle.add_track(FakeTrack(THIRD, 100, 111, is_active=True))
    update, end = lifecycle.collect_events(111, False)
    assert (update.event, update.reference, update.id) == ("update", "third", first.id)
    assert (end.event, end.extent, end.id) == ("end", "fragment", second.id)


def test_added_medium_emits_an_update():
    lifecycle = build_lifecycle(FakeTrack(AD, 100, 105, is_active=True))
    lifecycle.collect_events(105, False)
    lifecycle.add_track(FakeTrack(AD, 100, 105, medium="audio"))
    [update] = lifecycle.collect_events(105, False)
    assert (update.event, update.media) == ("update", ("video", "audio"))


@pytest.mark.parametrize(
    ("start", "now", "is_reported"), [(123, 150, False), (125, 150, True), (123, 171, True)]
)
def test_ended_airing_suppresses_late_candidates_within_it(start, now, is_reported):
    lifecycle = build_lifecycle(FakeTrack(AD, 100, 130))
    lifecycle.collect_events(135, False)
    lifecycle.add_track(FakeTrack(OTHER, start, start + 10))
    assert bool(lifecycle.collect_events(now, False)) is is_reported
    assert not lifecycle.pending_start_times


@pytest.mark.parametrize(("end", "is_reported"), [(110.9, False), (111, True)])
def test_match_within_an_excluded_interval_is_not_reported(end, is_reported):
    track = FakeTrack(make_reference(excluded=(Span(0, 10),)), 100, end)
    assert bool(collect_end_events(build_lifecycle(track))) is is_reported


@pytest.mark.parametrize(
    ("excluded", "tracks"),
    [
        ((0, 10), [(100, 120, 10)]),
        ((22, 30), [(100, 122, 0)]),
        ((8, 20), [(100, 108, 0), (120, 130, 20)]),
    ],
    ids=["start", "end", "middle"],
)
def test_excluded_interval_does_not_count_against_coverage(excluded, tracks):
    reference = make_reference(excluded=(Span(*excluded),))
    lifecycle, events = build_lifecycle(), []
    for start, end, reference_start in tracks:
        events += lifecycle.collect_events(start + 1, False)
        lifecycle.add_track(FakeTrack(reference, start, end, reference_start))
    [event] = [e for e in events + collect_end_events(lifecycle) if e.event == "end"]
    assert (event.extent, event.coverage) == ("full", 1)


def test_comparison_in_detail_follows_start_and_is_reported_at_end():
    comparator, difference = RankComparator(), Difference("audio", "missing", 0, 30)
    comparator.inspection = Inspection((difference,), 0.4)
    lifecycle = AiringLifecycle("tv", comparator)
    lifecycle.add_track(FakeTrack(AD, 100, 130))
    [start] = lifecycle.collect_events(130, False)
    assert (start.differences, comparator.compared_ids) == (None, [])
    [end] = lifecycle.collect_events(133, False)
    assert (end.differences, end.audio_offset_seconds) == ((difference,), 0.4)
    assert comparator.compared_ids == ["ad"]


def test_shared_material_is_a_fragment_at_any_coverage():
    comparator = RankComparator()
    comparator.inspection = Inspection(is_shared_material=True)
    lifecycle = AiringLifecycle("radio", comparator)
    lifecycle.add_track(FakeTrack(AD, 100, 130, medium="audio"))
    assert [event.extent for event in collect_end_events(lifecycle)] == ["fragment"]


@pytest.mark.parametrize(
    ("end", "media", "expected"),
    [
        (110, ["video", "audio"], "fragment"),
        (110, ["video"], "partial"),
        (110, ["audio"], "partial"),
        (104, ["audio"], "fragment"),
        (130, ["video", "audio"], "full"),
    ],
)
def test_incomplete_match_of_shared_footage_is_a_fragment(end, media, expected):
    comparator = RankComparator()
    comparator.inspection = Inspection(
        tuple(Difference(medium, "changed", 0, 30) for medium in media)
    )
    lifecycle = AiringLifecycle("tv", comparator)
    lifecycle.add_track(FakeTrack(AD, 100, end))
    assert [event.extent for event in collect_end_events(lifecycle)] == [expected]
