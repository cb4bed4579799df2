import csv
import io
import itertools
import json
import random
import time
from operator import itemgetter

import pytest

from tests.factories import NOON, make_airing, make_reference
from vcdstream.model.records import Span
from vcdstream.reports import Booking, BroadcastCalendar, build_report, read_schedule, render_report
from vcdstream.store.live_status import SourceStatus

LONDON = BroadcastCalendar("Europe/London", "06:00")
UTC = BroadcastCalendar("UTC")
PAST = NOON - 400 * 86400
NO_AIRING = "; no airing on this source in the period"
get_total_fields = itemgetter("reference", "source", "day", "full", "partial", "seconds")


@pytest.fixture
def day_report(store, scripted_day):
    return build_report(store, None, LONDON, schedule=read_schedule(scripted_day, LONDON))


def test_scripted_day_has_the_expected_spots(day_report):
    spots = json.loads(render_report(day_report, "json"))["spots"]
    actual = [
        ((spot["booked"] or spot["start"])[11:16], spot["reference"], spot["status"], spot["note"])
        for spot in spots
    ]
    assert actual == [
        ("07:00", "ACME30", "aired", ""),
        ("07:30", "LATE30", "aired", "found by look-back"),
        ("08:00", "ACME30", "aired short", "60% of it was seen"),
        (
            "08:30",
            "LATE30",
            "missed",
            "searched 08:25:00 to 08:35:30; nearest airing 07:30:00 (1 h 0 min early)",
        ),
        (
            "09:00",
            "ACME30",
            "missed",
            "searched 08:55:00 to 09:05:30; nearest airing 08:00:20 (59 min 40 s early)",
        ),
        (
            "09:30",
            "LATER30",
            "not monitored",
            "look-back has yet to search this time for the reference",
        ),
        ("10:15", "ACME30", "not monitored", "a gap of 10 min 30 s: connection refused"),
        (
            "10:29",
            "ACME30",
            "not monitored",
            "67% of it was seen; a gap of 10.0 s: connection refused",
        ),
        ("12:00", "ACME30", "aired at another time", "40 min 0 s late"),
        ("13:00", "BOLT30", "not monitored", "the feed was black for 4 min 0 s"),
        (
            "14:00",
            "BOLT30",
            "missed",
            "only a fragment was seen; searched 13:55:00 to 14:05:30" + NO_AIRING,
        ),
        (
            "15:00",
            "BOLT30",
            "missed",
            "an airing at this time was rejected; searched 14:55:00 to 15:05:30" + NO_AIRING,
        ),
        ("16:00", "BOLT30", "not monitored", "what aired could be ACME30 or BOLT30"),
        ("17:00", "BOLT30", "missed", "searched 16:55:00 to 17:05:30" + NO_AIRING),
        ("19:00", "TYPO30", "not monitored", "the library has no reference with this id"),
        ("20:00", "ACME30", "not monitored", "no source of this name was ever watched"),
        ("20:00", "BOLT30", "unbooked", ""),
        ("22:30", "LATER30", "missed", "searched 22:25:00 to 22:35:30" + NO_AIRING),
        ("03:00", "ACME30", "aired", ""),
    ]


def test_totals_and_availability_use_the_broadcast_day(day_report):
    report = json.loads(render_report(day_report, "json"))
    assert (report["from"], report["to"]) == (
        "2026-03-28T06:00:00.000+00:00",
        "2026-03-29T06:00:00.000+01:00",
    )
    assert [get_total_fields(total) for total in report["totals"]] == [
        ("ACME30", "one", "2026-03-28", 3, 2, 128),
        ("BOLT30", "two", "2026-03-28", 1, 0, 30),
        ("LATE30", "one", "2026-03-28", 1, 0, 30),
    ]
    assert report["totals"][0]["metadata"] == {"advertiser": "Acme"}
    assert [row["status"] for row in report["apart"]] == ["fragment", "undecided"]
    assert [(row["source"], row["seconds"] / 3600) for row in report["watched"]] == [
        ("one", 22.5),
        ("two", 11),
    ]
    assert [(gap["source"], gap["seconds"], gap["note"]) for gap in report["gaps"]] == [
        ("one", 1800, "connection refused"),
        ("one", 240, "the feed was black"),
        ("two", 43200, "the monitor was not running"),
    ]
    assert "Rejected airings, left out: 1." in report["notes"]


@pytest.mark.parametrize("format", ["table", "csv", "html"])
def test_every_format_shows_the_gaps_and_the_spots(day_report, format):
    text = render_report(day_report, format)
    for expected_text in (
        "connection refused",
        "aired short",
        "2026-03-28 10:30:00",
        "Acme",
        "LATER30",
    ):
        assert expected_text in text


