import random
from dataclasses import replace

import pytest

from tests.factories import NOON, make_airing
from vcdstream.model.identity import (
    extrapolate_reference_span,
    is_duplicate,
    is_explained_by,
    is_same_airing,
    measure_skew,
)

WITHOUT_CLOCK = {"started_at": None, "ended_at": None}


def make_random_part(rng, at, reference_seconds):
    start = rng.uniform(0, reference_seconds - 1)
    return make_airing(at, (start, rng.uniform(start + 1, reference_seconds)), reference_seconds)


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (make_airing(NOON, (20, 30)), True),
        (make_airing(NOON + 11, (20, 30)), True),
        (make_airing(NOON + 13, (20, 30)), False),
        (make_airing(NOON + 30), False),
        (make_airing(NOON - 20, (20, 30)), True),
        (make_airing(NOON - 20, (20, 23)), False),
        (make_airing(reference="other"), False),
        (make_airing(reference="other", alternatives=("ad",)), True),
        (make_airing(**WITHOUT_CLOCK), False),
    ],
    ids=[
        "later part",
        "skew within 40%",
        "skew above 40%",
        "repeat",
        "same interval with another alignment",
        "short overlap with another alignment",
        "other reference",
        "shared alternative",
        "only one has a clock",
    ],
)
def test_is_same_airing(other, expected):
    first_part = make_airing(NOON, (0, 10))
    assert is_same_airing(first_part, other) == is_same_airing(other, first_part) == expected


@pytest.mark.parametrize(("skew", "expected"), [(19, True), (21, False)])
def test_clock_skew_is_limited_for_a_long_reference(skew, expected):
    first, second = make_airing(NOON, (0, 100), 600), make_airing(NOON + skew, (200, 600), 600)
    assert is_same_airing(first, second) == expected


@pytest.mark.parametrize(("skew", "expected"), [(0.9, True), (1.1, False)])
def test_skew_is_limited_to_one_second_in_a_file(skew, expected):
    first = make_airing(matched=(0, 10), **WITHOUT_CLOCK)
    second = make_airing(matched=(20, 30), **WITHOUT_CLOCK)
    second = replace(second, source_start=120 + skew, source_end=130 + skew)
    assert is_same_airing(first, second) == expected


@pytest.mark.parametrize("seed", range(5))
def test_any_two_parts_of_one_airing_are_the_same_airing(seed):
    rng = random.Random(seed)
    for _ in range(200):
        seconds = rng.uniform(2, 300)
        skew = rng.uniform(-1, 1) * min(19.9, 0.39 * seconds)
        a, b = make_random_part(rng, NOON, seconds), make_random_part(rng, NOON + skew, seconds)
        assert is_same_airing(a, b) and is_same_airing(b, a)
        assert measure_skew(a, b) == pytest.approx(abs(skew), abs=1e-3)
        assert extrapolate_reference_span(a) == pytest.approx((NOON, NOON + seconds), abs=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_no_rule_joins_consecutive_repeats(seed):
    rng = random.Random(seed)
    for _ in range(200):
        seconds = rng.uniform(2, 300)
        first = make_random_part(rng, NOON, seconds)
        repeat = make_random_part(rng, NOON + seconds + rng.uniform(-0.4, 3), seconds)
        for rule in (is_same_airing, is_duplicate, is_explained_by):
            assert not rule(first, repeat) and not rule(repeat, first)


@pytest.mark.parametrize("seed", range(5))
def test_only_a_duplicate_is_explained_by_an_ended_airing_of_its_reference(seed):
    rng = random.Random(seed)
    for _ in range(200):
        new, known = (make_random_part(rng, NOON, 30) for _ in range(2))
        assert is_explained_by(new, new)
        assert is_duplicate(new, known) or not is_explained_by(new, known)


def test_is_duplicate_is_directional():
    part, full = make_airing(matched=(0, 10)), make_airing()
    assert is_duplicate(part, full)
    assert not is_duplicate(full, part)
    assert not is_duplicate(replace(part, reference="other"), full)


@pytest.mark.parametrize(
    ("new", "known", "expected"),
    [
        (make_airing(NOON + 2), make_airing(), True),
        (make_airing(), make_airing(matched=(0, 20)), False),
        (make_airing(), make_airing(matched=(0, 20), event="update"), True),
        (make_airing(matched=(0, 10), reference="other"), make_airing(), True),
        (make_airing(NOON, (0, 10), 10, reference="other"), make_airing(), True),
        (make_airing(reference="other"), make_airing(), False),
        (make_airing(matched=(0, 10), reference="other"), make_airing(matched=(0, 20)), False),
        (make_airing(matched=(0, 10), reference="other", media=("audio",)), make_airing(), False),
    ],
    ids=[
        "imprecise boundaries",
        "extends an ended airing",
        "within an open airing",
        "shared footage",
        "shorter version",
        "full airing of equal length",
        "known is partial",
        "other medium",
    ],
)
def test_is_explained_by(new, known, expected):
    assert is_explained_by(new, known) == expected


def test_rejected_airing_explains_only_its_own_reference():
    part = make_airing(matched=(0, 10))
    assert is_explained_by(part, make_airing(), known_is_rejected=True)
    assert not is_explained_by(part, make_airing(reference="other"), known_is_rejected=True)
