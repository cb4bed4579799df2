"""Enforces `evidence_days`, and the disk quota: it compacts clips first, and deletes last."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple
from urllib.parse import unquote

from vcdstream.store import Store
from vcdstream_daemon.evidence.clips import (
    COMPACT_SUFFIX,
    ORIGINAL_FORMATS,
    TEMPORARY_SUFFIX,
    EvidenceClip,
)
from vcdstream_daemon.evidence.disk_budget import BYTES_PER_GB, DiskBudget, StoredFile, list_files
from vcdstream_daemon.evidence.job_runner import run_evidence_job
from vcdstream_daemon.evidence.upload_cleaner import UploadCleaner
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.settings import Settings

logger = logging.getLogger(__name__)

COMPACTION_BATCH_SIZE = 20
"""Clips per subprocess, which amortises the cost of starting it."""
MAX_COMPACTION_SECONDS = 60
"""The limit per sweep, so that the quota is enforced even if compaction cannot keep up."""
_COMPACTION_START_FRACTION, _COMPACTION_TARGET_FRACTION = 0.8, 0.78
"""Fractions of the quota."""
_MAX_TEMPORARY_FILE_AGE_SECONDS = 3600
_MIN_PLAYBACK_AGE_SECONDS, _MAX_PLAYBACK_AGE_SECONDS = 60, 3600
"""A playback file is kept for the first time even over the quota, and at most for the second."""
_QUOTA_HOLD_SECONDS = 60
"""A lower quota applies after this long, so that a brief shortage of space deletes nothing."""
_MIN_RATE_WINDOW_SECONDS = 60
_SECONDS_PER_DAY = 86400
_LOG_PAGE_SIZE = 1000


class EvidenceDiskUsage(NamedTuple):
    used_bytes: int
    quota_bytes: int
    clip_count: int
    retention_days: float | None
    """How many days of clips fit at the last day's rate. None if there is no rate yet."""
    is_disk_full: bool

    def to_stored(self) -> dict[str, Any]:
        """Return the published fields. `status` and the metrics read these keys."""
        return {
            "used": self.used_bytes,
            "allowance": self.quota_bytes,
            "clips": self.clip_count,
            "days": self.retention_days,
            "stopped": self.is_disk_full,
            "needs_attention": self.is_disk_full,
        }

    def __str__(self) -> str:
        used_gb, quota_gb = self.used_bytes / BYTES_PER_GB, self.quota_bytes / BYTES_PER_GB
        text = f"{self.clip_count:,} clips; {used_gb:.2f} of {quota_gb:.1f} GB used"
        if self.is_disk_full:
            return f"{text}; NOT RECORDING, as the disk is at its free-space floor"
        if (days := self.retention_days) is None:
            return text
        return f"{text}; {'over 1,000' if days > 1000 else f'about {days:.1f}'} days fit"


@dataclass
class _FileGroup:
    """The unit of deletion: all the files of one airing, or one file of the look-back archive."""

    files: list[StoredFile]
    clip: EvidenceClip | None = None

    @property
    def modified(self) -> float:
        return min(file.modified for file in self.files)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def kind(self) -> str:
        """The label of its metrics."""
        return "clip" if self.clip else "lookback"

    def has_suffix(self, *suffixes: str) -> bool:
        return any(file.path.suffix in suffixes for file in self.files)


