"""The files of the data directory in a backup."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from vcdstream.store.connection import StoreError

_CHUNK_BYTES = 4 << 20
_TEMPORARY_SUFFIX = ".part"


def dump_files(data_directory: Path, directories: Sequence[Path]) -> Iterator[list[Any]]:
    """Yield the records of each regular file under `directories`, unless it has been deleted."""
    for path in (path for directory in directories for path in sorted(directory.rglob("*"))):
        if path.is_symlink() or not path.is_file() or path.suffix == _TEMPORARY_SUFFIX:
            continue
        name = os.fsencode(path.relative_to(data_directory))
        with suppress(FileNotFoundError), path.open("rb") as file:
            stat = os.fstat(file.fileno())
            for offset in range(0, max(stat.st_size, 1), _CHUNK_BYTES):
                yield ["file", name, [stat.st_mtime_ns, offset, file.read(_CHUNK_BYTES)]]


def resolve_file_name(data_directory: Path, name: bytes) -> Path:
    """Return the path of a backup's file. Raise `StoreError` if it is outside `data_directory`."""
    relative_path = PurePosixPath(os.fsdecode(name))
    if relative_path.is_absolute() or ".." in relative_path.parts or len(relative_path.parts) < 2:
        raise StoreError(f"the backup has a file with the invalid name {str(relative_path)!r}")
    return data_directory / relative_path


def restore_file_chunk(path: Path, mtime_ns: int, offset: int, content: bytes) -> None:
    """Write a chunk, and restore the modification time, by which retention measures age."""
    for directory in reversed(path.parents):
        if not directory.exists():
            directory.mkdir(0o700)
    with path.open("ab" if offset else "wb") as file:
        file.write(content)
    os.utime(path, ns=(mtime_ns, mtime_ns))
