import numpy as np
import pytest

from vcdstream.descriptors.visual_words import compute_bag_of_words, fit_codebook


def test_codebook_converges_to_cluster_centres():
    rng = np.random.default_rng(0)
    points = np.repeat([[0, 0], [100, 50]], 1500, axis=0) + rng.normal(size=(3000, 2))
    codebook = np.sort(fit_codebook(points, 2), axis=0)
    assert codebook == pytest.approx(np.array([[0, 0], [100, 50]]), abs=0.2)
    assert len(fit_codebook(np.ones((50, 2)), 10)) == 1


def test_soft_assignment_is_gaussian_in_the_distance():
    codebook = np.array([[0], [100], [1000]], np.float32)
    weights = np.exp(-(np.array([30, 70, 970]) ** 2) / (2 * 90**2))
    expected = weights / weights.sum()
    assert compute_bag_of_words(np.array([[30]]), codebook) == pytest.approx(expected, abs=1e-5)
    assert not compute_bag_of_words(np.empty((0, 1)), codebook).any()
