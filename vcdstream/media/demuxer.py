"""Demuxes video and audio packets onto one monotonic timeline, across changes of format."""

import heapq
import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache
from itertools import pairwise
from typing import Any

import av

from vcdstream.media.container import MediaInput, describe_media_error
from vcdstream.media.held_frames import HeldFrameDetector
from vcdstream.media.packets import InputTraits, MediaPacket, interleave_packets
from vcdstream.media.timeline import (
    MAX_BACKWARD_JUMP_SECONDS,
    MAX_SIGNAL_LOSS_SECONDS,
    MonotonicTimeline,
    TimestampJump,
    find_signal_losses,
)
from vcdstream.media.timestamp_repair import TimedPacket, TimestampRepairer
from vcdstream.media.video_decoder import DEFAULT_FRAME_SECONDS, VideoDecoder
from vcdstream.model.records import Medium
from vcdstream.util.errors import DemuxError, MediaError
from vcdstream.util.redaction import redact_urls

__all__ = ["MediaPacket", "MonotonicTimeline", "read_packets"]

_MAX_LIVE_FORWARD_JUMP_SECONDS = 10.0
"""A live broadcast that lost its signal for longer would have timed out."""
_MIN_EXAMINED_JUMP_SECONDS = 2.0
"""A shorter forward jump in a file is always a hole."""
_MAX_LIVE_WAIT_SECONDS = 4.0
"""How long a live source's video waits for its audio, or the reverse."""
_MAX_PACKET_SECONDS = MAX_BACKWARD_JUMP_SECONDS / 2
"""Limits a declared duration, which if wrong would make the next packet a backward jump."""
_REPEAT_INTERVAL_SECONDS = 0.08
_REPEAT_TIME_BASE = Fraction(1, 1000)
_ADTS_SAMPLE_RATES = (
    *(96000, 88200, 64000, 48000, 44100, 32000, 24000),
    *(22050, 16000, 12000, 11025, 8000, 7350),
)
_AAC_FRAME_SAMPLES = 1024
_MAX_DURATION_ERROR_RATIO = 0.02


def read_packets(
    media_input: MediaInput,
    start: float = 0.0,
    decode_all_frames: bool = False,
    threads: int = 1,
    recorded_seconds: float | None = None,
) -> Iterator[MediaPacket]:
    """Yield the packets of the selected streams, on a timeline that begins at `start`.

    Lost signal is a hole in a file's timeline. `recorded_seconds`, the time from the start to the
    end of its recording, limits how much can have been lost.
    """
    reopen, is_signal_lost = media_input.reopen, lambda _: False
    max_jump_seconds = MAX_SIGNAL_LOSS_SECONDS
    if reopen and (media_input.is_broadcast or recorded_seconds):
        max_jump_seconds = _MIN_EXAMINED_JUMP_SECONDS
        is_signal_lost = _create_loss_predicate(reopen, recorded_seconds)
    elif media_input.is_broadcast:
        max_jump_seconds = _MAX_LIVE_FORWARD_JUMP_SECONDS
    demuxer = _Demuxer(start, max_jump_seconds, is_signal_lost, decode_all_frames, threads)
    max_wait_seconds = math.inf if reopen else _MAX_LIVE_WAIT_SECONDS
    yield from interleave_packets(demuxer.read_input(media_input), start, max_wait_seconds)
    location = redact_urls(media_input.container.name.removeprefix("file:"))
    if isinstance(demuxer.failure, av.FFmpegError):
        raise DemuxError(describe_media_error(demuxer.failure), location)
    if demuxer.failure:
        raise demuxer.failure
    if media_input.is_truncated:
        raise MediaError("the file is cut off", location)


def _create_loss_predicate(
    reopen: Callable[[], MediaInput], recorded_seconds: float | None
) -> Callable[[TimestampJump], bool]:
    """Return a predicate that, at the first jump, demuxes the whole file to classify all jumps."""

    @cache
    def find_lost_timestamps() -> set[float]:
        demuxer = _Demuxer(0.0, _MIN_EXAMINED_JUMP_SECONDS, lambda _: False)
        with reopen() as media_input:
            for _ in demuxer.read_input(media_input):
                pass
        jumps = list(demuxer.timeline.removed_jumps)
        return find_signal_losses(jumps, demuxer.end_time, recorded_seconds)

    return lambda jump: jump.timestamp in find_lost_timestamps()


