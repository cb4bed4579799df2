"""The components of training, and the predictions of a trained model."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score
from sklearn.metrics.pairwise import additive_chi2_kernel, euclidean_distances

from tests.concepts.scenes import draw_scene
from vcdstream.concepts.descriptors import compute_descriptors, list_descriptor_names
from vcdstream.concepts.distances import compute_distances
from vcdstream.concepts.fusion import compute_fusion_weights, get_ratio_weight, select_forward
from vcdstream.concepts.label_noise import select_clean_examples
from vcdstream.concepts.model import select_prefixed_arrays
from vcdstream.concepts.precision import compute_average_precision
from vcdstream.media.synthetic import generate_clip
from vcdstream.media.video_decoder import compute_frame_size


@pytest.mark.parametrize("seed", range(20))
def test_average_precision_equals_scikit_learns_even_with_ties(seed):
    rng = np.random.default_rng(seed)
    scores, positive_mask = rng.integers(0, 12, 50), rng.permutation(50) < 1 + seed
    expected = average_precision_score(positive_mask, scores)
    assert compute_average_precision(scores, positive_mask) == pytest.approx(expected)


def test_distances_equal_scikit_learns():
    rows = np.random.default_rng(0).integers(0, 256, (6, 100), np.uint8)
    roots = rows.astype(float)
    squared, chi = compute_distances(rows, rows)
    assert squared == pytest.approx(euclidean_distances(roots, squared=True), rel=1e-3)
    assert chi == pytest.approx(-additive_chi2_kernel(roots**2), rel=1e-3)


def test_fusion_keeps_complementary_svms_and_drops_a_bad_pool():
    positive = np.arange(40) < 4
    halves = np.stack([np.arange(40) < 2, positive & (np.arange(40) >= 2)]).astype(float)
    validation = np.vstack([-5.0 * positive, halves, -1.0 * positive])
    assert sorted(select_forward(validation[:3], positive)) == [1, 2]
    assert compute_fusion_weights(validation, ["a", "a", "a", "b"], positive).tolist() == [
        0,
        0.5,
        0.5,
        0,
    ]


def test_papers_fusion_weights():
    ratios = 1, 0.96, 0.95, 0.75, 0.74, 0.5, 0.49
    assert [get_ratio_weight(ratio) for ratio in ratios] == [1, 1, 0.75, 0.75, 0.5, 0.5, 0]


@pytest.mark.parametrize("seed", range(5))
def test_select_clean_examples_drops_mislabelled_examples(seed):
    rng = np.random.default_rng(seed)
    truth = np.arange(240) % 6
    points = 3 * np.eye(6, 20)[truth] + rng.normal(0, 0.4, (240, 20))
    mislabelled = rng.random(240) < 0.3
    labels = np.where(mislabelled, (truth + rng.integers(1, 6, 240)) % 6, truth)
    distances = euclidean_distances(points, squared=True).astype(np.float32)
    distances /= distances.mean()
    keep_mask = select_clean_examples(distances, labels, 8)
    assert keep_mask[mislabelled].mean() < 0.3 and keep_mask[~mislabelled].mean() > 0.97
    assert select_clean_examples(distances, truth, 8).all()
    assert np.bincount(labels[select_clean_examples(distances, labels, 30)]).min() >= min(
        30, np.bincount(labels).min()
    )


def test_held_out_images_get_only_the_correct_tag(model):
    assert model.concepts == ["chart", "pitch"]
    for seed in range(100, 105):
        for kind, tags in ("chart", [1, 0]), ("pitch", [0, 1]), ("studio", [0, 0]):
            assert model.predict_image(draw_scene(kind, seed)).scores.round().tolist() == tags


def test_outlier_images_get_no_tag(model):
    noise = np.random.default_rng(0).integers(0, 256, (180, 320, 3), np.uint8)
    flat = [np.full_like(noise, colour) for colour in (0, 255, (50, 140, 50))]
    others = [generate_clip(seed, 1, (320, 180)).render_frame(0) for seed in range(5)]
    for picture in noise, draw_scene("text", 0), *flat, *others:
        assert model.predict_image(picture).scores.max() < 0.5


@pytest.mark.parametrize("aspect", [0.01, 9 / 16, 1, 100])
def test_every_shape_has_the_same_descriptors(model, aspect):
    width, height = compute_frame_size(aspect)
    picture = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    descriptors = compute_descriptors(picture, select_prefixed_arrays(model.arrays, "vocabulary"))
    assert list(descriptors) == list_descriptor_names()
    for name, vector in descriptors.items():
        assert vector.shape == model.arrays[f"examples/{name}"].shape[1:] and vector.any()
