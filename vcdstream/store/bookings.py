"""Stored schedules, the settlement of each booking, and the queue of bookings to settle."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

from redis import ResponseError

from vcdstream.model.metadata import normalize_name
from vcdstream.model.records import Span
from vcdstream.store.connection import RedisClient, StoreError, decode_text, run_transaction
from vcdstream.store.events import EventStream
from vcdstream.store.keys import build_key
from vcdstream.util.fastjson import decode_json, encode_json

PENDING = "pending"
"""The status of a booking that has not been settled."""
REMOVED = "removed"
"""The status in the last event of a settled booking that has left its schedule."""
ALL_TIME = Span(float("-inf"), float("inf"))

_SCHEDULES_KEY = build_key("bookings", "schedules")
_RECORDS_KEY = build_key("bookings", "records")
_SETTLEMENTS_KEY = build_key("bookings", "settlements")
"""Maps a booking's id to its last `booking` event."""
_DUE_KEY = build_key("bookings", "due")
"""Ids, scored by the time of their next settlement. A backup copies it before the settlements."""
_CURSOR_KEY = build_key("bookings", "cursor")
_SHORT_INDEX_KEY = build_key("bookings", "index", "short")
_LONG_INDEX_KEY = build_key("bookings", "index", "long")
"""Both indexes are scored by the slot's end. The split bounds the range that a query reads."""
_MAX_SHORT_SLOT_SECONDS = 86400
_BATCH_SIZE = 5000


class UnknownScheduleError(StoreError):
    """No stored schedule has the given name."""


class StoredBooking(NamedTuple):
    """Stored as a JSON array, in this order."""

    source: str
    reference: str
    start: float
    end: float
    line: int
    details: dict[str, str]
    """The schedule's other columns."""
    schedule: str = ""
    id: str = ""
    """The same in each version of the schedule that has this source, reference and slot."""


class ScheduleSummary(NamedTuple):
    name: str
    stored_at: float
    start: float
    end: float


class ScheduleChange(NamedTuple):
    added: int
    kept: int
    removed: int


