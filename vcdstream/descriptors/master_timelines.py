"""Measures a file for `masters`: its shots, and where its audio is silence, tone or programme."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

import cv2
import numpy as np

from vcdstream.media.samples import AUDIO_SAMPLE_RATE, AudioChunk
from vcdstream.media.video_decoder import downscale_image
from vcdstream.model.records import Span
from vcdstream.util.arrays import Array

TIME_TOLERANCE_SECONDS = 0.1
SYNC_TOLERANCE_SECONDS = 0.25
"""Audio may overlap the shot before or after its own by this much."""
MAX_CARD_CHANGED_FRACTION = 0.2
"""The part of a slate that may change in a second: its digits, clock hand or timecode."""
_THUMBNAIL_SIZE = 80, 45
_MAX_BLACK_LUMA = 32
_MAX_NOISE_LUMA = 12
"""A thumbnail pixel has changed if it differs by more grey levels than this."""
_MIN_CUT_CHANGED_FRACTION = 0.35
_CARD_SAMPLE_INTERVAL_SECONDS = 0.25
_MAX_FLAT_GRADIENT_LUMA, _MIN_FLAT_FRACTION = 2, 0.5
"""A graphic has at least this fraction of pixels that are this close to their neighbours."""
_BAR_COLOURS = bytes([0b110, 0b011, 0b010, 0b101, 0b100, 0b001])
"""Yellow, cyan, green, magenta, red and blue as RGB bits: the order in SMPTE and EBU bars."""
_BAR_ROW_FRACTIONS = 0.05, 0.55
_BAR_SAMPLE_STRIDE_PIXELS = 4
_MIN_BAR_WIDTH_FRACTION = 0.05
_MIN_BAR_CHANNEL_LEVEL = 100
_COUNTDOWN_PERIOD_SECONDS, _MAX_TICK_JITTER_SECONDS = 1.0, 0.05
_MIN_COUNTDOWN_TICKS = 4
"""Counting the start of the first digit and the end of the last."""
_MIN_TICK_CHANGE_RATIO, _TICK_BASELINE_PERCENTILE = 2.0, 75
"""At a tick, this many times more pixels change than at this percentile of the frames."""
_MAX_TICKS_PER_SECOND = 3

_BLOCK_SAMPLES = 256
BLOCK_SECONDS = _BLOCK_SAMPLES / AUDIO_SAMPLE_RATE
_MAX_SILENCE_DBFS, _MIN_SILENCE_DBFS = -50.0, -80.0
_SILENCE_DROP_DB = 30.0
"""Between those limits, silence is this far below the loudest block."""
_MIN_TONE_ENERGY_FRACTION, _TONE_RADIUS_BINS = 0.99, 2
_LINE_UP_FREQUENCIES_HZ = np.array([400, 440, 1000])
_PROGRAMME_WINDOW_BLOCKS, _MIN_PROGRAMME_BLOCKS = 10, 6
"""Programme audio has this many blocks in a window that are neither silence nor a pure tone."""


class AudioTimeline:
    """Classifies each block of audio as silence, a pure tone or programme."""

    def __init__(self, chunks: Sequence[AudioChunk], seconds: float) -> None:
        blocks = np.zeros((int(seconds / BLOCK_SECONDS) + 1, _BLOCK_SAMPLES), np.float32)
        for chunk in chunks:
            target = blocks.reshape(-1)[max(round(chunk.time * AUDIO_SAMPLE_RATE), 0) :]
            target[: len(chunk.samples)] = chunk.samples[: len(target)]
        self.levels_db = 10 * np.log10(blocks.var(axis=1) + 1e-12)
        silence_db = self.levels_db.max() - _SILENCE_DROP_DB
        silence_db = np.clip(silence_db, _MIN_SILENCE_DBFS, _MAX_SILENCE_DBFS)
        self._is_audible = self.levels_db > silence_db

        window = np.hanning(_BLOCK_SAMPLES).astype(np.float32)
        energies = np.abs(np.fft.rfft(blocks * window)) ** 2
        peak_bins = energies.argmax(axis=1)
        is_near_peak = abs(np.arange(energies.shape[1]) - peak_bins[:, None]) <= _TONE_RADIUS_BINS
        peak_energies = energies.sum(axis=1, where=is_near_peak)
        is_tone = peak_energies > _MIN_TONE_ENERGY_FRACTION * energies.sum(axis=1)
        line_up_bins = np.rint(_LINE_UP_FREQUENCIES_HZ * BLOCK_SECONDS)
        self.is_line_up = self._is_audible & is_tone & np.isin(peak_bins, line_up_bins)

        is_complex, size = self._is_audible & ~is_tone, _PROGRAMME_WINDOW_BLOCKS
        self._is_programme = np.zeros_like(is_complex)
        counts = np.convolve(is_complex, np.ones(size))[size - 1 :]
        for start in np.flatnonzero(counts >= _MIN_PROGRAMME_BLOCKS):
            self._is_programme[start : start + size] = is_complex[start : start + size]

    def find_audible(self, start: float, end: float = math.inf) -> Span | None:
        """Return the span from the first to the last sound of any kind in an interval."""
        return _find_block_span(self._is_audible, start, end)

    def find_programme(self, start: float = 0.0, end: float = math.inf) -> Span | None:
        return _find_block_span(self._is_programme, start, end)

    def has_programme_within(self, span: Span) -> bool:
        return bool(self.find_programme(*shrink_span(span)))

    def has_line_up_within(self, span: Span) -> bool:
        return bool(_find_block_span(self.is_line_up, *span))


def _find_block_span(mask: Array, start: float, end: float) -> Span | None:
    first, stop = np.rint(np.clip(np.divide([start, end], BLOCK_SECONDS), 0, len(mask))).astype(int)
    indices = (np.flatnonzero(mask[first:stop]) + first).tolist()
    return Span(indices[0] * BLOCK_SECONDS, (indices[-1] + 1) * BLOCK_SECONDS) if indices else None


def shrink_span(span: Span) -> Span:
    return Span(span.start + SYNC_TOLERANCE_SECONDS, span.end - SYNC_TOLERANCE_SECONDS)


class Shot(NamedTuple):
    kind: Literal["black", "bars", "card", "footage"]
    """A card is a nearly still picture: a slate, a countdown, a slide or a static camera."""
    span: Span


class VideoTimeline:
    """The frames of a file, divided into shots at cuts and at the ends of black.

    `bars_flags` maps the time of each sampled frame to whether it shows colour bars.
    """

    def __init__(
        self,
        times: Sequence[float],
        thumbnails: Sequence[Array],
        bars_flags: Mapping[float, bool],
        seconds: float,
    ) -> None:
        self.seconds = seconds
        self._times, self._thumbnails = np.array([0.0, *times[1:], seconds]), thumbnails
        self._changes = np.array([1.0, *(measure_change(*pair) for pair in pairwise(thumbnails))])
        self._bars_times = np.array(list(bars_flags))
        self._is_bars = np.array(list(bars_flags.values()))
        black_mask = np.array(list(map(is_black, thumbnails)))
        cut_mask = (self._changes > _MIN_CUT_CHANGED_FRACTION) & ~black_mask
        # In fast motion every frame changes as much as at a cut.
        cut_mask[2:] &= ~(cut_mask[1:-1] & np.append(cut_mask[3:], False)[: len(cut_mask) - 2])
        cut_mask[1:] |= black_mask[1:] != black_mask[:-1]
        cut_mask[0] = True
        self.shots: list[Shot] = []
        for first, stop in pairwise([*np.flatnonzero(cut_mask), len(times)]):
            span = Span(float(self._times[first]), float(self._times[stop]))
            self.shots.append(
                Shot("black", span) if black_mask[first] else self._classify_shot(span)
            )
        self._join_flashing_digits()

    def get_thumbnail(self, time: float) -> Array:
        return self._thumbnails[self._get_frame_index(time)]

    def get_shot(self, time: float) -> Shot:
        return next((shot for shot in self.shots if time < shot.span.end), self.shots[-1])

    def is_graphic(self, time: float) -> bool:
        thumbnail = self.get_thumbnail(time)
        gradient = cv2.absdiff(thumbnail[1:, 1:], thumbnail[:-1, :-1])
        return bool(np.mean(gradient <= _MAX_FLAT_GRADIENT_LUMA) >= _MIN_FLAT_FRACTION)

    def find_still_start(self, time: float) -> float:
        """Return since when the frame at `time` has been shown."""
        index = self._get_frame_index(time)
        still = self._thumbnails[index]
        while index and not measure_change(self._thumbnails[index - 1], still):
            index -= 1
        return float(self._times[index])

    def find_countdown_end(self, span: Span) -> float | None:
        """Return the end of the last shot in `span` in which the picture changes once a second."""
        first, stop = np.searchsorted(self._times, span)
        changes = self._changes[first:stop]
        baseline = np.percentile(changes, _TICK_BASELINE_PERCENTILE)
        ticks = self._times[first:stop][changes > _MIN_TICK_CHANGE_RATIO * baseline].tolist()
        if len(ticks) > _MAX_TICKS_PER_SECOND * span.seconds:
            return None
        run_lengths = {span.start: 1}
        for tick in [*ticks, span.end]:
            earlier_lengths = (
                length
                for earlier, length in run_lengths.items()
                if abs(tick - earlier - _COUNTDOWN_PERIOD_SECONDS) < _MAX_TICK_JITTER_SECONDS
            )
            run_lengths[tick] = 1 + max(earlier_lengths, default=0)
        ends = [tick for tick, length in run_lengths.items() if length >= _MIN_COUNTDOWN_TICKS]
        return self.get_shot(max(ends) - TIME_TOLERANCE_SECONDS).span.end if ends else None

    def _get_frame_index(self, time: float) -> int:
        index = int(np.searchsorted(self._times, time, "right")) - 1
        return min(max(index, 0), len(self._thumbnails) - 1)

    def _classify_shot(self, span: Span) -> Shot:
        is_bars = self._is_bars[(self._bars_times >= span.start) & (self._bars_times < span.end)]
        if 2 * is_bars.sum() > len(is_bars):
            return Shot("bars", span)
        # A film leader's sweep repeats after a period, which may be in the next or previous shot.
        period = _COUNTDOWN_PERIOD_SECONDS
        if span.seconds > period + TIME_TOLERANCE_SECONDS:
            change = self._measure_lagged_change(Span(span.start, span.end - period), period)
        else:
            middle = (span.start + span.end) / 2
            change = min(
                self._measure_lagged_change(Span(span.start, middle), span.seconds / 2),
                *(self._measure_lagged_change(span, lag) for lag in (-period, period)),
            )
        return Shot("card" if change <= MAX_CARD_CHANGED_FRACTION else "footage", span)

    def _measure_lagged_change(self, span: Span, lag_seconds: float) -> float:
        """Return the median change between the frames in `span` and those `lag_seconds` later."""
        count = math.ceil(span.seconds / _CARD_SAMPLE_INTERVAL_SECONDS)
        changes = [
            measure_change(self.get_thumbnail(time), self.get_thumbnail(time + lag_seconds))
            for time in span.start + (np.arange(count) + 0.5) * span.seconds / max(count, 1)
            if 0 <= time + lag_seconds < self.seconds
        ]
        return float(np.median(changes or [1]))

    def _join_flashing_digits(self) -> None:
        """Classify black as a card where it separates two cards that start a period apart."""
        for index in range(1, len(self.shots) - 1):
            previous, shot, following = self.shots[index - 1 : index + 2]
            interval_seconds = following.span.start - previous.span.start
            is_period = abs(interval_seconds - _COUNTDOWN_PERIOD_SECONDS) < _MAX_TICK_JITTER_SECONDS
            if is_period and (previous.kind, shot.kind, following.kind) == (
                "card",
                "black",
                "card",
            ):
                self.shots[index] = Shot("card", shot.span)


def create_thumbnail(luma: Array) -> Array:
    return downscale_image(luma, _THUMBNAIL_SIZE)


def is_black(thumbnail: Array) -> bool:
    darkest, brightest, _, _ = cv2.minMaxLoc(thumbnail)
    return brightest <= min(_MAX_BLACK_LUMA, darkest + _MAX_NOISE_LUMA)


def measure_change(first: Array, second: Array) -> float:
    """Return the fraction of the pixels that differ by more than noise."""
    return float(np.count_nonzero(cv2.absdiff(first, second) > _MAX_NOISE_LUMA) / first.size)


def shows_bars(rgb: Array) -> bool:
    top, bottom = (round(len(rgb) * fraction) for fraction in _BAR_ROW_FRACTIONS)
    pixels = rgb[top:bottom:_BAR_SAMPLE_STRIDE_PIXELS, ::_BAR_SAMPLE_STRIDE_PIXELS]
    # A majority of the rows decides each column, so that a caption does not hide the bars.
    is_lit = 2 * (pixels > _MIN_BAR_CHANNEL_LEVEL).sum(axis=0) > len(pixels)
    colours = (is_lit @ [0b100, 0b010, 0b001]).tolist()
    min_width = _MIN_BAR_WIDTH_FRACTION * len(colours)
    wide_colours = (colour for colour, run in groupby(colours) if len(list(run)) >= min_width)
    return _BAR_COLOURS in bytes(colour for colour, _ in groupby(wide_colours))
