"""Deletes or renames a source's blocks in the archive."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from vcdstream.archive.blocks import ArchiveBlock, ArchiveClock, read_blocks
from vcdstream.model.records import Span
from vcdstream_daemon.archive.files import ArchiveFile, list_recordings
from vcdstream_daemon.archive.writer import ARCHIVE_FILE_SECONDS
from vcdstream_daemon.evidence.clips import write_atomically

_FIRST_BLOCK_MAX_BYTES = 1 << 19
_MAX_CACHED_FILES = 100_000


class BlockSelection(NamedTuple):
    """Selects the blocks that match every field. None matches any value."""

    source: str | None = None
    edition: str | None = None
    span: Span = Span(-math.inf, math.inf)
    """Unix time that the block overlaps. Without a clock, its creation time is compared."""


def measure_blocks(directory: Path, selection: BlockSelection) -> int:
    """Return the size of the selected blocks in bytes."""
    return sum(
        len(block.to_bytes())
        for _, blocks in _iter_selected(directory, selection)
        for block, is_selected in blocks
        if is_selected
    )


def delete_blocks(directory: Path, selection: BlockSelection) -> None:
    _rewrite_blocks(directory, selection, lambda _: b"")


def rename_blocks(directory: Path, selection: BlockSelection, source: str, edition: str) -> None:
    _rewrite_blocks(
        directory,
        selection,
        lambda block: replace(block, source=source, edition=edition).to_bytes(),
    )


def _rewrite_blocks(
    directory: Path, selection: BlockSelection, encode_selected: Callable[[ArchiveBlock], bytes]
) -> None:
    for file, blocks in _iter_selected(directory, selection):
        content = b"".join(
            encode_selected(block) if is_selected else block.to_bytes()
            for block, is_selected in blocks
        )
        if content:
            write_atomically(file.get_path(directory), content)
        else:
            file.get_path(directory).unlink(missing_ok=True)


def _iter_selected(
    directory: Path, selection: BlockSelection
) -> Iterator[tuple[ArchiveFile, list[tuple[ArchiveBlock, bool]]]]:
    """Yield each file that has a selected block, and whether each of its blocks is selected."""
    for file in (file for recording in list_recordings(directory) for file in recording):
        if not _may_be_selected(file.get_path(directory), selection):
            continue
        clock, blocks = ArchiveClock(), []
        for block in file.read_blocks(directory):
            clock.add_block(block)
            start, end = _get_unix_span(block, clock)
            is_selected = (
                selection.source in (None, block.source)
                and selection.edition in (None, block.edition)
                and start < selection.span.end
                and end > selection.span.start
            )
            blocks.append((block, is_selected))
        if any(is_selected for _, is_selected in blocks):
            yield file, blocks


def _may_be_selected(path: Path, selection: BlockSelection) -> bool:
    with suppress(FileNotFoundError):
        if not (header := _read_source_and_start(path, path.stat().st_mtime_ns)):
            return True
        source, start = header
        return (
            selection.source in (None, source)
            and selection.span.start - 2 * ARCHIVE_FILE_SECONDS < start < selection.span.end
        )
    return False


@lru_cache(maxsize=_MAX_CACHED_FILES)
def _read_source_and_start(path: Path, _mtime_ns: int) -> tuple[str, float] | None:
    with path.open("rb") as file:
        block = next(read_blocks(file.read(_FIRST_BLOCK_MAX_BYTES)), None)
    if block is None:
        return None
    clock = ArchiveClock()
    clock.add_block(block)
    return block.source, _get_unix_span(block, clock).start


def _get_unix_span(block: ArchiveBlock, clock: ArchiveClock) -> Span:
    if clock:
        return Span(clock(block.span.start), clock(block.span.end))
    return Span(block.created_at, block.created_at)
