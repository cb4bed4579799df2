"""Difference-of-Gaussians keypoints and RootSIFT descriptors, invariant to scale and rotation.

This is a reduced SIFT that costs a third of OpenCV's: the image is not upsampled, only the
selected points are described, and each descriptor is computed from one small patch.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from vcdstream.util.arrays import Array, compile_kernel

_BLUR_SIGMAS = 1.2 * 2 ** (np.arange(6) / 3)
"""The Gaussian sigma of each level of an octave, in pixels. Three levels double it."""
_INPUT_SIGMA = 0.5
"""The blur that the input image is assumed to have, in pixels."""
_BLUR_RADIUS_SIGMAS = 2.5
_MIN_OCTAVE_PIXELS = 16
"""The minimum width and height of an octave after the first."""
_MIN_BLOB_RESPONSE = 0.5
"""In grey levels."""
_MAX_EDGE_RATIO = 14
"""The limit on the Hessian's squared trace over its determinant. Edges exceed it."""
_STRONGEST_BLOB_RANK = 4
"""`min_relative_strength` is relative to the blob of this rank."""
_ORIENTATION_BINS = 24
_MIN_SECOND_PEAK_RATIO = 0.8
"""A second orientation needs this fraction of the highest peak in the orientation histogram."""
_NO_ANGLE = -9.0
"""Marks a missing second orientation. Kernels use fast math, which does not support NaN."""
_PATCH_SPACING_SIGMAS = 0.9
"""The distance between the samples of a descriptor's patch, in units of the keypoint's size."""
_MAX_BIN_FRACTION = 0.04
"""The L1-normalised bins of a descriptor are clipped to this, so that no edge dominates."""
_PATCH_SIDE = 16
_SAMPLE_OFFSETS = (np.arange(_PATCH_SIDE) - 7.5) / 4
_CELL_CENTRES = np.arange(4)[:, None] - 1.5
_AXIS_WEIGHTS = (1 - np.abs(_SAMPLE_OFFSETS - _CELL_CENTRES)).clip(0) * np.exp(
    -(_SAMPLE_OFFSETS**2) / 8
)
_POOLING_WEIGHTS = np.kron(_AXIS_WEIGHTS, _AXIS_WEIGHTS).astype(np.float32)
"""The weight of each sample of a patch in each of 4x4 cells."""
_MIRROR_PERMUTATION = np.arange(128).reshape(8, 4, 4)[-np.arange(8), ::-1].ravel()
_NEGATIVE_PERMUTATION = np.arange(128).reshape(8, 16)[:, ::-1].ravel()


class Keypoints(NamedTuple):
    geometry: Array
    """One row per keypoint: x and y in [0, 1], size in pixels at 320x180, and angle in radians."""
    descriptors: Array


def find_keypoints(
    luma: Array, max_count: int, size_exponent: float = 0.0, min_relative_strength: float = 0.0
) -> Keypoints:
    """Return the `max_count` strongest keypoints, strongest first.

    A keypoint's strength is its response times its scale to the power `size_exponent`. A positive
    exponent favours large keypoints, which survive downscaling. Keypoints weaker than
    `min_relative_strength` times the fourth strongest are dropped.
    """
    octaves = _build_octaves(luma)
    blobs_by_octave = [_detect_blobs(np.diff(octave, axis=0)) for octave in octaves]
    blob_octaves = np.repeat(np.arange(len(octaves)), [len(blobs) for blobs in blobs_by_octave])
    blobs = np.concatenate(blobs_by_octave)
    strengths = blobs[:, 3] * (2.0 ** (blob_octaves + blobs[:, 2] / 3)) ** size_exponent
    selected = np.argsort(-strengths)[:max_count]
    top_strength = strengths[selected[:_STRONGEST_BLOB_RANK]].min(initial=255)
    selected = selected[strengths[selected] >= min_relative_strength * top_strength]
    geometries, descriptors, ranks = [], [], []
    for octave_index, octave in enumerate(octaves):
        octave_ranks = np.flatnonzero(blob_octaves[selected] == octave_index)
        geometry, octave_descriptors, blob_indices = _describe_blobs(
            octave, blobs[selected[octave_ranks]], _POOLING_WEIGHTS
        )
        geometry[:, :3] *= 2**octave_index
        geometries.append(geometry)
        descriptors.append(octave_descriptors)
        ranks.append(octave_ranks[blob_indices])
    order = np.argsort(np.concatenate(ranks), kind="stable")[:max_count]
    height, width = luma.shape
    scale = 1 / width, 1 / height, math.sqrt(320 * 180 / luma.size), 1
    normalised = (np.concatenate(geometries)[order] + (0.5, 0.5, 0, 0)) * scale
    return Keypoints(normalised.astype(np.float32), np.concatenate(descriptors)[order])


