"""Describes a source's audio with a hypothesis's pitch and speed undone, for verification."""

from vcdstream.descriptors.audio import (
    PITCH_SEMITONES,
    PLAYBACK_VARIANTS,
    AudioFrameBuffer,
    Playback,
)
from vcdstream.matching import thresholds
from vcdstream.matching.audio.seeds import AudioSeed, find_audio_seeds
from vcdstream.matching.tracks import Hypothesis
from vcdstream.media.audio_history import AudioHistory
from vcdstream.media.samples import AUDIO_SAMPLE_RATE, AudioChunk
from vcdstream.model.records import Span
from vcdstream.util.arrays import Array

_PROBE_MARGIN_SECONDS = 0.2
"""More than the radius of a frame."""


class CompensatedFrames(AudioFrameBuffer):
    """The frames of a source's audio from `start_time` on, compensated for `playback`."""

    def __init__(self, playback: Playback, start_time: float, retention_seconds: float) -> None:
        super().__init__(retention_seconds, playback=playback)
        self._read_until = max(round(start_time * AUDIO_SAMPLE_RATE), 0) / AUDIO_SAMPLE_RATE

    def read_history(self, history: AudioHistory, end_time: float, final: bool) -> None:
        """Analyse the samples up to `end_time`, which is the end of the source if `final`."""
        if end_time > self._read_until:
            start = max(self._read_until, end_time - self._retention_seconds)
            chunk = AudioChunk(start, history.get_samples(Span(start, end_time), 0.0))
            self.add_chunk(chunk)
            self._read_until = chunk.end
        if final:
            self.flush()


def is_same_playback(a: Playback, b: Playback) -> bool:
    return (
        abs(a.pitch - b.pitch) < thresholds.AUDIO_SAME_PITCH_SEMITONES
        and abs(a.speed / b.speed - 1) < thresholds.AUDIO_SAME_SPEED_FRACTION
    )


def get_compensation(hypothesis: Hypothesis) -> Playback | None:
    """Return the playback of `hypothesis`, or None if the standard frames can verify it."""
    if hypothesis.pitch is None:
        return None
    playback = Playback(hypothesis.pitch, hypothesis.alignment.speed)
    standard = (Playback(PITCH_SEMITONES[index], speed) for index, speed in PLAYBACK_VARIANTS)
    if any(is_same_playback(playback, other) for other in standard):
        return None
    # Adding 0.0 turns -0.0 into 0.0.
    return Playback(round(playback.pitch, 1) + 0.0, round(playback.speed, 2))


def find_compensated_seeds(
    reference_rows: Array,
    history: AudioHistory,
    probe: Span,
    search_range: Span,
    playback: Playback,
) -> list[AudioSeed]:
    """Apply `find_audio_seeds` at speeds around that of `playback`. Only `probe` is analysed."""
    start, end = probe.start - _PROBE_MARGIN_SECONDS, probe.end + _PROBE_MARGIN_SECONDS
    frames = CompensatedFrames(playback, start, end - start)
    frames.read_history(history, end, final=False)
    speeds = [playback.speed * factor for factor in thresholds.AUDIO_SEED_SPEED_FACTORS]
    return [
        seed
        for speed in speeds
        for seed in find_audio_seeds(reference_rows, frames, probe, search_range, 0, speed)
    ]
