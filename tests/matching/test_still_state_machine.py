"""The decisions on stills, on synthetic observations."""

import pytest

from vcdstream.matching.track_state import TrackState
from vcdstream.matching.video.observations import StillFrameObservation, StillObservation
from vcdstream.matching.video.still_state_machine import (
    StillResult,
    StillStateMachine,
    classify_still,
)
from vcdstream.model.records import Span

STILL = Span(10.0, 14.0)
FRAME_SECONDS = 0.25


def build_frames(pattern, start):
    """Return a frame for each character: `#` matches and `.` does not."""
    return [
        StillFrameObservation(start + index * FRAME_SECONDS, code == "#")
        for index, code in enumerate(pattern)
    ]


def run_machine(pattern):
    """Observe the frames after an anchor at time 0, one at a time."""
    machine = StillStateMachine(STILL, 0.0)
    for frame in build_frames(pattern, FRAME_SECONDS):
        machine.observe_later_frames([frame], frame.time, final=False)
    return machine


@pytest.mark.parametrize(
    ("edge_cells", "matching_cells", "differing_cells", "median_agreement", "expected"),
    [
        (100, 100, 0, 0.95, StillResult.MATCH),
        (100, 60, 1, 0.7, StillResult.MATCH),
        (100, 98, 2, 0.95, StillResult.MISMATCH),
        (100, 98, 2, 0.8, StillResult.INCONCLUSIVE),
        (100, 59, 0, 0.95, StillResult.INCONCLUSIVE),
        (8, 8, 0, 0.95, StillResult.MATCH),
        (7, 7, 0, 0.95, StillResult.INCONCLUSIVE),
        (0, 0, 0, 0.0, StillResult.INCONCLUSIVE),
    ],
)
def test_classify_still(edge_cells, matching_cells, differing_cells, median_agreement, expected):
    observation = StillObservation(edge_cells, matching_cells, differing_cells, median_agreement)
    assert classify_still(observation) is expected


@pytest.mark.parametrize(
    ("pattern", "expected_state", "expected_end"),
    [
        ("##", TrackState.TENTATIVE, 0.55),
        ("####", TrackState.CONFIRMED, 1.05),
        ("##......", TrackState.REJECTED, 0.55),
        ("####....", TrackState.LOST, 1.05),
        ("####....#", TrackState.CONFIRMED, 2.3),
        ("####......#", TrackState.ENDED, 1.05),
    ],
)
def test_state_transitions(pattern, expected_state, expected_end):
    machine = run_machine(pattern)
    assert machine.state is expected_state
    assert machine.span == pytest.approx((0, expected_end))


@pytest.mark.parametrize(
    ("now", "final", "expected"),
    [(5, False, TrackState.CONFIRMED), (6, False, TrackState.ENDED), (1, True, TrackState.ENDED)],
)
def test_track_stops_when_frames_stop(now, final, expected):
    assert run_machine("####").observe_later_frames([], now, final) is expected


@pytest.mark.parametrize(
    ("pattern", "expected_start", "needs_earlier_frames"),
    [
        ("########", -2, True),
        ("....####", -1, True),
        ("#...####", -2, True),
        ("......##", -0.5, False),
        ("........", 0, False),
    ],
)
def test_start_boundary(pattern, expected_start, needs_earlier_frames):
    machine = StillStateMachine(STILL, 0.0)
    machine.observe_earlier_frames(build_frames(pattern, -2.0))
    assert machine.span.start == expected_start
    assert machine.needs_earlier_frames is needs_earlier_frames


@pytest.mark.parametrize(
    ("frame_count", "expected_end", "expected_matched_seconds"),
    [(8, 12.05, 2.05), (15, 14, 3.8), (40, 14, 4)],
)
def test_reference_span_follows_the_time_on_screen(
    frame_count, expected_end, expected_matched_seconds
):
    machine = run_machine("#" * frame_count)
    assert machine.reference_span == pytest.approx((10, expected_end))
    assert machine.matched_seconds == pytest.approx(expected_matched_seconds)
