"""The bounded queue between the thread that receives packets and the one that searches them."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from vcdstream.media.demuxer import MediaPacket
from vcdstream_daemon.ingest.stream_clock import StreamClock

MAX_QUEUE_BYTES = 48 << 20
MAX_QUEUE_SECONDS = 90.0
CAUSE_OVERLOADED = "skipped to catch up, as searching fell too far behind"
_PACKET_OVERHEAD_BYTES = 600
"""Memory that a queued packet uses in addition to its payload."""
_MAX_REAL_TIME_SPEED = 1.5
"""Media seconds per second above which a full queue applies backpressure instead of skipping."""
_LAGGING_FILL_FRACTION = 0.25


class QueuedPacket(NamedTuple):
    packet: MediaPacket
    arrival_time: float


@dataclass(eq=False)
class ContinuousRun:
    """Packets with no discontinuity, for one pipeline: a connection, or a part between gaps."""

    clock: StreamClock
    packets: deque[QueuedPacket] = field(default_factory=deque)
    end_cause: str | None = None
    """None until the run has ended."""
    close_connection: Callable[[], None] = lambda: None
    """Called only after the last packet is searched, because decoding needs the open streams."""


class PacketQueue:
    """Limited in bytes and in media seconds. On overflow, all queued packets are skipped."""

    def __init__(
        self, max_bytes: int = MAX_QUEUE_BYTES, max_seconds: float = MAX_QUEUE_SECONDS
    ) -> None:
        self._max_bytes, self._max_seconds = max_bytes, max_seconds
        self._lock = threading.Lock()
        self._used_bytes = 0
        self._newest_position = 0.0
        self.runs: deque[ContinuousRun] = deque()
        self.skipped_seconds = 0.0

    def begin_run(self, clock: StreamClock) -> None:
        with self._lock:
            self.runs.append(ContinuousRun(clock))

    def end_run(self, cause: str, close_connection: Callable[[], None]) -> None:
        with self._lock:
            self.runs[-1].close_connection, self.runs[-1].end_cause = close_connection, cause

    def put_packet(self, packet: MediaPacket, now: float) -> bool:
        """Queue `packet`, or return False if the queue is full and the feed can wait."""
        with self._lock:
            if oldest := self._get_oldest_packet():
                queued_seconds = packet.time - oldest.packet.time
                queued_bytes = self._used_bytes + packet.raw.size
                if queued_bytes > self._max_bytes or queued_seconds > self._max_seconds:
                    if queued_seconds > _MAX_REAL_TIME_SPEED * (now - oldest.arrival_time):
                        return False
                    self.skipped_seconds += queued_seconds
                    self._skip_all_packets()
            self._newest_position = packet.time
            self._used_bytes += packet.raw.size + _PACKET_OVERHEAD_BYTES
            self.runs[-1].packets.append(QueuedPacket(packet, now))
            return True

    def pop_packet(self, run: ContinuousRun) -> QueuedPacket | None:
        with self._lock:
            if not run.packets:
                return None
            self._used_bytes -= run.packets[0].packet.raw.size + _PACKET_OVERHEAD_BYTES
            return run.packets.popleft()

    def drop_first_run(self) -> None:
        """Discard the first run, which must have ended, and close its connection."""
        while self.pop_packet(self.runs[0]):
            pass
        with self._lock:
            run = self.runs.popleft()
        run.close_connection()

    def get_lag_seconds(self, now: float) -> float:
        """Return how long the oldest packet has been queued."""
        with self._lock:
            oldest = self._get_oldest_packet()
            return max(now - oldest.arrival_time, 0.0) if oldest else 0.0

    def is_behind(self) -> bool:
        """Return whether the queue is so full that throughput matters more than latency."""
        with self._lock:
            oldest = self._get_oldest_packet()
            queued_seconds = self._newest_position - oldest.packet.time if oldest else 0.0
            return (
                self._used_bytes > self._max_bytes * _LAGGING_FILL_FRACTION
                or queued_seconds > self._max_seconds * _LAGGING_FILL_FRACTION
            )

    def _get_oldest_packet(self) -> QueuedPacket | None:
        for run in self.runs:
            if run.packets:
                return run.packets[0]
        return None

    def _skip_all_packets(self) -> None:
        for run in self.runs:
            if run.packets or run.end_cause is None:
                run.packets.clear()
                run.end_cause = CAUSE_OVERLOADED
        self._used_bytes = 0
        self.runs.append(ContinuousRun(self.runs[-1].clock))
