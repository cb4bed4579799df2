"""Key frames and smoothing, with a frame's brightness as its score."""

from itertools import pairwise

import numpy as np
import pytest

from vcdstream.concepts.tagger import ConceptTagger


def run_tagger(pattern, times=None):
    """Push a frame per character, 0.5 s apart. Return the intervals and the scored frame count."""
    scored_frames = []
    tagger = ConceptTagger(["sport"], lambda rgb: scored_frames.append(rgb) or rgb[0, 0, :1] / 250)
    intervals = []
    for time, code in zip(times or np.arange(len(pattern)) / 2, pattern, strict=True):
        intervals += tagger.push_frame(
            time, np.full((18, 32, 3), 200 if code == "#" else 20, np.uint8)
        )
    return [interval for interval in intervals + tagger.flush() if interval.ended], len(
        scored_frames
    )


def get_tagged_spans(pattern, times=None):
    return [(interval.start, interval.end) for interval in run_tagger(pattern, times)[0]]


def test_interval_boundaries_are_at_cuts():
    [interval], _ = run_tagger("." * 8 + "#" * 9 + "." * 12)
    assert (interval.start, interval.end, interval.score) == (4, 8.5, pytest.approx(0.8))


def test_short_appearances_are_dropped_and_short_absences_are_bridged():
    assert get_tagged_spans("." * 8 + "#" + "." * 12) == []
    assert get_tagged_spans("#" * 8 + "." * 4 + "#" * 9) == [(0, 10)]
    assert get_tagged_spans("#" * 8 + "." * 10 + "#" * 9) == [(0, 4), (9, 13)]


def test_lost_signal_is_not_tagged():
    assert get_tagged_spans("#" * 10, [0, 1, 2, 3, 4, 60, 61, 62, 63, 64]) == [(0, 4), (60, 64)]


def test_scored_frame_count_is_bounded():
    assert run_tagger("#" * 120)[1] == 12
    assert run_tagger("#." * 60)[1] == 40


@pytest.mark.parametrize("seed", range(20))
def test_intervals_respect_minimum_duration_and_gap(seed):
    rng = np.random.default_rng(seed)
    intervals = get_tagged_spans("".join(code * rng.integers(1, 14) for code in "#." * 15))
    assert intervals and all(end - start >= 2 for start, end in intervals)
    assert all(later[0] - earlier[1] >= 3 for earlier, later in pairwise(intervals))
