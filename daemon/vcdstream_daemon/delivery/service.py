"""The daemon's delivery process: one thread for each receiver, so that none blocks another."""

import logging
import threading
import time
from contextlib import closing, suppress
from functools import partial

from redis import RedisError

from vcdstream.store import Store
from vcdstream.util.clock import find_zone
from vcdstream_daemon.delivery.dispatcher import WebhookDispatcher
from vcdstream_daemon.delivery.outbox import WebhookOutbox, list_outboxes
from vcdstream_daemon.delivery.subscriptions import get_signing_secret
from vcdstream_daemon.runtime.connections import open_store
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.settings import Settings
from vcdstream_daemon.settings.webhook_secrets import parse_secrets

log = logging.getLogger(__name__)

DRAIN_TIMEOUT_SECONDS = 3.0
METRICS_INTERVAL_SECONDS = 2.0


def deliver_webhooks(settings: Settings, process_context: ProcessContext) -> None:
    with closing(open_store(settings)) as store:
        secrets = {
            name: get_signing_secret(settings, store, name) for name, _ in settings.receivers
        }
        _warn_of_shared_secrets(secrets)
        _warn_of_unconfigured_backlogs(settings, store)
        threads = []
        for receiver in settings.all_receivers:
            dispatcher = WebhookDispatcher(
                receiver,
                store,
                parse_secrets(secrets[receiver.name]) if receiver.name in secrets else [],
                partial(_count_deliveries, process_context, receiver.name),
                settings.get_receiver_filter(receiver.name),
                find_zone(settings.timezone),
            )
            threads.append(
                threading.Thread(
                    target=dispatcher.run, args=[process_context.stop_event], daemon=True
                )
            )
            threads[-1].start()
            for outcome in ("delivered", "failed"):
                _count_deliveries(process_context, receiver.name, outcome, 0)
        # Only a bug ends a thread early. The supervisor restarts the process after it returns.
        while not process_context.stop_event.is_set() and all(
            thread.is_alive() for thread in threads
        ):
            for receiver in settings.all_receivers:
                with suppress(RedisError):
                    _report_backlog(process_context, WebhookOutbox(store, receiver.name))
            process_context.stop_event.wait(METRICS_INTERVAL_SECONDS)
        deadline = time.monotonic() + DRAIN_TIMEOUT_SECONDS
        for thread in threads:
            thread.join(deadline - time.monotonic())


def _count_deliveries(
    process_context: ProcessContext, name: str, outcome: str, amount: int = 1
) -> None:
    process_context.increment_counter(
        "webhook_deliveries_total", amount, receiver=name, outcome=outcome
    )


def _report_backlog(process_context: ProcessContext, outbox: WebhookOutbox) -> None:
    backlog = outbox.get_backlog()
    process_context.set_gauge("webhook_backlog", backlog.records, receiver=outbox.name)
    process_context.set_gauge("webhook_backlog_age_seconds", backlog.age, receiver=outbox.name)


def _warn_of_shared_secrets(secrets: dict[str, str]) -> None:
    values = list(secrets.values())
    if names := [name for name, secret in secrets.items() if values.count(secret) > 1]:
        log.warning(
            "webhooks %s share a secret, so each can forge records to the others: "
            "give each its own in webhook_secrets",
            ", ".join(names),
        )


def _warn_of_unconfigured_backlogs(settings: Settings, store: Store) -> None:
    """Log orphaned backlogs, such as that of an unnamed receiver whose URL has changed."""
    configured_names = {receiver.name for receiver in settings.all_receivers}
    for outbox in list_outboxes(store):
        if (
            outbox.name not in configured_names
            and not outbox.is_served()
            and outbox.get_backlog().records
        ):
            log.warning(
                "webhook %(name)s is not configured, but records are kept for it: "
                "send them with --webhook %(name)s=URL, or `vcdstream webhooks remove %(name)s`",
                {"name": outbox.name},
            )
