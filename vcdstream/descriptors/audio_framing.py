"""Divides a stream of audio chunks into frames whose positions do not depend on the chunk sizes."""

from abc import ABC, abstractmethod

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vcdstream.media.samples import AUDIO_SAMPLE_RATE, AudioChunk
from vcdstream.util.arrays import Array


class FrameAnalyser(ABC):
    """Frame `n` has the samples within `radius_samples` of `n * hop_samples`.

    Frames are analysed once `min_batch_frames` of them are complete. Long gaps have no frames.
    """

    def __init__(self, hop_samples: int, radius_samples: int, min_batch_frames: int = 1) -> None:
        self._hop_samples, self._radius_samples = hop_samples, radius_samples
        self._min_batch_frames = min_batch_frames
        self._next_index = 0
        self._samples: Array = np.zeros(0, np.float32)  # Starts where frame `_next_index` does.

    def add_chunk(self, chunk: AudioChunk) -> None:
        position = round(chunk.time * AUDIO_SAMPLE_RATE)
        if position - self._end_position > 2 * self._radius_samples:
            self.flush()
        if not len(self._samples):
            self._next_index = max(-(-position // self._hop_samples), self._next_index)
        gap = position - self._end_position
        silence = np.zeros(max(gap, 0), np.float32)
        samples = np.concatenate([self._samples, silence, chunk.samples[max(-gap, 0) :]])
        self._consume_samples(samples, self._min_batch_frames)

    def flush(self) -> None:
        """Analyse the buffered samples, padded with silence."""
        padding = np.zeros(self._radius_samples, np.float32)
        self._consume_samples(np.concatenate([self._samples, padding]), 1)
        self._samples = self._samples[:0]

    @abstractmethod
    def _analyse_frames(self, samples: Array, first_index: int, frame_count: int) -> None:
        """`samples` starts where frame `first_index` does."""

    @property
    def _end_position(self) -> int:
        """The position in the stream, in samples, that follows the buffered samples."""
        return self._next_index * self._hop_samples - self._radius_samples + len(self._samples)

    def _consume_samples(self, samples: Array, min_frame_count: int) -> None:
        frame_count = (len(samples) - 2 * self._radius_samples) // self._hop_samples + 1
        if frame_count >= min_frame_count:
            self._analyse_frames(samples, self._next_index, frame_count)
            self._next_index += frame_count
            samples = samples[frame_count * self._hop_samples :]
        self._samples = samples


def compute_power_spectra(samples: Array, window: Array, hop_samples: int) -> Array:
    """Return `power[spectrum, bin]`, without the DC and Nyquist bins. `len(window)` is even."""
    windows = sliding_window_view(samples, len(window))[::hop_samples] * window
    # OpenCV's DFT is much faster than NumPy's. Between the DC and Nyquist bins, its output
    # interleaves real and imaginary parts.
    squares = cv2.dft(windows, flags=cv2.DFT_ROWS) ** 2
    power: Array = squares[:, 1:-1:2] + squares[:, 2::2]
    return power
