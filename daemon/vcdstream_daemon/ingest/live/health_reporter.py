"""Publishes a source's status and metrics from a thread, even while its search is blocked."""

import socket
import threading
import time
from contextlib import suppress

from redis import RedisError

from vcdstream.pipeline import StepResult
from vcdstream.store import Store
from vcdstream.store.coverage import SignalCondition
from vcdstream.store.keys import get_source_position_key
from vcdstream.store.live_status import SourceStatus
from vcdstream_daemon.ingest.live.packet_queue import PacketQueue
from vcdstream_daemon.ingest.live.receiver import PacketReceiver
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.settings.sources import Source

_POSITION_TTL_SECONDS = 3600
_PUBLISH_INTERVAL_SECONDS = 1.0
_JOIN_TIMEOUT_SECONDS = 1.0


def estimate_resume_position(store: Store, source_name: str) -> float:
    """Return the position that the source's previous process would have reached by now, or 0."""
    with suppress(RedisError):
        if stored_value := store.volatile.get(get_source_position_key(source_name)):
            position, stored_at = map(float, stored_value.split())
            return position + max(time.time() - stored_at, 0)
    return 0.0


class SourceHealthReporter(threading.Thread):
    def __init__(
        self,
        source: Source,
        store: Store,
        process_context: ProcessContext,
        receiver: PacketReceiver,
        packet_queue: PacketQueue,
    ) -> None:
        super().__init__(name="health", daemon=True)
        self._source, self._store, self._process_context = source, store, process_context
        self._receiver, self._packet_queue = receiver, packet_queue
        self._stop_event = threading.Event()
        self._last_frame_at: float | None = None
        self._totals = dict.fromkeys(("media_seconds", "decode_errors"), 0.0)
        self._published_totals: dict[str, float] = {}
        self.conditions: tuple[SignalCondition, ...] = ()

    def record_progress(self, progress: StepResult) -> None:
        self._totals["media_seconds"] += sum(span.seconds for span in progress.searched_spans)
        self._totals["decode_errors"] += progress.decode_error_count
        if progress.sampled_frames or progress.audio_chunks:
            self._last_frame_at = time.time()
        live_position = progress.time + self._packet_queue.get_lag_seconds(time.monotonic())
        for airing in progress.events:
            if airing.event == "start":
                latency_seconds = live_position - airing.source_start
                self._process_context.observe_histogram("alert_latency_seconds", latency_seconds)

    def run(self) -> None:
        self._publish_health()
        while not self._stop_event.wait(_PUBLISH_INTERVAL_SECONDS):
            self._publish_health()
        self._publish_health()
        with suppress(RedisError):
            self._store.live.remove_status(self._source.name)

    def close(self) -> None:
        self._stop_event.set()
        self.join(_JOIN_TIMEOUT_SECONDS)

    def _publish_health(self) -> None:
        name, receiver, now = self._source.name, self._receiver, time.time()
        is_up, lag_seconds = (
            receiver.is_receiving,
            self._packet_queue.get_lag_seconds(time.monotonic()),
        )
        conditions = self.conditions if is_up else ()
        totals = self._totals | {
            "source_reconnects": max(receiver.connection_count - 1, 0),
            "skipped_seconds": self._packet_queue.skipped_seconds,
        }
        for metric, total in totals.items():
            increment = total - self._published_totals.get(metric, 0)
            self._process_context.increment_counter(f"{metric}_total", increment, source=name)
        self._published_totals = totals
        set_gauge = self._process_context.set_gauge
        set_gauge("source_up", is_up, source=name)
        set_gauge("source_lag_seconds", lag_seconds, source=name)
        if self._last_frame_at:
            set_gauge("source_last_frame_timestamp_seconds", self._last_frame_at, source=name)
        for condition in ("black", "frozen", "silent"):
            set_gauge("source_condition", condition in conditions, source=name, condition=condition)
        extra: dict[str, object] = {metric: round(total, 1) for metric, total in totals.items()}
        if clock_notice := receiver.get_clock_notice():
            extra["clock"] = clock_notice
        status = SourceStatus(
            name,
            "up" if is_up else "down" if receiver.down_cause else "connecting",
            self._source.redacted_url,
            ", ".join(receiver.codecs.values()) if is_up else receiver.down_cause or "",
            self._last_frame_at,
            round(lag_seconds, 2),
            conditions,
            socket.gethostname(),
            extra,
        )
        with suppress(RedisError):
            self._store.live.publish_statuses(status)
            if is_up:
                key, value = get_source_position_key(name), f"{receiver.position} {now}"
                self._store.volatile.set(key, value, ex=_POSITION_TTL_SECONDS)
