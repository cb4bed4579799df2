"""The service of `run` that emits `booking` and `source` events, and exports their metrics."""

import time
from collections import Counter
from contextlib import closing
from typing import get_args

from vcdstream.reports import BroadcastCalendar
from vcdstream.reports.reconciliation import SpotStatus
from vcdstream.store import Store
from vcdstream.store.bookings import PENDING
from vcdstream.util.clock import parse_duration
from vcdstream_daemon.bookings.outage_detector import OutageDetector
from vcdstream_daemon.bookings.settler import BookingSettler
from vcdstream_daemon.runtime.connections import open_store
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.settings import Settings

MIN_PASS_INTERVAL_SECONDS = 2.0
MAX_PASS_INTERVAL_SECONDS = 20.0
COUNT_INTERVAL_SECONDS = 60.0
_SLEEP_SECONDS_PER_CPU_SECOND = 200
"""Limits settlement to 0.5% of a core, unless that would exceed `MAX_PASS_INTERVAL_SECONDS`."""
_SETTLED_STATUSES = [status for status in get_args(SpotStatus) if status != "unbooked"]


def run_booking_service(settings: Settings, context: ProcessContext) -> None:
    calendar = BroadcastCalendar(settings.timezone, settings.day_start)
    for status in _SETTLED_STATUSES:
        context.increment_counter("booking_settlements_total", 0, status=status)
    with closing(open_store(settings)) as store:
        settler = BookingSettler(store, calendar, parse_duration(settings.booking_tolerance))
        outage_detector = OutageDetector(store)
        next_pass_at = next_count_at = 0.0
        while not context.stop_event.is_set():
            outage_detector.check_sources(time.time())
            if settler.has_backlog or time.monotonic() >= next_pass_at:
                cpu_start = time.process_time()
                for record in settler.settle_due_bookings(time.time()):
                    if not record["historical"] and record["status"] != record["previous_status"]:
                        context.increment_counter(
                            "booking_settlements_total", status=record["status"]
                        )
                next_pass_at = time.monotonic() + get_pass_interval(time.process_time() - cpu_start)
            if time.monotonic() >= next_count_at:
                export_booking_counts(store, context)
                next_count_at = time.monotonic() + COUNT_INTERVAL_SECONDS
            context.stop_event.wait(0 if settler.has_backlog else MIN_PASS_INTERVAL_SECONDS)


def get_pass_interval(cpu_seconds: float) -> float:
    return min(cpu_seconds * _SLEEP_SECONDS_PER_CPU_SECOND, MAX_PASS_INTERVAL_SECONDS)


def export_booking_counts(store: Store, context: ProcessContext) -> None:
    names = [schedule.name for schedule in store.bookings.list_schedules()]
    counts = sum(map(store.bookings.count_statuses, names), Counter[str]())
    for status in (PENDING, *_SETTLED_STATUSES):
        context.set_gauge("bookings", counts[status], status=status)
