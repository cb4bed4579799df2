"""The decisions of video tracking, on synthetic observations."""

import numpy as np
import pytest

from vcdstream.matching.track_state import TrackState
from vcdstream.matching.tracks import TimeAlignment
from vcdstream.matching.video.observations import (
    BlockObservation,
    KeyframeObservation,
    TrackObservation,
)
from vcdstream.matching.video.state_machine import (
    BoundaryState,
    MeasurementRequest,
    VideoStateMachine,
    classify_frames,
    is_keyframe_conclusive,
)

ANCHOR_TIME, FRAME_SECONDS, BLOCK_FRAMES = 100.0, 0.125, 4
ALIGNMENT = TimeAlignment(ANCHOR_TIME, 10.0)
COPY = {
    "weighted_agreement": 36.0,
    "reference_texture": 40.0,
    "textured_cell_counts": 48,
    "unoccluded_similarity": 0.8,
    "eligible": True,
    "expected_motion": 0.8,
    "observed_motion": 0.76,
    "frozen": False,
}
OTHER_VIDEO = COPY | {"weighted_agreement": 1.0, "unoccluded_similarity": 0.08}
FRAME_TYPES = {
    "c": COPY,
    "f": COPY | {"observed_motion": 0.56},  # a faint copy: score 0.7
    "l": COPY | {"expected_motion": 0.12, "observed_motion": 0.12},  # little motion
    "s": COPY | {"expected_motion": 0.0, "observed_motion": 0.0},  # static
    "m": COPY | {"observed_motion": 0.24},  # the same scene with other motion: score 0.3
    "v": COPY | {"observed_motion": 0.0},  # the same scene with unrelated motion
    "z": COPY | {"frozen": True},
    "x": OTHER_VIDEO,
    "b": OTHER_VIDEO | {"textured_cell_counts": 0},  # black
}
"""One character for each frame of a pattern. Eight frames are one second."""
FULL_SCREEN = TrackObservation(ALIGNMENT, 1.0, 48, 0, 1.0, awaits_still_match=False)


def build_block(times, frames, alignment=ALIGNMENT):
    """Return a block whose first frame is context."""
    return BlockObservation(
        times=np.array(times),
        context_count=1,
        lagged_indices=np.arange(-1, len(times) - 1).clip(0),
        time_alignment=alignment,
        matching_cell_count=48,
        **{name: np.array([frame[name] for frame in frames]) for name in COPY},
    )


def observe_pattern(boundary, pattern, interval=FRAME_SECONDS, previous="c", alignment=ALIGNMENT):
    times = boundary.last_frame_time + interval * np.arange(len(pattern) + 1)
    frames = [FRAME_TYPES[code] for code in previous + pattern]
    return boundary.observe_block(build_block(times, frames, alignment))


def run_machine(pattern, reference_seconds=30.0, **observation_changes):
    """Return the machine after `pattern`, and the distinct states that it went through."""
    machine = VideoStateMachine(ANCHOR_TIME, ALIGNMENT, reference_seconds)
    states = [machine.state]
    for start in range(0, len(pattern), BLOCK_FRAMES):
        block = pattern[start : start + BLOCK_FRAMES]
        observe_pattern(machine.forward, block, previous=("c" + pattern)[start])
        if machine.update_state(FULL_SCREEN._replace(**observation_changes)) is not states[-1]:
            states.append(machine.state)
    return machine, " ".join(state.name for state in states)


TRANSITIONS = {
    "copy shorter than 1 s": ("c" * 7, "TENTATIVE"),
    "copy of 1.5 s": ("c" * 12, "TENTATIVE CONFIRMED"),
    "faint copy of 2 s": ("f" * 16, "TENTATIVE"),
    "faint copy of 3 s": ("f" * 24, "TENTATIVE CONFIRMED"),
    "static video": ("s" * 80, "TENTATIVE"),
    "same scene with other motion": ("m" * 12, "TENTATIVE REJECTED"),
    "same scene with unrelated motion": ("v" * 12, "TENTATIVE REJECTED"),
    "other video before confirmation": ("cccc" + "x" * 12, "TENTATIVE REJECTED"),
    "other video for 1 s": ("c" * 12 + "x" * 8 + "cccc", "TENTATIVE CONFIRMED LOST CONFIRMED"),
    "other video for 1.5 s": ("c" * 12 + "x" * 12 + "cccc", "TENTATIVE CONFIRMED LOST ENDED"),
    "black for 3.5 s": ("c" * 12 + "b" * 28 + "cccc", "TENTATIVE CONFIRMED LOST CONFIRMED"),
    "black for 4.5 s": ("c" * 12 + "b" * 36 + "cccc", "TENTATIVE CONFIRMED LOST ENDED"),
    "freeze for 3.5 s": ("c" * 12 + "z" * 28 + "cccc", "TENTATIVE CONFIRMED LOST CONFIRMED"),
    "freeze for 4.5 s": ("c" * 12 + "z" * 36, "TENTATIVE CONFIRMED LOST ENDED"),
    "unrelated motion after confirmation": ("c" * 12 + "v" * 12, "TENTATIVE CONFIRMED LOST ENDED"),
    "low score after confirmation": ("c" * 12 + "m" * 200, "TENTATIVE CONFIRMED ENDED"),
}


