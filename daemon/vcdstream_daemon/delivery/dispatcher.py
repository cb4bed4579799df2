"""Delivers to one receiver: acquires its lock, sends due records, and acknowledges successes."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import tzinfo
from hashlib import sha256
from typing import Any

from redis import RedisError

from vcdstream.store import Store
from vcdstream_daemon.delivery.messages import is_notifiable
from vcdstream_daemon.delivery.notifier import NotificationSender
from vcdstream_daemon.delivery.outbox import WebhookOutbox
from vcdstream_daemon.delivery.schedule import DeliverySchedule, PendingDelivery
from vcdstream_daemon.delivery.sender import REQUEST_TIMEOUT_SECONDS, WebhookSender
from vcdstream_daemon.settings.delivery import NotificationReceiver, ReceiverFilter, WebhookReceiver

log = logging.getLogger(__name__)

LOCK_TIMEOUT_SECONDS = REQUEST_TIMEOUT_SECONDS + 4
"""The lock is renewed before each attempt, so it cannot expire during one."""
POLL_INTERVAL_SECONDS = 0.5

Sender = WebhookSender | NotificationSender


class WebhookDispatcher:
    def __init__(
        self,
        receiver: WebhookReceiver | NotificationReceiver,
        store: Store,
        signing_keys: list[bytes],
        count_outcome: Callable[[str], None],
        record_filter: ReceiverFilter | None = None,
        zone: tzinfo | None = None,
    ) -> None:
        """`count_outcome` is called with "delivered" or "failed" after each attempt.

        `zone` is that of the times in a notification.
        """
        self._record_filter = record_filter or ReceiverFilter()
        self._zone = zone
        self._receiver = receiver
        self._signing_keys = signing_keys
        self._count_outcome = count_outcome
        self._outbox = WebhookOutbox(store, receiver.name)
        self._lock = store.volatile.lock(
            self._outbox.lock_key, timeout=LOCK_TIMEOUT_SECONDS, blocking=False, thread_local=False
        )
        self._logged_failure = ""

    def run(self, stop_event: threading.Event) -> None:
        """Deliver until `stop_event` is set and nothing is due, whenever the lock is held."""
        with closing(self._create_sender()) as sender:
            while True:
                is_stopping = stop_event.is_set()
                try:
                    if self._lock.owned() or self._lock.acquire():
                        self._deliver_records(sender, stop_event)
                        break
                except RedisError as error:
                    self._log_failure(f"Redis: {error}")
                if is_stopping:
                    break
                stop_event.wait(POLL_INTERVAL_SECONDS)
        with suppress(RedisError):
            self._lock.release()

    def _create_sender(self) -> Sender:
        if isinstance(self._receiver, NotificationReceiver):
            return NotificationSender(self._receiver, self._zone, self._lock.reacquire)
        return WebhookSender(self._receiver.url)

    def _accepts_record(self, record: dict[str, Any]) -> bool:
        is_webhook = isinstance(self._receiver, WebhookReceiver)
        return (is_webhook or is_notifiable(record)) and self._record_filter.accepts_record(record)

    def _deliver_records(self, sender: Sender, stop_event: threading.Event) -> None:
        self._outbox.create_group()
        schedule = DeliverySchedule(self._outbox.load_backoffs())
        last_entry_id, is_idle = "0", False
        if self._outbox.is_disabled() and not self._outbox.is_disabled(self._receiver.url):
            self._outbox.enable_delivery()
        while True:
            is_stopping = stop_event.is_set()
            new_deliveries = self._outbox.read_pending(
                last_entry_id,
                block_seconds=POLL_INTERVAL_SECONDS if is_idle and not is_stopping else 0,
                accepts_record=self._accepts_record,
            )
            for new_delivery in new_deliveries:
                schedule.add_delivery(new_delivery)
                last_entry_id = new_delivery.entry_id
            self._lock.reacquire()
            delivery = schedule.get_due_delivery(time.time())
            if delivery and self._outbox.is_disabled():
                delivery = None
            if delivery:
                self._attempt_delivery(sender, schedule, delivery)
            is_idle = not delivery and not new_deliveries
            if is_idle and is_stopping:
                return

    def _attempt_delivery(
        self, sender: Sender, schedule: DeliverySchedule, delivery: PendingDelivery
    ) -> None:
        body = self._outbox.get_body(delivery)
        if body is None:
            log.warning(
                "webhook %s: record %s was deleted before delivery",
                self._receiver.name,
                delivery.entry_id,
            )
        elif failure := sender.send_record(
            _get_message_id(delivery, body), body, self._signing_keys
        ):
            self._count_outcome("failed")
            if failure.is_gone:
                self._outbox.disable_delivery(self._receiver.url, failure.reason)
                log.warning("%s", self._outbox.describe_disabled_state())
                return
            self._log_failure(failure.reason)
            backoffs = schedule.mark_failed(
                time.time(), failure.is_unavailable, failure.retry_after_seconds
            )
            self._outbox.save_backoffs(backoffs, failure.reason)
            return
        else:
            self._count_outcome("delivered")
            if self._logged_failure:
                log.info("webhook %s: delivering again", self._receiver.name)
                self._logged_failure = ""
        self._outbox.acknowledge_delivery(delivery)
        schedule.mark_delivered()

    def _log_failure(self, reason: str) -> None:
        if reason != self._logged_failure:
            log.warning("webhook %s: %s; will try again", self._receiver.name, reason)
        self._logged_failure = reason


def _get_message_id(delivery: PendingDelivery, body: bytes) -> str:
    """Return an id that is unique to the record, and the same for every attempt."""
    return "msg_" + sha256(delivery.entry_id.encode() + body).hexdigest()[:32]
