"""Audio fingerprints: the signs of differences between band energies (Haitsma and Kalker, 2002).

A frame covers 0.19 s of audio. It has 32 bits, and a mask of those that are reliable. Silence, hum,
tones and clicks have an empty mask, so they match nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from vcdstream.descriptors.audio_framing import FrameAnalyser, compute_power_spectra
from vcdstream.media.samples import AUDIO_SAMPLE_RATE
from vcdstream.model.records import Span
from vcdstream.util.arrays import Array, Rows, compile_kernel
from vcdstream.util.intrinsics import popcount

HOP_SAMPLES = 128
FRAME_SECONDS = HOP_SAMPLES / AUDIO_SAMPLE_RATE
"""The interval between query frames. Frame `n` is centred on `n * FRAME_SECONDS`."""
ROW_SECONDS = 2 * FRAME_SECONDS
"""The interval between a reference's rows, which are every second frame."""
AUDIO_ROW_DTYPE = np.dtype([("bits", "<u4"), ("mask", "<u4"), ("level", "u1")])

BITS_COLUMN, MASK_COLUMN, LEVEL_COLUMN, WEAK_COLUMN = range(4)
"""A frame's words: its bits, its reliable bits, dB above silence, and its least reliable bits."""
PITCH_FACTORS = (1.0, 25 / 24, 24 / 25)
"""A query is described at its own pitch, and compensated for the shift of each speed change."""
PITCH_SEMITONES = tuple(round(12 * math.log2(factor), 1) for factor in PITCH_FACTORS)
PLAYBACK_VARIANTS = ((0, 1.0), (0, 25 / 24), (0, 24 / 25), (1, 25 / 24), (2, 24 / 25))
"""The ways that a copy may be played, each as (index into `PITCH_FACTORS`, speed)."""
KEY_FIRST_BITS, KEY_BIT_COUNT = (3, 17), 12
"""The first bit of each bit field that the index uses as a key, and the field's width."""
RELIABLE_BIT_PENALTY = 0.125
"""Subtracted from a score for each reliable reference bit, so that unrelated audio scores < 0."""

_FFT_SAMPLES = 1024
_LAG_SAMPLES = 512
"""The offset between the two spectra of a frame."""
_LOWEST_BAND_HZ, _BAND_FREQUENCY_RATIO = 200, 1.085
_MIN_TOTAL_ENERGY_HZ = 30
"""Lower frequencies are excluded from a spectrum's total energy."""
_SILENCE_ENERGY = 1e-9 * _FFT_SAMPLES**2 * 3 / 16
"""The energy of a band at -90 dBFS."""
_MIN_BAND_ENERGY_RATIO = 1e-4
"""Bands with a smaller fraction of the frame's energy contain spectral leakage and codec noise."""
_MIN_SPECTRAL_CHANGE_RATIO = 0.04
"""The spectrum of hum changes by a smaller fraction between the two spectra of a frame."""
_MIN_BIT_TRANSITIONS = 5
"""A tone or a click has a smooth spectrum, whose adjacent bits differ fewer times than this."""
_MASKED_BIT_COUNT = 12
"""This many least reliable bits are excluded from each mask."""
_WEAK_BITS_PER_KEY = 2
_MIN_AUDIBLE_ROWS = 8
"""More rows than the start or the end of a tone can affect."""
_UNIT_SPEED_PRIOR = 1.1
"""The score factor for speed 1. One second of audio barely separates speeds, and most are 1."""


class Playback(NamedTuple):
    """How a copy is played, relative to its reference."""

    pitch: float
    """Semitones."""
    speed: float


def _build_band_weights(fft_samples: int, pitch_factors: tuple[float, ...]) -> Array:
    """Return weights from FFT bins to 33 bands (200 Hz to 3 kHz) per pitch, then to the total."""
    hertz = np.fft.rfftfreq(fft_samples, 1 / AUDIO_SAMPLE_RATE)[1:-1]
    ratios = np.maximum(hertz, 1)[:, None] / _LOWEST_BAND_HZ / pitch_factors
    band_positions = np.log(ratios) / np.log(_BAND_FREQUENCY_RATIO)
    weights = np.clip(1.5 - 2 * np.abs(band_positions[..., None] - np.arange(33) - 0.5), 0, 1)
    columns = [weights.reshape(len(hertz), -1), hertz > _MIN_TOTAL_ENERGY_HZ]
    return np.column_stack(columns).astype(np.float32)


