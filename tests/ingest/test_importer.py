import signal
from dataclasses import replace

import pytest

from tests.factories import make_airing, make_reference
from vcdstream.util.errors import LibraryError, MediaError
from vcdstream.util.tables import TableError
from vcdstream_daemon.ingest.importer import match_catalog_references, plan_import, remove_reference
from vcdstream_daemon.runtime.process_pool import map_in_processes


@pytest.fixture
def media_directory(tmp_path):
    for name in (
        "a.b.mp4",
        "2026/ad.mp4",
        "2027/ad.mp4",
        "2027/._ad.mp4",
        ".git/x",
        "x.mp4.part",
        "a.mp4~",
        "$RECYCLE.BIN/old.mp4",
    ):
        (path := tmp_path / "clips" / name).parent.mkdir(exist_ok=True)
        path.touch()
    return tmp_path / "clips"


def summarize_plan(media_directory, rows, include_directory=True):
    (catalog := media_directory / "catalog.csv").write_text(rows)
    plan = plan_import([media_directory] if include_directory else [], catalog)
    return {item.id: item.metadata for item in plan.items}, [row.line for row in plan.unused_rows]


def test_ids_include_subdirectories_and_duplicates_are_rejected(media_directory):
    (media_directory / "a.b.mov").touch()
    plan = plan_import([media_directory, media_directory / "a.b.mov"])
    assert [item.id for item in plan.items] == ["a.b", "2026/ad", "2027/ad"]
    assert [result.path.name for result in plan.rejected] == ["a.b.mp4"]


def test_link_to_a_directory_is_reported(media_directory):
    (media_directory / "latest").symlink_to("2027")
    assert [result.path.name for result in plan_import([media_directory]).rejected] == ["latest"]


def test_catalog_row_is_applied_to_the_best_matching_file(media_directory):
    rows = "file,id,n\nD:\\Ads\\2027\\AD.MP4,NEW,1\n,a.b,2\nlost.mp4,,3\n"
    assert summarize_plan(media_directory, rows) == (
        {"a.b": {"n": "2"}, "2026/ad": None, "NEW": {"n": "1"}},
        [4],
    )


def test_catalog_without_paths_imports_its_files(media_directory):
    assert summarize_plan(
        media_directory, "file,id\n2026/ad.mp4,OLD\n", include_directory=False
    ) == ({"OLD": {}}, [])


def test_catalog_rows_of_imported_files_match_their_references(media_directory, store):
    for id in ("2026/ad", "2027/ad"):
        store.shelf.put_reference(
            replace(make_reference(id), path=f"{media_directory}/{id}.mp4"), {}, None
        )
    (catalog := media_directory / "catalog.csv").write_text(
        "file,n\n2026/ad.mp4,1\n2027/ad.mp4,2\n"
    )
    plan = plan_import([], catalog, store.shelf.list_references())
    assert plan.items == []
    matches = match_catalog_references(store, plan.unused_rows)
    assert [(row.metadata["n"], reference.id) for row, reference in matches] == [
        ("1", "2026/ad"),
        ("2", "2027/ad"),
    ]


@pytest.mark.parametrize(
    ("ids", "names", "expected_ids"),
    [
        (["CARS0001030H"], ["CARS0001030H_16x9_TX_v2"], ["CARS0001030H"]),
        (["CARS0001030H"], ["finalcars0001030hv2"], ["CARS0001030H"]),
        (["ABC/DEFG123/030"], ["Acme ABC-DEFG123-030"], ["ABC/DEFG123/030"]),
        (["CARS0001030", "CARS0001030H"], ["CARS0001030H_TX"], ["CARS0001030H"]),
        (["AD1", "30"], ["AD10_30", "AD1_x", "load1"], ["AD10_30", "AD1", "load1"]),
        (["CARS00010"], ["CARS0001030"], ["CARS0001030"]),
        (["AD1"], ["AD1", "AD1_old"], ["AD1", "AD1_old"]),
        (["AD1"], ["AD1_v1", "AD1_v2"], []),
        (["AD1", "AD2"], ["AD1_AD2"], []),
    ],
)
def test_catalog_id_matches_the_only_file_whose_name_contains_it(
    tmp_path, ids, names, expected_ids
):
    (catalog := tmp_path / "catalog.csv").write_text("\n".join(["id", *ids]))
    plan = plan_import([tmp_path / f"{name}.mov" for name in names], catalog)
    assert [item.id for item in plan.items] == expected_ids
    assert len(plan.rejected) == len(names) - len(expected_ids)


def test_catalog_columns_give_the_cut(media_directory):
    (catalog := media_directory / "catalog.csv").write_text("file;From;To\na.b;0:12,5;\n")
    item = plan_import([media_directory], catalog).items[0]
    assert (item.cut, item.metadata) == ((12.5, None), {})
    for cells, message in (("2027-01-08;", "rename them"), ("5;3", "expected from < to")):
        catalog.write_text(f"file;From;To\na.b;{cells}\n")
        with pytest.raises(TableError, match=f"line 2: .*{message}"):
            plan_import([media_directory], catalog)


def test_ambiguous_catalog_rows_are_rejected(media_directory):
    with pytest.raises(TableError, match="both fit"):
        summarize_plan(media_directory, "file,n\na.b.mp4,1\na.b,2\n")


def test_removal_gives_undecided_airings_to_the_remaining_version(store):
    for id in ("ad", "other"):
        store.shelf.put_reference(make_reference(id), {}, None)
    airing = make_airing(alternatives=("other",))
    store.log.write_results(airing.source, [airing], run="first")
    remove_reference(store, "ad")
    resolved = store.log.get_entry(airing.id).airing
    assert (resolved.reference, resolved.alternatives) == ("other", ())
    with pytest.raises(LibraryError, match="no reference 'ad'"):
        remove_reference(store, "ad")


def test_killed_import_process_does_not_stop_other_jobs():
    jobs = [signal.SIGCHLD, signal.SIGKILL, signal.SIGURG]
    results = dict(map_in_processes(signal.raise_signal, jobs, 1))
    assert isinstance(results.pop(signal.SIGKILL), MediaError)
    assert results == {signal.SIGCHLD: None, signal.SIGURG: None}
