"""Named tokens for the console and the API. Only a digest of each secret is stored.

A token's secret determines its session key, which a browser keeps in a cookie, and the session key
determines the stored digest. Neither step can be inverted.
"""

import json
import re
import secrets
import time
from hashlib import sha256
from typing import NamedTuple

from vcdstream.store.connection import RedisClient, StoreError, encode_compact_json, run_transaction
from vcdstream.store.durability import confirm_persisted
from vcdstream.store.keys import build_key

SECRET_PREFIX = "vcd_"
MAIN_TOKEN_NAME = "admin"
"""The name under which the `token` setting appears in reviews."""

_TOKENS_KEY = build_key("tokens")
_SECRET_BYTES = 24
_NAME_PATTERN = re.compile(r"\w[\w.@-]{0,63}")


class AccessToken(NamedTuple):
    name: str
    where: dict[str, list[str]] | None
    """The metadata filter of a read-only token, or None for full access."""
    created_at: float = 0.0


def derive_session_key(secret: str) -> str:
    return _compute_digest(secret.strip())


class TokenStore:
    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis

    def add_token(self, name: str, where: dict[str, list[str]] | None) -> str:
        """Store a new token, and return its secret."""
        if not _NAME_PATTERN.fullmatch(name) or name == MAIN_TOKEN_NAME:
            raise StoreError(
                f"invalid token name {name!r}: expected up to 64 letters, digits and `_.@-`, "
                f"other than {MAIN_TOKEN_NAME!r}"
            )
        if where is not None and not (
            where and all(values and all(map(str.strip, values)) for values in where.values())
        ):
            raise StoreError(f"invalid filter {where!r}: expected a non-empty value for each key")
        secret = SECRET_PREFIX + secrets.token_urlsafe(_SECRET_BYTES)
        record = encode_compact_json(AccessToken(name, where, time.time())._asdict())

        def queue_writes(writes: RedisClient) -> None:
            if self._find_digest(name):
                raise StoreError(f"a token is already named {name!r}: revoke it first")
            writes.hset(_TOKENS_KEY, _compute_digest(derive_session_key(secret)), record)

        run_transaction(self._redis, _TOKENS_KEY, queue_writes)
        confirm_persisted(self._redis, f"the token {name!r}")
        return secret

    def find_token(self, session_key: str) -> AccessToken | None:
        raw = self._redis.hget(_TOKENS_KEY, _compute_digest(session_key))
        return _decode_token(raw) if raw else None

    def list_tokens(self) -> list[AccessToken]:
        tokens = map(_decode_token, self._redis.hvals(_TOKENS_KEY))
        return sorted(tokens, key=lambda token: token.name)

    def revoke_token(self, name: str) -> None:
        digest = self._find_digest(name)
        if digest is None:
            raise StoreError(f"no token is named {name!r}")
        self._redis.hdel(_TOKENS_KEY, digest)
        confirm_persisted(self._redis, f"the revocation of {name!r}")

    def _find_digest(self, name: str) -> bytes | None:
        stored = self._redis.hgetall(_TOKENS_KEY).items()
        return next((digest for digest, raw in stored if _decode_token(raw).name == name), None)


def _decode_token(raw: bytes) -> AccessToken:
    return AccessToken(**json.loads(raw))


def _compute_digest(text: str) -> str:
    """A secret has 192 random bits, so it needs neither a salt nor a slow hash."""
    return sha256(text.encode(errors="replace")).hexdigest()
