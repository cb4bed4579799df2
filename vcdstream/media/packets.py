"""Compressed packets on a source's timeline, and their interleaving."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import av

from vcdstream.media.video_decoder import VideoDecoder
from vcdstream.model.records import Medium

_MAX_PROGRESS_LEAD_SECONDS = 1.0
_MAX_SKEW_SECONDS = 2.0
"""Packets stay in container order while neither medium is further ahead than this."""
_MAX_QUEUED_BYTES = 128 << 20
_PACKET_OVERHEAD_BYTES = 600


class InputTraits(NamedTuple):
    """The properties of the input from which a packet was read."""

    declared_media: frozenset[Medium] = frozenset()
    unusable_media: Mapping[Medium, str] = {}
    is_broadcast: bool = False
    audio_channels: Mapping[int, tuple[int, ...] | None] = {}
    """For each selected audio stream's index, the channels to mix, or None for all."""
    byte_offset: int = 0
    follows_format_changes: bool = False
    """Whether a live input finds new tracks and codecs without a new connection."""


class MediaPacket(NamedTuple):
    time: float
    """The presentation time on the timeline, in seconds."""
    medium: Medium
    raw: "av.Packet[Any]"
    """The FFmpeg packet, with its `pts` and `dts` rewritten to the timeline. An empty video packet
    has no stream, and makes the decoder repeat the frame that is on screen."""
    decoder: VideoDecoder | None = None
    """The decoder of a video packet. None for audio."""
    seconds: float = 0.0
    reorder_seconds: float = 0.0
    """The presentation time minus the decoding time."""
    traits: InputTraits = InputTraits()

    @property
    def progress_time(self) -> float:
        """How far the source has advanced: `time`, unless the frame is presented much later."""
        return self.time - max(self.reorder_seconds - _MAX_PROGRESS_LEAD_SECONDS, 0.0)

    @property
    def byte_position(self) -> int | None:
        """The packet's offset in the file or byte stream, if it is known."""
        return None if self.raw.pos is None else self.raw.pos + self.traits.byte_offset


def interleave_packets(
    packets: Iterable[MediaPacket], start: float, max_wait_seconds: float
) -> Iterator[MediaPacket]:
    """Delay the medium that is stored far ahead of the other.

    The other counts as absent once the first has advanced by `max_wait_seconds` without it.
    """
    queue: deque[MediaPacket] = deque()
    queued_bytes, wait_start = 0, start
    latest_times: dict[Medium, float] = {"video": start, "audio": start}
    for packet in packets:
        time, medium = packet.time - packet.reorder_seconds, packet.medium
        other: Medium = "audio" if medium == "video" else "video"
        latest_times[medium] = time
        if queue and queue[0].medium == other:
            wait_start = latest_times[other]
            is_declared = other in packet.traits.declared_media
            while queue and (queue[0].time - queue[0].reorder_seconds <= time or not is_declared):
                queued_bytes -= queue[0].raw.size + _PACKET_OVERHEAD_BYTES
                yield queue.popleft()
            if queue:
                yield packet
                continue
        is_expected = other in packet.traits.declared_media
        if not queue:
            if not is_expected or time <= latest_times[other] + _MAX_SKEW_SECONDS:
                yield packet
                continue
            wait_start = time
        queue.append(packet)
        queued_bytes += packet.raw.size + _PACKET_OVERHEAD_BYTES
        is_overdue = time - wait_start > max_wait_seconds or queued_bytes > _MAX_QUEUED_BYTES
        if is_overdue or not is_expected:
            latest_times[other], queued_bytes = math.inf, 0
            while queue:
                yield queue.popleft()
    yield from queue
