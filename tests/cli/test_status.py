"""`status`, and behaviour that all commands share."""

import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from tests.factories import make_airing, make_reference
from vcdstream.model.records import Span
from vcdstream.store import Store
from vcdstream.store.live_status import SourceStatus
from vcdstream_daemon.cli.formatters import print_record
from vcdstream_daemon.cli.status_warnings import find_warnings
from vcdstream_daemon.delivery.outbox import WebhookOutbox
from vcdstream_daemon.runtime.private_redis import open_redis_servers
from vcdstream_daemon.settings import load_settings


@pytest.fixture
def durable_store(data_dir):
    """The private store of `data_dir`, with one reference."""
    with (
        open_redis_servers(load_settings(data_dir=data_dir)) as servers,
        closing(Store(servers.store_url, servers.queue_url)) as store,
    ):
        store.shelf.put_reference(make_reference("advert"), {}, None)
        yield store


def test_status_shows_sources_in_the_configured_zone_and_exits_with_its_warnings(
    cli, durable_store
):
    store, now = durable_store, time.time()
    store.record_backup_time(now)
    assert cli("status").returncode == 0
    store.log.write_results("old", [make_airing(now - 900)], [Span(now - 3600, now - 600)], run="r")
    store.log.write_results("taped", [], [Span(now - 90, now - 30)], run="r", found_by="file")
    store.live.publish_statuses(SourceStatus("one", "up", conditions=("black",)))
    store.live.publish_announcement("folder /srv/In\nforged", "unreadable", needs_attention=True)
    (status,) = cli("status", "--json").records
    assert [(s["name"], s["state"], s["searched_seconds_last_day"]) for s in status["sources"]] == [
        ("old", "not running", 3000),
        ("one", "up", 0),
        ("taped", "recorded", 60),
    ]
    assert status["store"]["last_backup_at"].startswith(f"{datetime.fromtimestamp(now, UTC):%F}")
    result = cli("status", env={"VCDSTREAM_TIMEZONE": "Asia/Tokyo"})
    assert (result.returncode, result.stdout.count(" JST")) == (1, 3)
    assert result.stdout.splitlines()[-2:] == [
        "warning: source one is black",
        "warning: folder /srv/In\\x0aforged: unreadable",
    ]


def test_each_problem_gets_a_warning(durable_store, data_dir):
    def get_warnings(*statuses):
        sources = [status.to_dict() for status in statuses]
        return find_warnings(settings, durable_store, sources, {})

    settings = load_settings(data_dir=data_dir, sources=["tv=https://example.org/live.m3u8"])
    assert get_warnings() == ["no monitor is running"]
    durable_store.live.publish_monitor_heartbeat()
    durable_store.record_backup_time(time.time() - 9 * 86400)
    old_reference = make_reference("old", has_detail=False, detail_error="old.mp4 is missing")
    durable_store.shelf.put_reference(old_reference, {}, None)
    outbox = WebhookOutbox(durable_store, "billing")
    outbox.create_group()
    outbox.disable_delivery("https://example.org/hook", "HTTP 410 Gone")
    durable_store.redis.config_set("maxmemory", 1)
    assert get_warnings(
        SourceStatus("a", "down", detail="refused"),
        SourceStatus("b", "up", lag=30, extra={"clock": "its dates are an hour off"}),
        SourceStatus("c", "up", lag=1),
    ) == [
        "Redis has reached its maxmemory: raise it, or remove references",
        "the last backup is 9 d 0 h old",
        "airings of old cannot be checked for differences, or found at another pitch or tempo: "
        "old.mp4 is missing; "
        "add its original file again",
        "source tv is not being watched",
        "no search worker is running",
        "source a is down: refused",
        "the search is 30.0 s behind source b",
        "source b: its dates are an hour off",
        outbox.describe_disabled_state(),
    ]


@pytest.mark.parametrize("command", ["status", "list", "alerts", "backup"])
def test_reading_command_creates_no_store(cli, data_dir, tmp_path, command):
    result = cli(command, *[tmp_path / "nightly.backup"] * (command == "backup"))
    assert (result.returncode, result.stdout, list(tmp_path.iterdir())) == (1, "", [])
    assert result.stderr.startswith(f"error: there is no store in {data_dir}")


def test_name_with_a_newline_is_printed_on_one_line(capsys):
    record = {"event": "file", "path": "a.mp4  clean\nb.mp4", "outcome": "clean", "seconds": 1}
    record |= {"airings": 0, "reason": ""}
    print_record(record, None, as_json=False)
    assert capsys.readouterr().out.count("\n") == 1
