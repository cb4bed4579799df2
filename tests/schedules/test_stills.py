"""Adverts that are a still picture or a slide show."""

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

SIZE = (480, 270)


def make_slide(seconds, *lines):
    """Return a still with `lines` of text on a shared template."""
    picture = np.full((SIZE[1], SIZE[0], 3), (20, 50, 120), np.uint8)
    picture[:60] = generate_clip(140, 1, SIZE).render_frame(0)[:60]
    cv2.circle(picture, (420, 215), 36, (240, 190, 30), -1, cv2.LINE_AA)
    picture = draw_text(picture, "TOWN NOTICES", 0.05, 0.95, 0.5, (240, 190, 30))
    for index, line in enumerate(lines):
        picture = draw_text(picture, line, 0.08, 0.42 + 0.16 * index, 0.6)
    return make_still_clip(picture, generate_black_clip(seconds))


FAIR = make_slide(4, "Spring fair", "Saturday 10 to 4", "Market Square")
CLINIC = make_slide(4, "Blood donors", "Tuesday 9 to 6", "Old Town Hall")
SHOW = concatenate_clips(
    *(
        make_still_clip(generate_clip(141 + n, 1, SIZE).render_frame(0), generate_black_clip(2))
        for n in range(3)
    )
)
JINGLE = generate_clip(145)


@pytest.fixture(scope="module")
def silent_library():
    return build_library(fair=FAIR, show=SHOW)


@pytest.fixture(scope="module")
def audio_library():
    return build_library(
        fair=FAIR.replace_audio(JINGLE), show=SHOW.replace_audio(generate_clip(146))
    )


def test_still_and_slide_show_without_audio(silent_library):
    airings = scan_synthetic_feed(silent_library, generate_clip(147, 1, SIZE), FAIR, 1, SHOW, 1)
    assert summarize_airings(airings) == approx_airings(
        ("fair", "full", 1, 5, 0), ("show", "full", 6, 12, 0)
    )


def test_still_and_slide_show_with_audio(audio_library):
    airings = scan_synthetic_feed(
        audio_library,
        generate_clip(147, 1, SIZE),
        FAIR.replace_audio(JINGLE),
        1,
        SHOW.replace_audio(generate_clip(146)),
        1,
    )
    assert summarize_airings(airings) == approx_airings(
        ("fair", "full", 1, 5, 0), ("show", "full", 6, 12, 0)
    )
    assert [a.media for a in airings] == [("video", "audio")] * 2


def test_another_slide_on_the_same_template(silent_library):
    assert (
        scan_synthetic_feed(silent_library, generate_clip(147, 1, SIZE), CLINIC, make_slide(2), 1)
        == []
    )


def test_other_slide_with_the_same_jingle_is_a_fragment(audio_library):
    airings = scan_synthetic_feed(
        audio_library, generate_clip(147, 1, SIZE), CLINIC.replace_audio(JINGLE), 1
    )
    assert [(a.extent, a.media) for a in airings] == [("fragment", ("audio",))]


def test_still_with_lighting_changes_is_one_full_airing():
    gradient = np.linspace(0, 1, SIZE[0])[:, None]
    pictures = (
        np.clip(FAIR.render_frame(0) + strength * gradient, 0, 255) for strength in (0, 35, 70)
    )
    lit = concatenate_clips(
        *(make_still_clip(picture.astype(np.uint8), generate_black_clip(2)) for picture in pictures)
    )
    library = build_library(fair=lit)
    assert len(library.reference("fair").stills) == 3
    assert summarize_airings(
        scan_synthetic_feed(library, generate_clip(147, 1, SIZE), lit, 1)
    ) == approx_airings(("fair", "full", 1, 7, 0))


def join_with_fades(*slides):
    return concatenate_clips(
        *(apply_gain(slide, lambda t: np.clip(np.minimum(t, 4 - t), 0, 1)) for slide in slides)
    )


def join_with_stings(*slides):
    return concatenate_clips(
        *(
            concatenate_clips(
                generate_clip(150, 1, SIZE).mute_audio(), slide, slide.cut_interval(0, 1)
            )
            for slide in slides
        )
    )


@pytest.mark.parametrize("join_slides", [join_with_fades, join_with_stings])
def test_another_slide_show_with_the_same_transitions(join_slides):
    reference = join_slides(FAIR, make_slide(4, "Stalls and rides", "Free entry", "All welcome"))
    other = join_slides(CLINIC, make_slide(4, "Bring a friend", "No booking", "Tea provided"))
    [airing] = scan_synthetic_feed(
        build_library(fair=reference), generate_clip(147, 1, SIZE), other, 1, reference, 1
    )
    start = reference.seconds + 2
    assert airing.extent == "full"
    assert airing.source_span == pytest.approx((start, start + reference.seconds), abs=0.2)


def test_fade_does_not_count_as_motion():
    reference = concatenate_clips(join_with_fades(FAIR), generate_clip(148, 4, SIZE).mute_audio())
    assert (
        scan_synthetic_feed(
            build_library(fair=reference), generate_clip(147, 1, SIZE), join_with_fades(CLINIC), 1
        )
        == []
    )
