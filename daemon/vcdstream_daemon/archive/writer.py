"""Writes the archive of a live source or a watched file."""

import secrets

from vcdstream.archive.blocks import ArchiveBlock
from vcdstream.archive.writer import ArchiveBlockBuilder
from vcdstream_daemon.archive.files import ArchiveFile
from vcdstream_daemon.evidence.disk_budget import DiskBudget
from vcdstream_daemon.observer import PipelineStep
from vcdstream_daemon.settings import Settings

ARCHIVE_FILE_SECONDS = 600
"""The duration of source in one file."""


class ArchiveWriter:
    def __init__(self, settings: Settings) -> None:
        self._budget = DiskBudget.from_settings(settings)
        self._recording_id = secrets.token_hex(6)
        self._builder: ArchiveBlockBuilder | None = None
        self._file: ArchiveFile | None = None

    def observe_step(self, step: PipelineStep) -> None:
        self._builder = self._builder or ArchiveBlockBuilder(step.source, step.clock, step.edition)
        for block in self._builder.add_step(step.progress):
            self._append_block(block)

    def close(self) -> None:
        for block in self._builder.flush() if self._builder else []:
            self._append_block(block)

    def _append_block(self, block: ArchiveBlock) -> None:
        self._budget.archive_directory.mkdir(0o700, parents=True, exist_ok=True)
        if not self._budget.has_free_space():
            return
        if self._file is None or block.span.start >= self._file.start + ARCHIVE_FILE_SECONDS:
            self._file = ArchiveFile(
                self._recording_id, max(int(block.span.start), 0), int(block.created_at)
            )
        with self._file.get_path(self._budget.archive_directory).open("ab") as stream:
            stream.write(block.to_bytes())
