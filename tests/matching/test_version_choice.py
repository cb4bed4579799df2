"""The choice between versions, on synthetic observations."""

import pytest

from vcdstream.matching.version_choice import (
    VersionObservation,
    choose_version,
    is_same_interval,
)
from vcdstream.model.records import Span

BASE = VersionObservation(
    duration_seconds=15,
    has_video=True,
    matched_video_seconds=15,
    matched_audio_seconds=15,
    has_full_coverage=True,
    score=0.9,
)
"""At this duration the margin is 1 s, and the decisive margin 3 s."""
CHOICES = {
    "identical": ({}, 0, 0),
    "video outranks everything": ({"has_video": False, "matched_audio_seconds": 99}, -9, 1),
    "much more video outranks pixels": ({"matched_video_seconds": 11}, -9, 1),
    "pixels outrank slightly more video": ({"matched_video_seconds": 13}, -0.8, -1),
    "one frame's vote is ignored": ({}, 0.4, 0),
    "video outranks audio": ({"matched_video_seconds": 13, "matched_audio_seconds": 20}, 0, 1),
    "video within the margin": ({"matched_video_seconds": 14.2}, 0, 0),
    "audio outranks coverage": ({"matched_audio_seconds": 17, "has_full_coverage": False}, 0, -1),
    "audio within the margin": ({"matched_audio_seconds": 14.2}, 0, 0),
    "coverage outranks score": ({"has_full_coverage": False, "score": 1.2}, 0, 1),
    "score decides last": ({"score": 0.7}, 0, 1),
    "score within the tolerance": ({"score": 0.85}, 0, 0),
}


@pytest.mark.parametrize("case", CHOICES)
def test_choose_version_applies_criteria_in_order_and_is_antisymmetric(case):
    changes, lead_seconds, expected = CHOICES[case]
    other = BASE._replace(**changes)
    assert choose_version(BASE, other, lead_seconds) == expected
    assert choose_version(other, BASE, -lead_seconds) == -expected


@pytest.mark.parametrize(
    ("duration", "difference", "expected"), [(5, 1, 1), (60, 1.8, 0), (60, 2, 1), (3600, 2, 1)]
)
def test_margin_grows_with_duration_up_to_a_minute(duration, difference, expected):
    first = BASE._replace(duration_seconds=duration, matched_video_seconds=duration)
    second = first._replace(matched_video_seconds=duration - difference)
    assert choose_version(first, second, 0) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((0, 30), (0, 30), True),
        ((0, 30), (30, 60), False),
        ((0, 30), (28, 58), False),
        ((0, 30), (27, 57), True),
        ((0, 30), (28.5, 30.5), True),
        ((0, 30), (29, 31), False),
    ],
)
def test_is_same_interval(first, second, expected):
    assert is_same_interval(Span(*first), Span(*second)) is expected
