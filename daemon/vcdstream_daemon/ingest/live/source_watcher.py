"""The main loop of the process that watches one live source.

One thread receives packets into a queue, one reports health, and the calling thread searches.
"""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace

from vcdstream.media.demuxer import MediaPacket
from vcdstream.media.streams.segments import StreamPosition
from vcdstream.methods.profiles import parse_profile
from vcdstream.model.records import Airing
from vcdstream.pipeline import Pipeline, StepResult, run_pipeline
from vcdstream.store import Store
from vcdstream.store.source_state import SourceStateStore
from vcdstream.util.errors import MediaError
from vcdstream_daemon.ingest.live.health_reporter import (
    SourceHealthReporter,
    estimate_resume_position,
)
from vcdstream_daemon.ingest.live.packet_queue import ContinuousRun, PacketQueue
from vcdstream_daemon.ingest.live.pending_writes import PendingWrites
from vcdstream_daemon.ingest.live.receiver import (
    CAUSE_STOPPED,
    READ_TIMEOUT_SECONDS,
    PacketReceiver,
)
from vcdstream_daemon.ingest.live.watchdog import DecodeWatchdog
from vcdstream_daemon.ingest.pipeline_recorder import (
    INTERRUPTION_MARGIN_SECONDS,
    PipelineRecorder,
    is_truncated,
)
from vcdstream_daemon.ingest.retry import (
    RetryingReferenceStore,
    SearchAbortedError,
    call_with_retry,
)
from vcdstream_daemon.runtime.connections import open_store
from vcdstream_daemon.runtime.logs import ErrorStateLogger
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.settings import Settings
from vcdstream_daemon.settings.sources import Source

SearchFunction = Callable[[bytes], bytes]

_POLL_INTERVAL_SECONDS = 0.1
"""Packets are taken in batches, because waking for each would cost more than reading it."""
_CHECKPOINT_INTERVAL_SECONDS = 30.0
_CHECKPOINT_TOLERANCE_SECONDS = 0.5
"""A run's last step can be this much earlier than its last packet."""


def watch_source(
    settings: Settings, source: Source, search: SearchFunction, process_context: ProcessContext
) -> None:
    """Search `source` until the stop event is set. After an exception, the process must exit."""
    gc.freeze()  # Keeps collections fast, and avoids copying the pages shared with the parent.
    with closing(open_store(settings)) as store:
        SourceWatcher(settings, source, store, search, process_context).run()


