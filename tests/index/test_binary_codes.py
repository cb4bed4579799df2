import numpy as np
import pytest

from vcdstream.index import binary_codes


@pytest.mark.parametrize("code_count", [1, 300, 40_000])
def test_find_nearest_probes_cells_across_unreliable_bits(code_count):
    rng = np.random.default_rng(code_count)
    projected = rng.normal(size=(code_count, 128))
    codes = binary_codes.encode_signs(projected)
    starts, entries = binary_codes.build_inverted_lists(np.split(codes, [code_count // 2]))
    assert sorted(entries[:, 2]) == list(range(code_count))

    queries = projected[:50].copy()
    reliability = np.abs(queries[:, : binary_codes.MAX_CELL_BITS])
    unreliable_bits = reliability.argsort(axis=1)[:, :12].astype("u1")
    flipped_bits = unreliable_bits[:, :3]
    np.put_along_axis(queries, flipped_bits, -np.take_along_axis(queries, flipped_bits, 1), 1)
    queries[:, [64, 127]] *= -1
    indices, distances = binary_codes.find_nearest(
        starts, entries, binary_codes.encode_signs(queries), unreliable_bits, 2, 8
    )
    assert indices.tolist() == [[index, -1] for index in range(len(queries))]
    assert set(distances[:, 0]) == {2}


@pytest.mark.parametrize("seed", range(5))
def test_find_nearest_exhaustive_minimises_hamming_distance(seed):
    rng = np.random.default_rng(seed)
    words, candidates = (rng.integers(2**64, size=n, dtype=np.uint64) for n in (70, 1 + 40 * seed))
    all_distances = np.bitwise_count(words[:, None] ^ candidates)
    indices, distances = binary_codes.find_nearest_exhaustive(words, candidates)
    assert indices.tolist() == all_distances.argmin(axis=1).tolist()
    assert distances.tolist() == all_distances.min(axis=1).tolist()
