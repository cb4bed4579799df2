"""The format of webhook signing secrets, from the Standard Webhooks specification."""

from base64 import b64decode

SECRET_PREFIX = "whsec_"
MIN_KEY_BYTES = 24
"""The specification's minimum."""


def parse_secrets(text: str) -> list[bytes]:
    """Return the key of each space-separated secret in `text`, or raise `ValueError`.

    There are several secrets while one is being rotated.
    """
    try:
        keys = [b64decode(word.removeprefix(SECRET_PREFIX), validate=True) for word in text.split()]
    except ValueError:
        keys = []
    if min(map(len, keys), default=0) < MIN_KEY_BYTES:
        raise ValueError(
            f"a webhook secret must be {SECRET_PREFIX} followed by {MIN_KEY_BYTES} or more bytes "
            f"in base64; generate one with: echo {SECRET_PREFIX}$(openssl rand -base64 32)"
        )
    return keys
