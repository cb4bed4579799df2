"""Finds where a short probe of the source's audio matches a reference."""

from typing import NamedTuple

import numpy as np

from vcdstream.descriptors.audio import FRAME_SECONDS, AudioFrameBuffer, Playback, find_best_run
from vcdstream.matching import thresholds
from vcdstream.model.records import Span
from vcdstream.util.arrays import Array, compile_kernel


class AudioSeed(NamedTuple):
    """A run of reference rows that agrees with the source."""

    evidence: float
    start_row: int
    stop_row: int
    start_frame: float
    """The query frame that corresponds to `start_row`."""
    pitch_index: int
    speed: float
    compensation: Playback | None = None
    """The `playback` of the frames that it was found in."""

    @property
    def middle_row(self) -> int:
        return (self.start_row + self.stop_row) // 2

    def to_frame(self, row: int) -> float:
        return self.start_frame + (row - self.start_row) * 2 / self.speed


def find_audio_seeds(
    reference_rows: Array,
    frames: AudioFrameBuffer,
    probe: Span,
    search_range: Span,
    pitch_index: int,
    speed: float,
    max_count: int = 1,
) -> list[AudioSeed]:
    """Return the best seeds, best first, that put `probe.start` in reference `search_range`."""
    probe_start = round(probe.start / FRAME_SECONDS)
    probe_stop = max(round(probe.end / FRAME_SECONDS), probe_start)
    start_offset = round(search_range.start / FRAME_SECONDS)
    stop_offset = round(search_range.end / FRAME_SECONDS) + 1
    query_frames = frames.get_frames(probe_start, probe_stop)[pitch_index]
    evidence, start_rows, stop_rows = _score_offsets(
        reference_rows, start_offset, stop_offset, query_frames, speed
    )
    seeds: list[AudioSeed] = []
    radius = thresholds.AUDIO_MAX_SLIP_ROWS
    while len(seeds) < max_count and evidence.max() >= thresholds.AUDIO_MIN_SEED_EVIDENCE:
        best = int(evidence.argmax())
        start_row, stop_row = int(start_rows[best]), int(stop_rows[best])
        frame = probe_start + (2 * start_row - start_offset - best) / speed
        run = float(evidence[best]), start_row, stop_row
        seeds.append(AudioSeed(*run, frame, pitch_index, speed, frames.playback))
        evidence[max(best - radius, 0) : best + radius] = 0
    return seeds


@compile_kernel
def _score_offsets(
    reference_rows: Array, start_offset: int, stop_offset: int, query_frames: Array, speed: float
) -> tuple[Array, Array, Array]:
    """Apply `find_best_run` at each offset, in half rows, of the first query frame."""
    evidence = np.zeros(max(stop_offset - start_offset, 0))
    start_rows, stop_rows = np.zeros(len(evidence), np.int64), np.zeros(len(evidence), np.int64)
    for index in range(len(evidence)):
        offset = start_offset + index
        start = max((offset + 1) // 2, 0)
        stop = min(int((offset + len(query_frames) * speed + 1) / 2), len(reference_rows))
        frame = (2 * start - offset) / speed
        best_run = find_best_run(reference_rows, start, stop, query_frames, frame, speed)
        evidence[index], start_rows[index], stop_rows[index] = best_run
    return evidence, start_rows, stop_rows
