import numpy as np
import pytest

from vcdstream.descriptors import histograms
from vcdstream.descriptors.chunks import Chunker
from vcdstream.descriptors.views import FrameView, remove_borders
from vcdstream.media.samples import SampledFrame


def make_luma(seed):
    blocks = np.random.default_rng(seed).integers(50, 250, (9, 16), np.uint8)
    return blocks.repeat(10, axis=0).repeat(10, axis=1)


def chunk_frames(frames, interval_seconds=1 / 3, max_seconds=2.0):
    """Return the frame indices of each chunk."""
    chunker = Chunker(max_seconds)
    views = [
        FrameView(index * interval_seconds, luma, luma, np.eye(3))
        for index, luma in enumerate(frames)
    ]
    chunks = [chunk for view in views for chunk in chunker.add_view(view)] + chunker.flush()
    return [[round(view.time / interval_seconds) for view in chunk] for chunk in chunks]


def test_scene_change_ends_chunk():
    assert chunk_frames([make_luma(1)] * 2 + [make_luma(2)] * 3) == [[0, 1], [2, 3, 4]]


def test_blank_frames_and_outliers_are_skipped():
    scene, black = make_luma(1), np.zeros((90, 160), np.uint8)
    assert chunk_frames([black, scene, make_luma(2), scene, black, scene]) == [[1, 3, 5]]


def test_static_scene_is_split_at_max_seconds():
    assert chunk_frames([make_luma(1)] * 6, max_seconds=0.6) == [[0, 1, 2], [3, 4, 5]]


def test_sparse_frames_are_emitted_immediately():
    chunker, luma = Chunker(2.0), make_luma(1)
    counts = [len(chunker.add_view(FrameView(time, luma, luma, np.eye(3)))) for time in (0, 2, 4)]
    assert counts == [0, 2, 1]


def test_remove_borders_returns_content_and_its_homography():
    luma = np.pad(make_luma(1), ((0, 10), (20, 20)), constant_values=16)
    view = remove_borders(SampledFrame(0.0, luma, np.dstack([luma] * 3), luma))
    assert (view.luma == make_luma(1)).all()
    assert view.homography == pytest.approx(np.array([[0.8, 0, 0.1], [0, 0.9, 0], [0, 0, 1]]))


def test_histograms_have_the_published_sizes_and_bins():
    stripes = np.tile(np.repeat(np.array([0, 255], np.uint8), 4), (90, 20))
    edge_histogram = histograms.compute_edge_histogram(stripes).reshape(16, 10)
    assert edge_histogram[:, 0].min() > 0.4 and not edge_histogram[:, 1:].any()
    grey_histogram = histograms.compute_grey_histogram(stripes).reshape(9, 20)
    assert grey_histogram[:, 0] + grey_histogram[:, 19] == pytest.approx(1)
    assert histograms.compute_colour_histogram(np.dstack([stripes] * 3)).shape == (192,)


def test_thumbnail_is_invariant_to_contrast():
    low_contrast = (make_luma(1) // 2 + 60).astype(np.uint8)
    expected = histograms.compute_thumbnail(make_luma(1))
    assert histograms.compute_thumbnail(low_contrast) == pytest.approx(expected, abs=0.02)
