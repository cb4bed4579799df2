import shutil
from pathlib import Path

import pytest

from tests.app.harness import DaemonProcess, wait_until
from tests.footage import make_clip_file, make_feed_file
from vcdstream.fingerprint import fingerprint_file
from vcdstream.library import Library
from vcdstream.media.synthetic import generate_clip
from vcdstream.model.references import Reference
from vcdstream_daemon.ingest import importer
from vcdstream_daemon.ingest.directories import pruner
from vcdstream_daemon.ingest.directories.poller import DirectoryPoller
from vcdstream_daemon.ingest.directories.reference_sync import ReferenceSynchronizer
from vcdstream_daemon.ingest.directories.snapshot import FileStabilityTracker
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.settings import load_settings


@pytest.fixture
def reference_directory(tmp_path):
    (tmp_path / "clips" / "acme").mkdir(parents=True)
    return tmp_path / "clips"


def test_files_are_added_and_replaced_and_references_outlast_deletion(
    store, reference_directory, data_dir, monkeypatch, caplog
):
    monkeypatch.setattr(importer, "get_cpu_count", lambda: 0)
    caplog.set_level("INFO")
    settings = load_settings(data_dir=data_dir, settle_seconds=0.05)
    synchronizer = ReferenceSynchronizer(reference_directory, settings, store, ProcessContext())

    def get_durations():
        return {
            reference.id: round(reference.seconds) for reference in store.shelf.list_references()
        }

    def poll_until(condition):
        wait_until(lambda: synchronizer.poll_directory() or condition())

    Library(store.shelf).add(make_clip_file(3, 3), "taken", metadata={"brand": "Zed"})
    shutil.copyfile(make_clip_file(1, 3), reference_directory / "acme" / "spot.mp4")
    shutil.copyfile(make_clip_file(4, 4), reference_directory / "taken.mp4")
    (reference_directory / "broken.mp4").write_text("text")
    (reference_directory / "notes.txt").write_text("text")
    poll_until(lambda: "acme/spot" in get_durations() and caplog.text.count("WARNING") == 2)
    assert "is used by another clip" in caplog.text and "broken.mp4" in caplog.text

    shutil.copyfile(make_clip_file(4, 4), reference_directory / "acme" / "spot.mp4")
    poll_until(lambda: get_durations()["acme/spot"] == 4)
    shutil.rmtree(reference_directory)
    poll_until(lambda: "References stay" in caplog.text)
    assert get_durations() == {"acme/spot": 4, "taken": 3}


@pytest.fixture
def reconcile(store, reference_directory, data_dir, monkeypatch):
    """A function that synchronizes with pruning, and returns each id's file name and duration."""
    monkeypatch.setattr(importer, "get_cpu_count", lambda: 0)
    monkeypatch.setattr(pruner, "PRUNE_DELAY_SETTLE_PERIODS", 0)
    monkeypatch.setattr(DirectoryPoller, "is_due", lambda _: True)
    monkeypatch.setattr(FileStabilityTracker, "find_complete_files", lambda _, files, now: files)
    settings = load_settings(data_dir=data_dir, prune_references=True)
    synchronizer = ReferenceSynchronizer(reference_directory, settings, store, ProcessContext())

    def reconcile_directory():
        for _ in range(4):
            synchronizer.poll_directory()
        references = store.shelf.list_references()
        return {r.id: (Path(r.path).name, round(r.seconds)) for r in references if r.id in "abcd"}

    for index, name in enumerate(["a", "b", "other1", "other2"]):
        clip_path = make_clip_file(index + 1, index + 2, ".wav")
        shutil.copyfile(clip_path, reference_directory / f"{name}.wav")
    reconcile_directory()
    Library(store.shelf).edit_reference("a", metadata={"brand": "Acme"}, excluded=[(0, 1)])
    return reconcile_directory


def test_renamed_file_keeps_its_reference(reconcile, store, reference_directory):
    before = store.shelf.get_reference("a")
    (reference_directory / "a.wav").rename(reference_directory / "a.bwf")
    assert reconcile() == {"a": ("a.bwf", 2), "b": ("b.wav", 3)}
    assert store.shelf.get_reference("a").version == before.version

    shutil.copyfile(reference_directory / "a.bwf", reference_directory / "c.wav")
    assert reconcile() == {"a": ("a.bwf", 2), "b": ("b.wav", 3)}
    (reference_directory / "a.bwf").unlink()
    assert reconcile() == {"b": ("b.wav", 3), "c": ("c.wav", 2)}
    after = store.shelf.get_reference("c")
    assert (after.metadata, after.excluded) == (before.metadata, before.excluded)


