"""The reduce stage: selects and weights a concept's SVMs, and calibrates their sum."""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression

from vcdstream.concepts.precision import compute_average_precision
from vcdstream.util.arrays import Array

_PLATT_INVERSE_REGULARIZATION = 100
_MIN_PLATT_SLOPE = 0.01
"""Keeps the calibrated score increasing in the margin."""


def select_forward(validation: Array, positive_mask: Array) -> list[int]:
    """Add SVMs greedily by average precision, and return the best prefix of that order."""
    remaining, order, precisions = list(range(len(validation))), list[int](), []
    while remaining:
        trials = validation[order].sum(0) + validation[remaining]
        trial_precisions = [compute_average_precision(trial, positive_mask) for trial in trials]
        order.append(remaining.pop(int(np.argmax(trial_precisions))))
        precisions.append(max(trial_precisions))
    # In a tie the longer prefix is selected, because a larger ensemble is more robust.
    return order[: len(order) - int(np.argmax(precisions[::-1]))]


def get_ratio_weight(ratio: float) -> float:
    """Return the paper's weight for a model with `ratio` of the best average precision."""
    return 1.0 if ratio > 0.95 else 0.75 if ratio >= 0.75 else 0.5 if ratio >= 0.5 else 0.0


def compute_fusion_weights(validation: Array, pools: Sequence[str], positive_mask: Array) -> Array:
    """Return each SVM's weight: forward selection within its pool, then fusion of the pools."""
    models = np.zeros((len(set(pools)), len(pools)), np.float32)
    for model, pool in zip(models, dict.fromkeys(pools), strict=True):
        members = np.flatnonzero(np.array(pools) == pool)
        selected = members[select_forward(validation[members], positive_mask)]
        model[selected] = 1 / len(selected)
    precisions = [compute_average_precision(model @ validation, positive_mask) for model in models]
    weights = [get_ratio_weight(precision / max(precisions)) for precision in precisions]
    return np.average(models, axis=0, weights=weights)


def fit_platt_scaling(scores: Array, positive_mask: Array) -> tuple[float, float]:
    """Return the slope and the offset that convert a score to log odds, by Platt's method."""
    positive_count, negative_count = positive_mask.sum(), (~positive_mask).sum()
    targets = np.where(
        positive_mask, (positive_count + 1) / (positive_count + 2), 1 / (negative_count + 2)
    )
    regression = LogisticRegression(C=_PLATT_INVERSE_REGULARIZATION).fit(
        np.tile(scores, 2)[:, None],
        np.repeat([True, False], len(scores)),
        np.concatenate([targets, 1 - targets]),
    )
    return max(float(regression.coef_[0, 0]), _MIN_PLATT_SLOPE), float(regression.intercept_[0])
