"""Scores detections against ground truth, with TRECVID's measures."""

from vcdstream.evaluation.assignment import EvaluationResult, judge
from vcdstream.evaluation.det import render_det_plot
from vcdstream.evaluation.measures import DEFAULT_BETAS, TOTAL_ROW, compute_measures, summary
from vcdstream.evaluation.readers import read_detections, read_times, read_truth
from vcdstream.evaluation.segments import EvaluationSegment

__all__ = [
    "DEFAULT_BETAS",
    "TOTAL_ROW",
    "EvaluationResult",
    "EvaluationSegment",
    "compute_measures",
    "judge",
    "read_detections",
    "read_times",
    "read_truth",
    "render_det_plot",
    "summary",
]
