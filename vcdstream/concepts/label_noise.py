"""Finds mislabelled examples with an absorbing random walk."""

import numpy as np

from vcdstream.util.arrays import Array

_NEIGHBOUR_COUNT = 10
_CONTINUE_PROBABILITY = 0.8
"""The probability that a walk takes another step instead of being absorbed."""
_MIN_TRUSTED_ABSORPTION_RATIO = 0.2
"""An example is untrusted if its label absorbs less than this share of what another absorbs."""
_KERNEL_GAMMA, _RIDGE_PENALTY, _MIN_LABEL_FIT = 1.5, 0.3, 0.1
_MIN_FIT_OVER_CHANCE = 0.5
"""The least label fit of a kept example, as a multiple of 1 / label count."""


def compute_absorption_ratios(distances: Array, labels: Array) -> Array:
    """Return each example's absorption by its own label, divided by that of the best other label.

    A walk steps between similar examples of any label. From a mislabelled example, walks end in
    another label or are spread over all labels.
    """
    other_distances = distances + np.diag(np.full(len(labels), np.inf, np.float32))
    nearest = np.argsort(other_distances, axis=1)[:, : min(_NEIGHBOUR_COUNT, len(labels) - 1)]
    affinity = np.zeros_like(distances)
    np.put_along_axis(affinity, nearest, 1 / np.arange(1, nearest.shape[1] + 1), axis=1)
    affinity = affinity + affinity.T
    transitions = affinity / affinity.sum(1, keepdims=True)
    absorptions = np.linalg.inv(
        np.eye(len(labels), dtype=np.float32) - _CONTINUE_PROBABILITY * transitions
    )
    np.fill_diagonal(absorptions, 0)  # Exclude walks that end at their start.
    label_masks = labels[:, None] == np.arange(labels.max() + 1)
    shares = absorptions @ label_masks / label_masks.sum(0)
    ratios: Array = shares[label_masks] / (np.where(label_masks, 0, shares).max(1) + 1e-9)
    return ratios


def compute_label_fits(distances: Array, labels: Array, trusted_mask: Array) -> Array:
    """Return each example's fit to its label, about 0 to 1, by regression on the trusted others.

    The walk alone rejects rare variants of a concept, which are the most useful for training.
    """
    kernel = np.exp(-_KERNEL_GAMMA * distances[:, trusted_mask]) + 1
    label_masks = labels[:, None] == np.arange(labels.max() + 1)
    inverse = np.linalg.inv(
        kernel[trusted_mask] + _RIDGE_PENALTY * np.eye(trusted_mask.sum(), dtype=np.float32)
    )
    weights = inverse @ label_masks[trusted_mask]
    fits: Array = kernel @ weights
    # The closed form of leave-one-out predictions.
    fits[trusted_mask] = label_masks[trusted_mask] - weights / np.diag(inverse)[:, None]
    label_fits: Array = fits[label_masks]
    return label_fits


def select_clean_examples(distances: Array, labels: Array, min_per_label: int) -> Array:
    """Return the mask of examples to keep, which has at least `min_per_label` of each label.

    `distances` must have mean 1.
    """
    fits = compute_label_fits(
        distances,
        labels,
        compute_absorption_ratios(distances, labels) >= _MIN_TRUSTED_ABSORPTION_RATIO,
    )
    keep_mask: Array = fits >= max(_MIN_LABEL_FIT, _MIN_FIT_OVER_CHANCE / (labels.max() + 1))
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        keep_mask[members[np.argsort(-fits[members])[:min_per_label]]] = True
    return keep_mask
