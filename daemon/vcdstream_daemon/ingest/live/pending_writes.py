"""The writes of a live source that outlast any one of its pipelines."""

import logging
import math
import time
from contextlib import suppress
from functools import partial
from itertools import cycle

from redis import RedisError

from vcdstream.store import Store
from vcdstream.store.abandoned_airings import AbandonedAiringCloser
from vcdstream.store.source_state import ClockStep, SourceStateStore
from vcdstream.store.write_buffer import RETRY_INTERVAL_SECONDS, WriteBuffer
from vcdstream_daemon.ingest.live.receiver import CAUSE_SIGNAL_LOST, describe_clock_step
from vcdstream_daemon.ingest.pipeline_recorder import MAX_BUFFERED_GAPS, PipelineRecorder

RESUME_TIMEOUT_SECONDS = 15.0
"""Time in which a new pipeline can continue the airings that an interruption left open."""
_RECHECK_TIMEOUT_MULTIPLE = 4
"""Abandoned airings are closed repeatedly, because a Redis crash can lose an accepted `end`."""
_MAX_UNSAVED_EVENTS = 5000
_CLOCK_STEP_TOLERANCE_SECONDS = 2.0
"""A gap that begins this close to a step of the machine's clock is caused by it."""

log = logging.getLogger(__name__)


class PendingWrites:
    """Stores gap causes, retries the results of ended pipelines, and closes abandoned airings."""

    def __init__(self, source: str, store: Store) -> None:
        self._source, self._store = source, store
        self._airing_closer = AbandonedAiringCloser(store.log)
        self._state_store = SourceStateStore(store.redis)
        self._last_step_time = -math.inf
        self._gap_keys = cycle(range(MAX_BUFFERED_GAPS))  # A reused key replaces the oldest gap.
        # The source's previous process may have been killed with airings open.
        self._close_airings_at = time.monotonic() + RESUME_TIMEOUT_SECONDS
        self.write_buffer = WriteBuffer(source)
        """Shared with each recorder, so that all of the source's writes are in order."""
        self.recorder: PipelineRecorder | None = None

    @property
    def is_full(self) -> bool:
        """Whether searching must pause until Redis accepts writes."""
        return self.write_buffer.size > _MAX_UNSAVED_EVENTS

    def record_gap(self, start_time: float, cause: str) -> None:
        write = partial(self._store.coverage.record_gap_cause, self._source, start_time, cause)
        self.write_buffer.put_write(next(self._gap_keys), write, size=0)

    def record_clock_step(self, step: ClockStep) -> None:
        self._last_step_time = step.time
        self.record_gap(step.time, describe_clock_step(step.seconds))
        write = partial(self._state_store.record_clock_step, self._source, step)
        self.write_buffer.put_write(step, write, size=0)

    def record_checkpoint(self, token: str) -> None:
        if self.recorder:
            self.recorder.flush()
        write = partial(self._state_store.set_checkpoint, self._source, token)
        self.write_buffer.put_write(token, write, size=0)

    def end_recorder(self) -> None:
        if self.recorder:
            self.recorder.close()
        self._record_signal_losses()
        self.recorder = None
        self._close_airings_at = time.monotonic() + RESUME_TIMEOUT_SECONDS

    def write_due(self) -> None:
        """Execute the writes that are due. There is no I/O if none is."""
        self._record_signal_losses()
        if self.write_buffer.flush_if_due() and time.monotonic() >= self._close_airings_at:
            self._close_abandoned_airings()

    def close(self) -> None:
        """Make a last attempt to store everything, and to close all of the source's airings."""
        self.end_recorder()
        if self.write_buffer.flush():
            self._close_abandoned_airings()
        elif self.write_buffer.size:
            log.error(
                "%s: Redis is unavailable, so unsaved results are lost; their interval is a gap",
                self._source,
            )

    def _close_abandoned_airings(self) -> None:
        """Call only while the write buffer is empty: it could hold an airing's real `end`."""
        delay_seconds = RETRY_INTERVAL_SECONDS
        with suppress(RedisError):
            active_airing_ids = self.recorder.open_airing_ids if self.recorder else ()
            self._airing_closer.close_for_source(self._source, active_airing_ids)
            delay_seconds = _RECHECK_TIMEOUT_MULTIPLE * RESUME_TIMEOUT_SECONDS
        self._close_airings_at = time.monotonic() + delay_seconds

    def _record_signal_losses(self) -> None:
        while self.recorder and self.recorder.gap_start_times:
            start_time = self.recorder.gap_start_times.popleft()
            if abs(start_time - self._last_step_time) > _CLOCK_STEP_TOLERANCE_SECONDS:
                self.record_gap(start_time, CAUSE_SIGNAL_LOST)
