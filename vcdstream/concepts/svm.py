"""The map stage: support vector machines for every concept on one subspace."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

import numpy as np
import sklearn
from sklearn.svm import SVC

from vcdstream.concepts.examples import FOLD_COUNT
from vcdstream.concepts.precision import compute_average_precision
from vcdstream.util.arrays import Array

GAMMAS = 1.5, 0.7, 3.0
"""Kernel widths, for distances whose mean is 1. In a tie, the first is selected."""
COSTS = 30.0, 3.0
NEGATIVE_SAMPLE_RATIO = 0.2
"""The share of the negatives on which a bagged SVM is trained."""


class FittedSvm(NamedTuple):
    """An SVM whose score is `weights @ exp(-gamma * distances to the examples) + bias`."""

    gamma: float
    weights: Array
    bias: float
    validation: Array
    """Each example's score from an SVM that was not trained on its fold."""


def fit_svms(
    distances: Array, positive_masks: Array, folds: Array, bagged: bool, seed: int
) -> Iterator[FittedSvm]:
    """Yield an SVM for each row of `positive_masks`, which marks one concept's examples."""
    kernels = {gamma: np.exp(-gamma * distances) for gamma in GAMMAS}
    rng = np.random.default_rng(seed)
    for positive_mask in positive_masks:
        ratio = NEGATIVE_SAMPLE_RATIO if bagged else 1.0
        halves = [folds < FOLD_COUNT / 2, folds >= FOLD_COUNT / 2]
        samples = [_sample_examples(positive_mask, ~half, ratio, rng) for half in halves]
        gamma, cost = _search_grid(kernels, positive_mask, samples, halves)
        kernel = kernels[gamma]
        validation = np.zeros(len(folds), np.float32)
        fold_models = []
        for held_out_mask in (folds == fold for fold in range(FOLD_COUNT)):
            weights, bias = _fit_svm(
                kernel,
                positive_mask,
                _sample_examples(positive_mask, ~held_out_mask, ratio, rng),
                cost,
            )
            validation[held_out_mask] = (kernel @ weights + bias)[held_out_mask]
            fold_models.append((weights, bias))
        if not bagged:
            fold_models = [_fit_svm(kernel, positive_mask, np.arange(len(folds)), cost)]
        weights, bias = (np.mean(part, axis=0) for part in zip(*fold_models, strict=True))
        yield FittedSvm(gamma, weights, bias, validation)


def _search_grid(
    kernels: Mapping[float, Array], positive_mask: Array, samples: list[Array], halves: list[Array]
) -> tuple[float, float]:
    """Return the gamma and the cost with the best average precision over two folds."""

    def score_parameters(parameters: tuple[float, float]) -> float:
        kernel, cost = kernels[parameters[0]], parameters[1]
        scores = (kernel @ _fit_svm(kernel, positive_mask, sample, cost)[0] for sample in samples)
        return sum(
            compute_average_precision(score[half], positive_mask[half])
            for score, half in zip(scores, halves, strict=True)
        )

    return max(product(GAMMAS, COSTS), key=score_parameters)


def _sample_examples(
    positive_mask: Array, allowed_mask: Array, ratio: float, rng: np.random.Generator
) -> Array:
    """Return the positives, and `ratio` of the negatives, but no fewer than the positives."""
    positives, negatives = (
        np.flatnonzero(positive_mask & allowed_mask),
        np.flatnonzero(~positive_mask & allowed_mask),
    )
    count = max(len(positives), round(ratio * len(negatives)))
    return np.concatenate([positives, rng.permutation(negatives)[:count]])


def _fit_svm(
    kernel: Array, positive_mask: Array, sample: Array, cost: float
) -> tuple[Array, float]:
    """Fit a class-balanced SVM on `sample`. Return a weight for every example, and the bias."""
    svm = SVC(kernel="precomputed", C=cost, class_weight="balanced")
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        svm.fit(kernel[sample][:, sample], positive_mask[sample])
    weights = np.zeros(len(kernel), np.float32)
    weights[sample[svm.support_]] = svm.dual_coef_[0]
    return weights, float(svm.intercept_[0])
