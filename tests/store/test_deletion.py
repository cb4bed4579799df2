import os

import numpy as np
import pytest

from tests.factories import NOON, make_airing
from vcdstream.archive.blocks import AUDIO_ROW_DTYPE, ArchiveBlock
from vcdstream.model.records import Span
from vcdstream.store.deletion import DeletionScope, delete_planned_data, plan_deletion
from vcdstream.store.file_results import FileResultStore
from vcdstream.store.placements import FileInterval, FilePlacement
from vcdstream.store.tags import Tag, TagStore
from vcdstream.store.verdicts import Verdict
from vcdstream_daemon.archive.files import ArchiveFile
from vcdstream_daemon.evidence.clips import EvidenceClip

DAY = Span(NOON - 43200, NOON + 43200)


@pytest.fixture(autouse=True)
def _fill_store(store):
    """Each source has two recordings of 100 s, with one airing and one tag each."""
    for source in ("one", "two"):
        for index, start in enumerate((NOON, NOON + 100)):
            id, span = f"{source}{index}", Span(start, start + 100)
            placement = FilePlacement(id, f"/{id}.ts", source, id, 1, 1, 1, "0", start, span)
            FileResultStore(store).place_file(None, placement)
            store.log.write_results(
                source,
                [make_airing(start + 10, id=id)],
                [span],
                run=id,
                found_by="file",
                verdict=Verdict(placement.path, "matched", source=source, finished_at=span.end - 1),
                files=[FileInterval(placement, Span(100, 200))],
            )
            TagStore(store.redis).write_tag(Tag(source, "sport", start, start + 50, 1))


def list_remaining(store):
    return [id for id in ("one0", "one1", "two0", "two1") if store.log.get_entry(id)]


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        (DeletionScope(source="one"), ["two0", "two1"]),
        (DeletionScope(path="/one1.ts"), ["one0", "two0", "two1"]),
        (DeletionScope(before=NOON + 100), ["one1", "two1"]),
        (DeletionScope(source="two", before=NOON + 100), ["one0", "one1", "two1"]),
        (DeletionScope(source="other"), ["one0", "one1", "two0", "two1"]),
    ],
)
def test_exactly_the_scope_is_deleted_even_at_maxmemory(store, scope, expected):
    store.redis.config_set("maxmemory", 1)
    try:
        plan = plan_deletion(store, scope, os.path.lexists)
        delete_planned_data(store, plan)
    finally:
        store.redis.config_set("maxmemory", 0)
    assert list_remaining(store) == expected
    assert (len(plan.airing_ids), plan.searched_seconds) == (
        4 - len(expected),
        400 - 100 * len(expected),
    )
    assert sum(store.log.get_totals().values()) == store.log.count_entries() == len(expected)
    assert [verdict.path for verdict in store.verdicts.iter_verdicts()] == [
        f"/{id}.ts" for id in expected
    ]
    assert len(store.events.read_events("0")) == 3 * len(expected)
    for source in ("one", "two"):
        count = sum(id.startswith(source) for id in expected)
        assert (
            sum(span.seconds for span in store.coverage.get_searched_spans(source, DAY))
            == 100 * count
        )
        assert len(TagStore(store.redis).list_tags(source, DAY)) == count


def test_undelivered_events_and_verdicts_of_existing_files_are_kept(store):
    store.redis.xgroup_create(store.events.KEY, "billing", "0")
    store.redis.xreadgroup("billing", "me", {store.events.KEY: ">"}, count=2)
    delete_planned_data(store, plan_deletion(store, DeletionScope(source="one"), lambda _: True))
    assert (len(store.events.read_events("0")), len(list(store.verdicts.iter_verdicts()))) == (
        12,
        4,
    )


def test_command_says_what_will_go_and_deletes_files_only_when_confirmed(store, cli, data_dir):
    clips = [
        EvidenceClip(data_dir / "evidence", entry.airing.id)
        for entry in store.log.iter_entries("one")
    ]
    for clip in clips:
        clip.create_directory()
        clip.image_path.write_bytes(b"image")
    (archive_directory := data_dir / "lookback").mkdir()
    rows, archive_file = np.zeros(0, AUDIO_ROW_DTYPE), ArchiveFile("ab", 0, 1)
    archive_file.get_path(archive_directory).write_bytes(
        b"".join(
            ArchiveBlock(
                "one", "", 1, Span(start, start + 10), [], {start: NOON}, [], 0, rows
            ).to_bytes()
            for start in (0, 150)
        )
    )
    arguments = "delete", "--file", "/one0.ts", "--redis-url", store.url
    refused = cli(*arguments)
    assert (refused.returncode, len(list_remaining(store))) == (1, 4)
    assert "1 airing\n" in refused.stdout and "--yes" in refused.stderr
    assert cli(*arguments, "--yes").returncode == 0
    assert list_remaining(store) == ["one1", "two0", "two1"]
    assert [clip.image_path.exists() for clip in clips] == [False, True]
    assert [block.span.start for block in archive_file.read_blocks(archive_directory)] == [150]
