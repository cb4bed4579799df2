"""What identifies each watched file that has been processed, in addition to its verdict."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from vcdstream.store.connection import RedisClient
from vcdstream.store.keys import FILE_NAMES_KEY, FILE_SAMPLES_KEY, FILE_SIGNATURES_KEY


class FileEdition(NamedTuple):
    """One of the recordings that a path has held. Stored as a JSON array, in this order."""

    number: int
    size_bytes: int
    sample_hashes: list[str]
    """Hashes of evenly spaced blocks of the first `size_bytes` bytes."""


class ProcessedFileStore:
    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis

    def set_stat(self, path: str, stat: str) -> None:
        """Mark `path` as processed while it has this `stat`."""
        self._redis.hset(FILE_SIGNATURES_KEY, path, stat)

    def get_stats(self, paths: Sequence[str]) -> list[str | None]:
        """Return the `stat` with which each of `paths` was last marked as processed."""
        stats = self._redis.hmget(FILE_SIGNATURES_KEY, paths) if paths else []
        return [stat.decode() if stat else None for stat in stats]

    def get_path(self, content_id: str) -> str | None:
        """Return the path at which release 0.2.0 or earlier last processed `content_id`."""
        path = self._redis.hget(FILE_NAMES_KEY, content_id)
        return path.decode() if path else None

    def get_edition(self, path: str) -> FileEdition | None:
        encoded = self._redis.hget(FILE_SAMPLES_KEY, path)
        return FileEdition(*json.loads(encoded)) if encoded else None

    def set_edition(self, path: str, edition: FileEdition) -> None:
        self._redis.hset(FILE_SAMPLES_KEY, path, json.dumps(edition))
