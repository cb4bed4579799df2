"""The archive's files. A recording is the sequence of files written by one pipeline run."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from vcdstream.archive.blocks import ArchiveBlock, read_blocks

_FILENAME_PATTERN = re.compile(r"([0-9a-f]+)-([0-9]+)-([0-9]+)\.record")


class ArchiveFile(NamedTuple):
    recording_id: str
    start: int
    """The source second in which the file begins."""
    created_at: int
    """The Unix time at which the monitor started the file, rounded down."""

    def get_path(self, directory: Path) -> Path:
        return directory / f"{self.recording_id}-{self.start}-{self.created_at}.record"

    def read_blocks(self, directory: Path) -> list[ArchiveBlock]:
        """Return the file's blocks, or none if it has been deleted."""
        with suppress(FileNotFoundError):
            return list(read_blocks(self.get_path(directory).read_bytes()))
        return []


def list_recordings(directory: Path) -> list[list[ArchiveFile]]:
    """Return each recording's files in order, with the latest recording first."""
    files_by_recording = defaultdict(list)
    with suppress(FileNotFoundError):
        for match in filter(
            None, (_FILENAME_PATTERN.fullmatch(path.name) for path in directory.iterdir())
        ):
            files_by_recording[match[1]].append(ArchiveFile(match[1], int(match[2]), int(match[3])))
    return sorted(
        map(sorted, files_by_recording.values()), key=lambda recording: -recording[-1].created_at
    )


def delete_expired_files(directory: Path, cutoff_time: float) -> None:
    """Delete the files that were last modified before Unix time `cutoff_time`."""
    for path in (
        file.get_path(directory)
        for recording in list_recordings(directory)
        for file in recording
        if file.created_at < cutoff_time
    ):
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < cutoff_time:
                path.unlink()
