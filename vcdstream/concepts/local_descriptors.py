"""The local descriptors: bags of SIFT words, in grey and in three colour variants."""

from collections.abc import Mapping

import cv2
import numpy as np

from vcdstream.descriptors.gradients import compute_dense_sift
from vcdstream.descriptors.visual_words import compute_bag_of_words, fit_codebook
from vcdstream.util.arrays import Array

SIFT_VARIANTS = {
    "sift": (0,),
    "opponent-sift": (0, 1, 2),
    "c-sift": (0, 3, 4),
    "rg-sift": (0, 5, 6),
}
"""The channels of `_compute_channels` whose SIFT descriptors each variant concatenates."""
MAX_VOCABULARY_SIZE = 1000
_MIN_POINTS_PER_WORD = 20
"""With fewer points, words overfit to single examples and do not occur in new images."""
_PCA_DIMENSIONS = 64
_SOFT_ASSIGNMENT_SIGMA = 0.1
_INTENSITY_OFFSET = 16
"""Grey levels added to the intensity that divides colours, because the hue of black is noise."""


def extract_sift_patches(rgb: Array) -> Array:
    """Return float32[7, patches, 128]: the dense SIFT descriptors of each channel."""
    return np.stack([compute_dense_sift(channel) for channel in _compute_channels(rgb)])


def fit_vocabulary(variant: str, samples: Array) -> dict[str, Array]:
    """Fit a variant's PCA axes and codebook to `samples` of `extract_sift_patches`."""
    points = np.concatenate([samples[channel] for channel in SIFT_VARIANTS[variant]], axis=1)
    _, eigenvectors = np.linalg.eigh(np.cov(points, rowvar=False, dtype=np.float32))
    axes = np.ascontiguousarray(eigenvectors[:, -_PCA_DIMENSIONS:], np.float32)
    word_count = min(MAX_VOCABULARY_SIZE, len(points) // _MIN_POINTS_PER_WORD)
    return {f"{variant}/axes": axes, f"{variant}/words": fit_codebook(points @ axes, word_count)}


def compute_local_descriptors(rgb: Array, vocabulary: Mapping[str, Array]) -> dict[str, Array]:
    """Return a bag of words for each variant, under names such as `c-sift/bag`."""
    patches = extract_sift_patches(rgb)
    bags = {}
    for variant, channels in SIFT_VARIANTS.items():
        axes = vocabulary[f"{variant}/axes"].reshape(len(channels), 128, -1)
        points = (patches[list(channels)] @ axes).sum(0)
        bags[f"{variant}/bag"] = compute_bag_of_words(
            points, vocabulary[f"{variant}/words"], _SOFT_ASSIGNMENT_SIGMA
        )
    return bags


def _compute_channels(rgb: Array) -> list[Array]:
    """Return intensity, two opponent colours, and those, red and green over intensity."""
    red, green, blue = cv2.split(rgb.astype(np.float32))
    intensity = (red + green + blue) / 3
    opponents = [(red - green) * 0.707, (red + green - 2 * blue) * 0.408]
    scale = 128 / (intensity + _INTENSITY_OFFSET)
    return [
        intensity,
        *opponents,
        *(c * scale for c in (*opponents, red - intensity, green - intensity)),
    ]
