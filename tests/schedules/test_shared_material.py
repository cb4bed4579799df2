"""Material that references share is reported once, as a fragment."""

import pytest

from tests.footage import encode_cached
from tests.schedules.schedule import (
    approx_airings,
    build_library,
    scan_synthetic_feed,
    summarize_airings,
)
from vcdstream.media.synthetic import concatenate_clips, generate_clip

CARD = generate_clip(120, 2.5)
SOAP, CARS = (
    concatenate_clips(generate_clip(121, 5), CARD),
    concatenate_clips(generate_clip(122, 5), CARD),
)
BED = generate_clip(123, 5)


@pytest.fixture(scope="module")
def brand_library():
    return build_library(soap=SOAP, cars=CARS)


def test_adverts_that_share_an_end_card(brand_library):
    assert summarize_airings(
        scan_synthetic_feed(brand_library, 1, SOAP, CARS, 1)
    ) == approx_airings(("soap", "full", 1, 8.5, 0), ("cars", "full", 8.5, 16, 0))


def test_shared_end_card_alone(brand_library):
    [airing] = scan_synthetic_feed(brand_library, 3, CARD, 1)
    assert summarize_airings([airing]) == approx_airings((airing.reference, "fragment", 3, 5.5, 5))
    assert {airing.reference, *airing.alternatives} == {"soap", "cars"}


def test_end_card_after_an_advert_that_is_not_in_the_library():
    assert summarize_airings(
        scan_synthetic_feed(build_library(soap=SOAP), 1, CARS, 1)
    ) == approx_airings(("soap", "fragment", 6, 8.5, 5))


def test_adverts_that_share_a_music_bed():
    tea, jam = generate_clip(124, 5).replace_audio(BED), generate_clip(125, 5).replace_audio(BED)
    first, second = scan_synthetic_feed(build_library(tea=tea, jam=jam), 1, jam, 2, BED, 1)
    assert summarize_airings([first, second]) == approx_airings(
        ("jam", "full", 1, 6, 0), (second.reference, "fragment", 8, 13, 0)
    )
    assert first.alternatives == () and second.media == ("audio",)


def test_reference_audio_with_other_video_is_a_fragment(advert_library, spot):
    airings = scan_synthetic_feed(advert_library, 1, generate_clip(126, 4).replace_audio(spot), 1)
    assert summarize_airings(airings) == approx_airings(("spot", "fragment", 1, 5, 0))
    assert airings[0].media == ("audio",)


@pytest.mark.parametrize(("episodes", "suffix"), [(200, ".wav"), (16, ".mp4")])
def test_episodes_that_share_a_title_sequence(episodes, suffix):
    """There are more episodes than one search returns, and the last of them airs."""
    titles = generate_clip(127, 2.5)
    series = {
        f"e{n:03}": concatenate_clips(titles, generate_clip(1000 + n, 2.5)) for n in range(episodes)
    }
    last = max(series)
    first, second = scan_synthetic_feed(
        build_library(suffix, **series), 1, series[last], 2, titles, 2, suffix=suffix
    )
    assert summarize_airings([first]) == approx_airings((last, "full", 1, 6, 0))
    # Of many episodes, one begins with a note that resembles what follows the titles.
    assert (second.extent, *second.source_span) == pytest.approx(("fragment", 8, 10.5), abs=0.35)
    assert first.alternatives == ()


def test_duplicate_references_give_one_airing(spot):
    library = build_library(spot=spot)
    # Older libraries have such pairs.
    library.add(encode_cached(spot, ".mkv"), "again", superseded_ids=["spot"])
    [airing] = scan_synthetic_feed(library, 1, spot, 1)
    assert {airing.reference, *airing.alternatives} == {"spot", "again"}
    assert summarize_airings([airing]) == approx_airings((airing.reference, "full", 1, 5, 0))
