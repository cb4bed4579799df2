"""Lock files that give one process at a time a watched file, and count attempts across crashes."""

import fcntl
import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

from vcdstream_daemon.ingest.directories.snapshot import FileSnapshot

MAX_FAILED_ATTEMPTS = 3
MAX_STARTED_ATTEMPTS = 6
"""Above `MAX_FAILED_ATTEMPTS`, because a process is also killed for reasons other than the file."""
_CLAIM_RETENTION_SECONDS = 7 * 86_400


class FileClaim:
    """A locked file whose size is the attempt count. The lock is released if its holder dies."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path = path
        self._descriptor = descriptor
        self.attempt_count = os.fstat(descriptor).st_size + 1
        """Includes the current attempt."""
        os.ftruncate(descriptor, self.attempt_count)

    def release_failed(self) -> None:
        """Release the claim, and start the retry delay."""
        os.utime(self._descriptor)
        os.close(self._descriptor)

    def release_uncounted(self) -> None:
        """Release the claim after an attempt that stopped for a reason other than the file."""
        os.ftruncate(self._descriptor, self.attempt_count - 1)
        os.close(self._descriptor)

    def release_completed(self) -> None:
        self._path.unlink(missing_ok=True)
        os.close(self._descriptor)


class ClaimDirectory:
    def __init__(self, directory: Path, retry_delay_seconds: float) -> None:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._directory = directory
        self._retry_delay_seconds = retry_delay_seconds
        for path in directory.iterdir():
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _CLAIM_RETENTION_SECONDS:
                    path.unlink()

    def try_claim(self, snapshot: FileSnapshot) -> FileClaim | None:
        """Return None if another process has claimed the file, or its retry delay is running."""
        name = hashlib.sha256(f"{snapshot.name} {snapshot.stat}".encode()).hexdigest()
        descriptor = os.open(self._directory / name, os.O_RDWR | os.O_CREAT, 0o600)
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            stat = os.fstat(descriptor)
            is_delayed = (
                stat.st_size and 0 <= time.time() - stat.st_mtime < self._retry_delay_seconds
            )
            if stat.st_nlink and not is_delayed:
                return FileClaim(self._directory / name, descriptor)
        os.close(descriptor)
        return None
