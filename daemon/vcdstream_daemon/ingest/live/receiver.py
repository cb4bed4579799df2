"""The thread that keeps a source connected and reads its packets, independently of the search."""

import logging
import math
import random
import threading
import time
from collections import deque
from contextlib import ExitStack, closing

import av

from vcdstream.media.container import describe_media_error
from vcdstream.media.demuxer import MediaPacket
from vcdstream.media.streams.connector import StreamConnector
from vcdstream.media.streams.dates import is_plausible_date
from vcdstream.media.streams.events import (
    Checkpoint,
    MediaLoss,
    SegmentDate,
    SegmentDuration,
    StreamItem,
)
from vcdstream.media.streams.options import StreamOptions
from vcdstream.media.streams.segments import StreamPosition
from vcdstream.store.source_state import ClockStep
from vcdstream.util.clock import format_duration
from vcdstream.util.errors import MediaError
from vcdstream_daemon.ingest.live.packet_queue import PacketQueue
from vcdstream_daemon.ingest.stream_clock import DEFAULT_JITTER_SECONDS, StreamClock
from vcdstream_daemon.settings.sources import Source

CAUSE_STOPPED = "watching was stopped"
CAUSE_SIGNAL_LOST = "the signal was lost or damaged"
_CAUSE_DATES_REJECTED = "the stream's dates left the machine's clock"
_CAUSE_UNEXPECTED_ERROR = "reading it failed unexpectedly"

READ_TIMEOUT_SECONDS = 10.0
MIN_RECONNECT_DELAY_SECONDS = 0.1
MAX_RECONNECT_DELAY_SECONDS = 5.0
_BACKOFF_RESET_SECONDS = 2
"""A longer attempt resets the delay: it was slow already, and UDP loses data while not bound."""
_CONNECT_GRACE_SECONDS = 60.0
"""Time beyond the read timeout that connecting, or one segment download, may take."""
_READ_GRACE_SECONDS = 3.0
"""Time beyond the read timeout that reading a packet from a continuous stream may take."""
_MAX_TIMESTAMP_JUMP_SECONDS = 2.5
_MAX_TIMESTAMP_JUMP_INTERVALS = 10
"""A jump above both limits is a discontinuity. The interval is that of the preceding packets."""
_MAX_BACKDATED_OUTAGE_SECONDS = 30
"""Limits the outage inferred from a stream's dates, which can be far from the local clock."""
_JITTER_SEGMENTS = 2
"""How many segment durations the arrival time of an HLS or DASH packet may vary."""
_MIN_CLOCK_STEP_SECONDS = 0.5
_CLOCK_STEP_NOTICE_SECONDS = 3600.0
"""How long the status mentions a step of the machine's clock."""
_MAX_PENDING_CHECKPOINTS = 1000
_MAX_QUEUED_RUNS = 8
"""Each run that waits to be searched can hold a socket."""
_POLL_INTERVAL_SECONDS = 0.1

log = logging.getLogger(__name__)


