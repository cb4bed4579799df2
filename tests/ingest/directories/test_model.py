"""Seeded random operations on the library, files and backups, compared with a simple model.

The store and the files are real. Only the matcher is replaced: a file declares its copies.
"""

import hashlib
import os
import random
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

import pytest

from tests.factories import NOON, make_airing, make_reference
from tests.store.test_log import read_log, replay_stream
from vcdstream.model.records import Span
from vcdstream.store.backup import create_backup, restore_backup
from vcdstream.store.file_results import FileResultStore
from vcdstream.store.placements import FileInterval
from vcdstream.store.verdicts import Verdict
from vcdstream_daemon.ingest.directories.file_registry import ProcessedFileRegistry
from vcdstream_daemon.ingest.directories.snapshot import FileSnapshot, FileStat

REFERENCE_IDS = ("a", "b", "c")
CHANNELS = ("five", "six")
FILE_SECONDS = 200
OPERATION_COUNT = 120


@dataclass
class Recording:
    path: Path
    copies: dict[int, str]
    """The reference at each offset in seconds."""


@dataclass
class LoggedFile:
    source: str
    start_time: float | None
    versions: dict[tuple[int, str], str] = field(default_factory=dict)
    """The reference version of each logged copy, by offset and reference."""


@dataclass
class Model:
    references: dict = field(default_factory=dict)
    files: dict[int, LoggedFile] = field(default_factory=dict)
    """By index in `StateMachine.recordings`."""


class StateMachine:
    def __init__(self, store, directory, seed):
        self.store, self.directory, self.rng = store, directory, random.Random(seed)
        self.model, self.saved_model, self.recordings = Model(), None, []
        self.zone_offset_seconds, self._counter = 0, count(1)
        self._registry = ProcessedFileRegistry(store, directory / "lookback")

    def add_or_replace_reference(self, id=None):
        id = id or self.rng.choice(REFERENCE_IDS)
        old, new = self.model.references.get(id), make_reference(id, f"v{next(self._counter)}")
        assert self.store.shelf.put_reference(new, {"rows": b"x"}, old and old.version)
        self.model.references[id] = new

    def remove_reference(self):
        id = self.rng.choice(REFERENCE_IDS)
        assert self.store.shelf.remove_reference(id) == bool(self.model.references.pop(id, None))
        self.store.log.resolve_removed_reference(id)

    def edit_reference(self):
        """Exclude all of a reference, so that no search finds it, or undo that."""

        def update(reference):
            excluded = () if reference.excluded else (Span(0, reference.seconds),)
            return replace(reference, excluded=excluded)

        id = self.rng.choice(REFERENCE_IDS)
        self.store.shelf.update_reference(id, update)
        if id in self.model.references:
            self.model.references[id] = update(self.model.references[id])

    def create_file(self):
        copies = {offset: self.rng.choice(REFERENCE_IDS) for offset in (20, 100)}
        self.recordings.append(Recording(self._choose_unused_path(), copies))
        self.recordings[-1].path.write_bytes(self.rng.randbytes(2000))
        os.utime(self.recordings[-1].path, ns=(next(self._counter),) * 2)

    def move_file(self):
        recording = self.rng.choice(self.recordings)
        recording.path = recording.path.rename(self._choose_unused_path())

    def change_time_zone(self):
        self.zone_offset_seconds = self.rng.choice([0, 3600])

    def retry_file(self):
        index = self.rng.randrange(len(self.recordings))
        self.store.verdicts.delete_verdict(str(self.recordings[index].path))
        self.search_file(index)

    def abort_search(self):
        self.search_file(is_aborted=True)

    def search_file(self, index=None, is_aborted=False):
        index = self.rng.randrange(len(self.recordings)) if index is None else index
        path, source, start_time = self.recordings[index].path, None, None
        if path.parent.name in CHANNELS:
            source = path.parent.name
            start_time = NOON + 3600 * int(path.stem[0]) + self.zone_offset_seconds
        source, sha256 = source or str(path), hashlib.sha256(path.read_bytes()).hexdigest()
        snapshot = FileSnapshot(path, FileStat.from_path(path))
        placement, verdict = self._registry.place_file(snapshot, sha256, source, start_time)
        logged = self.model.files.setdefault(index, LoggedFile(source, start_time))
        logged.source, logged.start_time = source, start_time
        if not verdict:
            self._write_search(self.recordings[index], placement, logged, is_aborted)
        if verdict or not is_aborted:
            verdict = verdict or Verdict(str(path), "matched", sha256, source=source)
            self.store.log.write_results(source, run="", verdict=verdict)

    def back_up(self):
        create_backup(self.store, self.directory / "saved")
        self.saved_model = deepcopy(self.model)

    def restore(self):
        if self.saved_model:
            self.store.redis.flushall()
            restore_backup(self.store.redis, self.directory / "saved")
            self.model = deepcopy(self.saved_model)

    def check_invariants(self):
        store, files = self.store, self.model.files
        assert {item.id: item for item in store.shelf.list_references()} == self.model.references
        # Two files of one channel and time hold one airing. Two files without a clock never do.
        expected = {
            (file.source, (file.start_time or 0) + offset, id, None if file.start_time else index)
            for index, file in files.items()
            for offset, id in file.versions
        }
        actual = [
            (
                airing.source,
                entry.time if airing.started_at else airing.source_start,
                airing.reference,
            )
            for entry in store.log.iter_entries()
            for airing in [entry.airing]
        ]
        assert sorted(actual) == sorted(item[:3] for item in expected)
        assert sum(store.log.get_totals().values()) == len(actual)
        assert replay_stream(store) == read_log(store)
        assert sum(store.verdicts.count_by_outcome().values()) == len(
            list(store.verdicts.iter_verdicts())
        )
        for channel in CHANNELS:
            starts = {file.start_time for file in files.values() if file.source == channel}
            spans = store.coverage.get_searched_spans(channel, Span(0, 2 * NOON))
            assert spans == [(start, start + FILE_SECONDS) for start in sorted(starts)]

    def _choose_unused_path(self):
        while True:
            directory = self.directory / self.rng.choice([*CHANNELS, "in"])
            directory.mkdir(exist_ok=True)
            path = directory / f"{self.rng.randrange(2)}{self.rng.choice('abcdef')}.ts"
            if not path.exists():
                return path

    def _write_search(self, recording, placement, logged, is_aborted):
        references, start_time = self.model.references, placement.start_time
        found = {
            (offset, id): references[id].version
            for offset, id in list(recording.copies.items())[: 1 if is_aborted else None]
            if id in references and not references[id].excluded
        }
        airings = [
            make_airing(
                (start_time or 0) + offset,
                reference=id,
                reference_version=version,
                source_start=offset,
                source_end=offset + 30,
                **({} if start_time else {"started_at": None, "ended_at": None}),
            )
            for (offset, id), version in found.items()
        ]
        run, span = f"run {next(self._counter)}", None
        if start_time:
            span = Span(start_time, start_time + FILE_SECONDS)
        self.store.log.write_results(
            placement.source,
            airings,
            [span] if span else [],
            run=run,
            found_by="file",
            edition=placement.log_edition,
            files=[FileInterval(replace(placement, searched_span=span), Span(0, FILE_SECONDS))],
        )
        if is_aborted:
            logged.versions = found | logged.versions
            return
        FileResultStore(self.store).supersede_results(placement, run, span)
        current_versions = {reference.version for reference in references.values()}
        logged.versions = {
            copy: version
            for copy, version in logged.versions.items()
            if version not in current_versions
        } | found


