"""Finds what needs attention, for `vcdstream status`."""

import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from redis import ResponseError

from vcdstream.model.references import Reference
from vcdstream.store import Store
from vcdstream.store.connection import describe_redis_error, probe_write_access
from vcdstream.util.byte_sizes import format_byte_size
from vcdstream.util.clock import format_duration
from vcdstream_daemon.cli.library import EMPTY_LIBRARY_MESSAGE
from vcdstream_daemon.delivery.outbox import list_outboxes
from vcdstream_daemon.ingest.live.source_registry import SourceRegistry
from vcdstream_daemon.settings import Settings
from vcdstream_daemon.workers.base import count_search_workers

# The same thresholds as in deploy/prometheus/rules.yml.
MAX_LAG_SECONDS = 10
MAX_MEMORY_FRACTION = 0.85
MIN_FREE_DISK_BYTES = 10**9
MAX_WEBHOOK_BACKLOG_SECONDS = 600
MAX_BACKUP_AGE_SECONDS = 8 * 86400


def find_warnings(
    settings: Settings, store: Store, sources: list[dict[str, Any]], activity: dict[str, Any]
) -> list[str]:
    """`sources` and `activity` are those fields of the status."""
    return [
        *_check_storage(settings, store),
        *_check_library(store.shelf.list_references()),
        *_check_monitor(settings, store, sources),
        *(warning for source in sources for warning in _check_source(source)),
        *(
            f"{topic}: {announcement['text']}"
            for topic, announcement in activity.items()
            if announcement.get("needs_attention")
        ),
        *_check_webhooks(store),
    ]


def _check_storage(settings: Settings, store: Store) -> Iterator[str]:
    yield from store.get_durability_warnings()
    memory = store.get_memory_usage()
    try:
        probe_write_access(store.redis)
    except ResponseError as error:
        yield describe_redis_error(error)
    else:
        if memory.limit and memory.used > MAX_MEMORY_FRACTION * memory.limit:
            yield f"Redis uses {memory.used / memory.limit:.0%} of its memory"
    with suppress(OSError):
        if (free_bytes := shutil.disk_usage(settings.data_dir).free) < MIN_FREE_DISK_BYTES:
            yield f"the disk of {settings.data_dir} has only {format_byte_size(free_bytes)} free"
    backup_time = store.get_last_backup_time()
    if backup_time and (age_seconds := time.time() - backup_time) > MAX_BACKUP_AGE_SECONDS:
        yield f"the last backup is {format_duration(age_seconds)} old"


def _check_library(references: list[Reference]) -> Iterator[str]:
    if not references:
        yield EMPTY_LIBRARY_MESSAGE
    for reference in references:
        if reference.needs_backfill and reference.detail_error:
            yield (
                f"airings of {reference.id} cannot be checked for differences, "
                "or found at another pitch or tempo: "
                f"{reference.detail_error}; add its original file again"
            )


def _check_monitor(
    settings: Settings, store: Store, sources: list[dict[str, Any]]
) -> Iterator[str]:
    # Playlists are omitted, because reading one may need the network.
    registry = SourceRegistry(settings.model_copy(update={"playlists": []}), store)
    expected_names = registry.get_all_sources().keys()
    live_names = {status.name for status in store.live.list_statuses()}
    if not live_names and not store.live.is_monitor_running():
        if sources or expected_names or settings.playlists or settings.watch or settings.recorders:
            yield "no monitor is running"
        return
    yield from (
        f"source {name} is not being watched" for name in sorted(expected_names - live_names)
    )
    if not count_search_workers(store.volatile):
        yield "no search worker is running"


def _check_source(source: dict[str, Any]) -> Iterator[str]:
    subject = f"source {source['name']}"
    if source["state"] == "down":
        yield f"{subject} is down: {source['detail']}"
    if source["conditions"]:
        yield f"{subject} is {' and '.join(source['conditions'])}"
    if source["state"] == "up" and source["lag"] > MAX_LAG_SECONDS:
        yield f"the search is {format_duration(source['lag'])} behind {subject}"
    if clock_problem := source["extra"].get("clock"):
        yield f"{subject}: {clock_problem}"


def _check_webhooks(store: Store) -> Iterator[str]:
    for outbox in list_outboxes(store):
        if outbox.is_disabled():
            yield outbox.describe_disabled_state()
        elif (backlog := outbox.get_backlog()).age > MAX_WEBHOOK_BACKLOG_SECONDS:
            cause = backlog.error or "no daemon is sending to it"
            yield f"webhook {outbox.name} is {format_duration(backlog.age)} behind: {cause}"
