"""Local maxima of a spectrogram with a logarithmic frequency axis.

A change of pitch shifts all peaks by one number of semitones, and a change of tempo scales their
times, so the intervals and time ratios among them are invariant (Six and Leman, 2014).
"""

import cv2
import numpy as np

from vcdstream.descriptors.audio import FRAME_SECONDS, HOP_SAMPLES
from vcdstream.descriptors.audio_framing import FrameAnalyser, compute_power_spectra
from vcdstream.media.samples import AUDIO_SAMPLE_RATE
from vcdstream.util.arrays import Array, Rows

PEAK_DTYPE = np.dtype([("time", "<f8"), ("pitch", "<f4"), ("level", "<f4")])
"""Seconds, semitones above `_LOWEST_HZ`, and dB."""

_FFT_SAMPLES = 768
_WINDOW = np.hanning(_FFT_SAMPLES + 1)[:-1].astype(np.float32)
_LOWEST_HZ, _BAND_COUNT, _BANDS_PER_SEMITONE = 110, 180, 3
_RADIUS_FRAMES, _RADIUS_BANDS = 5, 6
"""A peak is the maximum within these distances."""
_SILENCE_ENERGY = 1e-8 * _FFT_SAMPLES**2 * 3 / 16
"""The energy of a band at -80 dBFS."""
_DYNAMIC_RANGE_DB = 35
"""Maxima further below the frame's loudest band are spectral leakage and codec noise."""
_MIN_PROMINENCE_DB = 1.0
"""A steady tone varies by less within `_RADIUS_FRAMES`, so the time of its maximum is arbitrary."""
_BATCH_FRAMES = 32


def _build_band_weights() -> Array:
    """Return triangular weights from FFT bins to bands. No triangle is narrower than a bin."""
    hertz = np.fft.rfftfreq(_FFT_SAMPLES, 1 / AUDIO_SAMPLE_RATE)[1:-1]
    centres = _LOWEST_HZ * 2 ** (np.arange(_BAND_COUNT) / _BANDS_PER_SEMITONE / 12)
    widths = 1.5 * np.maximum(np.gradient(centres), hertz[0])
    weights: Array = np.maximum(1 - np.abs(hertz[:, None] - centres) / widths, 0)
    return weights.astype(np.float32)


_BAND_WEIGHTS = _build_band_weights()
_NEIGHBOURHOOD = np.ones((2 * _RADIUS_FRAMES + 1, 2 * _RADIUS_BANDS + 1), np.uint8)


class PeakExtractor(FrameAnalyser):
    """Emits rows of `PEAK_DTYPE`, in order of their frames."""

    def __init__(self) -> None:
        radius_samples = _FFT_SAMPLES // 2 + _RADIUS_FRAMES * HOP_SAMPLES
        super().__init__(HOP_SAMPLES, radius_samples, _BATCH_FRAMES)
        self._batches: list[Rows] = []

    def pop_peaks(self) -> Rows:
        batches, self._batches = self._batches, []
        return np.concatenate(batches) if batches else np.zeros(0, PEAK_DTYPE)

    def _analyse_frames(self, samples: Array, first_index: int, frame_count: int) -> None:
        energies = compute_power_spectra(samples, _WINDOW, HOP_SAMPLES) @ _BAND_WEIGHTS
        levels = 10 * np.log10(1 + energies / np.float32(_SILENCE_ENERGY))
        peak_mask = (
            (levels == cv2.dilate(levels, _NEIGHBOURHOOD))
            & (levels > levels.max(axis=1, keepdims=True) - _DYNAMIC_RANGE_DB)
            & (levels > cv2.erode(levels, _NEIGHBOURHOOD[:, :1]) + _MIN_PROMINENCE_DB)
        )
        frames, bands = np.nonzero(peak_mask[_RADIUS_FRAMES : _RADIUS_FRAMES + frame_count, 1:-1])
        rows, bands = frames + _RADIUS_FRAMES, bands + 1
        peaks = np.empty(len(rows), PEAK_DTYPE)
        peaks["level"] = level = levels[rows, bands]
        frame_offsets = _interpolate_maximum(
            levels[rows - 1, bands], level, levels[rows + 1, bands]
        )
        band_offsets = _interpolate_maximum(levels[rows, bands - 1], level, levels[rows, bands + 1])
        peaks["time"] = (first_index + frames + frame_offsets) * FRAME_SECONDS
        peaks["pitch"] = (bands + band_offsets) / _BANDS_PER_SEMITONE
        self._batches.append(peaks)


def _interpolate_maximum(before: Array, centre: Array, after: Array) -> Array:
    """Return the offset, from -0.5 to 0.5, of the vertex of the parabola through three values."""
    offsets: Array = (after - before) / np.maximum(2 * (2 * centre - before - after), 1e-6)
    return offsets
