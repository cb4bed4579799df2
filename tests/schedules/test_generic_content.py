"""Content that many programmes share raises no alert."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from tests.schedules.schedule import (
    apply_gain,
    approx_airings,
    build_library,
    draw_text,
    make_still_clip,
    scan_synthetic_feed,
    summarize_airings,
)
from vcdstream.media.synthetic import concatenate_clips, generate_black_clip, generate_clip
from vcdstream.model.records import Span


def make_colour_bars(seconds):
    colours = [
        (1, 1, 1),
        (1, 1, 0),
        (0, 1, 1),
        (0, 1, 0),
        (1, 0, 1),
        (1, 0, 0),
        (0, 0, 1),
        (0, 0, 0),
    ]
    picture = (191 * np.array([colours], np.uint8)).repeat(40, axis=1).repeat(180, axis=0)
    return replace(
        make_still_clip(picture, generate_black_clip(seconds)),
        render_audio=lambda t: 0.1 * np.sin(2000 * np.pi * t),
    )


def add_fades(film):
    return apply_gain(film, lambda t: np.clip(np.minimum(t, film.seconds - t) / 1.2, 0, 1))


def add_side_bars(film):
    side_image = generate_clip(150, 1).render_frame(0)

    def draw_side_bars(rgb):
        return np.hstack([side_image[:, :70], rgb[:, 70:250], side_image[:, 250:]])

    return film.map_frames(draw_side_bars)


def add_logo_and_ticker(film):
    """The same logo, and the same ticker text at the same times."""

    def draw_frame(time):
        rgb = film.render_frame(time).copy()
        rgb[150:] = (150, 20, 20)
        cv2.circle(rgb, (285, 30), 22, (250, 250, 250), -1, cv2.LINE_AA)
        rgb = draw_text(rgb, "TV5", 0.835, 0.2, 0.6, (10, 10, 90))
        news = "MARKETS RALLY - STORM DUE TONIGHT - LOCAL SIDE WINS CUP - RATES HELD"
        return draw_text(rgb, news, -time / 6, 0.95, 0.6)

    return replace(film, render_frame=draw_frame)


def make_studio_clip(day, rocking=False):
    """A fixed camera on one set, and a presenter who moves differently each day."""
    scenery = generate_clip(151, 1).render_frame(0)
    rng = np.random.default_rng(day)
    frequencies, phase = rng.uniform(1, 6, (2, 4))
    poses, pose_times = rng.uniform(-1, 1, (4, 24)), rng.uniform(0.25, 0.7, (4, 24)).cumsum(1)

    def draw_frame(time):
        gestures = [
            np.interp(time + 0.7, *keyframes) for keyframes in zip(pose_times, poses, strict=True)
        ]
        x, y, mouth, hand = np.sin(frequencies * time + phase) if rocking else gestures
        rgb, head = scenery.copy(), np.array([160 + 7 * x, 70 + 3 * y])
        for offset, axes, colour in [
            ((0, 95), (52, 72), (30, 35, 70)),
            ((0, 0), (20, 26), (220, 175, 150)),
            ((-8, -6), (3, 2), (30, 20, 20)),
            ((8, -6), (3, 2), (30, 20, 20)),
            ((0, 13), (7, round(3 + 2 * mouth)), (110, 30, 30)),
            ((30 + 12 * hand, 80 - 10 * hand), (9, 7), (220, 175, 150)),
        ]:
            centre = tuple(map(round, head + offset))
            cv2.ellipse(rgb, centre, axes, 0, 0, 360, colour, -1, cv2.LINE_AA)
        return rgb

    return replace(generate_clip(152 + day, 5), render_frame=draw_frame)


GENERIC_CONTENT = {
    "black": lambda n: concatenate_clips(
        generate_black_clip(2.5), generate_clip(n, 2), generate_black_clip(2.5)
    ),
    "colour bars and tone": lambda n: concatenate_clips(make_colour_bars(4), generate_clip(n, 2)),
    "fades": lambda n: add_fades(generate_clip(n, 4)),
    "side bars": lambda n: add_side_bars(generate_clip(n, 5)),
    "a logo and a ticker": lambda n: add_logo_and_ticker(generate_clip(n, 5)),
    "the same studio": make_studio_clip,
    "the same studio and a rocking presenter": lambda n: make_studio_clip(n, rocking=True),
}


@pytest.mark.parametrize("name", GENERIC_CONTENT)
def test_generic_content_raises_no_alert(name):
    known, other = GENERIC_CONTENT[name](160), GENERIC_CONTENT[name](161)
    airings = scan_synthetic_feed(build_library(known=known), other, 1, known)
    assert [(a.extent, a.source_start > other.seconds + 0.8) for a in airings] == [("full", True)]


@pytest.mark.parametrize("rocking", [False, True])
def test_same_studio_without_audio_raises_no_alert(rocking):
    monday, *others = (make_studio_clip(day, rocking) for day in (1, 2, 3))
    airings = scan_synthetic_feed(build_library(monday=monday), *others, monday, audio=None)
    assert summarize_airings(airings) == approx_airings(("monday", "full", 10, 15, 0))


def test_excluded_interval_alone_raises_no_alert(advert):
    library = build_library(advert=advert)
    library.set_excluded_spans("advert", [Span(4, 8)])
    assert summarize_airings(
        scan_synthetic_feed(library, 1, advert.cut_interval(4, 8), 1, advert, 1)
    ) == approx_airings(("advert", "full", 6, 14, 0))