class SourceWatcher:
    def __init__(
        self,
        settings: Settings,
        source: Source,
        store: Store,
        search: SearchFunction,
        process_context: ProcessContext,
        timeout_seconds: float = READ_TIMEOUT_SECONDS,
        packet_queue: PacketQueue | None = None,
    ) -> None:
        store.log = store.log.with_fencing_token(process_context.fencing_token)
        self._settings, self._source_name, self._store = settings, source.name, store
        self._search, self._process_context = search, process_context
        self._stop_event = process_context.stop_event
        self._packet_queue = packet_queue or PacketQueue()
        self._receiver = PacketReceiver(
            source,
            self._packet_queue,
            self._stop_event,
            estimate_resume_position(store, source.name),
            self._load_stream_position(source),
            timeout_seconds,
        )
        self._health_reporter = SourceHealthReporter(
            source, store, process_context, self._receiver, self._packet_queue
        )
        self._pending_writes = PendingWrites(source.name, store)
        self._watchdog = DecodeWatchdog()
        self._error_logger = ErrorStateLogger(source.name)
        self._gap_cause: str | None = None
        self._checkpoint_at = time.monotonic() + _CHECKPOINT_INTERVAL_SECONDS
        self._is_interrupted = False
        """Whether the pipeline's packets ended because its run did, and not by a stop request."""

    def run(self) -> None:
        self._receiver.start()
        self._health_reporter.start()
        cause = CAUSE_STOPPED
        try:
            while self._perform_maintenance():
                runs = self._packet_queue.runs
                if runs and (runs[0].end_cause or runs[0].clock.is_ready(time.monotonic())):
                    self._process_run(runs[0])
                    gc.collect()  # Decoders are large, and are in reference cycles.
                    continue
                if self._receiver.down_cause not in (None, self._gap_cause):
                    self._record_gap(time.time(), self._receiver.down_cause or "")
                self._stop_event.wait(_POLL_INTERVAL_SECONDS)
        except SearchAbortedError:
            pass  # Stopped while waiting for Redis or a worker. The undecided media becomes a gap.
        except Exception as error:
            cause = str(error) if isinstance(error, MediaError) else "the source's process failed"
            raise
        finally:
            self._record_gap(time.time(), cause)
            self._pending_writes.close()
            self._health_reporter.close()

    def _process_run(self, run: ContinuousRun) -> None:
        if run.packets:
            last_position = self._search_run(run)
            if self._stop_event.is_set():
                run.clock.finalize_times(time.monotonic())
            self._pending_writes.end_recorder()
            if last_position is not None:
                self._save_checkpoint(last_position + _CHECKPOINT_TOLERANCE_SECONDS)
                end_time = run.clock.get_timestamp(last_position)
                self._record_gap(end_time, run.end_cause or CAUSE_STOPPED)
        if run.end_cause:
            self._packet_queue.drop_first_run()

    def _search_run(self, run: ContinuousRun) -> float | None:
        """Search `run` with a new pipeline, and return the position of the last step."""
        reference_store = RetryingReferenceStore(self._store, self._wait_before_retry)
        pipeline = Pipeline(
            self._source_name, reference_store, parse_profile(self._settings.profile, "broadcast")
        )
        recorder = self._begin_recorder(run)
        self._watchdog.begin_pipeline(recorder.condition_detector.has_video)
        last_position = None
        for progress in run_pipeline(
            self._iterate_packets(run),
            pipeline,
            self._search_with_retry,
            is_lagging=self._packet_queue.is_behind,
        ):
            last_position = progress.time
            if self._is_interrupted:
                events = [_keep_open_if_truncated(event, progress) for event in progress.events]
                progress = replace(progress, events=events)
            recorder.record_progress(pipeline, progress, is_stopping=self._stop_event.is_set())
            self._health_reporter.record_progress(progress)
            self._health_reporter.conditions = recorder.condition_detector.active_conditions
            if (reason := self._watchdog.get_reconnect_reason(progress)) and run.end_cause is None:
                self._receiver.request_reconnect(reason)
            if time.monotonic() >= self._checkpoint_at:
                self._save_checkpoint(progress.earliest_pending_time)
            self._perform_maintenance()
            while self._pending_writes.is_full and self._perform_maintenance():
                self._stop_event.wait(_POLL_INTERVAL_SECONDS)
        return last_position

    def _begin_recorder(self, run: ContinuousRun) -> PipelineRecorder:
        recorder = PipelineRecorder(
            self._source_name,
            self._settings,
            self._store,
            run.clock,
            live=True,
            write_buffer=self._pending_writes.write_buffer,
        )
        recorder.condition_detector.has_video = self._receiver.has_video
        self._pending_writes.recorder, self._gap_cause = recorder, None
        return recorder

    def _iterate_packets(self, run: ContinuousRun) -> Iterator[MediaPacket]:
        self._is_interrupted = False
        while not self._stop_event.is_set():
            has_ended = run.end_cause is not None  # Read first, or a last packet could be missed.
            if queued_packet := self._packet_queue.pop_packet(run):
                yield queued_packet.packet
            elif has_ended:
                self._is_interrupted = True
                return
            elif self._perform_maintenance():
                self._stop_event.wait(_POLL_INTERVAL_SECONDS)

    def _search_with_retry(self, request: bytes) -> bytes:
        response = call_with_retry(lambda: self._search(request), self._wait_before_retry)
        self._error_logger.clear_error()
        return response

    def _wait_before_retry(self, error: Exception) -> None:
        """Wait briefly. Meanwhile the packet queue fills, and skips its packets when full."""
        if not self._perform_maintenance():
            raise SearchAbortedError
        self._error_logger.log_error(error)
        self._stop_event.wait(_POLL_INTERVAL_SECONDS)

    def _perform_maintenance(self) -> bool:
        """Record a heartbeat and execute due writes. Return False if the stop event is set."""
        if self._stop_event.is_set():
            return False
        if self._receiver.is_stalled:
            raise MediaError("the stream no longer carries the tracks that were watched")
        self._process_context.record_heartbeat()
        while self._receiver.clock_steps:
            self._pending_writes.record_clock_step(self._receiver.clock_steps.popleft())
        self._pending_writes.write_due()
        return True

    def _record_gap(self, start_time: float, cause: str) -> None:
        if cause != self._gap_cause:
            self._pending_writes.record_gap(start_time, cause)
        self._gap_cause = cause

    def _save_checkpoint(self, decided_position: float) -> None:
        """Store the latest checkpoint up to `decided_position`, after the results before it."""
        self._checkpoint_at = time.monotonic() + _CHECKPOINT_INTERVAL_SECONDS
        checkpoints, token = self._receiver.checkpoints, None
        while checkpoints and checkpoints[0].time <= decided_position:
            token = checkpoints.popleft().token
        if token:
            self._pending_writes.record_checkpoint(token)

    def _load_stream_position(self, source: Source) -> StreamPosition:
        """Raise `RedisError` on failure: without its checkpoint, a stream could be logged again."""
        searched_until = self._store.coverage.get_searched_until(source.name)
        return StreamPosition(
            searched_until and searched_until + source.delay - INTERRUPTION_MARGIN_SECONDS,
            SourceStateStore(self._store.redis).get_checkpoint(source.name),
        )


def _keep_open_if_truncated(airing: Airing, last_step: StepResult) -> Airing:
    """Turn an `end` caused by an interruption into an `update`, for the next pipeline to extend."""
    return replace(airing, event="update") if is_truncated(airing, last_step) else airing
