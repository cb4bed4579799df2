"""A supervised process's side of supervision: its stop event, heartbeat and metrics."""

import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field

from vcdstream.store.fencing import FencingToken

STOP_GRACE_SECONDS = 8.0
"""The default time between SIGTERM and SIGKILL."""

SeriesKey = tuple[str, tuple[tuple[str, str], ...]]
"""A metric's name and its sorted labels."""


@dataclass
class MetricsBatch:
    """The heartbeat and metrics that a process has recorded since its previous batch."""

    has_heartbeat: bool = False
    cpu_seconds: float = 0.0
    """The CPU time of the process since it started."""
    counts: dict[SeriesKey, float] = field(default_factory=lambda: defaultdict(float))
    gauges: dict[SeriesKey, float] = field(default_factory=dict)
    observations: list[tuple[SeriesKey, float]] = field(default_factory=list)


class ProcessContext:
    """Passed to every task's target. With `supervised=False`, no supervisor reads its metrics."""

    def __init__(self, supervised: bool = False, fencing_token: FencingToken | None = None) -> None:
        self.fencing_token = fencing_token
        self.stop_event = threading.Event()
        self._supervised = supervised
        self._lock = threading.Lock()
        self._batch = MetricsBatch()

    def record_heartbeat(self) -> None:
        """Reset the supervisor's heartbeat timeout for this process."""
        self._batch.has_heartbeat = True

    def increment_counter(self, name: str, amount: float = 1, **labels: str) -> None:
        with self._lock:
            self._batch.counts[make_series_key(name, labels)] += amount

    def set_gauge(self, name: str, value: float, **labels: str) -> None:
        with self._lock:
            self._batch.gauges[make_series_key(name, labels)] = value

    def observe_histogram(self, name: str, seconds: float, **labels: str) -> None:
        if self._supervised:  # Otherwise the list would grow without bound.
            with self._lock:
                self._batch.observations.append((make_series_key(name, labels), seconds))

    def take_metrics_batch(self) -> MetricsBatch:
        """Return the current batch and start an empty one."""
        with self._lock:
            batch, self._batch = self._batch, MetricsBatch()
        batch.cpu_seconds = time.process_time()
        return batch


def make_series_key(name: str, labels: dict[str, str]) -> SeriesKey:
    return name, tuple(sorted(labels.items()))
