"""The recent samples of one audio stream, addressed by time."""

from collections import deque

import numpy as np

from vcdstream.media.samples import AUDIO_SAMPLE_RATE, AudioChunk
from vcdstream.model.records import Span
from vcdstream.util.arrays import Array

_MAX_SEAM_SAMPLES = 16
"""A gap between two chunks up to this length is rounding of their times, and is silence."""


class AudioHistory:
    def __init__(self, retention_seconds: float) -> None:
        self._retention_seconds = retention_seconds
        self._chunks: deque[AudioChunk] = deque()
        self.channels: list[AudioHistory] = []
        """The halves of this mix. They have samples only where it is dual mono."""

    @property
    def end_time(self) -> float:
        """The time that follows the newest sample, or 0 if there is none."""
        return self._chunks[-1].end if self._chunks else 0.0

    def add_chunk(self, chunk: AudioChunk) -> None:
        """Add `chunk`. It is kept at half precision, whose error is 66 dB below the signal."""
        self._chunks.append(AudioChunk(chunk.time, chunk.samples.astype(np.float16)))
        while self._chunks[0].end < chunk.time - self._retention_seconds:
            self._chunks.popleft()

    def get_samples(self, span: Span, fill_value: float) -> Array:
        """Return the samples of `span` as float32, with `fill_value` where none were decoded."""
        samples = np.full(round(span.seconds * AUDIO_SAMPLE_RATE), fill_value, np.float32)
        for chunk in self._chunks:
            offset = round((chunk.time - span.start) * AUDIO_SAMPLE_RATE)
            stop = offset + len(chunk.samples)
            if stop > 0 and offset < len(samples):
                samples[stop : stop + _MAX_SEAM_SAMPLES] = 0
                overlap = chunk.samples[max(-offset, 0) : len(samples) - offset]
                samples[max(offset, 0) : stop] = overlap
        return samples
