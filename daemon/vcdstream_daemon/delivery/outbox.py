"""The undelivered records of each webhook receiver, in Redis.

A receiver is a consumer group on the event stream. A record is pending from the moment it is read
until the receiver has accepted it, so the group's pending entries are the backlog.
"""

import json
import time
from collections.abc import Callable
from hashlib import sha256
from typing import Any, NamedTuple

from redis import ResponseError

from vcdstream.store import Store
from vcdstream.store.connection import decode_text
from vcdstream.store.keys import (
    EVENTS_KEY,
    get_webhook_delays_key,
    get_webhook_error_key,
    get_webhook_lock_key,
)
from vcdstream.store.webhook_keys import get_webhook_disabled_key
from vcdstream_daemon.delivery.schedule import RECEIVER_SUBJECT, DeliveryBackoff, PendingDelivery

_GROUP_PREFIX = "webhook:"
_CONSUMER_NAME = "courier"
"""Shared by all dispatchers, so that each new holder of the lock inherits the pending entries."""
_ENTRIES_PER_READ = 1000


class WebhookBacklog(NamedTuple):
    """The field names are keys in the output of `webhooks list --json`."""

    records: int
    age: float
    """Seconds since the oldest record was written."""
    error: str
    """The reason of the last failed attempt."""


class WebhookOutbox:
    def __init__(self, store: Store, name: str) -> None:
        self.name = name
        self.lock_key = get_webhook_lock_key(name)
        self._redis = store.redis
        self._volatile = store.volatile
        self._group_name = _GROUP_PREFIX + name
        self._backoffs_key = get_webhook_delays_key(name)
        self._error_key = get_webhook_error_key(name)
        self._disabled_key = get_webhook_disabled_key(name)

    def create_group(self) -> None:
        """Retain new records for this receiver. An existing group keeps its position."""
        try:
            self._redis.xgroup_create(EVENTS_KEY, self._group_name, "$", mkstream=True)
        except ResponseError as error:
            if "BUSYGROUP" not in str(error):
                raise

    def delete_group(self) -> None:
        with self._redis.pipeline() as writes:
            writes.xgroup_destroy(EVENTS_KEY, self._group_name)
            writes.delete(self._backoffs_key, self._error_key, self._disabled_key)
            writes.execute()

    def disable_delivery(self, url: str, error: str) -> None:
        """Record that `url` accepts no more records. They are still retained."""
        self._redis.mset({self._disabled_key: _hash_url(url), self._error_key: error})

    def enable_delivery(self) -> None:
        self._redis.delete(self._disabled_key, self._error_key)

    def is_disabled(self, url: str | None = None) -> bool:
        """Return whether delivery was disabled by `url`, or by any URL if it is None."""
        url_hash = self._redis.get(self._disabled_key)
        return url_hash is not None and (url is None or url_hash == _hash_url(url))

    def describe_disabled_state(self) -> str:
        return (
            f"webhook {self.name} answered 410 Gone, so its records are kept but not sent: "
            f"change its URL, or use `vcdstream webhooks resume {self.name}` or `remove`"
        )

    def is_served(self) -> bool:
        """Return whether a dispatcher holds this receiver's lock."""
        return bool(self._volatile.exists(self.lock_key))

    def read_pending(
        self,
        after_entry_id: str,
        block_seconds: float = 0.0,
        accepts_record: Callable[[dict[str, Any]], bool] = lambda _: True,
    ) -> list[PendingDelivery]:
        """Return the undelivered records after `after_entry_id`.

        New entries are first made pending and then read as such, so a lost reply loses none.
        Those that `accepts_record` rejects are acknowledged.
        """
        self._read_group(">", block_ms=round(block_seconds * 1000) or None)
        deliveries, rejected_ids = [], []
        for entry_id, fields in self._read_group(after_entry_id):
            record = json.loads((fields or {}).get(b"record", "{}"))
            if not record or accepts_record(record):
                deliveries.append(PendingDelivery(entry_id.decode(), _get_subject(record)))
            else:
                rejected_ids.append(entry_id)
        if rejected_ids:
            self._redis.xack(EVENTS_KEY, self._group_name, *rejected_ids)
        return deliveries

    def get_body(self, delivery: PendingDelivery) -> bytes | None:
        """Return the record's JSON, or None if its entry was deleted from the stream."""
        entries = self._redis.xrange(EVENTS_KEY, delivery.entry_id, delivery.entry_id)
        return entries[0][1].get(b"record") if entries else None

    def acknowledge_delivery(self, delivery: PendingDelivery) -> None:
        with self._redis.pipeline() as writes:
            writes.xack(EVENTS_KEY, self._group_name, delivery.entry_id)
            writes.hdel(self._backoffs_key, delivery.subject, RECEIVER_SUBJECT).execute()

    def load_backoffs(self) -> dict[str, DeliveryBackoff]:
        encoded_backoffs = self._redis.hgetall(self._backoffs_key)
        return {
            decode_text(subject): DeliveryBackoff(*json.loads(backoff))
            for subject, backoff in encoded_backoffs.items()
        }

    def save_backoffs(self, backoffs: dict[str, DeliveryBackoff], error: str) -> None:
        encoded_backoffs = {subject: json.dumps(backoff) for subject, backoff in backoffs.items()}
        with self._redis.pipeline() as writes:
            writes.hset(self._backoffs_key, mapping=encoded_backoffs)
            writes.set(self._error_key, error).execute()

    def get_backlog(self) -> WebhookBacklog:
        """Return the backlog. It includes at most `_ENTRIES_PER_READ` unread records."""
        pending = self._redis.xpending(EVENTS_KEY, self._group_name)
        groups = {
            decode_text(group["name"]): group for group in self._redis.xinfo_groups(EVENTS_KEY)
        }
        last_read_id = groups[self._group_name]["last-delivered-id"]
        unread_entries = self._redis.xrange(
            EVENTS_KEY, b"(" + last_read_id, count=_ENTRIES_PER_READ
        )
        if not pending["pending"] and not unread_entries:
            return WebhookBacklog(0, 0.0, "")
        oldest_write_time = int((pending["min"] or unread_entries[0][0]).split(b"-")[0]) / 1000
        error = (self._redis.get(self._error_key) or b"").decode()
        return WebhookBacklog(
            pending["pending"] + len(unread_entries),
            max(0.0, time.time() - oldest_write_time),
            error,
        )

    def _read_group(self, after_entry_id: str, block_ms: int | None = None) -> Any:
        reply = self._redis.xreadgroup(
            self._group_name,
            _CONSUMER_NAME,
            {EVENTS_KEY: after_entry_id},
            _ENTRIES_PER_READ,
            block_ms,
        )
        return reply[0][1] if reply else []


def _hash_url(url: str) -> bytes:
    """A URL may contain a secret, so only its hash is stored."""
    return sha256(url.encode(errors="surrogateescape")).digest()


def _get_subject(record: dict[str, Any]) -> str:
    """Return the key within which records are ordered: an id, or else a path or a source."""
    return str(record.get("id") or record.get("path") or record.get("source") or "other")


def list_outboxes(store: Store) -> list[WebhookOutbox]:
    """Return the outbox of every receiver in the store, whichever `run` configured it."""
    redis = store.redis
    groups = redis.xinfo_groups(EVENTS_KEY) if redis.exists(EVENTS_KEY) else []
    names = sorted(decode_text(group["name"]) for group in groups)
    return [
        WebhookOutbox(store, name.removeprefix(_GROUP_PREFIX))
        for name in names
        if name.startswith(_GROUP_PREFIX)
    ]
