"""Runs a `PacketReceiver` as a source's process does, and records what it queues."""

import threading
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

import av

from tests.stream_servers import wait_until
from vcdstream.media.streams.segments import StreamPosition
from vcdstream_daemon.ingest.live.packet_queue import PacketQueue
from vcdstream_daemon.ingest.live.receiver import PacketReceiver
from vcdstream_daemon.settings.sources import Source


@dataclass
class ReceivedRun:
    """The packets of one `ContinuousRun`."""

    run: object
    times: dict = field(default_factory=lambda: {"video": [], "audio": []})
    frame_counts: Counter = field(default_factory=Counter)
    """Decoded frames, by height for video and by sample rate for audio."""

    def get_duration(self, medium="video"):
        times = self.times[medium]
        return max(times) - min(times) if times else 0

    def get_longest_gap(self, medium="video"):
        times = sorted(self.times[medium])
        return max(b - a for a, b in pairwise(times))


class ReceiverHarness:
    def __init__(self, url, timeout_seconds=10.0, since=None, **source_options):
        self._stop_event, self._packet_queue = threading.Event(), PacketQueue()
        source = Source(url=url, **source_options)
        self.receiver = PacketReceiver(
            source,
            self._packet_queue,
            self._stop_event,
            stream_position=StreamPosition(since),
            timeout_seconds=timeout_seconds,
        )
        self.runs = []

    def __enter__(self):
        self.receiver.start()
        return self

    def __exit__(self, *_):
        self._stop_event.set()

    def wait_until(self, condition):
        try:
            return wait_until(lambda: self._drain_queue() or condition())
        except AssertionError as error:
            raise AssertionError(f"{error}: {self.receiver.down_cause}") from None

    def wait_for_media(self, seconds, medium="video"):
        """Return the first run that has at least `seconds` of `medium`."""
        runs = self.wait_until(
            lambda: [received for received in self.runs if received.get_duration(medium) >= seconds]
        )
        return runs[0]

    def wait_for_ended_runs(self, count=1):
        """Return the first `count` runs, after they have ended."""
        self.wait_until(lambda: len(self.runs) - bool(self._packet_queue.runs) >= count)
        return self.runs[:count]

    def wait_for_down_cause(self):
        return self.wait_until(lambda: self.receiver.down_cause)

    def _drain_queue(self):
        while self._packet_queue.runs:
            run = self._packet_queue.runs[0]
            if not self.runs or self.runs[-1].run is not run:
                self.runs.append(ReceivedRun(run))
            received, has_ended = self.runs[-1], run.end_cause
            while queued_packet := self._packet_queue.pop_packet(run):
                time, medium, raw = queued_packet.packet[:3]
                if not raw.size:
                    continue
                received.times[medium].append(time)
                try:
                    received.frame_counts.update(
                        getattr(frame, "height", 0) or frame.rate for frame in raw.decode()
                    )
                except av.FFmpegError:
                    received.frame_counts["errors"] += 1
            if not has_ended:
                return
            self._packet_queue.drop_first_run()
