"""The Redis keys of each webhook receiver's signing secret and disabled state."""

from vcdstream.store.keys import build_key

RECEIVER_SECRETS_KEY = build_key("webhook", "secrets")
"""Maps a receiver's name to its own secret. It is empty or absent for one that uses the default."""


def get_webhook_disabled_key(webhook: str) -> str:
    return build_key("webhook", "disabled", webhook)
