import numpy as np
import pytest

from tests.audio_samples import (
    FEATURELESS_SIGNALS,
    extract_reference_rows,
    extract_rows,
    make_music,
    make_silence,
    slice_samples,
    split_into_chunks,
)
from vcdstream.methods.sound import SoundMethod

METHOD = SoundMethod()


def extract_query_rows(samples):
    return extract_rows(METHOD.create_query_extractor(), split_into_chunks(samples))


def find_neighbours(references, samples, active_mask=None):
    index = METHOD.build_index([extract_reference_rows(reference) for reference in references])
    active_mask = np.ones(len(references), bool) if active_mask is None else np.array(active_mask)
    return METHOD.search_index(index, extract_query_rows(samples), active_mask)


@pytest.mark.parametrize("speed", [1, 25 / 24, 24 / 25])
def test_neighbours_have_correct_reference_offset_and_speed(speed):
    references = [make_music(seed, 10) for seed in range(4)]
    neighbours = find_neighbours(references, slice_samples(make_music(2, 10, speed), 3.01, 7))
    assert len(neighbours) >= 6
    for neighbour in neighbours:
        assert (neighbour.reference_index, neighbour.speed) == (2, speed)
        assert neighbour.reference_time == pytest.approx((neighbour.start + 3.01) * speed, abs=0.03)


def test_shared_audio_returns_the_first_twelve_active_references():
    active_mask = [False] * 2 + [True] * 28
    neighbours = find_neighbours([make_music(1, 3)] * 30, make_music(1, 3), active_mask)
    assert {neighbour.reference_index for neighbour in neighbours} == set(range(2, 14))


def test_unrelated_audio_has_no_neighbours():
    assert find_neighbours([make_music(seed, 20) for seed in range(8)], make_music(99, 30)) == []


@pytest.mark.parametrize("name", FEATURELESS_SIGNALS)
def test_silence_hum_and_tones_do_not_match_themselves(name):
    assert find_neighbours([FEATURELESS_SIGNALS[name]], FEATURELESS_SIGNALS[name]) == []


def test_nearly_empty_references_can_be_indexed():
    assert find_neighbours([make_silence(0.01), make_silence(0)], make_music(1, 2)) == []


def test_silence_produces_no_query_rows():
    assert not len(extract_query_rows(make_silence(5)))


def test_one_hour_needs_under_1_mib_of_rows_and_1_5_mb_of_index():
    rows = extract_reference_rows(make_music(1, 36))
    assert 100 * rows.nbytes < 2**20
    assert sum(array.nbytes for array in METHOD.build_index([rows] * 100).values()) < 1.5e6
