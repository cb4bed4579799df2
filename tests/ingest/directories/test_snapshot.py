import os
import sys
from pathlib import Path

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from vcdstream_daemon.ingest.directories.snapshot import (
    OPEN_FILE_TIMEOUT_SECONDS,
    FileSnapshot,
    FileStabilityTracker,
    FileStat,
    find_paths_open_for_writing,
    walk_directory,
)


def list_relative_paths(directory, excluded_directory=None):
    return {
        str(snapshot.path.relative_to(directory))
        for snapshot in walk_directory(directory, excluded_directory, pytest.fail)
    }


def test_walk_directory_skips_temporary_hidden_and_special_files(tmp_path):
    expected = {
        "a.mp4",
        "day 1/späť [x]; 'b'.ts",
        "-rf.mkv",
        "partner.ts",
        "line\nbreak.ts",
        "#1.ts",
    }
    ignored_names = [".a.mp4.Xb3kQ1", "a.mp4.part", "A.TS.TMP", "a.crdownload", "~$a.mp4", "a.mp4~"]
    ignored_names += [".hidden/a.mp4", "@eaDir/a.mp4", "Thumbs.db", "data/evidence/a.mp4"]
    for name in [*expected, *ignored_names]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"x")
    os.mkfifo(tmp_path / "pipe.ts")
    (tmp_path / "loop").symlink_to(tmp_path)
    expected.add("loop")  # A link is listed, to get a verdict, but is not followed.
    assert list_relative_paths(tmp_path, excluded_directory=tmp_path / "data") == expected


def test_walk_directory_reports_a_missing_directory(tmp_path):
    errors = []
    assert list(walk_directory(tmp_path / "gone", None, errors.append)) == []
    assert [type(error) for error in errors] == [FileNotFoundError]


def test_non_utf8_path_is_escaped():
    assert FileSnapshot(Path(os.fsdecode(b"/in/caf\xe9.ts")), None).name == "/in/caf\\xe9.ts"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_find_paths_open_for_writing_excludes_readers(tmp_path):
    (tmp_path / "read").touch()
    with (tmp_path / "written").open("w"), (tmp_path / "read").open():
        open_paths = find_paths_open_for_writing()
    assert str(tmp_path / "written") in open_paths
    assert str(tmp_path / "read") not in open_paths


def test_open_file_is_complete_only_after_the_timeout():
    snapshot = FileSnapshot(Path("/in/a.ts"), FileStat(1, 1, 1))
    tracker = FileStabilityTracker(5, find_open_paths=lambda: {"/in/a.ts"})
    results = [
        tracker.find_complete_files([snapshot], now) for now in (0, 60, OPEN_FILE_TIMEOUT_SECONDS)
    ]
    assert results == [[], [], [snapshot]]


@seed(1)
@given(st.lists(st.tuples(st.integers(1, 4), st.sampled_from([None, 1, 1, 1, 2]))))
def test_file_is_complete_exactly_when_unchanged_for_settle_seconds(polls):
    tracker, now, history = FileStabilityTracker(5, find_open_paths=set), 0, []
    for interval, size in polls:
        now += interval
        history.append((now, size))
        snapshots = [FileSnapshot(Path("a"), FileStat(size, 0, 0))] if size else []
        old_indices = [index for index, (time, _) in enumerate(history) if time <= now - 5]
        is_stable = bool(old_indices) and all(
            other == size for _, other in history[old_indices[-1] :]
        )
        assert tracker.find_complete_files(snapshots, now) == (snapshots if is_stable else [])
