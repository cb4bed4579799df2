"""The service that runs a look-back pass for new references, and expires old archive files."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import closing
from itertools import accumulate

from vcdstream.archive.lookback_index import INDEX_REFRESH_DELAY_SECONDS
from vcdstream.archive.writer import BLOCK_SECONDS
from vcdstream.model.references import Reference
from vcdstream.store import Store
from vcdstream.util.clock import format_duration
from vcdstream_daemon.archive.checkpoint import LookbackCheckpoint, lock_archive
from vcdstream_daemon.archive.files import delete_expired_files, list_recordings
from vcdstream_daemon.archive.lookback_pass import LookbackPass
from vcdstream_daemon.evidence.disk_budget import DiskBudget
from vcdstream_daemon.runtime.connections import open_store
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.settings import Settings

log = logging.getLogger(__name__)

PASS_DELAY_SECONDS = 2 * BLOCK_SECONDS
"""The delay after which everything that aired before a reference was added is on disk."""
_MAX_BATCH_WAIT_SECONDS = 300.0
"""How long a reference waits for the rest of an import, so that they share a pass."""
_MAX_BATCH_REFERENCE_SECONDS = 4 * 3600.0
"""The total duration of the references in one pass, which bounds its memory."""
_EXPIRY_INTERVAL_SECONDS = 60.0
_STATUS_INTERVAL_SECONDS = 1
_POLL_INTERVAL_SECONDS = 1
_LOCK_RETRY_SECONDS = 5
_SECONDS_PER_DAY = 86400


class LookbackService:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        checkpoint: LookbackCheckpoint,
        context: ProcessContext,
    ) -> None:
        self._settings, self._store, self._checkpoint, self._context = (
            settings,
            store,
            checkpoint,
            context,
        )
        self._archive_directory = DiskBudget.from_settings(settings).archive_directory
        self._generation: int | None = None
        self._pending_references: list[Reference] = []
        self._pending_ids = store.coverage.get_lookback_pending()
        self._archive_start_time = math.inf
        self._last_expiry_time = self._last_status_time = -math.inf
        self._last_pass_suffix = ""

    def run_iteration(self) -> None:
        """Run a pass if one is due, and publish the status."""
        self._refresh_pending_references()
        now = time.time()
        if (
            now >= self._last_expiry_time + _EXPIRY_INTERVAL_SECONDS
            or self._pending_references
            or self._archive_start_time > now
        ):
            self._scan_archive(now)
        if (
            references := self._checkpoint.get_interrupted_references(self._pending_references)
            if self._pending_references
            else []
        ):
            self._run_pass(references)
        elif references := self._select_batch(now):
            self._checkpoint.begin_pass(references)
            self._run_pass(references)
        elif self._pending_references:
            subject = _format_count(len(self._pending_references), "new reference")
            self._publish_status(f"about to search for {subject}")
        elif self._archive_start_time < now:
            age = format_duration(now - self._archive_start_time)
            self._publish_status(f"up to date; the record goes back {age}{self._last_pass_suffix}")
        else:
            self._publish_status("nothing has been recorded yet")

    def _refresh_pending_references(self) -> None:
        if (generation := self._store.shelf.get_generation()) != self._generation:
            self._pending_references = self._checkpoint.get_unfinished_references(
                self._store.shelf.list_references()
            )
            self._generation = generation
            ids = {reference.id for reference in self._pending_references}
            self._store.coverage.set_lookback_pending(list(self._pending_ids - ids), False)
            self._store.coverage.set_lookback_pending(list(ids), True)
            self._pending_ids = ids

    def _scan_archive(self, now: float) -> None:
        if now >= self._last_expiry_time + _EXPIRY_INTERVAL_SECONDS:
            delete_expired_files(
                self._archive_directory, now - self._settings.lookback_days * _SECONDS_PER_DAY
            )
            self._last_expiry_time = now
        self._archive_start_time = min(
            (recording[0].created_at for recording in list_recordings(self._archive_directory)),
            default=math.inf,
        )

    def _select_batch(self, now: float) -> list[Reference]:
        # An `added_at` far in the future comes from a wrong clock, so it is not waited for.
        ready = [
            reference
            for reference in self._pending_references
            if abs(now - reference.added_at) >= PASS_DELAY_SECONDS
        ]
        if predating_archive := [
            reference
            for reference in ready
            if reference.added_at + INDEX_REFRESH_DELAY_SECONDS <= self._archive_start_time
        ]:
            self._finish_references(predating_archive)
            return []
        if not ready or (
            len(ready) < len(self._pending_references)
            and now < ready[0].added_at + _MAX_BATCH_WAIT_SECONDS
        ):
            return []
        totals = accumulate(reference.seconds for reference in ready)
        return ready[: max(sum(total <= _MAX_BATCH_REFERENCE_SECONDS for total in totals), 1)]

    def _run_pass(self, references: Sequence[Reference]) -> None:
        lookback_pass = LookbackPass(self._settings, self._store, self._checkpoint, references)
        subject = _format_count(len(references), "new reference")
        for _ in lookback_pass.run():
            if self._context.stop_event.is_set():
                return
            if time.monotonic() >= self._last_status_time + _STATUS_INTERVAL_SECONDS:
                self._refresh_pending_references()
                airings = _format_count(lookback_pass.airing_count, "earlier airing")
                fraction = lookback_pass.completed_fraction
                text = f"searching for {subject}: {fraction:.0%} done, {airings} found"
                self._publish_status(text, done=round(fraction, 3))
        self._finish_references(references)
        outcome = f"{_format_count(lookback_pass.airing_count, 'earlier airing')} of {subject}"
        self._last_pass_suffix = f"; the last pass found {outcome}"
        log.info("look-back found %s", outcome)

    def _finish_references(self, references: Sequence[Reference]) -> None:
        self._checkpoint.finish_pass(references)
        self._generation = None
        self._refresh_pending_references()

    def _publish_status(self, text: str, done: float | None = None) -> None:
        self._last_status_time = time.monotonic()
        self._store.live.publish_announcement(
            "look-back", text, waiting=len(self._pending_references), done=done
        )


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def run_lookback_service(settings: Settings, context: ProcessContext) -> None:
    with closing(open_store(settings)) as store:
        while not context.stop_event.is_set():
            with lock_archive(settings.data_dir) as archive_id:
                service = archive_id and LookbackService(
                    settings, store, LookbackCheckpoint(store, archive_id), context
                )
                while service and not context.stop_event.is_set():
                    service.run_iteration()
                    context.stop_event.wait(_POLL_INTERVAL_SECONDS)
            context.stop_event.wait(_LOCK_RETRY_SECONDS)
