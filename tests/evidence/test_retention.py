import os
import random
import shutil
import time
from dataclasses import replace

import av
import pytest

from tests.factories import NOON, make_airing, make_reference
from vcdstream.media import synthetic
from vcdstream.store.feedback import FeedbackStore
from vcdstream_daemon.evidence import retention
from vcdstream_daemon.evidence.clips import ClipMetadata, EvidenceClip
from vcdstream_daemon.evidence.disk_budget import BYTES_PER_GB, DiskBudget, list_files
from vcdstream_daemon.evidence.jobs import compact_clips
from vcdstream_daemon.evidence.retention import EvidenceDiskUsage, RetentionService
from vcdstream_daemon.evidence.upload_cleaner import UploadCleaner

SECONDS_PER_HOUR = 3600


def set_file_age(path, age_hours):
    os.utime(path, (time.time() - age_hours * SECONDS_PER_HOUR,) * 2)


def create_clip(harness, age_hours, content, suffix=".mp4", review=None, finished=True):
    airing = make_airing(NOON - age_hours * SECONDS_PER_HOUR)
    harness.store.log.write_results("one", [airing], run="run")
    FeedbackStore(harness.store).set_review(airing.id, review)
    clip = EvidenceClip(DiskBudget.from_settings(harness.settings).evidence_directory, airing.id)
    clip.create_directory()
    clip.write_metadata(ClipMetadata(0.0, 3.0, 0.0, 1.0, 1.0, finished))
    clip.get_path(suffix).write_bytes(content)
    set_file_age(clip.get_path(suffix), age_hours)
    return clip


def run_sweep(harness, limit_bytes):
    harness.update_settings(disk_budget_gb=limit_bytes / BYTES_PER_GB)
    return RetentionService(harness.settings, harness.store).run_sweep()


@pytest.fixture(scope="module")
def large_clip_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("heavy") / "heavy.mkv"
    return synthetic.write_clip(
        synthetic.generate_clip(1, 3), path, options={"crf": "8"}
    ).read_bytes()


def test_oldest_clips_are_compacted_before_any_is_deleted(harness, large_clip_bytes):
    confirmed = create_clip(harness, 9, large_clip_bytes, ".mkv", "confirmed")
    old, new = (create_clip(harness, age_hours, large_clip_bytes, ".mkv") for age_hours in (5, 1))
    usage = run_sweep(harness, 2.9 * len(large_clip_bytes))
    assert [clip.find_media_path().suffix for clip in (confirmed, old, new)] == [
        ".mkv",
        ".mp4",
        ".mkv",
    ]
    assert usage.used_bytes == sum(file.size for file in list_files(old.directory))
    assert time.time() - old.find_media_path().stat().st_mtime == pytest.approx(
        5 * SECONDS_PER_HOUR, abs=300
    )
    with av.open(str(old.find_media_path())) as container:
        assert container.duration / 1e6 == pytest.approx(3, abs=0.3)


def test_compacted_clip_keeps_times_of_keyframes_near_airing(harness, tmp_path):
    original_path = synthetic.write_clip(
        synthetic.generate_clip(1, 9), tmp_path / "whole.mkv", fps=5, options={"crf": "8"}
    )
    clip = create_clip(harness, 1, original_path.read_bytes(), ".mkv")
    clip.write_metadata(ClipMetadata(3.5, 4.5, 0.0, 1.0, 1.0, finished=True))
    compact_clips(harness.settings, harness.store, [clip.id])
    with av.open(str(clip.find_media_path())) as container:
        assert container.duration / 1e6 == pytest.approx(9, abs=0.3)
        assert [round(frame.time) for frame in container.decode(video=0)] == [0, 2, 3, 4, 5, 6]


def test_corrupt_clip_is_deleted(harness):
    damaged = create_clip(harness, 5, b"x" * 10_000, ".mkv")
    assert run_sweep(harness, 1000).used_bytes == 0
    assert not damaged.find_media_path()


@pytest.mark.parametrize("seed", range(5))
def test_clips_and_archive_files_are_deleted_oldest_first(harness, seed):
    rng = random.Random(seed)
    archive_directory = DiskBudget.from_settings(harness.settings).archive_directory
    archive_directory.mkdir()
    evictable_paths, exempt_paths = (
        [],
        [create_clip(harness, 0, bytes(500), finished=False).find_media_path()],
    )
    for age_hours in range(30, 0, -1):
        content, draw = bytes(rng.randrange(1000, 9000)), rng.random()
        if draw < 0.1:
            exempt_paths.append(
                create_clip(harness, age_hours, content, review="confirmed").find_media_path()
            )
        elif draw < 0.6:
            evictable_paths.append(create_clip(harness, age_hours, content).find_media_path())
        else:
            evictable_paths.append(archive_directory / str(age_hours))
            evictable_paths[-1].write_bytes(content)
            set_file_age(evictable_paths[-1], age_hours)
    limit_bytes = rng.randrange(60_000, 100_000)
    assert limit_bytes - 9200 < run_sweep(harness, limit_bytes).used_bytes <= limit_bytes
    assert all(path.exists() for path in exempt_paths)
    exists = [path.exists() for path in evictable_paths]
    assert exists == sorted(exists)


