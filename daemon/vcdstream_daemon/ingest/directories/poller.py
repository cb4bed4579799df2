"""Polls a directory at an interval that limits the CPU time spent on it.

File system events are not used: they are lost under load, and network mounts send none.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vcdstream_daemon.ingest.directories.snapshot import (
    FileSnapshot,
    FileStabilityTracker,
    FileStat,
    format_path,
    walk_directory,
)
from vcdstream_daemon.runtime.logs import ErrorStateLogger
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.settings import Settings

IDLE_WAIT_SECONDS = 0.25
"""How long an idle process waits before it calls `DirectoryPoller.is_due` again."""
_POLL_INTERVAL_SECONDS = 1.0
_MAX_POLL_INTERVAL_SECONDS = 45.0
_INTERVAL_SECONDS_PER_CPU_SECOND = 30
"""Limits the polling of a large directory to about 3% of a core."""
_MAX_LOGGED_PATHS = 5

log = logging.getLogger(__name__)


class DirectoryPoller:
    def __init__(
        self, directory: Path, settings: Settings, process_context: ProcessContext
    ) -> None:
        self.stability_tracker = FileStabilityTracker(settings.settle_seconds)
        self.error_logger = ErrorStateLogger(format_path(directory))
        self._directory, self._process_context = directory, process_context
        self._data_directory = settings.data_dir.resolve()
        self._min_interval_seconds = min(_POLL_INTERVAL_SECONDS, settings.settle_seconds / 2)
        self._next_poll_at = 0.0
        self._logged_paths: set[Path] = set()
        self._skipped_files = FileStabilityTracker(settings.settle_seconds)

    def is_due(self) -> bool:
        return time.monotonic() >= self._next_poll_at

    @contextmanager
    def poll_directory(self) -> Iterator[list[FileSnapshot]]:
        """Yield the directory's files. The `with` block's CPU time counts as part of the poll."""
        start_cpu_seconds = time.thread_time()
        snapshots: list[FileSnapshot] = []
        errors: list[OSError] = []
        skipped_paths: set[Path] = set()
        for snapshot in walk_directory(
            self._directory, self._data_directory, errors.append, skipped_paths.add
        ):
            snapshots.append(snapshot)
            self._process_context.record_heartbeat()
        self._log_skipped_paths(skipped_paths)
        if errors:
            subject = "it" if Path(errors[0].filename) == self._directory else errors[0].filename
            reason = str(errors[0].strerror).lower()
            self.error_logger.log_error(f"{subject} cannot be read: {reason}")
        else:
            self.error_logger.clear_error()
        yield snapshots
        cpu_seconds = time.thread_time() - start_cpu_seconds
        interval_seconds = max(
            self._min_interval_seconds, cpu_seconds * _INTERVAL_SECONDS_PER_CPU_SECOND
        )
        self._next_poll_at = time.monotonic() + min(interval_seconds, _MAX_POLL_INTERVAL_SECONDS)

    def _log_skipped_paths(self, paths: set[Path]) -> None:
        """Log each skipped path once, but not a temporary file that is still being written."""
        self._logged_paths &= paths
        snapshots = [
            FileSnapshot(path, FileStat.from_path(path) or FileStat(0, 0, 0))
            for path in paths - self._logged_paths
        ]
        stable_files = self._skipped_files.find_complete_files(snapshots, time.monotonic())
        if new_paths := [snapshot.path for snapshot in stable_files]:
            self._logged_paths.update(new_paths)
            names = ", ".join(map(format_path, new_paths[:_MAX_LOGGED_PATHS]))
            omitted_count = len(new_paths[_MAX_LOGGED_PATHS:])
            log.info(
                "Skipped as hidden, temporary or special: %s%s",
                names,
                f", and {omitted_count} more" if omitted_count else "",
            )
