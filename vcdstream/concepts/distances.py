"""Quantisation of descriptors, and the two distances on which the SVM kernels are based."""

import numpy as np

from vcdstream.util.arrays import Array, compile_kernel

RBF, CHI_SQUARED = KERNELS = 0, 1


def quantize_descriptor(vector: Array) -> Array:
    """Return the square roots of values from 0 to 1 as uint8, which resolves small values."""
    roots: Array = np.rint(255 * np.sqrt(vector)).astype(np.uint8)
    return roots


@compile_kernel
def compute_distances(rows: Array, examples: Array) -> Array:
    """Return float32[2, rows, examples]: squared Euclidean of the roots, chi-squared of values."""
    distances = np.empty((2, len(rows), len(examples)), np.float32)
    for i in range(len(rows)):
        for j in range(len(examples)):
            squared = chi = np.float32(0)
            for k in range(rows.shape[1]):
                a, b = np.float32(rows[i, k]), np.float32(examples[j, k])
                squared += (a - b) * (a - b)
                chi += (a * a - b * b) * (a * a - b * b) / (a * a + b * b + np.float32(1))
            distances[RBF, i, j], distances[CHI_SQUARED, i, j] = squared, chi
    return distances
