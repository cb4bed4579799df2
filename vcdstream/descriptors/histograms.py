"""P-VCD's global descriptors of a frame, and a contrast-normalised thumbnail.

Each block of a grid has its own histogram, whose bins are fractions of the block's pixels.
"""

import cv2
import numpy as np

from vcdstream.util.arrays import Array, compile_kernel

ORIENTATION_BINS = 10
_MIN_EDGE_MAGNITUDE = 44
"""The Sobel magnitude of a step of 11 grey levels, which is MPEG-7's edge threshold."""
_THUMBNAIL_SIZE = 16, 9
_THUMBNAIL_RANGE_STDS = 6
"""The standard deviations that the range [0, 1] of a thumbnail covers."""
_THUMBNAIL_MIN_RANGE = 6
"""Grey levels added to that range, so that the noise of a flat frame is not amplified."""


@compile_kernel
def compute_block_histograms(labels: Array, rows: int, columns: int, bins: int) -> Array:
    """Return each label's fraction of each block as one vector, omitting labels >= `bins`."""
    height, width = labels.shape
    fractions = np.zeros((rows, columns, bins + 1), np.float32)
    for row in range(rows):
        for column in range(columns):
            top, bottom = row * height // rows, (row + 1) * height // rows
            left, right = column * width // columns, (column + 1) * width // columns
            counts = fractions[row, column]
            for y in range(top, bottom):
                for x in range(left, right):
                    counts[min(labels[y, x], bins)] += 1
            counts /= max((bottom - top) * (right - left), 1)
    return fractions[:, :, :bins].flatten()


def compute_edge_histogram(luma: Array, rows: int = 4, columns: int = 4) -> Array:
    """Return the fraction of each block's pixels that are edges, in each of ten orientations."""
    magnitude, angle = cv2.cartToPolar(
        cv2.Sobel(luma, cv2.CV_32F, 1, 0), cv2.Sobel(luma, cv2.CV_32F, 0, 1)
    )
    positions = angle * np.float32(ORIENTATION_BINS / np.pi) + 0.5
    labels = positions.astype(np.uint8) % ORIENTATION_BINS
    labels[magnitude < _MIN_EDGE_MAGNITUDE] = ORIENTATION_BINS
    return compute_block_histograms(labels, rows, columns, ORIENTATION_BINS)


def compute_grey_histogram(luma: Array, rows: int = 3, columns: int = 3, bins: int = 20) -> Array:
    labels = cv2.LUT(luma, (np.arange(256) * bins // 256).astype(np.uint8))
    return compute_block_histograms(labels, rows, columns, bins)


def compute_colour_histogram(rgb: Array, rows: int = 2, columns: int = 2, bins: int = 16) -> Array:
    """Return the concatenated block histograms of the three channels."""
    return np.concatenate(
        [compute_grey_histogram(plane, rows, columns, bins) for plane in cv2.split(rgb)]
    )


def compute_thumbnail(luma: Array) -> Array:
    """Return 16x9 values in [0, 1], normalised to be nearly invariant to gamma and contrast."""
    resized = cv2.resize(luma, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
    pixels = resized.astype(np.float32).ravel()
    pixels -= pixels.mean()
    luma_range = _THUMBNAIL_RANGE_STDS * pixels.std() + _THUMBNAIL_MIN_RANGE
    normalised: Array = np.clip(0.5 + pixels / luma_range, 0, 1)
    return normalised
