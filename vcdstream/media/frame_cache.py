"""Decodes a source's video on demand, and caches the frames.

High-resolution video is sampled on key frames only. The other frames are decoded from the buffered
packets when a verifier requests them.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections import deque
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Protocol

import av

from vcdstream.media.packets import MediaPacket
from vcdstream.media.ring_buffer import PacketRingBuffer
from vcdstream.media.samples import DetailFrame, LumaFrame, SampledFrame
from vcdstream.media.video_decoder import VideoDecoder

SAMPLE_INTERVAL_SECONDS = 0.3
"""The minimum interval between sampled frames."""
_KEYFRAME_SAMPLE_INTERVAL_SECONDS = 1.5
"""A key frame is skipped if the next is expected within this time of the last sampled frame."""
_MIN_FRAME_INTERVAL_SECONDS = 0.07
"""The minimum interval between cached frames, which limits them to about 14 per second."""
_MIN_DETAIL_INTERVAL_SECONDS = 0.45
"""The minimum interval between the decoded frames that are also cached in detail."""
_DETAIL_CACHE_SECONDS = 12.0
_CACHE_SECONDS = 8.0
"""How long decoded frames are cached. Older frames are decoded again on request."""
_MAX_SAMPLED_FRAMES = 14
_MAX_GROUP_PACKETS = 300
"""A group ends at this size even without a key frame, so that old packets can be released."""
_RECOVERY_GROUP_COUNT = 2
"""With intra refresh, decoding begins this many groups before the one that is needed."""
_REORDER_MARGIN_SECONDS = 0.2
"""How long before its key frame a group's first frame may be presented."""
_MAX_DROPOUT_SECONDS = 0.25
"""A blank frame within this time of a non-blank one is a dropout, and is not sampled."""

_get_time = attrgetter("time")


class FrameHistory(Protocol):
    """Access to the recent frames of a source."""

    def get_frames(self, start: float, end: float) -> list[LumaFrame]:
        """Return the frames from `start` to `end` in time order, at most about 14 per second."""

    def get_keyframes(self, start: float, end: float) -> list[LumaFrame] | None:
        """Return the sampled frames in the interval, or None if all frames are decoded anyway."""

    def get_nearest_sampled_frame(self, time: float) -> SampledFrame | None:
        """Return the recent sampled frame nearest to `time`, without decoding."""


@dataclass(slots=True, eq=False)
class _PacketGroup:
    """A group of pictures: the packets from one key frame to the next."""

    time: float
    decoder: VideoDecoder
    packets: list[MediaPacket] = field(default_factory=list)
    end: float = -math.inf
    has_held_frame: bool = False
    decoded_count: int = 0
    """The number of `packets` whose frames are in the cache."""


