"""Prints and counts this daemon's events after they are stored."""

import threading
from collections.abc import Callable
from typing import Any

from vcdstream.store import Store
from vcdstream_daemon.runtime.logs import ErrorStateLogger
from vcdstream_daemon.runtime.metrics_collector import MetricsCollector

PrintRecord = Callable[[dict[str, Any]], None]

READ_TIMEOUT_SECONDS = 1
DRAIN_TIMEOUT_SECONDS = 2.0


class EventPrinter:
    """Reads the store's event stream, so that a slow reader of stdout cannot block a source."""

    def __init__(
        self,
        store: Store,
        metrics: MetricsCollector,
        print_record: PrintRecord,
        find_owner: Callable[[str], str | None],
    ) -> None:
        """`find_owner` maps a record's source to this daemon's source or directory, or to None."""
        self._events = store.events
        self._metrics = metrics
        self._print_record = print_record
        self._find_owner = find_owner
        self._cursor = store.events.get_last_id()
        self._cursor_advanced = threading.Condition()
        self._error_logger = ErrorStateLogger("stdout")
        self.stdout_closed = False
        """Whether the reader of stdout has closed the pipe."""

    def print_new_events(self) -> None:
        """Wait up to `READ_TIMEOUT_SECONDS` for events, and print them."""
        for cursor, record in self._events.read_events(
            self._cursor, timeout_seconds=READ_TIMEOUT_SECONDS
        ):
            if owner := self._find_owner(record.get("source") or record.get("path", "")):
                self._count_event(owner, record)
                self._print_event(record)
            with self._cursor_advanced:
                self._cursor = cursor
                self._cursor_advanced.notify_all()

    def wait_until_printed(self, timeout_seconds: float = DRAIN_TIMEOUT_SECONDS) -> None:
        """Wait until `print_new_events`, on another thread, has printed every stored event."""
        last_id = _parse_stream_id(self._events.get_last_id())
        with self._cursor_advanced:
            self._cursor_advanced.wait_for(
                lambda: _parse_stream_id(self._cursor) >= last_id, timeout_seconds
            )

    def _count_event(self, owner: str, record: dict[str, Any]) -> None:
        if record["event"] == "end" and not record.get("merged_into"):
            self._metrics.increment_counter("airings_total", source=owner, extent=record["extent"])
        elif record["event"] == "file":
            self._metrics.increment_counter("files_total", outcome=record["outcome"])

    def _print_event(self, record: dict[str, Any]) -> None:
        try:
            self._print_record(record)
            self._error_logger.clear_error()
        except BrokenPipeError:
            self.stdout_closed = True
        except OSError as error:  # For example a full disk. The record is already stored.
            self._error_logger.log_error(error.strerror)


def _parse_stream_id(stream_id: str) -> list[int]:
    return [int(part) for part in stream_id.split("-")]
