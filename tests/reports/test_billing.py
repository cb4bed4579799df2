"""What a booking reads when its airing was altered, cut into pieces, or partly undecodable."""

import csv
import io
import json
from dataclasses import replace
from unittest.mock import patch

import pytest

from tests.factories import NOON, make_airing, make_reference
from vcdstream.model.records import Difference, Span, Transform
from vcdstream.reports import Booking, BroadcastCalendar, build_report, render_report
from vcdstream.store.connection import run_transaction
from vcdstream.store.source_state import ClockStep, SourceStateStore

SLOT = NOON - 400 * 86400
HOURS = Span(SLOT - 3600, SLOT + 3600)
OTHER_PRICE = Difference("video", "changed", 8, 12, ((0, 0), (1, 0), (1, 1), (0, 1)))
INSET = ((0.5, 0.1), (0.9, 0.1), (0.9, 0.5), (0.5, 0.5))
CROP = ((-0.1, -0.1), (1.1, -0.1), (1.1, 1.1), (-0.1, 1.1))


def render_booked_report(store, *airings, media=("video", "audio"), format="json"):
    """Log `airings`, and report on them against one booking at SLOT."""
    with patch("time.time", return_value=HOURS.start):
        store.shelf.put_reference(replace(make_reference(), media=media), {}, None)
    store.log.write_results("one", airings, [HOURS], run="run")
    schedule = [Booking("one", "ad", Span(SLOT, SLOT))]
    text = render_report(
        build_report(store, None, BroadcastCalendar("UTC"), (), (), schedule), format
    )
    return json.loads(text) if format == "json" else text


def get_booked_result(report):
    [spot] = [spot for spot in report["spots"] if spot["booked"]]
    return spot["status"], spot["note"]


@pytest.mark.parametrize(
    ("fields", "note"),
    [
        ({"differences": (OTHER_PRICE,)}, "picture changed at 0:08.0-0:12.0"),
        (
            {"differences": (Difference("audio", "missing", 0, 30),)},
            "sound missing at 0:00.0-0:30.0",
        ),
        ({"transform": Transform(1.2)}, "speed 1.20"),
        ({"transform": Transform(0.93)}, "speed 0.93"),
        ({"transform": Transform(pitch=2.0)}, "pitch +2.0 semitones"),
        ({"transform": Transform(mirrored=True)}, "mirrored"),
        ({"transform": Transform(rotation=90)}, "turned 90°"),
        ({"transform": Transform(region=INSET)}, "on 16% of the screen"),
        ({"audio_offset_seconds": 0.8}, "sound 0.80 s late"),
        ({"audio_offset_seconds": -0.25}, "sound 0.25 s early"),
        ({"differences": (), "transform": Transform(1.06, region=CROP)}, ""),
        ({"differences": None, "audio_offset_seconds": 0.2}, ""),
    ],
)
def test_an_alteration_is_named_and_billed_only_after_confirmation(store, fields, note):
    report = render_booked_report(store, make_airing(SLOT, id="first", **fields))
    assert get_booked_result(report) == ("aired altered" if note else "aired", note)
    store.log.set_review("first", "confirmed")
    assert get_booked_result(render_booked_report(store))[0] == "aired"


def test_an_airing_with_differences_is_not_in_the_full_total(store):
    airings = make_airing(SLOT, differences=(OTHER_PRICE,)), make_airing(SLOT + 200, differences=())
    report = render_booked_report(store, *airings)
    [total] = report["totals"]
    assert (total["full"], total["altered"], total["seconds"]) == (1, 1, 30)
    assert [airing["status"] for airing in report["airings"]] == ["altered", "full"]
    assert get_booked_result(report) == ("aired", "")


def test_loudness_is_compared_with_the_other_airings_of_the_source(store):
    others = [make_airing(SLOT + 600 * n, reference="other", loudness_lufs=-23 + n) for n in (1, 2)]
    report = render_booked_report(store, make_airing(SLOT, loudness_lufs=-52), *others)
    assert get_booked_result(report) == ("aired altered", "30 dB quieter than other airings")
    assert [spot["note"] for spot in report["spots"][1:]] == ["", ""]
    row = next(csv.DictReader(io.StringIO(render_booked_report(store, format="csv"))))
    assert (row["loudness_lufs"], row["speed"], row["compared"]) == ("-52", "1.0", "false")


@pytest.mark.parametrize(
    ("pieces", "expected_seconds"),
    [
        ([(0, (0, 10)), (0, (20, 30))], [20]),
        ([(0, (0, 5)), (-10, (15, 20)), (-15, (25, 30))], [15]),
        ([(-20, (20, 30)), (10, (0, 10))], [20]),
        ([(0, (0, 10)), (10, (0, 10))], [10, 10]),
        ([(0, (0, 10)), (100, (20, 30))], [10, 10]),
    ],
    ids=["middle missing", "cut-down", "reordered", "two short showings", "separate showings"],
)
def test_the_pieces_of_one_showing_count_once(store, pieces, expected_seconds):
    airings = [make_airing(SLOT + offset, matched) for offset, matched in pieces]
    report = render_booked_report(store, *airings)
    assert [airing["seconds"] for airing in report["airings"]] == expected_seconds
    assert report["totals"][0]["partial"] == len(expected_seconds)
    assert get_booked_result(report)[0] == "aired short"


def test_a_backward_clock_step_is_noted(store):
    SourceStateStore(store.redis).record_clock_step("one", ClockStep(SLOT, -30))
    notes = " ".join(render_booked_report(store)["notes"])
    assert "The clock of one stepped back 30.0 s at 2026-01-25 12:00:00" in notes


INTERRUPTED = [Span(HOURS.start, SLOT), Span(SLOT + 40, HOURS.end)]


@pytest.mark.parametrize(
    ("media", "searched", "note"),
    [
        (("audio",), ([HOURS], INTERRUPTED), "a gap of 40.0 s: the sound was not decoded"),
        (
            ("video", "audio"),
            (INTERRUPTED, [HOURS]),
            "a gap of 40.0 s: the picture was not decoded",
        ),
        (("video",), ([], [HOURS]), "the source has no picture to search"),
        (("video", "audio"), ([HOURS], INTERRUPTED), ""),
        (("video", "audio"), ([], [HOURS]), ""),
        (("audio",), (INTERRUPTED, [HOURS]), ""),
    ],
)
def test_an_undecoded_medium_is_a_gap_for_references_that_need_it(store, media, searched, note):
    spans = dict(zip(("video", "audio"), searched, strict=True))
    run_transaction(
        store.redis,
        "test",
        lambda writes: store.coverage.queue_update(writes, "one", [HOURS], [], False, spans),
    )
    report = render_booked_report(store, media=media)
    missed_note = "searched 11:55:00 to 12:05:30; no airing on this source in the period"
    expected = ("not monitored", note) if note else ("missed", missed_note)
    assert get_booked_result(report) == expected
