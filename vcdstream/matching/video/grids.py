"""Warps a source's frame onto a small grid, and compares it with a reference's cell by cell.

Both are band-passed first, which removes brightness and fine noise, and the correlation removes
contrast. A homography maps the reference's unit square to the source's.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vcdstream.matching import thresholds
from vcdstream.util.arrays import Array, compile_kernel

GRID_SHAPE = 36, 64
CELL_HEIGHT, CELL_WIDTH = 6, 8
_ENERGY_FLOOR = 0.1
"""Squared grey levels added to each cell's energy, so that flat cells have agreement 0."""
_SCREEN_MIN, _SCREEN_MAX = 0.01, 0.99
"""The screen coordinates between which a cell's centre counts as on screen."""
_DAMPING_SHARE = 0.001
"""Share of the translation terms added to the diagonal, which keeps the equations solvable."""
_MIN_PYRAMID_SIZE_PIXELS = 8
_UNIT_CORNERS = np.array([[0.0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]])


class CellComparison(NamedTuple):
    """For each pair of grids and each cell: the correlation, and the mean square of each grid."""

    agreement: Array
    query_energy: Array
    reference_energy: Array

    @property
    def weights(self) -> Array:
        """The amount of texture in the reference's cells, from 0 to 1."""
        return self.reference_energy / (
            self.reference_energy + thresholds.HALF_WEIGHT_TEXTURE_ENERGY
        )

    def compute_similarity(self, cell_mask: Array) -> Array:
        """Return about 0.08 by chance and 1 for equal frames. An overlay costs only its share."""
        weights = self.weights * cell_mask
        weighted_sum = (weights * np.maximum(self.agreement, 0) ** 2).sum(axis=(-2, -1))
        return np.asarray(weighted_sum / (weights.sum(axis=(-2, -1)) + 1))


def project_corners(homography: Array) -> Array:
    points = _UNIT_CORNERS @ homography.T
    corners: Array = points[:, :2] / points[:, 2:]
    return corners


def compute_corner_distance(a: Array, b: Array) -> float:
    """Return the largest difference in any corner coordinate between homographies `a` and `b`."""
    return float(np.abs(project_corners(a) - project_corners(b)).max())


def is_valid_homography(homography: Array) -> bool:
    """Return whether the projected reference is finite, not folded, and of a verifiable size."""
    if not np.isfinite(homography).all():
        return False
    min_depth = thresholds.MIN_HOMOGRAPHY_DEPTH_RATIO * abs(homography[2, 2]) + 1e-9
    if (_UNIT_CORNERS @ homography[2]).min() < min_depth:
        return False
    corners = project_corners(homography)
    if np.abs(corners).max() >= thresholds.MAX_CORNER_COORDINATE:
        return False
    area = cv2.contourArea(corners.astype(np.float32))
    return thresholds.MIN_PROJECTED_AREA < area < thresholds.MAX_PROJECTED_AREA


def warp_and_bandpass(
    images: Sequence[Array], homography: Array, shape: tuple[int, int] = GRID_SHAPE
) -> Array:
    """Return the region of each image that `homography` selects, as band-passed grids."""
    grids = np.empty((len(images), *shape), np.float32)
    area = cv2.contourArea(project_corners(homography).astype(np.float32))
    for image, grid in zip(images, grids, strict=True):
        height, width = image.shape
        scale = 1
        while (
            area * image.size > thresholds.MAX_PIXELS_PER_GRID_SAMPLE * grid.size
            and min(image.shape) > _MIN_PYRAMID_SIZE_PIXELS
        ):
            image, scale = cv2.pyrDown(image), 2 * scale
        _warp_and_bandpass(np.ascontiguousarray(image), homography, width, height, scale, grid)
    return grids