@dataclass
class RetentionService:
    """Compacts and deletes the oldest files. The clips of confirmed airings are exempt."""

    settings: Settings
    store: Store
    should_stop: Callable[[], bool] = lambda: False
    context: ProcessContext = field(default_factory=ProcessContext)
    _recent_quotas: deque[tuple[float, int]] = field(default_factory=deque)
    """The monotonic time and the bytes of the latest measurements of the quota."""
    _attempted_ids: set[str] = field(default_factory=set)
    """The clips whose compaction was attempted, so that a failed attempt is not repeated."""

    @property
    def budget(self) -> DiskBudget:
        return DiskBudget.from_settings(self.settings)

    def run_sweep(self) -> EvidenceDiskUsage:
        groups, temporary_bytes = self._scan_file_groups()
        playback_files = sorted(list_files(self.budget.playback_directory))
        temporary_bytes += sum(file.size for file in playback_files)
        quota_bytes = self._measure_quota(sum(group.size for group in groups) + temporary_bytes)
        confirmed_ids = self._list_confirmed_ids()
        evictable = [g for g in groups if not (g.clip and g.clip.id in confirmed_ids)]
        evictable = self._delete_expired_clips(evictable)
        used_bytes = sum(group.size for group in groups)
        if used_bytes > quota_bytes * _COMPACTION_START_FRACTION:
            bytes_to_free = used_bytes - quota_bytes * _COMPACTION_TARGET_FRACTION
            used_bytes -= self._compact_oldest_clips(evictable, bytes_to_free)
        while evictable and used_bytes > quota_bytes and not self.should_stop():
            used_bytes -= self._evict_group(evictable.pop(0), quota_bytes)
        playback_bytes = _prune_playback_files(playback_files, quota_bytes - used_bytes)
        used_bytes += playback_bytes
        self._publish_metrics(groups, playback_bytes, quota_bytes)
        clip_count = sum(1 for group in groups if group.clip and group.files)
        evictable_clips = [group for group in evictable if group.clip]
        capacity_bytes = quota_bytes - used_bytes + sum(group.size for group in evictable_clips)
        days = _estimate_retention_days(evictable_clips, capacity_bytes)
        is_disk_full = not self.budget.has_free_space()
        return EvidenceDiskUsage(used_bytes, quota_bytes, clip_count, days, is_disk_full)

    def _measure_quota(self, used_bytes: int) -> int:
        """Return the quota as if no upload were in progress, at its highest in the last minute."""
        cleaner, now = UploadCleaner(self.budget.upload_directory, self.store), time.monotonic()
        quota_bytes = self.budget.get_quota_bytes(used_bytes + cleaner.measure_temporary_bytes())
        quotas = self._recent_quotas
        quotas.append((now, quota_bytes))
        while len(quotas) > 1 and quotas[1][0] < now - _QUOTA_HOLD_SECONDS:
            quotas.popleft()
        return max(quota for _, quota in quotas)

    def _delete_expired_clips(self, groups: list[_FileGroup]) -> list[_FileGroup]:
        """Delete the clips that are older than `evidence_days`, and return the other groups."""
        if days := self.settings.evidence_days:
            cutoff_time = time.time() - days * _SECONDS_PER_DAY
            for group in groups:
                if group.clip and group.modified < cutoff_time and not self.should_stop():
                    self._try_delete(group)
        return [group for group in groups if group.files]

    def _evict_group(self, group: _FileGroup, quota_bytes: int) -> int:
        """Delete `group` early, log and count that, and return the bytes freed."""
        size, age_days = group.size, (time.time() - group.modified) / _SECONDS_PER_DAY
        name = f"the evidence of airing {group.clip.id}" if group.clip else group.files[0].path
        if not self._try_delete(group):
            return 0
        setting = "disk_budget_gb" if quota_bytes >= self.budget.limit_bytes else "disk_floor_gb"
        logger.warning(
            "deleted %s early, after %.1f days: %s limits evidence and look-back to %.2f GB",
            *(name, age_days, setting, quota_bytes / BYTES_PER_GB),
        )
        self.context.increment_counter("evidence_evictions_total", kind=group.kind)
        return size

    def _publish_metrics(self, groups: list[_FileGroup], playback_bytes: int, quota: int) -> None:
        for kind in ("clip", "lookback"):
            size = sum(group.size for group in groups if group.kind == kind)
            self.context.set_gauge("evidence_bytes", size, kind=kind)
            self.context.increment_counter("evidence_evictions_total", 0, kind=kind)
        self.context.set_gauge("evidence_bytes", playback_bytes, kind="playback")
        self.context.set_gauge("evidence_quota_bytes", quota)

    def _scan_file_groups(self) -> tuple[list[_FileGroup], int]:
        """Return the groups, oldest first, and the bytes of temporary files. Delete stale ones."""
        directory, temporary_bytes = self.budget.evidence_directory, 0
        files_by_id = defaultdict(list)
        for file in list_files(directory):
            if file.path.suffix != TEMPORARY_SUFFIX:
                files_by_id[unquote(file.path.stem)].append(file)
            elif time.time() - file.modified > _MAX_TEMPORARY_FILE_AGE_SECONDS:
                file.path.unlink(missing_ok=True)
            else:
                temporary_bytes += file.size
        groups = [
            _FileGroup(files, EvidenceClip(directory, airing_id))
            for airing_id, files in files_by_id.items()
        ]
        groups += [_FileGroup([file]) for file in list_files(self.budget.archive_directory)]
        self._attempted_ids &= files_by_id.keys()
        return sorted(groups, key=lambda group: group.modified), temporary_bytes

    def _list_confirmed_ids(self) -> set[str]:
        airing_ids: set[str] = set()
        cursor = None
        while True:
            entries, cursor = self.store.log.get_page(
                review="confirmed", limit=_LOG_PAGE_SIZE, cursor=cursor
            )
            airing_ids.update(entry.airing.id for entry in entries)
            if cursor is None:
                return airing_ids

    def _compact_oldest_clips(self, groups: list[_FileGroup], bytes_to_free: float) -> int:
        """Compact clips in order until `bytes_to_free` are freed, and return the bytes freed."""
        freed_bytes, deadline = 0, time.monotonic() + MAX_COMPACTION_SECONDS
        candidates = (
            (group.clip, group)
            for group in groups
            if group.clip and group.has_suffix(*ORIGINAL_FORMATS)
            if group.clip.id not in self._attempted_ids and not group.clip.is_recording()
        )
        while (
            freed_bytes < bytes_to_free and time.monotonic() < deadline and not self.should_stop()
        ):
            batch: dict[EvidenceClip, _FileGroup] = {}
            for clip, group in islice(candidates, COMPACTION_BATCH_SIZE):
                batch[clip] = group
                freed_bytes += group.size
                if freed_bytes >= bytes_to_free:
                    break
            if not batch:
                break
            airing_ids = [clip.id for clip in batch]
            self._attempted_ids.update(airing_ids)
            run_evidence_job(
                "evidence.jobs:compact_clips", self.settings, airing_ids, self.should_stop
            )
            for clip, group in batch.items():
                group.files = _stat_clip_files(clip, group.files)
                freed_bytes -= group.size
        return freed_bytes

    def _try_delete(self, group: _FileGroup) -> bool:
        if clip := group.clip:
            entry = self.store.log.get_entry(clip.id)  # It may have been confirmed since the scan.
            if clip.is_recording() or (entry and entry.review == "confirmed"):
                return False
        for file in group.files:
            file.path.unlink(missing_ok=True)
        group.files = []
        return True


