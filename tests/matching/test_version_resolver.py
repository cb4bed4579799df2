import numpy as np
import pytest

from vcdstream.descriptors.views import MIRROR_HOMOGRAPHY, box_to_homography
from vcdstream.matching.version_resolver import compute_screen_overlap


def test_nearly_equal_homographies_overlap():
    pairs = np.eye(3) + np.random.default_rng(0).normal(0, 0.002, (500, 2, 3, 3))
    assert min(compute_screen_overlap(*pair) for pair in pairs) > 0.9


@pytest.mark.parametrize(
    ("other", "share"),
    [((0.6, 0, 1, 1), 0), ((0.25, 0, 0.75, 1), 0.5), ((0, 0, 1, 1), 0.5), ((0, 0, 0.5, 1), 1)],
)
def test_screen_overlap_is_relative_to_the_larger_region(other, share):
    left = box_to_homography(0, 0, 0.5, 1) @ MIRROR_HOMOGRAPHY
    assert compute_screen_overlap(left, box_to_homography(*other)) == pytest.approx(share, abs=0.03)