@compile_kernel
def _warp_and_bandpass(
    image: Array, h: Array, width: int, height: int, scale: int, grid: Array
) -> None:
    """Sample `image` bilinearly through homography `h`, and subtract a 7x7 from a 3x3 blur."""
    rows, columns = grid.shape
    right, bottom = image.shape[1] - 1.001, image.shape[0] - 1.001
    padded = np.empty((rows + 6, columns + 6), np.float32)
    xs, ys = np.empty(columns, np.float32), np.empty(columns, np.float32)
    for row in range(rows):
        v = (row + 0.5) / rows
        for column in range(columns):
            u = (column + 0.5) / columns
            w = 1 / max(h[2, 0] * u + h[2, 1] * v + h[2, 2], 1e-3)
            x = ((h[0, 0] * u + h[0, 1] * v + h[0, 2]) * w * width - 0.5) / scale
            y = ((h[1, 0] * u + h[1, 1] * v + h[1, 2]) * w * height - 0.5) / scale
            xs[column], ys[column] = min(max(x, 0), right), min(max(y, 0), bottom)
        line = padded[row + 3]
        for column in range(columns):
            i, j = np.uint32(ys[column]), np.uint32(xs[column])
            dy, dx = ys[column] - np.float32(i), xs[column] - np.float32(j)
            a, b = np.float32(image[i, j]), np.float32(image[i, j + 1])
            c, d = np.float32(image[i + 1, j]), np.float32(image[i + 1, j + 1])
            upper = a + dx * (b - a)
            line[column + 3] = upper + dy * (c + dx * (d - c) - upper)
        for k in range(3):
            line[k], line[columns + 3 + k] = line[3], line[columns + 2]
    for k in range(3):
        for column in range(columns + 6):
            padded[k, column] = padded[3, column]
            padded[rows + 3 + k, column] = padded[rows + 2, column]
    narrow_sums, wide_sums = np.empty(columns + 6, np.float32), np.empty(columns + 6, np.float32)
    for row in range(rows):
        for column in range(columns + 6):
            centre_sum = padded[row + 2, column] + padded[row + 3, column] + padded[row + 4, column]
            narrow_sums[column] = centre_sum + np.float32(5) * padded[row + 3, column]
            wide_sums[column] = centre_sum + padded[row, column] + padded[row + 1, column]
            wide_sums[column] += padded[row + 5, column] + padded[row + 6, column]
        for column in range(columns):
            narrow_blur = (
                narrow_sums[column + 2]
                + np.float32(6) * narrow_sums[column + 3]
                + narrow_sums[column + 4]
            )
            wide_blur = np.float32(0)
            for k in range(7):
                wide_blur += wide_sums[column + k]
            grid[row, column] = narrow_blur * np.float32(1 / 64) - wide_blur * np.float32(1 / 49)


def compare_cells(query: Array, reference: Array) -> CellComparison:
    return CellComparison(*_correlate_cells(query, reference))


@compile_kernel
def _correlate_cells(query: Array, reference: Array) -> tuple[Array, Array, Array]:
    """`query` has either one grid, or one for each grid of `reference`."""
    grid_count, rows, columns = reference.shape
    shape = grid_count, rows // CELL_HEIGHT, columns // CELL_WIDTH
    agreement = np.empty(shape, np.float32)
    query_energy, reference_energy = np.empty(shape, np.float32), np.empty(shape, np.float32)
    for n in range(grid_count):
        query_grid, reference_grid = query[n % len(query)], reference[n]
        for i in range(shape[1]):
            for j in range(shape[2]):
                ab = aa = bb = np.float32(0)
                for y in range(CELL_HEIGHT):
                    for x in range(CELL_WIDTH):
                        a = query_grid[i * CELL_HEIGHT + y, j * CELL_WIDTH + x]
                        b = reference_grid[i * CELL_HEIGHT + y, j * CELL_WIDTH + x]
                        ab, aa, bb = ab + a * b, aa + a * a, bb + b * b
                size = CELL_HEIGHT * CELL_WIDTH
                agreement[n, i, j] = ab / np.sqrt(
                    (aa + _ENERGY_FLOOR * size) * (bb + _ENERGY_FLOOR * size)
                )
                query_energy[n, i, j], reference_energy[n, i, j] = aa / size, bb / size
    return agreement, query_energy, reference_energy


