"""The Prometheus collector, which aggregates the metrics of all supervised processes."""

import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate

from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from vcdstream_daemon.runtime.metrics_catalog import COUNTERS, GAUGES, HISTOGRAMS
from vcdstream_daemon.runtime.process_context import MetricsBatch, SeriesKey, make_series_key

METRIC_PREFIX = "vcdstream_"


class MetricsCollector(Collector):
    """Counters persist after the reporting process exits. Its gauges are dropped."""

    def __init__(self) -> None:
        self.read_gauges: Callable[[], dict[SeriesKey, float]] = dict
        """Called at each scrape. A gauge that a process reports overrides its result."""
        self.public_source_names: Mapping[str, str] = {}
        """Replaces values of the label `source` at each scrape."""
        self._lock = threading.Lock()
        self._counts: dict[SeriesKey, float] = defaultdict(float)
        self._gauges: dict[str, dict[SeriesKey, float]] = defaultdict(dict)
        self._buckets: dict[SeriesKey, list[int]] = {}
        self._sums: dict[SeriesKey, float] = defaultdict(float)

    def increment_counter(self, name: str, amount: float = 1, **labels: str) -> None:
        with self._lock:
            self._counts[make_series_key(name, labels)] += amount

    def add_batch(self, process_title: str, batch: MetricsBatch) -> None:
        with self._lock:
            self._gauges[process_title].update(batch.gauges)
            for key, amount in batch.counts.items():
                self._counts[key] += amount
            for key, seconds in batch.observations:
                self._get_buckets(key)[bisect_left(HISTOGRAMS[key[0]][1], seconds)] += 1
                self._sums[key] += seconds

    def initialize_series(self, name: str, **labels: str) -> None:
        """Export a counter or histogram at zero, so that `rate()` includes its first increase."""
        with self._lock:
            if name in HISTOGRAMS:
                self._get_buckets(make_series_key(name, labels))
            else:
                self._counts[make_series_key(name, labels)] += 0

    def is_gauge_set(self, name: str) -> bool:
        """Return whether any process has set the unlabelled gauge `name` to a non-zero value."""
        with self._lock:
            return any(gauges.get((name, ())) for gauges in self._gauges.values())

    def drop_gauges(self, process_title: str) -> None:
        with self._lock:
            self._gauges.pop(process_title, None)

    def _get_buckets(self, key: SeriesKey) -> list[int]:
        return self._buckets.setdefault(key, [0] * (len(HISTOGRAMS[key[0]][1]) + 1))

    def _get_public_key(self, key: SeriesKey) -> SeriesKey:
        name, labels = key[0], dict(key[1])
        if public_name := self.public_source_names.get(labels.get("source", "")):
            return make_series_key(name, labels | {"source": public_name})
        return key

    def collect(self) -> Iterator[Metric]:
        families = {
            name: Metric(METRIC_PREFIX + name, help_text, "gauge")
            for name, help_text in GAUGES.items()
        }
        for name, help_text in COUNTERS.items():
            families[name] = Metric(
                METRIC_PREFIX + name.removesuffix("_total"), help_text, "counter"
            )
        for name, (help_text, _) in HISTOGRAMS.items():
            families[name] = Metric(METRIC_PREFIX + name, help_text, "histogram")

        values = self.read_gauges()
        with self._lock:
            for gauges in self._gauges.values():
                values |= gauges
            samples = {self._get_public_key(key): value for key, value in values.items()}
            for key, count in self._counts.items():
                public_key = self._get_public_key(key)
                samples[public_key] = samples.get(public_key, 0) + count
            for (name, labels), value in samples.items():
                families[name].add_sample(METRIC_PREFIX + name, dict(labels), value)
            for key, buckets in self._buckets.items():
                _add_histogram_samples(families[key[0]], key, buckets, self._sums[key])
        yield from families.values()


def _add_histogram_samples(
    family: Metric, key: SeriesKey, buckets: list[int], total: float
) -> None:
    name, labels = key[0], dict(key[1])
    bounds = (*HISTOGRAMS[name][1], float("inf"))
    for bound, count in zip(bounds, accumulate(buckets), strict=True):
        upper_bound = floatToGoString(bound)  # type: ignore[no-untyped-call]
        family.add_sample(f"{family.name}_bucket", labels | {"le": upper_bound}, count)
    family.add_sample(f"{family.name}_count", labels, sum(buckets))
    family.add_sample(f"{family.name}_sum", labels, total)
