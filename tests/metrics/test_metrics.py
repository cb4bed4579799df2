import re

from fastapi import FastAPI
from fastapi.testclient import TestClient
from prometheus_client import CollectorRegistry

from tests.deploy.programs import ROOT, run_program
from vcdstream_daemon.metrics.routes import create_monitoring_routes
from vcdstream_daemon.runtime.metrics_catalog import COUNTERS, GAUGES, HISTOGRAMS
from vcdstream_daemon.runtime.metrics_collector import MetricsCollector
from vcdstream_daemon.runtime.process_context import ProcessContext


def create_client(collector, health=list, readiness=list):
    app = FastAPI()
    app.include_router(create_monitoring_routes(collector, health, readiness))
    return TestClient(app)


def test_counters_persist_after_process_exit_and_gauges_do_not():
    collector, registry, process_context = (
        MetricsCollector(),
        CollectorRegistry(),
        ProcessContext(supervised=True),
    )
    registry.register(collector)
    collector.read_gauges = lambda: {("source_up", (("source", "a"),)): 0}

    def get_value(name, **labels):
        return registry.get_sample_value(f"vcdstream_{name}", labels)

    for seconds in (2.0, 99.0):
        process_context.increment_counter("media_seconds_total", 1.5, source="a")
        process_context.set_gauge("source_up", 1, source="a")
        process_context.observe_histogram("alert_latency_seconds", seconds)
        collector.add_batch("source a", process_context.take_metrics_batch())
        assert get_value("source_up", source="a") == 1
        collector.drop_gauges("source a")
        assert get_value("source_up", source="a") == 0
    assert get_value("media_seconds_total", source="a") == 3
    buckets = [get_value("alert_latency_seconds_bucket", le=le) for le in ("1.5", "2.0", "+Inf")]
    assert (buckets, get_value("alert_latency_seconds_sum")) == ([0, 1, 2], 101)


def test_source_is_exported_only_under_its_public_name():
    collector = MetricsCollector()
    collector.public_source_names = {"host/s3cret": "host"}
    collector.read_gauges = lambda: {("source_up", (("source", "host/s3cret"),)): 1}
    for source in ("host/s3cret", "host"):
        collector.increment_counter("media_seconds_total", 2, source=source)
    text = create_client(collector).get("/metrics").text
    assert "s3cret" not in text
    assert 'source_up{source="host"} 1.0' in text
    assert 'media_seconds_total{source="host"} 4.0' in text


def test_promtool_accepts_every_metric_with_special_characters_in_labels():
    collector, process_context = MetricsCollector(), ProcessContext(supervised=True)
    for record_metric, names in (
        (process_context.set_gauge, GAUGES),
        (process_context.increment_counter, COUNTERS),
        (process_context.observe_histogram, HISTOGRAMS),
    ):
        for name in names:
            record_metric(name, 1, source='a "b"\n\\ ü')
    collector.add_batch("all", process_context.take_metrics_batch())
    run_program("promtool", "check", "metrics", input=create_client(collector).get("/metrics").text)


def test_every_metric_that_is_reported_is_in_the_catalog():
    code = "".join(path.read_text() for path in (ROOT / "daemon").rglob("*.py"))
    for method, names in (
        ("set_gauge", GAUGES),
        ("increment_counter", COUNTERS),
        ("observe_histogram", HISTOGRAMS),
    ):
        used = set(re.findall(rf'\.{method}\(\s*"(\w+)"', code))
        assert used and used <= names.keys()


def test_health_checks_return_their_problems():
    client = create_client(MetricsCollector(), readiness=lambda: ["no search worker is ready"])
    assert client.get("/healthz").status_code == 200
    response = client.get("/readyz")
    assert (response.status_code, response.text) == (503, "no search worker is ready\n")
