"""Resamples and mixes any number of audio tracks and channels to mono."""

import math
from collections.abc import Sequence

import av
import numpy as np

from vcdstream.util.arrays import Array

_RESAMPLE_BATCH_SECONDS = 0.25
_MAX_TRACK_LAG_SECONDS = 1
"""How long the output waits for a track that is behind the others."""
_MAX_VALID_AMPLITUDE = 1e3
"""Full scale is 1. Larger values, infinities and NaNs come from corrupt floating-point audio."""
_INVERTED_POLARITY_CORRELATION = -0.8
"""A channel that correlates with the mix below this is inverted, since it would cancel the mix."""
_MAX_LAYOUT_CHANNELS = 8
"""More channels than this are averaged, since FFmpeg has no downmix matrix for most layouts."""
_MAX_BURST_SECONDS = 2.5
"""How far timestamps that record the arrival of bursts may be behind the sample count."""
_BURST_MEMORY_SECONDS = 3.0
_DTYPES_BY_FORMAT = {
    "u8": np.uint8,
    "s16": np.int16,
    "s32": np.int32,
    "s64": np.int64,
    "flt": np.float32,
    "dbl": np.float64,
}


def get_channel_samples(frame: av.AudioFrame, channels: Sequence[int]) -> Array:
    """Return some channels of `frame` as float32, with shape (channels, samples)."""
    dtype, count = np.dtype(_DTYPES_BY_FORMAT[frame.format.packed.name]), frame.layout.nb_channels
    planes = frame.planes
    if frame.format.is_planar:
        samples = np.stack(
            [np.frombuffer(memoryview(planes[index]), dtype, frame.samples) for index in channels]
        )
    else:
        interleaved = np.frombuffer(memoryview(planes[0]), dtype, frame.samples * count)
        samples = interleaved.reshape(-1, count).T[list(channels)]
    full_scale = 1 if dtype.kind == "f" else 2 ** (8 * dtype.itemsize - 1)
    scaled: Array = samples.astype(np.float32) / np.float32(full_scale) - (dtype.kind == "u")
    return scaled


def reduce_channels(frame: av.AudioFrame, channels: Sequence[int] | None = None) -> av.AudioFrame:
    """Return a frame with only `channels`, in a layout that the resampler accepts."""
    count = frame.layout.nb_channels
    if channels is None and count <= _MAX_LAYOUT_CHANNELS:
        return frame
    channels = [index for index in channels or range(count) if index < count] or [0]
    samples = get_channel_samples(frame, channels)
    if len(samples) > 2:
        samples = samples.mean(axis=0, keepdims=True)
    layout = "mono" if len(samples) == 1 else "stereo"
    reduced = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", layout)
    reduced.sample_rate = frame.sample_rate
    return reduced


class _TrackResampler:
    """Resamples a contiguous run of one track's frames, all in one format, to mono or stereo."""

    def __init__(self, frame: av.AudioFrame, time: float, sample_rate: int) -> None:
        self.input_format = _get_frame_format(frame)
        self.expected_time = time
        """The expected time of the next input frame."""
        self.position = round(time * sample_rate)
        """The index of the next output sample on the timeline."""
        self._fifo = av.AudioFifo()
        layout = "mono" if frame.layout.nb_channels == 1 else "stereo"
        self._resampler = av.AudioResampler("fltp", layout, sample_rate)
        self.channel_count = min(frame.layout.nb_channels, 2)
        self._last_timestamp, self._last_expected_time = time, time
        self._burst_end_time, self._burst_seconds = -math.inf, 0.0

    def check_continuity(self, time: float, max_jitter_seconds: float) -> bool:
        """Return whether a frame with the timestamp `time` follows the previous one seamlessly.

        Timestamps that advance much more slowly than the audio record when a burst arrived. For a
        while, they may then differ from the sample count by as much as a burst lasts.
        """
        error, step = time - self.expected_time, time - self._last_timestamp
        frame_seconds = self.expected_time - self._last_expected_time
        self._last_timestamp, self._last_expected_time = time, self.expected_time
        if self.expected_time > self._burst_end_time:
            self._burst_seconds = 0.0
        if 0 <= step < frame_seconds / 2 and -_MAX_BURST_SECONDS < error < 0:
            self._burst_end_time = self.expected_time + _BURST_MEMORY_SECONDS
            self._burst_seconds = max(self._burst_seconds, -error)
        return abs(error) < max_jitter_seconds + self._burst_seconds

    def buffer_frame(self, frame: av.AudioFrame) -> bool:
        """Buffer `frame`, and return whether a full batch is ready."""
        frame.pts = None
        self._fifo.write(frame)
        self.expected_time += frame.samples / frame.sample_rate
        return self._fifo.samples >= _RESAMPLE_BATCH_SECONDS * frame.sample_rate

    def resample_buffer(self, final: bool) -> list[Array]:
        """Return the buffered audio, resampled, as arrays of shape (channels, samples)."""
        frames = self._resampler.resample(self._fifo.read()) if self._fifo.samples else []
        if final:
            frames += self._resampler.resample(None)
        return [frame.to_ndarray() for frame in frames]


