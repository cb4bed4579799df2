"""Two consecutive copies of one advert are two airings."""

import pytest

from tests.schedules.schedule import (
    approx_airings,
    build_library,
    scan_synthetic_feed,
    summarize_airings,
)
from vcdstream.media.synthetic import concatenate_clips, generate_black_clip, generate_clip


@pytest.mark.parametrize("gap", [0, 1, 2])
@pytest.mark.parametrize("suffix", [".mp4", ".mp3"])
def test_consecutive_copies_are_separate_airings(advert_library, spot, gap, suffix):
    airings = scan_synthetic_feed(
        advert_library, 1, spot, *[generate_black_clip(gap)] * bool(gap), spot, 1, suffix=suffix
    )
    assert [(a.reference, *a.source_span, a.reference_start) for a in airings] == approx_airings(
        ("spot", 1, 5, 0), ("spot", 5 + gap, 9 + gap, 0)
    )
    assert len({a.id for a in airings}) == 2


def test_consecutive_copies_without_audio_are_separate_airings(advert_library, spot):
    airings = scan_synthetic_feed(advert_library, 1, spot, spot, 1, audio=None)
    assert summarize_airings(airings) == approx_airings(
        ("spot", "full", 1, 5, 0), ("spot", "full", 5, 9, 0)
    )


@pytest.mark.parametrize("lead", [1.0, 1.5])
def test_advert_that_loops_is_one_whole_airing(lead):
    looping = concatenate_clips(*[generate_clip(170, 2).mute_audio()] * 4)
    assert summarize_airings(
        scan_synthetic_feed(build_library(loop=looping), lead, looping, 1)
    ) == approx_airings(("loop", "full", lead, lead + 8, 0))
