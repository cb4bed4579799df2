import numpy as np
import pytest

from vcdstream.media import synthetic
from vcdstream.media.samples import AUDIO_SAMPLE_RATE, AudioChunk, SampledFrame
from vcdstream_daemon.ingest.condition_detector import ConditionDetector

CLIP = synthetic.generate_clip(1, 15, (320, 180))
RNG = np.random.default_rng(1)


def render_luma(time):
    return CLIP.render_frame(time).mean(axis=2)


def add_logo(luma):
    luma[8:24, 280:310] = 235
    return luma


@pytest.mark.parametrize(
    ("get_luma", "get_audio_rms", "expected"),
    [
        (render_luma, lambda _: 0.1, set()),
        (lambda _: add_logo(np.full((180, 320), 16.0)), lambda _: 0.1, {"black"}),
        (lambda _: render_luma(0) + RNG.normal(0, 2, (180, 320)), lambda _: 0.1, {"frozen"}),
        (lambda time: render_luma(max(time, 8)), lambda time: 0.1 * (time > 8), set()),
        (lambda time: render_luma(0) * (1 - time / 30), lambda _: 0.003, set()),
        (render_luma, lambda _: 0.0003, {"silent"}),
        (None, lambda _: 0.1, {"black"}),
    ],
    ids=["healthy", "logo", "noisy still", "short pause", "slow fade", "hiss", "scrambled"],
)
def test_detect_conditions_reports_only_lasting_conditions(get_luma, get_audio_rms, expected):
    detector, intervals = ConditionDetector(), []
    detector.has_video = True
    for time in range(15):
        frames = [get_luma(time).clip(0, 255).astype(np.uint8)] if get_luma else []
        samples = RNG.normal(0, get_audio_rms(time), AUDIO_SAMPLE_RATE)
        intervals += detector.detect_conditions(
            [SampledFrame(time, luma, luma, luma) for luma in frames], [AudioChunk(time, samples)]
        )
    assert set(detector.active_conditions) == {condition for condition, _ in intervals} == expected
    assert sum(span.seconds for _, span in intervals) == pytest.approx(14 * len(expected), abs=1)
