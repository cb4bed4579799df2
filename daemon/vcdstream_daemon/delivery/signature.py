"""Request signatures, as defined by the Standard Webhooks specification."""

import hmac
import secrets
from base64 import b64encode

from vcdstream_daemon.settings.webhook_secrets import SECRET_PREFIX

_GENERATED_KEY_BYTES = 32


def generate_secret() -> str:
    return SECRET_PREFIX + b64encode(secrets.token_bytes(_GENERATED_KEY_BYTES)).decode()


def build_signed_headers(
    keys: list[bytes], message_id: str, now: float, body: bytes
) -> dict[str, str]:
    content = f"{message_id}.{int(now)}.".encode() + body
    signatures = (b64encode(hmac.digest(key, content, "sha256")).decode() for key in keys)
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now)),
        "webhook-signature": " ".join(f"v1,{signature}" for signature in signatures),
    }
