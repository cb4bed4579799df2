import shutil

import pytest

from vcdstream.media import synthetic


@pytest.fixture(scope="module")
def media_directory(tmp_path_factory):
    """A directory of two clips, and two feeds with a copy of one each."""
    directory = tmp_path_factory.mktemp("media")
    (directory / "clips/spring").mkdir(parents=True)
    first, second, other = (synthetic.generate_clip(seed, 5) for seed in (1, 2, 3))
    synthetic.write_clip(first, directory / "clips/first.mp4")
    synthetic.write_clip(second, directory / "clips/spring/second.mp4")
    synthetic.write_clip(
        synthetic.concatenate_clips(other.cut_interval(0, 2), first, other.cut_interval(2, 4)),
        directory / "one.ts",
    )
    synthetic.write_clip(
        synthetic.concatenate_clips(other.cut_interval(0, 3), second), directory / "two.ts"
    )
    return directory


@pytest.fixture
def run_cli(cli, redis_url):
    return lambda *args: cli(*args, "--redis-url", redis_url)


def get_outcomes(result):
    return {record["id"]: record["outcome"] for record in result.records}


def test_add_directory_with_invalid_files_then_scan(run_cli, store, media_directory, tmp_path):
    clips = shutil.copytree(media_directory / "clips", tmp_path / "clips")
    (clips / "empty.mp4").touch()
    (clips / "notes.txt").write_text("passed over")
    catalog = tmp_path / "catalog.csv"
    catalog.write_text("File;ID;Advertiser\nfirst.mp4;ACME;Acme\n")
    result = run_cli("add", clips, tmp_path / "missing.mp4", "--catalog", catalog, "--json")
    assert get_outcomes(result) == {
        "ACME": "added",
        "spring/second": "added",
        "empty": "failed",
        "missing": "failed",
    }
    assert (result.returncode, result.stderr.count("error: "), result.stderr.count("\n")) == (
        1,
        2,
        3,
    )

    version = store.shelf.get_reference("ACME").version
    catalog.write_text("id,advertiser\nACME,Acme Ltd\n")
    assert run_cli("add", "--catalog", catalog).stdout == "updated    ACME\n"
    assert store.shelf.get_reference("ACME").version == version

    result = run_cli(
        "scan",
        media_directory / "one.ts",
        clips / "empty.mp4",
        media_directory / "two.ts",
        "--json",
    )
    detections = sorted(
        (record["reference"], round(record["source_start"]), record["metadata"])
        for record in result.records
    )
    assert detections == [("ACME", 2, {"advertiser": "Acme Ltd"}), ("spring/second", 3, {})]
    assert (result.returncode, result.stderr.count("\n"), store.log.count_entries()) == (1, 1, 0)


def test_add_reports_unchanged_duplicate_and_replaced_references(run_cli, store, media_directory):
    first = media_directory / "clips/first.mp4"
    assert get_outcomes(run_cli("add", first, "--json")) == {"first": "added"}
    assert get_outcomes(run_cli("add", first, "--json")) == {"first": "unchanged"}
    rejected = run_cli("add", first, "--id", "twin")
    assert (rejected.returncode, "same clip as the reference 'first'" in rejected.stderr) == (
        1,
        True,
    )
    cut = ("add", media_directory / "two.ts", "--id", "first", "--from", "3", "--to", "0:07")
    rejected = run_cli(*cut)
    assert (rejected.returncode, "--replace" in rejected.stderr) == (1, True)
    assert run_cli(*cut, "--replace").stdout.startswith("replaced ")
    assert store.shelf.get_reference("first").seconds == pytest.approx(4, abs=0.1)
    line = f"{media_directory}/two.ts  first  aired: at 0:03.0, 4.0 s, full"
    assert run_cli("scan", media_directory / "two.ts").stdout.startswith(line)


def test_catalog_that_fits_nothing_is_an_error(run_cli, store, media_directory, tmp_path):
    (catalog := tmp_path / "catalog.csv").write_text("id,advertiser\nACME0030H,Acme\n")
    result = run_cli("add", media_directory / "clips", "--catalog", catalog)
    assert (result.returncode, store.shelf.count_references()) == (1, 0)
    assert "'ACME0030H' on line 2" in result.stderr


def test_compare_needs_no_redis(cli, media_directory, tmp_path):
    arguments = (media_directory / "clips/first.mp4", media_directory / "one.ts", "--json")
    (copy,) = cli("compare", *arguments, env={"PATH": str(tmp_path)}).records
    assert (copy["event"], copy["extent"], round(copy["source_start"])) == ("end", "full", 2)
    assert not cli.data_dir.exists()


def test_parallel_scan_of_long_file_reports_each_copy_once(
    run_cli, store, media_directory, tmp_path
):
    run_cli("add", media_directory / "clips/first.mp4")
    advert, pause = synthetic.generate_clip(1, 5), synthetic.generate_black_clip(53)
    feed = synthetic.concatenate_clips(advert, pause, advert, pause, advert).mute_audio()
    result = run_cli("scan", synthetic.write_clip(feed, tmp_path / "long.ts", fps=10), "--json")
    starts = [record["source_start"] for record in result.records]
    assert starts == pytest.approx([0, 58, 116], abs=0.2)
