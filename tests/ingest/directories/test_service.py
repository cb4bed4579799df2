"""A directory watcher and an RQ worker, each on a thread, with a real Redis and real files."""

import hashlib
import logging
import os
import shutil
import threading
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime

import av
import pytest

from tests.app.harness import wait_until
from tests.factories import make_airing
from tests.footage import make_clip_file, make_feed_file
from vcdstream.library import Library
from vcdstream.media.synthetic import generate_clip
from vcdstream.methods.profiles import DEFAULT_PROFILE
from vcdstream.model.records import Airing, Span
from vcdstream.scanner import check_file, scan
from vcdstream.store.feedback import FeedbackStore, Rejection
from vcdstream_daemon.archive.files import list_recordings
from vcdstream_daemon.evidence.disk_budget import DiskBudget
from vcdstream_daemon.evidence.rejection_filter import RejectionFilter
from vcdstream_daemon.ingest.directories.claims import (
    MAX_FAILED_ATTEMPTS,
    MAX_STARTED_ATTEMPTS,
    ClaimDirectory,
)
from vcdstream_daemon.ingest.directories.file_queue import FileQueue
from vcdstream_daemon.ingest.directories.file_search import FileSearch
from vcdstream_daemon.ingest.directories.service import watch_directory, watch_recorder_directory
from vcdstream_daemon.ingest.directories.snapshot import FileSnapshot, FileStat
from vcdstream_daemon.ingest.stored_library import StoredLibrary
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.settings import load_settings
from vcdstream_daemon.workers.search_worker import SearchWorker

RECORDING_START = datetime(2027, 3, 1, 18, tzinfo=UTC).timestamp()


@pytest.fixture(scope="module")
def library():
    library = Library()
    library.add(make_clip_file(1, 6), "advert")
    return library


@contextmanager
def run_in_thread(function):
    process_context = ProcessContext()
    thread = threading.Thread(target=function, args=[process_context])
    thread.start()
    try:
        yield process_context
    finally:
        process_context.stop_event.set()
        thread.join()


class WatchedDirectoryHarness:
    def __init__(self, store, tmp_path):
        self.store, self.directory = store, tmp_path / "in"
        self.directory.mkdir()
        self.settings = load_settings(
            data_dir=tmp_path / "data",
            redis_url=store.url,
            settle_seconds=0.1,
            recorder_timezone="UTC",
            evidence=False,
        )

    def run_directory_watcher(self):
        return run_in_thread(
            lambda process_context: watch_directory(self.settings, self.directory, process_context)
        )

    def run_recorder_watcher(self, channel="five", directory=None):
        return run_in_thread(
            lambda process_context: watch_recorder_directory(
                self.settings, channel, directory or self.directory, process_context
            )
        )

    def write_file(self, name, content):
        path = self.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.read_bytes())
        return path

    def wait_for_verdict(self, path, size=None):
        def get_stored_verdict():
            verdict = self.store.verdicts.get_verdict(str(path))
            return verdict and size in (None, verdict.size) and verdict

        return wait_until(get_stored_verdict)

    def wait_until_idle(self):
        """Wait for the verdict on a new marker file, which follows those of all older files."""
        self.wait_for_verdict(self.write_file(f"marker-{os.urandom(4).hex()}.txt", b"text"))

    def get_events(self, event):
        return [
            record for _, record in self.store.events.read_events("0-0") if record["event"] == event
        ]

    def get_airings(self):
        return [entry.airing for entry in self.store.log.iter_entries()]


@pytest.fixture
def harness(store, tmp_path, library):
    [reference] = library.list_references()
    blobs = library.reference_store._blobs[reference.version]
    store.shelf.put_reference(reference, blobs, None)
    searcher = Library(store.shelf).searcher
    with run_in_thread(
        lambda process_context: SearchWorker(
            store.volatile, searcher, DEFAULT_PROFILE, process_context
        ).run()
    ):
        yield WatchedDirectoryHarness(store, tmp_path)


def make_advert_feed():
    return make_feed_file(2, generate_clip(1, 6), 2, suffix=".ts")


def list_archived_sources(harness):
    directory = DiskBudget.from_settings(harness.settings).archive_directory
    files = [file for recording in list_recordings(directory) for file in recording]
    return [block.source for file in files for block in file.read_blocks(directory)]


