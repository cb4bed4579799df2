"""Times the commands, a scrape and the API against a store with a year of 100 channels in it.

    python -m tests.benchmarks.large_store [--airings 1000000] [--references 10000] [--sources 100]

The store is built once, in a few minutes, and kept in `--folder`. Its references have no
fingerprints, so this measures everything but searching. Commands are timed from a cold process
with Redis already up, as it is beside a running monitor. Each figure is the best of three.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from fastapi.testclient import TestClient

from tests.factories import make_airing, make_reference
from vcdstream.model.records import Span
from vcdstream.reports import BroadcastCalendar, build_report, render_report
from vcdstream.store import Store
from vcdstream.store.entries import Detection, LogEntry
from vcdstream.store.keys import build_key
from vcdstream.store.live_status import SourceStatus
from vcdstream.store.log_reader import LOG_ENTRIES_KEY, queue_index_updates
from vcdstream.util.byte_sizes import format_byte_size
from vcdstream_daemon.metrics.health_probe import HealthProbe
from vcdstream_daemon.metrics.routes import create_monitoring_routes
from vcdstream_daemon.runtime.metrics_collector import MetricsCollector
from vcdstream_daemon.runtime.private_redis import open_redis_servers
from vcdstream_daemon.settings import load_settings
from vcdstream_daemon.web.app import create_app

DAY_SECONDS = 86400
YEAR_SECONDS = 365 * DAY_SECONDS
BUILT_AT_KEY = build_key("benchmark", "built")


def populate_store(store, airing_count, reference_count, source_count):
    """Fill the store. Airings are uniform over the year, and skewed towards a few references."""
    rng, now = random.Random(0), time.time()
    store.redis.flushall()
    labels = [
        {"advertiser": f"Firm {n % 400}", "campaign": f"No. {n}"} for n in range(reference_count)
    ]
    for n, metadata in enumerate(labels):
        store.shelf.put_reference(
            make_reference(f"AD{n:05}", metadata=metadata, size=200_000), {}, None
        )
    for n in range(source_count):
        days = [Span(now - (d + 1) * DAY_SECONDS + 20, now - d * DAY_SECONDS) for d in range(365)]
        store.log.write_results(f"channel-{n}", searched=days, run="r")
    writes = store.redis.pipeline(transaction=False)
    for n in range(airing_count):
        start_time = now - YEAR_SECONDS + n * (YEAR_SECONDS - 60) / airing_count
        reference_index = int(reference_count * rng.random() ** 3)
        record = make_airing(
            start_time,
            (0, 30 if rng.random() < 0.95 else 20),
            source=f"channel-{rng.randrange(source_count)}",
            reference=f"AD{reference_index:05}",
            metadata=labels[reference_index],
        )
        entry = LogEntry(record, start_time, detections=(Detection("r", "", record),))
        queue_index_updates(writes.hset(LOG_ENTRIES_KEY, record.id, entry.encode()), None, entry)
        if n % 2000 == 0:
            writes.execute()
            print(f"building: {n:,}", end="\r", file=sys.stderr)
    writes.set(BUILT_AT_KEY, now).execute()
    store.redis.bgrewriteaof()
    while store.redis.info("persistence")["aof_rewrite_in_progress"]:
        time.sleep(0.2)


def print_best_time(name: str, action: Callable[[], object]) -> None:
    durations = []
    for _ in range(3):
        start_time = time.perf_counter()
        action()
        durations.append(time.perf_counter() - start_time)
    print(f"{1000 * min(durations):9.0f} ms  {name}", flush=True)


def time_commands(data_directory, month):
    for line in (
        *("--help", "list", "list --json", "status", "alerts", "alerts --reference AD00000"),
        "alerts --json --source channel-0",
        *(f"report {month} --format {format}" for format in ("table", "csv", "json", "html")),
    ):
        command = [
            sys.executable,
            "-m",
            "vcdstream_daemon",
            "--data-dir",
            data_directory,
            *line.split(),
        ]
        print_best_time(
            f"vcdstream {line}",
            lambda command=command: subprocess.run(command, capture_output=True, check=True),
        )


def time_queries(store, month):
    log, calendar = store.log, BroadcastCalendar("UTC")
    print_best_time("a page", log.get_page)
    print_best_time(
        "a page of one source and reference", lambda: log.get_page("channel-0", "AD00000")
    )
    print_best_time(
        "a page of the oldest month",
        lambda: log.get_page(until=month.end - YEAR_SECONDS + 30 * DAY_SECONDS),
    )
    print_best_time(
        "a page with a filter that matches nothing", lambda: log.get_page(predicate=lambda _: False)
    )
    print_best_time("the library's references", lambda: Store(store.url).shelf.list_references())
    print_best_time(
        "a month's report of one source",
        lambda: render_report(build_report(store, month, calendar, ["channel-0"]), "html"),
    )


def time_web(settings, store):
    """Time requests to the real application, in process and without a socket."""
    health_probe, collector = HealthProbe(store, settings.data_dir), MetricsCollector()
    collector.read_gauges = health_probe.get_gauges
    print_best_time("the daemon's reading of the store for its metrics", health_probe.poll_health)
    app = create_app(settings, store, create_monitoring_routes(collector, list, list))
    pages = ("airings", "airings?extent=fragment", "airings?reference=AD00000&source=channel-0")
    pages += ("status", "sources", "references", "timelines/channel-0")
    with TestClient(app, base_url="http://localhost") as client:
        for path in ("/metrics", *(f"/api/v1/{page}" for page in pages)):
            print_best_time(f"GET {path}", lambda path=path: client.get(path).raise_for_status())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--airings", type=int, default=1_000_000)
    parser.add_argument("--references", type=int, default=10_000)
    parser.add_argument("--sources", type=int, default=100)
    parser.add_argument(
        "--folder", type=Path, default=Path(tempfile.gettempdir(), "vcdstream-large")
    )
    options = parser.parse_args()
    sizes = (options.airings, options.references, options.sources)
    settings = load_settings(data_dir=options.folder / "-".join(map(str, sizes)))
    if settings.redis_url:
        parser.error("this builds a store of its own: leave the Redis URL unset")
    start_time = time.perf_counter()
    with (
        open_redis_servers(settings) as urls,
        closing(Store(urls.store_url, urls.queue_url)) as store,
    ):
        if store.redis.exists(BUILT_AT_KEY):
            print(
                f"{1000 * (time.perf_counter() - start_time):9.0f} ms  starting the private Redis"
            )
        else:
            populate_store(store, *sizes)
        now = float(store.redis.get(BUILT_AT_KEY))
        month = Span(now - 31 * DAY_SECONDS, now)
        statuses = (SourceStatus(f"channel-{n}", "up") for n in range(options.sources))
        store.live.publish_statuses(*statuses, ttl=3600)
        month_count = store.log.count_entries(since=month.start)
        print(
            f"{store.log.count_entries():,} airings ({month_count:,} in the month) "
            f"in {format_byte_size(store.get_memory_usage().used)}"
        )
        days = [
            BroadcastCalendar().get_broadcast_day(now - days_ago * DAY_SECONDS)
            for days_ago in (31, 1)
        ]
        time_commands(settings.data_dir, f"--from {days[0]} --to {days[1]}")
        time_queries(store, month)
        time_web(settings, store)


if __name__ == "__main__":
    main()