class PacketReceiver(threading.Thread):
    def __init__(
        self,
        source: Source,
        packet_queue: PacketQueue,
        stop_event: threading.Event,
        position: float = 0.0,
        stream_position: StreamPosition | None = None,
        timeout_seconds: float = READ_TIMEOUT_SECONDS,
    ) -> None:
        """`stream_position` is where the source's previous process stopped."""
        super().__init__(name="receiver", daemon=True)  # A blocked read cannot be interrupted.
        self._source, self._packet_queue, self._stop_event = source, packet_queue, stop_event
        self._timeout_seconds, self._grace_seconds = timeout_seconds, _CONNECT_GRACE_SECONDS
        options = StreamOptions(**source.model_dump(exclude={"name", "delay"}))
        self._connector = StreamConnector(
            options,
            timeout_seconds,
            self._record_heartbeat,
            stream_position,
            self._get_start_position,
        )
        self._clock: StreamClock | None = None
        self._packet_interval_seconds = math.inf
        self._segment_seconds = 0.0
        """The segment duration of the connection, or 0 if it is continuous."""
        self._pending_date: SegmentDate | None = None
        self._date_error_seconds = 0.0
        self._machine_offset = _measure_machine_offset()
        self._clock_step_notice = -math.inf, ""
        self._streams: dict[str, object] = {}
        """The FFmpeg stream of each medium in this connection."""
        self._reconnect_cause: str | None = None
        self._heartbeat_at = time.monotonic()
        self._outage_started_at: float | None = None
        self.position = self._packet_end_position = position
        """The latest packet's time in source seconds. An outage advances it by its duration."""
        self.down_cause: str | None = None
        self.connection_count = 0
        self.has_video = False
        self.codecs: dict[str, str] = {}
        """A description of the codec of each medium, by "video" and "audio"."""
        self.checkpoints: deque[Checkpoint] = deque(maxlen=_MAX_PENDING_CHECKPOINTS)
        self.clock_steps: deque[ClockStep] = deque()
        """The searching thread removes the checkpoints and steps that it stores."""

    @property
    def is_receiving(self) -> bool:
        return self._clock is not None

    @property
    def is_stalled(self) -> bool:
        """Whether a read has outlasted its timeout, as when only unselected streams have data."""
        return time.monotonic() - self._heartbeat_at > self._timeout_seconds + self._grace_seconds

    def request_reconnect(self, cause: str) -> None:
        self._reconnect_cause = cause

    def get_clock_notice(self) -> str | None:
        """Return what an operator must know about the source's times, if anything."""
        if error_seconds := self._date_error_seconds:
            direction = "ahead of" if error_seconds > 0 else "behind"
            return (
                f"the stream's dates are {format_duration(abs(error_seconds))} {direction} "
                "the machine's clock, and are ignored"
            )
        expires_at, notice = self._clock_step_notice
        return notice if time.monotonic() < expires_at else None

    def run(self) -> None:
        delay_seconds = MIN_RECONNECT_DELAY_SECONDS
        while not self._stop_event.is_set():
            resources, started_at = ExitStack(), time.monotonic()
            self._reconnect_cause, self._grace_seconds = None, _CONNECT_GRACE_SECONDS
            self._end_connection(self._receive_connection(resources), resources)
            if time.monotonic() - started_at > _BACKOFF_RESET_SECONDS:
                delay_seconds = MIN_RECONNECT_DELAY_SECONDS
            else:
                delay_seconds = min(2 * delay_seconds, MAX_RECONNECT_DELAY_SECONDS)
            self._wait_for_stop(delay_seconds * random.uniform(0.5, 1))
            while len(self._packet_queue.runs) >= _MAX_QUEUED_RUNS and not self._wait_for_stop():
                pass

    def _receive_connection(self, resources: ExitStack) -> str:
        """Read one connection to its end, and return the cause of that end."""
        self._segment_seconds, self._pending_date, self._streams = 0.0, None, {}
        try:
            with closing(self._connector.read_connection(resources)) as items:
                for item in items:
                    self._handle_item(item)
                    self._record_heartbeat()
                    if self._reconnect_cause or self._stop_event.is_set():
                        return self._reconnect_cause or CAUSE_STOPPED
        except (MediaError, av.FFmpegError, OSError) as error:
            return describe_media_error(error)
        except Exception:
            if self.down_cause != _CAUSE_UNEXPECTED_ERROR:
                log.exception("%s: %s", self._source.name, _CAUSE_UNEXPECTED_ERROR)
            return _CAUSE_UNEXPECTED_ERROR
        return "the sender closed the stream"

    def _end_connection(self, cause: str, resources: ExitStack) -> None:
        if cause != self.down_cause and not self._stop_event.is_set():
            log.warning("%s is down: %s", self._source.name, cause)
        self.down_cause = cause
        if self._clock:
            self._end_run(cause, resources)
        else:
            resources.close()

    def _end_run(self, cause: str, resources: ExitStack | None = None) -> None:
        """End the current run, if any. `resources` is closed once the run has been searched."""
        if clock := self._clock:
            clock.finalize_times(now := time.monotonic())
            age_seconds = time.time() - self._source.delay - clock.get_timestamp(self.position)
            self._outage_started_at = now - min(max(age_seconds, 0), _MAX_BACKDATED_OUTAGE_SECONDS)
            self._clock = None
            self._packet_queue.end_run(cause, resources.close if resources else lambda: None)

    def _get_start_position(self) -> float:
        started_at = self._outage_started_at
        outage_seconds = 0.0 if started_at is None else time.monotonic() - started_at
        return max(self.position + outage_seconds, self._packet_end_position)

    def _handle_item(self, item: StreamItem) -> None:
        match item:
            case MediaPacket():
                self._queue_packet(item)
            case SegmentDate():
                self._check_date(item)
            case SegmentDuration(seconds):
                self._segment_seconds = seconds
            case Checkpoint():
                self.checkpoints.append(item)
            case MediaLoss(cause):
                log.warning("%s: %s", self._source.name, cause)
                self.down_cause = cause
                self._end_run(cause)

    def _queue_packet(self, packet: MediaPacket) -> None:
        if packet.raw.size and packet.raw.stream is not self._streams.get(packet.medium):
            self._record_format(packet)
        self._follow_clock_step()
        now = time.monotonic()
        clock = self._advance_to_packet(packet)
        clock.jitter_seconds = DEFAULT_JITTER_SECONDS + _JITTER_SEGMENTS * self._segment_seconds
        if date := self._pending_date:
            clock.record_stream_date(date.time, date.date)
            self._pending_date = None
        clock.record_arrival(packet.progress_time, now)
        while not self._packet_queue.put_packet(packet, now) and not self._wait_for_stop():
            now = time.monotonic()

    def _record_format(self, packet: MediaPacket) -> None:
        if not self._streams:
            self.connection_count += 1
            self.codecs, self.has_video = {}, False
            self._grace_seconds = (
                _CONNECT_GRACE_SECONDS if self._segment_seconds else _READ_GRACE_SECONDS
            )
        stream = self._streams[packet.medium] = packet.raw.stream
        assert stream is not None
        self.has_video |= "video" in packet.traits.declared_media
        description = stream.codec_context.codec.canonical_name
        if isinstance(stream, av.VideoStream):
            description += f" {stream.cctx.width}x{stream.cctx.height}"
        self.codecs = dict(
            sorted((self.codecs | {packet.medium: description}).items(), reverse=True)
        )

    def _check_date(self, date: SegmentDate) -> None:
        """Use a plausible date. Otherwise continue the earlier dates while those are plausible."""
        clock, had_error = self._clock, bool(self._date_error_seconds)
        if not date.error_seconds:
            self._pending_date = date
            if not clock or clock.is_dated:
                self._date_error_seconds = 0.0
            return
        self._date_error_seconds = date.error_seconds
        if not had_error:
            log.warning("%s: %s", self._source.name, self.get_clock_notice())
        if clock and clock.is_dated:
            continued_date = clock.get_timestamp(date.time) + self._source.delay
            if not is_plausible_date(continued_date, date.date - date.error_seconds):
                self._end_run(_CAUSE_DATES_REJECTED)

    def _follow_clock_step(self) -> None:
        if abs(_measure_machine_offset() - self._machine_offset) < _MIN_CLOCK_STEP_SECONDS:
            return
        offset = _measure_machine_offset()  # Again, as the thread can be preempted in between.
        if abs(seconds := offset - self._machine_offset) < _MIN_CLOCK_STEP_SECONDS:
            return
        step_time = time.monotonic() + self._machine_offset
        if clock := self._clock:
            if not clock.is_dated and clock.is_ready(time.monotonic()):
                step_time = clock.get_timestamp(self.position)
            clock.set_machine_offset(self.position, offset)
        self._machine_offset = offset
        self.clock_steps.append(ClockStep(step_time, seconds))
        notice = describe_clock_step(seconds)
        self._clock_step_notice = time.monotonic() + _CLOCK_STEP_NOTICE_SECONDS, notice
        log.warning("%s: %s", self._source.name, notice)

    def _advance_to_packet(self, packet: MediaPacket) -> StreamClock:
        """Update `position`, begin a new run after a discontinuity, and return the run's clock."""
        interval_seconds = packet.progress_time - self.position
        max_interval_seconds = max(
            _MAX_TIMESTAMP_JUMP_SECONDS,
            _MAX_TIMESTAMP_JUMP_INTERVALS * self._packet_interval_seconds,
        )
        if self._clock is None:
            log.info("%s is up: %s", self._source.name, ", ".join(self.codecs.values()))
            self.down_cause, self._packet_interval_seconds = None, math.inf
        elif interval_seconds > max_interval_seconds and not self._clock.is_dated:
            self._end_run(CAUSE_SIGNAL_LOST)
        elif interval_seconds > 0:
            self._packet_interval_seconds = interval_seconds
        if (clock := self._clock) is None:
            clock = self._clock = StreamClock(delay_seconds=self._source.delay)
            clock.set_machine_offset(-math.inf, self._machine_offset)
            self._packet_queue.begin_run(clock)
        if interval_seconds > 0:
            self.position = packet.progress_time
            self._packet_end_position = self.position + packet.seconds
        return clock

    def _wait_for_stop(self, timeout_seconds: float = _POLL_INTERVAL_SECONDS) -> bool:
        self._record_heartbeat()
        self._follow_clock_step()
        return self._stop_event.wait(timeout_seconds)

    def _record_heartbeat(self) -> None:
        self._heartbeat_at = time.monotonic()


def describe_clock_step(seconds: float) -> str:
    direction = "forward" if seconds > 0 else "back"
    return f"the machine's clock stepped {direction} by {format_duration(abs(seconds))}"


def _measure_machine_offset() -> float:
    """Return the Unix time less the monotonic time, which changes only when the clock steps."""
    return time.time() - time.monotonic()
