"""Tests the measures against hand-computed examples and a brute-force definition."""

from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vcdstream.evaluation import TOTAL_ROW, EvaluationSegment, judge, render_det_plot, summary
from vcdstream.model.records import Span
from vcdstream.util.errors import VcdstreamError


def make_copy(source, start, reference, **fields):
    return EvaluationSegment(source, Span(start, start + 10), reference, Span(0, 10), **fields)


def make_detection(source, start, end, reference, score, reference_start=0):
    return EvaluationSegment(
        source,
        Span(start, end),
        reference,
        Span(reference_start, reference_start + end - start),
        score,
    )


TRUTH = [
    EvaluationSegment("a", Span(0, 36000), work="news"),
    *(make_copy("a", 100 * n, f"ad{n}") for n in (1, 2, 3, 4)),
    EvaluationSegment("b", Span(0, 7200)),
    make_copy("b", 100, "ad1"),
]
DETECTIONS = [
    make_detection("a", 100, 110, "ad1", 0.9),  # F1 = 1
    make_detection("a", 205, 210, "ad2", 0.8),  # precision 1, recall 1/2: F1 = 2/3
    make_detection("a", 500, 510, "ad3", 0.7),  # false
    make_detection("a", 298, 308, "ad3", 0.6),  # precision 4/5, recall 4/5: F1 = 4/5
    make_detection(
        "a", 400, 410, "ad4", 0.5, reference_start=20
    ),  # false: another part of the reference
    make_detection("a", 101, 105, "ad1", 0.4),  # repeated
    make_detection("a", 900, 905, "news--0032", 0.3),  # look-alike
    make_detection("b", 100, 110, "ad1", 0.65),
]


def test_summary_matches_worked_example():
    assert summary(judge(TRUTH, DETECTIONS, {"a": 12.5}))["a"] == {
        "copies": 4,
        "found": 0.75,
        "clean": 0.5,
        "false": 2,
        "lookalike": 1,
        "repeated": 1,
        "f1": 0.822,  # (1 + 2/3 + 4/5) / 3
        "edge": 1.0,  # the median of 0, 0, 5, 0, 2, 2
        "hours": 10,
        "processing_seconds": 12.5,
        "ndcr_balanced": 0.65,  # 1/4 + 2 * 2/10
        "optimal_ndcr_balanced": 0.45,  # 1/4 + 2 * 1/10, from 0.6 up
        "optimal_f1_balanced": 0.822,
        "optimal_threshold_balanced": 0.6,
        "ndcr_nofa": 400.25,  # 1/4 + 2000 * 2/10
        "optimal_ndcr_nofa": 0.5,  # 2/4, from 0.8 up
        "optimal_f1_nofa": 0.833,  # (1 + 2/3) / 2
        "optimal_threshold_nofa": 0.8,
    }


def test_total_row_has_pooled_and_mean_optimal_ndcr():
    rows = summary(judge(TRUTH, DETECTIONS))
    assert list(rows) == ["a", "b", TOTAL_ROW]
    assert (rows["b"]["optimal_ndcr_nofa"], rows["b"]["clean"]) == (0, 0)
    assert rows[TOTAL_ROW]["optimal_ndcr_nofa"] == 0.6 == 1 - rows[TOTAL_ROW]["clean"]
    assert rows[TOTAL_ROW]["mean_optimal_ndcr_nofa"] == 0.25
    assert rows[TOTAL_ROW]["ndcr_balanced"] == 0.533  # 1/5 + 2 * 2/12


def test_strict_summary_counts_unassigned_detections_with_custom_beta():
    row = summary(judge(TRUTH, DETECTIONS), {"mine": 10}, strict=True)["a"]
    assert row["ndcr_mine"] == 4.25  # 1/4 + 10 * 4/10


def test_ndcr_is_one_without_detections():
    row = summary(judge(TRUTH, []))[TOTAL_ROW]
    assert (row["ndcr_nofa"], row["optimal_ndcr_balanced"], row["f1"]) == (1, 1, 0)
    assert row["optimal_threshold_nofa"] is None


def test_source_without_copies_contributes_hours_and_false_alarms():
    rows = summary(
        judge([EvaluationSegment("c", Span(0, 1800))], [make_detection("c", 5, 9, "ad1", 0.5)])
    )
    assert list(rows) == [TOTAL_ROW]
    assert (
        rows[TOTAL_ROW]["found"],
        rows[TOTAL_ROW]["false"],
        rows[TOTAL_ROW]["ndcr_balanced"],
    ) == (None, 1, 4)


def test_copies_in_one_source_can_differ_in_transformation():
    truth = [
        make_copy("a", 0, "x", transformation="inset"),
        make_copy("a", 20, "x", transformation="crop"),
    ]
    rows = summary(
        judge(truth, [make_detection("a", 20, 30, "x", 1), make_detection("a", 12, 15, "y", 0.5)])
    )
    assert [(rows[name]["found"], rows[name]["false"]) for name in rows] == [
        (0, 1),
        (1, 1),
        (0.5, 1),
    ]


def test_summary_rejects_transformation_named_like_total_row():
    with pytest.raises(VcdstreamError, match="reserved for the total row"):
        summary(judge([make_copy(TOTAL_ROW, 0, "x")], []))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 7), st.sampled_from("xy"), st.integers(1, 5)), max_size=14),
    st.sampled_from([0.1, 2, 2000]),
    st.booleans(),
)
def test_optimal_ndcr_is_minimum_over_all_thresholds(candidates, beta, strict):
    """Slots 0 to 4 hold a copy of x, in 20 hours of feed."""
    truth = [
        EvaluationSegment("a", Span(0, 72000)),
        *(make_copy("a", 20 * slot, "x") for slot in range(5)),
    ]
    costs = []
    for threshold in range(1, 7):
        kept = [(slot, name) for slot, name, score in candidates if score >= threshold]
        correct_slots = [slot for slot, name in kept if slot < 5 and name == "x"]
        false_alarm_count = len(kept) - len(set(correct_slots) if strict else correct_slots)
        costs.append((5 - len(set(correct_slots))) / 5 + beta * false_alarm_count / 20)
    detections = [
        make_detection("a", 20 * slot, 20 * slot + 10, name, score)
        for slot, name, score in candidates
    ]
    row = summary(judge(truth, detections), {"p": beta}, strict)[TOTAL_ROW]
    assert row["ndcr_p"] == pytest.approx(costs[0], abs=1e-3)
    assert row["optimal_ndcr_p"] == pytest.approx(min(costs), abs=1e-3)


def test_det_plot_has_one_curve_per_row_and_escapes_names():
    truth = [*TRUTH, make_copy("<script>&", 0, "x")]
    svg = ElementTree.fromstring(render_det_plot(judge(truth, DETECTIONS)))
    lines = [line.get("points").split() for line in svg.findall("{*}polyline")]
    assert "<script>&" in [text.text for text in svg.findall("{*}text")]
    assert len(lines) == 4
    # From 100% missed to 50% at a false alarm rate of 0, then to 0.1 false alarms per hour.
    assert lines[0][:4] == ["64.0,20.0", "64.0,120.0", "64.0,220.0", "349.0,220.0"]
