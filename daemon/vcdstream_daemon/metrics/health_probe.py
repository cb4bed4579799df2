"""Polls Redis and the disk, so that scrapes and health checks never block on them."""

import shutil
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from redis import RedisError

from vcdstream.store import Store
from vcdstream.store.client import is_replica_error
from vcdstream.store.connection import describe_redis_error, probe_write_access
from vcdstream.store.tags import TagStore
from vcdstream_daemon.runtime.logs import ErrorStateLogger
from vcdstream_daemon.runtime.process_context import SeriesKey, make_series_key
from vcdstream_daemon.workers.base import count_search_workers
from vcdstream_daemon.workers.queues import QUEUE_NAMES, get_queue

REDIS_ROLES = ("store", "queue")
POLL_TIMEOUT_SECONDS = 6.0
"""Redis is considered unresponsive if no poll has completed for this long."""
MAX_READ_ONLY_SECONDS = 30.0
"""/healthz fails when reconnecting has reached only a replica for this long."""


class HealthProbe:
    def __init__(self, store: Store, data_dir: Path) -> None:
        self._store = store
        self._data_dir = data_dir
        self._build_info_key = make_series_key("build_info", {"version": version("vcdstream")})
        self._error_loggers = {
            role: ErrorStateLogger(f"the {role}'s Redis") for role in REDIS_ROLES
        }
        self._values: dict[SeriesKey, float] = {}
        self._last_polled_at = float("-inf")
        self._read_only_since: dict[str, float] = {}

    def poll_health(self) -> None:
        values: dict[SeriesKey, float] = {}
        with suppress(OSError):
            values["disk_free_bytes", ()] = shutil.disk_usage(self._data_dir).free
        for role, connection, read_gauges in (
            ("store", self._store.redis, self._read_store),
            ("queue", self._store.volatile, self._read_queues),
        ):
            try:
                values |= read_gauges()
                probe_write_access(connection)
                self._error_loggers[role].clear_error()
                self._read_only_since.pop(role, None)
            except RedisError as error:
                self._error_loggers[role].log_error(
                    describe_redis_error(error).removeprefix("Redis: ")
                )
                if is_replica_error(error):
                    self._read_only_since.setdefault(role, time.monotonic())
                else:
                    self._read_only_since.pop(role, None)
        self._values, self._last_polled_at = values, time.monotonic()

    def get_gauges(self) -> dict[SeriesKey, float]:
        is_responsive = self.is_redis_responsive()
        values = {self._build_info_key: 1.0} | (self._values if is_responsive else {})
        for role, error_logger in self._error_loggers.items():
            values[make_series_key("redis_up", {"role": role})] = (
                is_responsive and not error_logger.current_error
            )
        return values

    def get_problems(self) -> list[str]:
        if not self.is_redis_responsive():
            return ["Redis does not answer"]
        problems = [
            f"the {role}'s Redis failed"
            for role, logger in self._error_loggers.items()
            if logger.current_error
        ]
        if not problems and not self._values.get(("workers", ())):
            problems.append("no search worker is ready")
        return problems

    def get_failover_problems(self) -> list[str]:
        return [
            f"the {role}'s Redis is a read-only replica"
            for role, since in self._read_only_since.copy().items()
            if time.monotonic() - since > MAX_READ_ONLY_SECONDS
        ]

    def is_redis_responsive(self) -> bool:
        return time.monotonic() - self._last_polled_at < POLL_TIMEOUT_SECONDS

    def _read_store(self) -> dict[SeriesKey, float]:
        totals, memory = self._store.shelf.get_totals(), self._store.get_memory_usage()
        values = {
            "library_references": totals.references,
            "library_duration_seconds": totals.seconds,
            "library_bytes": totals.size,
            "redis_memory_bytes": memory.used or None,
            "redis_memory_limit_bytes": memory.limit or None,
            "lookback_pending_references": len(self._store.coverage.get_lookback_pending()),
            "last_backup_timestamp_seconds": self._store.get_last_backup_time() or 0,
        }
        unlabelled: dict[SeriesKey, float] = {
            (name, ()): value for name, value in values.items() if value is not None
        }
        return unlabelled | self._read_tags()

    def _read_tags(self) -> dict[SeriesKey, float]:
        tags, values = TagStore(self._store.redis), dict[SeriesKey, float]()
        on_air = {(tag.source, tag.concept) for tag in tags.list_open_tags()}
        for (source, concept), seconds in tags.get_totals().items():
            labels = {"source": source, "concept": concept}
            values[make_series_key("concept_seconds_total", labels)] = seconds
            values[make_series_key("concept_on_air", labels)] = (source, concept) in on_air
        return values

    def _read_queues(self) -> dict[SeriesKey, float]:
        connection = self._store.volatile
        values: dict[SeriesKey, float] = {("workers", ()): count_search_workers(connection)}
        for name in QUEUE_NAMES:
            values[make_series_key("queue_depth", {"queue": name})] = get_queue(
                connection, name
            ).count
        return values
