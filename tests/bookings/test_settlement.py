"""Stored schedules, settled in process on a scripted day."""

import random
from collections import Counter
from unittest.mock import patch

import pytest

from tests.factories import make_airing, make_reference
from tests.reports.conftest import parse_london_time, scripted_day  # noqa: F401
from vcdstream.model.records import Span
from vcdstream.reports import Booking, BroadcastCalendar, build_report, read_schedule
from vcdstream.store.backup import create_backup, restore_backup
from vcdstream.store.bookings import StoredBooking
from vcdstream.store.deletion import DeletionScope, delete_planned_data, plan_deletion
from vcdstream.store.live_status import SourceStatus
from vcdstream.store.placements import FilePlacement, PlacementStore
from vcdstream_daemon.bookings.outage_detector import OutageDetector
from vcdstream_daemon.bookings.schedules import store_schedule
from vcdstream_daemon.bookings.settler import BookingSettler
from vcdstream_daemon.cli.formatters import format_record
from vcdstream_daemon.settings import load_settings

CALENDAR = BroadcastCalendar("Europe/London", "06:00")
NOON = parse_london_time("12:00")
LATER = NOON + 30 * 86400


@pytest.fixture
def settler(store):
    """A settler of a store in which `one` was searched for `ad` for an hour either side of noon."""
    with patch("time.time", return_value=NOON - 86400):
        store.shelf.put_reference(make_reference(metadata={"advertiser": "Acme"}), {}, None)
    store.log.write_results("one", [], [Span(NOON - 3600, NOON + 3600)], run="r")
    return BookingSettler(store, CALENDAR, 300)


def put_bookings(store, *offsets, source="One", details=None):
    bookings = [StoredBooking(source, "AD", NOON + o, NOON + o, 1, details or {}) for o in offsets]
    with patch("time.time", return_value=NOON):
        return store.bookings.put_schedule("march", bookings)


def settle_statuses(settler, now=LATER):
    return [(r["previous_status"], r["status"]) for r in settler.settle_due_bookings(now)]


def list_events(store, event):
    return [record for _, record in store.events.read_events("0") if record["event"] == event]


def test_settlements_equal_the_report(store, scripted_day):  # noqa: F811
    settings = load_settings(timezone="Europe/London", day_start="06:00")
    result = store_schedule(settings, store, scripted_day, "march")
    assert result["warnings"] == ["Not in the library: TYPO30.", "Not watched so far: three."]
    records = BookingSettler(store, CALENDAR, 300).settle_due_bookings(LATER)
    report = build_report(store, None, CALENDAR, schedule=read_schedule(scripted_day, CALENDAR))
    spots = [spot for spot in report.spots if spot.booking]
    assert Counter((r["reference"], r["status"], r["note"]) for r in records) == Counter(
        (spot.reference, spot.status, spot.note) for spot in spots
    )
    assert store.bookings.count_statuses("march") == Counter(spot.status for spot in spots)
    assert all(record["historical"] for record in records)
    assert BookingSettler(store, CALENDAR, 300).settle_due_bookings(2 * LATER) == []


def test_booking_is_settled_once_after_its_slot_closes(store, settler):
    put_bookings(store, 0, details={"price": "100"})
    assert settle_statuses(settler, NOON + 320) == []
    [record] = settler.settle_due_bookings(NOON + 340)
    assert (record["source"], record["reference"], record["status"]) == ("one", "ad", "missed")
    assert record["metadata"] == {"advertiser": "Acme", "price": "100"}
    assert not record["historical"]
    assert settle_statuses(settler) == []
    assert list_events(store, "booking") == [record]
    assert format_record(record, CALENDAR.zone).startswith("ad on one, booked for 2026-03-28 12:00")


def test_lookback_and_review_correct_a_settlement(store, settler):
    put_bookings(store, 0)
    assert settle_statuses(settler) == [(None, "missed")]
    store.log.write_results("one", [make_airing(NOON, id="a")], run="b", found_by="lookback")
    assert settle_statuses(settler) == [("missed", "aired")]
    store.log.set_review("a", "rejected")
    assert settle_statuses(BookingSettler(store, CALENDAR, 300)) == [("aired", "missed")]


def test_booking_waits_for_an_open_airing(store, settler):
    put_bookings(store, 0)
    store.log.write_results("one", [make_airing(NOON, id="a", event="start")], run="r")
    assert settle_statuses(settler, NOON + 340) == []
    store.log.write_results("one", [make_airing(NOON, id="a")], run="r")
    assert settle_statuses(settler, NOON + 350) == [(None, "aired")]


def test_booking_waits_for_a_lagging_source(store, settler):
    put_bookings(store, 3300)
    store.live.publish_statuses(SourceStatus("one", "up"))
    with patch("time.time", return_value=NOON + 3640):
        assert settle_statuses(settler, NOON + 3640) == []
        store.log.write_results("one", [], [Span(NOON + 3600, NOON + 3635)], run="r")
        assert settle_statuses(settler, NOON + 3650) == [(None, "missed")]


def test_searched_time_without_an_event_corrects_a_settlement(store, settler):
    put_bookings(store, 7200)
    assert settle_statuses(settler, NOON + 7600) == [(None, "not monitored")]
    store.log.write_results("one", [], [Span(NOON + 3600, NOON + 9000)], run="r")
    assert settle_statuses(settler, NOON + 7640) == [("not monitored", "missed")]


