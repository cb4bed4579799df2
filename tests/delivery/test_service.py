import json
import threading

from standardwebhooks import Webhook

from tests.delivery.test_dispatcher import write_events
from tests.delivery.webhook_server import WebhookServer
from vcdstream_daemon.delivery.outbox import WebhookOutbox, list_outboxes
from vcdstream_daemon.delivery.service import deliver_webhooks
from vcdstream_daemon.delivery.subscriptions import subscribe_receivers
from vcdstream_daemon.runtime.process_context import ProcessContext, make_series_key
from vcdstream_daemon.settings import load_settings


def test_subscribing_an_existing_receiver_needs_no_write(store):
    settings = load_settings(webhooks=["billing=https://example.org/hook"])
    subscribe_receivers(settings, store)
    store.redis.config_set("maxmemory", 1)
    try:
        subscribe_receivers(settings, store)
    finally:
        store.redis.config_set("maxmemory", 0)
    assert [outbox.name for outbox in list_outboxes(store)] == ["billing"]


def test_records_are_signed_with_the_secret_that_the_command_prints(cli, store, redis_url, caplog):
    WebhookOutbox(store, "retired").create_group()
    process_context = ProcessContext()
    with WebhookServer() as server:
        settings = load_settings(redis_url=redis_url, webhooks=[f"billing={server.url}"])
        subscribe_receivers(settings, store)
        (record,) = write_events(store, "a end")
        service = threading.Thread(target=deliver_webhooks, args=[settings, process_context])
        service.start()
        try:
            request = server.wait_for_request()
        finally:
            process_context.stop_event.set()
            service.join()
    secret = cli("webhooks", "secret", "billing", "--redis-url", redis_url).stdout.strip()
    assert Webhook(secret).verify(request.body, request.headers) == record
    assert (
        "name one of billing, retired" in cli("webhooks", "secret", "--redis-url", redis_url).stderr
    )
    delivered = make_series_key(
        "webhook_deliveries_total", {"receiver": "billing", "outcome": "delivered"}
    )
    assert process_context.take_metrics_batch().counts[delivered] == 1
    assert "webhook retired is not configured, but records are kept for it" in caplog.text


def test_receiver_backlog_is_listed_until_removed(cli, store, redis_url):
    def run_webhooks_command(*arguments):
        return cli("webhooks", *arguments, "--redis-url", redis_url)

    WebhookOutbox(store, "billing").create_group()
    write_events(store, "a start", "a end")
    listed = json.loads(run_webhooks_command("list", "--json").stdout)
    assert (listed["name"], listed["records"], listed["served"]) == ("billing", 2, False)
    assert run_webhooks_command("remove", "billing").returncode == 0
    repeated_removal = run_webhooks_command("remove", "billing")
    assert repeated_removal.returncode == 1
    assert "no webhook is named billing" in repeated_removal.stderr