def test_free_space_floor_deletes_clips_within_budget(harness, data_dir):
    clip = create_clip(harness, 5, bytes(1000))
    harness.update_settings(disk_floor_gb=2 * shutil.disk_usage(data_dir).free / BYTES_PER_GB)
    usage = run_sweep(harness, BYTES_PER_GB)
    assert not clip.find_media_path()
    assert "NOT RECORDING" in str(usage)


def create_service_on_small_disk(harness, monkeypatch, free_bytes):
    """The disk has a floor of 100 kB, and `free_bytes` apart from what is written from now on."""

    def sum_sizes():
        return sum(file.size for file in list_files(harness.settings.data_dir))

    capacity = sum_sizes() + free_bytes
    monkeypatch.setattr(DiskBudget, "get_free_bytes", lambda _: capacity - sum_sizes())
    harness.update_settings(disk_floor_gb=100_000 / BYTES_PER_GB)
    return RetentionService(harness.settings, harness.store)


@pytest.mark.parametrize("name", ["uploads/a/check.ts", "playable/a.mp4", "evidence/a.mp4.part"])
def test_temporary_file_evicts_nothing(harness, monkeypatch, data_dir, name):
    clip = create_clip(harness, 5, bytes(10_000))
    service = create_service_on_small_disk(harness, monkeypatch, 500_000)
    (data_dir / name).parent.mkdir(parents=True, exist_ok=True)
    (data_dir / name).write_bytes(bytes(395_000))
    service.run_sweep()
    assert clip.find_media_path()
    assert service.budget.has_free_space() and not service.budget.has_upload_space(0)


def test_only_lasting_shortage_evicts_and_each_deletion_is_logged_and_counted(
    harness, monkeypatch, data_dir, caplog
):
    old, new = (create_clip(harness, age_hours, bytes(10_000)) for age_hours in (5, 1))
    service = create_service_on_small_disk(harness, monkeypatch, 500_000)
    service.run_sweep()
    (data_dir / "other").write_bytes(bytes(380_000))
    assert service.run_sweep().clip_count == 2
    monkeypatch.setattr(retention, "_QUOTA_HOLD_SECONDS", 0)
    usage, batch = service.run_sweep(), service.context.take_metrics_batch()
    assert not old.find_media_path() and new.find_media_path()
    [message] = caplog.messages
    assert old.id in message and "disk_floor_gb" in message
    assert batch.counts["evidence_evictions_total", (("kind", "clip"),)] == 1
    assert batch.gauges["evidence_bytes", (("kind", "clip"),)] == usage.used_bytes


def test_evidence_days_deletes_older_unconfirmed_clips(harness, caplog):
    clips = [
        create_clip(harness, age_hours, bytes(100), review=review)
        for age_hours, review in ((50, "confirmed"), (49, None), (47, None))
    ]
    harness.update_settings(evidence_days=2)
    assert run_sweep(harness, BYTES_PER_GB).clip_count == 2
    assert [clip.metadata_path.exists() for clip in clips] == [True, False, True]
    assert not caplog.messages


def test_usage_estimates_retention_days(harness):
    for age_hours in range(1, 48, 2):
        create_clip(harness, age_hours, bytes(100_000))
    assert str(run_sweep(harness, 12_000_000)).endswith("about 10.0 days fit")


def test_upload_cleaner_deletes_only_orphans_of_this_store(harness, monkeypatch):
    directory = DiskBudget.from_settings(harness.settings).upload_directory

    def create_upload(name, age_hours):
        path = directory / name / "ad.mp4"
        path.parent.mkdir(parents=True)
        path.touch()
        set_file_age(path, age_hours)
        return path

    from_other_store, orphaned, referenced = (
        create_upload("a", 50),
        create_upload("b", -1),
        create_upload("c", -1),
    )
    harness.store.shelf.put_reference(replace(make_reference(), path=str(referenced)), {}, None)
    cleaner = UploadCleaner(directory, harness.store)
    cleaner.delete_orphaned_uploads()
    later = time.time() + 50 * SECONDS_PER_HOUR
    monkeypatch.setattr(time, "time", lambda: later)
    cleaner.delete_orphaned_uploads()
    assert [path.exists() for path in (from_other_store, orphaned, referenced)] == [
        True,
        False,
        True,
    ]


def test_usage_keeps_published_field_names():
    stored = EvidenceDiskUsage(1, 2, 3, 4.0, False).to_stored()
    assert stored == {
        "used": 1,
        "allowance": 2,
        "clips": 3,
        "days": 4.0,
        "stopped": False,
        "needs_attention": False,
    }
