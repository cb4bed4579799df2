"""Subscribes webhook receivers, and gives each its own signing secret.

The default secret is `webhook_secret`, or else the store's. It goes to only one new receiver. All
receivers that release 0.2.0 or earlier subscribed have it, and keep it.
"""

import logging

from vcdstream.store import Store
from vcdstream.store.connection import decode_text
from vcdstream.store.keys import WEBHOOK_SECRET_KEY
from vcdstream.store.webhook_keys import RECEIVER_SECRETS_KEY
from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.delivery.notifier import create_apprise
from vcdstream_daemon.delivery.outbox import WebhookOutbox, list_outboxes
from vcdstream_daemon.delivery.signature import generate_secret
from vcdstream_daemon.settings.delivery import DeliverySettings

log = logging.getLogger(__name__)

_USES_DEFAULT_SECRET = b""


def subscribe_receivers(settings: DeliverySettings, store: Store) -> None:
    """Create the missing groups. Call it before searching, so that no receiver misses a record."""
    # Existing groups are skipped, because Redis rejects all writes while its disk is full.
    existing_names = {outbox.name for outbox in list_outboxes(store)}
    for name, _ in settings.receivers:
        if name not in existing_names:
            _assign_secret(settings, store, name, existing_names)
            WebhookOutbox(store, name).create_group()
    for name, _ in settings.notification_receivers:
        if name not in existing_names:
            # It signs nothing. Without an entry, it would count as a holder of the default secret.
            store.redis.hsetnx(RECEIVER_SECRETS_KEY, name, generate_secret())
            WebhookOutbox(store, name).create_group()


def validate_receivers(settings: DeliverySettings) -> None:
    """Reject an unusable Apprise URL, and a filter whose misspelt name would limit no receiver."""
    names = {receiver.name for receiver in settings.all_receivers}
    if unknown_names := settings.receiver_filters.keys() - names:
        raise VcdstreamError(
            f"receiver_filters: no webhook or notification is named {min(unknown_names)}"
        )
    for receiver in settings.notification_receivers:
        create_apprise(receiver)


def unsubscribe_receiver(store: Store, outbox: WebhookOutbox) -> None:
    """Delete the backlog. The secret stays assigned, because the receiver still knows it."""
    store.redis.hsetnx(RECEIVER_SECRETS_KEY, outbox.name, _USES_DEFAULT_SECRET)
    outbox.delete_group()


def get_signing_secret(settings: DeliverySettings, store: Store, name: str | None) -> str:
    """Return the secret of the receiver `name`, or for None the default secret."""
    if name in settings.webhook_secrets:
        return settings.webhook_secrets[name]
    if name is not None and (own_secret := store.redis.hget(RECEIVER_SECRETS_KEY, name)):
        return decode_text(own_secret)
    if settings.webhook_secret:
        return settings.webhook_secret
    if not store.redis.exists(WEBHOOK_SECRET_KEY):
        store.redis.set(WEBHOOK_SECRET_KEY, generate_secret(), nx=True)
    return decode_text(store.redis.get(WEBHOOK_SECRET_KEY))


def _assign_secret(
    settings: DeliverySettings, store: Store, name: str, existing_names: set[str]
) -> None:
    """Give `name` the default secret if no other receiver has it, or else a generated one."""
    secrets = dict.fromkeys(existing_names, _USES_DEFAULT_SECRET) | {
        decode_text(field): secret
        for field, secret in store.redis.hgetall(RECEIVER_SECRETS_KEY).items()
    }
    if name in secrets:
        return
    holders = {holder for holder, secret in secrets.items() if secret == _USES_DEFAULT_SECRET}
    if settings.webhook_secret:  # The user chose it, so it follows a receiver that was renamed.
        holders &= {name for name, _ in settings.receivers} - settings.webhook_secrets.keys()
    if not holders and name not in settings.webhook_secrets:
        store.redis.hsetnx(RECEIVER_SECRETS_KEY, name, _USES_DEFAULT_SECRET)
        return
    store.redis.hsetnx(RECEIVER_SECRETS_KEY, name, generate_secret())
    if name not in settings.webhook_secrets:
        log.info(
            "webhook %(name)s has its own secret: `vcdstream webhooks secret %(name)s` prints it",
            {"name": name},
        )
