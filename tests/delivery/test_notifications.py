import logging
import threading
from contextlib import contextmanager

import pytest

from tests.app.harness import wait_until
from tests.delivery.smtp_server import SmtpServer
from tests.delivery.webhook_server import WebhookServer
from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.delivery.messages import is_notifiable
from vcdstream_daemon.delivery.outbox import WebhookOutbox
from vcdstream_daemon.delivery.service import deliver_webhooks
from vcdstream_daemon.delivery.subscriptions import subscribe_receivers, validate_receivers
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.settings import load_settings
from vcdstream_daemon.settings.delivery import ReceiverFilter

OUTAGE = {
    "event": "source",
    "source": "tv",
    "state": "down",
    "down_at": "2027-07-01T17:00:00.000Z",
    "cause": "connection refused",
}


def make_booking_event(status="missed", advertiser="Acme", **overrides):
    return {
        "event": "booking",
        "id": f"{advertiser} {status}",
        "schedule": "july",
        "source": "tv",
        "reference": f"{advertiser}30",
        "slot_start": "2027-07-01T17:00:00.000Z",
        "slot_end": "2027-07-01T18:00:00.000Z",
        "status": status,
        "previous_status": None,
        "note": "only a <b>fragment</b> was seen",
        "airing": None,
        "historical": False,
        "metadata": {"Advertiser": advertiser},
    } | overrides


@contextmanager
def run_delivery(store, records, **values):
    settings = load_settings(redis_url=store.url, timezone="Europe/London", **values)
    subscribe_receivers(settings, store)
    for record in records:
        store.events.queue_event(store.redis, record)
    context = ProcessContext()
    thread = threading.Thread(target=deliver_webhooks, args=[settings, context])
    thread.start()
    try:
        yield
    finally:
        context.stop_event.set()
        thread.join()


def wait_for_empty_backlog(store, *names):
    wait_until(lambda: not any(WebhookOutbox(store, name).get_backlog().records for name in names))


def test_each_receiver_gets_only_the_records_of_its_filter(store):
    records = [
        make_booking_event(),
        make_booking_event("aired"),
        make_booking_event(advertiser="Bolt"),
        OUTAGE,
    ]
    with SmtpServer() as smtp, WebhookServer() as hook:
        receivers = {"notifications": [f"mail={smtp.url}"], "webhooks": [f"acme={hook.url}"]}
        filters = {"acme": {"metadata": {"advertiser": "acme"}}}
        with run_delivery(store, records, receiver_filters=filters, **receivers):
            wait_for_empty_backlog(store, "mail", "acme")
    assert [request.record for request in hook.requests.queue] == records[:2]
    assert smtp.subjects == ["Missed: Acme30 on tv", "Missed: Bolt30 on tv", "Down: tv"]
    text = smtp.messages[0].get_body(["plain"]).get_content()
    assert "booked for 2027-07-01 18:00:00 BST to 19:00:00 BST: missed" in text
    assert "only a <b>fragment</b> was seen" in text


def test_failed_message_is_sent_after_a_restart_and_its_url_is_not_disclosed(store, caplog):
    caplog.set_level(logging.DEBUG)
    with WebhookServer(lambda _: 503) as chat:
        notifications = [f"chat=mmost://127.0.0.1:{chat.server_port}/secrettoken"]
        with run_delivery(store, [OUTAGE], notifications=notifications):
            error = wait_until(lambda: WebhookOutbox(store, "chat").get_backlog().error)
        chat.choose_status = lambda _: 200
        with run_delivery(store, [], notifications=notifications):
            wait_for_empty_backlog(store, "chat")
    [request] = [request for request in chat.requests.queue if request.status == 200]
    assert "down since 2027-07-01 18:00:00 BST: connection refused" in request.record["text"]
    assert "503" in error
    assert "secrettoken" not in error + caplog.text


@pytest.mark.parametrize(
    ("status", "overrides", "expected"),
    [
        ("aired short", {}, True),
        ("aired altered", {}, True),
        ("not monitored", {}, False),
        ("missed", {"historical": True}, False),
        ("missed", {"previous_status": "not monitored"}, True),
        ("aired", {"previous_status": "not monitored"}, False),
        ("aired", {"previous_status": "missed"}, True),
        ("aired short", {"previous_status": "aired short"}, False),
        ("removed", {"previous_status": "missed"}, False),
    ],
)
def test_only_a_fault_or_its_retraction_is_notified(status, overrides, expected):
    assert is_notifiable(make_booking_event(status, **overrides)) == expected


def test_metadata_filter_passes_a_record_without_metadata_only_if_its_event_is_named():
    metadata = {"advertiser": ["Acme", "Core"]}
    assert not ReceiverFilter(metadata=metadata).accepts_record(OUTAGE)
    named = ReceiverFilter(metadata=metadata, events=["source", "file"])
    assert named.accepts_record(OUTAGE)
    assert not named.accepts_record(make_booking_event())
    matches = [{"metadata": {"advertiser": name}} for name in ("Acme", "Bolt")]
    assert named.accepts_record({"event": "file", "matches": matches[:1]})
    assert not named.accepts_record({"event": "file", "matches": matches})


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"notifications": ["secrettoken"]}, "is an Apprise URL"),
        ({"notifications": ["nosuchscheme://secrettoken"]}, "Apprise does not accept"),
        ({"webhooks": ["a=http://127.0.0.1/secrettoken"]}, "both named a"),
        ({"receiver_filters": {"b": {}}}, "no webhook or notification is named b"),
        ({"receiver_filters": {"a": {"events": ["missed"]}}}, "'booking'"),
        ({"receiver_filters": {"a": {"events": ["end"]}}}, "only the events booking and source"),
        ({"receiver_filters": {"a": {"advertiser": "Acme"}}}, "unknown setting"),
    ],
)
def test_invalid_receiver_is_rejected_without_its_url(values, expected, caplog):
    defaults = {"notifications": ["a=mmost://127.0.0.1/secrettoken"]}
    with pytest.raises(VcdstreamError, match=expected) as raised:
        validate_receivers(load_settings(**defaults | values))
    assert "secrettoken" not in str(raised.value) + caplog.text
