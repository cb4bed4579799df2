"""Searches a file, or a recorder's consecutive files, with one pipeline."""

import logging
import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial

from redis import RedisError

from vcdstream.media.container import open_media
from vcdstream.media.demuxer import MediaPacket, read_packets
from vcdstream.media.searched_time import SearchLedger, format_unsearched
from vcdstream.methods.profiles import parse_profile
from vcdstream.model import spans
from vcdstream.model.records import Medium, Span
from vcdstream.pipeline import Pipeline, StepResult, run_pipeline
from vcdstream.store.fencing import LeaseLostError
from vcdstream.store.file_results import FileResultStore
from vcdstream.store.placements import FileInterval, FileMovedError
from vcdstream.util.errors import MediaError
from vcdstream_daemon.ingest.directories.file_queue import FileJob, FileQueue
from vcdstream_daemon.ingest.directories.snapshot import format_path
from vcdstream_daemon.ingest.pipeline_recorder import PipelineRecorder
from vcdstream_daemon.ingest.retry import (
    RetryingReferenceStore,
    SearchAbortedError,
    call_with_retry,
)
from vcdstream_daemon.workers.client import RemoteSearch

SHUTDOWN_GRACE_SECONDS = 4.0
"""Time for which reading continues after SIGTERM, to reach the end of an open airing."""
_MAX_AUDIO_OVERHANG_SECONDS = 1
"""Audio extends a video file's end only where it continues for longer than this after it."""
_MAX_PACKET_DURATION_SECONDS = 1.0
_RETRY_INTERVAL_SECONDS = 1
_MAX_UNDECIDED_TAIL_SECONDS = 3.0
"""An airing that ends this close to the end of a recorder's file may continue in the next."""

log = logging.getLogger(__name__)


