"""The verdict on each watched file."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import get_args

from vcdstream.model.match_policy import MatchPolicy
from vcdstream.model.verdicts import Verdict, VerdictOutcome
from vcdstream.store.connection import (
    RedisClient,
    decode_text,
    encode_compact_json,
    run_transaction,
)
from vcdstream.store.events import EventStream
from vcdstream.store.keys import VERDICT_COUNTS_KEY, VERDICTS_KEY, build_key

__all__ = ["Verdict", "VerdictStore"]

_POLICY_KEY = build_key("files", "policy")
_SCAN_BATCH_SIZE = 2000


class VerdictStore:
    def __init__(self, redis: RedisClient, events: EventStream) -> None:
        self._redis = redis
        self._events = events

    def set_policy(self, policy: MatchPolicy) -> None:
        """Store the monitor's policy, by which any process corrects a verdict after a review."""
        if policy != self.get_policy():
            self._redis.set(_POLICY_KEY, encode_compact_json(asdict(policy)))

    def get_policy(self) -> MatchPolicy:
        stored = self._redis.get(_POLICY_KEY)
        return MatchPolicy.from_dict(json.loads(stored)) if stored else MatchPolicy()

    def get_verdict(self, path: str) -> Verdict | None:
        return self.get_verdicts([path])[0]

    def get_verdicts(self, paths: Sequence[str]) -> list[Verdict | None]:
        stored = self._redis.hmget(VERDICTS_KEY, [str(path) for path in paths]) if paths else []
        return [raw and Verdict.from_stored(json.loads(raw)) for raw in stored]

    def iter_verdicts(self) -> Iterator[Verdict]:
        """Yield all verdicts, ordered by path."""
        stored = dict(self._redis.hscan_iter(VERDICTS_KEY, count=_SCAN_BATCH_SIZE))
        for _, raw in sorted(stored.items()):
            yield Verdict.from_stored(json.loads(raw))

    def count_by_outcome(self) -> dict[str, int]:
        stored = self._redis.hgetall(VERDICT_COUNTS_KEY)
        counts = {decode_text(outcome): int(count) for outcome, count in stored.items()}
        return dict.fromkeys(get_args(VerdictOutcome), 0) | counts

    def delete_verdict(self, path: str) -> bool:
        """Delete a verdict, so that the file is searched again. Its airings stay in the log."""
        verdict = self.get_verdict(path)
        if verdict is None:
            return False

        subject = verdict.source or path
        return run_transaction(self._redis, subject, partial(self.queue_deletion, path=path))

    def queue_deletion(self, writes: RedisClient, path: str, sha256: str | None = None) -> bool:
        """Delete a verdict as part of the transaction `writes`, unless it has another `sha256`."""
        old = self.get_verdict(path)
        if not old or sha256 not in (None, old.sha256):
            return False
        writes.hdel(VERDICTS_KEY, path).hincrby(VERDICT_COUNTS_KEY, old.outcome, -1)
        return True

    def queue_verdict(self, writes: RedisClient, verdict: Verdict) -> None:
        """Store `verdict` as part of the transaction `writes`, unless it is already stored."""
        old = self.get_verdict(verdict.path)
        if (
            old
            and replace(old, finished_at=verdict.finished_at, revision=verdict.revision) == verdict
        ):
            return
        if old:
            writes.hincrby(VERDICT_COUNTS_KEY, old.outcome, -1)
        writes.hincrby(VERDICT_COUNTS_KEY, verdict.outcome, 1)
        writes.hset(VERDICTS_KEY, verdict.path, verdict.encode())
        self._events.queue_event(writes, verdict.to_dict())
