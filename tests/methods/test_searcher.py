"""Search results must match the reference store, whichever segment holds a reference."""

import numpy as np
import pytest

from vcdstream.methods import messages, segments
from vcdstream.methods.profiles import parse_profile
from vcdstream.methods.searcher import _MAX_DELTA_SECONDS, Searcher
from vcdstream.model.references import InMemoryReferenceStore, Reference

CHUNKS_PROFILE = parse_profile("chunks")
[METHOD] = CHUNKS_PROFILE.methods


def make_vector(seed):
    shape = METHOD.reference_dtype["vector"].shape
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def add_reference(store, seed, seconds=30.0):
    """Store a reference of one row, whose id and version are `str(seed)`."""
    rows = np.zeros(1, METHOD.reference_dtype)
    rows["vector"], rows["box"] = make_vector(seed), (0, 0, 255, 255)
    rows["pivot_distances"] = METHOD.compute_pivot_distances(make_vector(seed))
    reference = Reference(str(seed), str(seed), "", "", seconds, ("video",), ("chunks",))
    assert store.put_reference(reference, {"chunks": rows.tobytes()}, None)


def search_seeds(searcher, seeds):
    """Query with the vector of each seed, and return the seeds of the neighbours."""
    searcher.refresh_indexes(CHUNKS_PROFILE)
    query = np.zeros(len(seeds), METHOD.query_dtype)
    query["vector"] = [make_vector(seed) for seed in seeds]
    response = searcher.handle_request(messages.encode_search_request({"chunks": query}))
    _, results = messages.decode_search_response(response)
    return sorted(int(version) for version, _ in results["chunks"])


@pytest.fixture
def large_store():
    """Three references that are too long for a delta segment, so their index is cached."""
    store = InMemoryReferenceStore()
    for seed in range(3):
        add_reference(store, seed, seconds=_MAX_DELTA_SECONDS)
    return store


def test_empty_library_returns_no_neighbours():
    assert search_seeds(Searcher(InMemoryReferenceStore()), [1]) == []


@pytest.mark.parametrize("seed", range(4))
def test_changes_are_visible_immediately_and_without_duplicates(seed, tmp_path):
    rng = np.random.default_rng(seed)
    store, expected = InMemoryReferenceStore(), set()
    searcher = Searcher(store, tmp_path if seed % 2 else None)
    for _ in range(60):
        reference_seed = int(rng.integers(25))
        if reference_seed in expected:
            store.remove_reference(str(reference_seed))
        else:
            add_reference(store, reference_seed, seconds=float(rng.choice([30, 5000])))
        expected ^= {reference_seed}
        assert search_seeds(searcher, range(25)) == sorted(expected)


def test_new_searcher_loads_cache_and_rebuilds_it_if_corrupt(large_store, tmp_path, monkeypatch):
    assert search_seeds(Searcher(large_store, tmp_path), range(3)) == [0, 1, 2]
    with monkeypatch.context() as patch:
        patch.setattr(large_store, "get_blobs", None)
        assert search_seeds(Searcher(large_store, tmp_path), range(3)) == [0, 1, 2]
    next(tmp_path.rglob("vectors.npy")).write_bytes(b"")
    assert search_seeds(Searcher(large_store, tmp_path), range(3)) == [0, 1, 2]


def test_cache_of_previous_layout_is_replaced(large_store, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(segments, "LAYOUT_VERSION", segments.LAYOUT_VERSION - 1)
        search_seeds(Searcher(large_store, tmp_path), range(3))
    assert search_seeds(Searcher(large_store, tmp_path), range(3)) == [0, 1, 2]
    [vectors_path] = tmp_path.rglob("vectors.npy")
    assert vectors_path.is_relative_to(tmp_path / f"chunks-{segments.LAYOUT_VERSION}")
