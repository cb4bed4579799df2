"""Decodes every frame and sample in an interval of a file, for fingerprinting a reference."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import av

from vcdstream.media.audio_decoder import AudioDecoder
from vcdstream.media.container import MediaInput
from vcdstream.media.demuxer import read_packets
from vcdstream.media.frame_cache import SAMPLE_INTERVAL_SECONDS
from vcdstream.media.proxy import PROXY_FRAME_RATE
from vcdstream.media.samples import AUDIO_SAMPLE_RATE, AudioChunk, DetailFrame, LumaFrame
from vcdstream.media.video_decoder import VideoDecoder
from vcdstream.model.references import MAX_DETAIL_SECONDS

_PREROLL_SECONDS = 1
"""Decoding begins this long before the interval, so that the decoders are primed at its start."""
_POSTROLL_SECONDS = 2
"""Demuxing ends this long after the interval, because packets are not in presentation order."""
_START_TOLERANCE_SECONDS = 0.5 / PROXY_FRAME_RATE
_END_TOLERANCE_SECONDS = 1e-3
_MIN_FRAME_INTERVAL_SECONDS = 0.4 / PROXY_FRAME_RATE


def decode_interval(
    media_input: MediaInput,
    start: float,
    end: float | None,
    threads: int = 1,
    on_detail_frame: Callable[[DetailFrame], None] | None = None,
) -> Iterator[tuple[LumaFrame | AudioChunk, float]]:
    """Yield each frame and audio chunk from `start` to `end`, with its end time.

    The yielded times are relative to `start`. `on_detail_frame` is called with each frame up to
    `MAX_DETAIL_SECONDS`.
    """
    duration = math.inf if end is None else end - start
    audio_decoder, video_decoder = AudioDecoder(), None
    last_frame_time = last_sample_time = -math.inf

    def convert_frames(
        decoder: VideoDecoder, frames: list[tuple[float, av.VideoFrame]]
    ) -> Iterator[tuple[LumaFrame, float]]:
        nonlocal last_frame_time, last_sample_time
        for time, frame in frames:
            time -= start
            if (
                -_START_TOLERANCE_SECONDS <= time < duration - _END_TOLERANCE_SECONDS
                and time > last_frame_time + _MIN_FRAME_INTERVAL_SECONDS
            ):
                last_frame_time = time = max(time, 0.0)
                end_time = min(time + decoder.get_frame_duration(frame), duration)
                if on_detail_frame and time <= MAX_DETAIL_SECONDS:
                    on_detail_frame(decoder.to_detail_frame(time, frame))
                if time >= last_sample_time + SAMPLE_INTERVAL_SECONDS:
                    last_sample_time = time
                    yield decoder.to_sampled_frame(time, frame), end_time
                else:
                    yield decoder.to_luma_frame(time, frame), end_time

    def trim_chunks(chunks: list[AudioChunk]) -> Iterator[tuple[AudioChunk, float]]:
        for chunk in chunks:
            start_index = max(round((start - chunk.time) * AUDIO_SAMPLE_RATE), 0)
            stop_index = round(
                min(start + duration - chunk.time, chunk.end - chunk.time) * AUDIO_SAMPLE_RATE
            )
            if stop_index > start_index:
                time = chunk.time - start + start_index / AUDIO_SAMPLE_RATE
                trimmed = AudioChunk(time, chunk.samples[start_index:stop_index])
                yield trimmed, trimmed.end

    pending_packets: list[av.Packet[Any]] = []
    for packet in read_packets(media_input, decode_all_frames=True, threads=threads):
        if packet.progress_time > start + duration + _POSTROLL_SECONDS:
            break
        if packet.decoder:
            if video_decoder and video_decoder is not packet.decoder:
                yield from convert_frames(video_decoder, video_decoder.decode_packet(None))
                pending_packets.clear()
            video_decoder = packet.decoder
            # Before the interval, only the packets since the last key frame must be decoded.
            if packet.raw.is_keyframe and packet.time < start - _PREROLL_SECONDS:
                pending_packets.clear()
            pending_packets.append(packet.raw)
            if packet.time >= start - _PREROLL_SECONDS:
                for raw in pending_packets:
                    yield from convert_frames(video_decoder, video_decoder.decode_packet(raw))
                pending_packets.clear()
        elif packet.time >= start - _PREROLL_SECONDS:
            yield from trim_chunks(audio_decoder.decode_packet(packet))
    if video_decoder:
        yield from convert_frames(video_decoder, video_decoder.decode_packet(None))
    yield from trim_chunks(audio_decoder.flush())