def test_late_recording_corrects_a_settlement_at_once(store, settler):
    put_bookings(store, 7200)
    assert settle_statuses(settler) == [(None, "not monitored")]
    span = Span(NOON + 3600, NOON + 9000)
    store.log.write_results("one", [], [span], run="r")
    placement = FilePlacement("f", "/one/late.ts", "one", "", 0, 0, 0, "", span.start, span)
    PlacementStore(store.redis).queue_replacement(store.redis, None, placement)
    store.events.queue_event(store.redis, {"event": "file", "path": "/one/late.ts"})
    assert settle_statuses(settler) == [("not monitored", "missed")]


def test_end_of_lookback_corrects_a_settlement_at_once(store, settler):
    with patch("time.time", return_value=NOON + 3000):
        store.shelf.put_reference(make_reference("late", added_at=NOON + 3000), {}, None)
    store.coverage.set_lookback_pending(["late"], True)
    store.bookings.put_schedule("march", [StoredBooking("one", "late", NOON, NOON, 1, {})])
    assert settle_statuses(settler) == [(None, "not monitored")]
    store.coverage.record_lookback("one", ["late"], Span(NOON - 3600, NOON + 3000))
    store.coverage.set_lookback_pending(["late"], False)
    assert settle_statuses(settler) == [("not monitored", "missed")]


def test_reissued_schedule_settles_only_its_changes(store, settler):
    store.log.write_results("one", [make_airing(NOON)], run="r")
    put_bookings(store, 0, 0, 1000)
    assert sorted(settle_statuses(settler)) == [(None, "aired"), (None, "missed"), (None, "missed")]
    assert put_bookings(store, 2000, 0, 0, source="ONE") == (1, 2, 1)
    assert settle_statuses(settler) == [(None, "missed")]
    assert store.bookings.remove_schedule("march") == 3
    latest = {record["id"]: record["status"] for record in list_events(store, "booking")}
    assert list(latest.values()) == ["removed"] * 4
    assert store.redis.keys("vcdstream:bookings:*") == [b"vcdstream:bookings:cursor"]


@pytest.mark.parametrize("seed", range(3))
def test_incremental_settlement_converges_to_the_report(store, settler, seed):
    rng = random.Random(seed)
    offsets = [rng.randrange(-3000, 3000) for _ in range(10)]
    put_bookings(store, *offsets)
    for offset in range(-3000, 4000, 500):
        if rng.random() < 0.6:
            airing = make_airing(NOON + offset, matched=(0, rng.choice([30, 30, 18])))
            store.log.write_results("one", [airing], run="r")
        settler.settle_due_bookings(NOON + offset + 40)
    schedule = [Booking("one", "ad", Span(NOON + o, NOON + o)) for o in offsets]
    spots = build_report(store, None, CALENDAR, schedule=schedule).spots
    assert store.bookings.count_statuses("march") == Counter(s.status for s in spots if s.booking)


def test_range_query_returns_the_slots_that_touch_it(store):
    rng = random.Random(1)
    slots = [(start := rng.uniform(0, 2e6), start + 10 ** rng.uniform(0, 6)) for _ in range(200)]
    store.bookings.put_schedule("s", [StoredBooking("one", "ad", *slot, 1, {}) for slot in slots])
    for start in range(0, 2_000_000, 200_000):
        found = store.bookings.list_bookings(Span(start, start + 50_000))
        expected = [slot for slot in slots if slot[0] <= start + 50_000 and slot[1] >= start]
        assert sorted((booking.start, booking.end) for booking in found) == sorted(expected)


def test_backup_keeps_settlements_and_pending_bookings(store, settler, tmp_path):
    put_bookings(store, 0, 1000)
    assert settle_statuses(settler, NOON + 400) == [(None, "missed")]
    create_backup(store, tmp_path / "backup")
    store.redis.flushall()
    restore_backup(store.redis, tmp_path / "backup")
    assert store.bookings.count_statuses("march") == {"missed": 1, "pending": 1}
    assert settle_statuses(BookingSettler(store, CALENDAR, 300)) == [(None, "missed")]


def test_delete_covers_bookings_and_their_events(store, settler):
    put_bookings(store, 0, 1000)
    settler.settle_due_bookings(LATER)
    for scope, expected_count in [
        (DeletionScope("two"), 2),
        (DeletionScope(before=NOON + 500), 1),
        (DeletionScope("one"), 0),
    ]:
        delete_planned_data(store, plan_deletion(store, scope, lambda _: False))
        assert settle_statuses(settler) == []
        assert len(store.bookings.list_bookings()) == expected_count
        assert len(list_events(store, "booking")) == expected_count
    assert store.bookings.list_schedules() == []


def test_outage_emits_one_pair_of_events_across_a_restart(store):
    def report_states(detector, start, *states):
        for index, state in enumerate(states):
            store.live.publish_statuses(SourceStatus("tv", state, detail="refused"))
            detector.check_sources(NOON + start + 6 * index)

    report_states(OutageDetector(store), 0, *["connecting"] * 4, "up", "down", "down", "up", "up")
    assert list_events(store, "source") == []
    report_states(OutageDetector(store), 60, "down", "connecting", "down", "up", "down")
    report_states(OutageDetector(store), 120, "connecting", *["down"] * 3, *["up"] * 4)
    down, up = list_events(store, "source")
    assert format_record(down, CALENDAR.zone).endswith("since 2026-03-28 12:01:00 GMT: refused")
    assert format_record(up, CALENDAR.zone).endswith("12:02:24 GMT, after 1 min 24 s")


def test_stopped_recorder_is_an_outage(store):
    store.live.publish_announcement("recorder tv", "there is no recording", needs_attention=True)
    detector = OutageDetector(store)
    for now in (NOON, NOON + 20):
        detector.check_sources(now)
    assert [(r["source"], r["state"]) for r in list_events(store, "source")] == [("tv", "down")]
