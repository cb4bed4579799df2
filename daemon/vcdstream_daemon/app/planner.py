"""Derives the source, directory and service tasks of `run` from the settings and the store."""

import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from vcdstream.store import Store
from vcdstream.util.errors import VcdstreamError
from vcdstream.util.text import format_count
from vcdstream_daemon.app.services import SERVICES
from vcdstream_daemon.app.worker_pool import get_default_worker_count
from vcdstream_daemon.delivery.subscriptions import subscribe_receivers, validate_receivers
from vcdstream_daemon.ingest.directories.snapshot import format_path
from vcdstream_daemon.ingest.live.source_registry import SourceRegistry
from vcdstream_daemon.runtime.tasks import Task
from vcdstream_daemon.settings import Settings
from vcdstream_daemon.settings.sources import Source

log = logging.getLogger(__name__)

RELOADABLE_SETTINGS = {"sources", "playlists", "watch", "recorders", "workers", "file_workers"}
"""The settings that SIGHUP changes, besides those of the services."""
MAX_IMPORT_WAIT_SECONDS = 60.0
"""The longest time that live sources wait for the first import into an empty library."""

SOURCE_HEARTBEAT_TIMEOUT_SECONDS = 30
DIRECTORY_HEARTBEAT_TIMEOUT_SECONDS = 60

_SOURCE_TARGET = "vcdstream_daemon.app.targets:run_source"
_DIRECTORY_TARGET = "vcdstream_daemon.ingest.directories.service:watch_directory"
_RECORDER_TARGET = "vcdstream_daemon.ingest.directories.service:watch_recorder_directory"


class TaskPlanner:
    def __init__(
        self, settings: Settings, store: Store, is_import_finished: Callable[[], bool]
    ) -> None:
        self._store = store
        self._is_import_finished = is_import_finished
        self._was_imported = False
        self.public_names: dict[str, str] = {}
        """For each source whose name may contain a secret, the name in metrics. It only grows."""
        self._apply_settings(settings)
        is_library_empty = not store.shelf.count_references()
        self._start_sources_at = time.monotonic() + (
            MAX_IMPORT_WAIT_SECONDS if is_library_empty else 0
        )

    @property
    def settings(self) -> Settings:
        return self._settings_and_registry[0]

    def reload_settings(self, new_settings: Settings) -> None:
        """Apply the reloadable settings. If they are invalid, raise and change nothing."""
        names = RELOADABLE_SETTINGS.union(*(service.reloadable_settings for service in SERVICES))
        self._apply_settings(
            self.settings.model_copy(update={name: getattr(new_settings, name) for name in names})
        )
        unapplied_names = [
            name for name, value in new_settings if value != getattr(self.settings, name)
        ]
        if unapplied_names:
            log.warning(
                "These settings change only at the next start: %s", ", ".join(unapplied_names)
            )

    def _apply_settings(self, settings: Settings) -> None:
        _validate_directories(settings)
        validate_receivers(settings)
        registry = SourceRegistry(settings, self._store)
        sources = registry.get_all_sources()
        if duplicate_names := sources.keys() & settings.recorders.keys():
            raise VcdstreamError(f"{min(duplicate_names)} names both a source and a recorder")
        subscribe_receivers(settings, self._store)
        self.public_names.update(registry.get_public_names())
        self._settings_and_registry, self._sources = (settings, registry), sources

    def refresh_sources(self) -> None:
        """Read the sources again, to pick up changes made by `vcdstream sources`."""
        registry = self._settings_and_registry[1]
        if (sources := registry.get_all_sources()) != self._sources:
            self.public_names.update(registry.get_public_names())
            self._sources = sources

    def is_importing(self) -> bool:
        """Return whether the first import of the references directory is unfinished."""
        self._was_imported |= self.settings.references is None or self._is_import_finished()
        return not self._was_imported

    def format_summary(self) -> str:
        directory_count = len(set(self.settings.watch)) + len(self.settings.recorders)
        if not (self._sources or directory_count):
            return "Nothing to watch yet: give a URL or --watch, or use `vcdstream sources add`"
        sources = format_count(len(self._sources), "live source")
        return f"Watching {sources} and {format_count(directory_count, 'folder')}"

    def get_desired_tasks(self) -> list[Task]:
        settings = self.settings
        tasks = [
            service.create_task(settings) for service in SERVICES if service.is_enabled(settings)
        ]
        if not self.is_importing() or time.monotonic() > self._start_sources_at:
            tasks += _create_source_tasks(settings, self._sources)
        if not self.is_importing():
            tasks += _create_directory_tasks(settings)
        return tasks


def is_channel_task(task: Task) -> bool:
    """Return whether `task` watches a live source or a recorder, whose name is `task.name`."""
    return task.target in (_SOURCE_TARGET, _RECORDER_TARGET)


def get_source_lease_name(name: str) -> str:
    return f"source {name}"


def get_directory_lease_name(directory: Path) -> str:
    return f"folder {format_path(directory)}"


def get_covering_lease_names(source: str) -> list[str]:
    """Return the leases whose holder writes the airings of `source`, a name or a file's path."""
    return [get_source_lease_name(source), *map(get_directory_lease_name, Path(source).parents)]


def _create_source_tasks(settings: Settings, sources: Mapping[str, Source]) -> list[Task]:
    return [
        Task(
            "source",
            name,
            _SOURCE_TARGET,
            settings,
            (source,),
            lease_name=get_source_lease_name(name),
            heartbeat_timeout_seconds=SOURCE_HEARTBEAT_TIMEOUT_SECONDS,
        )
        for name, source in sources.items()
        if name not in settings.recorders
    ]


def _create_directory_tasks(settings: Settings) -> list[Task]:
    def create_task(name: str, target: str, lease_name: str, *arguments: object) -> Task:
        return Task(
            "folder",
            name,
            target,
            settings,
            arguments,
            lease_name=lease_name,
            low_priority=True,
            heartbeat_timeout_seconds=DIRECTORY_HEARTBEAT_TIMEOUT_SECONDS,
        )

    tasks = [
        create_task(name, _RECORDER_TARGET, get_source_lease_name(name), name, directory)
        for name, directory in settings.recorders.items()
    ]
    for directory in dict.fromkeys(settings.watch):
        for worker_index in range(settings.file_workers or get_default_worker_count()):
            name = f"{format_path(directory)} ({worker_index + 1})"
            tasks.append(
                create_task(name, _DIRECTORY_TARGET, get_directory_lease_name(directory), directory)
            )
    return tasks


def _validate_directories(settings: Settings) -> None:
    """Reject files and nested directories, so that no file is watched twice."""
    directories = [*dict.fromkeys(settings.watch), *settings.recorders.values()]
    for index, directory in enumerate(directories):
        if directory.is_file():
            raise VcdstreamError(f"{directory} is a file, not a directory; use `vcdstream scan`")
        for other in directories[:index]:
            if directory.is_relative_to(other) or other.is_relative_to(directory):
                raise VcdstreamError(f"the watched folders {other} and {directory} overlap")