def test_report_command_infers_format_from_output_suffix(cli, redis_url, scripted_day, tmp_path):
    output = tmp_path / "report.csv"
    options = ["--timezone", "europe/london", "--day-start", "6", "--source", "ONE", "-o", output]
    options.append("--fail-on-miss")
    result = cli("report", "--schedule", scripted_day, *options, "--redis-url", redis_url)
    assert (result.returncode, result.stderr) == (3, "")
    assert output.read_bytes().startswith(b"\xef\xbb\xbfsection,day,")
    rows = list(csv.DictReader(io.StringIO(output.read_text("utf-8-sig"))))
    last = [row for row in rows if row["section"] == "spots"][-1]
    assert (last["booked"], last["utc_offset"]) == ("2026-03-29 03:00:00", "UTC+01:00")
    assert (last["status"], last["price"], last["advertiser"]) == ("aired", "20", "Acme")
    assert {row["source"] for row in rows} == {"one", ""}
    assert cli("report", "--from", "01/02/2026", "--redis-url", redis_url).returncode == 2


@pytest.mark.parametrize(
    "text", ["=1+1", "@A1", "-2", "007", "12E3", "3-4", "MAR1", "1234567890123"]
)
def test_csv_escapes_text_that_spreadsheets_would_convert(store, text):
    store.log.write_results(
        text, [make_airing(PAST, reference=text, metadata={text: text})], run="r"
    )
    report = build_report(store, Span(PAST, PAST + 60), UTC)
    row = next(csv.DictReader(io.StringIO(render_report(report, "csv"))))
    assert row["source"] == row["reference"] == row[f"'{text}"] == f"'{text}"


def test_html_escapes_text_and_has_no_external_resources(store):
    text = "<img src=x>"
    store.coverage.record_gap_cause(text, PAST, text)
    store.log.write_results(
        text, [make_airing(PAST, reference=text, metadata={text: text})], run="r"
    )
    page = render_report(build_report(store, Span(PAST, PAST + 60), UTC, references=[text]), "html")
    assert "&lt;img src=x&gt;" in page
    assert not any(markup in page for markup in ("<img", "<script", "<link", "url("))


def test_recording_covers_only_references_present_at_search_time(store):
    def get_spot_status(id):
        booking = Booking("one", id, Span(PAST, PAST))
        return build_report(store, None, UTC, schedule=[booking]).spots[0].status

    store.shelf.put_reference(make_reference("before"), {}, None)
    store.log.write_results("one", [], [Span(PAST - 900, PAST + 900)], run="r", found_by="file")
    store.shelf.put_reference(make_reference("after"), {}, None)
    assert (get_spot_status("before"), get_spot_status("after")) == ("missed", "not monitored")


def test_coverage_lag_of_a_running_source_is_not_a_gap(store):
    now = time.time()
    for source in ("running", "stopped"):
        store.log.write_results(source, [], [Span(now - 900, now - 9)], run="r")
    store.live.publish_statuses(SourceStatus("running", "up"), ttl=600)
    report = build_report(store, Span(now - 600, now + 600), UTC)
    assert [len(availability.gaps) for availability in report.availability] == [0, 1]


def test_an_airing_just_outside_the_period_satisfies_a_booking_inside_it(store):
    store.log.write_results("one", [make_airing(PAST - 60)], run="r")
    booking = Booking("one", "AD", Span(PAST, PAST))
    store.shelf.put_reference(make_reference("ad"), {}, None)
    report = build_report(store, Span(PAST, PAST + 3600), UTC, schedule=[booking])
    assert ([spot.status for spot in report.spots], report.airings) == (["aired"], [])


@pytest.mark.parametrize("seed", range(20))
def test_assignment_is_a_maximum_matching(store, seed):
    rng = random.Random(seed)
    starts = [PAST + 60 * n for n in rng.sample(range(40), 5)]
    slots = [
        Span(start := PAST + 60 * rng.randrange(40), start + rng.choice([0, 0, 900]))
        for _ in range(5)
    ]
    store.log.write_results("one", [make_airing(start) for start in starts], run="r")
    spots = build_report(
        store, None, UTC, schedule=[Booking("one", "ad", slot) for slot in slots]
    ).spots
    max_matching_size = max(
        sum(
            slot.start - 300 <= start <= slot.end + 300
            for slot, start in zip(slots, order, strict=True)
        )
        for order in itertools.permutations(starts)
    )
    assert sum(spot.status == "aired" for spot in spots) == max_matching_size
    assert sorted(spot.airing.start for spot in spots if spot.airing) == sorted(starts)


@pytest.mark.parametrize("source", ["café", "/in/caf\udce9.ts"])
def test_json_is_ascii_and_keeps_a_name_that_is_not_utf8(store, source):
    store.log.write_results(source, [make_airing(PAST)], run="r")
    text = render_report(build_report(store, Span(PAST, PAST + 60), UTC), "json")
    assert text.isascii()
    assert [row["source"] for row in json.loads(text)["airings"]] == [source]
