"""A scripted broadcast day: the one on which London's clocks go forward, so it lasts 23 hours."""

from datetime import datetime
from unittest.mock import patch
from zoneinfo import ZoneInfo

import pytest

from tests.factories import make_airing, make_reference
from vcdstream.model.records import Span
from vcdstream.store.coverage import UnhealthyInterval

SCHEDULE = """\
channel,clock number,broadcast date,time,price
one,ACME30,2026-03-28,07:00,100
one,ACME30,2026-03-28,08:00,100
one,ACME30,2026-03-28,09:00,100
one,ACME30,2026-03-28,10:15,100
one,ACME30,2026-03-28,12:00,100
one,ACME30,2026-03-28,10:29:50,100
one,BOLT30,2026-03-28,13:00,80
one,BOLT30,2026-03-28,14:00,80
one,BOLT30,2026-03-28,15:00,80
one,BOLT30,2026-03-28,16:00,80
one,BOLT30,2026-03-28,17:00,80
one,LATE30,2026-03-28,07:30,50
one,LATE30,2026-03-28,08:30,50
one,LATER30,2026-03-28,09:30,50
one,LATER30,2026-03-28,22:30,50
one,TYPO30,2026-03-28,19:00,50
one,ACME30,2026-03-28,03:00,20
three,ACME30,2026-03-28,20:00,20
"""


def parse_london_time(time_text, day=28):
    local_time = datetime.fromisoformat(f"2026-03-{day}T{time_text}")
    return local_time.replace(tzinfo=ZoneInfo("Europe/London")).timestamp()


@pytest.fixture
def scripted_day(store, tmp_path):
    """Fill the store, and return the path of the day's schedule."""
    added = {
        "ACME30": parse_london_time("00:00"),
        "BOLT30": parse_london_time("00:00"),
        "LATE30": parse_london_time("18:00"),
    }
    for id, added_at in (added | {"LATER30": parse_london_time("21:00")}).items():
        with patch("time.time", return_value=added_at):
            metadata = {"advertiser": id[:-2].title()}
            store.shelf.put_reference(
                make_reference(id, added_at=added_at, metadata=metadata), {}, None
            )

    def make_airing_at(time_text, reference_id, day=28, **overrides):
        return make_airing(parse_london_time(time_text, day), reference=reference_id, **overrides)

    first = [
        make_airing_at("07:01", "ACME30"),
        make_airing_at("08:00:20", "ACME30", matched=(0, 18)),
    ]
    store.log.write_results(
        "one", first, [Span(parse_london_time("05:00"), parse_london_time("10:00"))], run="first"
    )
    store.coverage.record_gap_cause("one", parse_london_time("10:00:03"), "connection refused")
    second = [
        make_airing_at("10:29:50", "ACME30", matched=(10, 30)),
        make_airing_at("12:40", "ACME30"),
        make_airing_at("14:00", "BOLT30", matched=(26, 30), extent="fragment"),
        make_airing_at("15:00", "BOLT30", id="wrong"),
        make_airing_at("16:00", "ACME30", alternatives=("BOLT30",)),
        make_airing_at("03:02", "ACME30", day=29),
        make_airing_at("06:10", "ACME30", day=29),
    ]
    black = [
        UnhealthyInterval("black", Span(parse_london_time("12:59"), parse_london_time("13:03")))
    ]
    black += [
        UnhealthyInterval("black", Span(parse_london_time("17:00"), parse_london_time("17:00:02")))
    ]
    searched = [Span(parse_london_time("10:30"), parse_london_time("07:00", 29))]
    store.log.write_results("one", second, searched, run="second", unhealthy=black)
    store.log.set_review("wrong", "rejected")
    store.log.write_results(
        "two",
        [make_airing_at("20:00", "BOLT30")],
        [Span(parse_london_time("18:00"), parse_london_time("07:00", 29))],
        run="r",
    )
    store.log.write_results(
        "one", [make_airing_at("07:30", "LATE30")], run="back", found_by="lookback"
    )
    store.coverage.record_lookback(
        "one", ["LATE30"], Span(parse_london_time("05:00"), parse_london_time("18:00"))
    )
    store.coverage.set_lookback_pending(["LATER30"], True)
    path = tmp_path / "schedule.csv"
    path.write_text(SCHEDULE)
    return path