class _Demuxer:
    """Reads the sections of one input in container order."""

    def __init__(
        self,
        start: float,
        max_jump_seconds: float,
        is_signal_lost: Callable[[TimestampJump], bool],
        decode_all_frames: bool = False,
        threads: int = 1,
    ) -> None:
        self.timeline = MonotonicTimeline(start, None, max_jump_seconds, is_signal_lost)
        self.end_time = start
        self.failure: Exception | None = None
        """The error that ended reading. The caller raises it after the buffered packets."""
        self._decode_all_frames, self._threads = decode_all_frames, threads
        self._traits = InputTraits()
        self._holds = HeldFrameDetector(expects_losses=True)
        self._decoder: VideoDecoder | None = None
        self._next_decoder: VideoDecoder | None = None
        self._last_video: MediaPacket | None = None
        self._latest_frame: MediaPacket | None = None
        """The video packet with the latest presentation time."""
        self._reordered_times: list[float] = []
        """A heap of the presentation times that decoding has not reached."""
        self._last_times: dict[Medium, float] = {}

    def read_input(self, media_input: MediaInput) -> Iterator[MediaPacket]:
        self._holds = HeldFrameDetector(media_input.is_broadcast or not media_input.reopen)
        try:
            for section in media_input.iterate_sections():
                self._begin_section(section, media_input.follows_format_changes)
                yield from self._read_section(section)
                if self.failure:
                    return
        except Exception as error:
            self.failure = error
        yield from self._hold_last_frames()

    def _read_section(self, section: MediaInput) -> Iterator[MediaPacket]:
        tracks = {id(stream): _Track(stream, index) for index, stream in enumerate(section.audio)}
        if section.video:
            tracks[id(section.video)] = _Track(section.video, 0)
        try:
            for raw in section.demux_packets():
                if raw.size:
                    track = tracks[id(raw.stream)]
                    for packet in track.repairer.add_packet(track.read_times(raw)):
                        yield from self._map_packet(track, packet)
        except Exception as error:
            self.failure = error
        for track in tracks.values():
            for packet in track.repairer.add_packet(None):
                yield from self._map_packet(track, packet)

    def _begin_section(self, section: MediaInput, follows_format_changes: bool) -> None:
        first_timestamp = section.first_timestamp
        if first_timestamp is not None and (section.is_splice or self.timeline.offset is None):
            self.timeline.splice_input(first_timestamp, self.end_time)
        media: dict[Medium, object] = {"video": section.video, "audio": section.audio}
        self._traits = InputTraits(
            frozenset(medium for medium, streams in media.items() if streams),
            section.unusable_media,
            section.is_broadcast,
            {stream.index: section.audio_channels.get(stream.index) for stream in section.audio},
            section.byte_offset,
            follows_format_changes,
        )
        if section.video:
            decoder = VideoDecoder(section.video, not self._decode_all_frames, self._threads)
            # If the video continues unchanged, only the old decoder can reach the next key frame.
            if self._decoder is None or not self._decoder.can_decode_stream_of(decoder):
                self._decoder = decoder
            self._next_decoder = decoder

    def _map_packet(self, track: "_Track", packet: TimedPacket) -> list[MediaPacket]:
        raw, timestamp, medium = packet.raw, packet.decoding_time, track.medium
        is_discarded = raw.is_discard and timestamp is not None and medium in self._last_times
        if is_discarded:  # An edit list omits it, but later frames may depend on it.
            decoding_time = (timestamp or 0.0) + (self.timeline.offset or 0.0)
        else:
            decoding_time = self.timeline.map_timestamp(track.key, timestamp, packet.seconds)
        raw.dts, reorder_seconds = round(decoding_time / track.time_base), 0.0
        if packet.presentation_time is not None and timestamp is not None:
            if abs(packet.presentation_time - timestamp) < MAX_SIGNAL_LOSS_SECONDS:
                reorder_seconds = packet.presentation_time - timestamp
            raw.pts = raw.dts + round(reorder_seconds / track.time_base)
        elif packet.presentation_time is None and medium == "audio":
            raw.pts = raw.dts
        if is_discarded:
            decoding_time, reorder_seconds = self._last_times[medium], 0.0
        time, self._last_times[medium] = decoding_time + reorder_seconds, decoding_time
        self.end_time = max(self.end_time, time + packet.seconds)
        if medium == "audio":
            self._holds.add_audio(time, time + packet.seconds)
            return [MediaPacket(time, medium, raw, None, packet.seconds, 0.0, self._traits)]
        if raw.is_keyframe:
            self._decoder = self._next_decoder
        mapped = MediaPacket(
            time, medium, raw, self._decoder, packet.seconds, reorder_seconds, self._traits
        )
        return [mapped] if raw.is_discard else [*self._hold_frame_until(mapped), mapped]

    def _hold_frame_until(self, packet: MediaPacket) -> list[MediaPacket]:
        """Return the repeats before `packet`. A frame is output at the decoding time of a later
        packet, so a hold appears between decoding times."""
        previous, self._last_video = self._last_video, packet
        decoding_time = packet.time - packet.reorder_seconds
        step_seconds = packet.time - self._latest_frame.time if self._latest_frame else math.inf
        if previous and packet.decoder and step_seconds > self._holds.min_hold_seconds:
            packet.decoder.disable_frame_skipping()  # A skipped frame could be the one held.
        if step_seconds > 0:
            self._latest_frame = packet
        heapq.heappush(self._reordered_times, packet.time)
        while self._reordered_times and self._reordered_times[0] <= decoding_time:
            heapq.heappop(self._reordered_times)
        if previous is None:
            return []
        start = previous.time - previous.reorder_seconds
        is_corrupt = previous.raw.is_corrupt or packet.raw.is_corrupt
        is_held = self._holds.add_interval(start, decoding_time, is_corrupt)
        return _create_repeats(previous, start, decoding_time) if is_held else []

    def _hold_last_frames(self) -> Iterator[MediaPacket]:
        if (packet := self._last_video) and (latest := self._latest_frame):
            video_end_time = latest.time + float((latest.raw.duration or 0) * latest.raw.time_base)
            times = [packet.time - packet.reorder_seconds, *sorted(self._reordered_times)]
            audio_end_time = self._holds.audio_end_time if self._holds.is_variable_rate else 0.0
            for start, end in pairwise([*times, max(video_end_time, audio_end_time)]):
                if self._holds.add_interval(start, end, is_corrupt=False):
                    yield from _create_repeats(packet, start, end)


