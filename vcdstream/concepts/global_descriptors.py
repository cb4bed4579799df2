"""The global descriptors: five kinds, each on eight layouts of an image's 3x3 cells."""

import cv2
import numpy as np

from vcdstream.descriptors.correlogram import compute_correlogram, count_colours, quantise_colours
from vcdstream.descriptors.gradients import count_edges
from vcdstream.util.arrays import Array

DESCRIPTOR_KINDS = "colour", "correlogram", "moments", "wavelet", "edges"
LAYOUTS = {
    "global": ["012345678"],
    "centre": ["4"],
    "cross": ["345", "147"],
    "grid": list("012345678"),
    "horizontal-parts": ["012", "345", "678"],
    "horizontal-centre": ["345"],
    "vertical-parts": ["036", "147", "258"],
    "vertical-centre": ["147"],
}
"""The regions of each layout, as the cells that they cover, numbered in reading order."""
_WAVELET_LEVELS = 4
_POOLING_MATRICES = {
    layout: np.array([[str(cell) in region for cell in range(9)] for region in regions], np.float32)
    for layout, regions in LAYOUTS.items()
}


def compute_global_descriptors(rgb: Array) -> dict[str, Array]:
    """Return vectors of values from 0 to 1, under names such as `correlogram/cross`."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    colours = count_colours(quantise_colours(rgb), 3, 3)
    measures = (
        (colours, _compute_histogram),
        (colours, compute_correlogram),
        (_compute_lab_powers(rgb), _compute_moments),
        (_compute_wavelet_energies(grey), _compute_deviations),
        (count_edges(grey, 3, 3), _normalize_counts),
    )
    vectors = {}
    for kind, (cells, finalize) in zip(DESCRIPTOR_KINDS, measures, strict=True):
        for layout, pooling_matrix in _POOLING_MATRICES.items():
            regions = pooling_matrix @ cells.reshape(9, -1) / pooling_matrix.sum(1, keepdims=True)
            values = finalize(regions.reshape(-1, *cells.shape[2:]))
            vectors[f"{kind}/{layout}"] = np.clip(values, 0, 1).astype(np.float32).ravel()
    return vectors


def _normalize_counts(counts: Array) -> Array:
    shares: Array = counts / counts.sum(-1, keepdims=True)
    return shares


def _compute_histogram(counts: Array) -> Array:
    return _normalize_counts(counts[:, 0])


def _compute_cell_means(values: Array) -> Array:
    return cv2.resize(values, (3, 3), interpolation=cv2.INTER_AREA)


def _compute_lab_powers(rgb: Array) -> Array:
    """Return each cell's mean of Lab, of its square and of its cube."""
    lab = (cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab).astype(np.float32) - 128) / 128
    square = lab * lab
    return np.stack([_compute_cell_means(power) for power in (lab, square, square * lab)], axis=2)


def _compute_moments(powers: Array) -> Array:
    """Return mean, deviation and skew. a and b are scaled up, as natural colours span little."""
    mean, square, cube = powers.transpose(1, 0, 2)
    deviation = np.sqrt(np.maximum(square - mean**2, 0))
    skew = np.cbrt(cube - 3 * mean * square + 2 * mean**3)
    channel_scales = np.array([1, 3, 3])
    mean, deviation, skew = mean * channel_scales, deviation * channel_scales, skew * channel_scales
    return np.stack([(1 + np.tanh(mean)) / 2, deviation, (1 + skew) / 2], axis=1)


def _compute_wavelet_energies(grey: Array) -> Array:
    """Return each cell's variance in the 12 Haar sub-bands of 4 levels."""
    low = grey.astype(np.float32) / 255
    energies = []
    for _ in range(_WAVELET_LEVELS):
        low = low[: low.shape[0] // 2 * 2, : low.shape[1] // 2 * 2]
        a, b, c, d = low[::2, ::2], low[::2, 1::2], low[1::2, ::2], low[1::2, 1::2]
        bands = a + b - c - d, a - b + c - d, a - b - c + d
        energies += [_compute_cell_means(band * band) for band in bands]
        low = (a + b + c + d) / 4
    return np.stack(energies, axis=2)


def _compute_deviations(energies: Array) -> Array:
    return np.sqrt(energies)
