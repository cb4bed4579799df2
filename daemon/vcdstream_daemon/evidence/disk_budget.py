"""The disk quota that evidence and the look-back archive share, and their directories."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from vcdstream_daemon.settings import Settings

BYTES_PER_GB = 10**9
_HEADROOM_FRACTION = 0.25
"""Deletion begins this far above `min_free_bytes`, so that writers do not have to stop."""
_UPLOAD_HEADROOM_FRACTION = 0.1
"""Uploads stop this far above `min_free_bytes`, so that clips are still recorded."""


class StoredFile(NamedTuple):
    modified: float
    size: int
    path: Path


@dataclass(frozen=True)
class DiskBudget:
    """Writers check `has_free_space` first. `RetentionService` enforces `get_quota_bytes`."""

    data_directory: Path
    limit_bytes: int
    min_free_bytes: int

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        limit_bytes = round(settings.disk_budget_gb * BYTES_PER_GB)
        min_free_bytes = round(settings.disk_floor_gb * BYTES_PER_GB)
        return cls(settings.data_dir, limit_bytes, min_free_bytes)

    @property
    def evidence_directory(self) -> Path:
        return self.data_directory / "evidence"

    @property
    def archive_directory(self) -> Path:
        """The look-back archive. Any file in it may be deleted, oldest first."""
        return self.data_directory / "lookback"

    @property
    def playback_directory(self) -> Path:
        """A cache of clips transcoded for browsers. They can be recreated, so are deleted first."""
        return self.data_directory / "playable"

    @property
    def upload_directory(self) -> Path:
        """One subdirectory per upload. Uploads check `has_upload_space`, but not the quota."""
        return self.data_directory / "uploads"

    def get_free_bytes(self) -> int:
        """Return the free space on the data directory's disk, which also holds Redis's files."""
        return shutil.disk_usage(self.data_directory).free

    def has_free_space(self) -> bool:
        return self.get_free_bytes() > self.min_free_bytes

    def has_upload_space(self, size: int) -> bool:
        return self.get_free_bytes() - size > self.min_free_bytes * (1 + _UPLOAD_HEADROOM_FRACTION)

    def get_quota_bytes(self, used_bytes: int) -> int:
        """Return how many bytes may be kept, given `used_bytes` that are kept or temporary."""
        reserved_bytes = round(self.min_free_bytes * (1 + _HEADROOM_FRACTION))
        return max(0, min(self.limit_bytes, used_bytes + self.get_free_bytes() - reserved_bytes))


def list_files(directory: Path) -> Iterator[StoredFile]:
    """Yield the files under `directory` recursively, skipping any that are deleted meanwhile."""
    for parent, _, names in os.walk(directory):
        for name in names:
            with suppress(FileNotFoundError):
                path = Path(parent, name)
                file_stat = path.stat()
                yield StoredFile(file_stat.st_mtime, file_stat.st_size, path)