class _Track:
    """One selected stream of one section."""

    def __init__(self, stream: av.VideoStream | av.AudioStream, number: int) -> None:
        self.medium: Medium = "video" if stream.type == "video" else "audio"
        self.key = self.medium, number
        """Identifies the track on the timeline, across sections."""
        self.time_base = float(stream.time_base or 1)
        self.repairer = TimestampRepairer(self.medium == "video")
        format_name = stream.container.format.name
        self._is_adts = stream.cctx.name == "aac" and format_name in ("aac", "mpegts")
        self._has_timestamps = format_name == "mpegts"
        self._has_rate_changed = False
        self._reorder_depth = stream.cctx.reorder_depth if isinstance(stream, av.VideoStream) else 0
        self._first_pts: int | None = None

    def read_times(self, raw: "av.Packet[Any]") -> TimedPacket:
        pts, dts = raw.pts, raw.dts
        seconds = (raw.duration or 0) * self.time_base or DEFAULT_FRAME_SECONDS
        if self._is_adts and (frame_seconds := _read_adts_seconds(raw)):
            # FFmpeg derives the times that the container omits from the first sample rate.
            is_wrong = abs(seconds / frame_seconds - 1) > _MAX_DURATION_ERROR_RATIO
            self._has_rate_changed |= is_wrong and bool(raw.duration)
            seconds = frame_seconds
            if self._has_rate_changed and not (self._has_timestamps and raw.pos is not None):
                pts = dts = None
        timestamp = pts if dts is None else dts
        if dts is None and pts is not None and self._reorder_depth:
            # FFmpeg derives decoding times for Matroska, except for the first reordered packets.
            self._reorder_depth -= 1
            timestamp = self._first_pts = pts if self._first_pts is None else self._first_pts
        return TimedPacket(
            raw,
            None if timestamp is None else timestamp * self.time_base,
            None if pts is None else pts * self.time_base,
            min(seconds, _MAX_PACKET_SECONDS),
        )


def _read_adts_seconds(raw: "av.Packet[Any]") -> float | None:
    header = memoryview(raw)[:7]
    if len(header) < 7 or header[0] != 0xFF or header[2] >> 2 & 15 >= len(_ADTS_SAMPLE_RATES):
        return None
    return _AAC_FRAME_SAMPLES * (1 + (header[6] & 3)) / _ADTS_SAMPLE_RATES[header[2] >> 2 & 15]


def _create_repeats(packet: MediaPacket, start: float, end: float) -> list[MediaPacket]:
    """Return the empty packets that repeat the frame of time `start` until `end`."""
    count = round((end - start) / _REPEAT_INTERVAL_SECONDS)
    seconds, repeats = (end - start) / count, []
    for index in range(1, count):
        time = start + index * seconds
        raw: av.Packet[Any] = av.Packet()
        raw.time_base = _REPEAT_TIME_BASE
        raw.pts, raw.dts = round(time / _REPEAT_TIME_BASE), round(start / _REPEAT_TIME_BASE)
        repeats.append(packet._replace(time=time, raw=raw, seconds=seconds, reorder_seconds=0.0))
    return repeats
