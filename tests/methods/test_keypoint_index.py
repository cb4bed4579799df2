import numpy as np
import pytest

from vcdstream.descriptors.keypoints import pack_geometry, unpack_geometry
from vcdstream.methods.keypoint_index import build_index, search_frame
from vcdstream.methods.keypoints import QUERY_DTYPE, REFERENCE_DTYPE


def make_reference_rows(rng, frame_count=20, keypoints_per_frame=60):
    rows = np.empty(frame_count * keypoints_per_frame, REFERENCE_DTYPE)
    rows["time"], rows["aspect"] = np.arange(frame_count).repeat(keypoints_per_frame), 16 / 9
    rows["geometry"] = pack_geometry(rng.uniform((0, 0, 2, 0), (1, 1, 8, 6), (len(rows), 4)))
    rows["code"] = rng.integers(2**64, size=(len(rows), 2), dtype=np.uint64)
    return rows


def make_inset_query(rows, lookup_hits):
    """Return `rows` as a half-size inset. Only the first `lookup_hits` codes keep their cell."""
    query = np.zeros(len(rows), QUERY_DTYPE)
    query["aspect"], query["code"] = 16 / 9, rows["code"]
    query["unreliable_bits"] = np.arange(3, 15)
    query["geometry"] = unpack_geometry(rows["geometry"]) * (0.5, 0.5, 0.5, 1) + (0.4, 0.3, 0, 0)
    query["code"][lookup_hits:, 0] ^= np.uint64(0b111)
    return query


@pytest.mark.parametrize("seed", range(5))
def test_two_lookup_hits_suffice_to_match_all_keypoints(seed):
    rng = np.random.default_rng(seed)
    references = [make_reference_rows(rng) for _ in range(30)]
    reference_index, time, active_mask = rng.integers(30), rng.integers(20), np.ones(30, bool)
    index = build_index(references)
    frame_rows = references[reference_index][references[reference_index]["time"] == time]

    [match] = search_frame(index, make_inset_query(frame_rows, lookup_hits=2), active_mask)
    assert (match.reference_index, match.reference_time) == (reference_index, time)
    assert match.point_count >= 55
    assert match.homography.ravel() == pytest.approx([0.5, 0, 0.4, 0, 0.5, 0.3, 0, 0, 1], abs=0.01)

    assert not list(search_frame(index, make_inset_query(frame_rows, lookup_hits=0), active_mask))
    active_mask[reference_index] = False
    assert not list(search_frame(index, make_inset_query(frame_rows, lookup_hits=60), active_mask))
