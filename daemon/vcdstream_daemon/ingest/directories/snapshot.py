"""Lists the files in a directory, and detects which of them are completely written."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from stat import S_ISLNK, S_ISREG, S_IWUSR
from typing import NamedTuple

from vcdstream.util.ignored_paths import is_ignored_name

OPEN_FILE_TIMEOUT_SECONDS = 600.0
"""A file that is unchanged for this long is complete, even if a writer still has it open."""
_ESCAPED_BYTE = re.compile(rb"\\x([89a-f][0-9a-f])")


class FileStat(NamedTuple):
    """The attributes that change whenever the content may have changed."""

    size: int
    mtime_ns: int
    ctime_ns: int

    @classmethod
    def from_path(cls, path: Path) -> "FileStat | None":
        """Return None unless `path` is a regular file or a link. A link is not followed."""
        with suppress(OSError):
            result = path.lstat()
            if S_ISREG(result.st_mode) or S_ISLNK(result.st_mode):
                return cls(result.st_size, result.st_mtime_ns, result.st_ctime_ns)
        return None

    def __str__(self) -> str:
        """Return the stored form."""
        return " ".join(map(str, self))


class FileSnapshot(NamedTuple):
    path: Path
    stat: FileStat

    @property
    def name(self) -> str:
        """The whole path, as it appears in records."""
        return format_path(self.path)

    def is_unchanged(self) -> bool:
        return FileStat.from_path(self.path) == self.stat


def format_path(path: Path | str) -> str:
    """Return `path` as text, with a backslash escape for each byte that is not valid UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def parse_path(name: str) -> Path:
    """Return the path for which `format_path` returned `name`."""
    if os.path.lexists(name):
        return Path(name)
    raw = _ESCAPED_BYTE.sub(lambda match: bytes([int(match[1], 16)]), name.encode(errors="replace"))
    return Path(os.fsdecode(raw))


def walk_directory(
    directory: Path,
    excluded_directory: Path,
    on_error: Callable[[OSError], None],
    on_skip: Callable[[Path], None] = lambda _: None,
) -> Iterator[FileSnapshot]:
    """Yield the files and links below `directory`, except those in `excluded_directory`.

    `on_skip` is called for each path that has an ignored name, or is neither of the two.
    """
    for parent_name, directory_names, file_names in os.walk(directory, onerror=on_error):
        parent, subdirectory_names = Path(parent_name), []
        for index, name in enumerate((*file_names, *directory_names)):
            path = parent / name
            if is_ignored_name(name):
                on_skip(path)
            elif stat := FileStat.from_path(path):
                yield FileSnapshot(path, stat)
            elif index < len(file_names):
                on_skip(path)
            elif path != excluded_directory:
                subdirectory_names.append(name)
        directory_names[:] = subdirectory_names


def find_paths_open_for_writing() -> set[str]:
    """Return the paths that are open for writing in the processes that /proc shows to this user."""
    paths = set()
    for descriptor_directory in Path("/proc").glob("[0-9]*/fd"):
        with suppress(OSError), os.scandir(descriptor_directory) as links:
            for link in links:
                with suppress(OSError):
                    if link.stat(follow_symlinks=False).st_mode & S_IWUSR:
                        paths.add(os.readlink(link))  # noqa: PTH115
    return paths


class FileStabilityTracker:
    """Measures how long each file is unchanged, on the local clock: a mount's may be wrong."""

    def __init__(
        self,
        settle_seconds: float,
        find_open_paths: Callable[[], set[str]] = find_paths_open_for_writing,
    ) -> None:
        self._settle_seconds = settle_seconds
        self._find_open_paths = find_open_paths
        self._first_seen_at: Mapping[FileSnapshot, float] = {}

    def find_complete_files(
        self, snapshots: Collection[FileSnapshot], now: float
    ) -> list[FileSnapshot]:
        """Return the complete files, oldest first. Call it with the result of each poll."""
        self._first_seen_at = {
            snapshot: self._first_seen_at.get(snapshot, now) for snapshot in snapshots
        }
        stable_seconds = {
            snapshot: now - first_seen_at
            for snapshot, first_seen_at in self._first_seen_at.items()
            if now - first_seen_at >= self._settle_seconds
        }
        open_paths = self._find_open_paths() if stable_seconds else set()
        complete_files = (
            snapshot
            for snapshot, seconds in stable_seconds.items()
            if str(snapshot.path) not in open_paths or seconds >= OPEN_FILE_TIMEOUT_SECONDS
        )
        return sorted(complete_files, key=lambda snapshot: (snapshot.stat.mtime_ns, snapshot.path))