@pytest.mark.parametrize("is_copied_first", [False, True])
def test_file_in_another_format_replaces_the_reference(
    reconcile, store, reference_directory, is_copied_first
):
    shutil.copyfile(make_clip_file(7, 6, ".flac"), reference_directory / "a.flac")
    if is_copied_first:
        assert reconcile()["a"] == ("a.wav", 2)
    (reference_directory / "a.wav").unlink()
    assert reconcile()["a"] == ("a.flac", 6)
    assert store.shelf.get_reference("a").metadata == {"brand": "Acme"}


def test_exchanged_files_replace_both_references(reconcile, reference_directory):
    for old_name, new_name in (("a", "c"), ("b", "a"), ("c", "b")):
        (reference_directory / f"{old_name}.wav").rename(reference_directory / f"{new_name}.wav")
    assert reconcile() == {"a": ("a.wav", 3), "b": ("b.wav", 2)}


def test_file_that_is_swapped_during_its_import_is_imported_again(
    reconcile, reference_directory, monkeypatch
):
    def fingerprint_and_swap(*arguments):
        fingerprint = fingerprint_file(*arguments)
        if round(fingerprint.seconds) == 6:
            shutil.copyfile(make_clip_file(8, 7, ".wav"), reference_directory / "c.wav")
        return fingerprint

    monkeypatch.setattr("vcdstream.fingerprint.fingerprint_file", fingerprint_and_swap)
    shutil.copyfile(make_clip_file(7, 6, ".wav"), reference_directory / "c.wav")
    assert reconcile()["c"] == ("c.wav", 7)


@pytest.mark.parametrize(
    ("deleted_names", "expected_ids"),
    [
        (["a.mp4"], "bcdex"),
        (["acme"], "abcx"),
        (["acme/d.mp4", "acme/e.mp4"], "abcdex"),
        (["a.mp4", "b.mp4", "c.mp4"], "abcdex"),
        (["."], "abcdex"),
    ],
)
def test_pruning_removes_deleted_files_unless_the_directory_may_be_unmounted(
    store, reference_directory, data_dir, monkeypatch, deleted_names, expected_ids
):
    monkeypatch.setattr(pruner, "PRUNE_DELAY_SETTLE_PERIODS", 0)
    names = ["a.mp4", "b.mp4", "c.mp4", "acme/d.mp4", "acme/e.mp4"]
    for path in [
        *(reference_directory / name for name in names),
        reference_directory.parent / "x.mp4",
    ]:
        store.shelf.put_reference(
            Reference(path.stem, path.stem, str(path), "", 3, (), ()), {"b": b""}, None
        )
    for name in names:
        (reference_directory / name).touch()
    for path in (reference_directory / name for name in deleted_names):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    settings = load_settings(data_dir=data_dir, prune_references=True, settle_seconds=60)
    synchronizer = ReferenceSynchronizer(reference_directory, settings, store, ProcessContext())
    monkeypatch.setattr(DirectoryPoller, "is_due", lambda _: True)
    synchronizer.poll_directory()
    assert store.shelf.count_references() == 6
    synchronizer.poll_directory()
    assert "".join(reference.id for reference in store.shelf.list_references()) == expected_ids


def test_watched_file_is_searched_only_after_the_initial_import(
    reference_directory, data_dir, tmp_path
):
    (tmp_path / "in").mkdir()
    shutil.copyfile(make_clip_file(1, 6), reference_directory / "advert.mp4")
    shutil.copyfile(
        make_feed_file(2, generate_clip(1, 6), 2, suffix=".ts"), tmp_path / "in" / "a.ts"
    )
    with DaemonProcess(
        data_dir, "--references", reference_directory, "--watch", tmp_path / "in"
    ) as daemon:
        [verdict] = daemon.wait_until(lambda: daemon.get_events("file"))
        assert (verdict["outcome"], len(daemon.get_events("end", reference="advert"))) == (
            "matched",
            1,
        )
        assert daemon.get_metric("files_total", outcome="matched") == 1
        assert daemon.get_metric("airings_total", source=str(tmp_path / "in")) == 1
        assert daemon.wait_for_child("folder").nice() == 19
        daemon.wait_until_ready().stop_and_verify()
