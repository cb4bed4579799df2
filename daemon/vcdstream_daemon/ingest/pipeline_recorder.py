"""Adds clock times to a pipeline's results, stores them, and passes each step to the observers."""

import math
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import get_args

from vcdstream.model.records import Airing, Medium, Span
from vcdstream.pipeline import Pipeline, StepResult
from vcdstream.store import Store
from vcdstream.store.coverage import SPAN_MERGE_GAP_SECONDS, SignalCondition, UnhealthyInterval
from vcdstream.store.placements import FileInterval
from vcdstream.store.write_buffer import WriteBuffer
from vcdstream.store.writer import BufferedLogWriter
from vcdstream_daemon.evidence.rejection_filter import RejectionFilter
from vcdstream_daemon.ingest.condition_detector import ConditionDetector
from vcdstream_daemon.ingest.observer_group import ObserverGroup
from vcdstream_daemon.ingest.stream_clock import StreamClock
from vcdstream_daemon.observer import PipelineStep
from vcdstream_daemon.settings import Settings

MAX_BUFFERED_GAPS = 1000
_RECORDER_SIZE_EVENTS = 50
"""The size of an unsaved batch without its events. It keeps the whole recorder in memory."""

INTERRUPTION_MARGIN_SECONDS = 3.0
"""An airing that was seen this close to an interruption may continue beyond it."""
_MAX_CLOCK_DRIFT_SECONDS = 3.0
"""If an airing's duration by the clock differs by more from that of its media, the clock jumped."""
_MIN_MISSING_HEAD_SECONDS = 0.5

_Interval = tuple[SignalCondition | Medium | None, Span]
"""A span in which the signal had a condition, or in which a medium (None: any) was searched."""


