import json
import socket
import threading
from contextlib import contextmanager

import pytest

from tests.delivery.webhook_server import WebhookServer
from vcdstream.store.keys import EVENTS_KEY
from vcdstream_daemon.delivery.dispatcher import WebhookDispatcher
from vcdstream_daemon.delivery.outbox import WebhookOutbox
from vcdstream_daemon.settings.delivery import WebhookReceiver


@pytest.fixture
def server():
    with WebhookServer() as server:
        yield server


@contextmanager
def run_dispatcher(store, url, name="billing"):
    stop_event, outcomes = threading.Event(), []
    WebhookOutbox(store, name).create_group()
    dispatcher = WebhookDispatcher(WebhookReceiver(name, url), store, [b"key"], outcomes.append)
    thread = threading.Thread(target=dispatcher.run, args=[stop_event])
    thread.start()
    try:
        yield outcomes
    finally:
        stop_event.set()
        thread.join()


def write_events(store, *events):
    """Append a record for each of `events`, an id and an event type such as "a start"."""
    records = [dict(zip(("id", "event"), event.split(), strict=True)) for event in events]
    for record in records:
        store.redis.xadd(EVENTS_KEY, {"record": json.dumps(record)})
    return records


def test_new_receiver_gets_only_later_records(store, server):
    write_events(store, "old end")
    with run_dispatcher(store, server.url) as outcomes:
        records = write_events(store, "a start", "b start", "a end")
    assert server.wait_for_accepted(3) == records
    assert outcomes == ["delivered"] * 3
    assert WebhookOutbox(store, "billing").get_backlog().records == 0


def test_records_written_without_a_dispatcher_are_sent_later(store, server):
    WebhookOutbox(store, "billing").create_group()
    records = write_events(store, *(f"{index} end" for index in range(30)))
    assert WebhookOutbox(store, "billing").get_backlog().records == 30
    with run_dispatcher(store, server.url):
        assert server.wait_for_accepted(30) == records


def test_retry_keeps_its_message_id_and_backoff_across_a_restart(store, server):
    server.choose_status, server.reply_headers = lambda _: 503, {"retry-after": "3"}
    with run_dispatcher(store, server.url):
        records = write_events(store, "a start", "a end")
        first = server.wait_for_request()
    backlog = WebhookOutbox(store, "billing").get_backlog()
    assert (backlog.records, backlog.error) == (2, "HTTP 503 Service Unavailable")
    server.choose_status = lambda _: 200
    with run_dispatcher(store, server.url):
        retry, last = server.wait_for_request(), server.wait_for_request()
    assert retry.time - first.time >= 3
    assert [retry.record, last.record] == records
    assert first.headers["webhook-id"] == retry.headers["webhook-id"] != last.headers["webhook-id"]


@pytest.mark.parametrize("remedy", ["resume", "new URL"])
def test_gone_receiver_gets_no_request_until_it_is_enabled(store, server, remedy):
    outbox = WebhookOutbox(store, "billing")
    server.choose_status = lambda _: 410
    with run_dispatcher(store, server.url):
        records = write_events(store, "a start", "b start", "a end")
    server.choose_status = lambda _: 200
    with run_dispatcher(store, server.url):
        pass
    assert server.requests.qsize() == 1
    assert (outbox.is_disabled(), outbox.get_backlog().records) == (True, 3)
    if remedy == "resume":
        outbox.enable_delivery()
    with run_dispatcher(store, server.url + "/new" * (remedy == "new URL")):
        assert server.wait_for_accepted(3) == records


def test_rejected_record_does_not_block_other_airings(store, server):
    server.choose_status = lambda record: 400 if record == {"id": "a", "event": "start"} else 200
    with run_dispatcher(store, server.url):
        records = write_events(store, "a start", "a end", "b start", "b end")
        assert server.wait_for_accepted(2) == records[2:]
        server.choose_status = lambda _: 200
        assert server.wait_for_accepted(2) == records[:2]


def test_unresponsive_receiver_does_not_block_others(store, server):
    with socket.create_server(("127.0.0.1", 0)) as silent_socket:
        url = f"http://127.0.0.1:{silent_socket.getsockname()[1]}/"
        with run_dispatcher(store, url, "silent") as outcomes, run_dispatcher(store, server.url):
            records = write_events(store, "a start", "a end")
            with silent_socket.accept()[0]:
                assert server.wait_for_accepted(2) == records
                assert outcomes == []
            silent_socket.close()
    assert WebhookOutbox(store, "silent").get_backlog().records == 2


def test_standby_dispatcher_takes_over_the_lock(store, server):
    first = run_dispatcher(store, server.url)
    first.__enter__()
    assert write_events(store, "a start") == server.wait_for_accepted(1)
    with run_dispatcher(store, server.url) as second:
        records = write_events(store, *(f"{index} end" for index in range(20)))
        assert server.wait_for_accepted(20) == records
        assert second == []
        first.__exit__(None, None, None)
        assert write_events(store, "a end") == server.wait_for_accepted(1)
    assert second == ["delivered"]
    assert server.requests.empty()


def test_pending_record_of_a_killed_dispatcher_is_sent(store, server):
    outbox = WebhookOutbox(store, "billing")
    outbox.create_group()
    records = write_events(store, "a start")
    store.volatile.lock(outbox.lock_key, timeout=0.5).acquire()
    assert len(outbox.read_pending("0")) == 1
    with run_dispatcher(store, server.url):
        assert server.wait_for_accepted(1) == records


def test_delivery_continues_after_losing_redis_connections_and_the_lock(store, server):
    with run_dispatcher(store, server.url):
        assert write_events(store, "a start") == server.wait_for_accepted(1)
        store.volatile.delete(WebhookOutbox(store, "billing").lock_key)
        store.redis.client_kill_filter(_type="normal", skipme=True)
        (end,) = write_events(store, "a end")
        assert end in (server.wait_for_request().record for _ in range(2))


def test_deleted_stream_entry_does_not_block_delivery(store, server):
    outbox = WebhookOutbox(store, "billing")
    outbox.create_group()
    records = write_events(store, "a start", "a end")
    store.redis.xdel(EVENTS_KEY, outbox.read_pending("0")[0].entry_id)
    with run_dispatcher(store, server.url):
        assert server.wait_for_accepted(1) == records[1:]
    assert outbox.get_backlog().records == 0


def test_verdict_with_a_non_utf8_path_is_retried_after_a_restart(store, server):
    verdict = {"event": "file", "path": "/inbox/caf\udce9.mp4"}
    server.choose_status = lambda _: 500
    with run_dispatcher(store, server.url):
        store.events.append_once(verdict, idempotency_key="verdict")
        server.wait_for_request()
    server.choose_status = lambda _: 200
    with run_dispatcher(store, server.url):
        assert server.wait_for_accepted(1) == [verdict]
