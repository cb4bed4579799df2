import shutil

import numpy as np
import pytest

from tests.footage import encode_cached, make_clip_file
from vcdstream.evaluation import TOTAL_ROW, summary
from vcdstream.evaluation.excerpts import read_excerpt
from vcdstream.evaluation.selftest import run_selftest
from vcdstream.evaluation.transformations import TRANSFORMATIONS
from vcdstream.evaluation.weaknesses import find_weaknesses
from vcdstream.library import Library
from vcdstream.media.proxy import ProxyReader
from vcdstream.media.synthetic import generate_clip
from vcdstream.model.records import Span
from vcdstream.util.errors import LibraryError, MediaError


def compute_correlation(first, second):
    return np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]


def test_selftest_scores_every_transformation_of_requested_reference():
    library = Library()
    library.add(make_clip_file(1, 4.4), "spot")
    library.add(make_clip_file(2), "other")
    rows = summary(run_selftest(library, ["spot"]).evaluation)
    assert list(rows) == [*TRANSFORMATIONS, TOTAL_ROW]
    for name in ("plain", "gamma", "mirrored", "inset", "sound-alone"):
        assert (rows[name]["found"], rows[name]["f1"] > 0.9) == (1, True), name
    assert (rows[TOTAL_ROW]["copies"], rows[TOTAL_ROW]["false"]) == (len(TRANSFORMATIONS), 0)
    with pytest.raises(LibraryError, match="no reference 'nothing'"):
        run_selftest(library, ["nothing"])


def test_selftest_reports_duplicate_reference_as_alike():
    library = Library()
    path = make_clip_file(1, 4.4, ".wav")
    library.add(path, "one")
    library.add(path, "two", superseded_ids=["one"])  # Older libraries have such pairs.
    result = run_selftest(library, profile="sound")
    assert {("one", "alike"), ("two", "alike")} & {weakness[:2] for weakness in result.weaknesses}
    assert not result.evaluation.false


def test_selftest_reports_undetected_transformations_as_missed():
    library = Library()
    library.add(make_clip_file(1, 6, ".wav"), "jingle")
    [weakness] = run_selftest(library, profile="chunks").weaknesses
    assert (weakness.kind, weakness.detail.split(", ")[0]) == ("missed", "plain")


@pytest.mark.parametrize(
    ("content", "expected_kinds"),
    [
        (generate_clip(3, 5), []),
        (generate_clip(3, 3), ["short"]),
        (generate_clip(3, 5).freeze_frame(), ["still"]),
        (generate_clip(3, 5).map_frames(lambda frame: frame // 6 + 100), ["plain"]),
    ],
)
def test_find_weaknesses_classifies_references(content, expected_kinds):
    library = Library()
    reference = library.add(encode_cached(content), "spot").reference
    assert [
        weakness.kind
        for weakness in find_weaknesses(reference, ProxyReader(library.reference_store))
    ] == expected_kinds


def test_read_excerpt_decodes_original_at_reference_time(tmp_path):
    path = shutil.copy(make_clip_file(1), tmp_path / "spot.mp4")
    reference = Library().add(path, cut=(1.2, 6)).reference
    actual, expected = read_excerpt(reference, Span(1, 3)), generate_clip(1).cut_interval(2.2, 4.2)
    for time in (0, 1.96):
        assert compute_correlation(actual.render_frame(time), expected.render_frame(time)) > 0.95
    assert compute_correlation(actual.render_all_samples(), expected.render_all_samples()) > 0.8
    shutil.copy(make_clip_file(2), path)
    with pytest.raises(MediaError, match="has changed"):
        read_excerpt(reference, Span(1, 3))


@pytest.mark.parametrize("size", [(320, 180), (180, 320)])
def test_each_transformation_keeps_only_the_tested_medium(size):
    copy, other = generate_clip(1, 1, size), generate_clip(2, 1, size)
    for name, transformation in TRANSFORMATIONS.items():
        transformed = transformation.apply(copy, other)
        assert transformed.render_frame(0.5).shape == copy.render_frame(0).shape, name
        if transformation.required_medium == "video":
            samples = transformed.render_all_samples()
            assert not samples.any() or np.array_equal(samples, other.render_all_samples()), name
        if transformation.required_medium == "audio":
            assert np.array_equal(transformed.render_frame(0.5), other.render_frame(0.5)), name
