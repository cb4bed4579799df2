import cv2
import numpy as np
import pytest

from vcdstream.matching.video import grids
from vcdstream.media.synthetic import generate_clip

LUMA = cv2.cvtColor(generate_clip(1).render_frame(1.0), cv2.COLOR_RGB2GRAY)


@pytest.mark.parametrize("seed", range(8))
def test_refine_homography_corrects_small_errors(seed):
    rng = np.random.default_rng(seed)
    square = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]])
    initial = cv2.getPerspectiveTransform(
        square, np.float32(square + rng.uniform(-0.02, 0.02, (4, 2)))
    )
    low_contrast = (LUMA // 2 + 40).astype(np.uint8)
    homography, similarity = grids.refine_homography(
        low_contrast, grids.warp_and_bandpass([LUMA], np.eye(3))[0], initial, 8
    )
    assert grids.project_corners(homography) == pytest.approx(square, abs=0.005)
    assert similarity > 0.9


@pytest.mark.parametrize(
    "homography",
    [
        np.full((3, 3), np.nan),
        np.zeros((3, 3)),
        np.diag([1e6, 1e6, 1]),
        np.diag([0.01, 0.01, 1]),
        np.array([[1, 0, 0], [0, 1, 0], [-1.0, 0, 1]]),
    ],
)
def test_is_valid_homography_rejects_degenerate_matrices(homography):
    assert not grids.is_valid_homography(homography)
