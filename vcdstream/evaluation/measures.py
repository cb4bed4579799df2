"""The measures of a result. NDCR is the miss probability plus beta times false alarms per hour."""

from collections import Counter
from collections.abc import Mapping
from math import inf
from statistics import mean, median
from typing import NamedTuple

from vcdstream.evaluation.assignment import EvaluationResult
from vcdstream.util.errors import VcdstreamError

DEFAULT_BETAS = {"balanced": 2.0, "nofa": 2000.0}
TOTAL_ROW = "all"

EvaluationMeasures = dict[str, float | None]


class DetPoint(NamedTuple):
    """The error rates when detections that score below `threshold` are discarded."""

    threshold: float
    miss_probability: float
    false_alarms_per_hour: float

    def compute_ndcr(self, beta: float) -> float:
        return self.miss_probability + beta * self.false_alarms_per_hour


def compute_det_curve(result: EvaluationResult, strict: bool = False) -> list[DetPoint]:
    """Return a point for each score, from the highest threshold to the lowest.

    With `strict`, look-alike and repeated detections count as false alarms too.
    """
    false_alarms = result.false + (result.lookalike + result.repeated if strict else [])
    hits_by_score = Counter(hit.detection.score for hit in result.hits)
    alarms_by_score = Counter(alarm.score for alarm in false_alarms)
    copy_count, hours = len(result.copies), sum(result.source_seconds.values()) / 3600
    points, hit_count, alarm_count = [], 0, 0
    for score in sorted({inf, *hits_by_score, *alarms_by_score}, reverse=True):
        hit_count = hit_count + hits_by_score[score]
        alarm_count = alarm_count + alarms_by_score[score]
        points.append(
            DetPoint(score, 1 - hit_count / copy_count if copy_count else 0.0, alarm_count / hours)
        )
    return points


def compute_measures(
    result: EvaluationResult,
    max_false_score: float = -inf,
    betas: Mapping[str, float] = DEFAULT_BETAS,
    strict: bool = False,
) -> EvaluationMeasures:
    """Compute every measure of `result`. `clean` counts scores above `max_false_score`."""

    def compute_recall(threshold: float) -> float | None:
        hit_count = sum(hit.detection.score > threshold for hit in result.hits)
        return round(hit_count / len(result.copies), 3) if result.copies else None

    def compute_mean_f1(threshold: float) -> float:
        f1_scores = [hit.f1 for hit in result.hits if hit.detection.score >= threshold]
        return round(mean(f1_scores or [0.0]), 3)

    edge_errors = [
        abs(expected - actual)
        for copy, detection in result.hits
        for expected, actual in zip(copy.span, detection.span, strict=True)
    ]
    row: EvaluationMeasures = {
        "copies": len(result.copies),
        "found": compute_recall(-inf),
        "clean": compute_recall(max_false_score),
        "false": len(result.false),
        "lookalike": len(result.lookalike),
        "repeated": len(result.repeated),
        "f1": compute_mean_f1(-inf),
        "edge": round(median(edge_errors or [0.0]), 2),
        "hours": round(sum(result.source_seconds.values()) / 3600, 4),
        "processing_seconds": round(mean(result.processing_seconds.values()), 3)
        if result.processing_seconds
        else None,
    }
    points = compute_det_curve(result, strict)
    for profile, beta in betas.items():
        best = min(points, key=lambda point: point.compute_ndcr(beta))
        row[f"ndcr_{profile}"] = round(points[-1].compute_ndcr(beta), 3)
        row[f"optimal_ndcr_{profile}"] = round(best.compute_ndcr(beta), 3)
        row[f"optimal_f1_{profile}"] = compute_mean_f1(best.threshold)
        row[f"optimal_threshold_{profile}"] = best.threshold if best.threshold < inf else None
    return row


def summary(
    result: EvaluationResult, betas: Mapping[str, float] = DEFAULT_BETAS, strict: bool = False
) -> dict[str, EvaluationMeasures]:
    """Return a row per transformation, then `TOTAL_ROW`, which pools them under one threshold.

    That row also has TRECVID's primary measure, the mean of the other rows' optimal NDCR.
    """
    subsets = result.split_by_transformation()
    if TOTAL_ROW in subsets:
        raise VcdstreamError(
            f"{TOTAL_ROW!r} is reserved for the total row: rename that transformation or source"
        )
    max_false_score = max((alarm.score for alarm in result.false), default=-inf)
    rows = {
        name: compute_measures(subset, max_false_score, betas, strict)
        for name, subset in subsets.items()
    }
    total = compute_measures(result, max_false_score, betas, strict)
    for profile in betas:
        optimal_ndcrs = [row[f"optimal_ndcr_{profile}"] or 0.0 for row in rows.values()]
        total[f"mean_optimal_ndcr_{profile}"] = (
            round(mean(optimal_ndcrs), 3) if optimal_ndcrs else None
        )
    return rows | {TOTAL_ROW: total}
