"""A buffer of a source's latest compressed packets, bounded in duration and in bytes."""

from collections import deque

from vcdstream.media.packets import MediaPacket

RING_BUFFER_SECONDS = 30.0
RING_BUFFER_BYTES = 48 << 20
_AUDIO_ONLY_PREROLL_SECONDS = 1
"""How far before an interval a read begins if the source has no video, and so no key frames."""


class PacketRingBuffer:
    def __init__(
        self, max_seconds: float = RING_BUFFER_SECONDS, max_bytes: int = RING_BUFFER_BYTES
    ) -> None:
        self._max_seconds, self._free_bytes = max_seconds, max_bytes
        self._packets: deque[MediaPacket] = deque()

    def add_packet(self, packet: MediaPacket) -> None:
        if not packet.raw.size:  # The repeat of a held frame.
            return
        packets = self._packets
        packets.append(packet)
        self._free_bytes -= packet.raw.size
        while len(packets) > 1 and (
            self._free_bytes < 0 or packets[0].time < packet.time - self._max_seconds
        ):
            self._free_bytes += packets.popleft().raw.size

    @property
    def start_time(self) -> float:
        """The time of the oldest packet."""
        return self._packets[0].time if self._packets else 0.0

    def get_packets(self, start: float, end: float) -> list[MediaPacket]:
        """Return packets in arrival order, from the last key frame not after `start` to `end`."""
        packets: list[MediaPacket] = []
        has_video = False
        for packet in reversed(self._packets):
            if packets or packet.time <= end:
                packets.append(packet)
            if packet.medium == "video":
                has_video = True
                if packet.time <= start and packet.raw.is_keyframe:
                    break
            elif not has_video and packet.time < start - _AUDIO_ONLY_PREROLL_SECONDS:
                break
        return packets[::-1]
