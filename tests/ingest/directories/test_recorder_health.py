import time
from pathlib import Path

import pytest

from vcdstream.model.records import Span
from vcdstream.store.coverage import UnhealthyInterval
from vcdstream_daemon.ingest.directories.recorder_health import RecorderHealthReporter
from vcdstream_daemon.ingest.directories.snapshot import FileSnapshot, FileStat
from vcdstream_daemon.runtime.process_context import ProcessContext, make_series_key


def report_files(store, ages_in_hours):
    """Return a function that reads a gauge of the recorder."""
    context = ProcessContext()
    snapshots = [
        FileSnapshot(Path(f"{age}.ts"), FileStat(1, round((time.time() - age * 3600) * 1e9), 0))
        for age in ages_in_hours
    ]
    RecorderHealthReporter("radio", store, context).report_files(snapshots)
    gauges = context.take_metrics_batch().gauges
    return lambda name, **labels: gauges[make_series_key(name, labels | {"source": "radio"})]


@pytest.mark.parametrize(
    ("ages_in_hours", "is_up"),
    [
        ([], False),
        ([1.5], True),
        ([1.5, 2.5, 3.5], True),
        ([22, 23, 24], False),
        ([22, 23, 24, 100], False),
        ([22, 46, 70], True),
        ([0.5, 0.51, 0.52], False),
        ([0, 500], True),
    ],
)
def test_recorder_is_down_after_two_of_its_usual_intervals(store, ages_in_hours, is_up):
    assert report_files(store, ages_in_hours)("source_up") == is_up
    assert store.live.get_announcements()["recorder radio"]["needs_attention"] != is_up


def test_only_a_long_condition_at_the_end_of_the_recordings_is_reported(store):
    intervals = [
        UnhealthyInterval("silent", Span(400, 1000)),
        UnhealthyInterval("black", Span(998, 1000)),
        UnhealthyInterval("frozen", Span(100, 900)),
    ]
    writes = store.redis.pipeline()
    store.coverage.queue_update(writes, "radio", [Span(0, 1000)], intervals, True)
    writes.execute()
    get_gauge = report_files(store, [0])
    assert [get_gauge("source_condition", condition=kind) for kind, _ in intervals] == [1, 0, 0]
