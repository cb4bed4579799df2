import numpy as np
import pytest

from vcdstream.index.pivot_selection import (
    estimate_intrinsic_dimensionality,
    fit_weights,
    select_pivots,
    select_sparse_pivots,
)
from vcdstream.index.pivots import (
    BLOCK_ROWS,
    build_pivot_table,
    compute_pivot_distances,
    find_nearest,
)


def make_clustered_vectors(rng, count, length):
    centres = rng.integers(0, 200, (12, length))
    vectors = centres[rng.integers(12, size=count)] + rng.integers(0, 56, (count, length))
    return vectors.astype("u1")


def build_search_function(vectors, pivots, step, reference_indices):
    rows = np.array([compute_pivot_distances(vector, pivots, step) for vector in vectors])
    table = build_pivot_table(rows, np.arange(len(vectors)) * vectors.shape[1], reference_indices)

    def search_vectors(query, active_mask, max_distance, k, max_blocks, max_candidates):
        query_row = compute_pivot_distances(query, pivots, step)
        limits = max_distance, k, max_blocks, max_candidates
        table_rows, distances = find_nearest(
            table, vectors.ravel(), active_mask, query, query_row, step, *limits
        )
        return table.vector_offsets[table_rows] // vectors.shape[1], distances

    return search_vectors


@pytest.mark.parametrize("seed", range(20))
def test_exact_search_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    count, length = int(rng.choice([1, 5, 256, 257, 900])), int(rng.integers(1, 24))
    vectors = make_clustered_vectors(rng, count + 10, length)
    queries, vectors = vectors[:10], vectors[10:]
    reference_indices, active_mask = rng.integers(4, size=count), rng.random(4) < 0.8
    pivots = make_clustered_vectors(rng, 4, length)
    # Small steps test clipping at 255, and large ones test the quantisation error.
    step = int(rng.choice([1, 3, 40]))
    search_vectors = build_search_function(vectors, pivots, step, reference_indices)
    for query in queries:
        max_distance, k = int(rng.integers(1, 100 * length)), int(rng.integers(1, 8))
        all_distances = np.abs(vectors.astype(int) - query).sum(axis=1)
        is_eligible = active_mask[reference_indices] & (all_distances < max_distance)
        rows, distances = search_vectors(
            query, active_mask, max_distance, k, count, count + BLOCK_ROWS
        )
        assert distances.tolist() == sorted(all_distances[is_eligible])[:k]
        assert all_distances[rows].tolist() == distances.tolist()
        assert len(set(rows)) == len(rows)


def test_approximate_search_finds_near_duplicate_within_small_budget():
    rng = np.random.default_rng(0)
    vectors = make_clustered_vectors(rng, 8000, 32)
    pivots = select_pivots(vectors[:500], 16, rng, attempts=3)
    search_vectors = build_search_function(vectors, pivots, 16, np.zeros(8000, int))
    for row in range(0, 8000, 200):
        query = vectors[row] ^ rng.integers(0, 2, 32, np.uint8)
        assert search_vectors(query, np.array([True]), 500, 1, 8, 40)[0].tolist() == [row]


def test_sparse_pivots_are_separated_and_cover_all_vectors():
    rng = np.random.default_rng(1)
    vectors = make_clustered_vectors(rng, 300, 8).astype(int)
    pivots = select_sparse_pivots(vectors, 400, rng)
    separations = np.abs(pivots[:, None] - pivots).sum(axis=2)
    assert separations[~np.eye(len(pivots), dtype=bool)].min() >= 400
    assert np.abs(vectors[:, None] - pivots).sum(axis=2).min(axis=1).max() < 400


def test_fit_weights_cancels_descriptor_scale_and_increases_dimensionality():
    rng = np.random.default_rng(2)
    first, second = rng.gamma(9, size=20_000), rng.gamma(3, size=20_000)
    weights = fit_weights([first, second], 0.01)
    assert fit_weights([first, 100 * second], 0.01) * (1, 100) == pytest.approx(weights)
    initial = first / np.quantile(first, 0.01) + second / np.quantile(second, 0.01)
    fitted = weights[0] * first + weights[1] * second
    assert estimate_intrinsic_dimensionality(fitted) > estimate_intrinsic_dimensionality(initial)
