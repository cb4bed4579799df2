"""`vcdstream evaluate`: score detections against ground truth."""

from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from vcdstream.util.clock import format_position
from vcdstream.util.columns import format_columns
from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.cli import common

if TYPE_CHECKING:
    from vcdstream.evaluation import EvaluationResult
    from vcdstream.evaluation.measures import EvaluationMeasures

COUNTS = ("copies", "found", "clean", "false", "lookalike", "repeated", "f1", "edge")
_COLUMN_HEADERS = {
    "ndcr_balanced": "balanced",
    "optimal_ndcr_balanced": "optimal",
    "ndcr_nofa": "nofa",
    "optimal_ndcr_nofa": "optimal",
    "processing_seconds": "seconds",
}


def evaluate_detections(
    truth: Annotated[Path, Argument(help="A CSV or JSON Lines file, or an exam's folder.")],
    detections: Annotated[Path, Argument(help="What `scan --json` printed, or a CSV.")],
    threshold: Annotated[
        float | None, Option(metavar="SCORE", help="Leave out detections that score less.")
    ] = None,
    beta_balanced: Annotated[
        float, Option(metavar="BETA", min=0, help="The cost of a false alarm an hour, in misses.")
    ] = 2,
    beta_nofa: Annotated[
        float, Option(metavar="BETA", min=0, help="The same, for the no-false-alarm profile.")
    ] = 2000,
    strict: Annotated[
        bool, Option("--strict", help="Count look-alike and repeated detections in NDCR too.")
    ] = False,
    times: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Processing time: columns source and seconds.")
    ] = None,
    det: Annotated[Path | None, Option(metavar="FILE.svg", help="Draw the DET plot here.")] = None,
    errors: Annotated[bool, Option("--errors", help="List each miss and wrong alarm.")] = False,
    json: common.JsonOption = False,
) -> None:
    """Score detections against ground truth, for each transformation.

    `balanced` and `nofa` are TRECVID's NDCR as reported, and `optimal` is each at its best
    threshold. 0 is perfect, and reporting nothing scores 1.
    """
    from vcdstream import evaluation

    segments = evaluation.read_truth(truth)
    min_score = -inf if threshold is None else threshold
    selected_detections = [
        detection
        for detection in evaluation.read_detections(detections)
        if detection.score >= min_score
    ]
    result = evaluation.judge(
        segments, selected_detections, evaluation.read_times(times) if times else None
    )
    if result.unscored:
        example = f"{result.unscored[0].source!r}, which {truth} does not name"
        if len(result.unscored) == len(selected_detections):
            raise VcdstreamError(
                f"no detection is in a source of the truth: the first is in {example}"
            )
        common.print_diagnostic(
            f"{len(result.unscored)} of the detections are not scored, such as one in {example}"
        )
    if all(segment.reference for segment in segments):
        common.print_diagnostic(
            "Each source is taken to end with its last copy, which can overstate NDCR. "
            "To give its length, add a row that spans it and has no reference."
        )
    rows = evaluation.summary(result, {"balanced": beta_balanced, "nofa": beta_nofa}, strict)
    if det:
        det.write_text(evaluation.render_det_plot(result, strict), encoding="utf-8")
    if errors:
        _print_errors(result, json)
    if json:
        common.print_json(rows)
        return
    print_metrics_table(
        rows, [*COUNTS, *(key for key in _COLUMN_HEADERS if times or key != "processing_seconds")]
    )
    if len(rows) > 2:
        balanced, nofa = (rows["all"][f"mean_optimal_ndcr_{name}"] for name in ("balanced", "nofa"))
        common.print_result(
            "", f"Mean of the optimal NDCRs: {balanced:.3f} balanced, {nofa:.3f} nofa"
        )


def print_metrics_table(rows: dict[str, "EvaluationMeasures"], keys: list[str]) -> None:
    """Print the measures named in `keys`, with one row for each transformation."""

    def format_cell(value: float | None) -> str:
        return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)

    lines = [["transformation", *(_COLUMN_HEADERS.get(key, key) for key in keys)]]
    lines += [[name, *(format_cell(row[key]) for key in keys)] for name, row in rows.items()]
    common.print_result(format_columns(lines, right_aligned=range(1, len(keys) + 1)))


def _print_errors(result: "EvaluationResult", json: bool) -> None:
    for kind in ("missed", "false", "lookalike", "repeated"):
        for segment in getattr(result, kind):
            if json:
                common.print_json({"error": kind} | segment.to_dict())
            else:
                start, end = map(format_position, segment.span)
                score = f"  score {segment.score:.2f}" * (kind != "missed")
                common.print_result(
                    f"{kind:9}  {segment.source}  {start}-{end}  {segment.reference}{score}"
                )