@compile_kernel
def get_on_screen_mask(h: Array, rows: int, columns: int) -> Array:
    """Return the mask of a grid's cells whose centres homography `h` maps onto the screen."""
    mask = np.empty((rows // CELL_HEIGHT, columns // CELL_WIDTH), np.bool_)
    for i in range(mask.shape[0]):
        for j in range(mask.shape[1]):
            u, v = (j + 0.5) / mask.shape[1], (i + 0.5) / mask.shape[0]
            w = h[2, 0] * u + h[2, 1] * v + h[2, 2]
            x, y = h[0, 0] * u + h[0, 1] * v + h[0, 2], h[1, 0] * u + h[1, 1] * v + h[1, 2]
            mask[i, j] = (
                _SCREEN_MIN * w < x < _SCREEN_MAX * w and _SCREEN_MIN * w < y < _SCREEN_MAX * w
            )
    return mask


def upsample_cells(cells: Array) -> Array:
    """Repeat each cell's value over the cell's pixels."""
    return cells.repeat(CELL_HEIGHT, axis=-2).repeat(CELL_WIDTH, axis=-1).astype(np.float32)


def refine_homography(
    image: Array,
    reference: Array,
    homography: Array,
    iterations: int,
    min_gain: float = thresholds.MIN_REFINEMENT_GAIN,
) -> tuple[Array, float]:
    """Fit `homography` to grid `reference` by Gauss-Newton, and return it with its similarity.

    The search stops at an iteration that adds less than `min_gain` to the similarity.
    """
    best = homography, -1.0
    all_cells = np.ones((reference.shape[0] // CELL_HEIGHT, reference.shape[1] // CELL_WIDTH), bool)
    for remaining in range(iterations, -1, -1):
        query = warp_and_bandpass([image], homography, reference.shape)
        cells = compare_cells(query, reference[None])
        on_screen_mask = get_on_screen_mask(homography, *reference.shape)
        similarity = float(
            CellComparison(cells.agreement * on_screen_mask, *cells[1:]).compute_similarity(
                all_cells
            )[0]
        )
        if similarity < best[1] + min_gain:
            break
        best = homography, similarity
        if remaining:
            weights = (
                cells.weights[0]
                * on_screen_mask
                * (cells.agreement[0].clip(0) ** 2 + thresholds.REFINEMENT_WEIGHT_FLOOR)
            )
            normal, gradient = _build_normal_equations(
                query[0], reference, cells.query_energy[0], cells.reference_energy[0], weights
            )
            update = np.append(np.linalg.solve(normal, gradient), 0).reshape(3, 3)
            homography = (
                homography
                @ _UNCENTRE
                @ (np.eye(3) + thresholds.REFINEMENT_STEP_FACTOR * update)
                @ _CENTRE
            )
            if not is_valid_homography(homography):
                break
            homography /= homography[2, 2]
    return best


_CENTRE = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])
_UNCENTRE = np.linalg.inv(_CENTRE)


@compile_kernel
def _build_normal_equations(
    query: Array, reference: Array, query_energy: Array, reference_energy: Array, weights: Array
) -> tuple[Array, Array]:
    """Return the damped equations for the eight parameters of a small update about the centre."""
    rows, columns = reference.shape
    normal, gradient = np.zeros((8, 8), np.float32), np.zeros(8, np.float32)
    jacobian = np.empty(8, np.float32)
    for y in range(1, rows - 1):
        for x in range(1, columns - 1):
            i, j = y // CELL_HEIGHT, x // CELL_WIDTH
            weight = np.float32(weights[i, j] / (reference_energy[i, j] + 1))
            gain = np.sqrt(
                (reference_energy[i, j] + _ENERGY_FLOOR) / (query_energy[i, j] + _ENERGY_FLOOR)
            )
            u, v = (x + 0.5) / columns - 0.5, (y + 0.5) / rows - 0.5
            gx = (
                reference[y, x + 1]
                - reference[y, x - 1]
                + gain * (query[y, x + 1] - query[y, x - 1])
            )
            gy = (
                reference[y + 1, x]
                - reference[y - 1, x]
                + gain * (query[y + 1, x] - query[y - 1, x])
            )
            gx, gy = gx * columns / 4, gy * rows / 4
            jacobian[0], jacobian[1], jacobian[2] = gx * u, gx * v, gx
            jacobian[3], jacobian[4], jacobian[5] = gy * u, gy * v, gy
            jacobian[6], jacobian[7] = -u * (gx * u + gy * v), -v * (gx * u + gy * v)
            residual = np.float32(reference[y, x] - gain * query[y, x])
            for a in range(8):
                scaled = weight * jacobian[a]
                gradient[a] += scaled * residual
                for b in range(8):
                    normal[a, b] += scaled * jacobian[b]
    damping = _DAMPING_SHARE * (normal[2, 2] + normal[5, 5]) + 1
    for a in range(8):
        normal[a, a] += damping
    return normal, gradient
