"""Synchronizes the library with the `--references` directory, by checksum."""

import logging
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unicodedata import normalize

from vcdstream.library import Library
from vcdstream.media.checksums import identify_file, read_file_signature
from vcdstream.methods.profiles import parse_profile
from vcdstream.model.references import Reference
from vcdstream.store import Store
from vcdstream.store.durability import DiskWriteError
from vcdstream.store.memory import InsufficientMemoryError
from vcdstream.util.errors import LibraryError, MediaError
from vcdstream.util.ignored_paths import is_sidecar_name
from vcdstream_daemon.ingest import importer
from vcdstream_daemon.ingest.directories.poller import IDLE_WAIT_SECONDS, DirectoryPoller
from vcdstream_daemon.ingest.directories.pruner import ReferencePruner
from vcdstream_daemon.ingest.directories.snapshot import FileSnapshot
from vcdstream_daemon.ingest.importer import ImportItem, ImportResult
from vcdstream_daemon.runtime.connections import open_store
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.settings import Settings

_FULL_STORE_RETRY_SECONDS = 60

log = logging.getLogger(__name__)


def sync_references(settings: Settings, process_context: ProcessContext) -> None:
    assert settings.references
    store, stop_event = open_store(settings), process_context.stop_event
    synchronizer = ReferenceSynchronizer(settings.references, settings, store, process_context)
    while not stop_event.is_set():
        try:
            synchronizer.poll_directory()
        except (InsufficientMemoryError, DiskWriteError) as error:
            log.error("%s: %s", settings.references, error)
            process_context.set_gauge("references_imported", 1)
            stop_event.wait(_FULL_STORE_RETRY_SECONDS)
        stop_event.wait(IDLE_WAIT_SECONDS)


