"""The 166 HSV colours of IBM's TRECVID 2009 system, with their histogram and auto-correlogram."""

import cv2
import numpy as np

from vcdstream.util.arrays import Array, compile_kernel

COLOUR_COUNT = 166
"""18 hues x 3 saturations x 3 values, then 4 greys."""
RADIUS_COUNT = 8
_MIN_CHROMATIC_SATURATION = 26
"""A pixel with a lower saturation, out of 255, is quantised to a grey."""
_PRIOR_PIXEL_FRACTION = 0.002
"""The correlation of a colour with a smaller fraction of a region is shrunk towards zero."""


def quantise_colours(rgb: Array) -> Array:
    """Return the colour index of each pixel, from 0 to 165."""
    return _quantise_hsv(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV))


def count_colours(colours: Array, rows: int = 1, columns: int = 1) -> Array:
    """Return float32[rows, columns, 2, 166]. Summing cells gives the counts of their union.

    For each colour there are two values: its pixel count, and the sum over those pixels of the
    fraction of neighbours (8 radii in 4 directions) that have the same colour.
    """
    height, width = colours.shape
    equal_counts, neighbour_counts = np.zeros((2, height, width), np.uint8)
    for radius in range(1, RADIUS_COUNT + 1):
        for shifted, unshifted in (
            (np.s_[radius:], np.s_[:-radius]),
            (np.s_[:, radius:], np.s_[:, :-radius]),
        ):
            is_equal = (colours[shifted] == colours[unshifted]).view(np.uint8)
            for region in shifted, unshifted:
                equal_counts[region] += is_equal
                neighbour_counts[region] += 1
    equal_fractions = equal_counts / np.maximum(neighbour_counts, 1, dtype=np.float32)
    return _accumulate_cells(colours, equal_fractions, rows, columns)


def compute_correlogram(counts: Array) -> Array:
    """Return, for each colour, the probability that a neighbour of such a pixel has that colour.

    `counts` is [..., 2, 166], from `count_colours`; the result is [..., 166].
    """
    pixel_counts, equal_sums = counts[..., 0, :], counts[..., 1, :]
    prior = _PRIOR_PIXEL_FRACTION * pixel_counts.sum(-1, keepdims=True)
    probabilities: Array = equal_sums / (pixel_counts + prior + 1e-9)
    return probabilities


@compile_kernel
def _quantise_hsv(hsv: Array) -> Array:
    height, width, _ = hsv.shape
    colours = np.empty((height, width), np.uint8)
    for y in range(height):
        for x in range(width):
            hue, saturation, value = int(hsv[y, x, 0]), int(hsv[y, x, 1]), int(hsv[y, x, 2])
            if saturation < _MIN_CHROMATIC_SATURATION:
                colours[y, x] = 162 + value // 64
            else:
                colours[y, x] = hue // 10 % 18 * 9 + saturation * 3 // 256 * 3 + value * 3 // 256
    return colours


@compile_kernel
def _accumulate_cells(colours: Array, equal_fractions: Array, rows: int, columns: int) -> Array:
    height, width = colours.shape
    counts = np.zeros((rows, columns, 2, COLOUR_COUNT), np.float32)
    for y in range(height):
        for column in range(columns):
            cell = counts[y * rows // height, column]
            for x in range(column * width // columns, (column + 1) * width // columns):
                cell[0, colours[y, x]] += 1
                cell[1, colours[y, x]] += equal_fractions[y, x]
    return counts
