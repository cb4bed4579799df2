import numpy as np
import pytest

from vcdstream.descriptors.correlogram import (
    COLOUR_COUNT,
    compute_correlogram,
    count_colours,
    quantise_colours,
)


def test_rgb_cube_quantises_to_all_166_colours():
    cube = np.indices((52, 52, 52)).reshape(3, 52, -1).transpose(1, 2, 0) * 5
    colours = quantise_colours(np.ascontiguousarray(cube, np.uint8))
    assert np.unique(colours).tolist() == [*range(COLOUR_COUNT)]


def test_correlogram_distinguishes_solid_regions_from_shuffled_pixels():
    solid = np.repeat(np.array([3, 7], np.uint8), 120 * 60).reshape(120, 120)
    shuffled = np.random.default_rng(0).permutation(solid.ravel()).reshape(120, 120)
    for colours, expected in (solid, 0.98), (shuffled, 0.5):
        correlogram = compute_correlogram(count_colours(colours)[0, 0])
        assert correlogram[[3, 7]] == pytest.approx(expected, abs=0.02)


def test_cell_counts_are_additive_and_mirror_invariant():
    colours = np.random.default_rng(0).integers(0, 5, (50, 70), np.uint8)
    expected = count_colours(colours)[0, 0]
    assert count_colours(colours[:, ::-1], 3, 3).sum((0, 1)) == pytest.approx(expected, rel=1e-4)
