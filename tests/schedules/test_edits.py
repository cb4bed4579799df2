"""Copies that are interrupted, truncated, re-edited or shown together."""

import numpy as np
import pytest

from tests.footage import make_feed_file
from tests.schedules.schedule import (
    apply_gain,
    approx_airings,
    build_library,
    scan_sorted,
    scan_synthetic_feed,
    summarize_airings,
)
from vcdstream.media.synthetic import concatenate_clips, generate_black_clip, generate_clip

INTERRUPTIONS = {
    "black frames": lambda part: generate_black_clip(0.4).replace_audio(part),
    "a second of black": lambda part: generate_black_clip(1),
    "a fade": lambda part: apply_gain(part.cut_interval(0, 2), lambda t: np.abs(t - 1)),
    "a freeze": lambda part: part.cut_interval(0, 1.2).freeze_frame().mute_audio(),
}


@pytest.mark.parametrize("name", INTERRUPTIONS)
@pytest.mark.parametrize("audio", ["aac", None])
def test_interrupted_copy_is_one_airing(advert_library, advert, name, audio):
    fault = INTERRUPTIONS[name](advert.cut_interval(3, 8))
    copy = concatenate_clips(
        advert.cut_interval(0, 3), fault, advert.cut_interval(3 + fault.seconds, 8)
    )
    [airing] = scan_synthetic_feed(advert_library, 1, copy, 1, audio=audio)
    assert [(airing.reference, *airing.source_span, *airing.reference_span)] == approx_airings(
        ("advert", 1, 9, 0, 8)
    )
    assert airing.extent != "fragment"


def test_one_second_of_signal_loss_gives_one_airing(advert_library, advert, tmp_path):
    data = make_feed_file(1, advert, 1, suffix=".ts").read_bytes()
    bytes_per_second = len(data) // 188 // 10 * 188
    (tmp_path / "feed.ts").write_bytes(data[: 4 * bytes_per_second] + data[5 * bytes_per_second :])
    [airing] = scan_sorted(advert_library, tmp_path / "feed.ts")
    assert [(airing.reference, *airing.source_span)] == approx_airings(("advert", 1, 9))


@pytest.mark.parametrize(("start", "end"), [(0, 6), (2, 8)])
def test_truncated_advert_has_partial_coverage(advert_library, advert, start, end):
    airings = scan_synthetic_feed(advert_library, 1, advert.cut_interval(start, end), 2)
    assert summarize_airings(airings) == approx_airings(("advert", "partial", 1, 7, start))
    assert airings[0].coverage == pytest.approx(0.75, abs=0.03)


def test_re_edit_gives_one_airing_per_segment(advert_library, advert):
    airings = scan_synthetic_feed(
        advert_library, 1, advert.cut_interval(5, 8), advert.cut_interval(0.5, 3.5), 1
    )
    assert [(a.reference, *a.source_span, *a.reference_span) for a in airings] == approx_airings(
        ("advert", 1, 4, 5, 8), ("advert", 4, 7, 0.5, 3.5)
    )


def test_picture_in_picture_gives_both_airings(advert_library):
    large = (640, 360)
    background, window = generate_clip(101, 8, large), generate_clip(102, 4, large)
    copy = concatenate_clips(
        background.cut_interval(0, 2),
        background.cut_interval(2, 6).overlay_inset(window),
        background.cut_interval(6, 8),
    )
    airings = scan_synthetic_feed(advert_library, generate_clip(130, 1, large), copy, 1)
    assert summarize_airings(airings) == approx_airings(
        ("advert", "full", 1, 9, 0), ("spot", "full", 3, 7, 0)
    )
    assert [a.media for a in airings] == [("video", "audio"), ("video",)]


def test_two_copies_side_by_side(advert_library):
    large = (640, 360)
    screen = generate_black_clip(4, large).overlay_inset(
        generate_clip(101, 4, large), 0.02, 0.25, 0.47
    )
    airings = scan_synthetic_feed(
        advert_library,
        generate_black_clip(1, large),
        screen.overlay_inset(generate_clip(102, 4, large), 0.51, 0.25, 0.47),
        1,
    )
    assert sorted(summarize_airings(airings)) == approx_airings(
        ("advert", "partial", 1, 5, 0), ("spot", "full", 1, 5, 0)
    )


@pytest.mark.parametrize("audio", ["aac", None])
def test_montage_of_two_second_excerpts(advert, spot, audio):
    film = generate_clip(131, 5)
    excerpts = (
        advert.cut_interval(5, 7),
        spot.cut_interval(1, 3),
        film.cut_interval(2.6, 4.6),
        advert.cut_interval(1, 3),
    )
    airings = scan_synthetic_feed(
        build_library(advert=advert, spot=spot, film=film), 1.2, *excerpts, 1, audio=audio
    )
    assert [(a.reference, *a.source_span, a.reference_start) for a in airings] == approx_airings(
        ("advert", 1.2, 3.2, 5),
        ("spot", 3.2, 5.2, 1),
        ("film", 5.2, 7.2, 2.6),
        ("advert", 7.2, 9.2, 1),
    )


def test_dubbed_or_muted_copy_is_detected_by_video(advert_library, spot):
    airings = scan_synthetic_feed(
        advert_library, 1, spot.replace_audio(generate_clip(132)), 1, spot.mute_audio(), 1, spot, 1
    )
    assert summarize_airings(airings) == approx_airings(
        *(("spot", "full", start, start + 4, 0) for start in (1, 6, 11))
    )
    assert [a.media for a in airings] == [("video",), ("video",), ("video", "audio")]
