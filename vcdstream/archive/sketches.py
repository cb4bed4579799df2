"""A sketch describes the coarse layout of a frame's edge directions in 140 bytes.

Edges are not weighted by strength, so gamma, contrast and blur change little, and an overlay
affects only its own area. The dot product of two sketches is their correlation.
"""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from vcdstream.util.arrays import Array, compile_kernel

SketchWindow = tuple[float, float, float, float]
"""The left, top, right and bottom of a part of the unit square."""

FULL_WINDOW: SketchWindow = 0.0, 0.0, 1.0, 1.0
SKETCH_NORM = 254
"""The Euclidean norm of a sketch."""
_WIDTH, _HEIGHT = 48, 27
_HORIZONTAL_TERMS, _VERTICAL_TERMS = 8, 5
"""The number of cosine terms in each direction."""
_ROWS, _COLUMNS = np.indices((_VERTICAL_TERMS, _HORIZONTAL_TERMS)).reshape(2, -1)
_TERM_MASK = (np.hypot(_ROWS / _VERTICAL_TERMS, _COLUMNS / _HORIZONTAL_TERMS) < 0.999) & (
    _ROWS + _COLUMNS > 0
)
_WEIGHTS = np.sqrt(np.hypot(_ROWS, _COLUMNS))[_TERM_MASK].astype(np.float32)
_MIRROR_SIGNS = np.kron((-1, 1, 1, -1), (-1) ** _COLUMNS[_TERM_MASK]).astype(np.int8)
_TAPER_FRACTION = 0.12
"""The fraction of each side over which a window is tapered."""


def compute_sketches(images: Sequence[Array], windows: tuple[SketchWindow, ...]) -> Array:
    """Return the sketches, indexed by `[image, window]`. A blank image's sketch is zero."""
    downscaled = np.stack([cv2.resize(image, (2 * _WIDTH, 2 * _HEIGHT)) for image in images])
    horizontal, vertical = _build_cosine_bases(windows)
    rows = (_compute_direction_fields(downscaled).reshape(-1, _WIDTH) @ horizontal).reshape(
        len(windows), -1, _HEIGHT, _HORIZONTAL_TERMS
    )
    terms = (vertical[:, None] @ rows).reshape(len(windows), len(images), 4, -1)[
        ..., _TERM_MASK
    ] * _WEIGHTS
    terms = terms.reshape(len(windows), len(images), -1).swapaxes(0, 1)
    terms *= SKETCH_NORM / (np.sqrt(np.einsum("ijk,ijk->ij", terms, terms))[..., None] + 1)
    sketches: Array = terms.round().clip(-127, 127).astype(np.int8, order="C")
    return sketches


def mirror_sketches(sketches: Array) -> Array:
    """Return the sketches of the same windows, flipped horizontally."""
    mirrored: Array = sketches * _MIRROR_SIGNS
    return mirrored


@compile_kernel
def _compute_direction_fields(images: Array) -> Array:
    """Return, at half the size, each gradient's unit vector and that of twice its angle."""
    fields = np.empty((len(images), 4, _HEIGHT, _WIDTH), np.float32)
    padded = np.empty((_HEIGHT + 2, _WIDTH + 2), np.float32)
    for index, image in enumerate(images):
        for y in range(_HEIGHT + 2):
            i = 2 * min(max(y - 1, 0), _HEIGHT - 1)
            for x in range(_WIDTH):
                upper = np.float32(image[i, 2 * x]) + np.float32(image[i, 2 * x + 1])
                lower = np.float32(image[i + 1, 2 * x]) + np.float32(image[i + 1, 2 * x + 1])
                padded[y, x + 1] = (upper + lower) * np.float32(1 / 32)
            padded[y, 0], padded[y, -1] = padded[y, 1], padded[y, -2]
        for y in range(_HEIGHT):
            above, middle, below = padded[y], padded[y + 1], padded[y + 2]
            for x in range(_WIDTH):
                falling, rising = below[x + 2] - above[x], above[x + 2] - below[x]
                gx = falling + rising + np.float32(2) * (middle[x + 2] - middle[x])
                gy = falling - rising + np.float32(2) * (below[x + 1] - above[x + 1])
                energy = gx * gx + gy * gy
                scale = np.float32(1) / np.sqrt(energy + np.float32(1))
                double_angle_scale = scale / np.sqrt(energy + np.float32(1e-6))
                fields[index, 0, y, x], fields[index, 1, y, x] = gx * scale, gy * scale
                fields[index, 2, y, x] = (gx * gx - gy * gy) * double_angle_scale
                fields[index, 3, y, x] = np.float32(2) * gx * gy * double_angle_scale
    return fields


@cache
def _build_cosine_bases(windows: tuple[SketchWindow, ...]) -> tuple[Array, Array]:
    """Return the horizontal and vertical bases for each window's low frequencies."""

    def build_basis(length: int, count: int, low: float, high: float) -> Array:
        position = ((np.arange(length) + 0.5) / length - low) / (high - low)
        taper = (np.minimum(position, 1 - position) / _TAPER_FRACTION).clip(0, 1)
        basis: Array = np.cos(np.pi * np.arange(count)[:, None] * position) * taper
        basis[0] /= np.sqrt(2)
        return basis

    horizontal = np.stack(
        [build_basis(_WIDTH, _HORIZONTAL_TERMS, left, right).T for left, _, right, _ in windows]
    )
    vertical = np.stack(
        [build_basis(_HEIGHT, _VERTICAL_TERMS, top, bottom) for _, top, _, bottom in windows]
    )
    return horizontal.astype(np.float32, order="C"), vertical.astype(np.float32)
