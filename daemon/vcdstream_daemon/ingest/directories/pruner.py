"""Removes the references whose files were deleted, unless their directory may be unmounted."""

import logging
import math
import time
from contextlib import suppress
from pathlib import Path

from vcdstream.store import Store
from vcdstream.util.errors import LibraryError
from vcdstream_daemon.ingest.directories.snapshot import FileSnapshot
from vcdstream_daemon.ingest.importer import remove_reference

PRUNE_DELAY_SETTLE_PERIODS = 12
"""Multiple of `settle_seconds` without a change, so that no copy or move is in progress."""
_MAX_MISSING_FRACTION = 0.5
"""If more of the directory's references lack their file, none is removed."""

log = logging.getLogger(__name__)


class ReferencePruner:
    def __init__(self, directory: Path, store: Store, settle_seconds: float) -> None:
        self._directory, self._store = directory, store
        self._delay_seconds = PRUNE_DELAY_SETTLE_PERIODS * settle_seconds
        self._previous_files: set[FileSnapshot] | None = None
        self._prune_at = math.inf

    def prune_if_stable(self, files: set[FileSnapshot], is_reconciled: bool) -> None:
        """Take the result of a poll, and prune once after `files` has stopped changing.

        `is_reconciled` says that the directory was readable, and that no new file awaits import.
        """
        if not is_reconciled or files != self._previous_files:
            self._previous_files, self._prune_at = files, time.monotonic() + self._delay_seconds
        elif time.monotonic() >= self._prune_at:
            self._prune_references({file.path for file in files})
            self._prune_at = math.inf

    def _prune_references(self, listed_paths: set[Path]) -> None:
        path_by_id = {
            reference.id: Path(reference.path)
            for reference in self._store.shelf.list_references()
            if Path(reference.path).is_relative_to(self._directory)
        }
        missing_paths = {
            id: path
            for id, path in path_by_id.items()
            if path not in listed_paths and not path.exists()
        }
        deleted_ids = [id for id, path in missing_paths.items() if not _may_be_unmounted(path)]
        if len(missing_paths) > _MAX_MISSING_FRACTION * len(path_by_id):
            deleted_ids = []
        for id in deleted_ids:
            with suppress(LibraryError):  # It was removed concurrently.
                remove_reference(self._store, id)
            log.info("Reference %s removed, because %s was deleted", id, missing_paths.pop(id))
        if missing_paths:
            log.warning(
                "The files of %d references, such as %s, are missing. Their directory may be "
                "unmounted, so the references stay until `vcdstream remove`",
                len(missing_paths),
                min(missing_paths),
            )


def _may_be_unmounted(path: Path) -> bool:
    """Return whether the nearest existing parent of `path` is empty, as a mount point would be."""
    return not any(next(parent for parent in path.parents if parent.is_dir()).iterdir())
