"""Backup of the store to one file, which can be restored into any version of Redis or Valkey.

The file is a gzipped sequence of msgpack lists, each starting with its type. A monitor may run
during a backup: each reference is read atomically; airings are read after the searched spans, so
that no searched span lacks its airings; the events that were added meanwhile are read last,
atomically with their airings; and indexes are rebuilt instead of copied.
"""

import gzip
import json
import os
import secrets
import shutil
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import msgpack
from redis import ResponseError

from vcdstream.store import FORMAT_VERSION, Store, check_format, keys
from vcdstream.store.backup_files import dump_files, resolve_file_name, restore_file_chunk
from vcdstream.store.connection import (
    RedisClient,
    StoreError,
    check_server_version,
    decode_text,
    run_deletion_transaction,
)
from vcdstream.store.entries import LogEntry
from vcdstream.store.log_reader import queue_index_updates
from vcdstream.store.memory import read_memory_usage
from vcdstream.store.references import RedisReferenceStore, decode_reference
from vcdstream.util.byte_sizes import format_byte_size

_MAGIC = "vcdstream backup"
_BATCH_SIZE = 1000
_REBUILT_KEY_PREFIXES = (
    keys.LIBRARY_PREFIX.encode(),
    keys.BLOBS_PREFIX.encode(),
    keys.LOG_INDEX_PREFIX.encode(),
    keys.LOG_ENTRIES_KEY.encode(),
    keys.FORMAT_KEY.encode(),
    keys.VERDICT_COUNTS_KEY.encode(),
)
"""A restore rebuilds these keys from the references, the log entries and the verdicts."""
_MAX_TRANSIENT_TTL_MS = 600_000
"""A key that expires within this time is a lock or a heartbeat, and is not backed up."""

_DECODING_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error, ValueError, msgpack.UnpackException)
_KEYS_OF_EMPTY_STORE = (keys.FORMAT_KEY.encode(), keys.STORE_ID_KEY.encode())
_READ_NEW_EVENTS_SCRIPT = """
local events = redis.call("XRANGE", KEYS[1], "(" .. ARGV[1], "+", "COUNT", ARGV[2])
local entries = {}
for _, event in ipairs(events) do
    for _, pattern in ipairs({'"id":"(.-)"', '"merged_into":"(.-)"'}) do
        local id = string.match(event[2][2], pattern)
        if id then entries[#entries + 1] = {id, redis.call("HGET", KEYS[2], id)} end
    end
end
return {events, entries}
"""
"""Returns a batch of events, and the current log entry (or nil) of each id that they name."""

_BackupRecord = list[Any]


class BackupCounts(NamedTuple):
    references: int
    airings: int