class ReferenceSynchronizer:
    def __init__(
        self, directory: Path, settings: Settings, store: Store, process_context: ProcessContext
    ) -> None:
        self._directory, self._settings, self._store = directory, settings, store
        self._process_context = process_context
        self._poller = DirectoryPoller(directory, settings, process_context)
        self._pruner = ReferencePruner(directory, store, settings.settle_seconds)
        self._attempted_files: set[FileSnapshot] = set()
        self._initial_files: set[FileSnapshot] | None = None
        """The files of the first poll whose import has not been attempted yet."""
        self._conflicting_paths: set[Path] = set()
        """Files whose id or clip was taken. They are retried when a file or a reference goes."""
        self._generation: int | None = None
        self._path_by_version: dict[str, Path] = {}

    def poll_directory(self) -> None:
        if not self._poller.is_due():
            return
        with self._poller.poll_directory() as snapshots:
            files = {snapshot for snapshot in snapshots if not is_sidecar_name(snapshot.path.name)}
            deleted_paths = {file.path for file in self._attempted_files}
            deleted_paths -= {file.path for file in files}
            if self._refresh_references() or deleted_paths:
                self._attempted_files = {
                    file
                    for file in self._attempted_files
                    if file.path not in self._conflicting_paths
                }
            due_files = set(
                self._poller.stability_tracker.find_complete_files(
                    files - self._attempted_files, time.monotonic()
                )
            )
        if self._initial_files is None:
            self._initial_files = set(files)
            cutoff_time = time.time() - self._settings.settle_seconds
            due_files |= {file for file in files if file.stat.ctime_ns / 1e9 < cutoff_time}
        if due_files:
            self._import_files(due_files)
        self._attempted_files = (self._attempted_files & files) | due_files
        self._initial_files = (self._initial_files & files) - due_files
        if self._settings.prune_references:
            # A file that awaits import may be a missing one under another name.
            pending_paths = {file.path for file in files - self._attempted_files}
            is_reconciled = not pending_paths.difference(self._path_by_version.values())
            is_readable = not self._poller.error_logger.current_error
            self._pruner.prune_if_stable(files, is_reconciled and is_readable)
        elif deleted_paths:
            suffix = f" and {len(deleted_paths) - 1} more" * (len(deleted_paths) > 1)
            advice = "References stay until `vcdstream remove`, unless --prune-references is set"
            log.info("Deleted: %s%s. %s", min(deleted_paths), suffix, advice)
        if not self._initial_files and not self._process_context.stop_event.is_set():
            self._process_context.set_gauge("references_imported", 1)

    def _refresh_references(self) -> bool:
        """Return whether a reference was removed or replaced since the previous call."""
        generation = self._store.shelf.get_generation()
        if generation == self._generation:
            return False
        previous_versions = self._path_by_version.keys()
        self._generation, references = generation, self._store.shelf.list_references()
        self._path_by_version = {
            reference.version: Path(reference.path) for reference in references
        }
        return bool(previous_versions - self._path_by_version.keys())

    def _import_files(self, files: Collection[FileSnapshot]) -> None:
        due_paths = {file.path for file in files}
        self._conflicting_paths -= due_paths
        references = self._store.shelf.list_references()
        self._update_known_files([r for r in references if Path(r.path) in due_paths])

        new_paths = due_paths - {Path(reference.path) for reference in references}
        plan = importer.plan_import([self._directory])
        for result in plan.rejected:
            if result.path in new_paths:
                self._record_result(result)
        orphans = [
            reference
            for reference in references
            if Path(reference.path).is_relative_to(self._directory)
            and read_file_signature(Path(reference.path)) is None
        ]
        new_items = [item for item in plan.items if item.path in new_paths]
        new_items = [item for item in new_items if not self._adopt_moved_file(item, orphans)]
        # A file in another format replaces the missing file whose name it has.
        orphans_by_stem = {Path(orphan.path).with_suffix(""): orphan for orphan in orphans}
        replacements = [
            _create_item(orphan, item.path)
            for item in new_items
            if (orphan := orphans_by_stem.get(item.path.with_suffix("")))
        ]
        self._import_items(replacements, replace_existing=True)
        self._import_items([i for i in new_items if i.path.with_suffix("") not in orphans_by_stem])

    def _update_known_files(self, references: Sequence[Reference]) -> None:
        """Replace those of `references` whose file has another checksum. They keep id and cut."""
        method_names = set(parse_profile(self._settings.profile).method_names)
        items = [
            _create_item(reference, Path(reference.path))
            for reference in references
            if read_file_signature(Path(reference.path)) != reference.file_signature
            or not method_names <= set(reference.methods)
        ]
        results = self._import_items(items, report_conflicts=False)
        changed_ids = {result.id for result in results if result.is_conflict}
        changed_items = [item for item in items if item.id in changed_ids]
        self._import_items(changed_items, replace_existing=True, superseded_ids=changed_ids)

    def _adopt_moved_file(self, item: ImportItem, orphans: list[Reference]) -> bool:
        """Give `item`'s file to the `orphans` with its checksum, and remove them from the list.

        Returns whether there were any. With `prune_references`, an id that is the file's old name
        becomes its new name.
        """
        moved_references = []
        with suppress(MediaError):  # The import reports it.
            sha256 = identify_file(item.path).sha256 if orphans else None
            moved_references = [orphan for orphan in orphans if orphan.sha256 == sha256]
        for reference in moved_references:
            orphans.remove(reference)
            log.info("Reference %s: %s was moved to %s", reference.id, reference.path, item.path)
            self._import_items([_create_item(reference, item.path)])
            old_name = Path(reference.path).relative_to(self._directory).with_suffix("").as_posix()
            has_old_name = reference.id == normalize("NFC", old_name) != item.id
            if self._settings.prune_references and has_old_name:
                self._rename_reference(reference, item)
        return bool(moved_references)

    def _rename_reference(self, reference: Reference, item: ImportItem) -> None:
        renamed = replace(item, metadata=reference.metadata, cut=reference.explicit_cut)
        if any(r.added for r in self._import_items([renamed], superseded_ids=[reference.id])):
            with suppress(LibraryError):  # One of the two was changed concurrently.
                Library(self._store.shelf).set_excluded_spans(item.id, reference.excluded)
            with suppress(LibraryError):
                importer.remove_reference(self._store, reference.id)
            log.info("Reference %s removed, because it is now %s", reference.id, item.id)

    def _import_items(
        self,
        items: Sequence[ImportItem],
        replace_existing: bool = False,
        superseded_ids: Collection[str] = (),
        report_conflicts: bool = True,
    ) -> list[ImportResult]:
        results: list[ImportResult] = []
        if not items or self._process_context.stop_event.is_set():
            return results
        for result in importer.import_items(
            self._store.url,
            items,
            replace_existing,
            self._settings.profile,
            superseded_ids=superseded_ids,
        ):
            results.append(result)
            if result.added:
                self._path_by_version[result.added.reference.version] = result.path
            if report_conflicts or not result.is_conflict:
                self._record_result(result)
            if self._process_context.stop_event.is_set():
                break
        return results

    def _record_result(self, result: ImportResult) -> None:
        if result.is_conflict:
            self._conflicting_paths.add(result.path)
        if result.added is None:
            log.warning("%s", result.error)
        elif result.added.outcome != "unchanged":
            reference = result.added.reference
            trim = f"; {importer.describe_trim(reference)}" if reference.trimmed else ""
            log.info("Reference %s %s%s", result.id, result.added.outcome, trim)
            for warning in importer.list_warnings(result.added):
                log.warning("Reference %s: %s", result.id, warning)


def _create_item(reference: Reference, path: Path) -> ImportItem:
    return ImportItem(path, reference.id, cut=reference.explicit_cut)