def _build_window(length: int, fft_samples: int) -> Array:
    """Return a Hann window of even `length`, centred in `fft_samples`, with the standard gain."""
    gain = _FFT_SAMPLES / (length * fft_samples) ** 0.5
    window = np.pad(gain * np.hanning(length + 1)[:-1], (fft_samples - length) // 2)
    return window.astype(np.float32)


_BAND_WEIGHTS = _build_band_weights(_FFT_SAMPLES, PITCH_FACTORS)


@compile_kernel
def _find_weakest_bits(reliability: Array, start_bit: int, stop_bit: int, count: int) -> int:
    """Return a mask of the `count` least reliable bits in [start_bit, stop_bit)."""
    mask = 0
    for bit in range(start_bit, stop_bit):
        rank = 0
        for other_bit in range(start_bit, stop_bit):
            rank += reliability[other_bit] < reliability[bit]
        mask |= (rank < count) << bit
    return mask


@compile_kernel
def _compute_frames(energies: Array, lag: int, frames: Array) -> None:
    """Fill each of `frames` from the band energies of two spectra that are `lag` hops apart."""
    reliability = np.empty(32, np.float32)
    for frame in range(frames.shape[1]):
        min_energy = max(
            _SILENCE_ENERGY,
            _MIN_BAND_ENERGY_RATIO * (energies[frame, -1] + energies[frame + lag, -1]),
        )
        for pitch in range(len(frames)):
            old = energies[frame, 33 * pitch : 33 * pitch + 33]
            new = energies[frame + lag, 33 * pitch : 33 * pitch + 33]
            bits = audible = 0
            total_energy = amplitude_change = amplitude = 0.0
            for bit in range(32):
                difference = (new[bit + 1] - old[bit + 1]) - (new[bit] - old[bit])
                energy = new[bit + 1] + old[bit + 1] + new[bit] + old[bit]
                bits |= (difference > 0) << bit
                audible |= (energy > min_energy) << bit
                reliability[bit] = abs(difference) / np.sqrt(energy + _SILENCE_ENERGY)
                total_energy += new[bit] + old[bit]
                amplitude_change += abs(np.sqrt(new[bit]) - np.sqrt(old[bit]))
                amplitude += np.sqrt(max(new[bit], old[bit]))
            transitions = popcount(np.uint64((bits ^ bits >> 1) & audible & audible >> 1))
            words = frames[pitch, frame]
            words[BITS_COLUMN] = bits
            words[LEVEL_COLUMN] = 10 * np.log10(1 + total_energy / _SILENCE_ENERGY)
            if (
                transitions >= _MIN_BIT_TRANSITIONS
                and amplitude_change > _MIN_SPECTRAL_CHANGE_RATIO * amplitude
            ):
                words[MASK_COLUMN] = audible & ~_find_weakest_bits(
                    reliability, 0, 32, _MASKED_BIT_COUNT
                )
                for first_bit in KEY_FIRST_BITS:
                    words[WEAK_COLUMN] |= _find_weakest_bits(
                        reliability, first_bit, first_bit + KEY_BIT_COUNT, _WEAK_BITS_PER_KEY
                    )


class AudioFrameBuffer(FrameAnalyser):
    """The recent frames of one audio stream: `words[pitch, frame_index - start_index, column]`.

    Frames in a gap of the audio are zero. With `reference_rate`, the buffer holds a reference's
    rows instead: every second frame, at one pitch. With `playback`, it has one pitch, and its bands
    and windows are scaled so that a copy played that way has the reference's bits.
    """

    def __init__(
        self,
        retention_seconds: float,
        reference_rate: bool = False,
        playback: Playback | None = None,
    ) -> None:
        hop_samples = 2 * HOP_SAMPLES if reference_rate else HOP_SAMPLES
        speed = playback.speed if playback else 1.0
        window_samples = 2 * round(_FFT_SAMPLES / speed / 2)
        fft_samples = _FFT_SAMPLES if window_samples <= _FFT_SAMPLES else 2 * _FFT_SAMPLES
        self._window = _build_window(window_samples, fft_samples)
        self._lag_hops = round(_LAG_SAMPLES / speed / hop_samples)
        super().__init__(hop_samples, (fft_samples + self._lag_hops * hop_samples) // 2)
        self.playback, self._band_weights = playback, _BAND_WEIGHTS
        if playback:
            self._band_weights = _build_band_weights(fft_samples, (2 ** (playback.pitch / 12),))
        pitch_count = 1 if reference_rate or playback else len(PITCH_FACTORS)
        self.start_index, self._retention_seconds = 0, retention_seconds
        self.words: Array = np.zeros((pitch_count, 0, 4), np.uint32)
        self._retained_frames = round(retention_seconds * AUDIO_SAMPLE_RATE / hop_samples)

    @property
    def stop_index(self) -> int:
        """The index of the newest frame, plus one."""
        return self.start_index + int(self.words.shape[1])

    def append_frames(self, first_index: int, words: Array) -> None:
        """Append precomputed frames from `first_index` on, skipping those before `stop_index`."""
        if not self.words.shape[1]:
            self.start_index = first_index
        start = max(self.start_index, first_index - self._retained_frames)
        retained = self.get_frames(start, max(first_index, self.stop_index))
        words = words[:, max(self.stop_index - first_index, 0) :]
        self.start_index, self.words = start, np.concatenate([retained, words], axis=1)

    def get_frames(self, start: int, stop: int) -> Array:
        """Return the frames with indices in [start, stop), zero-filled outside the buffer."""
        words = np.zeros((len(self.words), stop - start, 4), np.uint32)
        low, high = max(start, self.start_index), min(stop, self.stop_index)
        if low < high:
            words[:, low - start : high - start] = self.words[
                :, low - self.start_index : high - self.start_index
            ]
        return words

    def _analyse_frames(self, samples: Array, first_index: int, frame_count: int) -> None:
        power = compute_power_spectra(samples, self._window, self._hop_samples)
        words = np.zeros((len(self.words), frame_count, 4), np.uint32)
        _compute_frames(power @ self._band_weights, self._lag_hops, words)
        self.append_frames(first_index, words)


def unpack_audio_rows(rows: Rows) -> Array:
    """Convert rows of `AUDIO_ROW_DTYPE` to `words[row, column]`."""
    words = np.zeros((len(rows), 4), np.uint32)
    words[:, BITS_COLUMN] = rows["bits"]
    words[:, MASK_COLUMN] = rows["mask"]
    words[:, LEVEL_COLUMN] = rows["level"]
    return words


def find_audible_span(rows: Rows) -> Span | None:
    """Return a reference's span without leading or trailing silence, hum or tone; None if empty."""
    reliable_rows = np.flatnonzero(rows["mask"])
    run = _MIN_AUDIBLE_ROWS
    dense_starts = np.flatnonzero(reliable_rows[run:] - reliable_rows[:-run] <= 2 * run)
    if not len(dense_starts):
        return None
    first_row, last_row = reliable_rows[dense_starts[0]], reliable_rows[dense_starts[-1] + run]
    return Span(float(first_row * ROW_SECONDS), float(last_row * ROW_SECONDS))


def apply_speed_prior(score: float, speed: float) -> float:
    """Return `score`, increased if `speed` is 1, for ranking alignments at different speeds."""
    return score * (_UNIT_SPEED_PRIOR if speed == 1 else 1.0)


@compile_kernel
def score_bit_agreement(reference: Array, row: int, query: Array, frame_position: float) -> int:
    """Return equal minus unequal bits of `row` and the query frame nearest to `frame_position`.

    Only bits that are reliable in both are counted. A position outside `query` scores 0.
    """
    frame = int(frame_position + 1.5) - 1
    if not 0 <= frame < len(query):
        return 0
    reliable = np.uint64(reference[row, MASK_COLUMN] & query[frame, MASK_COLUMN])
    unequal = np.uint64(reference[row, BITS_COLUMN] ^ query[frame, BITS_COLUMN])
    return popcount(reliable) - 2 * popcount(reliable & unequal)


@compile_kernel
def find_best_run(
    reference: Array,
    start_row: int,
    stop_row: int,
    query: Array,
    frame_position: float,
    speed: float,
) -> tuple[float, int, int]:
    """Return (score, start, stop) of the highest-scoring run of rows in [start_row, stop_row).

    `start_row` is aligned with `frame_position` in `query`. A clean copy scores about 400 per
    second.
    """
    best_run, score, run_start = (0.0, start_row, start_row), 0.0, start_row
    for row in range(start_row, stop_row):
        score += score_bit_agreement(
            reference, row, query, frame_position + (row - start_row) * 2 / speed
        )
        score -= RELIABLE_BIT_PENALTY * popcount(np.uint64(reference[row, MASK_COLUMN]))
        if score <= 0:
            score, run_start = 0.0, row + 1
        elif score > best_run[0]:
            best_run = (score, run_start, row + 1)
    return best_run
