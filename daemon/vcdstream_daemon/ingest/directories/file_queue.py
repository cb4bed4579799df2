"""The queue of one watched directory: it yields complete files, and stores their verdicts."""

import hashlib
import math
import time
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from redis import RedisError

from vcdstream.media.container import open_media
from vcdstream.model.records import Span
from vcdstream.model.verdicts import UNSEARCHED_PREFIX, Verdict
from vcdstream.store import Store
from vcdstream.store.abandoned_airings import AbandonedAiringCloser
from vcdstream.store.feedback import FeedbackStore
from vcdstream.store.placements import FileMovedError, FilePlacement
from vcdstream.util.errors import MediaError
from vcdstream.util.text import format_count
from vcdstream_daemon.evidence.disk_budget import DiskBudget
from vcdstream_daemon.ingest.directories.claims import (
    MAX_FAILED_ATTEMPTS,
    MAX_STARTED_ATTEMPTS,
    ClaimDirectory,
    FileClaim,
)
from vcdstream_daemon.ingest.directories.file_registry import (
    ProcessedFileRegistry,
    open_without_following,
)
from vcdstream_daemon.ingest.directories.poller import DirectoryPoller
from vcdstream_daemon.ingest.directories.recorder_health import RecorderHealthReporter
from vcdstream_daemon.ingest.directories.snapshot import FileSnapshot, format_path
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.settings import Settings

_HASH_BLOCK_BYTES = 1 << 20


@dataclass
class FileJob:
    """A claimed file. Its times are positions in the pipeline that reads it, in seconds."""

    snapshot: FileSnapshot
    claim: FileClaim
    sha256: str = ""
    placement: FilePlacement = field(init=False)
    """Set before the file is searched."""
    start: float = 0.0
    end: float = 0.0
    is_read: bool = False
    error: str = ""
    unsearched: str = ""
    """Describes the intervals that were read but could not be searched."""
    searched_seconds: float = 0.0
    run: str = ""
    """Identifies the pipeline run that searched the file, if any did."""
    is_library_empty: bool = False

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)

    @property
    def is_last_attempt(self) -> bool:
        return self.claim.attempt_count >= MAX_FAILED_ATTEMPTS

    def build_verdict(self, source: str) -> Verdict:
        """Return the verdict without the file's airings."""
        unsearched = self.unsearched
        if self.is_library_empty:
            unsearched = f"{UNSEARCHED_PREFIX}the library was empty"
        return Verdict(
            path=self.snapshot.name,
            outcome="failed" if self.error or unsearched else "clean",
            sha256=self.sha256,
            seconds=round(self.searched_seconds, 2),
            reason=self.error or unsearched,
            size=self.snapshot.stat.size,
            mtime_ns=self.snapshot.stat.mtime_ns,
            attempts=min(self.claim.attempt_count, MAX_STARTED_ATTEMPTS),
            source=source,
        )


