"""Corrects isolated wrong timestamps, which would otherwise be taken for discontinuities."""

from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import av

from vcdstream.media.timeline import MAX_BACKWARD_JUMP_SECONDS

_MAX_JITTER_SECONDS = 0.25
_MAX_STRAY_VIDEO_PACKETS = 3
_MAX_STRAY_AUDIO_PACKETS = 48
"""All the audio frames of one PES packet derive their times from one timestamp."""
_MAX_USUAL_REORDER_SECONDS = 1.0
_MAX_REORDERED_PACKETS = 18
"""A frame is presented before this many later packets have been decoded."""


@dataclass(slots=True)
class TimedPacket:
    """A packet with its container's timestamps in seconds."""

    raw: "av.Packet[Any]"
    decoding_time: float | None
    presentation_time: float | None
    seconds: float


class TimestampRepairer:
    """Delays one stream's packets after a jump, until it is known whether the jump persists."""

    def __init__(self, is_video: bool) -> None:
        self._max_stray_count = _MAX_STRAY_VIDEO_PACKETS if is_video else _MAX_STRAY_AUDIO_PACKETS
        self._queue: deque[TimedPacket] = deque()
        self._expected_time: float | None = None
        self._reorder_seconds = 0.0

    def add_packet(self, packet: TimedPacket | None) -> list[TimedPacket]:
        """Return the packets whose timestamps are final. None flushes."""
        queue, ready_packets = self._queue, []
        if packet:
            queue.append(packet)
        while queue:
            head = queue[0]
            if head.decoding_time is not None and not head.raw.is_discard:
                is_decided = self._repair_decoding_times(head.decoding_time) or not packet
                if not (is_decided and (self._repair_presentation_time(head) or not packet)):
                    break
                self._expected_time = head.decoding_time + head.seconds
            elif head.decoding_time is None and self._expected_time is not None:
                self._expected_time += head.seconds
            ready_packets.append(queue.popleft())
        return ready_packets

    def _repair_decoding_times(self, first_time: float) -> bool:
        """Restamp the leading packets if later ones jump back. Return False while undecided."""
        start = self._expected_time
        if start is None or abs(first_time - start) <= MAX_BACKWARD_JUMP_SECONDS:
            return True
        packets, elapsed_seconds = list(self._queue), 0.0
        for index, (previous, packet) in enumerate(pairwise(packets), 1):
            elapsed_seconds += previous.seconds
            if (
                (time := packet.decoding_time) is not None
                and abs(time - start - elapsed_seconds) <= _MAX_JITTER_SECONDS
                and abs(time - first_time - elapsed_seconds) > _MAX_JITTER_SECONDS
                and abs(time - (previous.decoding_time or 0.0)) > _MAX_JITTER_SECONDS
            ):
                for stray in packets[:index]:
                    if stray.presentation_time == stray.decoding_time:
                        stray.presentation_time = start
                    stray.decoding_time, start = start, start + stray.seconds
                return True
        return len(packets) > self._max_stray_count

    def _repair_presentation_time(self, packet: TimedPacket) -> bool:
        """Replace a time that decoding does not reach soon. Return False while undecided."""
        time, decoding_time = packet.presentation_time, packet.decoding_time
        if time is None or decoding_time is None:
            return True
        if -_MAX_JITTER_SECONDS <= time - decoding_time <= _MAX_USUAL_REORDER_SECONDS:
            self._reorder_seconds = time - decoding_time
            return True
        if time > decoding_time:
            later_times = [later.decoding_time or decoding_time for later in self._queue]
            if max(later_times) >= time - _MAX_USUAL_REORDER_SECONDS:
                return True
            if len(self._queue) <= _MAX_REORDERED_PACKETS:
                return False
        packet.presentation_time = decoding_time + self._reorder_seconds
        return True
