"""Expiring Redis locks that assign each source and directory to one daemon on a store."""

import logging
import secrets
import time
from contextlib import suppress

from redis import Redis, RedisError
from redis.exceptions import LockError
from redis.lock import Lock

from vcdstream.store.keys import get_lease_key

log = logging.getLogger(__name__)

LEASE_SECONDS = 8.0
RENEWAL_INTERVAL_SECONDS = 1.5


class LeaseSet:
    """The leases of one daemon. They stay held while Redis is unreachable: no other can acquire."""

    def __init__(self, connection: Redis) -> None:
        self._redis = connection
        self._token = secrets.token_hex()
        self._renew_at = 0.0
        self.held: frozenset[str] = frozenset()
        self.standing_by: frozenset[str] = frozenset()

    def acquire_all(self, names: set[str]) -> None:
        """Renew the leases in `names` that are held, and try to acquire the others."""
        now = time.monotonic()
        is_renewal_due = now >= self._renew_at
        self.standing_by &= names
        for name in sorted(names if is_renewal_due else names - self.held - self.standing_by):
            if self._try_acquire(name):
                if name in self.standing_by:
                    log.info("Taking over %s", name)
                self.held |= {name}
                self.standing_by -= {name}
            elif name not in self.standing_by:
                log.info("Another run holds %s; standing by", name)
                self.held -= {name}
                self.standing_by |= {name}
        if is_renewal_due:
            self._renew_at = now + RENEWAL_INTERVAL_SECONDS

    def release(self, name: str) -> None:
        self.held -= {name}
        with suppress(RedisError):  # The lease expires anyway.
            self._create_lock(name).release()

    def _try_acquire(self, name: str) -> bool:
        lock = self._create_lock(name)
        try:
            return bool(lock.reacquire())
        except LockError:  # Held by another daemon, expired, or lost in a Redis restart.
            return bool(lock.acquire(token=self._token))

    def _create_lock(self, name: str) -> Lock:
        """Use one token per daemon, so a lease is recognised even if Redis's reply was lost."""
        lock: Lock = self._redis.lock(
            get_lease_key(name), LEASE_SECONDS, blocking=False, thread_local=False
        )
        lock.local.token = self._token.encode()
        return lock

    def is_owned(self, name: str) -> bool:
        """Ask Redis whether this daemon holds the lease. `held` is stale after a suspension."""
        return bool(self._create_lock(name).owned())

    def is_any_held(self, names: list[str]) -> bool:
        """Return whether any daemon holds a lease in `names`."""
        return bool(self._redis.exists(*(get_lease_key(name) for name in names)))
