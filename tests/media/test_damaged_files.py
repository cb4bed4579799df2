"""Corrupted files give a result or a one-line error. tests/benchmarks/damaged.py tries 1,000."""

import random

import pytest

from tests.benchmarks.damaged import corrupt_bytes
from tests.footage import make_clip_file
from vcdstream import Library, MediaError, scan


@pytest.fixture(scope="module")
def library():
    library = Library()
    library.add(make_clip_file(1, 6), "advert")
    return library


@pytest.mark.parametrize("suffix", [".mp4", ".ts", ".mkv", ".flv", ".wav"])
def test_corrupted_file_is_scanned_or_raises_one_line_error(library, tmp_path, suffix):
    original, rng = (
        make_clip_file(2, 2, suffix, size=(160, 90)).read_bytes(),
        random.Random(suffix),
    )
    path, readable_count = tmp_path / f"damaged{suffix}", 0
    for _ in range(12):
        path.write_bytes(corrupt_bytes(original, rng))
        try:
            assert not list(scan(path, library))
            readable_count += 1
        except MediaError as error:
            assert str(error).startswith(f"{path}: ")
            assert "\n" not in str(error)
    assert readable_count