def create_state_machine(store, directory, seed):
    machine = StateMachine(store, directory, seed)
    for id in REFERENCE_IDS:
        machine.add_or_replace_reference(id)
    for _ in range(6):
        machine.create_file()
    return machine


@pytest.mark.parametrize("seed", range(int(os.environ.get("VCDSTREAM_MODEL_SEEDS", "4"))))
def test_store_agrees_with_the_model(store, tmp_path, seed):
    machine = create_state_machine(store, tmp_path, seed)
    weights = {
        machine.add_or_replace_reference: 2,
        machine.remove_reference: 1,
        machine.edit_reference: 1,
        machine.move_file: 4,
        machine.change_time_zone: 1,
        machine.search_file: 6,
        machine.abort_search: 2,
        machine.retry_file: 4,
        machine.back_up: 1,
        machine.restore: 0.5,
    }
    for operation in machine.rng.choices(list(weights), list(weights.values()), k=OPERATION_COUNT):
        print(operation.__name__)
        operation()
        machine.check_invariants()


def test_files_get_the_same_airing_ids_after_a_restore(store, tmp_path):
    machine, logs = create_state_machine(store, tmp_path, seed=0), []
    machine.back_up()
    for _ in range(2):
        machine.restore()
        for index in range(len(machine.recordings)):
            machine.search_file(index)
        logs.append({entry.airing.id: entry.airing for entry in store.log.iter_entries()})
    assert logs[0] == logs[1]
    assert logs[0]
