"""Evaluates a model on a directory of held-out examples."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vcdstream.concepts.examples import (
    ProgressCallback,
    WarningCallback,
    decode_jpeg,
    list_example_files,
    read_examples,
)
from vcdstream.concepts.model import ConceptModel, ConceptPrediction
from vcdstream.concepts.precision import compute_average_precision
from vcdstream.concepts.tagger import DEFAULT_SCORE_THRESHOLD
from vcdstream.util.errors import VcdstreamError


def evaluate_directory(
    directory: Path,
    model: ConceptModel,
    warn: WarningCallback,
    report_progress: ProgressCallback,
    threshold: float = DEFAULT_SCORE_THRESHOLD,
) -> dict[str, Any]:
    files = list_example_files(directory, warn)
    concepts_by_casefold = {name.casefold(): name for name in model.concepts}
    true_concepts, predictions = [], []
    done_count, total_count = 0, sum(map(len, files.values()))
    for name, paths in files.items():
        concept = (
            name if name in model.concepts else concepts_by_casefold.get(name.casefold(), name)
        )
        if concept not in model.concepts and not name.startswith("_"):
            warn(f"{name} is not a trained concept: its images count as negatives")
        for path in paths:
            for example in read_examples(concept, path, warn):
                true_concepts.append(concept)
                predictions.append(model.predict_image(decode_jpeg(example.jpeg)))
            report_progress("files", done_count := done_count + 1, total_count)
    return evaluate_predictions(model.concepts, true_concepts, predictions, threshold)


def evaluate_predictions(
    concepts: Sequence[str],
    true_concepts: Sequence[str],
    predictions: Sequence[ConceptPrediction],
    threshold: float = DEFAULT_SCORE_THRESHOLD,
) -> dict[str, Any]:
    """Return metrics for each concept that has examples. Unknown labels are negatives for all."""
    expected = np.array(true_concepts, str)[:, None] == np.array(concepts)
    if not expected.any():
        raise VcdstreamError(f"no examples of the trained concepts: {', '.join(concepts)}")
    margins = np.stack([prediction.margins for prediction in predictions])
    tagged = np.stack([prediction.scores for prediction in predictions]) >= threshold
    true_positives = tagged & expected
    concept_metrics = {
        concept: {
            "ap": compute_average_precision(margins[:, index], expected[:, index]),
            "examples": int(expected[:, index].sum()),
            "tagged": int(true_positives[:, index].sum()),
            "false": int((tagged & ~expected)[:, index].sum()),
        }
        for index, concept in enumerate(concepts)
        if expected[:, index].any()
    }
    return {
        "map": float(np.mean([metrics["ap"] for metrics in concept_metrics.values()])),
        "precision": float(true_positives.sum() / tagged.sum()) if tagged.any() else None,
        "recall": float(true_positives.sum() / expected.sum()),
        "concepts": concept_metrics,
    }
