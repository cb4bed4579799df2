"""Ends and speed of copies whose frames fit at many offsets: slow pans, clocks and loops."""

from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest

from tests.schedules.schedule import build_library, draw_text, scan_synthetic_feed
from vcdstream.media.synthetic import concatenate_clips, generate_black_clip, generate_clip

TOLERANCE_SECONDS = 0.25
FRAME_RATE = 15


def generate_slow_pan(seed, seconds):
    """Return a silent shot that pans and zooms steadily over one image."""
    clip, random = generate_clip(seed, seconds, (640, 360)), np.random.default_rng(seed)
    image, (x_speed, y_speed) = clip.render_frame(1), random.uniform((3, 0), (8, 3))

    def render_frame(time):
        scale = 0.7 + 0.006 * time
        matrix = np.array([[scale, 0, -x_speed * time], [0, scale, -y_speed * time]])
        return cv2.warpAffine(image, matrix, (320, 180))

    return replace(clip, render_frame=render_frame).mute_audio()


def generate_clock(seconds):
    """Return a still image with a running time code."""
    clip = generate_clip(180, seconds)
    image = cv2.rectangle(clip.render_frame(1).copy(), (60, 60), (260, 115), (0, 0, 0), -1)

    def render_frame(time):
        return draw_text(image, f"{int(time):02}:{int(time * 25) % 25:02}", 0.25, 0.58, 1.6)

    return replace(clip, render_frame=render_frame).mute_audio()


def scan_checked(reference, *parts, pause_seconds=0.0):
    """Return (start, end, speed) of the full airings, after checking the properties of all."""
    library = build_library(clip=reference)
    airings = scan_synthetic_feed(library, *parts, fps=FRAME_RATE)
    for earlier, later in pairwise(airings):
        assert later.source_start > earlier.source_end - 1 / FRAME_RATE
    full = [airing for airing in airings if airing.extent == "full"]
    for airing in full:
        expected_seconds = reference.seconds / airing.transform.speed + pause_seconds
        assert airing.source_span.seconds == pytest.approx(expected_seconds, abs=0.35)
    return [(*airing.source_span, airing.transform.speed) for airing in full]


def approx_timing(start, end, speed=1.0):
    times = (pytest.approx(time, abs=TOLERANCE_SECONDS) for time in (start, end))
    return (*times, speed if speed == 1 else pytest.approx(speed, abs=0.03))


@pytest.mark.parametrize("seed", [181, 182, 183])
def test_excerpt_of_slow_pan_has_its_own_ends_at_unit_speed(seed):
    pan = generate_slow_pan(seed, 10)
    assert scan_checked(pan.cut_interval(2, 7), pan) == [approx_timing(2, 7)]


@pytest.mark.parametrize("speed", [0.85, 1.2])
def test_real_speed_change_of_slow_pan_is_kept(speed):
    clip = generate_slow_pan(181, 10).cut_interval(2, 7)
    airings = scan_checked(clip, 1, clip.change_speed(speed), 1)
    assert airings == [approx_timing(1, 1 + 5 / speed, speed)]


def test_excerpt_of_clock_is_placed_at_its_own_digits():
    clock = generate_clock(9)
    assert scan_checked(clock.cut_interval(4, 8), clock) == [approx_timing(4, 8)]


@pytest.mark.parametrize("has_audio", [True, False])
def test_two_plays_of_looping_video_are_two_airings(has_audio):
    looping = concatenate_clips(*[generate_clip(170, 2)] * 3)
    looping = looping.replace_audio(generate_clip(171)) if has_audio else looping.mute_audio()
    assert scan_checked(looping, looping, looping, 1) == [approx_timing(0, 6), approx_timing(6, 12)]


def test_audio_places_a_copy_within_looping_video():
    endless = concatenate_clips(*[generate_clip(170, 2)] * 5).replace_audio(generate_clip(171))
    assert scan_checked(endless.cut_interval(2, 8), endless, 1) == [approx_timing(2, 8)]


def test_late_audio_neither_moves_nor_joins_consecutive_copies(spot):
    video = concatenate_clips(generate_clip(172, 1), spot, spot, generate_clip(173, 2))
    audio = concatenate_clips(generate_black_clip(1.8), spot, spot, generate_black_clip(2))
    airings = scan_checked(spot, video.replace_audio(audio))
    assert airings == [approx_timing(1, 5), approx_timing(5, 9)]


def test_full_airing_includes_its_pause(advert):
    parts = advert.cut_interval(0, 4), generate_black_clip(1.5), advert.cut_interval(4, 8)
    assert scan_checked(advert, 1, *parts, 1, pause_seconds=1.5) == [approx_timing(1, 10.5)]