class PipelineRecorder:
    """Records one pipeline run. Results that Redis does not accept stay in `write_buffer`."""

    def __init__(
        self,
        source: str,
        settings: Settings,
        store: Store,
        clock: Callable[[float], datetime | None],
        *,
        live: bool,
        edition: str = "",
        write_buffer: WriteBuffer | None = None,
        list_files: Callable[[], Sequence[FileInterval]] = tuple,
    ) -> None:
        self._source, self._store, self._clock, self._is_live = source, store, clock, live
        self._edition = edition
        self._writer = BufferedLogWriter(
            store.log, source, "live" if live else "file", edition, list_files
        )
        self._write_buffer = write_buffer or WriteBuffer(source)
        self._observers = ObserverGroup(source, settings, store)
        self._rejection_filter: RejectionFilter | None = None
        self._undated_intervals: list[_Interval] = []
        """In source seconds."""
        self._stored_events: list[Airing] = []
        """Those that the observers have not received yet."""
        self._open_airing_ends: dict[str, float] = {}
        """The last reported `source_end` of each open airing, by id."""
        self._decided_position = math.inf
        self._searched_until = math.inf
        self._first_position = math.inf
        self.gap_start_times: deque[float] = deque(maxlen=MAX_BUFFERED_GAPS)
        """The clock time at which each gap between two searched spans begins."""
        self.condition_detector = ConditionDetector()

    @property
    def run(self) -> str:
        return self._writer.run

    @property
    def open_airing_ids(self) -> Collection[str]:
        return self._open_airing_ends.keys()

    def record_progress(
        self, pipeline: Pipeline, progress: StepResult, *, is_stopping: bool = False
    ) -> list[Airing]:
        """Record one step, and return the events that were stored since the previous step.

        `is_stopping` says that the source continues after this step, but is not monitored.
        """
        self._rejection_filter = self._rejection_filter or RejectionFilter(self._store, pipeline)
        dated_events = [self._add_clock_times(event) for event in progress.events]
        events = self._rejection_filter.filter_events(progress, dated_events)
        self._mark_interrupted_airings(progress, is_stopping)
        for event in progress.events:
            self._open_airing_ends[event.id] = event.source_end
            if event.event == "end":
                del self._open_airing_ends[event.id]
        # Later media is not stored as searched yet: if the process were killed now, an undecided
        # copy would be lost, and an open airing truncated.
        self._decided_position = min(
            self._open_airing_ends.values(), default=progress.earliest_pending_time
        )
        self._undated_intervals += [(None, span) for span in progress.searched_spans]
        for medium, medium_spans in progress.searched_by_medium.items():
            self._undated_intervals += [(medium, span) for span in medium_spans]
        self._undated_intervals += self.condition_detector.detect_conditions(
            progress.sampled_frames, progress.audio_chunks
        )
        self._add_to_batch(events)
        if self._writer.is_flush_due:
            self._queue_batch()
        self._write_buffer.flush_if_due()
        stored_events, self._stored_events = self._stored_events, []
        step = PipelineStep(
            self._source,
            pipeline,
            progress,
            stored_events,
            self._clock,
            self._is_live,
            self._edition,
        )
        self._observers.observe_step(step)
        return stored_events

    def flush(self) -> bool:
        """Store all results so far. Return False if Redis is unavailable."""
        self._add_to_batch()
        self._queue_batch()
        return self._write_buffer.flush()

    def close(self) -> bool:
        """Flush, and close the observers. After False, flushing the write buffer retries."""
        try:
            return self.flush()
        finally:
            self._observers.close()
            self._rejection_filter = None

    def _mark_interrupted_airings(self, progress: StepResult, is_stopping: bool) -> None:
        starts = (span.start for span in progress.searched_spans)
        self._first_position = min([self._first_position, progress.time, *starts])
        for airing in progress.events:
            if airing.event != "end" or airing.extent == "full":
                continue
            if is_stopping and is_truncated(airing, progress):
                self._writer.missing_tail_ids.add(airing.id)
            if (
                self._clock(airing.source_start)  # A file without a clock is the whole source.
                and airing.source_start < self._first_position + INTERRUPTION_MARGIN_SECONDS
                and airing.source_start - airing.reference_start
                < self._first_position - _MIN_MISSING_HEAD_SECONDS
            ):
                self._writer.missing_head_ids.add(airing.id)

    def _add_clock_times(self, airing: Airing) -> Airing:
        started_at, ended_at = self._clock(airing.source_start), self._clock(airing.source_end)
        if started_at and ended_at:
            expected_end = started_at + timedelta(seconds=airing.source_span.seconds)
            drift_seconds = abs((ended_at - expected_end).total_seconds())
            if ended_at < started_at or drift_seconds > _MAX_CLOCK_DRIFT_SECONDS:
                ended_at = expected_end
        return replace(airing, started_at=started_at, ended_at=ended_at)

    def _add_to_batch(self, events: Sequence[Airing] = ()) -> None:
        intervals = self._pop_final_intervals()
        searched_spans = [span for condition, span in intervals if not condition]
        searched_by_medium = {
            medium: [span for kind, span in intervals if kind == medium]
            for medium in get_args(Medium)
        }
        unhealthy_intervals = [
            UnhealthyInterval(condition, span)
            for condition in get_args(SignalCondition)
            for kind, span in intervals
            if kind == condition
        ]
        for span in searched_spans:
            if span.start > self._searched_until + SPAN_MERGE_GAP_SECONDS:
                self.gap_start_times.append(self._searched_until)
            self._searched_until = span.end
        self._writer.add_results(events, searched_spans, unhealthy_intervals, searched_by_medium)

    def _queue_batch(self) -> None:
        size = self._writer.event_count + _RECORDER_SIZE_EVENTS
        self._write_buffer.put_write(self, self._write_batch, size)

    def _write_batch(self) -> None:
        self._stored_events += self._writer.flush()

    def _pop_final_intervals(self) -> list[_Interval]:
        """Remove the undated intervals that are decided and final, and return their clock times."""
        final_position = math.inf
        if isinstance(self._clock, StreamClock):
            final_position = min(self._clock.finalized_position, self._decided_position)
        final_intervals = [
            (condition, Span(span.start, min(span.end, final_position)))
            for condition, span in self._undated_intervals
            if span.start < final_position
        ]
        self._undated_intervals = [
            (condition, Span(max(span.start, final_position), span.end))
            for condition, span in self._undated_intervals
            if span.end > final_position
        ]
        return [
            (condition, clock_span)
            for condition, span in final_intervals
            for clock_span in self._get_clock_spans(span)
        ]

    def _get_clock_spans(self, span: Span) -> list[Span]:
        if isinstance(self._clock, StreamClock):
            return self._clock.get_clock_spans(span)
        start, end = self._clock(span.start), self._clock(span.end)
        return [Span(start.timestamp(), end.timestamp())] if start and end else []


def is_truncated(airing: Airing, last_step: StepResult) -> bool:
    """Return whether `airing` may have ended only because its pipeline's packets did."""
    return (
        airing.event == "end"
        and airing.extent != "full"
        and airing.source_end > last_step.time - INTERRUPTION_MARGIN_SECONDS
    )
