"""Demuxes consecutive segments of one period that have the same initialisation section."""

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from vcdstream.media.demuxer import MediaPacket
from vcdstream.media.streams.byte_reader import ByteReader
from vcdstream.media.streams.segment_fetcher import FetchedSegment, SegmentFetcher
from vcdstream.model.records import Span

_ID3_TIMESTAMP_PATTERN = re.compile(rb"transportStreamTimestamp\0(.{8})", re.DOTALL)
_ID3_HEADER_BYTES = 10
_MPEG_CLOCK_HZ = 90_000
_MPEG_WRAP_SECONDS = 2**33 / _MPEG_CLOCK_HZ
_MAX_FRAGMENTS_PER_RUN = 500
"""Bounds memory: FFmpeg indexes every MP4 fragment that it reads until the container is closed."""
_PERIOD_START_TOLERANCE_SECONDS = 0.005


class SegmentStart(NamedTuple):
    """Precedes the first packet of a segment."""

    fetched: FetchedSegment
    time: float


class SegmentRun(ByteReader):
    def __init__(
        self, fetcher: SegmentFetcher, programme: str | None = None, track: str | None = None
    ) -> None:
        """Open the fetcher's next segment, which must have media."""
        super().__init__()
        self._fetcher, self._first = fetcher, fetcher.peek_segment()
        self._buffer += self._first.init_data
        self._byte_count, self._segment_count = len(self._buffer), 0
        self._unstarted: deque[tuple[int, FetchedSegment]] = deque()
        """The segments whose first packet has not been demuxed, with their byte offsets."""
        self._id3_timestamp = 0.0
        self.first_segment = self._first.segment
        self._input = self.open_input(programme, track)
        self.first_timestamp = self._id3_timestamp + (self._input.first_timestamp or 0.0)

    def find_start_time(
        self, expected_time: float, offset: float | None, tolerance: float
    ) -> float:
        """Return the time of the first packet, given the `expected_time` of the first segment.

        `offset` is that of the period's timestamps in HLS, if known. Timestamps that disagree with
        the playlist by more than `tolerance` seconds are not used.
        """
        segment, time = self._first.segment, expected_time
        if segment.timing:
            time += self.first_timestamp + segment.timing.timestamp_offset - segment.start
            expected_time += segment.timing.start - segment.start
        elif offset is not None:
            time = self.first_timestamp + offset
            time -= _MPEG_WRAP_SECONDS * round((time - expected_time) / _MPEG_WRAP_SECONDS)
        return time if abs(time - expected_time) <= tolerance else expected_time

    def read_items(
        self, start: float, expected_time: float
    ) -> Iterator[MediaPacket | SegmentStart]:
        """Yield the packets that lie in the period. `start` is the result of `find_start_time`."""
        packets, segment = self.read_packets(self._input, start), self._first.segment
        if segment.timing:
            origin, period = expected_time - segment.start, segment.timing.period
            packets = _clip_packets(packets, Span(origin + period.start, origin + period.end))
        leading_medium = "video" if self._input.video else "audio"
        for packet in packets:
            if packet.medium == leading_medium:
                while self._unstarted and self._unstarted[0][0] <= (packet.byte_position or 0):
                    yield SegmentStart(self._unstarted.popleft()[1], packet.time)
            yield packet

    def _receive_bytes(self) -> bytes | None:
        fetched, first = self._fetcher.peek_segment(), self._first
        if self._segment_count and (
            not fetched.segment.resource
            or fetched.segment.begins_period
            or fetched.segment.period != first.segment.period
            or (fetched.init_data, fetched.loader_index) != (first.init_data, first.loader_index)
            or (first.init_data and self._segment_count >= _MAX_FRAGMENTS_PER_RUN)
        ):
            return None
        data = self._strip_id3_tags(self._fetcher.pop_segment().data)
        self._unstarted.append((self._byte_count if self._segment_count else 0, fetched))
        self._byte_count += len(data)
        self._segment_count += 1
        return data

    def _strip_id3_tags(self, data: bytes) -> bytes:
        """Remove the tags of packed audio, whose first timestamp is given only there."""
        while data.startswith(b"ID3") and len(data) > _ID3_HEADER_BYTES:
            # The size is a big-endian integer with seven bits in each byte.
            tag_size = _ID3_HEADER_BYTES + sum(
                byte << 7 * index for index, byte in enumerate(data[9:5:-1])
            )
            if not self._segment_count and (
                match := _ID3_TIMESTAMP_PATTERN.search(data, 0, tag_size)
            ):
                self._id3_timestamp = int.from_bytes(match[1]) / _MPEG_CLOCK_HZ
            data = data[tag_size:]
        return data


def _clip_packets(packets: Iterator[MediaPacket], bounds: Span) -> Iterator[MediaPacket]:
    """Drop the media outside a period. Earlier frames that later ones need move to its start."""
    preroll: list[MediaPacket] = []
    ended_media = set()
    for packet in packets:
        if packet.time >= bounds.end or packet.medium in ended_media:
            ended_media.add(packet.medium)
        elif packet.time >= bounds.start - _PERIOD_START_TOLERANCE_SECONDS:
            if packet.medium == "video" and preroll:
                yield from () if packet.raw.is_keyframe else preroll
                preroll = []
            yield packet
        elif packet.medium == "video":
            if packet.raw.is_keyframe:
                preroll = []
            packet.raw.pts = packet.raw.dts = round(bounds.start / packet.raw.time_base)
            preroll.append(packet._replace(time=bounds.start))
