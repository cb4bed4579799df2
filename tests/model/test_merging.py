import random
from dataclasses import replace

import pytest

from tests.factories import NOON, make_airing
from vcdstream.model.identity import is_same_airing
from vcdstream.model.merging import merge_airings
from vcdstream.model.records import Difference


@pytest.mark.parametrize(
    ("parts", "expected_coverage", "expected_extent"),
    [
        ([(0, 12), (13, 30)], 0.967, "full"),
        ([(0, 12), (17, 30)], 0.833, "full"),
        ([(0, 12), (19, 30)], 0.767, "partial"),
        ([(2, 12), (12, 30)], 0.933, "partial"),
        ([(0, 29), (5, 10)], 0.967, "full"),
    ],
)
def test_merged_coverage_and_extent(parts, expected_coverage, expected_extent):
    merged = merge_airings([make_airing(matched=part) for part in parts])
    assert merged.coverage == pytest.approx(expected_coverage, abs=1e-3)
    assert merged.extent == expected_extent


def test_fragments_do_not_add_up_to_a_full_airing():
    parts = [make_airing(matched=part, extent="fragment") for part in ((0, 15), (15, 30))]
    assert merge_airings(parts).extent == "fragment"


def test_unambiguous_record_names_the_reference():
    ambiguous = make_airing(matched=(0, 20), reference="v1", alternatives=("v2",), media=("audio",))
    merged = merge_airings([ambiguous, make_airing(matched=(20, 30), reference="v2")])
    assert (merged.reference, merged.alternatives, merged.extent) == ("v2", (), "full")
    assert merged.media == ("video", "audio")


@pytest.mark.parametrize("seed", range(5))
def test_merge_spans_all_parts_and_ignores_order_and_repeats(seed):
    rng = random.Random(seed)
    for _ in range(100):
        intervals = [sorted(rng.sample(range(61), 2)) for _ in range(rng.randint(2, 5))]
        parts = [make_airing(NOON, interval, 60, id="a") for interval in intervals]
        merged = merge_airings(parts)
        seconds = {second for interval in intervals for second in range(*interval)}
        start, end = min(seconds), max(seconds) + 1
        assert merged.reference_span == (start, end)
        assert merged.source_span == (100 + start, 100 + end)
        assert merged.started_at.timestamp() == NOON + start
        assert merged.ended_at.timestamp() == NOON + end
        assert merged.coverage == pytest.approx(len(seconds) / 60, abs=1e-3)
        assert all(is_same_airing(merged, part) for part in parts)
        reordered = merge_airings(rng.sample(parts * 2, 2 * len(parts)))
        assert reordered == replace(merged, coverage=pytest.approx(merged.coverage, abs=1e-3))


PRICE_CHANGE = Difference("video", "changed", 20, 24)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((), (), ()),
        ((), None, None),
        (None, (PRICE_CHANGE,), (PRICE_CHANGE,)),
        ((replace(PRICE_CHANGE, reference_end=22),), (PRICE_CHANGE,), (PRICE_CHANGE,)),
    ],
)
def test_merged_airing_has_no_differences_only_if_all_of_it_was_compared(first, second, expected):
    parts = [
        make_airing(matched=(0, 22), differences=first),
        make_airing(matched=(20, 30), differences=second),
    ]
    assert merge_airings(parts).differences == merge_airings(parts[::-1]).differences == expected


def test_measurements_are_merged_from_the_records_that_have_them():
    merged = merge_airings(
        [
            make_airing(),
            make_airing(matched=(0, 10), loudness_lufs=-20, audio_offset_seconds=0.5),
            make_airing(matched=(10, 20), loudness_lufs=-60),
        ]
    )
    assert (merged.loudness_lufs, merged.audio_offset_seconds) == (-23.0, 0.5)
