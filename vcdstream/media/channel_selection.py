"""Selects the channels that carry a file's main programme, from excerpts of its audio.

A master's tracks rarely have labels. They may be a stereo or surround mix, further languages,
silence, or data such as Dolby E.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import av
import numpy as np
from av.container import InputContainer

from vcdstream.media.downmix import get_channel_samples
from vcdstream.util.arrays import Array

ChannelSelection = dict[int, tuple[int, ...] | None]
"""For each selected stream's index, the channels to mix, or None for all."""

_EXCERPT_SECONDS, _EXCERPT_POSITIONS = 6.0, (0.3, 0.6, 0.85)
"""Excerpts are spread over the file, because a master begins with tone and silence."""
_DATA_PROBE_SECONDS = 1.0
_MAX_CHANNELS = 16
_SURROUND_CHANNELS = 6
_BLOCK_SECONDS = 0.1
_MIN_AUDIBLE_POWER = 1e-6
_MAX_LFE_HZ = 150
_DATA_SYNC_WORDS = np.array([0xF872, 0x4E1F, 0x6F87, 0x54E1, 0x96F8, 0xA54E], np.uint16)
"""The upper 16 bits of the SMPTE 337 preambles Pa and Pb, in the 16, 20 and 24-bit modes."""
_MIN_DATA_BURSTS_PER_SECOND = 4
_MAX_DUAL_MONO_CORRELATION, _MAX_DUAL_MONO_LEVEL_CORRELATION = 0.1, 0.4
_MIN_SPEECH_POWER_RATIO = 30
"""The loudest tenth of speech has this many times the power of the quietest."""


@dataclass
class _Channel:
    stream: av.AudioStream
    index: int
    samples: Array

    def __post_init__(self) -> None:
        rate = self.stream.cctx.sample_rate or 1
        size = max(round(_BLOCK_SECONDS * rate), 2)
        blocks = self.samples[: len(self.samples) // size * size].reshape(-1, size)
        self.powers = (blocks**2).mean(axis=1)
        slope_powers = (np.diff(blocks) ** 2).mean(axis=1)
        is_full_band = slope_powers > self.powers * (2 * np.pi * _MAX_LFE_HZ / rate) ** 2
        self.audible_count = int((is_full_band & (self.powers > _MIN_AUDIBLE_POWER)).sum())
        """The blocks that have audio above the band of a low-frequency effects channel."""
        follows_padding = (self.samples[:-2] == 0) & (self.samples[1:-1] == 0)
        words = np.floor(self.samples[2:][follows_padding] * 32768).astype(np.int64) & 0xFFFF
        burst_count = np.isin(words, _DATA_SYNC_WORDS).sum()
        self.is_data = burst_count > _MIN_DATA_BURSTS_PER_SECOND * len(self.samples) / rate


def is_pcm(stream: av.AudioStream) -> bool:
    return stream.cctx.name.startswith("pcm_")


def select_channels(
    container: InputContainer, stream_indices: Sequence[int], is_reference: bool
) -> ChannelSelection | None:
    """Return the main programme's channels: none if all are data, None if all are silent.

    The streams are in order of preference. This moves the read position of `container`. Of dual
    mono, a reference gets the first channel, whereas a source is searched in both.
    """
    streams = [container.streams[index] for index in stream_indices]
    audio_streams = [stream for stream in streams if isinstance(stream, av.AudioStream)]
    has_choice = is_reference or sum(stream.cctx.channels for stream in audio_streams) > 2
    all_channels = _read_channels(container, audio_streams, has_choice)
    pairs = [all_channels[index : index + 2] for index in range(0, len(all_channels), 2)]
    pairs = [pair for pair in pairs if not any(channel.is_data for channel in pair)]
    if all_channels and not pairs:
        return {}
    while pairs and not any(channel.audible_count for channel in pairs[0]):
        del pairs[0]
    if not pairs:
        return None
    first = pairs[0][0].stream
    channels = [
        channel
        for pair in pairs
        for channel in pair
        if channel.stream is first
        or (
            (channel.stream.cctx.channels == first.cctx.channels == 1)
            and channel.stream.language == first.language
        )
    ]
    channels = channels[: _SURROUND_CHANNELS if _is_surround(channels) else 2]
    if is_reference and len(channels) == 2 and _are_separate_voices(*channels):
        del channels[1:]
    selection: ChannelSelection = {}
    for stream in dict.fromkeys(channel.stream for channel in channels):
        indices = tuple(channel.index for channel in channels if channel.stream is stream)
        selection[stream.index] = None if len(indices) == stream.cctx.channels else indices
    return selection


def _is_surround(channels: list[_Channel]) -> bool:
    """Return whether the third channel is a centre channel, and not the start of another mix."""
    counts = [channel.audible_count for channel in channels]
    if len(counts) <= 3:
        return True
    is_first_pair_stereo = len(counts) < _SURROUND_CHANNELS and counts[0] > 0
    return counts[3] < counts[2] / 2 and not is_first_pair_stereo


def _are_separate_voices(left: _Channel, right: _Channel) -> bool:
    if not left.audible_count or not right.audible_count:
        return False
    for channel in left, right:
        quiet_power, loud_power = np.percentile(channel.powers, (10, 90))
        if loud_power <= _MIN_SPEECH_POWER_RATIO * quiet_power:
            return False
    return (
        abs(_correlate(left.samples, right.samples)) < _MAX_DUAL_MONO_CORRELATION
        and abs(_correlate(left.powers**0.5, right.powers**0.5)) < _MAX_DUAL_MONO_LEVEL_CORRELATION
    )


def _correlate(a: Array, b: Array) -> float:
    with np.errstate(invalid="ignore"):
        return float(np.corrcoef(a[: len(b)], b[: len(a)])[0, 1])


def _read_channels(
    container: InputContainer, streams: list[av.AudioStream], has_choice: bool
) -> list[_Channel]:
    excerpts: dict[av.AudioStream, list[Array]] = {}
    for stream in streams:
        if sum(known.cctx.channels for known in excerpts) < _MAX_CHANNELS:
            excerpts[stream] = []
    with suppress(av.FFmpegError, ValueError):  # The demuxer reports damage when it gets there.
        for stream, frame in _decode_excerpts(container, list(excerpts), has_choice):
            samples = get_channel_samples(
                frame, range(min(frame.layout.nb_channels, _MAX_CHANNELS))
            )
            if not excerpts[stream] or len(samples) == len(excerpts[stream][0]):
                excerpts[stream].append(np.nan_to_num(samples).clip(-1, 1))
    return [
        _Channel(stream, index, samples)
        for stream, blocks in excerpts.items()
        if blocks
        for index, samples in enumerate(np.concatenate(blocks, axis=1))
    ]


def _decode_excerpts(
    container: InputContainer, streams: list[av.AudioStream], has_choice: bool
) -> Iterator[tuple[av.AudioStream, av.AudioFrame]]:
    total_seconds = (
        _EXCERPT_SECONDS * len(_EXCERPT_POSITIONS) if has_choice else _DATA_PROBE_SECONDS
    )
    is_long = has_choice and (container.duration or 0) / av.time_base > total_seconds
    positions = _EXCERPT_POSITIONS if is_long else (0,)
    for position in positions:
        if position:
            container.seek(
                (container.start_time or 0) + round(position * (container.duration or 0))
            )
        seconds = 0.0
        for packet in container.demux(tuple(streams)):
            for frame in packet.decode() if packet.size and packet.stream else []:
                seconds += frame.samples / frame.sample_rate / len(streams)
                assert packet.stream
                yield packet.stream, frame
            if seconds >= total_seconds / len(positions):
                break
