"""Measures the CPU time of 100,000 stored bookings: in `run`, and in a month's report.

    python -m tests.benchmarks.bookings [--bookings 100000] [--sources 20] [--references 300]

The bookings fill 30 days, and 95% of them air. `run`'s load is that of the service's passes over
the last 20 minutes on a simulated clock, while airings arrive. Each figure includes Redis.
"""

import argparse
import gc
import random
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from tests.app.harness import open_private_store
from tests.factories import make_airing, make_reference
from vcdstream.model.records import Span
from vcdstream.reports import BroadcastCalendar, build_report, render_report
from vcdstream.reports.schedules import read_stored_bookings
from vcdstream.store.bookings import StoredBooking
from vcdstream.store.entries import Detection, LogEntry
from vcdstream.store.log_reader import LOG_ENTRIES_KEY, queue_index_updates
from vcdstream_daemon.bookings import service
from vcdstream_daemon.bookings.outage_detector import OutageDetector
from vcdstream_daemon.bookings.settler import BookingSettler
from vcdstream_daemon.runtime.process_context import ProcessContext

CALENDAR = BroadcastCalendar("UTC")
SIMULATED_SECONDS = 1200


def read_cpu_seconds(store):
    info = store.redis.info("cpu")
    return time.process_time() + info["used_cpu_sys"] + info["used_cpu_user"]


@contextmanager
def print_cpu_time(store, label):
    start = read_cpu_seconds(store)
    yield
    print(f"{label}: {read_cpu_seconds(store) - start:.2f} CPU s", flush=True)


def populate_store(store, month, options):
    """Return the bookings, and the airings of the simulated period, which are not yet logged."""
    rng = random.Random(0)
    with patch("time.time", return_value=month.start - 86400):
        for index in range(options.references):
            metadata = {"advertiser": f"Firm {index % 40}"}
            store.shelf.put_reference(make_reference(f"AD{index}", metadata=metadata), {}, None)
    for index in range(options.sources):
        searched = Span(month.start - 3600, month.end + 3600)
        store.log.write_results(f"channel-{index}", searched=[searched], run="r")
    bookings, later_airings = [], []
    writes = store.redis.pipeline(transaction=False)
    for index in range(options.bookings):
        start = round(month.start + index * month.seconds / options.bookings)
        source = f"channel-{rng.randrange(options.sources)}"
        reference = f"AD{rng.randrange(options.references)}"
        bookings.append(StoredBooking(source, reference, start, start, index, {"price": "100"}))
        if rng.random() >= 0.95:
            continue
        airing = make_airing(start + rng.uniform(0, 60), source=source, reference=reference)
        if start > month.end - SIMULATED_SECONDS:
            later_airings.append(airing)
            continue
        entry = LogEntry(airing, start, detections=(Detection("r", "", airing),))
        queue_index_updates(writes.hset(LOG_ENTRIES_KEY, airing.id, entry.encode()), None, entry)
        if len(writes) > 10_000:
            writes.execute()
    writes.execute()
    return bookings, later_airings


def measure_service_load(store, settler, start, airings):
    """Return the fraction of a core that the service's loop uses from the time `start`."""
    detector, total_seconds, next_pass_at = OutageDetector(store), 0.0, start
    for offset in range(0, SIMULATED_SECONDS, round(service.MIN_PASS_INTERVAL_SECONDS)):
        now = start + offset
        for airing in [airing for airing in airings if airing.ended_at.timestamp() <= now]:
            store.log.write_results(airing.source, [airing], run="r")
            airings.remove(airing)
        cpu_start = read_cpu_seconds(store)
        detector.check_sources(now)
        if now >= next_pass_at:
            pass_start = time.process_time()
            settler.settle_due_bookings(now)
            next_pass_at = now + service.get_pass_interval(time.process_time() - pass_start)
        if offset % service.COUNT_INTERVAL_SECONDS == 0:
            service.export_booking_counts(store, ProcessContext())
        total_seconds += read_cpu_seconds(store) - cpu_start
    return total_seconds / SIMULATED_SECONDS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"bookings": 100_000, "sources": 20, "references": 300}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    end = time.time() // 86400 * 86400 - 86400
    month = Span(end - 30 * 86400, end)
    with tempfile.TemporaryDirectory() as directory, open_private_store(Path(directory)) as store:
        bookings, later_airings = populate_store(store, month, options)
        with print_cpu_time(store, "storing the schedule"):
            store.bookings.put_schedule("month", bookings)
        del bookings
        settler, start = BookingSettler(store, CALENDAR, 300), month.end - SIMULATED_SECONDS
        with print_cpu_time(store, "settling the whole month at once"):
            while settler.settle_due_bookings(start) or settler.has_backlog:
                pass
        load = measure_service_load(store, settler, start, later_airings)
        print(f"run: {load:.2%} of a core; {dict(store.bookings.count_statuses('month'))}")
        gc.disable()  # As `vcdstream report` does.
        with print_cpu_time(store, "building the month's report"):
            report = build_report(
                store, month, CALENDAR, schedule=read_stored_bookings(store, month, 300)
            )
        print(f"spots: {len(report.spots):,}")
        for output_format in ("table", "csv"):
            with print_cpu_time(store, f"rendering it as {output_format}"):
                render_report(report, output_format)


if __name__ == "__main__":
    main()
