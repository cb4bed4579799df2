"""P-VCD's selection of descriptor weights and of pivots from a sample of vectors."""

from collections.abc import Sequence

import numpy as np

from vcdstream.util.arrays import Array

_BATCH_PAIRS = 10_000
_MIN_RELATIVE_IMPROVEMENT = 1e-6
"""Hill climbing stops when no step raises the intrinsic dimensionality by this fraction."""
_EVALUATION_PAIRS = 5000
_SEPARATION_DECAY = 0.97
"""Multiplies the minimum separation after a selection that yields too few pivots."""


def compute_pair_distances(vectors: Array, pairs: Array) -> Array:
    """Return the L1 distance of each pair of row indices."""
    return np.concatenate(
        [
            np.abs(vectors[batch[:, 0]].astype(np.float32) - vectors[batch[:, 1]]).sum(axis=1)
            for batch in np.array_split(pairs, len(pairs) // _BATCH_PAIRS + 1)
        ]
    )


def estimate_intrinsic_dimensionality(distances: Array) -> float:
    """Estimate it for a metric space from a sample of its distances."""
    return float(distances.mean() ** 2 / (2 * distances.var()))


def fit_weights(distances: Sequence[Array], alpha: float, step_size: float = 0.05) -> Array:
    """Return a weight for each descriptor, given each one's distances over the same pairs.

    The initial weight scales the `alpha` quantile of its distances to 1. Hill climbing then finds
    a local maximum of the combined distance's intrinsic dimensionality.
    """
    sample = np.stack(distances, axis=1)
    initial: Array = 1 / np.quantile(sample, alpha, axis=0)
    weights, best_value = initial, estimate_intrinsic_dimensionality(sample @ initial)
    steps = [sign * step_size * row for row in np.diag(initial) for sign in (1, -1)]
    while True:
        candidates = [weights + step for step in steps if (weights + step > 0).all()]
        values = [estimate_intrinsic_dimensionality(sample @ candidate) for candidate in candidates]
        if max(values) <= best_value * (1 + _MIN_RELATIVE_IMPROVEMENT):
            return weights
        weights, best_value = candidates[int(np.argmax(values))], max(values)


def select_sparse_pivots(vectors: Array, min_separation: float, rng: np.random.Generator) -> Array:
    """Keep each vector, in random order, that is `min_separation` from those kept (Algorithm 3)."""
    remaining = rng.permutation(vectors)
    pivots = []
    while len(remaining):
        pivots.append(remaining[0])
        distances = np.abs(remaining[1:].astype(np.int16) - remaining[0]).sum(axis=1)
        remaining = remaining[1:][distances >= min_separation]
    return np.stack(pivots)


def compute_mean_lower_bound(pivots: Array, vectors: Array, pairs: Array) -> float:
    """Return the mean lower bound that `pivots` give on distances of `pairs`. Higher is better."""
    table = np.stack([np.abs(vectors.astype(np.int16) - p).sum(axis=1) for p in pivots], axis=1)
    return float(np.abs(table[pairs[:, 0]] - table[pairs[:, 1]]).max(axis=1).mean())


def select_pivots(
    vectors: Array, count: int, rng: np.random.Generator, attempts: int = 20
) -> Array:
    """Return the best of `attempts` sparse selections, at the largest separation with `count`."""
    pairs = rng.integers(len(vectors), size=(_EVALUATION_PAIRS, 2))
    min_separation = float(compute_pair_distances(vectors, pairs).max())
    selections: list[Array] = []
    while len(selections) < attempts:
        pivots = select_sparse_pivots(vectors, min_separation, rng)
        if len(pivots) >= min(count, len(vectors)):
            selections.append(pivots[:count])
        else:
            min_separation = np.floor(min_separation * _SEPARATION_DECAY)
    return max(selections, key=lambda pivots: compute_mean_lower_bound(pivots, vectors, pairs))
