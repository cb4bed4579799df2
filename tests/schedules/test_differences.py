"""An airing that differs from its reference says where, and a faithful one says that it is."""

import pytest

from tests.footage import encode_cached
from tests.schedules.schedule import build_library, draw_text, scan_synthetic_feed
from vcdstream.media.synthetic import concatenate_clips, generate_black_clip, generate_clip
from vcdstream.util.errors import LibraryError

SCENE = generate_clip(131, 7)


def add_price(clip, price, start=2.0, end=4.0):
    priced = clip.cut_interval(start, end).map_frames(
        lambda rgb: draw_text(rgb, price, 0.3, 0.7, 0.55)
    )
    return concatenate_clips(
        clip.cut_interval(0, start), priced, clip.cut_interval(end, clip.seconds)
    )


ADVERT, OLD_PRICE = add_price(SCENE, "NOW 49.99"), add_price(SCENE, "NOW 79.99")


@pytest.fixture(scope="module")
def library():
    return build_library(advert=ADVERT)


def add_logo(clip):
    return clip.map_frames(lambda rgb: draw_text(rgb, "FIVE", 0.82, 0.14, 0.6))


def test_another_price_is_a_difference_and_a_logo_is_not(library):
    faithful, altered = scan_synthetic_feed(library, add_logo(concatenate_clips(ADVERT, OLD_PRICE)))
    assert (faithful.extent, faithful.differences) == ("full", ())
    assert faithful.audio_offset_seconds == pytest.approx(0, abs=0.06)
    [difference] = altered.differences
    assert (altered.extent, difference.medium, difference.kind) == ("full", "video", "changed")
    assert difference.reference_span == pytest.approx((2, 4), abs=0.5)
    (left, top), _, (right, bottom), _ = difference.region
    assert 0.3 < left < right < 0.6 and 0.55 < top < bottom < 0.8


def test_shot_that_is_black_is_missing(library):
    black = generate_black_clip(2).replace_audio(ADVERT.cut_interval(3, 5))
    [airing] = scan_synthetic_feed(
        library, ADVERT.cut_interval(0, 3), black, ADVERT.cut_interval(5, 7)
    )
    [difference] = airing.differences
    assert (difference.medium, difference.kind) == ("video", "missing")
    assert difference.reference_span == pytest.approx((3, 5), abs=0.5)


@pytest.mark.parametrize(
    ("seconds", "size", "interval"),
    [(7, (1040, 586), (2.4, 3.8)), (33, (320, 180), (0.6, 2.6))],
    ids=["between the key frames that are searched", "older than the packet buffer at the end"],
)
def test_changed_price_is_found(seconds, size, interval):
    scene = generate_clip(132, seconds, size)
    options = {"fps": 5, "keyframe_interval_seconds": 2.0, "audio": None}
    library = build_library()
    library.add(encode_cached(add_price(scene, "NOW 49.99", *interval), **options), "advert")
    [airing] = scan_synthetic_feed(library, add_price(scene, "NOW 79.99", *interval), **options)
    [difference] = airing.differences
    assert difference.reference_span == pytest.approx(interval, abs=0.6)


def test_another_price_is_no_duplicate_but_another_encoding_is():
    library = build_library(advert=ADVERT, old=OLD_PRICE)
    with pytest.raises(LibraryError, match="advert"):
        library.add(encode_cached(ADVERT, ".mkv", options={"crf": "28"}), "again")
    [airing] = scan_synthetic_feed(library, OLD_PRICE)
    assert (airing.reference, airing.alternatives, airing.differences) == ("old", (), ())


def test_excluded_interval_is_neither_compared_nor_required():
    library = build_library(advert=ADVERT)
    library.set_excluded_spans("advert", [(1.8, 4.2), (5, 7)])
    [airing] = scan_synthetic_feed(library, OLD_PRICE.cut_interval(0, 5))
    assert (airing.extent, airing.differences) == ("full", ())
