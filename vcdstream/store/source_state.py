"""What a live source's next process must know: how far it was read, and its clock's steps."""

import json
from typing import NamedTuple

from vcdstream.model.records import Span
from vcdstream.store.connection import RedisClient, decode_text, encode_compact_json
from vcdstream.store.keys import build_key

_CHECKPOINTS_KEY = build_key("source-state", "checkpoints")


class ClockStep(NamedTuple):
    time: float
    """The Unix time just before the step."""
    seconds: float
    """Negative if the clock was set back."""


class SourceStateStore:
    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis

    def get_checkpoint(self, source: str) -> str | None:
        """Return the token of the last segment or static file that `source` has searched."""
        token = self._redis.hget(_CHECKPOINTS_KEY, source)
        return decode_text(token) if token else None

    def set_checkpoint(self, source: str, token: str) -> None:
        self._redis.hset(_CHECKPOINTS_KEY, source, token)

    def remove_source(self, source: str) -> None:
        self._redis.hdel(_CHECKPOINTS_KEY, source)
        self._redis.delete(_get_clock_steps_key(source))

    def record_clock_step(self, source: str, step: ClockStep) -> None:
        self._redis.zadd(_get_clock_steps_key(source), {encode_compact_json(step): step.time})

    def list_clock_steps(self, source: str, bounds: Span) -> list[ClockStep]:
        """Return the steps of the machine's clock that `source` followed within `bounds`."""
        stored = self._redis.zrangebyscore(_get_clock_steps_key(source), *bounds)
        return [ClockStep(*json.loads(raw)) for raw in stored]


def _get_clock_steps_key(source: str) -> str:
    return build_key("source-state", "clock-steps", source)