class FileQueue:
    def __init__(
        self,
        directory: Path,
        settings: Settings,
        store: Store,
        process_context: ProcessContext,
        channel: str | None = None,
        find_start_time: Callable[[FileSnapshot], float | str] | None = None,
    ) -> None:
        """`channel` is the source of all files in a recorder's `directory`.

        `find_start_time` returns the Unix time at which such a file starts, or why that is unknown.
        """
        store.log = store.log.with_fencing_token(process_context.fencing_token)
        store.verdicts.set_policy(settings.match_policy)
        self.directory, self.settings, self.store = directory, settings, store
        self.process_context = process_context
        self.metric_label = channel or format_path(directory)
        """The value of the metrics' `source` label."""
        self.unprocessed_count = 0
        """Files with no verdict, whether complete or not."""
        self.snapshots: list[FileSnapshot] = []
        """All files of the latest poll."""
        self.registry = ProcessedFileRegistry(
            store, DiskBudget.from_settings(settings).archive_directory
        )
        self._channel, self._find_start_time = channel, find_start_time
        self._health = RecorderHealthReporter(channel, store, process_context) if channel else None
        self._airing_closer = AbandonedAiringCloser(store.log)
        self._claims = ClaimDirectory(settings.data_dir / "claims", settings.settle_seconds)
        self._poller = DirectoryPoller(directory, settings, process_context)
        self._complete_files: deque[FileSnapshot] = deque()

    def get_source_name(self, snapshot: FileSnapshot) -> str:
        return self._channel or snapshot.name

    def get_sort_key(self, snapshot: FileSnapshot) -> float:
        """Return the start time of a recorder's file, or infinity if it is unknown."""
        start_time = self._find_start_time and self._find_start_time(snapshot)
        return start_time if isinstance(start_time, float) else math.inf

    def peek_next_file(self, claimed_files: Collection[FileSnapshot] = ()) -> FileSnapshot | None:
        """Return the next complete file that is not one of the caller's `claimed_files`."""
        self.process_context.record_heartbeat()
        if self._poller.is_due():
            self._refresh_queue()
        while self._complete_files and self._complete_files[0] in claimed_files:
            self._complete_files.popleft()
        return self._complete_files[0] if self._complete_files else None

    def claim_next_file(self) -> FileJob | None:
        """Claim the result of `peek_next_file`. Return None if it is not to be searched now.

        Files wait while the library is empty, except a recorder's, which look-back needs.
        """
        snapshot = self._complete_files.popleft()
        is_library_empty = not self.store.shelf.count_references()
        if is_library_empty and not self._channel:
            self._complete_files.clear()
            return None
        claim = self._claims.try_claim(snapshot)
        if claim is None:
            return None
        job = FileJob(snapshot, claim, is_library_empty=is_library_empty)
        try:
            if snapshot.is_unchanged() and self.registry.filter_unprocessed([snapshot]):
                return job if self._prepare_job(job) else None
            claim.release_completed()
            return None
        except FileMovedError:
            claim.release_uncounted()
            return None
        except RedisError:
            claim.release_uncounted()
            raise

    def complete_job(
        self,
        job: FileJob,
        verdict: Verdict | None = None,
        open_airing_ids: Collection[str] | None = None,
    ) -> None:
        """Store the verdict, unless the file has changed or will be retried, and release the claim.

        `open_airing_ids` is from the pipeline that read the file, or None if none did.
        """
        if not job.snapshot.is_unchanged():
            job.claim.release_completed()
            return
        if job.error and not job.is_last_attempt:
            job.claim.release_failed()
            return
        source = self.get_source_name(job.snapshot)
        if open_airing_ids is not None or not self._channel:
            self._airing_closer.close_for_source(source, open_airing_ids or ())
        log = self.store.log
        if verdict or not job.run:
            verdict = verdict or job.build_verdict(source)
            log.write_results(source, run="", found_by="file", verdict=verdict)
        else:
            FeedbackStore(self.store).apply_identical_rejections(source, job.sha256)
            log.run_transaction(
                source,
                lambda transaction: log.file_verdicts.queue_search_result(
                    transaction.writes, job.build_verdict(source), job.placement, job.run
                ),
            )
        self._mark_processed(job)

    def _prepare_job(self, job: FileJob) -> bool:
        """Return True if the file must be searched. Otherwise, release its claim."""
        try:
            if job.snapshot.path.is_symlink():
                job.error = "it is a symbolic link, and links are not followed"
            elif job.claim.attempt_count > MAX_STARTED_ATTEMPTS:
                job.error = f"reading it crashed or hung {MAX_STARTED_ATTEMPTS} times"
            else:
                return self._identify_content(job)
        except MediaError as error:
            job.error = format_path(error.reason)
        except OSError as error:
            job.error = f"it cannot be read: {str(error.strerror).lower()}"
        self.complete_job(job)
        return False

    def _identify_content(self, job: FileJob) -> bool:
        """Set `job.sha256` and `job.placement`. Return whether the content must be searched."""
        snapshot, digest = job.snapshot, hashlib.sha256()
        with open_media(snapshot.path):  # Rejects a file that is not media before it is hashed.
            start_time = self._find_start_time(snapshot) if self._find_start_time else None
        if isinstance(start_time, str):
            raise MediaError(start_time)
        with open_without_following(snapshot.path) as file:
            while block := file.read(_HASH_BLOCK_BYTES):
                digest.update(block)
                self.process_context.record_heartbeat()
                if self.process_context.stop_event.is_set():
                    job.claim.release_uncounted()
                    return False
        job.sha256 = digest.hexdigest()
        if not snapshot.is_unchanged():
            job.claim.release_completed()
            return False
        source = self.get_source_name(snapshot)
        job.placement, verdict = self.registry.place_file(snapshot, job.sha256, source, start_time)
        if verdict:
            self.complete_job(job, verdict)
        return verdict is None

    def _mark_processed(self, job: FileJob) -> None:
        self.registry.mark_processed(job.snapshot)
        job.claim.release_completed()

    def _refresh_queue(self) -> None:
        with self._poller.poll_directory() as snapshots:
            unprocessed_files = self.registry.filter_unprocessed(snapshots)
            complete_files = self._poller.stability_tracker.find_complete_files(
                unprocessed_files, time.monotonic()
            )
            self._close_airings_of_missing_files(snapshots)
        if self._find_start_time:
            complete_files.sort(key=self.get_sort_key)
        if self._health:
            self._health.report_files(snapshots)
        self.snapshots = snapshots
        self._complete_files = deque(complete_files)
        self.unprocessed_count = len(unprocessed_files)
        self._publish_status(len(snapshots))

    def _publish_status(self, file_count: int) -> None:
        name, error = format_path(self.directory), self._poller.error_logger.current_error
        self.process_context.set_gauge("folder_up", not error, folder=name)
        self.process_context.set_gauge("files_waiting", self.unprocessed_count, folder=name)
        state = error or f"{format_count(file_count, 'file')}, {self.unprocessed_count} waiting"
        if self.unprocessed_count and not self._channel and not self.store.shelf.count_references():
            state += " until the library has a reference"
        self.store.live.publish_announcement(
            f"folder {name}",
            state,
            waiting=self.unprocessed_count,
            up=not error,
            needs_attention=bool(error),
        )

    def _close_airings_of_missing_files(self, snapshots: list[FileSnapshot]) -> None:
        prefix = format_path(self.directory).rstrip("/") + "/"
        get_paths = cache(lambda: {snapshot.name for snapshot in snapshots})  # Rarely needed.
        self._airing_closer.close_for_orphaned_sources(
            lambda source: source.startswith(prefix) and source not in get_paths()
        )
