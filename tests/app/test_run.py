"""`vcdstream run` on live channels, with real processes, Redis, RQ and HTTP."""

import signal
import socket
import subprocess
from datetime import datetime

import httpx
import pytest

from tests.app.harness import DaemonProcess, LoopingChannel, open_private_store, wait_until
from tests.benchmarks.sender import serve_channels
from tests.deploy.programs import require_program, run_program
from tests.footage import make_clip_file, make_feed_file
from tests.stream_servers import run_in_background
from vcdstream.library import Library
from vcdstream.media.synthetic import generate_clip
from vcdstream.model.records import Span


@pytest.fixture
def populated_data_dir(data_dir):
    """A private store whose library holds a short and a long advert."""
    with open_private_store(data_dir) as store:
        library = Library(store.shelf)
        library.add(make_clip_file(1, 6), "short")
        library.add(make_clip_file(2, 30), "long")
    return data_dir


def create_short_advert_channel():
    return LoopingChannel(make_feed_file(2, generate_clip(1, 6), 22, suffix=".ts"))


def create_long_advert_channel():
    return LoopingChannel(make_feed_file(1, generate_clip(2, 30), 9, suffix=".ts"))


def parse_timestamp(timestamp):
    return datetime.fromisoformat(timestamp).timestamp()


def test_airing_survives_worker_kill_and_appears_in_metrics(populated_data_dir, tmp_path):
    channel = create_short_advert_channel()
    with serve_channels({"five": channel}) as [source]:
        source_with_password = source.replace("http://", "http://user:hunter2@")
        with DaemonProcess(populated_data_dir, source_with_password) as daemon:
            worker = daemon.wait_until_ready().wait_for_child("worker")
            [start] = daemon.wait_until(lambda: daemon.get_events("start"))
            worker.kill()
            [end] = daemon.wait_until(lambda: daemon.get_events("end"))

            assert (end["id"], end["source"], end["reference"]) == (start["id"], "five", "short")
            assert end["extent"] == "full"
            assert parse_timestamp(end["started_at"]) - channel.started_at == pytest.approx(
                2, abs=1
            )
            assert daemon.get_metric("airings_total", source="five", extent="full") == 1
            assert daemon.get_metric("process_restarts_total", role="worker") == 1
            assert daemon.get_metric("source_up", source="five") == 1
            assert daemon.get_metric("library_references") == 2
            assert daemon.get_metric("alert_latency_seconds_count") == 1
            assert daemon.get_metric("search_latency_seconds_count", queue="live") > 3
            commands = [
                process.cmdline() for process in [daemon.process, *daemon.get_descendants()]
            ]
            assert "hunter2" not in repr(commands) + daemon.http_get("/metrics").text + daemon.log
            daemon.stop_and_verify()
    assert f"Store: {populated_data_dir}, with 2 references" in daemon.log
    with open_private_store(populated_data_dir) as store:
        assert [entry.airing.id for entry in store.log.iter_entries()] == [end["id"]]
        assert not store.coverage.get_gaps(
            "five", Span(channel.started_at + 1, parse_timestamp(end["ended_at"]))
        )


def test_sigterm_ends_the_open_airing_and_a_standby_takes_over(populated_data_dir, cli):
    with (
        serve_channels({"five": create_long_advert_channel()}) as [source],
        open_private_store(populated_data_dir) as store,
        DaemonProcess(populated_data_dir) as first,
        DaemonProcess(populated_data_dir) as second,
    ):
        first.wait_until_ready(), second.wait_until_ready()
        assert cli("sources", "add", source).returncode == 0
        [start] = first.wait_until(lambda: first.get_events("start") + second.get_events("start"))
        if second.records:
            first, second = second, first
        assert second.get_metric("source_standby", source="five") == 1
        assert second.get_metric("source_up") is None
        first.stop_and_verify()
        [end] = first.get_events("end")
        assert end["id"] == start["id"]

        second.wait_until(lambda: store.log.get_entry(end["id"]).airing.coverage > end["coverage"])
        second.stop_and_verify()
        assert (store.log.count_entries(), store.log.list_open_sources()) == (1, [])
        assert {(record["event"], record["id"]) for record in second.records} == {
            ("correction", end["id"])
        }


def test_children_close_airings_and_exit_when_daemon_is_killed(populated_data_dir):
    with (
        serve_channels({"five": create_long_advert_channel()}) as [source],
        DaemonProcess(populated_data_dir, source) as daemon,
    ):
        daemon.wait_until(lambda: daemon.get_events("start"))
        assert len(daemon.get_descendants()) > 5
        daemon.process.kill()
        wait_until(lambda: not daemon.get_descendants(), lambda: repr(daemon.get_descendants()))
    with open_private_store(populated_data_dir) as store:
        assert [entry.airing.event for entry in store.log.iter_entries()] == ["end"]


