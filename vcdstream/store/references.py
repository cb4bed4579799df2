"""The library's references and blobs in Redis."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from redis import OutOfMemoryError, ResponseError

from vcdstream.model.records import Span
from vcdstream.model.references import Reference, ReferenceUpdate
from vcdstream.store.connection import (
    RedisClient,
    encode_compact_json,
    run_deletion_transaction,
    run_transaction,
)
from vcdstream.store.durability import DiskWriteError, confirm_persisted, is_disk_error
from vcdstream.store.keys import (
    GENERATION_KEY,
    LIBRARY_HISTORY_KEY,
    LIBRARY_TOTALS_KEY,
    REFERENCES_KEY,
    VERSIONS_KEY,
    get_blobs_key,
)
from vcdstream.store.memory import InsufficientMemoryError, read_memory_usage
from vcdstream.store.removed_references import queue_removed_reference

_TRANSACTION_SUBJECT = "library"


class LibraryTotals(NamedTuple):
    references: int
    seconds: float
    size: int


class RedisReferenceStore:
    """A `ReferenceStore` that is shared by all processes connected to one Redis."""

    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis
        self._decode_cache: dict[bytes, Reference] = {}

    def get_generation(self) -> int:
        return int(self._redis.get(GENERATION_KEY) or 0)

    def list_references(self) -> list[Reference]:
        cache = self._decode_cache
        self._decode_cache = decoded = {
            raw: cache.get(raw) or decode_reference(raw)
            for raw in self._redis.hvals(REFERENCES_KEY)
        }
        return sorted(decoded.values(), key=lambda reference: reference.id)

    def count_references(self) -> int:
        return int(self._redis.hlen(REFERENCES_KEY))

    def get_totals(self) -> LibraryTotals:
        stored = self._redis.hmget(LIBRARY_TOTALS_KEY, "ms", "size")
        milliseconds, size = (int(total or 0) for total in stored)
        return LibraryTotals(self.count_references(), milliseconds / 1000, size)

    def get_reference(self, id: str) -> Reference | None:
        raw = self._redis.hget(REFERENCES_KEY, id)
        return decode_reference(raw) if raw else None

    def get_by_version(self, version: str) -> Reference | None:
        id = self._redis.hget(VERSIONS_KEY, version)
        reference = None if id is None else self.get_reference(id)
        return reference if reference and reference.version == version else None

    def get_blobs(self, versions: Sequence[str], name: str) -> list[bytes | None]:
        reads = self._redis.pipeline(transaction=False)
        for version in versions:
            reads.hget(get_blobs_key(version), name)
        return list(reads.execute())

    def get_all_blobs(self, version: str) -> dict[str, bytes]:
        stored = self._redis.hgetall(get_blobs_key(version))
        return {name.decode(): blob for name, blob in stored.items()}

    def get_history(self, id: str) -> list[Span]:
        """Return the spans of Unix time in which the library had a reference with this id."""
        return [Span(start, end or float("inf")) for start, end in self._read_periods(id)]

    def put_reference(
        self,
        reference: Reference,
        blobs: Mapping[str, bytes],
        replaces: str | None,
        generation: int | None = None,
    ) -> bool:
        self._check_memory(reference.id, blobs)

        def queue_writes(writes: RedisClient) -> bool:
            old = self.get_reference(reference.id)
            if (old and old.version) != replaces or generation not in (None, self.get_generation()):
                return False
            if old:
                _queue_deletion(writes, old)
            else:
                periods = [*self._read_periods(reference.id), (time.time(), None)]
                writes.hset(LIBRARY_HISTORY_KEY, reference.id, encode_compact_json(periods))
            writes.hset(VERSIONS_KEY, reference.version, reference.id)
            _queue_record(writes, reference, blobs)
            return True

        with self._write_durably(reference.id):
            return run_transaction(self._redis, _TRANSACTION_SUBJECT, queue_writes)

    def update_reference(
        self, id: str, update: ReferenceUpdate, blobs: Mapping[str, bytes] | None = None
    ) -> Reference | None:
        if blobs:
            self._check_memory(id, blobs)

        def queue_writes(writes: RedisClient) -> Reference | None:
            old = self.get_reference(id)
            if old is None or (new := update(old)) == old:
                return old
            _queue_totals_update(writes, old, -1)
            _queue_record(writes, new, blobs or {})
            return new

        with self._write_durably(id):
            return run_transaction(self._redis, _TRANSACTION_SUBJECT, queue_writes)

    def remove_reference(self, id: str) -> bool:
        """Remove the reference, even if Redis has reached `maxmemory`."""

        def queue_writes(writes: RedisClient) -> bool:
            old = self.get_reference(id)
            if old:
                _queue_deletion(writes, old)
                queue_removed_reference(writes, old)
                periods = [(start, end or time.time()) for start, end in self._read_periods(id)]
                writes.hset(LIBRARY_HISTORY_KEY, id, encode_compact_json(periods))
                writes.incr(GENERATION_KEY)
            return old is not None

        with self._write_durably(f"the removal of {id}"):
            return run_deletion_transaction(
                self._redis, _TRANSACTION_SUBJECT, REFERENCES_KEY, id, queue_writes
            )

    def _check_memory(self, id: str, blobs: Mapping[str, bytes]) -> None:
        # Redis holds the blobs twice: in the connection's input buffer, and as stored values.
        read_memory_usage(self._redis).check_available(2 * sum(map(len, blobs.values())), id)

    @contextmanager
    def _write_durably(self, subject: str) -> Iterator[None]:
        try:
            yield
        except OutOfMemoryError:
            raise InsufficientMemoryError(
                f"Redis has no memory left for {subject}: "
                "remove references, or give Redis more memory"
            ) from None
        except ResponseError as error:
            if is_disk_error(error):
                raise DiskWriteError(subject) from None
            raise
        confirm_persisted(self._redis, subject)

    def _read_periods(self, id: str) -> list[tuple[float, float | None]]:
        return list(json.loads(self._redis.hget(LIBRARY_HISTORY_KEY, id) or "[]"))


def decode_reference(raw: bytes) -> Reference:
    return Reference.from_stored(json.loads(raw))


def _queue_record(writes: RedisClient, reference: Reference, blobs: Mapping[str, bytes]) -> None:
    for name, blob in blobs.items():
        writes.hset(get_blobs_key(reference.version), name, blob)
    _queue_totals_update(writes, reference, 1)
    writes.hset(REFERENCES_KEY, reference.id, encode_compact_json(reference.to_dict()))
    writes.incr(GENERATION_KEY)


def _queue_deletion(writes: RedisClient, reference: Reference) -> None:
    writes.hdel(REFERENCES_KEY, reference.id).hdel(VERSIONS_KEY, reference.version)
    writes.unlink(get_blobs_key(reference.version))
    _queue_totals_update(writes, reference, -1)


def _queue_totals_update(writes: RedisClient, reference: Reference, sign: int) -> None:
    writes.hincrby(LIBRARY_TOTALS_KEY, "ms", sign * round(reference.seconds * 1000))
    writes.hincrby(LIBRARY_TOTALS_KEY, "size", sign * reference.size)