@pytest.mark.parametrize("case", TRANSITIONS)
def test_state_transitions(case):
    pattern, expected = TRANSITIONS[case]
    assert run_machine(pattern)[1] == expected


@pytest.mark.parametrize(
    ("pattern", "changes", "expected"),
    [
        ("c" * 16, {"visible_share": 0.3}, True),
        ("c" * 16, {"visible_share": 0.2}, False),
        ("c" * 16, {"awaits_still_match": True}, False),
        ("f" * 24, {"time_alignment": TimeAlignment(ANCHOR_TIME, 10.0, 25 / 24)}, True),
        ("f" * 24, {"time_alignment": TimeAlignment(ANCHOR_TIME, 10.0, 1.1)}, False),
        ("f" * 48, {"time_alignment": TimeAlignment(ANCHOR_TIME, 10.0, 1.1)}, True),
        ("c" * 8, {"time_alignment": TimeAlignment(ANCHOR_TIME, 10.0, 1.1)}, True),
        ("l" * 24, {}, False),
        ("l" * 28, {}, True),
        ("l" * 28, {"matching_cell_count": 15}, False),
    ],
)
def test_confirmation_conditions(pattern, changes, expected):
    assert run_machine(pattern, **changes)[0].state.is_confirmed is expected


@pytest.mark.parametrize(
    ("pattern", "expected_end", "expected_matched_seconds"),
    [
        ("c" * 16, 2.0, 2.0),
        # Midway to the first mismatch, plus half of a proxy frame.
        ("c" * 16 + "x" * 12, 2.0825, 2.0),
        # One matching frame in state LOST may be chance.
        ("c" * 16 + "xxxxcxxx", 2.0825, 2.0),
        ("c" * 16 + "xxxxcccc", 3.0, 2.55),
    ],
)
def test_end_boundary(pattern, expected_end, expected_matched_seconds):
    machine, _ = run_machine(pattern)
    assert machine.span == pytest.approx((ANCHOR_TIME, ANCHOR_TIME + expected_end))
    assert machine.reference_span == pytest.approx((10, 10 + expected_end))
    assert machine.statistics.matched_seconds == pytest.approx(expected_matched_seconds)


def test_track_ends_exactly_at_the_reference_end():
    machine, states = run_machine("c" * 24, reference_seconds=12.3)
    assert states == "TENTATIVE CONFIRMED ENDED"
    assert machine.span.end == pytest.approx(ANCHOR_TIME + 2.3)


@pytest.mark.parametrize(
    ("pattern", "expected_start", "expected_state"),
    [
        ("c" * 8, -1.0, BoundaryState.MATCHING),
        ("c" * 8 + "x" * 4, -1.0425, BoundaryState.LOST),
        ("c" * 8 + "x" * 12, -1.0425, BoundaryState.ENDED),
        ("c" * 88, -10.0, BoundaryState.ENDED),
    ],
)
def test_start_boundary(pattern, expected_start, expected_state):
    machine, _ = run_machine("")
    observe_pattern(machine.backward, pattern, -FRAME_SECONDS)
    assert machine.span.start == pytest.approx(ANCHOR_TIME + expected_start)
    assert machine.backward.state is expected_state
    assert machine.needs_earlier_frames is (expected_state is not BoundaryState.ENDED)


def test_refuted_track_needs_no_earlier_frames():
    assert not run_machine("m" * 12)[0].needs_earlier_frames


@pytest.mark.parametrize(("interval", "expected_end"), [(2.0, 2.0), (3.0, 0.52)])
def test_matching_frame_bridges_only_a_keyframe_interval(interval, expected_end):
    machine, _ = run_machine("")
    observe_pattern(machine.forward, "c", interval)
    assert machine.span.end == pytest.approx(ANCHOR_TIME + expected_end)


@pytest.mark.parametrize(("local_offset", "expected_end"), [(0.3, 11.0), (0.8, 11.8)])
def test_reference_span_uses_the_local_fit_only_far_from_the_global_fit(local_offset, expected_end):
    machine, _ = run_machine("")
    local_fit = TimeAlignment(ANCHOR_TIME, 10 + local_offset)
    observe_pattern(machine.forward, "c" * 8, alignment=local_fit)
    assert machine.reference_span.end == pytest.approx(expected_end)


@pytest.mark.parametrize(("pattern", "expected"), [("cxcc", [1, 3, 4]), ("vvvv", [])])
def test_observe_block_returns_the_new_matching_frames(pattern, expected):
    assert observe_pattern(run_machine("")[0].forward, pattern).tolist() == expected


