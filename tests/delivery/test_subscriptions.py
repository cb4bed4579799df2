import random

import pytest

from vcdstream_daemon.delivery.outbox import WebhookOutbox
from vcdstream_daemon.delivery.signature import generate_secret
from vcdstream_daemon.delivery.subscriptions import (
    get_signing_secret,
    subscribe_receivers,
    unsubscribe_receiver,
)
from vcdstream_daemon.settings.delivery import DeliverySettings

CHOSEN_SECRET = generate_secret()


def subscribe(store, names, **options):
    """Return the secret of each receiver."""
    webhooks = [f"{name}=https://example.org/{name}" for name in names]
    settings = DeliverySettings(webhooks=webhooks, **options)
    subscribe_receivers(settings, store)
    return {name: get_signing_secret(settings, store, name) for name in names}


@pytest.mark.parametrize("webhook_secret", [None, CHOSEN_SECRET], ids=["generated", "chosen"])
@pytest.mark.parametrize("released_names", ["", "ab"])
def test_only_the_first_or_released_receivers_have_the_default_secret(
    store, webhook_secret, released_names
):
    default = get_signing_secret(DeliverySettings(webhook_secret=webhook_secret), store, None)
    for name in released_names:
        WebhookOutbox(store, name).create_group()
    secrets = subscribe(store, "abcd", webhook_secret=webhook_secret)
    assert [name for name in secrets if secrets[name] == default] == list(released_names or "a")
    assert secrets["c"] != secrets["d"]
    assert subscribe(store, "dcba", webhook_secret=webhook_secret) == secrets


def test_chosen_secret_follows_a_renamed_receiver(store):
    for name in "ab":
        assert subscribe(store, name, webhook_secret=CHOSEN_SECRET) == {name: CHOSEN_SECRET}


def test_named_secret_overrides_any_other(store):
    previous = subscribe(store, "ab")
    secrets = subscribe(store, "ab", webhook_secrets={"a": CHOSEN_SECRET})
    assert secrets == previous | {"a": CHOSEN_SECRET}


def test_secrets_stay_distinct_and_constant_through_removals(store):
    generator, known_secrets = random.Random(1), {}
    for _ in range(50):
        for name, secret in subscribe(store, generator.sample("abcdefgh", 2)).items():
            assert known_secrets.setdefault(name, secret) == secret
            if generator.random() < 0.6:
                unsubscribe_receiver(store, WebhookOutbox(store, name))
    assert len(set(known_secrets.values())) == len(known_secrets)