def pack_geometry(geometry: Array) -> Array:
    """Quantise each keypoint's x, y, log size and angle to integers from 0 to 255."""
    x, y, size, angle = geometry.T
    packed = [x * 255, y * 255, np.log2(size) * 32, np.rint(angle * 128 / np.pi) % 256]
    return np.stack(packed, axis=1).round().clip(0, 255)


def unpack_geometry(packed: Array) -> Array:
    geometry: Array = packed * np.array([1 / 255, 1 / 255, 1 / 32, np.pi / 128], np.float32)
    geometry[:, 2] = np.exp2(geometry[:, 2])
    return geometry


def mirror_geometry(geometry: Array) -> Array:
    mirrored: Array = (1, 0, 0, np.pi) + geometry * (-1, 1, 1, -1)
    return mirrored.astype(np.float32)


def mirror_descriptors(descriptors: Array) -> Array:
    """Return the descriptors of the mirrored image, which are a permutation of the original's."""
    return descriptors[:, _MIRROR_PERMUTATION]


def negate_keypoints(keypoints: Keypoints) -> Keypoints:
    """Return the keypoints of the negative image, in which each patch is rotated by 180 degrees."""
    geometry = keypoints.geometry + np.array([0, 0, 0, np.pi], np.float32)
    return Keypoints(geometry, keypoints.descriptors[:, _NEGATIVE_PERMUTATION])


def _build_octaves(luma: Array) -> list[Array]:
    """Return the Gaussian pyramid: six blur levels per octave, each octave at half the size."""
    sigmas = np.sqrt(np.diff(_BLUR_SIGMAS**2, prepend=_INPUT_SIGMA**2)).tolist()
    widths = [2 * math.ceil(_BLUR_RADIUS_SIGMAS * sigma) + 1 for sigma in sigmas]
    image = cv2.GaussianBlur(luma.astype(np.float32), (widths[0],) * 2, sigmas[0])
    octaves: list[Array] = []
    while min(image.shape) >= _MIN_OCTAVE_PIXELS or not octaves:
        octave = np.empty((len(sigmas), *image.shape), np.float32)
        octave[0] = image
        for n in range(1, len(sigmas)):
            cv2.GaussianBlur(octave[n - 1], (widths[n],) * 2, sigmas[n], dst=octave[n])
        octaves.append(octave)
        image = octave[3, ::2, ::2]
    return octaves


