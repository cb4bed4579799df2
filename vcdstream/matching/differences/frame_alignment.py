"""Brings a source's frame into the pixel grid of a reference's, and selects the reference frame."""

import math
from collections.abc import Sequence
from itertools import pairwise, product
from typing import NamedTuple

import cv2
import numpy as np

from vcdstream.descriptors.views import box_to_homography
from vcdstream.matching import thresholds
from vcdstream.matching.video import grids
from vcdstream.util.arrays import Array

_COARSE_SIZE = 96, 54
_IDENTITY = np.eye(3)
_MIN_QUARTER_SCALE_FLOW_PIXELS = 150
_REFINEMENT_SHAPE = 72, 128
_MAX_UNFILTERED_SCALE = 1.2
"""Source pixels per reference pixel up to which a warp needs no low-pass filter."""


class AlignedFrame(NamedTuple):
    query: Array
    """The source's frame in the reference's pixel grid."""
    homography: Array
    image_index: int
    """The index of the most similar reference image."""
    correlation: float
    """The correlation of the two at a coarse scale."""


def bandpass_image(image: Array) -> Array:
    """Keep the band of strokes and edges, without brightness, shading and pixel noise."""
    fine = cv2.GaussianBlur(image.astype(np.float32), (5, 5), thresholds.DETAIL_BLUR_SIGMA_PIXELS)
    return np.asarray(fine - cv2.blur(fine, (7, 7)))


def correlate_arrays(a: Array, b: Array) -> float:
    """Return the normalised correlation of two band-passed arrays. It is 0 if either is flat."""
    a, b = a.astype(np.float32).ravel(), b.astype(np.float32).ravel()
    floor = thresholds.DETAIL_NOISE_ENERGY * a.size / 4 + 1e-6
    return float(a @ b) / math.sqrt((float(a @ a) + floor) * (float(b @ b) + floor))


def warp_to_reference(luma: Array, homography: Array, shape: tuple[int, ...]) -> Array:
    """Return the region of `luma` that `homography` selects, as an image of `shape`."""
    if luma.shape == shape and np.array_equal(homography, _IDENTITY):
        return np.ascontiguousarray(luma)
    area = cv2.contourArea(grids.project_corners(homography).astype(np.float32))
    scale = math.sqrt(area * luma.size / math.prod(shape))
    if scale > _MAX_UNFILTERED_SCALE:
        luma = cv2.resize(luma, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)

    def build_pixel_matrix(height: int, width: int) -> Array:
        return np.array([[width, 0, -0.5], [0, height, -0.5], [0, 0, 1]])

    matrix = (
        build_pixel_matrix(*luma.shape) @ homography @ np.linalg.inv(build_pixel_matrix(*shape))
    )
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_CUBIC
    return cv2.warpPerspective(
        luma, matrix, shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE
    )


