"""Adds the detail and descriptor rows that earlier releases did not store, from the originals."""

import logging
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from vcdstream.media.checksums import read_file_signature
from vcdstream.store import Store
from vcdstream.store.durability import DiskWriteError
from vcdstream.store.memory import InsufficientMemoryError
from vcdstream_daemon.ingest.importer import get_process_library
from vcdstream_daemon.runtime.connections import open_store
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.runtime.process_pool import map_in_processes
from vcdstream_daemon.settings import Settings

_POLL_INTERVAL_SECONDS = 30
BACKFILL_FAILURE_MESSAGE = (
    "airings of %s cannot be checked for differences, or found at another pitch or tempo: %s"
)

log = logging.getLogger(__name__)


def run_detail_backfill(settings: Settings, process_context: ProcessContext) -> None:
    """The service of `run`. After a failure in an original, it retries when that file changes."""
    store, stop_event = open_store(settings), process_context.stop_event
    backfill = DetailBackfill(store)
    while not stop_event.is_set():
        for id, error in backfill.add_missing_details(process_count=1):
            if error:
                log.warning(BACKFILL_FAILURE_MESSAGE, id, error)
            else:
                log.info("Reference %s now has its detail and all descriptor rows", id)
            if stop_event.is_set():
                return
        stop_event.wait(_POLL_INTERVAL_SECONDS)


class DetailBackfill:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._failed_attempts: dict[str, tuple[str, str, str | None]] = {}
        """By id: the version, path and file signature with which the last attempt failed."""

    def add_missing_details(self, process_count: int) -> Iterator[tuple[str, str]]:
        """Yield the id of each reference that is attempted, with the cause of failure or ""."""
        attempts = {
            r.id: (r.version, r.path, read_file_signature(Path(r.path)))
            for r in self._store.shelf.list_references()
            if r.needs_backfill
        }
        ids = [id for id, attempt in attempts.items() if attempt != self._failed_attempts.get(id)]
        # Recording that a file is missing needs no decoder, and so no subprocess.
        missing_ids = [id for id in ids if attempts[id][-1] is None]
        present_ids = [id for id in ids if attempts[id][-1] is not None]
        add_detail = partial(_add_detail, self._store.url)
        for batch, batch_process_count in ((missing_ids, 0), (present_ids, process_count)):
            with closing(map_in_processes(add_detail, batch, batch_process_count)) as results:
                for id, result in results:
                    if isinstance(result, InsufficientMemoryError | DiskWriteError):
                        yield id, str(result)
                        return  # The next call retries.
                    if result:
                        self._failed_attempts[id] = attempts[id]
                    yield id, str(result)


def _add_detail(store_url: str, id: str) -> str:
    return get_process_library(store_url).add_detail(id).detail_error
