"""Combines the results of one pipeline run into few writes to the airing log."""

import math
import secrets
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

from vcdstream.model import spans
from vcdstream.model.records import Airing, Medium, Span
from vcdstream.store.coverage import SPAN_MERGE_GAP_SECONDS, UnhealthyInterval
from vcdstream.store.entries import FoundBy
from vcdstream.store.log import AiringLog
from vcdstream.store.placements import FileInterval

IDLE_FLUSH_INTERVAL_SECONDS = 8.0
"""Time between writes that have no event. At one disk block a write, that is about 50 MB a day."""


class BufferedLogWriter:
    """Accumulates one batch. Only `flush` does I/O; a `WriteBuffer` schedules its retries."""

    def __init__(
        self,
        log: AiringLog,
        source: str,
        found_by: FoundBy = "live",
        edition: str = "",
        list_files: Callable[[], Sequence[FileInterval]] = tuple,
    ) -> None:
        """`list_files` returns the watched files that the run is reading."""
        self._list_files = list_files
        self.source = source
        self.run = secrets.token_hex(6)
        self._log = log
        self._found_by = found_by
        self._edition = edition
        self._events: list[Airing] = []
        self._searched_spans: list[Span] = []
        self._unhealthy_intervals: list[UnhealthyInterval] = []
        self._searched_by_medium: dict[Medium, list[Span]] = {}
        self._flushed_at = -math.inf
        self.missing_head_ids: set[str] = set()
        """The airings of the batch during which monitoring began."""
        self.missing_tail_ids: set[str] = set()
        """The airings of the batch during which monitoring stopped."""

    @property
    def event_count(self) -> int:
        return len(self._events)

    @property
    def is_flush_due(self) -> bool:
        """Events are due at once, and searched spans every `IDLE_FLUSH_INTERVAL_SECONDS`."""
        idle_seconds = time.monotonic() - self._flushed_at
        return bool(
            self._events or (self._searched_spans and idle_seconds >= IDLE_FLUSH_INTERVAL_SECONDS)
        )

    def add_results(
        self,
        events: Iterable[Airing] = (),
        searched_spans: Iterable[Span] = (),
        unhealthy_intervals: Iterable[UnhealthyInterval] = (),
        searched_by_medium: Mapping[Medium, Sequence[Span]] | None = None,
    ) -> None:
        """Add to the batch. An event supersedes an unwritten `update` of the same airing."""
        for event in events:
            superseded = (event.id, "update")
            self._events = [*(e for e in self._events if (e.id, e.event) != superseded), event]
        self._searched_spans = _merge_spans([*self._searched_spans, *searched_spans])
        for medium, medium_spans in (searched_by_medium or {}).items():
            old_spans = self._searched_by_medium.get(medium, [])
            self._searched_by_medium[medium] = _merge_spans([*old_spans, *medium_spans])
        intervals = [*self._unhealthy_intervals, *unhealthy_intervals]
        self._unhealthy_intervals = [
            UnhealthyInterval(condition, span)
            for condition in {condition for condition, _ in intervals}
            for span in _merge_spans(span for other, span in intervals if other == condition)
        ]

    def flush(self) -> list[Airing]:
        """Write the batch and return its events as stored. After a `RedisError` it is kept."""
        stored_events = self._log.write_results(
            self.source,
            self._events,
            self._searched_spans,
            run=self.run,
            found_by=self._found_by,
            unhealthy=self._unhealthy_intervals,
            edition=self._edition,
            searched_by_medium=self._searched_by_medium,
            files=self._list_files(),
            missing_head_ids=self.missing_head_ids,
            missing_tail_ids=self.missing_tail_ids,
        )
        self._events, self._searched_spans, self._unhealthy_intervals = [], [], []
        self._searched_by_medium, self.missing_head_ids, self.missing_tail_ids = {}, set(), set()
        self._flushed_at = time.monotonic()
        return stored_events


def _merge_spans(unmerged: Iterable[Span]) -> list[Span]:
    return spans.merge_spans(unmerged, SPAN_MERGE_GAP_SECONDS)
