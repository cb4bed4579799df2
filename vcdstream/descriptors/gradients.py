"""Gradient descriptors: IBM's edge histogram, and SIFT on a dense grid."""

import cv2
import numpy as np

from vcdstream.util.arrays import Array, compile_kernel

DIRECTION_BINS = 8
MAGNITUDE_BINS = 8
CELL_PIXELS = 4
"""The side of a SIFT cell. A patch has 4x4 cells, and the stride between patches is 2 cells."""
_CELL_BLUR_SIGMA = 0.5
"""In cells."""
_PATCH_NOISE_FLOOR = 16 * CELL_PIXELS * CELL_PIXELS
"""Added to a patch's L1 norm: a gradient of one grey level per pixel is treated as noise."""


def count_edges(luma: Array, rows: int, columns: int) -> Array:
    """Return float32[rows, columns, 64]: pixel counts by log2 Sobel magnitude and direction."""
    magnitude, angle = _compute_gradient(luma.astype(np.float32))
    level = np.minimum(np.log2(1 + magnitude), MAGNITUDE_BINS - 1).astype(np.uint8)
    direction = (angle * np.float32(DIRECTION_BINS / np.pi) + 0.5).astype(np.uint8) % DIRECTION_BINS
    bins = level * DIRECTION_BINS + direction
    counts = [
        [np.bincount(cell.ravel(), minlength=64) for cell in np.array_split(band, columns, axis=1)]
        for band in np.array_split(bins, rows)
    ]
    return np.array(counts, np.float32)


def compute_dense_sift(channel: Array) -> Array:
    """Return float32[patches, 128] upright RootSIFT of a float32 channel in about [0, 255].

    A textured patch has L2 norm 1. A flat one has a smaller norm, so that noise is not amplified.
    """
    cells = _compute_cell_histograms(*_compute_gradient(channel))
    return _assemble_patches(cv2.GaussianBlur(cells, (3, 3), _CELL_BLUR_SIGMA))


def _compute_gradient(channel: Array) -> tuple[Array, Array]:
    dx = cv2.Sobel(channel, cv2.CV_32F, 1, 0, scale=0.25)
    dy = cv2.Sobel(channel, cv2.CV_32F, 0, 1, scale=0.25)
    return cv2.cartToPolar(dx, dy)


@compile_kernel
def _compute_cell_histograms(magnitude: Array, angle: Array) -> Array:
    rows, columns = magnitude.shape[0] // CELL_PIXELS, magnitude.shape[1] // CELL_PIXELS
    cells = np.zeros((rows, columns, DIRECTION_BINS), np.float32)
    for y in range(rows * CELL_PIXELS):
        for x in range(columns * CELL_PIXELS):
            position = angle[y, x] * np.float32(DIRECTION_BINS / (2 * np.pi))
            lower_bin = int(position)
            upper_weight = magnitude[y, x] * (position - np.float32(lower_bin))
            row, column = y // CELL_PIXELS, x // CELL_PIXELS
            cells[row, column, lower_bin % DIRECTION_BINS] += magnitude[y, x] - upper_weight
            cells[row, column, (lower_bin + 1) % DIRECTION_BINS] += upper_weight
    return cells


@compile_kernel
def _assemble_patches(cells: Array) -> Array:
    rows, columns = max(cells.shape[0] // 2 - 1, 0), max(cells.shape[1] // 2 - 1, 0)
    cell_rows = cells.reshape(cells.shape[0], -1)
    patches = np.empty((rows * columns, 128), np.float32)
    for index in range(len(patches)):
        top, left = index // columns * 2, index % columns * 2 * DIRECTION_BINS
        patch = patches[index]
        total = np.float32(_PATCH_NOISE_FLOOR)
        for row in range(4):
            for i in range(32):
                patch[row * 32 + i] = cell_rows[top + row, left + i]
                total += cell_rows[top + row, left + i]
        for i in range(128):
            patch[i] = np.sqrt(patch[i] / total)
    return patches