def split_at_keyframes(path, *times):
    """Split a transport stream at the key frames at `times`, as a recorder does."""
    with av.open(path) as file:
        keyframe_offsets = [packet.pos for packet in file.demux(video=0) if packet.is_keyframe]
    data, cut_offsets = path.read_bytes(), [keyframe_offsets[time] for time in times]
    tables = data[: keyframe_offsets[0]]
    return [
        tables + data[a:b]
        for a, b in zip([keyframe_offsets[0], *cut_offsets], [*cut_offsets, None], strict=True)
    ]


def test_file_is_searched_once_with_the_results_of_scan_and_is_not_modified(harness, library):
    path = harness.write_file("day 1/späť 'x'.ts", make_advert_feed())
    initial_stat = FileStat.from_path(path)
    with harness.run_directory_watcher():
        verdict = harness.wait_for_verdict(path)
    with harness.run_directory_watcher():
        harness.wait_until_idle()

    def to_dict_without_id(airing):
        return airing.to_dict() | {"id": None}

    assert list(map(to_dict_without_id, harness.get_airings())) == list(
        map(to_dict_without_id, scan(path, library))
    )
    assert (verdict.outcome, verdict.airings) == ("matched", 1)
    assert verdict.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    assert (verdict.seconds, verdict.copied) == pytest.approx((10, 0.6), rel=0.05)
    assert [len(harness.get_events(event)) for event in ("start", "end", "file")] == [1, 1, 2]
    assert FileStat.from_path(path) == initial_stat
    expected = check_file(path, library)
    match = replace(expected.matches[0], airing_ids=(harness.get_airings()[0].id,))
    assert verdict == replace(expected, matches=(match,), finished_at=verdict.finished_at)


def test_rejection_corrects_the_verdicts_of_byte_identical_files(harness):
    feedback, first = FeedbackStore(harness.store), harness.write_file("a.ts", make_advert_feed())
    with harness.run_directory_watcher():
        [id] = harness.wait_for_verdict(first).matches[0].airing_ids
        feedback.set_review(id, "rejected")
        second = harness.write_file("b.ts", make_advert_feed())
        assert harness.wait_for_verdict(second).matches == ()
    assert check_file(first, StoredLibrary(harness.store, harness.settings)).outcome == "clean"
    feedback.set_review(id, None)
    events = harness.get_events("file")
    assert [(event["path"], event["outcome"], event["revision"]) for event in events] == [
        (str(first), "matched", 0),
        (str(first), "clean", 1),
        (str(second), "clean", 0),
        (str(first), "matched", 2),
        (str(second), "matched", 1),
    ]
    assert len({event["id"] for event in events}) == len(events)
    assert harness.store.verdicts.count_by_outcome() == {"matched": 2, "clean": 0, "failed": 0}


def test_silenced_airing_is_no_match_until_its_rejection_is_undone(harness, monkeypatch):
    feedback, rejected = FeedbackStore(harness.store), make_airing(id="rejected")
    harness.store.log.write_results(rejected.source, [rejected], run="live")
    feedback.set_review(rejected.id, "rejected")
    feedback.set_signature(rejected, b"signature")

    def suppress_all(_filter, _step, airings):
        for airing in airings:
            feedback.suppress_airing(airing, Rejection(rejected, b""))
        return []

    monkeypatch.setattr(RejectionFilter, "filter_events", suppress_all)
    path = harness.write_file("a.ts", make_advert_feed())
    with harness.run_directory_watcher():
        assert harness.wait_for_verdict(path).outcome == "clean"
    assert feedback.set_review(rejected.id, None) == 1
    assert harness.wait_for_verdict(path).outcome == "matched"


def test_file_waits_while_the_library_is_empty_and_the_policy_applies(harness, library):
    harness.settings = harness.settings.model_copy(update={"match_min_seconds": 8})
    harness.store.shelf.remove_reference("advert")
    path = harness.write_file("a.ts", make_advert_feed())
    file_queue = FileQueue(harness.directory, harness.settings, harness.store, ProcessContext())
    wait_until(file_queue.peek_next_file)
    assert file_queue.claim_next_file() is None
    [reference] = library.list_references()
    blobs = library.reference_store.get_all_blobs(reference.version)
    harness.store.shelf.put_reference(reference, blobs, None)
    with harness.run_directory_watcher():
        verdict = harness.wait_for_verdict(path)
    assert (verdict.outcome, [match.meets_policy for match in verdict.matches]) == (
        "clean",
        [False],
    )


