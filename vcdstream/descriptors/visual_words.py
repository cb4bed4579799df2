"""Bags of visual words: a k-means codebook, and soft assignment of descriptors to its words."""

import numpy as np

from vcdstream.util.arrays import Array, compile_kernel

SOFT_ASSIGNMENT_SIGMA = 90.0
"""The Gaussian's width in IBM's paper, for SIFT descriptors with an L2 norm of 512."""
_BATCH_ROWS = 1024
_KMEANS_ITERATIONS = 10
_MAX_LOG_WEIGHT_DROP = 4
"""Words further away are skipped: they would get under 2% of the nearest word's weight."""


def fit_codebook(descriptors: Array, size: int, seed: int = 0) -> Array:
    """Return float32[size, d] words, or fewer if `descriptors` has fewer distinct rows."""
    points = descriptors.astype(np.float32)
    distinct = np.unique(points, axis=0)
    words: Array = np.random.default_rng(seed).permutation(distinct)[:size]
    for _ in range(_KMEANS_ITERATIONS):
        batches = np.split(points, range(_BATCH_ROWS, len(points), _BATCH_ROWS))
        nearest = np.concatenate([_compute_similarity(batch, words).argmax(1) for batch in batches])
        member_counts = np.bincount(nearest, minlength=len(words))
        sums = np.stack([np.bincount(nearest, axis, len(words)) for axis in points.T], axis=1)
        has_members = member_counts > 0
        words[has_members] = sums[has_members] / member_counts[has_members, None]
    return words


def compute_bag_of_words(
    descriptors: Array, codebook: Array, sigma: float = SOFT_ASSIGNMENT_SIGMA
) -> Array:
    """Return each word's fraction of the descriptors, or zeros if there are no descriptors.

    Each descriptor has weight 1, divided among the words by a Gaussian of its distance to each.
    """
    similarity = _compute_similarity(descriptors.astype(np.float32), codebook)
    return _sum_soft_assignments(similarity, np.float32(sigma**2)) / max(len(descriptors), 1)


def _compute_similarity(points: Array, words: Array) -> Array:
    """Return -0.5 times the squared distances, up to a term that is constant in each row."""
    similarity: Array = points @ words.T
    similarity -= 0.5 * np.einsum("ij,ij->i", words, words)
    return similarity


@compile_kernel
def _sum_soft_assignments(similarity: Array, variance: np.float32) -> Array:
    word_count = similarity.shape[1]
    totals = np.zeros(word_count, np.float32)
    near_words = np.empty(word_count, np.int32)
    weights = np.empty(word_count, np.float32)
    for row in similarity:
        max_similarity = row[0]
        for word in range(word_count):
            max_similarity = max(max_similarity, row[word])
        min_similarity = max_similarity - np.float32(_MAX_LOG_WEIGHT_DROP) * variance
        count = 0
        for word in range(word_count):
            if row[word] >= min_similarity:
                near_words[count] = word
                weights[count] = np.exp((row[word] - max_similarity) / variance)
                count += 1
        weight_sum = weights[:count].sum()
        for i in range(count):
            totals[near_words[i]] += weights[i] / weight_sum
    return totals