def create_backup(
    store: Store, path: Path, data_directory: Path = Path(), directories: Sequence[Path] = ()
) -> BackupCounts:
    """Write a backup to `path` atomically. Only the file's owner can read it.

    It includes the files under `directories`, which are in `data_directory`. An existing file is
    replaced only if it is a backup of the same store.
    """
    if not path.parent.is_dir():
        raise StoreError(f"{path.parent}: no such directory")
    store_id = _get_store_id(store.redis)
    if path.exists():
        _check_replaceable(path, store, store_id)
    counts = BackupCounts(store.shelf.count_references(), store.log.count_entries())
    properties = {"store_id": store_id, "data_directory": os.fsencode(data_directory.absolute())}
    descriptor, temporary_path = tempfile.mkstemp(".part", f".{path.name}.", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            with gzip.GzipFile("", "wb", 1, file) as compressed:
                compressed.write(msgpack.packb([_MAGIC, FORMAT_VERSION, properties]))
                for record in chain(
                    _dump_store(store.redis), dump_files(data_directory, directories)
                ):
                    compressed.write(msgpack.packb(record))
            file.flush()
            os.fsync(descriptor)
        Path(temporary_path).replace(path)
    finally:
        Path(temporary_path).unlink(missing_ok=True)
    store.record_backup_time(time.time())
    return counts


def restore_backup(
    redis: RedisClient, path: Path, data_directory: Path | None = None
) -> BackupCounts:
    """Restore `path` into an empty store, which cannot be opened until this has finished.

    The backup's files are written to `data_directory`, or with None are skipped.
    """
    check_server_version(redis)
    store_bytes, file_sizes = _verify_backup(path)
    file_paths = {}
    if data_directory and file_sizes:
        file_paths = {name: resolve_file_name(data_directory, name) for name in file_sizes}
        _check_free_space(data_directory, file_sizes.total())
    if redis.exists(keys.RESTORING_KEY):
        for batch in _iter_batches(set(_scan_durable_keys(redis)) - {keys.RESTORING_KEY.encode()}):
            redis.delete(*batch)
    elif any(key not in _KEYS_OF_EMPTY_STORE for key in _scan_durable_keys(redis)):
        raise StoreError(
            "the store is not empty: restore into a new data directory or Redis database"
        )
    read_memory_usage(redis).check_available(store_bytes, str(path))
    redis.mset({keys.RESTORING_KEY: 1, keys.FORMAT_KEY: FORMAT_VERSION})
    old_directory = Path(os.fsdecode(_read_properties(path).get("data_directory", b"")))
    new_paths = {
        str(old_directory / os.fsdecode(name)): str(new_path.absolute())
        for name, new_path in file_paths.items()
    }
    reference_store = RedisReferenceStore(redis)
    for record_type, header, value in _read_records(path):
        writes = redis.pipeline(transaction=False)
        if record_type == "reference":
            reference = decode_reference(header)
            reference = replace(reference, path=new_paths.get(reference.path, reference.path))
            blobs = {name.decode(): blob for name, blob in value}
            reference_store.put_reference(reference, blobs, None)
        elif record_type == "airings":
            _queue_entries_restore(redis, writes, dict(value))
        elif record_type != "file":
            _queue_key_restore(writes, record_type, header, value)
        elif file_paths:
            restore_file_chunk(file_paths[header], *value)
        writes.execute()
    stored_verdicts = dict(redis.hscan_iter(keys.VERDICTS_KEY, count=_BATCH_SIZE)).values()
    for outcome, count in Counter(json.loads(raw)["outcome"] for raw in stored_verdicts).items():
        redis.hset(keys.VERDICT_COUNTS_KEY, outcome, count)
    redis.delete(keys.RESTORING_KEY)
    return BackupCounts(reference_store.count_references(), redis.hlen(keys.LOG_ENTRIES_KEY))


def _get_store_id(redis: RedisClient) -> str | None:
    """Return the store's id, which its first backup creates. None if Redis refuses that write."""
    if not redis.exists(keys.STORE_ID_KEY):
        with suppress(ResponseError):  # This kind of transaction is accepted at `maxmemory`.
            run_deletion_transaction(
                redis,
                keys.STORE_ID_KEY,
                keys.REFERENCES_KEY,
                "",
                lambda writes: writes.set(keys.STORE_ID_KEY, secrets.token_hex(16), nx=True),
            )
    store_id = redis.get(keys.STORE_ID_KEY)
    return decode_text(store_id) if store_id else None


def _check_replaceable(path: Path, store: Store, store_id: str | None) -> None:
    if not _is_backup(path):
        raise StoreError(f"{path} exists and is not a backup: choose another name")
    try:
        backup_id = _read_properties(path).get("store_id")
        if backup_id == store_id if backup_id and store_id else _has_common_origin(path, store):
            return
    except _DECODING_ERRORS:
        raise StoreError(f"{path} is a damaged backup: delete it, or choose another name") from None
    raise StoreError(
        f"{path} is a backup of another store: check --data-dir and --redis-url, "
        "or choose another name"
    )


def _has_common_origin(path: Path, store: Store) -> bool:
    """Return whether a backup shares a reference or an airing with `store`, or has neither."""
    is_empty = True
    for record_type, header, value in _read_records(path):
        if record_type == "reference":
            reference = decode_reference(header)
            current = store.shelf.get_reference(reference.id)
            if current and current.added_at == reference.added_at:
                return True
        elif record_type == "airings":
            for id, raw in value:
                entry = store.log.get_entry(decode_text(id))
                if raw and entry and entry.logged_at == LogEntry.decode(raw).logged_at:
                    return True
        else:
            continue
        is_empty = False
    return is_empty


def _check_free_space(directory: Path, required_bytes: int) -> None:
    directory.mkdir(0o700, parents=True, exist_ok=True)
    if required_bytes > (free_bytes := shutil.disk_usage(directory).free):
        raise StoreError(
            f"the backup's files need {format_byte_size(required_bytes)}, "
            f"but {directory} has only {format_byte_size(free_bytes)} free"
        )


def _queue_entries_restore(
    redis: RedisClient, writes: RedisClient, entries: dict[bytes, bytes | None]
) -> None:
    """Store `entries` in place of those that were restored earlier. None deletes an entry."""
    old_entries = redis.hmget(keys.LOG_ENTRIES_KEY, list(entries))
    for (id, raw), old_raw in zip(entries.items(), old_entries, strict=True):
        entry = LogEntry.decode(raw) if raw else None
        queue_index_updates(writes, old_raw and LogEntry.decode(old_raw), entry)
        if entry:
            writes.hset(keys.LOG_ENTRIES_KEY, id, raw)
            for alias in entry.aliases:
                writes.hset(keys.LOG_ALIASES_KEY, alias, id)
        else:
            writes.hdel(keys.LOG_ENTRIES_KEY, id)


def _scan_durable_keys(redis: RedisClient) -> Iterator[bytes]:
    for batch in _iter_batches(redis.scan_iter(f"{keys.KEY_PREFIX}*", _BATCH_SIZE)):
        reads = redis.pipeline(transaction=False)
        for key in batch:
            reads.pttl(key)
        for key, ttl_ms in zip(batch, reads.execute(), strict=True):
            is_durable = ttl_ms == -1 or ttl_ms > _MAX_TRANSIENT_TTL_MS
            if is_durable and not key.startswith(keys.LIVE_STATUS_PREFIX.encode()):
                yield key


def _iter_batches(items: Iterable[Any]) -> Iterator[list[Any]]:
    remaining = iter(items)
    while batch := list(islice(remaining, _BATCH_SIZE)):
        yield batch


def _dump_store(redis: RedisClient) -> Iterator[_BackupRecord]:
    for id in redis.hkeys(keys.REFERENCES_KEY):
        while raw := redis.hget(keys.REFERENCES_KEY, id):
            blobs = redis.hgetall(keys.get_blobs_key(decode_reference(raw).version))
            if redis.hget(keys.REFERENCES_KEY, id) == raw:  # Retry if it was replaced meanwhile.
                yield ["reference", raw, list(blobs.items())]
                break
    copied = {key for key in _scan_durable_keys(redis) if not key.startswith(_REBUILT_KEY_PREFIXES)}
    last_event_id = b"0-0"
    for key in sorted(copied | {keys.LIBRARY_HISTORY_KEY.encode()}):
        for record in _dump_key(redis, key):
            if record[:2] == ["stream", keys.EVENTS_KEY.encode()]:
                last_event_id = record[2][-1][0]
            yield record
    yield from (["airings", "", batch] for batch in _iter_batches(_scan_log_entries(redis)))
    yield from _dump_new_events(redis, last_event_id)


def _dump_new_events(redis: RedisClient, last_id: bytes) -> Iterator[_BackupRecord]:
    """Yield the events after `last_id` with their airings, up to one instant."""
    script_keys = keys.EVENTS_KEY, keys.LOG_ENTRIES_KEY
    while True:
        events, entries = redis.eval(_READ_NEW_EVENTS_SCRIPT, 2, *script_keys, last_id, _BATCH_SIZE)
        if events:
            last_id = events[-1][0]
            yield ["stream", keys.EVENTS_KEY.encode(), [(id, [fields]) for id, fields in events]]
        if entries:
            yield ["airings", "", entries]
        if len(events) < _BATCH_SIZE:
            return


def _scan_log_entries(redis: RedisClient) -> Iterator[tuple[bytes, bytes]]:
    visited_ids: set[bytes] = set()  # HSCAN can return a field more than once.
    for id, raw in redis.hscan_iter(keys.LOG_ENTRIES_KEY, count=_BATCH_SIZE):
        if id not in visited_ids:
            visited_ids.add(id)
            yield id, raw


def _dump_key(redis: RedisClient, key: bytes) -> Iterator[_BackupRecord]:
    key_type, ttl_ms = redis.pipeline().type(key).pttl(key).execute()
    groups = list(_dump_consumer_groups(redis, key)) if key_type == b"stream" else []
    items: Iterable[Any] = ()
    match key_type:
        case b"string":
            items = [value] if (value := redis.get(key)) is not None else []
        case b"list":
            items = redis.lrange(key, 0, -1)
        case b"set":
            items = redis.sscan_iter(key, count=_BATCH_SIZE)
        case b"hash":
            items = redis.hscan_iter(key, count=_BATCH_SIZE)
        case b"zset":
            items = redis.zscan_iter(key, count=_BATCH_SIZE)
        case b"stream":
            items = _dump_stream(redis, key)
    yield from ([key_type.decode(), key, batch] for batch in _iter_batches(items))
    yield from (["group", key, group] for group in groups)
    if ttl_ms > 0:
        yield ["expiry", key, ttl_ms]


def _dump_stream(redis: RedisClient, key: bytes) -> Iterator[Any]:
    start = b"-"
    while entries := redis.xrange(key, start, count=_BATCH_SIZE):
        yield from ((id, list(fields.items())) for id, fields in entries)
        start = b"(" + entries[-1][0]


def _dump_consumer_groups(redis: RedisClient, key: bytes) -> Iterator[Any]:
    for group in redis.xinfo_groups(key):
        pending = redis.xpending_range(key, group["name"], "-", "+", 2**31)
        claims = [(entry["consumer"], entry["message_id"]) for entry in pending]
        yield group["name"], group["last-delivered-id"], claims


def _queue_key_restore(writes: RedisClient, record_type: str, key: bytes, value: Any) -> None:
    if not key.startswith(keys.KEY_PREFIX.encode()):
        raise StoreError(f"the backup has the key {key!r}, without the prefix {keys.KEY_PREFIX!r}")
    match record_type:
        case "string":
            writes.set(key, *value)
        case "list":
            writes.rpush(key, *value)
        case "set":
            writes.sadd(key, *value)
        case "hash":
            writes.hset(key, mapping=dict(value))
        case "zset":
            writes.zadd(key, dict(value))
        case "stream":
            for id, fields in value:
                writes.xadd(key, dict(fields), id)
        case "group":
            group, last_delivered_id, claims = value
            writes.xgroup_create(key, group, last_delivered_id, mkstream=True)
            for consumer, id in claims:
                writes.xclaim(key, group, consumer, 0, [id], force=True, justid=True)
        case "expiry":
            writes.pexpire(key, value)


def _is_backup(path: Path) -> bool:
    try:
        with gzip.open(path) as file:
            return _MAGIC.encode() in file.read(32)
    except _DECODING_ERRORS:
        return False


def _read_properties(path: Path) -> dict[str, Any]:
    """Return the properties in the header. A backup of release 0.2.0 or earlier has none."""
    with gzip.open(path) as file:
        _, _, *properties = msgpack.Unpacker(file).unpack()
    return dict(*properties)


def _read_records(path: Path) -> Iterator[_BackupRecord]:
    with gzip.open(path) as file:
        records = msgpack.Unpacker(file, max_buffer_size=2**31 - 1)
        check_format(next(records)[1], str(path))
        yield from records


def _verify_backup(path: Path) -> tuple[int, Counter[bytes]]:
    """Check a backup. Return the uncompressed bytes of its store, and of each of its files."""
    if not _is_backup(path):
        raise StoreError(f"{path} is not a vcdstream backup")
    store_bytes, file_sizes = 0, Counter[bytes]()
    try:
        for record in _read_records(path):
            if record[0] == "file":
                file_sizes[record[1]] += len(record[2][-1])
            else:
                store_bytes += len(msgpack.packb(record))
    except _DECODING_ERRORS:
        raise StoreError(f"{path} is damaged or truncated") from None
    return store_bytes, file_sizes
