"""Where each watched file's results are in the log. A placement follows its file when it moves."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from vcdstream.model.records import Airing, Span
from vcdstream.model.schema import RecordSchema
from vcdstream.store.connection import RedisClient, StoreError, decode_text, encode_compact_json
from vcdstream.store.keys import (
    FILE_PLACEMENT_LOOKUP_KEY,
    FILE_PLACEMENTS_KEY,
    get_placement_index_key,
)

_ID_POSITION_STEP_SECONDS = 10
"""An airing's id depends on its position at this resolution, which two searches agree on."""
_START_TOLERANCE_SECONDS = 0.5
"""An airing that starts this shortly before the end of a file belongs to the next file."""
_SCAN_BATCH_SIZE = 2000


class FileMovedError(StoreError):
    """A write was rejected, because its file's results have moved to another source or time."""


@dataclass(frozen=True)
class FilePlacement:
    id: str
    """Stays the same when the file grows or moves. Empty for a file that release 0.2.0 searched."""
    path: str
    source: str
    sha256: str
    size: int
    mtime_ns: int
    inode: int
    edition: str
    """Distinguishes the successive contents of `path`."""
    start_time: float | None = None
    """The Unix time at which a recorder's file starts. None for any other file."""
    searched_span: Span | None = None
    """The Unix time that searches of a recorder's file have read."""

    @property
    def log_edition(self) -> str:
        """The edition of its detections. A channel's airings are distinguished by clock time."""
        return self.edition if self.start_time is None else ""

    @property
    def lookup_keys(self) -> tuple[str, str, str]:
        """The keys by which it is found: its path, its content and its inode."""
        return f"path {self.path}", f"content {self.sha256} {self.mtime_ns}", f"inode {self.inode}"

    def has_same_timeline(self, other: Self) -> bool:
        """Return whether the airings of both would have the same source and times."""
        timelines = {(item.source, item.start_time, item.log_edition) for item in (self, other)}
        return len(timelines) == 1

    def encode(self) -> str:
        return encode_compact_json(_PLACEMENT_SCHEMA.encode_fields(self))

    @classmethod
    def decode(cls, raw: bytes) -> Self:
        values = _PLACEMENT_SCHEMA.decode_fields(json.loads(raw))
        values["searched_span"] = values["searched_span"] and Span(*values["searched_span"])
        return cls(**values)


_PLACEMENT_SCHEMA = RecordSchema(
    FilePlacement,
    id="id",
    path="path",
    source="source",
    sha256="sha256",
    size="size",
    mtime_ns="mtime_ns",
    inode="inode",
    edition="edition",
    start_time="start_time",
    searched_span="searched_span",
)


class FileInterval(NamedTuple):
    """A file, and the interval that it occupies on the timeline of the pipeline that reads it."""

    placement: FilePlacement
    span: Span

    def get_id_seed(self, airing: Airing) -> str:
        """Return what determines the id of `airing`: content, reference and position."""
        offset_seconds = airing.source_start - self.span.start + _START_TOLERANCE_SECONDS
        step_index = math.floor(offset_seconds / _ID_POSITION_STEP_SECONDS)
        return f"{self.placement.sha256} {airing.reference} {step_index}"


def find_file_interval(files: Sequence[FileInterval], position: float) -> FileInterval | None:
    """Return the one of the consecutive `files` that contains `position`, or else the nearest."""
    started = (
        file for file in reversed(files) if file.span.start <= position + _START_TOLERANCE_SECONDS
    )
    return next(started, files[0] if files else None)


class PlacementStore:
    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis

    def get_placement(self, id: str) -> FilePlacement | None:
        raw = self._redis.hget(FILE_PLACEMENTS_KEY, id)
        return FilePlacement.decode(raw) if raw else None

    def find_placements(self, lookup_key: str) -> list[FilePlacement]:
        """Return the placements that have `lookup_key` among their `lookup_keys`."""
        prefix = f"{lookup_key}\0"
        members = self._redis.zrangebylex(
            FILE_PLACEMENT_LOOKUP_KEY, f"[{prefix}", f"({lookup_key}\1"
        )
        ids = (decode_text(member).removeprefix(prefix) for member in members)
        return list(filter(None, map(self.get_placement, ids)))

    def iter_placements(self) -> Iterator[FilePlacement]:
        stored = dict(self._redis.hscan_iter(FILE_PLACEMENTS_KEY, count=_SCAN_BATCH_SIZE))
        return map(FilePlacement.decode, stored.values())

    def list_other_spans(self, placement: FilePlacement, max_seconds: float) -> list[Span]:
        """Return the searched spans of the channel's other files that may overlap `placement`'s.

        `max_seconds` is the longest duration of a file.
        """
        if not (span := placement.searched_span):
            return []
        key = get_placement_index_key(placement.source)
        ids = map(decode_text, self._redis.zrangebyscore(key, span.start, span.end + max_seconds))
        others = (self.get_placement(id) for id in ids if id != placement.id)
        return [other.searched_span for other in others if other and other.searched_span]

    def queue_replacement(
        self, writes: RedisClient, old: FilePlacement | None, new: FilePlacement | None
    ) -> None:
        """Replace `old` with `new` as part of the transaction `writes`."""
        if old:
            writes.hdel(FILE_PLACEMENTS_KEY, old.id)
            writes.zrem(FILE_PLACEMENT_LOOKUP_KEY, *_list_lookup_members(old))
            writes.zrem(get_placement_index_key(old.source), old.id)
        if new:
            writes.zadd(FILE_PLACEMENT_LOOKUP_KEY, dict.fromkeys(_list_lookup_members(new), 0))
            _queue_record(writes, new)

    def require_unmoved(self, placement: FilePlacement) -> FilePlacement:
        """Return the stored state of `placement`. Raise `FileMovedError` if it has moved."""
        stored = self.get_placement(placement.id) or placement
        if not stored.has_same_timeline(placement):
            raise FileMovedError(f"{placement.path} has moved to {stored.path}")
        return stored

    def queue_progress(self, writes: RedisClient, placement: FilePlacement) -> None:
        """Extend the stored `searched_span` by that of `placement`, which must not have moved."""
        stored = self.require_unmoved(placement)
        if span := placement.searched_span:
            old_span = stored.searched_span or span
            span = Span(min(span.start, old_span.start), max(span.end, old_span.end))
            if span != stored.searched_span:
                _queue_record(writes, replace(stored, searched_span=span))


def _list_lookup_members(placement: FilePlacement) -> list[str]:
    return [f"{key}\0{placement.id}" for key in placement.lookup_keys]


def _queue_record(writes: RedisClient, placement: FilePlacement) -> None:
    writes.hset(FILE_PLACEMENTS_KEY, placement.id, placement.encode())
    if span := placement.searched_span:
        writes.zadd(get_placement_index_key(placement.source), {placement.id: span.end})