class FileSearch:
    """Searches one file. `ChannelSearch` overrides the methods that concern clock time.

    After `SearchAbortedError`, the airings stay open for a later search to continue.
    """

    def __init__(self, file_queue: FileQueue, first_job: FileJob) -> None:
        self.file_queue, self.process_context = file_queue, file_queue.process_context
        self.source = file_queue.get_source_name(first_job.snapshot)
        self.jobs = [first_job]
        """The files that have no verdict yet."""
        self.position = self.undecided_position = self.searched_position = 0.0
        self._ledger = SearchLedger()
        self._has_input_ended = False
        self._recorder = PipelineRecorder(
            self.source,
            file_queue.settings,
            file_queue.store,
            self.get_clock_time,
            live=False,
            edition=first_job.placement.log_edition,
            list_files=self._list_files,
        )
        self._search = RemoteSearch(
            file_queue.store.volatile, "files", process_context=self.process_context
        )
        self._shutdown_deadline: float | None = None

    @property
    def open_airing_ids(self) -> Collection[str]:
        return self._recorder.open_airing_ids

    def get_clock_time(self, position: float) -> datetime | None:
        return None

    def get_recorded_seconds(self, job: FileJob) -> float | None:
        """Return the time from the start to the end of the file's recording, if that is known."""
        return None

    def find_next_job(self, job: FileJob) -> FileJob | None:
        """Claim the file that continues `job`, which has been read to its end."""
        if not job.snapshot.is_unchanged():
            raise SearchAbortedError  # The file is growing, so its last airing may continue.
        return None

    def run(self) -> None:
        try:
            with suppress(SearchAbortedError, FileMovedError):
                self._search_files()
                self.searched_position = math.inf
                self.complete_jobs(lambda _: self.jobs[-1].is_read)
        finally:
            for job in self.jobs:
                job.claim.release_uncounted()
            with suppress(FileMovedError):
                self._recorder.close()
        for placement, _ in self._list_files():
            self.file_queue.registry.discard_archive(placement)

    def complete_jobs(self, is_final: Callable[[FileJob], bool]) -> None:
        """Store the verdicts of the leading `jobs` for which `is_final` is true."""
        while self.jobs and is_final(job := self.jobs[0]):
            while not self._recorder.flush():
                self._wait_before_retry()
            if not job.searched_seconds and not job.error:
                job.error = "nothing in it could be decoded"
            bounds = Span(job.start, min(job.end, self.searched_position))
            job.unsearched = format_unsearched(
                [
                    gap._replace(start=gap.start - job.start, end=gap.end - job.start)
                    for gap in self._ledger.find_unsearched(bounds)
                ]
            )
            if not job.error and job.snapshot.is_unchanged():
                self._supersede_results(job, bounds)
            job.run = self._recorder.run
            self.file_queue.complete_job(job, open_airing_ids=self.open_airing_ids)
            del self.jobs[0]

    def _supersede_results(self, job: FileJob, bounds: Span) -> None:
        span = self._get_clock_span(Span(bounds.start, bounds.end - _MAX_UNDECIDED_TAIL_SECONDS))
        results = FileResultStore(self.file_queue.store)
        results.supersede_results(job.placement, self._recorder.run, span)

    def _list_files(self) -> list[FileInterval]:
        return [
            FileInterval(
                replace(job.placement, searched_span=self._get_clock_span(job.span)), job.span
            )
            for job in self.jobs
        ]

    def _get_clock_span(self, span: Span) -> Span | None:
        start, end = map(self.get_clock_time, span)
        return Span(start.timestamp(), end.timestamp()) if start and end else None

    def _search_files(self) -> None:
        reference_store = RetryingReferenceStore(self.file_queue.store, self._wait_before_retry)
        is_recording = self.get_clock_time(0) is not None
        profile = parse_profile(
            self.file_queue.settings.profile, "broadcast" if is_recording else "wide"
        )
        pipeline = Pipeline(self.source, reference_store, profile)
        try:
            for progress in run_pipeline(
                self._iterate_packets(), pipeline, self._search_with_retry
            ):
                self._update_totals(progress)
                # A channel continues after its recordings, and a file after a shutdown.
                is_stopping = self._has_input_ended and (
                    self.get_clock_time(0) is not None or not self.jobs[-1].is_read
                )
                self._recorder.record_progress(pipeline, progress, is_stopping=is_stopping)
                decided_position = min(self.undecided_position, self.searched_position)
                self.complete_jobs(partial(_is_decided, position=decided_position))
        except (SearchAbortedError, RedisError, FileMovedError, LeaseLostError):
            raise
        except Exception as error:
            log.exception("%s could not be searched", self.source)
            for job in self.jobs:
                job.is_read, job.error = True, f"searching it failed: {error!r}"

    def _search_with_retry(self, request: bytes) -> bytes:
        return call_with_retry(lambda: self._search(request), self._wait_before_retry)

    def _wait_before_retry(self, _: Exception | None = None) -> None:
        """Wait for one retry interval. Retries are unlimited, since a file loses no media."""
        self.process_context.record_heartbeat()
        if self.process_context.stop_event.wait(_RETRY_INTERVAL_SECONDS):
            raise SearchAbortedError

    def _update_totals(self, progress: StepResult) -> None:
        self.position, self.undecided_position = progress.time, progress.earliest_pending_time
        self._ledger.add_step(progress.searched_by_medium, progress.reception)
        if progress.searched_spans:
            self.searched_position = progress.searched_spans[-1].end
        for metric, amount in (
            ("media_seconds_total", spans.sum_seconds(progress.searched_spans)),
            ("decode_errors_total", progress.decode_error_count),
        ):
            self.process_context.increment_counter(
                metric, amount, source=self.file_queue.metric_label
            )
        for job in self.jobs:
            # As in `scan`, audio that outlasts the video counts, unless another recording follows.
            bounds = job.span if self.get_clock_time(0) else Span(0.0, math.inf)
            searched_spans = spans.clip_spans(progress.searched_spans, bounds)
            job.searched_seconds += spans.sum_seconds(searched_spans)

    def _iterate_packets(self) -> Iterator[MediaPacket]:
        job = self.jobs[0]
        while True:
            for packet in self._read_file(job):
                self.process_context.record_heartbeat()
                if self.process_context.stop_event.is_set() and self._is_shutdown_due():
                    self._has_input_ended = True
                    return
                yield packet
            job.is_read = True
            next_job = self.find_next_job(job)
            if next_job is None:
                self._has_input_ended = True
                return
            next_job.start = next_job.end = job.end
            self.jobs.append(job := next_job)

    def _is_shutdown_due(self) -> bool:
        """Return whether the grace period is over. Abort at once if no airing is open."""
        if not self.open_airing_ids:
            raise SearchAbortedError
        if self._shutdown_deadline is None:
            self._shutdown_deadline = time.monotonic() + SHUTDOWN_GRACE_SECONDS
        return time.monotonic() > self._shutdown_deadline

    def _read_file(self, job: FileJob) -> Iterator[MediaPacket]:
        """Yield the file's packets and advance `job.end`. A `MediaError` becomes `job.error`."""
        try:
            with open_media(job.snapshot.path) as media_input:
                # The writer of a truncated file may only have paused.
                if media_input.is_truncated and not job.is_last_attempt:
                    raise MediaError("the file is cut off")
                primary_medium: Medium = "video" if media_input.video else "audio"
                recorded_seconds = self.get_recorded_seconds(job)
                for packet in read_packets(
                    media_input, job.start, recorded_seconds=recorded_seconds
                ):
                    is_primary = packet.medium == primary_medium
                    if is_primary or packet.time > job.end + _MAX_AUDIO_OVERHANG_SECONDS:
                        duration = min(packet.seconds, _MAX_PACKET_DURATION_SECONDS)
                        job.end = max(job.end, packet.time + duration)
                    yield packet
        except MediaError as error:
            job.error = format_path(error.reason)


def _is_decided(job: FileJob, position: float) -> bool:
    return job.is_read and position >= job.end
