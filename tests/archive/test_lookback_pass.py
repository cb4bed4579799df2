"""Each test monitors a feed, adds a reference afterwards, and searches the archive for it."""

import os
import time
from dataclasses import replace
from unittest.mock import patch

import cv2
import numpy as np
import pytest

from tests.factories import make_reference
from tests.footage import encode_cached, make_feed_file
from vcdstream.media.synthetic import concatenate_clips, generate_clip
from vcdstream.model.records import Span
from vcdstream.reports.source_availability import AvailabilityReader
from vcdstream.store.processed_files import FileEdition, ProcessedFileStore
from vcdstream.store.verdicts import Verdict
from vcdstream_daemon.archive import writer
from vcdstream_daemon.archive.files import delete_expired_files, list_recordings
from vcdstream_daemon.ingest.directories.snapshot import FileSnapshot, FileStat

ADVERT = generate_clip(1, 10)
JINGLE = generate_clip(2, 6)


def make_two_airing_feed():
    """The second airing is cut short by less than the interval between two archived frames."""
    return make_feed_file(4.3, ADVERT, 3, ADVERT.cut_interval(0, 9.2), 5)


def test_earlier_airings_are_logged_once_with_exact_boundaries(harness):
    harness.monitor_file(make_two_airing_feed())
    late = harness.add_reference(ADVERT, "advert")
    for _ in range(2):
        harness.run_pass(late)
        assert harness.get_logged_airings() == [
            ("advert", "full", "lookback"),
            ("advert", "partial", "lookback"),
        ]
    assert harness.get_boundaries() == pytest.approx([4.3, 14.3, 17.3, 26.5], abs=0.2)
    assert harness.is_searched("advert", 17.3, 27.3)


def test_live_entries_are_unchanged(harness):
    advert = harness.add_reference(ADVERT, "advert")
    harness.monitor_file(make_two_airing_feed())
    first, _ = harness.store.log.iter_entries()
    harness.store.log.set_review(first.airing.id, "rejected")
    before = list(harness.store.log.iter_entries())
    harness.library.remove_reference("advert")
    assert harness.run_pass(harness.add_reference(ADVERT, "advert"))
    assert list(harness.store.log.iter_entries()) == before
    assert advert.version == first.airing.reference_version


@pytest.mark.parametrize("blocks", [2, 3])
def test_interrupted_pass_resumes(harness, monkeypatch, blocks):
    monkeypatch.setattr(writer, "ARCHIVE_FILE_SECONDS", 5)
    harness.monitor_file(make_two_airing_feed())
    late = harness.add_reference(ADVERT, "advert"), harness.add_reference(JINGLE, "jingle", ".wav")
    harness.run_pass(*late, max_blocks=blocks)
    assert not harness.is_searched("jingle", 1, 30)
    harness.run_pass(*late, resume=True)
    assert harness.get_boundaries() == pytest.approx([4.3, 14.3, 17.3, 26.5], abs=0.2)
    assert harness.is_searched("jingle", 1, 30)
    assert harness.run_pass(*late, resume=True) == 0


@pytest.mark.parametrize(
    "sibling",
    [ADVERT.cut_interval(0, 7), concatenate_clips(generate_clip(3, 4), ADVERT.cut_interval(4, 10))],
    ids=["a shorter cut", "another opening"],
)
def test_new_version_is_not_found_in_airings_of_old_version(harness, sibling):
    harness.add_reference(ADVERT, "old")
    harness.monitor_file(make_feed_file(3, ADVERT, 3))
    harness.run_pass(harness.add_reference(sibling, "new"))
    assert harness.get_logged_airings() == [("old", "full", "live")]


def test_of_two_late_versions_the_one_that_aired_is_logged(harness):
    harness.monitor_file(make_feed_file(3, ADVERT, 3))
    other = concatenate_clips(generate_clip(3, 4), ADVERT.cut_interval(4, 10))
    harness.run_pass(harness.add_reference(other, "other"), harness.add_reference(ADVERT, "advert"))
    assert harness.get_logged_airings() == [("advert", "full", "lookback")]


def darken_frame(frame):
    return (255 * (frame / 255) ** 2.2).astype(np.uint8)


def crop_and_mirror(frame):
    return cv2.resize(frame[24:168, 12:268][:, ::-1], (320, 180))


def squeeze_above_ticker(frame):
    screen = np.full_like(frame, 90)
    screen[:136, 80:] = cv2.resize(frame, (240, 136))
    return cv2.putText(screen, "BREAKING NEWS", (10, 170), 0, 1, (255, 255, 255), 2)


def test_edited_copies_are_found_by_video_only(harness):
    edits = darken_frame, crop_and_mirror, squeeze_above_ticker
    harness.monitor_file(
        make_feed_file(*(ADVERT.map_frames(edit) for edit in edits), fps=10, audio=None)
    )
    harness.run_pass(
        harness.library.add(encode_cached(ADVERT), "advert", profile="sound").reference
    )
    assert harness.get_logged_airings() == [("advert", "full", "lookback")] * 3
    transforms = [entry.airing.transform for entry in harness.store.log.iter_entries()]
    assert [transform.mirrored for transform in transforms] == [False, True, False]
    assert transforms[2].region[0] == pytest.approx((0.25, 0), abs=0.02)


