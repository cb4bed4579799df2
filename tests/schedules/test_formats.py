"""Extreme positions and durations, and the video formats of broadcast."""

import wave
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import vcdstream
from tests.footage import encode_cached
from tests.schedules.schedule import (
    approx_airings,
    build_library,
    scan_synthetic_feed,
    summarize_airings,
)
from vcdstream.media.synthetic import generate_black_clip, generate_clip


@pytest.mark.parametrize("audio", ["aac", None])
def test_copies_at_the_very_start_and_end_of_a_file(advert_library, spot, audio):
    airings = scan_synthetic_feed(advert_library, spot, 1, spot, audio=audio)
    assert summarize_airings(airings) == approx_airings(
        ("spot", "full", 0, 4, 0), ("spot", "full", 5, 9, 0)
    )


@pytest.mark.parametrize(("suffix", "audio"), [(".mp4", "aac"), (".mp4", None), (".wav", None)])
def test_reference_of_two_seconds(suffix, audio):
    sting = generate_clip(170, 2)
    airings = scan_synthetic_feed(
        build_library(suffix, sting=sting), 1.4, sting, 1, suffix=suffix, audio=audio
    )
    assert summarize_airings(airings) == approx_airings(("sting", "full", 1.4, 3.4, 0))


def test_reference_of_two_hours(tmp_path):
    """Audio only, for speed. tests/benchmarks covers two hours of video."""
    rate = 8000
    noise = np.random.default_rng(0).integers(96, 160, 7200 * rate, np.uint8)
    with wave.open(str(tmp_path / "long.wav"), "w") as file:
        file.setparams((1, 1, rate, 0, "NONE", ""))
        file.writeframes(noise)
    library = vcdstream.Library()
    library.add(tmp_path / "long.wav")
    tail_samples = noise[7100 * rate :] / 128 - 1
    excerpt = replace(
        generate_black_clip(6),
        render_audio=lambda t: np.interp(t * rate, np.arange(len(tail_samples)), tail_samples),
    )
    [airing] = scan_synthetic_feed(library, 1, excerpt, 1, suffix=".wav")
    assert summarize_airings([airing]) == approx_airings(("long", airing.extent, 1, 7, 7100))


def interlace_clip(film, fields):
    """Take even and odd lines from the two times that `fields(time)` returns."""

    def draw_frame(time):
        top, bottom = (film.render_frame(min(t, film.seconds - 0.01)) for t in fields(time))
        top = top.copy()
        top[1::2] = bottom[1::2]
        return top

    return replace(film, render_frame=draw_frame)


def get_pulldown_field_times(time):
    """Film frames last for two fields and three in turn."""
    field = 2 * round(time * 30000 / 1001)
    return [(2 * field_index + 1) // 5 * 1001 / 24000 for field_index in (field, field + 1)]


def convert_to_hdr(film, curve):
    """BT.709 graded into BT.2100, with white at 203 nits."""
    gamut = np.array([[0.627, 0.329, 0.043], [0.069, 0.920, 0.011], [0.016, 0.088, 0.896]], "f")
    light = np.linspace(0, 1, 4096)
    if curve == "smpte2084":
        power = (light * 203 / 10000) ** 0.1593
        signal = ((0.8359 + 18.8516 * power) / (1 + 18.6875 * power)) ** 78.84
    else:
        scene = 0.265 * light ** (1 / 1.2)
        logarithmic = 0.1788 * np.log(np.maximum(12 * scene - 0.2847, 1e-6)) + 0.5599
        signal = np.where(scene < 1 / 12, np.sqrt(3 * scene), logarithmic)
    linear, table = np.linspace(0, 1, 256, dtype="f") ** 2.4, (255 * signal).astype(np.uint8)
    return film.map_frames(lambda rgb: table[(linear[rgb] @ gamut.T * 4095).astype(int)])


INTERLACED = {"suffix": ".ts", "video": "mpeg2video", "options": {"flags": "+ildct+ilme"}}
FORMATS = {
    "interlaced": (lambda film: interlace_clip(film, lambda t: (t, t + 0.02)), INTERLACED),
    "telecined": (
        lambda film: interlace_clip(film, get_pulldown_field_times),
        INTERLACED | {"fps": Fraction(30000, 1001)},
    ),
    "50 frames a second": (lambda film: film, {"fps": 50}),
    "59.94 frames a second": (lambda film: film, {"fps": Fraction(60000, 1001)}),
}


@pytest.mark.parametrize("name", FORMATS)
def test_feed_in_another_format_than_its_reference(advert_library, spot, name):
    convert, options = FORMATS[name]
    airings = scan_synthetic_feed(advert_library, 1, convert(spot), 1, audio=None, **options)
    assert summarize_airings(airings) == approx_airings(("spot", "full", 1, 5, 0))


@pytest.mark.parametrize("curve", ["smpte2084", "arib-std-b67"])
def test_hdr_against_sdr(advert_library, spot, curve):
    tags = {"audio": None, "options": {"x264-params": f"colorprim=bt2020:transfer={curve}"}}
    graded = vcdstream.Library()
    graded.add(encode_cached(convert_to_hdr(spot, curve), **tags), "spot")
    assert summarize_airings(
        scan_synthetic_feed(advert_library, 1, convert_to_hdr(spot, curve), 1, **tags)
    ) == approx_airings(("spot", "full", 1, 5, 0))
    assert summarize_airings(scan_synthetic_feed(graded, 1, spot, 1, audio=None)) == approx_airings(
        ("spot", "full", 1, 5, 0)
    )
