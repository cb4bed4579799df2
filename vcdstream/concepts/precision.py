"""Average precision, by which models are selected and evaluated."""

import numpy as np

from vcdstream.util.arrays import Array


def compute_average_precision(scores: Array, positive_mask: Array) -> float:
    """Return the uninterpolated mean precision at each positive. Tied negatives rank first."""
    ranked = np.sort(scores)
    positive_scores = np.sort(scores[positive_mask])
    true_positive_counts = len(positive_scores) - np.searchsorted(positive_scores, positive_scores)
    return float(
        np.mean(true_positive_counts / (len(ranked) - np.searchsorted(ranked, positive_scores)))
    )