def test_advert_with_still_end_card_is_found_by_video(harness):
    advert = concatenate_clips(ADVERT.cut_interval(0, 6), generate_clip(4, 3).freeze_frame(1))
    harness.monitor_file(make_feed_file(2, advert, 2, fps=10, audio=None))
    harness.run_pass(late := harness.add_reference(advert, "advert"))
    assert late.stills
    assert harness.get_logged_airings() == [("advert", "full", "lookback")]


def test_audio_only_source_is_searched(harness):
    harness.monitor_file(make_feed_file(7, ADVERT, 3, suffix=".mp3"))
    harness.run_pass(
        harness.add_reference(ADVERT, "jingle", ".wav"), harness.add_reference(JINGLE, "absent")
    )
    assert harness.is_searched("absent", 1, 19)
    assert harness.get_logged_airings() == [("jingle", "full", "lookback")]
    assert harness.get_boundaries() == pytest.approx([7, 17], abs=0.2)


def test_copy_is_found_without_audio_at_two_second_keyframe_interval(harness):
    large = [
        generate_clip(seed, seconds, (1280, 720)) for seed, seconds in ((7, 2.7), (1, 10), (8, 3))
    ]
    harness.monitor_file(make_feed_file(*large, fps=5, keyframe_interval_seconds=2, audio=None))
    harness.run_pass(harness.add_reference(ADVERT, "advert"))
    assert harness.get_logged_airings() == [("advert", "full", "lookback")]
    assert harness.get_boundaries() == pytest.approx([2.7, 12.7], abs=0.4)


@pytest.mark.parametrize(
    "content",
    [
        generate_clip(5, 6).overlay_inset(ADVERT),
        ADVERT.freeze_frame(5).cut_interval(0, 6).mute_audio(),
    ],
    ids=["inset", "still"],
)
def test_copy_that_the_archive_cannot_reveal_is_not_missed(harness, content):
    harness.monitor_file(make_feed_file(2, content, 2, fps=10))
    harness.run_pass(harness.add_reference(ADVERT, "advert"))
    assert harness.get_logged_airings() == []
    assert not harness.is_searched("advert", 2, 8)


def test_partly_expired_airing_is_fragment(harness, monkeypatch):
    monkeypatch.setattr(writer, "ARCHIVE_FILE_SECONDS", 5)
    harness.monitor_file(make_two_airing_feed())
    [[_, *others]] = list_recordings(harness.archive_directory)
    for file in others:
        os.utime(file.get_path(harness.archive_directory), (time.time() + 60,) * 2)
    delete_expired_files(harness.archive_directory, cutoff_time=time.time() + 30)
    assert list_recordings(harness.archive_directory) == [others]
    harness.run_pass(harness.add_reference(ADVERT, "advert"))
    assert [extent for _, extent, _ in harness.get_logged_airings()] == ["fragment", "partial"]
    assert not harness.is_searched("advert", 4, 10)


@pytest.mark.parametrize("edition", ["0", "of an older file"])
def test_clean_verdict_becomes_matched_unless_file_was_replaced(harness, edition):
    path = make_feed_file(3, ADVERT, 3)
    snapshot = FileSnapshot(path, FileStat.from_path(path))
    ProcessedFileStore(harness.store.redis).set_edition(snapshot.name, FileEdition(0, 0, []))
    harness.monitor_file(path, snapshot.name, origin=None, edition=edition)
    harness.store.log.write_results(
        snapshot.name, run="", verdict=Verdict(snapshot.name, "clean", seconds=16)
    )
    harness.run_pass(harness.add_reference(ADVERT, "advert"))
    [entry], verdict = (
        harness.store.log.iter_entries(),
        harness.store.verdicts.get_verdict(snapshot.name),
    )
    assert (entry.found_by, entry.airing.started_at) == ("lookback", None)
    expected = (
        ("matched", 1, pytest.approx(10 / 16, abs=0.02)) if edition == "0" else ("clean", 0, 0)
    )
    assert (verdict.outcome, verdict.airings, verdict.copied) == expected


def test_replaced_reference_is_unmonitored_until_its_pass(harness):
    span = Span(time.time() - 100, time.time() - 90)
    with patch("time.time", return_value=span.start - 100):
        harness.store.shelf.put_reference(old := make_reference("advert"), {}, None)
    harness.store.log.write_results(
        "five", searched=[Span(span.start - 5, span.end + 5)], run="run"
    )
    assert AvailabilityReader(harness.store).get_unmonitored_reason("five", "advert", span) is None
    harness.store.shelf.put_reference(
        replace(old, version="new", added_at=time.time()), {}, old.version
    )
    harness.store.coverage.set_lookback_pending(["advert"], True)
    assert "has yet to search" in AvailabilityReader(harness.store).get_unmonitored_reason(
        "five", "advert", span
    )
