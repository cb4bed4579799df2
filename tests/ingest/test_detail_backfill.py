import shutil
from dataclasses import replace

import pytest

from tests.footage import make_clip_file
from vcdstream.fingerprint import fingerprint_file
from vcdstream.library import Library
from vcdstream.methods.profiles import DEFAULT_PROFILE
from vcdstream.scanner import check_methods
from vcdstream.store.keys import get_blobs_key
from vcdstream_daemon.ingest.detail_backfill import DetailBackfill


def add_without_detail(store, path):
    """Store `path` as releases without detail did, and return the blobs that it then lacks."""
    reference = Library(store.shelf).add(path).reference
    blobs = fingerprint_file(path, (None, None), ()).detail_blobs
    store.redis.hdel(get_blobs_key(reference.version), *blobs)
    old_fields = {"has_detail": False, "file_signature": "", "requested_cut": None}
    size = reference.size - sum(map(len, blobs.values()))
    store.shelf.update_reference(reference.id, lambda old: replace(old, size=size, **old_fields))
    return reference, blobs


def test_detail_is_added_within_the_version(store, tmp_path):
    path = shutil.copyfile(make_clip_file(1, 3), tmp_path / "ad.mp4")
    original, blobs = add_without_detail(store, path)
    backfill = DetailBackfill(store)
    assert list(backfill.add_missing_details(0)) == [("ad", "")]
    assert list(backfill.add_missing_details(0)) == []
    assert store.shelf.get_reference("ad").has_detail
    assert store.shelf.get_totals().size == original.size
    assert {name: store.shelf.get_blobs([original.version], name)[0] for name in blobs} == blobs


def test_unusable_original_is_recorded_and_retried_when_it_changes(store, tmp_path):
    first, second = make_clip_file(1, 3, ".wav"), make_clip_file(2, 3, ".wav")
    changed, moved = shutil.copy(first, tmp_path / "a.wav"), shutil.copy(second, tmp_path / "b.wav")
    for path in (changed, moved):
        add_without_detail(store, path)
    shutil.copyfile(second, changed)
    moved.unlink()
    backfill = DetailBackfill(store)
    errors = dict(backfill.add_missing_details(0))
    assert "has changed" in errors["a"] and "no such file" in errors["b"]
    assert {r.id: r.detail_error for r in store.shelf.list_references()} == errors
    assert list(backfill.add_missing_details(0)) == []

    shutil.copyfile(first, changed)
    assert list(backfill.add_missing_details(0)) == [("a", "")]
    assert Library(store.shelf).add(second, "b").outcome == "unchanged"
    assert all(r.has_detail and not r.detail_error for r in store.shelf.list_references())


@pytest.mark.parametrize("has_detail", [True, False])
def test_pending_method_is_added_within_the_version(store, has_detail):
    path, library = make_clip_file(1, 3, ".wav"), Library(store.shelf)
    old = library.add(path, "ad", profile="chunks,keypoints,sound").reference
    store.shelf.update_reference("ad", lambda current: replace(current, has_detail=has_detail))
    check_methods(library, DEFAULT_PROFILE)
    backfill = DetailBackfill(store)
    assert list(backfill.add_missing_details(0)) == [("ad", "")]
    assert list(backfill.add_missing_details(0)) == []
    new = library.reference("ad")
    assert (new.version, new.methods) == (old.version, DEFAULT_PROFILE.method_names)
    expected = fingerprint_file(path, (None, None), ["peaks"]).blobs["peaks"]
    assert expected and store.shelf.get_blobs([old.version], "peaks") == [expected]