def test_file_open_for_writing_is_searched_only_after_it_is_closed(harness):
    data, path = make_advert_feed().read_bytes(), harness.directory / "slow.ts"
    with harness.run_directory_watcher():
        with path.open("wb", buffering=0) as file:
            file.write(data[: len(data) // 2])
            harness.wait_until_idle()
            assert harness.store.verdicts.get_verdict(str(path)) is None
            file.write(data[len(data) // 2 :])
        harness.wait_for_verdict(path)
    assert [end["extent"] for end in harness.get_events("end")] == ["full"]


def test_file_that_grows_after_its_verdict_has_each_airing_once(harness):
    data = make_feed_file(2, generate_clip(1, 6), 2, generate_clip(1, 6), suffix=".ts").read_bytes()
    with harness.run_directory_watcher():
        harness.wait_for_verdict(harness.write_file("growing.ts", data[: len(data) // 3]))
        verdict = harness.wait_for_verdict(harness.write_file("growing.ts", data), len(data))
    assert verdict.airings == len(harness.get_events("end")) == 2
    assert [airing.extent for airing in harness.get_airings()] == ["full", "full"]


def test_replaced_file_is_searched_again_but_touched_or_renamed_file_is_not(harness):
    replacement = make_feed_file(2, generate_clip(1, 6), generate_clip(77, 4), suffix=".ts")
    with harness.run_directory_watcher():
        harness.wait_for_verdict(path := harness.write_file("latest.ts", make_advert_feed()))
        path.touch()
        harness.wait_until_idle()
        assert len(harness.get_airings()) == 1
        harness.wait_for_verdict(
            harness.write_file("latest.ts", replacement), replacement.stat().st_size
        )
        assert len(harness.get_airings()) == 2
        verdict = harness.wait_for_verdict(path.rename(harness.directory / "tuesday.ts"))
    assert (verdict.outcome, verdict.reason) == ("matched", f"renamed from {path}")
    assert [airing.source for airing in harness.get_airings()] == [str(path), verdict.path]
    assert harness.store.verdicts.get_verdict(str(path)) is None
    assert set(list_archived_sources(harness)) == {str(path), verdict.path}


def test_remounted_directory_is_not_searched_again(harness, tmp_path):
    def is_up():
        return harness.store.live.get_announcements()[f"folder {harness.directory}"]["up"]

    with harness.run_directory_watcher():
        harness.wait_for_verdict(harness.write_file("a.ts", make_advert_feed()))
        harness.directory.rename(tmp_path / "away")
        wait_until(lambda: not is_up())
        shutil.copytree(tmp_path / "away", harness.directory)  # New inodes, as after a new mount.
        harness.wait_until_idle()
        assert is_up()
    assert [len(harness.get_events(event)) for event in ("end", "file")] == [1, 2]


def test_invalid_files_fail_with_a_reason_and_can_be_retried(harness):
    playlist = f"ffconcat version 1.0\nfile '{make_advert_feed()}'\n".encode()
    reasons = {
        harness.write_file("empty.mp4", b""): "empty",
        harness.write_file("notes.mp4", b"some text\n" * 50): "not video or sound",
        harness.write_file("list.ts", playlist): "not video or sound",
        harness.directory / "link.ts": "symbolic link",
    }
    (harness.directory / "link.ts").symlink_to(make_advert_feed())
    with harness.run_directory_watcher():
        for path, reason in reasons.items():
            verdict = harness.wait_for_verdict(path)
            assert (verdict.outcome, verdict.attempts) == ("failed", MAX_FAILED_ATTEMPTS)
            assert reason in verdict.reason
        harness.store.verdicts.delete_verdict(str(path))
        harness.wait_for_verdict(path)
    assert len(harness.get_events("file")) == len(reasons) + 1
    assert not harness.get_airings()


def test_file_fails_after_max_started_attempts(harness):
    path = harness.write_file("crashing.ts", make_advert_feed())
    claims = ClaimDirectory(harness.settings.data_dir / "claims", retry_delay_seconds=0)
    for _ in range(MAX_STARTED_ATTEMPTS):
        claim = claims.try_claim(FileSnapshot(path, FileStat.from_path(path)))
        assert claims.try_claim(FileSnapshot(path, FileStat.from_path(path))) is None
        claim.release_failed()
    with harness.run_directory_watcher():
        assert harness.wait_for_verdict(path).reason == "reading it crashed or hung 6 times"


def test_two_watchers_search_each_file_once(harness):
    short_clip_bytes = make_clip_file(5, 0.5, size=(96, 54)).read_bytes()
    paths = [harness.write_file(f"{n % 3}/{n}.mp4", short_clip_bytes) for n in range(30)]
    paths.append(harness.write_file(os.fsdecode(b"caf\xe9.mp4"), short_clip_bytes))
    with harness.run_directory_watcher(), harness.run_directory_watcher():
        wait_until(lambda: harness.store.verdicts.count_by_outcome()["clean"] == len(paths))
    assert len(harness.get_events("file")) == len(paths)
    assert not list((harness.settings.data_dir / "claims").iterdir())


@pytest.mark.parametrize("restart", [False, True])
def test_airing_across_two_recordings_is_logged_once(harness, restart):
    first, second = split_at_keyframes(make_advert_feed(), 5)
    harness.write_file("five-20270301-180000.ts", first)
    if restart:
        with harness.run_recorder_watcher():
            wait_until(lambda: harness.get_events("start"))
    last = harness.write_file("five-20270301-180005.ts", second)
    unnamed = harness.write_file("five.ts", first)
    with harness.run_recorder_watcher():
        harness.wait_for_verdict(last)
        assert "start time is unknown" in harness.wait_for_verdict(unnamed).reason

    [airing] = harness.get_airings()
    assert (airing.source, airing.extent, len(harness.get_events("end"))) == ("five", "full", 1)
    times = [time.timestamp() - RECORDING_START for time in (airing.started_at, airing.ended_at)]
    assert times == pytest.approx([2, 8], abs=0.3)
    assert harness.store.verdicts.count_by_outcome() == {"matched": 2, "clean": 0, "failed": 1}
    FeedbackStore(harness.store).set_review(harness.get_airings()[0].id, "rejected")
    assert harness.store.verdicts.count_by_outcome() == {"matched": 0, "clean": 2, "failed": 1}
    assert not harness.store.coverage.get_gaps(
        "five", Span(RECORDING_START + 0.5, RECORDING_START + 9.5)
    )


def test_missing_recording_is_a_gap(harness):
    first, _, third = split_at_keyframes(make_feed_file(12, suffix=".ts"), 3, 9)
    harness.write_file("2027-03-01/180000.ts", first)
    last = harness.write_file("2027-03-01/180009.ts", third)
    with harness.run_recorder_watcher():
        assert harness.wait_for_verdict(last).outcome == "clean"
    [gap] = harness.store.coverage.get_gaps(
        "five", Span(RECORDING_START + 0.5, RECORDING_START + 11.5)
    )
    assert [edge - RECORDING_START for edge in gap.span] == pytest.approx([3, 9], abs=0.3)


def test_open_airing_of_a_missing_file_is_closed(harness):
    sources = [str(harness.directory / "deleted.ts"), f"{harness.directory}-other/a.ts"]
    for id, source in zip("ab", sources, strict=True):
        start_event = Airing("start", id, source, "advert", 2, 4, 0, 2)
        harness.store.log.write_results(source, [start_event], run="killed", found_by="file")
    with harness.run_directory_watcher():
        [end_event] = wait_until(lambda: harness.get_events("end"))
    assert (end_event["source"], end_event["interrupted"]) == (sources[0], True)
    assert harness.store.log.list_open_sources() == sources[1:]


@pytest.mark.parametrize("has_grown", [False, True])
def test_file_renamed_during_its_search_has_each_airing_once(harness, monkeypatch, has_grown):
    data = make_feed_file(2, generate_clip(1, 6), 2, generate_clip(1, 6), suffix=".ts").read_bytes()
    path = harness.write_file("a.ts", data[: len(data) * 3 // 4] if has_grown else data)
    new_path, update_totals = harness.directory / "b.ts", FileSearch._update_totals

    def rename_after_first_airing(search, progress):
        if progress.time > 6 and path.exists():
            with path.rename(new_path).open("ab") as file:
                file.write(data[file.tell() :])
        update_totals(search, progress)

    monkeypatch.setattr(FileSearch, "_update_totals", rename_after_first_airing)
    with harness.run_directory_watcher(), harness.run_directory_watcher():
        assert harness.wait_for_verdict(new_path).airings == 2
    airings = harness.get_airings()
    assert [(airing.source, airing.extent) for airing in airings] == [(str(new_path), "full")] * 2
    assert len(harness.get_events("end")) == 2
    assert set(list_archived_sources(harness)) == {str(new_path)}


def test_airings_follow_a_recording_to_another_channel_and_time_zone(harness, tmp_path):
    store, day = harness.store, Span(RECORDING_START - 86400, RECORDING_START + 86400)
    with harness.run_recorder_watcher():
        harness.wait_for_verdict(
            path := harness.write_file("20270301-180000.ts", make_advert_feed())
        )
    [original] = harness.get_airings()
    (tmp_path / "six").mkdir()
    path = path.rename(tmp_path / "six" / path.name)
    for zone, shift_seconds in (("UTC", 0), ("Europe/Berlin", -3600)):
        harness.settings = harness.settings.model_copy(update={"recorder_timezone": zone})
        store.verdicts.delete_verdict(str(path))
        with harness.run_recorder_watcher("six", path.parent):
            harness.wait_for_verdict(path)
        [airing] = harness.get_airings()
        assert (airing.id, airing.source) == (original.id, "six")
        assert (airing.started_at - original.started_at).total_seconds() == shift_seconds
        [span] = store.coverage.get_searched_spans("six", day)
        assert span.start == pytest.approx(RECORDING_START + shift_seconds, abs=0.2)
        assert store.coverage.get_medium_spans("six", "video", day) == [pytest.approx(span)]
    assert store.coverage.get_searched_spans("five", day) == []
    assert [len(harness.get_events(event)) for event in ("end", "correction")] == [1, 2]
    assert set(list_archived_sources(harness)) == {"six"}


def test_airing_cut_by_the_end_of_the_recordings_is_interrupted(harness):
    first, _ = split_at_keyframes(make_advert_feed(), 6)
    with harness.run_recorder_watcher():
        harness.write_file("20270301-180000.ts", first)
        harness.wait_for_verdict(
            harness.write_file("20270301-190000.ts", make_feed_file(2, suffix=".ts"))
        )
    [end_event] = harness.get_events("end")
    assert (end_event["extent"], end_event["interrupted"]) == ("partial", True)


def test_every_file_gets_a_verdict_or_a_log_line(harness, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    clip_path = make_clip_file(5, 0.5, size=(96, 54))
    skipped_path = harness.write_file(".hidden.mp4", clip_path)
    paths = [harness.write_file(name, clip_path) for name in ("#news/x.mp4", "~ best of ~.mp4")]
    (link_path := harness.directory / "link").symlink_to(tmp_path)
    with (huge_path := harness.directory / "disk.img").open("wb") as file:
        file.truncate(1 << 40)
    with harness.run_directory_watcher():
        assert [harness.wait_for_verdict(path).outcome for path in paths] == ["clean", "clean"]
        assert "symbolic link" in harness.wait_for_verdict(link_path).reason
        assert harness.wait_for_verdict(huge_path).outcome == "failed"
    huge_path.unlink()
    assert caplog.text.count(str(skipped_path)) == 1


@pytest.mark.parametrize(("next_name", "is_lost"), [("180020.ts", True), ("180008.ts", False)])
def test_timestamp_jump_is_a_gap_unless_the_next_file_rules_that_out(harness, next_name, is_lost):
    first, _, third = split_at_keyframes(
        make_feed_file(generate_clip(9, 20, size=(96, 54)), suffix=".ts"), 4, 16
    )
    path = harness.write_file("2027-03-01/180000.ts", first + third)
    harness.write_file(f"2027-03-01/{next_name}", first)
    with harness.run_recorder_watcher():
        verdict = harness.wait_for_verdict(path)
    assert verdict.outcome == ("failed" if is_lost else "clean")
    assert ("the signal was lost" in verdict.reason) == is_lost
    bounds = Span(RECORDING_START + 0.5, RECORDING_START + (19.5 if is_lost else 7.5))
    gap_seconds = [gap.span.seconds for gap in harness.store.coverage.get_gaps("five", bounds)]
    assert gap_seconds == pytest.approx([12] * is_lost, abs=0.5)
