import cv2
import numpy as np
import pytest

from vcdstream.descriptors.keypoints import find_keypoints, mirror_descriptors, mirror_geometry
from vcdstream.media.synthetic import generate_clip

LUMA = cv2.cvtColor(generate_clip(1, size=(480, 270)).render_frame(1.0), cv2.COLOR_RGB2GRAY)


def measure_match_rate(geometry, descriptors):
    """Return the fraction of keypoints whose nearest descriptor in `LUMA` has their position."""
    original = find_keypoints(LUMA, 500)
    nearest = (descriptors @ original.descriptors.T).argmax(axis=1)
    return (np.abs(geometry[:, :2] - original.geometry[nearest, :2]).max(axis=1) < 0.02).mean()


def test_mirroring_permutes_descriptors():
    geometry, descriptors = find_keypoints(cv2.flip(LUMA, 1), 100)
    assert measure_match_rate(mirror_geometry(geometry), mirror_descriptors(descriptors)) > 0.85


def test_keypoints_match_after_90_degree_rotation():
    geometry, descriptors = find_keypoints(cv2.rotate(LUMA, cv2.ROTATE_90_CLOCKWISE), 100)
    assert measure_match_rate(np.c_[geometry[:, 1], 1 - geometry[:, 0]], descriptors) > 0.85


def test_keypoints_match_after_downscaling_and_gamma():
    downscaled = cv2.resize(LUMA, (200, 112), interpolation=cv2.INTER_AREA)
    edited = (255 * (downscaled / 255) ** 0.6).astype("u1")
    assert measure_match_rate(*find_keypoints(edited, 60)) > 0.5


@pytest.mark.parametrize("shape", [(180, 320), (76, 758), (8, 8)])
def test_uniform_image_has_no_keypoints(shape):
    assert find_keypoints(np.full(shape, 90, np.uint8), 100).descriptors.shape == (0, 128)
