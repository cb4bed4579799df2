"""Of the versions of an advert, only the one that aired is counted."""

import pytest

from tests.footage import make_feed_file
from tests.schedules.schedule import (
    approx_airings,
    build_library,
    draw_text,
    scan_synthetic_feed,
    summarize_airings,
)
from vcdstream.media.container import open_media
from vcdstream.media.demuxer import read_packets
from vcdstream.media.synthetic import concatenate_clips, generate_clip
from vcdstream.pipeline import Pipeline, run_pipeline

FILM = generate_clip(111, 9)
NORTH = FILM
SOUTH = concatenate_clips(FILM.cut_interval(0, 5), generate_clip(112, 3), FILM.cut_interval(8, 9))


@pytest.fixture(scope="module")
def regional_library():
    return build_library(north=NORTH, south=SOUTH)


@pytest.mark.parametrize(("name", "version"), [("north", NORTH), ("south", SOUTH)])
def test_versions_that_differ_in_three_seconds(regional_library, name, version):
    airings = scan_synthetic_feed(regional_library, 1, version, 1)
    assert summarize_airings(airings) == approx_airings((name, "full", 1, 10, 0))
    assert airings[0].alternatives == ()


def test_end_event_may_change_the_reference_under_one_id(regional_library):
    with open_media(make_feed_file(1, SOUTH, 1)) as media_input:
        steps = run_pipeline(
            read_packets(media_input),
            Pipeline("feed", regional_library.reference_store),
            regional_library.searcher.handle_request,
        )
        events = [event for step in steps for event in step.events]
    assert [e.event for e in events if e.event != "update"] == ["start", "end"]
    assert len({e.id for e in events}) == 1
    assert (events[-1].reference, events[-1].alternatives) == ("south", ())


def test_indistinguishable_versions_give_one_airing_with_alternatives(regional_library):
    [airing] = scan_synthetic_feed(regional_library, 1, FILM.cut_interval(0, 4.5), 2)
    assert {airing.reference, *airing.alternatives} == {"north", "south"}
    assert airing.extent != "full"


@pytest.mark.parametrize("aired", ["cheap", "expensive"])
def test_versions_that_differ_only_in_a_caption(aired):
    def make_version(price):
        offer = FILM.cut_interval(2, 5).map_frames(
            lambda rgb: draw_text(rgb, price, 0.3, 0.85, 1.0)
        )
        return concatenate_clips(FILM.cut_interval(0, 2), offer)

    versions = {"cheap": make_version("NOW 19.99"), "expensive": make_version("FROM 48.50")}
    airings = scan_synthetic_feed(build_library(**versions), 1, versions[aired], 1)
    assert summarize_airings(airings) == approx_airings((aired, "full", 1, 6, 0))
    assert airings[0].alternatives == ()


def test_versions_that_differ_only_in_audio():
    english, french = (
        FILM.cut_interval(0, 4),
        FILM.cut_interval(0, 4).replace_audio(generate_clip(113)),
    )
    airings = scan_synthetic_feed(
        build_library(english=english, french=french), 1, french, 2, english, 1
    )
    assert summarize_airings(airings) == approx_airings(
        ("french", "full", 1, 5, 0), ("english", "full", 7, 11, 0)
    )
    assert [a.alternatives for a in airings] == [(), ()]


def test_cut_down_is_distinguished_from_its_parent():
    parent = generate_clip(114, 30)
    short = concatenate_clips(
        parent.cut_interval(0, 5), parent.cut_interval(12, 18), parent.cut_interval(26, 30)
    )
    airings = scan_synthetic_feed(build_library(parent=parent, short=short), 1, short, 1, parent, 1)
    assert summarize_airings(airings) == approx_airings(
        ("short", "full", 1, 16, 0), ("parent", "full", 17, 47, 0)
    )
    assert [a.alternatives for a in airings] == [(), ()]


def test_cut_down_that_is_the_start_of_its_parent():
    parent, short = FILM.cut_interval(0, 8), FILM.cut_interval(0, 4)
    airings = scan_synthetic_feed(build_library(parent=parent, short=short), 1, short, 2, parent, 1)
    assert summarize_airings(airings) == approx_airings(
        ("short", "full", 1, 5, 0), ("parent", "full", 7, 15, 0)
    )
