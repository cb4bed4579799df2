"""Searches a recorder's directory as one channel with clock times, joining adjacent files."""

import math
import time
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from vcdstream.store.coverage import NOT_RECORDED
from vcdstream.util.clock import find_zone
from vcdstream.util.errors import MediaError
from vcdstream_daemon.ingest.directories.file_queue import FileJob, FileQueue
from vcdstream_daemon.ingest.directories.file_search import FileSearch
from vcdstream_daemon.ingest.directories.poller import IDLE_WAIT_SECONDS
from vcdstream_daemon.ingest.directories.snapshot import FileSnapshot
from vcdstream_daemon.ingest.directories.start_time import find_start_time
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.settings import Settings

JOIN_TOLERANCE_SECONDS = 2.0
"""Largest difference between a file's start and the previous end. Names are rounded to seconds."""
_DRIFT_CORRECTION_SECONDS = 0.1
"""How far one file moves the clock towards the time in its name."""
_NEXT_FILE_SETTLE_PERIODS = 3
"""The wait for the next file is one file's duration plus this many times `settle_seconds`."""
_INCOMPLETE_FILE_EXTRA_TIMEOUTS = 2
"""Further waits of that length, while there is an incomplete file that may be the next."""
_MAX_PENDING_SECONDS = 6.0
"""A verdict does not wait for the search of this much media, which the next file completes."""
_MAX_MTIME_ERROR_SECONDS = 60.0
"""A file server's clock may be this far behind the recorder's."""
_MAX_CACHED_START_TIMES = 200_000


class StartTimeCache:
    """The start of each file, as a Unix time."""

    def __init__(
        self, directory: Path, settings: Settings, process_context: ProcessContext
    ) -> None:
        self._directory, self._process_context = directory, process_context
        self._zone = find_zone(settings.recorder_timezone or settings.timezone)
        self.find_start_time = lru_cache(maxsize=_MAX_CACHED_START_TIMES)(self._read_start_time)

    def _read_start_time(self, snapshot: FileSnapshot) -> float | str:
        """Return the start time, or the reason why it is unknown."""
        self._process_context.record_heartbeat()
        if snapshot.path.is_symlink():
            return "it is a link"
        try:
            return find_start_time(snapshot.path, self._directory, self._zone).timestamp()
        except MediaError as error:
            return error.reason
        except OSError as error:
            return str(error)


class ChannelSearch(FileSearch):
    def __init__(self, file_queue: FileQueue, first_job: FileJob) -> None:
        super().__init__(file_queue, first_job)
        self._origin_time = file_queue.get_sort_key(first_job.snapshot)
        """The Unix time of position 0."""

    def get_clock_time(self, position: float) -> datetime:
        return datetime.fromtimestamp(self._origin_time + position, UTC)

    def get_recorded_seconds(self, job: FileJob) -> float | None:
        """A recording ends at the start of the next file, or else at its modification time."""
        start_time = self.file_queue.get_sort_key(job.snapshot)
        start_times = map(self.file_queue.get_sort_key, self.file_queue.snapshots)
        end_time = min((time for time in start_times if time > start_time), default=math.inf)
        modified_at = job.snapshot.stat.mtime_ns / 1e9
        if start_time < modified_at < end_time - _MAX_MTIME_ERROR_SECONDS:
            end_time = modified_at
        return end_time - start_time if end_time < math.inf else None

    def run(self) -> None:
        super().run()
        end_time = self._origin_time + self.position
        self.file_queue.store.coverage.record_gap_cause(self.source, end_time, NOT_RECORDED)

    def find_next_job(self, job: FileJob) -> FileJob | None:
        super().find_next_job(job)
        if job.error:
            return None
        # A recorder that writes in real time completes the next file one file's duration from now.
        settle_seconds = self.file_queue.settings.settle_seconds
        timeout_seconds = job.end - job.start + _NEXT_FILE_SETTLE_PERIODS * settle_seconds
        deadline = time.monotonic() + timeout_seconds
        stop_event = self.process_context.stop_event
        while not stop_event.is_set():
            snapshot = self.file_queue.peek_next_file([claimed.snapshot for claimed in self.jobs])
            if snapshot and self.file_queue.get_sort_key(snapshot) < math.inf:
                return self._claim_if_adjacent(snapshot, job.end)
            if (
                not self.open_airing_ids
                and self.undecided_position >= self.position
                and self.searched_position > job.end - _MAX_PENDING_SECONDS
            ):
                self.complete_jobs(lambda _: True)
            if time.monotonic() > deadline and self.file_queue.unprocessed_count <= len(self.jobs):
                return None
            if time.monotonic() > deadline + _INCOMPLETE_FILE_EXTRA_TIMEOUTS * timeout_seconds:
                return None
            stop_event.wait(IDLE_WAIT_SECONDS)
        if self.open_airing_ids:
            job.is_read = False  # The next process reads this file again, with its successor.
        return None

    def _claim_if_adjacent(self, snapshot: FileSnapshot, end_position: float) -> FileJob | None:
        gap_seconds = self.file_queue.get_sort_key(snapshot) - (self._origin_time + end_position)
        if abs(gap_seconds) > JOIN_TOLERANCE_SECONDS:
            return None
        if abs(gap_seconds) > JOIN_TOLERANCE_SECONDS / 2:
            self._origin_time += math.copysign(_DRIFT_CORRECTION_SECONDS, gap_seconds)
        return self.file_queue.claim_next_file()
