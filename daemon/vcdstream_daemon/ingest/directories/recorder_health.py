"""Publishes the source metrics and the status of a recorder, from the files in its directory."""

import heapq
import math
import time
from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import get_args

from vcdstream.model.records import Span
from vcdstream.store import Store
from vcdstream.store.coverage import SignalCondition
from vcdstream.util.clock import format_duration
from vcdstream_daemon.ingest.directories.snapshot import FileSnapshot
from vcdstream_daemon.runtime.process_context import ProcessContext

MIN_TIMEOUT_SECONDS = 15 * 60
_TIMEOUT_FILE_INTERVALS = 2
_DEFAULT_FILE_INTERVAL_SECONDS = 3600
"""Assumed until the directory has two files."""
_INTERVAL_SAMPLE_FILES = 10
_MIN_CONDITION_SECONDS = 60
"""A recording may end in a shorter black or silent interval by chance."""
_CONDITION_END_TOLERANCE_SECONDS = 5
_REPORT_INTERVAL_SECONDS = 5


def estimate_timeout_seconds(modification_times: Sequence[float]) -> float:
    """Return the age of the newest file at which the recorder has stopped. Times descend."""
    intervals = [newer - older for newer, older in pairwise(modification_times)]
    interval = median(intervals) if intervals else _DEFAULT_FILE_INTERVAL_SECONDS
    return max(MIN_TIMEOUT_SECONDS, _TIMEOUT_FILE_INTERVALS * interval)


class RecorderHealthReporter:
    def __init__(self, channel: str, store: Store, process_context: ProcessContext) -> None:
        self._channel, self._store, self._process_context = channel, store, process_context
        self._next_report_at = -math.inf

    def report_files(self, snapshots: Sequence[FileSnapshot]) -> None:
        """`snapshots` are all files in the directory, including one that is being written."""
        if time.monotonic() < self._next_report_at:
            return
        self._next_report_at = time.monotonic() + _REPORT_INTERVAL_SECONDS
        times = heapq.nlargest(
            _INTERVAL_SAMPLE_FILES, (snapshot.stat.mtime_ns / 1e9 for snapshot in snapshots)
        )
        set_gauge, source = self._process_context.set_gauge, self._channel
        is_up, text = False, "there is no recording"
        if times:
            age_seconds = max(time.time() - times[0], 0)
            is_up = age_seconds < estimate_timeout_seconds(times)
            text = f"the newest file is {format_duration(age_seconds)} old"
            set_gauge("source_last_frame_timestamp_seconds", times[0], source=source)
        set_gauge("source_up", is_up, source=source)
        conditions = self._find_conditions() if is_up else []
        for condition in get_args(SignalCondition):
            set_gauge(
                "source_condition", condition in conditions, source=source, condition=condition
            )
        self._store.live.publish_announcement(
            f"recorder {source}",
            ", ".join([text, *conditions]),
            needs_attention=not is_up or bool(conditions),
        )

    def _find_conditions(self) -> list[SignalCondition]:
        """Return the conditions in which the searched recordings end."""
        coverage = self._store.coverage
        if (end := coverage.get_searched_until(self._channel)) is None:
            return []
        tail = Span(end - _CONDITION_END_TOLERANCE_SECONDS, end)
        return [
            interval.kind
            for interval in coverage.get_unhealthy_intervals(self._channel, tail)
            if interval.span.seconds >= _MIN_CONDITION_SECONDS
        ]
