"""The same schedules with audio only."""

from dataclasses import replace

import numpy as np
import pytest

from tests.audio_samples import make_speech
from tests.schedules.schedule import (
    approx_airings,
    build_library,
    scan_synthetic_feed,
    summarize_airings,
)
from vcdstream.media.synthetic import concatenate_clips, generate_black_clip, generate_clip

ADVERT = generate_clip(180, 30)


def scan_audio_feed(library, *parts):
    return scan_synthetic_feed(library, *parts, suffix=".wav")


def mix_audio(bed, voice):
    return replace(bed, render_audio=lambda t: 0.6 * (bed.render_audio(t) + voice.render_audio(t)))


@pytest.mark.parametrize("start", [0, 13, 27])
def test_versions_that_differ_in_three_seconds(start):
    parts = ADVERT.cut_interval(0, start), generate_clip(181, 3), ADVERT.cut_interval(start + 3, 30)
    south = concatenate_clips(*(part for part in parts if part.seconds))
    airings = scan_audio_feed(build_library(".wav", north=ADVERT, south=south), 1, south, ADVERT, 1)
    assert summarize_airings(airings) == approx_airings(
        ("south", "full", 1, 31, 0), ("north", "full", 31, 61, 0)
    )
    assert [a.alternatives for a in airings] == [(), ()]


def test_cut_down_is_distinguished_from_its_parent():
    short = concatenate_clips(
        ADVERT.cut_interval(0, 5), ADVERT.cut_interval(12, 18), ADVERT.cut_interval(26, 30)
    )
    airings = scan_audio_feed(
        build_library(".wav", parent=ADVERT, short=short), 1, short, ADVERT, short, 1
    )
    assert summarize_airings(airings) == approx_airings(
        ("short", "full", 1, 16, 0), ("parent", "full", 16, 46, 0), ("short", "full", 46, 61, 0)
    )


def test_adverts_that_share_a_music_bed():
    tea, jam, unknown = (
        mix_audio(generate_clip(182, 10), generate_clip(seed)) for seed in (183, 184, 185)
    )
    first, second = scan_audio_feed(build_library(".wav", tea=tea, jam=jam), 1, jam, 2, unknown, 1)
    assert summarize_airings([first]) == approx_airings(("jam", "full", 1, 11, 0))
    assert (first.alternatives, second.extent) == ((), "fragment")


def test_sonic_logo_after_an_advert_that_is_not_in_the_library():
    logo = generate_clip(186, 3)
    airings = scan_audio_feed(
        build_library(".wav", soap=concatenate_clips(generate_clip(187, 12), logo)), 12, logo, 1
    )
    assert summarize_airings(airings) == approx_airings(("soap", "fragment", 12, 15, 12))


def test_advert_under_a_voice_over_and_with_a_dropout():
    copy = concatenate_clips(
        mix_audio(ADVERT.cut_interval(0, 8), generate_clip(188)),
        generate_black_clip(1),
        ADVERT.cut_interval(9, 15),
    )
    [airing] = scan_audio_feed(build_library(".wav", advert=ADVERT.cut_interval(0, 15)), 1, copy, 1)
    assert summarize_airings([airing]) == approx_airings(("advert", "full", 1, 16, 0))


def test_montage_of_one_reference():
    starts = [20, 4, 12, 26, 8, 16]
    airings = scan_audio_feed(
        build_library(".wav", advert=ADVERT), 1, *(ADVERT.cut_interval(s, s + 2) for s in starts), 1
    )
    assert [(*a.source_span, a.reference_start) for a in airings] == approx_airings(
        *((1 + 2 * index, 3 + 2 * index, start) for index, start in enumerate(starts))
    )


def test_consecutive_copies_of_a_loop_are_separate_airings():
    loop = concatenate_clips(*[generate_clip(189, 2.3)] * 4)
    airings = scan_audio_feed(build_library(".wav", loop=loop), 1, loop, loop, 1)
    assert summarize_airings(airings) == approx_airings(
        ("loop", "full", 1, 10.2, 0), ("loop", "full", 10.2, 19.4, 0)
    )


def test_line_up_tone_affects_neither_alerts_nor_coverage():
    tone = replace(generate_black_clip(5), render_audio=lambda t: 0.1 * np.sin(2000 * np.pi * t))
    master = concatenate_clips(tone, generate_black_clip(1), ADVERT.cut_interval(0, 5))
    airings = scan_audio_feed(
        build_library(".wav", advert=master),
        tone,
        generate_black_clip(1),
        3,
        ADVERT.cut_interval(0, 5),
        1,
    )
    assert summarize_airings(airings) == approx_airings(("advert", "full", 9, 14, 0))


def add_voice(bed, seed, start=0.0, end=np.inf):
    """Return `bed` with a voice from `start` to `end`."""

    def render_audio(times):
        is_speaking = (start <= times) & (times < end)
        return bed.render_audio(times) + make_speech(seed, times) * is_speaking

    return replace(bed, render_audio=render_audio)


BED = replace(ADVERT.cut_interval(0, 14), render_audio=lambda t: 0.3 * ADVERT.render_audio(t))
SCRIPT = add_voice(BED, 1, end=8)
VOICED = add_voice(SCRIPT, 2, start=11, end=13.5)


@pytest.mark.parametrize(
    "stranger",
    [BED, add_voice(add_voice(BED, 3, end=8), 2, start=11, end=13.5), VOICED.cut_interval(3, 5)],
    ids=["bed alone", "another script over the bed and tag", "shared phrase"],
)
def test_shared_material_is_a_fragment_at_most(stranger):
    airings = scan_audio_feed(build_library(".wav", advert=VOICED), 1, stranger, 1)
    assert {airing.extent for airing in airings} == {"fragment"}


def test_another_offer_is_altered_and_a_cut_is_partial():
    other_offer = add_voice(SCRIPT, 4, start=11, end=13.5)
    feed = 1, other_offer, 1, VOICED.cut_interval(0, 11), 5, VOICED, 1
    altered, cut, whole = scan_audio_feed(build_library(".wav", advert=VOICED), *feed)
    assert [(a.extent, a.differences) for a in (cut, whole)] == [("partial", ()), ("full", ())]
    assert altered.extent == "full"
    assert [(d.medium, d.kind, *d.reference_span) for d in altered.differences] == approx_airings(
        ("audio", "changed", 11, 13.5), tolerance=0.3
    )
    assert -30 < whole.loudness_lufs < -10


def test_presenter_over_both_ends_leaves_a_faithful_airing():
    copy = add_voice(add_voice(VOICED, 5, end=1), 6, start=13)
    [airing] = scan_audio_feed(build_library(".wav", advert=VOICED), 1, copy, 1)
    assert (airing.extent, airing.differences) == ("full", ())