def test_changing_sources_does_not_restart_other_sources(data_dir, tmp_path, cli):
    channels = {name: create_short_advert_channel() for name in ("a", "b", "c")}
    config = tmp_path / "vcdstream.toml"

    def reload_config(text, expected_log):
        count_before = daemon.log.count(expected_log)
        config.write_text(text)
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_until(lambda: daemon.log.count(expected_log) > count_before)

    with serve_channels(channels) as (a, b, c):
        config.write_text(f'sources = ["{a}"]')
        with DaemonProcess(data_dir, "--config", config) as daemon:
            daemon.wait_until(lambda: daemon.get_metric("source_up"))
            assert "The library is empty" in daemon.log
            reload_config(f'sources = ["{a}", "{b}"]', "read again")
            daemon.wait_until(lambda: daemon.get_metric("source_up") == 2)
            reload_config(f'suorces = ["{a}"]', "did you mean sources?")
            assert cli("sources", "add", c).returncode == 0
            daemon.wait_until(lambda: daemon.get_metric("source_up") == 3)
            reload_config(
                f'sources = ["{a}"]\nsettle_seconds = 9\nday_start = 6', "next start: day_start"
            )
            daemon.wait_until(lambda: not daemon.find_processes("vcdstream: source b"))
            daemon.wait_until(lambda: daemon.get_metric("source_up", source="b") is None)
            daemon.stop_and_verify()
    assert [channel.connection_count for channel in channels.values()] == [1, 1, 1]


def test_readiness_follows_workers_and_redis(data_dir, redis_url, store):
    def get_readiness_text():
        return daemon.http_get("/readyz").text.strip()

    with DaemonProcess(data_dir, "--workers", 0, "--redis-url", redis_url) as daemon:
        daemon.wait_until(lambda: get_readiness_text() == "no search worker is ready")
        assert "set appendonly to yes" in daemon.log
        with DaemonProcess(data_dir, "--redis-url", redis_url, command="worker") as worker:
            daemon.wait_until_ready()
            store.redis.config_set("maxmemory", 1)
            try:
                daemon.wait_until(lambda: "the store's Redis failed" in get_readiness_text())
                assert daemon.get_metric("redis_up", role="store") == 0
                assert daemon.http_get("/healthz").is_success
            finally:
                store.redis.config_set("maxmemory", 0)
            daemon.wait_until_ready()
            worker.wait_until_ready().stop_and_verify()
        daemon.wait_until(lambda: get_readiness_text() == "no search worker is ready")
        daemon.stop_and_verify()


def test_run_waits_for_unreachable_redis_but_exits_on_wrong_password(data_dir, tmp_path, cli):
    path = tmp_path / "redis"
    command = [
        require_program("redis-server"),
        "--port",
        "0",
        "--unixsocket",
        "redis",
        "--save",
        "",
    ]
    with DaemonProcess(data_dir, "--workers", 0, "--redis-url", f"unix://:right@{path}") as daemon:
        daemon.wait_until(lambda: "Waiting for Redis" in daemon.log)
        assert [daemon.http_get(check).status_code for check in ("/healthz", "/readyz")] == [
            200,
            503,
        ]
        assert daemon.get_metric("redis_up") == 0
        with run_in_background(
            [*command, "--requirepass", "right", "--appendonly", "yes"], cwd=tmp_path
        ):
            daemon.wait_until(lambda: "Nothing to watch" in daemon.log)
            daemon.wait_until(lambda: daemon.get_metric("redis_up") == 2)
            assert "give --queue-url a second server" in daemon.log
            daemon.stop_and_verify()
            rejected_worker = cli("worker", "--redis-url", f"unix://:wrong@{path}")
    assert rejected_worker.returncode == 1
    assert "invalid username-password pair" in rejected_worker.stderr


def test_a_real_prometheus_scrapes_the_daemon(data_dir, tmp_path):
    prometheus = require_program("prometheus")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = "{}:{}".format(*probe.getsockname())

    def query_prometheus(expression):
        try:
            response = httpx.get(
                f"http://{address}/api/v1/query", params={"query": expression}, trust_env=False
            )
        except httpx.TransportError:
            return None
        return response.is_success and response.json()["data"]["result"]

    with (
        serve_channels({"five": create_short_advert_channel()}) as [source],
        DaemonProcess(data_dir, source) as daemon,
    ):
        (tmp_path / "prometheus.yml").write_text(
            "scrape_configs: [{job_name: vcdstream, scrape_interval: 1s, static_configs: "
            f"[{{targets: ['{daemon.url.removeprefix('http://')}']}}]}}]"
        )
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]
        command = [prometheus, *options, f"--web.listen-address={address}"]
        with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as server:
            try:
                [sample] = daemon.wait_until(
                    lambda: query_prometheus("vcdstream_media_seconds_total > 0")
                )
            finally:
                server.kill()
        assert sample["metric"]["source"] == "five"
        run_program("promtool", "check", "metrics", input=daemon.http_get("/metrics").text)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--listen", "nowhere"], "HOST:PORT"),
        (["--listen", "{busy}"], "address already in use"),
        (["--references", "{here}/none"], "is not a directory"),
        (["--watch", "{here}", "--recorder", "five={here}/five"], "overlap"),
    ],
)
def test_startup_error_prints_one_line(cli, tmp_path, arguments, message):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        names = {"busy": "{}:{}".format(*occupied_socket.getsockname()), "here": tmp_path}
        result = cli(
            "run", "--listen", "off", *(argument.format(**names) for argument in arguments)
        )
    assert result.returncode == 1
    assert message in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
