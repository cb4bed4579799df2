from dataclasses import replace

import numpy as np
import pytest

from vcdstream.matching.audio import state_machine
from vcdstream.matching.audio.extension import apply_row, is_lost
from vcdstream.matching.audio.state_machine import AudioObservation, OverlapAction
from vcdstream.matching.track_state import TrackState
from vcdstream.model.records import Span

SUFFICIENT = AudioObservation(
    span=Span(10, 14),
    evidence=1000,
    score=0.8,
    matched_seconds=4,
    starts_at_first_row=False,
    is_exhausted=False,
    measured_until=14,
)


@pytest.mark.parametrize(
    ("state", "changes", "is_duplicate", "expected"),
    [
        ("TENTATIVE", {}, False, "CONFIRMED"),
        ("TENTATIVE", {"evidence": 320, "score": 0.22, "matched_seconds": 1}, False, "CONFIRMED"),
        ("TENTATIVE", {"evidence": 319}, False, "TENTATIVE"),
        ("TENTATIVE", {"score": 0.21}, False, "TENTATIVE"),
        ("TENTATIVE", {"matched_seconds": 0.9}, False, "TENTATIVE"),
        ("TENTATIVE", {"is_final": True}, False, "ENDED"),
        ("TENTATIVE", {"is_final": True, "evidence": 200}, False, "REJECTED"),
        ("TENTATIVE", {}, True, "REJECTED"),
        ("CONFIRMED", {"score": 0.1}, False, "CONFIRMED"),
        ("CONFIRMED", {}, True, "ENDED"),
        ("CONFIRMED", {"is_exhausted": True, "starts_at_first_row": True}, False, "ENDED"),
        ("CONFIRMED", {"is_exhausted": True, "measured_until": 15.5}, False, "CONFIRMED"),
        ("CONFIRMED", {"is_exhausted": True, "measured_until": 15.6}, False, "ENDED"),
        ("CONFIRMED", {"measured_until": 20}, False, "CONFIRMED"),
        ("ENDED", {}, False, "ENDED"),
        ("REJECTED", {}, False, "REJECTED"),
    ],
)
def test_get_next_state(state, changes, is_duplicate, expected):
    observation = replace(SUFFICIENT, **changes)
    next_state = state_machine.get_next_state(TrackState[state], observation, is_duplicate)
    assert next_state is TrackState[expected]


@pytest.mark.parametrize(
    ("changes", "seconds_at_last_search", "expected"),
    [
        ({}, 0, True),
        ({}, 1.9, True),
        ({}, 2, False),
        ({"is_final": True}, 4, True),
        ({"is_exhausted": True, "measured_until": 16}, 4, True),
        ({"evidence": 200}, 0, False),
    ],
)
def test_repeats_are_searched_on_doubling_and_at_the_end(changes, seconds_at_last_search, expected):
    observation = replace(SUFFICIENT, **changes)
    assert state_machine.should_search_repeats(observation, seconds_at_last_search) is expected


@pytest.mark.parametrize(
    ("challenger_changes", "current_changes", "expected"),
    [
        ({}, {}, False),
        ({"evidence": 1250, "matched_seconds": 2}, {}, True),
        ({"evidence": 800, "matched_seconds": 8}, {}, False),
        ({"evidence": 1200}, {}, False),
        ({"matched_seconds": 4.2}, {}, False),
        ({"matched_seconds": 4.3}, {}, True),
        ({"starts_at_first_row": True, "matched_seconds": 3.8}, {}, True),
        ({"starts_at_first_row": True, "matched_seconds": 3.7}, {}, False),
        ({"matched_seconds": 4.6}, {"starts_at_first_row": True}, False),
    ],
)
def test_is_better_alignment(challenger_changes, current_changes, expected):
    challenger = replace(SUFFICIENT, **challenger_changes)
    current = replace(SUFFICIENT, **current_changes)
    assert state_machine.is_better_alignment(challenger, current) is expected


@pytest.mark.parametrize(
    ("track_gains", "challenger_gains", "expected"),
    [
        ([400, 400, 400, 400], [400, 400, 400, 400], (OverlapAction.KEEP, 14)),
        ([400, 400, 300, 300], [0, 0, 400, 400], (OverlapAction.KEEP, 14)),
        ([400, 400, 400, 0], [0, 0, 0, 40], (OverlapAction.KEEP, 14)),
        ([400, 400, 200, 200], [0, 0, 400, 400], (OverlapAction.TRUNCATE, 12)),
        ([200, 200, 200, 200], [400, 400, 400, 400], (OverlapAction.SEARCH_REPEATS, 14)),
    ],
)
def test_resolve_overlap(track_gains, challenger_gains, expected):
    evidence = np.cumsum([0, *track_gains]), np.cumsum([0, *challenger_gains])
    assert state_machine.resolve_overlap(Span(10, 14), np.arange(10, 15), *evidence) == expected


@pytest.mark.parametrize(
    ("offset_error", "evidence", "expected"),
    [(0.4, 0, True), (-0.4, 0, True), (-0.5, 600, False), (8, 601, True)],
)
def test_is_hypothesis_redundant(offset_error, evidence, expected):
    assert state_machine.is_hypothesis_redundant(offset_error, evidence, 2) is expected


@pytest.mark.parametrize(
    ("credit", "agreement", "reliable_bits", "weight", "expected"),
    [
        pytest.param(70.0, 16, 16, 1.0, (80, 0, True), id="reaches the cap"),
        pytest.param(40.0, 16, 16, 1.0, (54, 6, False), id="recovering"),
        pytest.param(80.0, 0, 16, 1.0, (78, 6, False), id="chance agreement"),
        pytest.param(5.0, -16, 16, 1.0, (0, 6, False), id="credit is not negative"),
        pytest.param(80.0, 0, 0, 0.0, (80, 5, False), id="silence on both sides"),
    ],
)
def test_apply_row(credit, agreement, reliable_bits, weight, expected):
    assert apply_row(credit, 5.0, agreement, reliable_bits, weight, 80.0) == expected


@pytest.mark.parametrize(
    ("credit", "mismatched_rows", "expected"),
    [(0.0, 47.0, False), (19.0, 48.0, True), (20.0, 94.0, False), (79.0, 95.0, True)],
)
def test_is_lost(credit, mismatched_rows, expected):
    assert is_lost(credit, mismatched_rows, 20.0, 47.0) is expected