def _prune_playback_files(files: list[StoredFile], available_bytes: int) -> int:
    """Keep the newest of the sorted `files` that fit, delete the rest, and return bytes kept."""
    kept_bytes = 0
    for file in reversed(files):
        age = time.time() - file.modified
        exceeds_quota = kept_bytes + file.size > available_bytes
        if age > _MAX_PLAYBACK_AGE_SECONDS or (exceeds_quota and age > _MIN_PLAYBACK_AGE_SECONDS):
            file.path.unlink(missing_ok=True)
        else:
            kept_bytes += file.size
    return kept_bytes


def _stat_clip_files(clip: EvidenceClip, previous_files: list[StoredFile]) -> list[StoredFile]:
    paths: set[Path] = {clip.get_path(COMPACT_SUFFIX), *(file.path for file in previous_files)}
    return [StoredFile(p.stat().st_mtime, p.stat().st_size, p) for p in paths if p.exists()]


def _estimate_retention_days(clips: list[_FileGroup], capacity_bytes: int) -> float | None:
    """Use the last day's rate of clips, and the mean size of the compacted ones, if any."""
    now = time.time()
    recent_clips = [clip for clip in clips if now - clip.modified < _SECONDS_PER_DAY]
    if not recent_clips:
        return None
    window_seconds = min(max(now - clips[0].modified, _MIN_RATE_WINDOW_SECONDS), _SECONDS_PER_DAY)
    compacted_clips = [clip for clip in clips if clip.has_suffix(COMPACT_SUFFIX)]
    mean_bytes = mean(clip.size for clip in compacted_clips or recent_clips)
    bytes_per_day = len(recent_clips) * max(mean_bytes, 1) * _SECONDS_PER_DAY / window_seconds
    return max(capacity_bytes, 0) / bytes_per_day
