import random

import pytest

from vcdstream.model.extent import classify_extent, is_end_card, is_full_coverage
from vcdstream.model.records import Span


@pytest.mark.parametrize(
    ("is_complete", "is_unreliable", "is_ambiguous", "expected"),
    [
        (True, False, False, "full"),
        (True, False, True, "full"),
        (True, True, False, "fragment"),
        (False, False, False, "partial"),
        (False, False, True, "fragment"),
        (False, True, False, "fragment"),
    ],
)
def test_classify_extent(is_complete, is_unreliable, is_ambiguous, expected):
    assert expected == classify_extent(
        is_complete=is_complete, is_unreliable=is_unreliable, is_ambiguous=is_ambiguous
    )


@pytest.mark.parametrize(("seconds", "max_missing"), [(2, 0.3), (10, 0.6), (30, 0.6), (600, 12)])
def test_full_coverage_tolerance_depends_on_duration(seconds, max_missing):
    assert is_full_coverage(seconds - max_missing + 0.01, seconds)
    assert not is_full_coverage(seconds - max_missing - 0.01, seconds)


@pytest.mark.parametrize("seed", range(3))
def test_full_coverage_always_lies_between_85_and_98_percent(seed):
    rng = random.Random(seed)
    for _ in range(500):
        seconds = 1.5 * 10 ** rng.uniform(0, 4)
        assert is_full_coverage(rng.uniform(0.981, 1) * seconds, seconds)
        assert not is_full_coverage(rng.uniform(0, 0.849) * seconds, seconds)


@pytest.mark.parametrize(
    ("matched", "content_seconds", "expected"),
    [
        (Span(23, 30), 30, True),
        (Span(21, 30), 30, False),
        (Span(23, 28), 30, False),
        (Span(6, 10), 10, True),
        (Span(4, 10), 10, False),
    ],
)
def test_is_end_card(matched, content_seconds, expected):
    assert is_end_card(matched, Span(0, content_seconds)) == expected