class DecodedFrameCache:
    """The `FrameHistory` of a file or live stream. It also chooses the frames to sample."""

    def __init__(self, ring_buffer: PacketRingBuffer) -> None:
        self._ring_buffer = ring_buffer
        self._groups: list[_PacketGroup] = []
        self._cursor: tuple[_PacketGroup, int] | None = None
        """The group that is being decoded, and the index of its next packet."""
        self._frames: list[LumaFrame] = []
        self._detail_frames: list[DetailFrame] = []
        self._sampled_frames: deque[SampledFrame] = deque(maxlen=_MAX_SAMPLED_FRAMES)
        self._new_sampled_frames: list[SampledFrame] = []
        self._last_sample_time = -math.inf
        self._latest_group_requested = self._has_ended = False
        self.error_count = 0

    def add_packet(self, packet: MediaPacket) -> None:
        if packet.decoder is None:
            return
        group = self._groups[-1] if self._groups else None
        if group is None or group.decoder is not packet.decoder:
            group = _PacketGroup(packet.progress_time, packet.decoder)
            self._groups.append(group)
        elif packet.raw.is_keyframe or len(group.packets) >= _MAX_GROUP_PACKETS:
            group = _PacketGroup(max(packet.progress_time, group.time), group.decoder)
            self._groups.append(group)
        group.packets.append(packet)
        group.end = max(group.end, packet.progress_time)
        group.has_held_frame |= not packet.raw.size

    def sample_frames(self, final: bool = False) -> list[SampledFrame]:
        """Return the frames sampled since the last call. `final` marks the end of the input."""
        is_tracking, self._latest_group_requested = self._latest_group_requested, False
        for group_index, group in enumerate(self._groups):
            if group.end <= self._last_sample_time and group is not self._groups[-1]:
                continue
            if is_tracking or self._needs_full_decode(group_index):
                self._decode_group(group_index)
            elif self._is_keyframe_due(group_index):
                self._decode_keyframe(group)
        if final:
            self._has_ended = True
            self._drain_decoder()
        self._evict_expired()
        sampled_frames, self._new_sampled_frames = self._new_sampled_frames, []
        return sampled_frames

    def get_frames(self, start: float, end: float) -> list[LumaFrame]:
        for group_index, group in enumerate(self._groups):
            if group.end >= start and group.time <= end + _REORDER_MARGIN_SECONDS:
                self._decode_group(group_index)
                self._latest_group_requested |= group is self._groups[-1]
        if self._has_ended:  # No further packet will push the last frames out of the decoder.
            self._drain_decoder()
        frames = self._frames
        return frames[
            bisect_left(frames, start, key=_get_time) : bisect_right(frames, end, key=_get_time)
        ]

    def get_keyframes(self, start: float, end: float) -> list[LumaFrame] | None:
        if self._latest_group_requested or self._needs_full_decode(len(self._groups) - 1):
            return None
        return [frame for frame in self._sampled_frames if start <= frame.time <= end]

    def get_nearest_sampled_frame(self, time: float) -> SampledFrame | None:
        return min(self._sampled_frames, key=lambda frame: abs(frame.time - time), default=None)

    def get_detail_frames(self, start: float, end: float) -> list[DetailFrame]:
        """Return about two a second of the frames that were recently decoded, without decoding."""
        return [frame for frame in self._detail_frames if start <= frame.time <= end]

    def _is_keyframe_due(self, group_index: int) -> bool:
        time, previous_time = (
            self._groups[group_index].time,
            self._groups[max(group_index - 1, 0)].time,
        )
        elapsed = time - self._last_sample_time
        return (
            elapsed >= SAMPLE_INTERVAL_SECONDS
            and elapsed + (time - previous_time) > _KEYFRAME_SAMPLE_INTERVAL_SECONDS
        )

    def _needs_full_decode(self, group_index: int) -> bool:
        """Return whether the group has no key frame, or key frames are too far apart to sample."""
        group = self._groups[group_index]
        recent_groups = self._groups[max(group_index - 1, 0) : group_index + 1]
        keyframe = group.packets[0].raw
        if not keyframe.is_keyframe or keyframe.is_discard or group.decoder.has_intra_refresh:
            return True
        return any(
            recent.has_held_frame
            or recent.end - recent.time > group.decoder.max_keyframe_interval_seconds
            for recent in recent_groups
        )

    def _decode_keyframe(self, group: _PacketGroup) -> None:
        """Decode only the key frame, or the whole group if that fails, as with intra refresh."""
        self._drain_decoder()
        # The second field of an interlaced frame can be a separate packet.
        for packets in (group.packets[:1], group.packets[:2]):
            frames = [
                frame for packet in [*packets, None] for frame in self._decode_packet(group, packet)
            ]
            if frames and not group.decoder.has_intra_refresh:
                self._cache_frame(group.decoder, group.packets[0].time, frames[0][1])
                return
        group.decoder.has_intra_refresh, group.decoded_count = True, 0
        self._decode_group(self._groups.index(group))

    def _decode_group(self, group_index: int) -> None:
        group = self._groups[group_index]
        if group.decoded_count == len(group.packets):
            return
        previous_group = self._groups[group_index - 1] if group_index else None
        start_index = 0
        if self._cursor and self._cursor[0] is group:
            start_index = self._cursor[1]
        elif (
            previous_group
            and self._cursor
            and self._cursor[0] is previous_group
            and previous_group.decoder is group.decoder
        ):
            self._decode_group(group_index - 1)
        else:
            self._drain_decoder()
            if group.decoder.has_intra_refresh or group.has_held_frame:
                earlier_groups = self._groups[
                    max(group_index - _RECOVERY_GROUP_COUNT, 0) : group_index
                ]
                for earlier in earlier_groups:
                    if earlier.decoder is group.decoder:
                        self._decode_packets(earlier, 0)
        self._decode_packets(group, start_index)

    def _decode_packets(self, group: _PacketGroup, start_index: int) -> None:
        for packet in group.packets[start_index:]:
            for time, frame in self._decode_packet(group, packet):
                self._cache_frame(group.decoder, time, frame)
        group.decoded_count = len(group.packets)
        self._cursor = group, group.decoded_count

    def _drain_decoder(self) -> None:
        if self._cursor:
            group = self._cursor[0]
            for time, frame in self._decode_packet(group, None):
                self._cache_frame(group.decoder, time, frame)
        self._cursor = None

    def _decode_packet(
        self, group: _PacketGroup, packet: MediaPacket | None
    ) -> list[tuple[float, av.VideoFrame]]:
        previous_error_count = group.decoder.error_count
        frames = group.decoder.decode_packet(packet.raw if packet else None)
        self.error_count += group.decoder.error_count - previous_error_count
        return frames

    def _cache_frame(self, decoder: VideoDecoder, time: float, frame: av.VideoFrame) -> None:
        details = self._detail_frames
        if all(abs(detail.time - time) >= _MIN_DETAIL_INTERVAL_SECONDS for detail in details):
            insort(details, decoder.to_detail_frame(time, frame), key=_get_time)
        index = bisect_left(self._frames, time - _MIN_FRAME_INTERVAL_SECONDS, key=_get_time)
        if (
            index < len(self._frames)
            and self._frames[index].time < time + _MIN_FRAME_INTERVAL_SECONDS
        ):
            return
        if time >= self._last_sample_time + SAMPLE_INTERVAL_SECONDS:
            sampled_frame = decoder.to_sampled_frame(time, frame)
            luma_frame, previous_frame = (
                LumaFrame(time, sampled_frame.luma),
                self._frames[index - 1] if index else None,
            )
            # Periodic dropouts could otherwise coincide with every sampled frame.
            if not (
                luma_frame.is_blank
                and previous_frame
                and previous_frame.time > time - _MAX_DROPOUT_SECONDS
                and not previous_frame.is_blank
            ):
                self._last_sample_time = time
                self._sampled_frames.append(sampled_frame)
                self._new_sampled_frames.append(sampled_frame)
        else:
            luma_frame = decoder.to_luma_frame(time, frame)
        insort(self._frames, luma_frame, key=_get_time)

    def _evict_expired(self) -> None:
        groups = self._groups
        while len(groups) > 2 and groups[0].time < self._ring_buffer.start_time:
            del groups[0]
        if groups:
            detail_cutoff = groups[-1].end - _DETAIL_CACHE_SECONDS
            del self._detail_frames[
                : bisect_left(self._detail_frames, detail_cutoff, key=_get_time)
            ]
            cutoff = groups[-1].end - _CACHE_SECONDS
            oldest_cached = next(group for group in groups if group.end >= cutoff)
            for group in groups[: groups.index(oldest_cached)]:
                group.decoded_count = 0
            del self._frames[
                : bisect_left(self._frames, min(oldest_cached.time, cutoff), key=_get_time)
            ]
