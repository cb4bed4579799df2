"""The rules, the dashboard and the operations page, checked against what a real daemon exports."""

import json
import re
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

import httpx
import yaml

from tests.delivery.webhook_server import WebhookServer
from tests.deploy.programs import DEPLOY, ROOT, require_program, run_program
from tests.footage import make_clip_file, make_feed_file
from vcdstream.media.synthetic import generate_clip
from vcdstream_daemon.cli.demo.stream_server import LoopingStreamServer
from vcdstream_daemon.runtime.metrics_catalog import COUNTERS, GAUGES, HISTOGRAMS

RULES_FILE = DEPLOY / "prometheus/rules.yml"
RULES = yaml.safe_load(RULES_FILE.read_text())["groups"][0]["rules"]
PANELS = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]


def test_promtool_passes_the_configuration_and_a_test_of_each_rule():
    run_program("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    run_program("promtool", "test", "rules", DEPLOY / "prometheus/rules_test.yml")
    tested = re.findall(r"- alertname: (\w+)", (DEPLOY / "prometheus/rules_test.yml").read_text())
    assert set(tested) == {rule["alert"] for rule in RULES}


def test_the_operations_page_has_each_metric_and_each_rule():
    page = (ROOT / "docs/operations.md").read_text().partition("## Metrics")[2]
    rows = re.findall(r"(?m)^\| `(\w+)` \|", page)
    assert set(rows) == {*GAUGES, *COUNTERS, *HISTOGRAMS, *(rule["alert"] for rule in RULES)}


def find_free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def start_prometheus(stack, directory, target):
    """Start Prometheus and return a function that runs a query."""
    jobs = [{"job_name": "vcdstream", "static_configs": [{"targets": [target]}]}]
    configuration = {"global": {"scrape_interval": "1s"}, "scrape_configs": jobs}
    (directory / "prometheus.yml").write_text(yaml.safe_dump(configuration))
    address = find_free_address()
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=series", "--log.level=error"]
    command = [require_program("prometheus"), *options, f"--web.listen-address={address}"]
    stack.callback(stack.enter_context(subprocess.Popen(command, cwd=directory)).kill)
    client = stack.enter_context(httpx.Client(base_url=f"http://{address}", timeout=60))

    def run_query(query):
        with suppress(httpx.ConnectError):
            reply = client.get("/api/v1/query", params={"query": query})
            if reply.status_code != 503:
                assert reply.is_success, f"{query}: {reply.text}"
                return reply.json()["data"]["result"]
        return []

    return run_query


def test_a_real_prometheus_has_data_for_each_panel_and_each_rule(cli, tmp_path):
    require_program("prometheus")
    variables = {"$source": ".*", "$__range": "1h", "$__rate_interval": "1m"}
    queries = [
        re.sub(r"\$\w+", lambda name: variables[name[0]], target["expr"])
        for panel in PANELS
        for target in panel["targets"]
    ]
    for rule in RULES:
        queries += re.findall(r"(?:vcdstream_\w+|\bup)(?:\{.*?\})?", rule["expr"])
    assert cli("add", make_clip_file(1), "--id", "advert").returncode == 0
    (tmp_path / "inbox").mkdir()
    address = find_free_address()
    with ExitStack() as stack:
        hook = stack.enter_context(WebhookServer())
        channel = stack.enter_context(
            LoopingStreamServer(make_feed_file(3, generate_clip(1, 6), 3, suffix=".ts"))
        )
        arguments = [f"tv={channel.url}", "--watch", tmp_path / "inbox", "--webhook", hook.url]
        cli.start("run", *arguments, "--listen", address, stderr=None)
        stack.callback(cli.close)
        run_query = start_prometheus(stack, tmp_path, address)
        while (record := hook.requests.get(timeout=200).record)["event"] != "end":
            pass
        assert (record["source"], record["reference"]) == ("tv", "advert")
        deadline = time.monotonic() + 60
        while (queries := [query for query in queries if not run_query(query)]) and (
            time.monotonic() < deadline
        ):
            time.sleep(0.5)
        assert queries == []
        pending_alerts = {rule["alert"] for rule in RULES if run_query(rule["expr"])}
        assert pending_alerts <= {"VcdstreamLookbackBehind"}  # The reference was just added.
