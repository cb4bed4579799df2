import json
import subprocess
import sys

import pytest

from tests.factories import NOON, make_airing, make_reference
from vcdstream.store.verdicts import Verdict


@pytest.fixture
def run_cli(cli, redis_url):
    return lambda *args: cli("--redis-url", redis_url, *args)


def test_list_exclude_and_remove(run_cli, store):
    store.shelf.put_reference(
        make_reference("ad", metadata={"advertiser": "Acme\x1b[2J"}), {}, None
    )
    assert run_cli("exclude", "ad", "0-2", "0:25-").returncode == 0
    assert run_cli("list").stdout.splitlines()[1] == (
        r"ad  30.0 s  video  advertiser: Acme\x1b[2J, "
        "excluded: 0:00.0-0:02.0, excluded: 0:25.0-0:30.0"
    )
    assert "start < 30" in run_cli("exclude", "ad", "40-").stderr
    result = run_cli("remove", "other", "ad")
    assert (result.returncode, result.stderr) == (
        1,
        "error: the library has no reference 'other'\n",
    )
    result = run_cli("list", "--json")
    assert (result.stdout, "library is empty" in result.stderr) == ("", True)


def test_alerts_filters_and_omits_rejected_airings(run_cli, store):
    for source in ("one", "two"):
        events = [make_airing(NOON + 3600 * n, (0, 18), id=f"{source}{n}") for n in range(3)]
        store.log.write_results(source, events, run="r")
    store.log.set_review("two2", "rejected")
    assert [record["id"] for record in run_cli("alerts", "--json", "--last", 2).records] == [
        "two1",
        "one2",
    ]
    result = run_cli(
        "alerts", "--source", "two", "--since", "2027-03-01 14:00", "--timezone", "CET"
    )
    assert result.stdout == (
        "2027-03-01 14:00:00 CET  two  ad  aired: 18.0 s, partial (60%: 0:00.0-0:18.0), "
        "score 0.90  [two1]\n"
    )


def test_alerts_follow_prints_each_airing_once_when_it_ends(cli, store):
    store.log.write_results(
        "one", [make_airing(id="past"), make_airing(NOON + 60, event="start", id="a")], run="r"
    )
    follower = cli.start("alerts", "--follow", "--json", "--redis-url", store.url)
    assert json.loads(follower.stdout.readline())["id"] == "past"
    store.events.append_once({"event": "concept"}, idempotency_key="x")
    store.log.write_results("one", [make_airing(NOON + 60, id="a")], run="r")
    record = json.loads(follower.stdout.readline())
    assert (record["event"], record["id"]) == ("end", "a")


def test_files_lists_verdicts_and_retries_the_failed(run_cli, store):
    for verdict in (
        Verdict("/in/a.ts", "matched", seconds=600, copied=0.05, airings=1),
        Verdict("/in/b.ts", "failed", reason="cut off"),
    ):
        store.log.write_results(verdict.path, run="r", verdict=verdict)
    assert run_cli("files").stdout.splitlines() == [
        "/in/a.ts  matched: 10 min 0 s searched; 5% copied, in 1 airing",
        "/in/b.ts  failed: cut off",
    ]
    assert run_cli("files", "--retry", "/in").returncode == 0
    assert [verdict.path for verdict in store.verdicts.iter_verdicts()] == ["/in/a.ts"]


def test_a_chosen_version_replaces_the_alternatives(run_cli, store):
    store.shelf.put_reference(make_reference("b"), {}, None)
    store.log.write_results("one", [make_airing(id="x", alternatives=("b",))], run="r")
    assert "expected one of ad, b" in run_cli("feedback", "choose", "x", "c").stderr
    [record] = run_cli("feedback", "choose", "x", "b", "--json").records
    assert (record["reference"], record["alternatives"]) == ("b", [])


def test_errors_print_one_redacted_line_and_set_exit_status(cli, tmp_path):
    result = cli("status", "--redis-url", f"unix://me:hunter2@{tmp_path}/none")
    assert (result.returncode, result.stderr.count("\n"), "hunter2" in result.stderr) == (
        1,
        1,
        False,
    )
    assert [cli(*arguments).returncode for arguments in (["lst"], ["add"], ["list", "-x"])] == [
        2,
        2,
        2,
    ]


def test_help_imports_no_slow_modules():
    for arguments in (["--help"], ["add", "--help"], ["report", "--help"]):
        command = [sys.executable, "-X", "importtime", "-m", "vcdstream_daemon", *arguments]
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert "--redis-url" in result.stdout
        assert not loaded & {"av", "numpy", "redis", "pydantic_settings", "rich"}
