"""Queries of the airing log, and its indexes.

An index is a lexicographically sorted set. Each member is a fixed-width time followed by an id.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from redis import ResponseError

from vcdstream.store.connection import RedisClient, StoreError, decode_text
from vcdstream.store.entries import LogEntry, Review
from vcdstream.store.keys import (
    LOG_ALIASES_KEY,
    LOG_ENTRIES_KEY,
    LOG_TOTALS_KEY,
    OPEN_AIRINGS_KEY,
    UNDECIDED_AIRINGS_KEY,
    UNDECIDED_INDEXED_KEY,
    get_log_index_key,
    get_review_index_key,
)
from vcdstream.store.summaries import AiringSummary

_TIME_DIGITS = 14
_MAX_UNIX_TIME = 9e10
"""In milliseconds, this still has _TIME_DIGITS digits."""
_MAX_ENTRIES_EXAMINED_PER_PAGE = 1000
_MIN_FILTERED_BATCH_SIZE = 250
_SCAN_BATCH_SIZE = 5000
_CURSOR_DIGEST_DIGITS = 16


class LogPage(NamedTuple):
    entries: list[LogEntry]
    cursor: str | None
    """Requests the next page. A filtered page can be short or empty and still have a cursor."""


def _encode_member(unix_time: float, id: str = "") -> str:
    return f"{round(min(max(unix_time, 0), _MAX_UNIX_TIME) * 1000):0{_TIME_DIGITS}}{id}"


def mask_cursor(cursor: str) -> str:
    """Replace the id in `cursor`, which can be that of a filtered-out entry, with a digest."""
    return cursor[:_TIME_DIGITS] + sha256(cursor.encode()).hexdigest()[:_CURSOR_DIGEST_DIGITS]


def _get_index_members(entry: LogEntry | None) -> set[tuple[str, str]]:
    """Return the key and the member for each index that lists `entry`."""
    if entry is None:
        return set()
    airing = entry.airing
    index_keys = [
        get_log_index_key(source, reference)
        for source in (None, airing.source)
        for reference in (None, airing.reference)
    ]
    if entry.review:
        index_keys.append(get_review_index_key(entry.review))
    if airing.alternatives:
        index_keys.append(UNDECIDED_AIRINGS_KEY)
    member = _encode_member(entry.time, airing.id)
    return {(index_key, member) for index_key in index_keys}


def queue_index_updates(writes: RedisClient, old: LogEntry | None, new: LogEntry | None) -> None:
    """Queue the changes to all indexes and totals for replacing `old` with `new`."""
    old_members, new_members = _get_index_members(old), _get_index_members(new)
    for index_key, member in old_members - new_members:
        writes.zrem(index_key, member)
    for index_key, member in new_members - old_members:
        writes.zadd(index_key, {member: 0})
    for entry, sign in ((old, -1), (new, 1)):
        if entry is None:
            continue
        airing = entry.airing
        if airing.event == "end":
            source = airing.source if airing.started_at or entry.found_by == "live" else ""
            writes.hincrby(LOG_TOTALS_KEY, f"{airing.extent} {source}", sign)
        elif sign > 0:
            writes.hset(OPEN_AIRINGS_KEY, airing.id, airing.source)
        else:
            writes.hdel(OPEN_AIRINGS_KEY, airing.id)


class AiringLogReader:
    """Queries the log. `since` is inclusive and `until` is exclusive."""

    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis

    def get_entry(self, id: str) -> LogEntry | None:
        raw = self._redis.hget(LOG_ENTRIES_KEY, self._redis.hget(LOG_ALIASES_KEY, id) or id)
        return LogEntry.decode(raw) if raw else None

    def is_id_used(self, id: str) -> bool:
        """Return whether `id` belongs to an airing, including a merged or withdrawn one."""
        return any(self._redis.hexists(key, id) for key in (LOG_ENTRIES_KEY, LOG_ALIASES_KEY))

    def count_entries(
        self,
        source: str | None = None,
        reference: str | None = None,
        since: float | None = None,
        until: float | None = None,
    ) -> int:
        index_key = get_log_index_key(source, reference)
        return int(self._redis.zlexcount(index_key, *_encode_bounds(since, until)))

    def get_page(
        self,
        source: str | None = None,
        reference: str | None = None,
        since: float | None = None,
        until: float | None = None,
        *,
        review: Review | None = None,
        predicate: Callable[[LogEntry], bool] | None = None,
        limit: int = 100,
        cursor: str | None = None,
        newest_first: bool = True,
    ) -> LogPage:
        if cursor and not cursor[:_TIME_DIGITS].isdigit():
            raise StoreError(
                f"invalid cursor {cursor!r}: expected the cursor returned with the previous page"
            )
        index_key = get_review_index_key(review) if review else get_log_index_key(source, reference)
        low, high = _encode_bounds(since, until)
        entries: list[LogEntry] = []
        batch_size = max(limit + 1, _MIN_FILTERED_BATCH_SIZE if predicate or review else 0)
        for _ in range(max(_MAX_ENTRIES_EXAMINED_PER_PAGE // batch_size, 1)):
            if newest_first:
                start = f"({cursor}" if cursor else high
                members = self._redis.zrevrangebylex(index_key, start, low, 0, batch_size)
            else:
                start = f"({cursor}" if cursor else low
                members = self._redis.zrangebylex(index_key, start, high, 0, batch_size)
            for member, raw in zip(members, self._fetch_raw_entries(members), strict=True):
                if len(entries) == limit:
                    return LogPage(entries, cursor)
                cursor = decode_text(member)
                entry = raw and LogEntry.decode(raw)
                if (
                    entry
                    and source in (None, entry.airing.source)
                    and reference in (None, entry.airing.reference)
                    and (predicate is None or predicate(entry))
                ):
                    entries.append(entry)
            if len(members) < batch_size:
                return LogPage(entries, None)
        return LogPage(entries, cursor)

    def unmask_cursor(self, masked: str) -> str:
        """Invert `mask_cursor`. If its entry is gone, resume at the newest entry of its time."""
        time_prefix = masked[:_TIME_DIGITS]
        upper_bound = f"{time_prefix}~"
        members = self._redis.zrangebylex(get_log_index_key(), f"[{time_prefix}", f"[{upper_bound}")
        cursors = map(decode_text, members)
        return next((cursor for cursor in cursors if mask_cursor(cursor) == masked), upper_bound)

    def iter_entries(
        self,
        source: str | None = None,
        reference: str | None = None,
        since: float | None = None,
        until: float | None = None,
    ) -> Iterator[LogEntry]:
        """Yield all matching entries, oldest first."""
        return map(LogEntry.decode, self._iter_raw_entries(source, reference, since, until))

    def iter_undecided(self) -> Iterator[LogEntry]:
        """Yield the entries that have alternatives, oldest first."""
        if not self._redis.exists(UNDECIDED_INDEXED_KEY):
            for entry in self.iter_entries():
                if entry.airing.alternatives:
                    member = _encode_member(entry.time, entry.airing.id)
                    self._redis.zadd(UNDECIDED_AIRINGS_KEY, {member: 0})
            with suppress(ResponseError):  # At `maxmemory`, the next call scans again.
                self._redis.set(UNDECIDED_INDEXED_KEY, "")
        entries = map(LogEntry.decode, self._iter_indexed(UNDECIDED_AIRINGS_KEY, None, None))
        return (entry for entry in entries if entry.airing.alternatives)

    def iter_summaries(
        self, source: str | None, reference: str | None, since: float, until: float
    ) -> Iterator[AiringSummary | None]:
        """Yield a summary of each matching entry, or None for one without a wall-clock time."""
        return map(AiringSummary.decode, self._iter_raw_entries(source, reference, since, until))

    def get_totals(self) -> dict[tuple[str, str], int]:
        """Count ended airings by source and extent. Files without a clock have the source ''."""
        totals = {}
        for field, raw_count in self._redis.hgetall(LOG_TOTALS_KEY).items():
            extent, source = decode_text(field).split(" ", 1)
            if count := int(raw_count):
                totals[source, extent] = count
        return totals

    def list_open_sources(self) -> list[str]:
        """Return the sources that have an airing without an `end`."""
        return sorted(set(map(decode_text, self._redis.hvals(OPEN_AIRINGS_KEY))))

    def _iter_raw_entries(
        self, source: str | None, reference: str | None, since: float | None, until: float | None
    ) -> Iterator[bytes]:
        return self._iter_indexed(get_log_index_key(source, reference), since, until)

    def _iter_indexed(
        self, index_key: str, since: float | None, until: float | None
    ) -> Iterator[bytes]:
        low, high = _encode_bounds(since, until)
        while members := self._redis.zrangebylex(index_key, low, high, 0, _SCAN_BATCH_SIZE):
            yield from filter(None, self._fetch_raw_entries(members))
            if len(members) < _SCAN_BATCH_SIZE:
                return
            low = f"({decode_text(members[-1])}"

    def _fetch_raw_entries(self, members: Sequence[bytes]) -> list[bytes | None]:
        ids = [member[_TIME_DIGITS:] for member in members]
        return self._redis.hmget(LOG_ENTRIES_KEY, ids) if ids else []


def _encode_bounds(since: float | None, until: float | None) -> tuple[str, str]:
    return (
        "-" if since is None else f"[{_encode_member(since)}",
        "+" if until is None else f"({_encode_member(until)}",
    )
