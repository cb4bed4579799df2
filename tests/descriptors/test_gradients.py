import numpy as np
import pytest

from vcdstream.descriptors.gradients import compute_dense_sift, count_edges


def test_count_edges_bins_pixels_by_direction():
    ramp = np.tile(np.arange(0, 240, 4, dtype=np.uint8), (60, 1))
    for image, direction in (ramp, 0), (ramp[:, ::-1], 0), (ramp.T, 4):
        counts = count_edges(image, 3, 3)
        assert counts.sum() == 3600 and counts[1, 1].argmax() == 3 * 8 + direction


def test_dense_sift_is_invariant_to_brightness_and_contrast_and_zero_when_flat():
    image = np.random.default_rng(0).uniform(0, 255, (40, 64)).astype(np.float32)
    patches = compute_dense_sift(image)
    assert patches.shape == (4 * 7, 128)
    assert compute_dense_sift(image * 0.6 + 50) == pytest.approx(patches, abs=0.005)
    assert not compute_dense_sift(np.zeros_like(image)).any()
