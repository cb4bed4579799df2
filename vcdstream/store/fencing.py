"""Fencing tokens, by which the store rejects the writes of a lease's previous holder.

A lease expires in the queue server while its holder may only be suspended. So each new holder
stores a token beside the log, and each of its transactions commits only if that token is current.
"""

import secrets
from typing import NamedTuple

from vcdstream.store.connection import RedisClient, StoreError
from vcdstream.store.keys import get_fencing_token_key


class LeaseLostError(StoreError):
    """A write was rejected, because another process has taken over its source."""


class FencingToken(NamedTuple):
    lease_name: str
    value: str


def issue_token(redis: RedisClient, lease_name: str) -> FencingToken:
    """Store a new token, which invalidates all earlier ones of `lease_name`."""
    token = FencingToken(lease_name, secrets.token_hex(8))
    redis.set(get_fencing_token_key(lease_name), token.value)
    return token


def is_current_token(redis: RedisClient, token: FencingToken) -> bool:
    """Return whether no other token is stored. A store that lost its data has none."""
    return redis.get(get_fencing_token_key(token.lease_name)) in (None, token.value.encode())


def watch_key(writes: RedisClient, key: str) -> None:
    """Restart the transaction `writes` of `run_transaction` if `key` changes before its commit."""
    writes.immediate_execute_command("WATCH", key)  # redis-py sends MULTI only with EXEC.


def check_token(redis: RedisClient, writes: RedisClient, token: FencingToken) -> None:
    """Make the commit of `writes` conditional on `token`. Raise `LeaseLostError` if it is stale."""
    watch_key(writes, get_fencing_token_key(token.lease_name))
    if not is_current_token(redis, token):
        raise LeaseLostError(
            f"another run has taken over {token.lease_name}, so the unsaved results are discarded"
        )
