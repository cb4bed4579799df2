"""Detects stereo audio whose channels are separate programmes, such as two languages."""

import math

import numpy as np

from vcdstream.media.samples import AudioChunk

_TIME_CONSTANT_SECONDS = 1.5
_MAX_CORRELATION = 0.2
_MIN_POWER = 1e-7
_MIN_POWER_RATIO = 1e-3
"""A channel that is quieter than this, relative to the other, is crosstalk."""
_RELEASE_SECONDS = 3.0


def split_channels(chunk: AudioChunk) -> tuple[AudioChunk, AudioChunk]:
    """Return the two channels at their own levels. Each is all of `chunk` if that is mono."""
    if chunk.first_channel is None:
        return chunk, chunk
    first = 2 * chunk.first_channel
    return AudioChunk(chunk.time, first), AudioChunk(chunk.time, 2 * chunk.samples - first)


class DualMonoDetector:
    """Few broadcasters signal dual mono, so it is detected as uncorrelated channels."""

    def __init__(self) -> None:
        self.active_until = -math.inf
        self._moments = np.zeros(3)
        """Moving averages of the first channel squared, the second squared, and their product."""

    def add_chunk(self, chunk: AudioChunk) -> None:
        if (first := chunk.first_channel) is None:
            return
        second = chunk.samples - first
        moments = np.array([first @ first, second @ second, first @ second]) / len(first)
        weight = 1 - math.exp((chunk.time - chunk.end) / _TIME_CONSTANT_SECONDS)
        self._moments += weight * (moments - self._moments)
        *powers, product = self._moments.tolist()
        has_both = min(powers) > max(_MIN_POWER, _MIN_POWER_RATIO * max(powers))
        if has_both and abs(product) < _MAX_CORRELATION * math.sqrt(powers[0] * powers[1]):
            self.active_until = chunk.end + _RELEASE_SECONDS