def align_frame(luma: Array, homography: Array, images: Sequence[Array]) -> AlignedFrame:
    """Align `luma` with the best of `images`, consecutive frames centred on the expected one."""
    shape, coarse_images = images[0].shape, [_bandpass_coarse(image) for image in images]
    distances = np.abs(np.arange(len(images)) - len(images) // 2)

    def try_homography(candidate: Array) -> AlignedFrame:
        query = warp_to_reference(luma, candidate, shape)
        coarse_query = _bandpass_coarse(query)
        correlations = np.array([correlate_arrays(coarse_query, image) for image in coarse_images])
        index = int((correlations - thresholds.DETAIL_FRAME_DISTANCE_PENALTY * distances).argmax())
        return AlignedFrame(query, candidate, index, float(correlations[index]))

    aligned = try_homography(homography)
    # Most copies fill the screen exactly, and a moving camera displaces a fitted homography.
    if _is_near_full_screen(homography):
        full_screen = try_homography(_IDENTITY)
        min_correlation = aligned.correlation - thresholds.FULL_SCREEN_CORRELATION_TOLERANCE
        if full_screen.correlation > max(min_correlation, thresholds.MIN_LOCATED_CORRELATION):
            return full_screen
    if aligned.correlation < thresholds.MIN_LOCATED_CORRELATION:
        # A squeeze-back can begin or end at any time, and tracking follows it late.
        squeezed = try_homography(_find_squeezed_picture(luma, images[len(images) // 2]))
        if squeezed.correlation > max(aligned.correlation, thresholds.MIN_SAME_PICTURE_CORRELATION):
            aligned = squeezed
    if thresholds.MIN_SAME_PICTURE_CORRELATION < aligned.correlation < thresholds.EXACT_CORRELATION:
        grid = grids.warp_and_bandpass([images[aligned.image_index]], _IDENTITY, _REFINEMENT_SHAPE)[
            0
        ]
        refined, _ = grids.refine_homography(
            luma, grid, aligned.homography, thresholds.DETAIL_REFINEMENT_ITERATIONS
        )
        return aligned._replace(query=warp_to_reference(luma, refined, shape), homography=refined)
    return aligned


def is_changing_fast(images: Sequence[Array]) -> bool:
    """Return whether a frame between the middle `images` could be unlike all of them."""
    middle = len(images) // 2
    coarse_images = map(_bandpass_coarse, images[max(middle - 1, 0) : middle + 2])
    return any(
        correlate_arrays(a, b) < thresholds.MIN_SAME_PICTURE_CORRELATION
        for a, b in pairwise(coarse_images)
    )


def list_steady_homographies(tracked: Array) -> list[Array]:
    """Return the homographies, other than a frame's own fit, at which captions may lie."""
    return [_IDENTITY, tracked] if _is_near_full_screen(tracked) else [tracked]


def _is_near_full_screen(homography: Array) -> bool:
    return (
        grids.compute_corner_distance(homography, _IDENTITY) < thresholds.MAX_FULL_SCREEN_DISTANCE
    )


def compensate_motion(bandpassed: Array, image: Array, target: Array) -> Array:
    """Move `bandpassed`, which is of `image`, onto `target` by optical flow.

    The flow's patches are larger than a character, so it cannot turn one character into another.
    """
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    # The preset's patches are 8 pixels wide, at the scale that is set here.
    estimator.setFinestScale(2 if min(image.shape) >= _MIN_QUARTER_SCALE_FLOW_PIXELS else 1)
    flow = estimator.calc(target, image, None)  # type: ignore[call-overload]
    flags = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return cv2.remap(bandpassed, flow, None, flags, borderMode=cv2.BORDER_REPLICATE)


def shift_patches(query_band: Array, reference_band: Array, mask: Array) -> Array:
    """Return `query_band` with each large group of `mask`'s windows moved rigidly to its best fit.

    A caption moves differently from the picture behind it, which optical flow follows instead.
    """
    columns, rows = thresholds.PATCH_JOIN_WINDOWS
    joined = cv2.dilate(mask.astype(np.uint8), np.ones((2 * rows + 3, 2 * columns + 1), np.uint8))
    boxes = cv2.connectedComponentsWithStats(joined)[2][1:]
    scale = np.tile(np.divide(query_band.shape, mask.shape)[::-1], 2)
    radius = math.ceil(thresholds.MAX_PATCH_SHIFT_SHARE * query_band.shape[1])
    padded = cv2.copyMakeBorder(query_band, radius, radius, radius, radius, cv2.BORDER_CONSTANT)
    shifted = query_band.copy()
    for box in sorted(boxes, key=lambda box: -box[cv2.CC_STAT_AREA])[
        : thresholds.MAX_SHIFTED_PATCHES
    ]:
        x, y, width, height = np.rint(box[:4] * scale).astype(int).tolist()
        template = reference_band[y : y + height, x : x + width]
        height, width = template.shape
        area = padded[y : y + height + 2 * radius, x : x + width + 2 * radius]
        scores = cv2.matchTemplate(area, template, cv2.TM_CCORR_NORMED)
        _, _, _, (column, row) = cv2.minMaxLoc(scores)
        centre = (
            _interpolate_peak(scores[row], column) + (width - 1) / 2,
            _interpolate_peak(scores[:, column], row) + (height - 1) / 2,
        )
        shifted[y : y + height, x : x + width] = cv2.getRectSubPix(area, (width, height), centre)
    return shifted


def _interpolate_peak(scores: Array, index: int) -> float:
    """Return the position of the parabola's vertex through the maximum at `index`."""
    if not 0 < index < len(scores) - 1:
        return index
    before, peak, after = scores[index - 1 : index + 2].tolist()
    return float(index + (after - before) / (2 * (2 * peak - before - after) + 1e-9))


def _find_squeezed_picture(luma: Array, image: Array) -> Array:
    """Return the homography of the upright box of `luma` that is most like `image`."""
    screen, (width, height) = _bandpass_coarse(luma), _COARSE_SIZE
    picture = cv2.resize(image, _COARSE_SIZE, interpolation=cv2.INTER_AREA)
    matches = []
    for x_scale, y_scale in product(thresholds.SQUEEZE_SCALES, repeat=2):
        size = round(width * x_scale), round(height * y_scale)
        template = bandpass_image(cv2.resize(picture, size))
        _, score, _, (x, y) = cv2.minMaxLoc(
            cv2.matchTemplate(screen, template, cv2.TM_CCORR_NORMED)
        )
        matches.append(
            (score, x / width, y / height, (x + size[0]) / width, (y + size[1]) / height)
        )
    return box_to_homography(*max(matches)[1:])


def _bandpass_coarse(image: Array) -> Array:
    return bandpass_image(cv2.resize(image, _COARSE_SIZE, interpolation=cv2.INTER_AREA))