def _get_frame_format(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate


class AudioDownmixer:
    """Mixes timed frames to mono at `sample_rate`. Audio before time 0 is dropped.

    The channels of a track are averaged, and the tracks are summed. A frame within
    `max_jitter_seconds` of the end of the track's previous frame is appended to it seamlessly.
    """

    def __init__(self, sample_rate: int, max_jitter_seconds: float) -> None:
        self.error_count = 0
        self._sample_rate, self._max_jitter_seconds = sample_rate, max_jitter_seconds
        self._max_lag_samples = _MAX_TRACK_LAG_SECONDS * sample_rate
        self._resamplers: dict[int, _TrackResampler] = {}
        self._mix: Array = np.zeros(0, np.float32)
        self._first_channel: Array = np.zeros(0, np.float32)
        """The contribution of the first track's first channel to `_mix`."""
        self._is_pair = False
        self._mix_position = 0
        """The index of the first sample of `_mix` on the timeline."""
        self._min_output_samples = self._max_lag_samples
        """Delays the first output until every track has appeared. It is 0 afterwards."""
        self._output_blocks: list[tuple[int, Array, Array | None]] = []

    def add_frame(
        self, track_index: int, frame: av.AudioFrame, time: float, check_time: bool = True
    ) -> None:
        """Add a frame that begins at `time`. Without `check_time`, it is assumed contiguous."""
        frame = reduce_channels(frame)
        resampler = self._resamplers.get(track_index)
        if (
            resampler is None
            or _get_frame_format(frame) != resampler.input_format
            or (check_time and not resampler.check_continuity(time, self._max_jitter_seconds))
        ):
            self._close_track(track_index)
            resampler = _TrackResampler(frame, time, self._sample_rate)
            self._resamplers[track_index] = resampler
            self._is_pair = sum(track.channel_count for track in self._resamplers.values()) == 2
        if resampler.buffer_frame(frame):
            self._mix_track(track_index, resampler, final=False)
            self._emit_completed_samples()

    def flush(self) -> None:
        """Move all buffered audio to the output, at the end of the input."""
        for track_index in sorted(self._resamplers, reverse=True):
            self._close_track(track_index)
        self._emit_samples(len(self._mix))

    def take_blocks(self) -> list[tuple[int, Array]]:
        """Remove and return the output so far, as (index of the first sample, float32 samples)."""
        return [(position, samples) for position, samples, _ in self.take_split_blocks()]

    def take_split_blocks(self) -> list[tuple[int, Array, Array | None]]:
        """Like `take_blocks`, with the first channel's share if two channels were mixed."""
        blocks, self._output_blocks = self._output_blocks, []
        return blocks

    def _close_track(self, track_index: int) -> None:
        if resampler := self._resamplers.pop(track_index, None):
            self._mix_track(track_index, resampler, final=True)
            if not self._resamplers:
                self._emit_completed_samples()

    def _mix_track(self, track_index: int, resampler: _TrackResampler, final: bool) -> None:
        try:
            batches = resampler.resample_buffer(final)
        except av.FFmpegError:
            self.error_count += 1
            return
        for channels in batches:
            position = resampler.position
            resampler.position += channels.shape[1]
            if position > self._mix_position + len(self._mix) + self._max_lag_samples:
                self._emit_samples(len(self._mix))
                self._mix_position = position
            offset = position - self._mix_position
            channels = channels[:, max(-offset, 0) :] / len(channels)
            if not np.abs(channels).max(initial=0) < _MAX_VALID_AMPLITUDE:
                self.error_count += 1
                channels[:] = 0
            start = max(offset, 0)
            stop = start + channels.shape[1]
            if stop > len(self._mix):
                padding = np.zeros(stop - len(self._mix), np.float32)
                self._mix = np.append(self._mix, padding)
                self._first_channel = np.append(self._first_channel, padding)
            if track_index <= min(self._resamplers, default=track_index):
                self._first_channel[start:stop] += channels[0]
            mix = self._mix[start:stop]
            for channel in channels:
                is_inverted = 2 * (mix @ channel) < _INVERTED_POLARITY_CORRELATION * (
                    mix @ mix + channel @ channel
                )
                mix += -channel if is_inverted else channel

    def _emit_completed_samples(self) -> None:
        """Output the samples to which every active track has contributed."""
        if len(self._mix) >= self._min_output_samples:
            self._min_output_samples = 0
            ends = [track.position - self._mix_position for track in self._resamplers.values()]
            active_ends = [end for end in ends if end >= len(self._mix) - self._max_lag_samples]
            self._emit_samples(min(active_ends, default=len(self._mix)))

    def _emit_samples(self, sample_count: int) -> None:
        samples, self._mix = np.split(self._mix, [max(sample_count, 0)])
        first_channel, self._first_channel = np.split(self._first_channel, [len(samples)])
        if len(samples):
            first_half = first_channel if self._is_pair else None
            self._output_blocks.append((self._mix_position, samples, first_half))
            self._mix_position += len(samples)
