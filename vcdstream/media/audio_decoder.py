"""Decodes audio packets to mono chunks at `AUDIO_SAMPLE_RATE`."""

from collections.abc import Mapping

import av

from vcdstream.media.downmix import AudioDownmixer, reduce_channels
from vcdstream.media.loudness import LoudnessMeter
from vcdstream.media.packets import MediaPacket
from vcdstream.media.samples import AUDIO_SAMPLE_RATE, AudioChunk

_MAX_JITTER_SECONDS = 0.018
"""How far a timestamp may differ from the sample count. A lost packet causes more than this."""


class AudioDecoder:
    """Decodes and downmixes all the selected audio tracks of a source, across format changes."""

    def __init__(self, loudness_meter: LoudnessMeter | None = None) -> None:
        self._loudness_meter = loudness_meter
        self._decode_error_count = 0
        self._downmixer = AudioDownmixer(AUDIO_SAMPLE_RATE, _MAX_JITTER_SECONDS)
        self._channels: Mapping[int, tuple[int, ...] | None] = {}

    @property
    def error_count(self) -> int:
        return self._decode_error_count + self._downmixer.error_count

    def decode_packet(self, packet: MediaPacket) -> list[AudioChunk]:
        """Return the chunks that `packet` completes. A corrupt packet is counted and skipped."""
        track_index, channels = packet.raw.stream_index, packet.traits.audio_channels
        if channels != self._channels:  # The previous tracks have ended.
            self._downmixer.flush()
            self._channels = channels
        try:
            frames = [f for f in packet.raw.decode() if isinstance(f, av.AudioFrame) and f.samples]
            for index, decoded_frame in enumerate(frames):
                time = packet.time if decoded_frame.time is None else decoded_frame.time
                frame = reduce_channels(decoded_frame, channels.get(track_index))
                if self._loudness_meter:
                    self._loudness_meter.add_frame(track_index, frame, time)
                self._downmixer.add_frame(track_index, frame, time, check_time=not index)
        except (av.FFmpegError, ValueError):
            self._decode_error_count += 1
        return self._take_chunks()

    def flush(self) -> list[AudioChunk]:
        """Return the audio that is still buffered at the end of the input."""
        self._downmixer.flush()
        return self._take_chunks()

    def _take_chunks(self) -> list[AudioChunk]:
        return [
            AudioChunk(position / AUDIO_SAMPLE_RATE, samples, first_channel)
            for position, samples, first_channel in self._downmixer.take_split_blocks()
        ]
