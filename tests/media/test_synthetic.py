from itertools import pairwise

import av
import numpy as np
import pytest

from vcdstream.media.synthetic import (
    SYNTHETIC_SAMPLE_RATE,
    concatenate_clips,
    generate_black_clip,
    generate_clip,
    write_clip,
)


def compute_correlation(first, second):
    return np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]


def test_seed_determines_content_at_any_duration_and_size():
    short, long = generate_clip(5, 2), generate_clip(5, 60)
    large = generate_clip(5, size=(640, 360))
    assert np.array_equal(short.render_frame(1.5), long.render_frame(1.5))
    assert np.array_equal(short.render_all_samples(), long.cut_interval(0, 2).render_all_samples())
    assert compute_correlation(short.render_frame(1), large.render_frame(1)[::2, ::2]) > 0.9


def test_seeds_are_uncorrelated_and_frames_have_motion():
    for clip, other in pairwise(generate_clip(seed, 1) for seed in range(6)):
        frame = clip.render_frame(0)
        assert compute_correlation(frame.mean(axis=2), other.render_frame(0).mean(axis=2)) < 0.5
        assert abs(compute_correlation(clip.render_all_samples(), other.render_all_samples())) < 0.2
        next_frame, later_frame = clip.render_frame(0.04), clip.render_frame(1)
        assert compute_correlation(frame, next_frame) > compute_correlation(frame, later_frame)


def test_concatenation_keeps_video_and_audio_in_sync():
    copy, rate = generate_clip(1).cut_interval(2, 3), SYNTHETIC_SAMPLE_RATE
    feed = concatenate_clips(generate_black_clip(1), copy, generate_black_clip(0.5))
    assert feed.seconds == 2.5
    assert not feed.render_frame(0.96).any()
    assert np.array_equal(feed.render_frame(1.0), generate_clip(1).render_frame(2.0))
    samples = feed.render_all_samples()
    assert not samples[:rate].any()
    assert np.allclose(samples[rate : 2 * rate], copy.render_all_samples(), atol=1e-4)


@pytest.mark.parametrize("suffix", [".mp4", ".ts"])
def test_written_video_decodes_to_the_rendered_frames(tmp_path, suffix):
    clip = generate_clip(2, 1.6)
    with av.open(str(write_clip(clip, tmp_path / f"clip{suffix}"))) as container:
        assert container.streams.audio
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert len(frames) == 40
    assert compute_correlation(frames[30], clip.render_frame(1.2)) > 0.95


def test_written_wav_decodes_to_the_rendered_samples(tmp_path):
    clip = generate_clip(2, 1.5)
    with av.open(str(write_clip(clip, tmp_path / "clip.wav"))) as container:
        samples = np.hstack([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    assert np.allclose(samples / 32768, clip.render_all_samples(), atol=1e-4)
