"""Audio as plain samples at `AUDIO_SAMPLE_RATE`, for tests that need no file."""

from contextlib import suppress

import av
import numpy as np

from vcdstream.media.samples import AUDIO_SAMPLE_RATE, AudioChunk
from vcdstream.media.synthetic import generate_clip
from vcdstream.methods.sound import SoundMethod

SAMPLE_TIMES = np.arange(8 * AUDIO_SAMPLE_RATE) / AUDIO_SAMPLE_RATE


def _make_sine(hertz):
    return np.sin(2 * np.pi * hertz * SAMPLE_TIMES)


FEATURELESS_SIGNALS = {
    "silence": 0 * SAMPLE_TIMES,
    "dither": np.random.default_rng(0).integers(-1, 2, len(SAMPLE_TIMES)) / 32768,
    "tone": 0.1 * _make_sine(1000),
    "tone with hiss": 0.1 * _make_sine(997)
    + np.random.default_rng(0).normal(0, 3e-4, len(SAMPLE_TIMES)),
    "two tones": 0.1 * (_make_sine(400) + _make_sine(1000)),
    "pips": 0.1 * _make_sine(1000) * (SAMPLE_TIMES % 0.5 < 0.1),
    "interrupted tone": 0.1 * _make_sine(440) * (SAMPLE_TIMES % 1 < 0.75),
    "sweep": 0.1 * np.sin(2 * np.pi * 100 * (SAMPLE_TIMES + 2 * SAMPLE_TIMES**2)),
    "50 Hz hum": sum(0.1 * _make_sine(50 * n) / n for n in range(1, 60)),
    "60 Hz hum": sum(0.1 * _make_sine(60 * n) / n**2 for n in range(1, 60, 2)),
}


def make_music(seed, seconds, speed=1.0):
    return generate_clip(seed).render_audio(
        np.arange(round(seconds * AUDIO_SAMPLE_RATE)) / AUDIO_SAMPLE_RATE * speed
    )


def make_silence(seconds):
    return np.zeros(round(seconds * AUDIO_SAMPLE_RATE))


def slice_samples(samples, start, end):
    return samples[round(start * AUDIO_SAMPLE_RATE) : round(end * AUDIO_SAMPLE_RATE)]


def split_into_chunks(samples, chunk_size=4000, start=0.0):
    for start_index in range(0, len(samples), chunk_size):
        yield AudioChunk(
            start + start_index / AUDIO_SAMPLE_RATE,
            samples[start_index : start_index + chunk_size].astype(np.float32),
        )


def extract_rows(extractor, chunks):
    return np.concatenate([*map(extractor.add_sample, chunks), extractor.flush()])


def extract_reference_rows(samples, chunk_size=4000):
    return extract_rows(
        SoundMethod().create_reference_extractor(), split_into_chunks(samples, chunk_size)
    )


def make_speech(seed, times):
    """Return voiced syllables of 0.25 s, each with its own pitch and two formants."""
    syllables = np.floor(times / 0.25).astype(int)
    draws = np.random.default_rng(seed).random((1000, 3))[syllables % 1000]
    pitches, *formants = (np.array([100, 300, 1000]) + draws * (60, 600, 1700)).T
    phases = times % 0.25
    hertz = np.arange(1, 23)[:, None] * pitches
    gains = sum(1 / (1 + ((hertz - formant) / 120) ** 2) for formant in formants)
    harmonics = gains * np.sin(2 * np.pi * hertz * (phases - 0.3 * phases**2))
    return 0.15 * harmonics.sum(axis=0) * np.sin(np.pi * phases / 0.25)


def apply_filters(samples, *filters):
    graph = av.filter.Graph()
    source = graph.add_abuffer(sample_rate=AUDIO_SAMPLE_RATE, format="flt", layout="mono")
    steps = [graph.add(*step.split("=", 1)) for step in (*filters, "aformat=flt")]
    graph.link_nodes(source, *steps, graph.add("abuffersink")).configure()
    frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
    frame.sample_rate = AUDIO_SAMPLE_RATE
    graph.push(frame)
    graph.push(None)
    parts = []
    with suppress(EOFError):
        while True:
            parts.append(graph.pull().to_ndarray()[0])
    return np.concatenate(parts)
