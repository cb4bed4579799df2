"""`vcdstream run` on a Redis like a managed one, and with a reader of its output that stalls."""

import json
import os
import re
import signal
import socket
from contextlib import suppress
from pathlib import Path

import pytest
from redis import Redis

from tests.app.harness import TIMEOUT_SECONDS, DaemonProcess, wait_until
from tests.factories import make_reference
from tests.store.failover import open_failover_address
from vcdstream.store import Store
from vcdstream_daemon.metrics import health_probe

OPERATIONS_PAGE = (Path(__file__).parents[2] / "docs/operations.md").read_text()
DOCUMENTED_ACL = re.search(r"ACL SETUSER .*", OPERATIONS_PAGE)[0].split()


@pytest.fixture
def address(tmp_path_factory):
    with open_failover_address(tmp_path_factory.mktemp("primary")) as address:
        yield address


def test_run_follows_a_failover_as_the_documented_user(address, redis_url, data_dir, cli):
    for url in (address.url, redis_url):
        with Redis.from_url(url) as client:
            client.execute_command(*DOCUMENTED_ACL)
    url = address.url.replace("//", "//vcdstream:PASSWORD@")
    with DaemonProcess(data_dir, "--redis-url", url, "--log-format", "json") as daemon:
        daemon.wait_until_ready().wait_for_child("service evidence")
        (status,) = cli("status", "--json", "--redis-url", url).records
        assert status["library"]["references"] == 0
        address.demote_primary()
        daemon.wait_until(lambda: daemon.get_metric("redis_up") == 0)
        address.switch_to(redis_url)
        daemon.wait_until_ready()
        assert daemon.get_metric("process_restarts_total", role="worker") == 0
        daemon.stop_and_verify()
    assert data_dir.is_dir()
    messages = [json.loads(line)["message"] for line in daemon.log.splitlines()]
    assert not [text for text in messages if re.search("NOPERM|permission|No such file", text)]
    assert any("read-only replica" in text for text in messages)


def test_documented_user_can_back_up_and_remove_at_maxmemory(address, cli, tmp_path):
    store = Store(address.url)
    store.shelf.put_reference(make_reference("advert"), {"proxy/0": b"x"}, None)
    store.redis.execute_command(*DOCUMENTED_ACL)
    store.redis.config_set("maxmemory", 1)
    url = address.url.replace("//", "//vcdstream:PASSWORD@")
    for arguments in (["backup", tmp_path / "store.backup"], ["remove", "advert"]):
        result = cli(*arguments, "--redis-url", url)
        assert result.returncode == 0, result.stderr
    assert store.shelf.count_references() == 0
    store.close()


def test_health_check_fails_while_only_a_replica_is_reached(
    address, redis_url, tmp_path, monkeypatch
):
    monkeypatch.setattr(health_probe, "MAX_READ_ONLY_SECONDS", -1)
    store = Store(address.url)
    probe = health_probe.HealthProbe(store, tmp_path)
    address.demote_primary()
    probe.poll_health()
    assert "the store's Redis is a read-only replica" in probe.get_failover_problems()
    address.switch_to(redis_url)
    for _ in range(2):  # The first poll still has a connection to the replica.
        probe.poll_health()
    assert probe.get_failover_problems() == []
    store.close()


def test_sigterm_stops_run_while_nothing_reads_its_output(cli, store, redis_url):
    read_descriptor, write_descriptor = os.pipe()
    os.set_blocking(write_descriptor, False)
    with suppress(BlockingIOError):
        while True:
            os.write(write_descriptor, b"x" * 512)
    os.set_blocking(write_descriptor, True)
    with (
        os.fdopen(read_descriptor),
        os.fdopen(write_descriptor, "w") as pipe,
        socket.socket() as unused,
    ):
        unused.bind(("127.0.0.1", 0))
        source = f"tv=http://127.0.0.1:{unused.getsockname()[1]}/"
        options = "--redis-url", redis_url, "--listen", "off", "--workers", "0"
        process = cli.start("run", *options, source, stdout=pipe, stderr=pipe)
        wait_until(store.live.list_statuses)
        store.events.append_once({"event": "note", "source": "tv"}, "note")
        process.send_signal(signal.SIGTERM)
        assert process.wait(TIMEOUT_SECONDS) == 0
