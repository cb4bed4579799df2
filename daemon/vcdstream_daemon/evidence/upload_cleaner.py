"""Deletes uploaded files that no reference uses."""

import time
from contextlib import suppress
from pathlib import Path

from vcdstream.store import Store
from vcdstream.store.keys import EVIDENCE_SINCE_KEY
from vcdstream_daemon.evidence.disk_budget import StoredFile, list_files

_CLEANUP_INTERVAL_SECONDS = 3600
_MIN_UPLOAD_AGE_SECONDS = 6 * 3600
"""A newer upload may still be in the process of being added."""


class UploadCleaner:
    """Deletes uploads that a killed daemon left behind, or whose reference a command removed.

    Uploads from before this store's first use belong to another store, which may yet be restored.
    """

    def __init__(self, upload_directory: Path, store: Store) -> None:
        self._upload_directory, self._store = upload_directory, store
        self._last_cleanup_time = 0.0

    def delete_orphaned_uploads(self) -> None:
        """Delete them, unless that was done in the last `_CLEANUP_INTERVAL_SECONDS`."""
        now = time.time()
        if now - self._last_cleanup_time < _CLEANUP_INTERVAL_SECONDS:
            return
        self._last_cleanup_time = now
        self._store.redis.setnx(EVIDENCE_SINCE_KEY, now)
        first_use_time = float(self._store.redis.get(EVIDENCE_SINCE_KEY) or now)
        for file in self._list_unreferenced_files(first_use_time):
            if file.modified < now - _MIN_UPLOAD_AGE_SECONDS:
                file.path.unlink(missing_ok=True)
                with suppress(OSError):
                    file.path.parent.rmdir()

    def measure_temporary_bytes(self) -> int:
        """Return the size of the uploads that are in progress, or that will soon be deleted."""
        oldest_time = time.time() - _MIN_UPLOAD_AGE_SECONDS - 2 * _CLEANUP_INTERVAL_SECONDS
        return sum(file.size for file in self._list_unreferenced_files(oldest_time))

    def _list_unreferenced_files(self, modified_after: float) -> list[StoredFile]:
        files = [f for f in list_files(self._upload_directory) if f.modified > modified_after]
        references = self._store.shelf.list_references() if files else []
        # Only the subdirectory and the name are compared, since the data directory may have moved.
        referenced = {Path(reference.path).parts[-2:] for reference in references}
        return [file for file in files if file.path.parts[-2:] not in referenced]