class BookingStore:
    def __init__(self, redis: RedisClient, events: EventStream) -> None:
        self._redis = redis
        self._events = events

    def list_schedules(self) -> list[ScheduleSummary]:
        return sorted(
            ScheduleSummary(*decode_json(raw)) for raw in self._redis.hvals(_SCHEDULES_KEY)
        )

    def count_statuses(self, name: str) -> Counter[str]:
        counts = Counter(self._redis.hvals(_get_statuses_key(name)))
        return Counter({status.decode(): count for status, count in counts.items()})

    def list_bookings(self, bounds: Span = ALL_TIME) -> list[StoredBooking]:
        """Return the bookings of all schedules whose slot overlaps or touches `bounds`."""
        reads = self._redis.pipeline()
        reads.zrangebyscore(_SHORT_INDEX_KEY, bounds.start, bounds.end + _MAX_SHORT_SLOT_SECONDS)
        reads.zrangebyscore(_LONG_INDEX_KEY, bounds.start, "+inf")
        short_ids, long_ids = reads.execute()
        return [b for b in self._read_bookings(short_ids + long_ids) if b.start <= bounds.end]

    def list_schedule_bookings(self, name: str) -> list[StoredBooking]:
        """Return the bookings of one schedule, in chronological order."""
        self._check_schedule_exists(name)
        bookings = self._read_bookings(self._redis.hkeys(_get_statuses_key(name)))
        return sorted(bookings, key=lambda booking: (booking.start, booking.id))

    def list_by_status(self, status: str) -> list[StoredBooking]:
        ids = [
            id
            for schedule in self.list_schedules()
            for id, raw in self._redis.hgetall(_get_statuses_key(schedule.name)).items()
            if raw == status.encode()
        ]
        return self._read_bookings(ids)

    def get_settlements(self, ids: Sequence[str]) -> dict[str, dict[str, Any]]:
        """Return the last `booking` event of each of `ids` that has one."""
        return {record["id"]: record for record in self._read_values(_SETTLEMENTS_KEY, ids)}

    def put_schedule(self, name: str, bookings: Sequence[StoredBooking]) -> ScheduleChange:
        """Atomically replace the schedule `name`. An unchanged booking keeps its settlement."""
        by_id = {booking.id: booking for booking in _assign_ids(name, bookings)}

        def queue_writes(writes: RedisClient) -> ScheduleChange:
            old_ids = set(map(decode_text, self._redis.hkeys(_get_statuses_key(name))))
            removed_ids = sorted(old_ids - by_id.keys())
            for record in self.get_settlements(removed_ids).values():
                changes = {"status": REMOVED, "previous_status": record["status"]}
                self._events.queue_event(writes, record | changes | {"note": "", "airing": None})
            _queue_deletion(writes, name, removed_ids)
            ends: dict[str, dict[str, float]] = defaultdict(dict)
            for id, booking in by_id.items():
                is_short = booking.end - booking.start <= _MAX_SHORT_SLOT_SECONDS
                ends[_SHORT_INDEX_KEY if is_short else _LONG_INDEX_KEY][id] = booking.end
            for index_key, scores in ends.items():
                writes.zadd(index_key, scores).zadd(_DUE_KEY, scores)
            if added_ids := by_id.keys() - old_ids:
                writes.hset(_get_statuses_key(name), mapping=dict.fromkeys(added_ids, PENDING))
            if by_id:
                writes.hset(_RECORDS_KEY, mapping={id: encode_json(b) for id, b in by_id.items()})
            _write_summary(writes, name, time.time(), bookings)
            return ScheduleChange(len(added_ids), len(by_id) - len(added_ids), len(removed_ids))

        return run_transaction(self._redis, f"schedule {name}", queue_writes)

    def remove_schedule(self, name: str) -> int:
        """Remove the schedule `name`, and return the number of its bookings."""
        self._check_schedule_exists(name)
        return self.put_schedule(name, []).removed

    def delete_bookings(self, bookings: Sequence[StoredBooking]) -> None:
        """Delete `bookings`, even at `maxmemory`. No event is emitted."""
        for name, stored_at, _, _ in self.list_schedules():
            if ids := [booking.id for booking in bookings if booking.schedule == name]:
                writes = self._redis.pipeline(transaction=False)
                _queue_deletion(writes, name, ids)
                writes.execute()
                with suppress(ResponseError):
                    _write_summary(self._redis, name, stored_at, self.list_schedule_bookings(name))

    def list_due(self, now: float, limit: int) -> list[StoredBooking]:
        """Return up to `limit` bookings to settle, the most recently due first."""
        ids = self._redis.zrevrangebyscore(_DUE_KEY, now, "-inf", 0, limit)
        bookings = self._read_bookings(ids)
        if orphan_ids := set(ids) - {booking.id.encode() for booking in bookings}:
            self._redis.zrem(_DUE_KEY, *orphan_ids)
        return bookings

    def set_due_times(self, due_times: Mapping[str, float | None]) -> None:
        """Set the time of the next settlement by booking id. None dequeues the booking."""
        if scores := {id: due_at for id, due_at in due_times.items() if due_at is not None}:
            self._redis.zadd(_DUE_KEY, scores)
        if ids := due_times.keys() - scores.keys():
            self._redis.zrem(_DUE_KEY, *ids)

    def write_settlements(self, records: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        """Store `booking` records. Emit and return those whose status or airing has changed."""

        def queue_writes(name: str, writes: RedisClient) -> list[dict[str, Any]]:
            ids = [record["id"] for record in by_schedule[name]]
            old_records, statuses_key = self.get_settlements(ids), _get_statuses_key(name)
            emitted = []
            statuses = self._redis.hmget(statuses_key, ids)
            for id, record, status in zip(ids, by_schedule[name], statuses, strict=True):
                if status is None:  # It was removed after it was read.
                    continue
                old = old_records.get(id, {})
                is_changed = any(record[key] != old.get(key) for key in ("status", "airing"))
                previous_status = old.get("status" if is_changed else "previous_status")
                is_historical = old.get("historical", record["historical"])
                record = record | {"previous_status": previous_status, "historical": is_historical}
                if record != old or status.decode() != record["status"]:
                    writes.hset(_SETTLEMENTS_KEY, id, encode_json(record))
                    writes.hset(statuses_key, id, record["status"])
                if is_changed:
                    self._events.queue_event(writes, record)
                    emitted.append(record)
            return emitted

        by_schedule: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for record in records:
            by_schedule[record["schedule"]].append(record)
        return [
            record
            for name in by_schedule
            for record in run_transaction(
                self._redis, f"schedule {name}", partial(queue_writes, name)
            )
        ]

    def get_event_cursor(self) -> str | None:
        """Return the id of the last event whose effect on bookings has been queued."""
        raw = self._redis.get(_CURSOR_KEY)
        return decode_text(raw) if raw else None

    def set_event_cursor(self, event_id: str) -> None:
        self._redis.set(_CURSOR_KEY, event_id)

    def _check_schedule_exists(self, name: str) -> None:
        if not self._redis.hexists(_SCHEDULES_KEY, name):
            raise UnknownScheduleError(f"no stored schedule is named {name!r}")

    def _read_bookings(self, ids: Sequence[bytes]) -> list[StoredBooking]:
        return list(map(StoredBooking._make, self._read_values(_RECORDS_KEY, ids)))

    def _read_values(self, key: str, ids: Sequence[str | bytes]) -> Iterator[Any]:
        for start in range(0, len(ids), _BATCH_SIZE):
            values = self._redis.hmget(key, ids[start : start + _BATCH_SIZE])
            yield from decode_json(b"[" + b",".join(filter(None, values)) + b"]")


def _get_statuses_key(name: str) -> str:
    """Return the key of the hash that maps each booking id of a schedule to its status."""
    return build_key("bookings", "statuses", name)


def _assign_ids(name: str, bookings: Iterable[StoredBooking]) -> Iterator[StoredBooking]:
    occurrence_counts: Counter[str] = Counter()
    for booking in bookings:
        source, reference = normalize_name(booking.source), normalize_name(booking.reference)
        identity = ascii((name, source, reference, float(booking.start), float(booking.end)))
        occurrence_counts[identity] += 1
        digest = sha256(f"{identity}{occurrence_counts[identity]}".encode()).hexdigest()
        yield booking._replace(schedule=name, id=digest[:20])


def _queue_deletion(writes: RedisClient, name: str, ids: Sequence[str]) -> None:
    if ids:
        for key in (_get_statuses_key(name), _RECORDS_KEY, _SETTLEMENTS_KEY):
            writes.hdel(key, *ids)
        for key in (_SHORT_INDEX_KEY, _LONG_INDEX_KEY, _DUE_KEY):
            writes.zrem(key, *ids)


def _write_summary(
    writes: RedisClient, name: str, stored_at: float, bookings: Sequence[StoredBooking]
) -> None:
    if not bookings:
        writes.hdel(_SCHEDULES_KEY, name)
        return
    start, end = min(b.start for b in bookings), max(b.end for b in bookings)
    writes.hset(_SCHEDULES_KEY, name, encode_json([name, stored_at, start, end]))
