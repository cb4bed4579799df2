"""The detail of a reference's audio: band levels, which tell one spoken word from another."""

from functools import lru_cache

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vcdstream.media.audio_history import AudioHistory
from vcdstream.media.samples import AUDIO_SAMPLE_RATE, AudioChunk
from vcdstream.model.records import Span
from vcdstream.util.arrays import Array

AUDIO_DETAIL_BLOB = "detail/audio"
"""Rows of `BAND_COUNT` bytes, each a level in `_DB_PER_UNIT` above `MIN_LEVEL_DB`."""
DETAIL_ROW_SECONDS = 0.032
"""Row `n` is centred on `n * DETAIL_ROW_SECONDS`."""
BAND_COUNT = 32
MIN_LEVEL_DB = -120.0
"""The level of digital silence. A full-scale sine wave has about -3 dB."""
MAX_AUDIO_DETAIL_SECONDS = 200.0
"""Audio that is retained for a comparison: a reference of 3 minutes, and the delay of its `end`."""

_DB_PER_UNIT = 0.5
_FFT_SAMPLES = 512
_HANN_WINDOW = np.hanning(_FFT_SAMPLES + 1)[:-1].astype(np.float32)
_LOWEST_HZ, _HIGHEST_HZ, _MEL_BREAK_HZ = 200, 3500, 700


@lru_cache(maxsize=8)
def _build_band_weights(pitch_factor: float) -> Array:
    """Return the weights from FFT bins to triangular bands on the mel scale."""
    hertz = np.fft.rfftfreq(_FFT_SAMPLES, 1 / AUDIO_SAMPLE_RATE)[1:-1] / pitch_factor
    low, high = np.log([_LOWEST_HZ + _MEL_BREAK_HZ, _HIGHEST_HZ + _MEL_BREAK_HZ])
    positions = (np.log(hertz + _MEL_BREAK_HZ) - low) / (high - low) * (BAND_COUNT + 1) - 1
    weights = np.maximum(1 - np.abs(positions[:, None] - np.arange(BAND_COUNT)), 0)
    return np.asarray(weights / (_FFT_SAMPLES**2 * 3 / 16), np.float32)


def compute_band_levels(
    history: AudioHistory, times: Array, pitch_factor: float = 1.0, fill_value: float = np.nan
) -> Array:
    """Return `levels[time, band]` in dB at ascending `times`, or NaN where audio is incomplete.

    `pitch_factor` is the shift of the audio's pitch that is undone. `fill_value` stands for each
    sample that was not decoded.
    """
    radius = _FFT_SAMPLES / 2 / AUDIO_SAMPLE_RATE
    samples = history.get_samples(Span(times[0] - radius, times[-1] + 2 * radius), fill_value)
    offsets = np.rint((times - times[0]) * AUDIO_SAMPLE_RATE).astype(np.intp)
    windows = sliding_window_view(samples, _FFT_SAMPLES)[offsets] * _HANN_WINDOW
    squares = cv2.dft(windows, flags=cv2.DFT_ROWS) ** 2
    energies = (squares[:, 1:-1:2] + squares[:, 2::2]) @ _build_band_weights(pitch_factor)
    return np.asarray(10 * np.log10(energies + np.float32(10 ** (MIN_LEVEL_DB / 10))))


def decode_audio_detail(blob: bytes) -> Array:
    """Return `levels[row, band]` in dB."""
    units = np.frombuffer(blob, np.uint8).reshape(-1, BAND_COUNT)
    return units * np.float32(_DB_PER_UNIT) + np.float32(MIN_LEVEL_DB)


class AudioDetailEncoder:
    """Takes a reference's audio in order. One longer than `MAX_AUDIO_DETAIL_SECONDS` has none."""

    def __init__(self) -> None:
        self._history = AudioHistory(MAX_AUDIO_DETAIL_SECONDS)

    def add_chunk(self, chunk: AudioChunk) -> None:
        self._history.add_chunk(chunk)

    def finish_encoding(self) -> dict[str, bytes]:
        """Return the blobs by name. Rows without audio are stored as silence."""
        if not 0 < self._history.end_time <= MAX_AUDIO_DETAIL_SECONDS:
            return {}
        times = np.arange(0, self._history.end_time, DETAIL_ROW_SECONDS)
        units = (
            compute_band_levels(self._history, times, fill_value=0) - MIN_LEVEL_DB
        ) / _DB_PER_UNIT
        units = np.rint(units).clip(0, np.iinfo(np.uint8).max)
        return {AUDIO_DETAIL_BLOB: units.astype(np.uint8).tobytes()}