@pytest.mark.parametrize(
    ("pattern", "expected"), [("c" * 12 + "v" * 12, False), ("c" * 12 + "m" * 80, True)]
)
def test_only_accepted_blocks_degrade_a_confirmed_score(pattern, expected):
    assert run_machine(pattern)[0].is_score_degraded is expected


@pytest.mark.parametrize(
    ("frame", "expected_match", "expected_blank"),
    [
        (COPY, True, False),
        (OTHER_VIDEO, False, False),
        (COPY | {"unoccluded_similarity": 0.1}, True, False),
        (COPY | {"weighted_agreement": 1.0}, True, False),
        (COPY | {"eligible": False}, False, False),
        (FRAME_TYPES["b"], False, True),
        (FRAME_TYPES["b"] | {"reference_texture": 5.0}, True, True),
    ],
)
def test_classify_frames(frame, expected_match, expected_blank):
    [matches], [blank] = classify_frames(build_block([0.0], [frame]))
    assert (matches, blank) == (expected_match, expected_blank)


@pytest.mark.parametrize(
    ("similarity", "expected_motion", "observed_motion", "expected"),
    [(0.9, 0.8, 0.7, True), (0.5, 0.8, 0.7, False), (0.9, 0.8, 0.4, False), (0.9, 0.02, 0, True)],
)
def test_is_keyframe_conclusive(similarity, expected_motion, observed_motion, expected):
    keyframe = KeyframeObservation(similarity, expected_motion, observed_motion)
    assert is_keyframe_conclusive(keyframe) is expected


@pytest.mark.parametrize(
    ("pattern", "final", "expected"),
    [
        ("cccc", False, MeasurementRequest.ALL_FRAMES),
        ("c" * 12, False, MeasurementRequest.KEYFRAMES),
        ("c" * 12, True, MeasurementRequest.ALL_FRAMES),
        ("f" * 24, False, MeasurementRequest.ALL_FRAMES),
        ("c" * 12 + "xxxx", False, MeasurementRequest.ALL_FRAMES),
        ("c" * 12 + "x" * 12, False, MeasurementRequest.NONE),
    ],
)
def test_select_measurement(pattern, final, expected):
    assert run_machine(pattern)[0].select_measurement(final) is expected


@pytest.mark.parametrize(
    ("reference_seconds", "now", "expected"), [(30, 104, True), (30, 105, False), (13, 104, False)]
)
def test_can_await_keyframe(reference_seconds, now, expected):
    assert run_machine("c" * 16, reference_seconds)[0].can_await_keyframe(now) is expected


@pytest.mark.parametrize(
    ("pattern", "now", "final", "expected"),
    [
        ("c" * 16, 107.0, False, TrackState.CONFIRMED),
        ("c" * 16, 107.5, False, TrackState.ENDED),
        ("c" * 16, 102.0, True, TrackState.ENDED),
        ("s" * 16, 107.5, False, TrackState.REJECTED),
    ],
)
def test_track_stops_when_frames_stop(pattern, now, final, expected):
    machine, _ = run_machine(pattern)
    assert machine.observe_time(now, final) is expected
    assert machine.update_state(FULL_SCREEN) is expected


@pytest.mark.parametrize(
    ("pattern", "changes", "expected"),
    [
        ("c" * 12, {}, True),
        ("cccc", {}, False),
        ("c" * 12 + "xxxx", {}, False),
        ("c" * 12, {"screen_share": 0.5}, False),
        ("c" * 12, {"occluded_cell_count": 3}, False),
    ],
)
def test_fills_frame(pattern, changes, expected):
    assert run_machine(pattern, **changes)[0].fills_frame is expected


@pytest.mark.parametrize(
    ("pattern", "time", "offset_error", "expected"),
    [
        ("c" * 16, 101.0, 0, True),
        ("c" * 16, 99.5, 0, False),
        ("c" * 16, 102.25, 0, True),
        ("c" * 16 + "xxxx", 102.25, 0, False),
        ("c" * 16, 101.0, 5, True),
        ("f" * 24, 101.0, 1, True),
        ("f" * 24, 101.0, 5, False),
        ("f" * 16, 101.0, 0, True),
        ("f" * 16, 101.75, 0, False),
        ("s" * 16, 101.0, 0, False),
    ],
)
def test_covers_hypothesis(pattern, time, offset_error, expected):
    reference_time = ALIGNMENT.to_reference(time) + offset_error
    assert run_machine(pattern)[0].covers_hypothesis(time, reference_time) is expected


@pytest.mark.parametrize(
    ("pattern", "block_times", "time", "expected"),
    [
        ("", [0, 0.25], 0.5, True),
        ("", [0, 0.5], 0.75, False),
        ("", [0], 2, False),
        ("c" * 16, [0], 2, True),
        ("c" * 16, [0, 2, 4, 6, 8, 10], 12, False),
        ("c" * 16 + "xxxx", [0], 2, False),
    ],
)
def test_can_extend_block(pattern, block_times, time, expected):
    assert run_machine(pattern)[0].forward.can_extend_block(block_times, time) is expected
