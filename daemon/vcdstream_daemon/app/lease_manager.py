"""Acquires the leases that tasks need, and closes the open airings of released sources."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from vcdstream.store import Store
from vcdstream.store.abandoned_airings import AbandonedAiringCloser
from vcdstream.store.fencing import FencingToken, LeaseLostError, is_current_token, issue_token
from vcdstream_daemon.app.planner import get_covering_lease_names
from vcdstream_daemon.runtime.leases import LEASE_SECONDS, LeaseSet
from vcdstream_daemon.runtime.tasks import Task


class LeaseManager:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._leases = LeaseSet(store.volatile)
        self._fencing_tokens: dict[str, FencingToken] = {}
        self._airing_closer = AbandonedAiringCloser(store.log)
        self._next_sweep_at = 0.0

    def select_runnable_tasks(self, tasks: Iterable[Task]) -> list[Task]:
        """Return the tasks that need no lease, and those of held leases with their tokens."""
        tokens, held = self._fencing_tokens, self._leases.held
        return [
            replace(task, fencing_token=tokens[task.lease_name]) if task.lease_name else task
            for task in tasks
            if not task.lease_name or (task.lease_name in held and task.lease_name in tokens)
        ]

    def update_fencing_tokens(self) -> None:
        """Issue a token for each held lease whose token is missing or stale.

        Call it on another thread than `update_leases`, which must not wait for the store.
        """
        tokens = {
            name: token
            for name, token in self._fencing_tokens.items()
            if name in self._leases.held and is_current_token(self._store.redis, token)
        }
        self._fencing_tokens = tokens
        for name in sorted(self._leases.held - tokens.keys()):
            # A suspension between the two checks invalidates the real holder's token. That holder
            # then issues another.
            if self._leases.is_owned(name):
                token = issue_token(self._store.redis, name)
                if self._leases.is_owned(name):
                    self._fencing_tokens = self._fencing_tokens | {name: token}

    def is_standing_by(self, task: Task) -> bool:
        return task.lease_name in self._leases.standing_by

    def find_owner(self, source: str) -> str | None:
        """Return the leased source or directory that covers `source`, a name or a file's path."""
        held = (name for name in get_covering_lease_names(source) if name in self._leases.held)
        return next((name.partition(" ")[2] for name in held), None)

    def update_leases(self, tasks: Iterable[Task], before_release: Callable[[], None]) -> None:
        """Hold exactly the leases of `tasks`, which must include every task that has a process."""
        required = {task.lease_name for task in tasks if task.lease_name}
        self._leases.acquire_all(required)
        if unneeded := self._leases.held - required:
            for name in unneeded:
                self._close_airings_of_lease(name)
            before_release()
            for name in unneeded:
                self._leases.release(name)

    def close_abandoned_airings(self) -> None:
        """Close the open airings of sources that had no lease holder in two consecutive sweeps."""
        if time.monotonic() < self._next_sweep_at:
            return
        self._next_sweep_at = time.monotonic() + LEASE_SECONDS
        self._airing_closer.close_for_orphaned_sources(
            lambda source: not self._leases.is_any_held(get_covering_lease_names(source))
        )

    def _close_airings_of_lease(self, name: str) -> None:
        """Close the airings that a killed process left open, unless the lease was taken over."""
        if token := self._fencing_tokens.get(name):
            closer = AbandonedAiringCloser(self._store.log.with_fencing_token(token))
            with suppress(LeaseLostError):
                closer.close_for_released_sources(
                    lambda source: name in get_covering_lease_names(source)
                )
