"""Recognises watched files that were already processed, also after they grow or move."""

import hashlib
import logging
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import BinaryIO

from vcdstream.model.records import Span
from vcdstream.store import Store
from vcdstream.store.file_results import FileResultStore
from vcdstream.store.placements import FilePlacement, PlacementStore
from vcdstream.store.processed_files import FileEdition, ProcessedFileStore
from vcdstream.store.verdicts import Verdict
from vcdstream_daemon.archive.rewriter import BlockSelection, delete_blocks, rename_blocks
from vcdstream_daemon.ingest.directories.snapshot import FileSnapshot, FileStat, parse_path

_FILES_PER_QUERY = 1000
_SAMPLE_COUNT = 8
_SAMPLE_BYTES = 4096
_UNWRITTEN_TAIL_BYTES = 64
"""A sample that ends in this many zeros may be preallocated space, and is not compared."""
_ID_HEX_DIGITS = 16
_RENAMED_PREFIX = "renamed from "

log = logging.getLogger(__name__)


class ProcessedFileRegistry:
    def __init__(self, store: Store, archive_directory: Path) -> None:
        self._verdicts = store.verdicts
        self._files = ProcessedFileStore(store.redis)
        self._placements = PlacementStore(store.redis)
        self._results = FileResultStore(store)
        self._archive_directory = archive_directory

    def filter_unprocessed(self, snapshots: Sequence[FileSnapshot]) -> list[FileSnapshot]:
        """Return the files that have no verdict, or have changed since their verdict."""
        unprocessed = []
        for start_index in range(0, len(snapshots), _FILES_PER_QUERY):
            batch = snapshots[start_index : start_index + _FILES_PER_QUERY]
            paths = [snapshot.name for snapshot in batch]
            verdicts, stats = self._verdicts.get_verdicts(paths), self._files.get_stats(paths)
            unprocessed += [
                snapshot
                for snapshot, verdict, stat in zip(batch, verdicts, stats, strict=True)
                if not verdict or stat != str(snapshot.stat)
            ]
        return unprocessed

    def mark_processed(self, snapshot: FileSnapshot) -> None:
        self._files.set_stat(snapshot.name, str(snapshot.stat))

    def place_file(
        self, snapshot: FileSnapshot, sha256: str, source: str, start_time: float | None
    ) -> tuple[FilePlacement, Verdict | None]:
        """Record where the file's results belong, and move any earlier results there.

        Also returns the verdict that still applies to the file, or None if it must be searched.
        """
        size, mtime_ns, _ = snapshot.stat
        inode, edition = snapshot.path.lstat().st_ino, str(self._update_edition(snapshot))
        new = FilePlacement(
            "", snapshot.name, source, sha256, size, mtime_ns, inode, edition, start_time
        )
        old = self._find_placement(snapshot.path, new) or self._find_unplaced_results(new)
        new = replace(new, id=(old and old.id) or self._create_id(new))
        verdict = self._find_valid_verdict(old, new) if old else None
        self._results.place_file(old, new)
        if old and not old.has_same_timeline(new):
            self._update_archive(old, new if verdict else None)
        return new, verdict

    def discard_archive(self, placement: FilePlacement) -> None:
        """Delete what a search archived for `placement`, if its file has moved since."""
        stored = self._placements.get_placement(placement.id)
        if stored and not stored.has_same_timeline(placement):
            self._update_archive(placement, None)

    def _find_placement(self, path: Path, new: FilePlacement) -> FilePlacement | None:
        """Return the placement that the file had before it was moved, touched or appended to."""
        path_key, content_key, inode_key = new.lookup_keys
        at_path = self._placements.find_placements(path_key)
        candidates = (
            *(old for old in at_path if (old.sha256, old.mtime_ns) == (new.sha256, new.mtime_ns)),
            *filter(_has_left_path, self._placements.find_placements(content_key)),
            *(old for old in at_path if old.edition == new.edition),
            *(old for old in at_path if new.start_time is not None and old.has_same_timeline(new)),
            *(
                old
                for old in self._placements.find_placements(inode_key)
                if _has_left_path(old) and self._is_continuation(path, new, old)
            ),
        )
        return next(iter(candidates), None)

    def _is_continuation(self, path: Path, new: FilePlacement, old: FilePlacement) -> bool:
        """Return whether the file at `path` is the content of `old` with more appended."""
        edition = self._files.get_edition(old.path)
        return (
            edition is not None
            and (str(edition.number), edition.size_bytes) == (old.edition, old.size)
            and old.size < new.size
            and any(edition.sample_hashes)
            and _matches_samples(path, edition)
        )

    def _find_unplaced_results(self, new: FilePlacement) -> FilePlacement | None:
        """Reconstruct the placement of a file that release 0.2.0 or earlier searched."""
        for path in (new.path, self._files.get_path(f"{new.sha256[:32]} {new.mtime_ns}")):
            verdict = self._verdicts.get_verdict(path) if path else None
            if not verdict or verdict.sha256 != new.sha256:
                continue
            old = replace(new, path=verdict.path, source=verdict.source or verdict.path)
            if self._placements.find_placements(old.lookup_keys[0]):
                continue
            if old.path != new.path and not _has_left_path(old):
                continue
            if old.source == old.path:
                edition = self._files.get_edition(old.path)
                return replace(old, edition=str(edition.number if edition else 0), start_time=None)
            if new.start_time is not None:
                span = Span(new.start_time, new.start_time + verdict.seconds)
                return replace(old, searched_span=span)
        return None

    def _find_valid_verdict(self, old: FilePlacement, new: FilePlacement) -> Verdict | None:
        verdict = self._verdicts.get_verdict(old.path)
        has_clock = old.start_time is not None or new.start_time is not None
        if not verdict or verdict.outcome == "failed" or verdict.sha256 != new.sha256:
            return None
        if has_clock and not old.has_same_timeline(new):
            return None
        if (old.path, old.source) == (new.path, new.source):
            return verdict
        is_incomplete = verdict.reason and not verdict.reason.startswith(_RENAMED_PREFIX)
        return replace(
            verdict,
            path=new.path,
            source=new.source,
            reason=verdict.reason if is_incomplete else f"{_RENAMED_PREFIX}{old.path}",
            finished_at=time.time(),
        )

    def _create_id(self, new: FilePlacement) -> str:
        """Return an unused id that is the same if the file is searched again after a restore."""
        seeds = (f"{new.sha256} {new.mtime_ns} {new.path} {index}" for index in count())
        ids = (hashlib.sha256(seed.encode()).hexdigest()[:_ID_HEX_DIGITS] for seed in seeds)
        return next(id for id in ids if not self._placements.get_placement(id))

    def _update_archive(self, old: FilePlacement, new: FilePlacement | None) -> None:
        """Rename the archive of `old` to `new`, or with None delete it."""
        selection = BlockSelection(old.source, old.log_edition)
        if old.start_time is not None:
            if not old.searched_span:
                return
            selection = selection._replace(span=old.searched_span)
        try:
            if new:
                rename_blocks(self._archive_directory, selection, new.source, new.log_edition)
            else:
                delete_blocks(self._archive_directory, selection)
        except OSError as error:
            log.warning("cannot update the look-back record of %s: %s", old.path, error)

    def _update_edition(self, snapshot: FileSnapshot) -> int:
        """Return a number that increases when the file is replaced, but not when it grows.

        It compares sampled blocks, because a recorder may rewrite the header when it finishes,
        and a copy may begin as a file of zeros.
        """
        number, size_bytes = 0, snapshot.stat.size
        if previous := self._files.get_edition(snapshot.name):
            number = previous.number + (not _matches_samples(snapshot.path, previous))
        edition = FileEdition(number, size_bytes, _hash_samples(snapshot.path, size_bytes))
        self._files.set_edition(snapshot.name, edition)
        return number


def open_without_following(path: Path) -> BinaryIO:
    """Open `path` without following a link or blocking on a FIFO that has replaced the file."""
    return os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")


def _has_left_path(placement: FilePlacement) -> bool:
    stat = FileStat.from_path(parse_path(placement.path))
    return stat is None or (stat.size, stat.mtime_ns) != (placement.size, placement.mtime_ns)


def _matches_samples(path: Path, edition: FileEdition) -> bool:
    hash_pairs = zip(edition.sample_hashes, _hash_samples(path, edition.size_bytes), strict=True)
    return all(old == new for old, new in hash_pairs if old)


def _hash_samples(path: Path, size_bytes: int) -> list[str]:
    """Hash evenly spaced blocks of the first `size_bytes`. A block that ends in zeros gives ""."""
    hashes = []
    with open_without_following(path) as file:
        for sample_number in range(1, _SAMPLE_COUNT + 1):
            offset = file.seek(size_bytes * sample_number // (_SAMPLE_COUNT + 1))
            block = file.read(min(_SAMPLE_BYTES, size_bytes - offset))
            is_written = any(block[-_UNWRITTEN_TAIL_BYTES:])
            hashes.append(hashlib.sha256(block).hexdigest()[:8] if is_written else "")
    return hashes