@compile_kernel
def _detect_blobs(bands: Array) -> Array:
    """Return x, y, level and response of each local extremum of the differences of Gaussians."""
    level_count, height, width = bands.shape
    blobs = np.empty((height * width // 8, 4), np.float32)
    is_candidate = np.zeros(width, np.uint8)
    count = 0
    for s in range(1, level_count - 1):
        for y in range(2, height - 2):
            up, row, down = bands[s, y - 1], bands[s, y], bands[s, y + 1]
            finer, coarser = bands[s - 1, y], bands[s + 1, y]
            for x in range(width - 2):  # This loop has no branches, so that LLVM vectorises it.
                v, a, b = row[x + 1], row[x], row[x + 2]
                c, d, e, f = up[x + 1], down[x + 1], finer[x + 1], coarser[x + 1]
                is_maximum = v > max(
                    max(max(a, b), max(c, d)), max(max(e, f), np.float32(_MIN_BLOB_RESPONSE))
                )
                is_minimum = v < min(
                    min(min(a, b), min(c, d)), min(min(e, f), np.float32(-_MIN_BLOB_RESPONSE))
                )
                is_candidate[x + 1] = is_maximum | is_minimum
            for x in range(2, width - 2):
                if not is_candidate[x] or count == len(blobs):
                    continue
                v, is_suppressed = row[x], False
                for n in range(27):  # The 3x3x3 neighbourhood in level, y and x.
                    is_suppressed |= (
                        bands[s + n // 9 - 1, y + n // 3 % 3 - 1, x + n % 3 - 1] * v > v * v
                    )
                xx, yy = row[x - 1] + row[x + 1] - 2 * v, up[x] + down[x] - 2 * v
                xy = (down[x + 1] - down[x - 1] - up[x + 1] + up[x - 1]) / 4
                determinant = xx * yy - xy * xy
                if is_suppressed or _MAX_EDGE_RATIO * determinant <= (xx + yy) ** 2:
                    continue
                dx, dy = (row[x + 1] - row[x - 1]) / 2, (down[x] - up[x]) / 2
                blobs[count, 0] = x + min(max((xy * dy - yy * dx) / determinant, -1), 1)
                blobs[count, 1] = y + min(max((xy * dx - xx * dy) / determinant, -1), 1)
                blobs[count, 2] = s + (finer[x] - coarser[x]) / (
                    2 * (finer[x] + coarser[x] - 2 * v)
                )
                blobs[count, 3] = abs(v)
                count += 1
    return blobs[:count]


def _build_grid(side: int) -> Array:
    """Return the x and y coordinates of a square grid centred on the origin, in row-major order."""
    return (np.indices((side, side))[::-1].reshape(2, -1) - (side - 1) / 2).astype(np.float32)


_ORIENTATION_GRID, _DESCRIPTOR_GRID = _build_grid(11), _build_grid(_PATCH_SIDE + 2)
_ORIENTATION_WEIGHTS = (
    np.exp(-(_ORIENTATION_GRID**2).sum(axis=0) / 8) * (np.abs(_ORIENTATION_GRID) < 5).all(axis=0)
).astype("f4")


@compile_kernel
def _sample_patch(
    image: Array, x: float, y: float, size: float, angle: float, grid: Array
) -> Array:
    """Sample `image` bilinearly on `grid`, scaled by `size`, rotated, and centred on (x, y)."""
    height, width = image.shape
    x0, y0, zero = np.float32(x), np.float32(y), np.float32(0)
    cosine, sine = np.float32(size * math.cos(angle)), np.float32(size * math.sin(angle))
    max_x, max_y = np.float32(width - 1.001), np.float32(height - 1.001)
    pixels, stride, one = image.ravel(), np.uint32(width), np.uint32(1)
    values = np.empty(grid.shape[1], np.float32)
    for n in range(len(values)):
        u = min(max(x0 + grid[0, n] * cosine - grid[1, n] * sine, zero), max_x)
        v = min(max(y0 + grid[0, n] * sine + grid[1, n] * cosine, zero), max_y)
        row, column = np.floor(v), np.floor(u)
        i = np.uint32(row * np.float32(width) + column)
        upper = pixels[i] + (u - column) * (pixels[i + one] - pixels[i])
        lower = pixels[i + stride] + (u - column) * (pixels[i + stride + one] - pixels[i + stride])
        values[n] = upper + (v - row) * (lower - upper)
    return values


@compile_kernel
def _approximate_angle(x: np.float32, y: np.float32) -> np.float32:
    """Return the direction of (x, y) in turns, to a third of a degree. Faster than `atan2`."""
    ratio = min(abs(x), abs(y)) / (max(abs(x), abs(y)) + np.float32(1e-12))
    turns = ratio * (np.float32(0.125) + np.float32(0.0435) * (np.float32(1) - ratio))
    turns = np.float32(0.25) - turns if abs(y) > abs(x) else turns
    turns = np.float32(0.5) - turns if x < 0 else turns
    return np.float32(1) - turns if y < 0 else turns


@compile_kernel
def _find_orientations(patch: Array) -> tuple[float, float]:
    """Return the dominant gradient direction of a flat 11x11 patch, and a second or `_NO_ANGLE`."""
    positions, weights = np.empty(97, np.float32), np.empty(97, np.float32)
    for n in range(97):  # Samples 12 to 108: the first to the last that has four neighbours.
        gx, gy = patch[n + 13] - patch[n + 11], patch[n + 23] - patch[n + 1]
        positions[n] = _approximate_angle(gx, gy) * np.float32(_ORIENTATION_BINS)
        weights[n] = np.sqrt(gx * gx + gy * gy) * _ORIENTATION_WEIGHTS[n + 12]
    bins = np.zeros(_ORIENTATION_BINS + 2, np.float32)
    smoothed = np.empty(_ORIENTATION_BINS, np.float32)
    for n in range(97):
        lower_bin = np.uint32(positions[n])
        upper_weight = weights[n] * (positions[n] - np.float32(lower_bin))
        bins[lower_bin] += weights[n] - upper_weight
        bins[lower_bin + 1] += upper_weight
    bins[0], bins[1], bins = bins[0] + bins[-2], bins[1] + bins[-1], bins[:_ORIENTATION_BINS]
    for n in range(_ORIENTATION_BINS):
        smoothed[n - 1] = bins[n - 2] + 2 * bins[n - 1] + bins[n]
    first_angle, second_angle, max_peak = 0.0, _NO_ANGLE, smoothed.max()
    for n in range(_ORIENTATION_BINS):
        left, peak, right = smoothed[n - 2], smoothed[n - 1], smoothed[n]
        if peak > max(left, right, _MIN_SECOND_PEAK_RATIO * max_peak):
            turns = (n - 1 + (left - right) / (2 * (left + right - 2 * peak))) / _ORIENTATION_BINS
            if peak == max_peak:
                first_angle = 2 * math.pi * turns
            else:
                second_angle = 2 * math.pi * turns
    return first_angle, second_angle


@compile_kernel
def _describe_blobs(octave: Array, blobs: Array, pooling: Array) -> tuple[Array, Array, Array]:
    """Return the geometry, descriptor and blob index of one or two keypoints per blob."""
    geometry = np.empty((2 * len(blobs), 4), np.float32)
    descriptors = np.empty((2 * len(blobs), 128), np.float32)
    blob_indices = np.empty(2 * len(blobs), np.int64)
    count = 0
    for blob_index in range(len(blobs)):
        x, y, level, _ = blobs[blob_index]
        size, image = _BLUR_SIGMAS[0] * 2 ** (level / 3), octave[int(level + 0.5)]
        for angle in _find_orientations(_sample_patch(image, x, y, size, 0.0, _ORIENTATION_GRID)):
            if angle > _NO_ANGLE:
                patch = _sample_patch(
                    image, x, y, _PATCH_SPACING_SIGMAS * size, angle, _DESCRIPTOR_GRID
                )
                _pool_gradients(
                    patch.reshape(_PATCH_SIDE + 2, _PATCH_SIDE + 2), pooling, descriptors[count]
                )
                geometry[count, 0], geometry[count, 1] = x, y
                geometry[count, 2], geometry[count, 3] = size, angle
                blob_indices[count] = blob_index
                count += 1
    return geometry[:count], descriptors[:count], blob_indices[:count]


@compile_kernel
def _pool_gradients(patch: Array, pooling: Array, descriptor: Array) -> None:
    """Fill `descriptor` with 4x4 cells of 8 directions, splitting each gradient between two."""
    count, zero, sqrt2 = _PATCH_SIDE * _PATCH_SIDE, np.float32(0), np.float32(math.sqrt(2))
    gradients, components = np.empty((2, count), np.float32), np.empty((8, count), np.float32)
    for y in range(_PATCH_SIDE):
        for x in range(_PATCH_SIDE):
            gradients[0, y * _PATCH_SIDE + x] = patch[y + 1, x + 2] - patch[y + 1, x]
            gradients[1, y * _PATCH_SIDE + x] = patch[y + 2, x + 1] - patch[y, x + 1]
    for n in range(count):
        gx, gy = gradients[0, n], gradients[1, n]
        for quadrant in range(4):
            components[2 * quadrant, n] = max(gx - abs(gy), zero)
            components[2 * quadrant + 1, n] = max(min(gx, gy), zero) * sqrt2
            gx, gy = gy, -gx
    total = np.float32(1e-3)
    for direction in range(8):
        for row in range(4):
            a = b = c = d = zero
            # A row of cells covers its quarter of the patch and half of each adjacent quarter.
            for n in range(max(64 * row - 32, 0), min(64 * row + 96, count)):
                value, m = components[direction, np.uint32(n)], np.uint32(n)
                a, b = a + value * pooling[4 * row, m], b + value * pooling[4 * row + 1, m]
                c, d = c + value * pooling[4 * row + 2, m], d + value * pooling[4 * row + 3, m]
            i = 16 * direction + 4 * row
            descriptor[i], descriptor[i + 1], descriptor[i + 2], descriptor[i + 3] = a, b, c, d
            total += a + b + c + d
    for n in range(128):
        descriptor[n] = np.sqrt(min(descriptor[n] / total, np.float32(_MAX_BIN_FRACTION)))
