"""Geometric verification: finds the keypoint matches that are consistent with one transform.

In this module, row `m` of `query` and of `reference` holds x, y, size and angle of the two
keypoints of match `m`, in pixels and radians. `query_indices[m]` identifies its query keypoint.
"""

import cv2
import numpy as np

from vcdstream.util.arrays import Array, compile_kernel

_GROUP_SEED_COUNT = 10
_MIN_ROTATION_COSINE = 0.9
"""A match's rotation must be within about 26 degrees of the seed's."""
_MIN_SCALE_RATIO, _MAX_SCALE_RATIO = 0.7, 1.43
"""The limits on a match's scale divided by the seed's."""
_BASE_SQUARED_ERROR_PIXELS, _RELATIVE_SQUARED_ERROR = 16, 0.07
"""The squared position tolerance: a constant, plus a fraction of the squared offset to the seed."""
_RANSAC_TOLERANCE_PIXELS = 4
_SIMILARITY_ITERATIONS, _AFFINE_ITERATIONS = 60, 100
_MIN_AFFINE_MATCHES = 7
_MIN_AFFINE_INLIER_RATIO = 1.15
"""A full affine transform must have this many times the inliers of the similarity, plus one."""
_MAX_ANISOTROPY = 1.8
"""The limit on the ratio of an affine transform's singular values."""


@compile_kernel
def score_match_groups(
    query: Array, reference: Array, query_indices: Array, weights: Array, bounds: Array
) -> Array:
    """Return the total weight of each group's inliers, or 0 if it has fewer than two.

    Group `n` consists of the matches from `bounds[n]` to `bounds[n + 1]`.
    """
    scores = np.zeros(len(bounds) - 1, np.float32)
    for n in range(len(scores)):
        group = slice(bounds[n], bounds[n + 1])
        inliers = find_consensus(
            query[group], reference[group], query_indices[group], _GROUP_SEED_COUNT
        )
        scores[n] = (weights[group] * inliers).sum() * (inliers.sum() > 1)
    return scores


@compile_kernel
def find_consensus(query: Array, reference: Array, query_indices: Array, seed_count: int) -> Array:
    """Return the largest mask of matches that fit the translation, scale and rotation of a seed.

    Matches must be sorted best first. The first `seed_count` are tried as seeds. Each query
    keypoint is counted at most once.
    """
    match_count = len(query_indices)
    scales = query[:, 2] / reference[:, 2]
    cosines, sines = np.cos(query[:, 3] - reference[:, 3]), np.sin(query[:, 3] - reference[:, 3])
    counted_for_seed = np.full(query_indices.max() + 1, -1)
    best_inliers, inliers = np.zeros(match_count, np.bool_), np.zeros(match_count, np.bool_)
    best_count = 0
    for seed in range(min(match_count, seed_count)):
        a, b = scales[seed] * cosines[seed], scales[seed] * sines[seed]
        inlier_count = 0
        for m in range(match_count):
            inliers[m] = (
                cosines[m] * cosines[seed] + sines[m] * sines[seed] > _MIN_ROTATION_COSINE
                and _MIN_SCALE_RATIO * scales[seed] < scales[m] < _MAX_SCALE_RATIO * scales[seed]
                and counted_for_seed[query_indices[m]] != seed
            )
            if inliers[m]:
                dx, dy = reference[m, 0] - reference[seed, 0], reference[m, 1] - reference[seed, 1]
                x, y = a * dx - b * dy, b * dx + a * dy
                error_x = query[seed, 0] + x - query[m, 0]
                error_y = query[seed, 1] + y - query[m, 1]
                tolerance = _BASE_SQUARED_ERROR_PIXELS + _RELATIVE_SQUARED_ERROR * (x * x + y * y)
                inliers[m] = error_x**2 + error_y**2 < tolerance
            if inliers[m]:
                counted_for_seed[query_indices[m]] = seed
                inlier_count += 1
        if inlier_count > best_count:
            best_count = inlier_count
            best_inliers[:] = inliers
    return best_inliers


def fit_affine_transform(query: Array, reference: Array) -> tuple[Array, Array]:
    """Return a 3x3 matrix from reference pixels to query pixels, and the mask of its inliers.

    The result is a similarity unless a full affine transform has clearly more inliers.
    """
    source, target = np.ascontiguousarray(reference[:, :2]), np.ascontiguousarray(query[:, :2])
    matrix, inliers = cv2.estimateAffinePartial2D(
        source, target, None, cv2.RANSAC, _RANSAC_TOLERANCE_PIXELS, _SIMILARITY_ITERATIONS
    )
    if matrix is None:
        return np.eye(3), np.zeros(len(query), bool)
    if len(query) >= _MIN_AFFINE_MATCHES:
        affine, affine_inliers = cv2.estimateAffine2D(
            source, target, None, cv2.RANSAC, _RANSAC_TOLERANCE_PIXELS, _AFFINE_ITERATIONS
        )
        if (
            affine is not None
            and affine_inliers.sum() > _MIN_AFFINE_INLIER_RATIO * inliers.sum() + 1
        ):
            max_scale, min_scale = np.linalg.svd(affine[:, :2], compute_uv=False)
            if np.linalg.det(affine[:, :2]) > 0 and max_scale < _MAX_ANISOTROPY * min_scale:
                matrix, inliers = affine, affine_inliers
    return np.vstack([matrix, (0, 0, 1)]), inliers.ravel().astype(bool)
