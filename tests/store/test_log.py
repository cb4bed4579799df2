import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.factories import NOON, make_airing, make_reference
from vcdstream.model.records import Span
from vcdstream.store import StoreError
from vcdstream.store.connection import encode_compact_json
from vcdstream.store.entries import Detection
from vcdstream.store.fencing import LeaseLostError, issue_token
from vcdstream.store.keys import UNDECIDED_AIRINGS_KEY
from vcdstream.store.verdicts import Verdict
from vcdstream_daemon.cli.formatters import format_record

DAY = Span(NOON - 43200, NOON + 43200)


def list_stream_events(store):
    return [
        (record["event"], record["id"]) for _, record in store.events.read_events("0", count=10**4)
    ]


def replay_stream(store):
    """Return the state of a consumer that keeps each airing's latest record, as documented."""
    latest = {record["id"]: record for _, record in store.events.read_events("0", count=10**4)}
    return {
        id: record | {"event": "end"}
        for id, record in latest.items()
        if "merged_into" not in record and "withdrawn" not in record and record["event"] != "file"
    }


def read_log(store):
    return {
        entry.airing.id: json.loads(encode_compact_json(entry.to_dict()))
        for entry in store.log.iter_entries()
    }


def test_write_results_is_idempotent(store):
    events = [
        make_airing(matched=(0, n), event=e, id="a") for n, e in ((3, "start"), (9, "update"))
    ]
    for _ in range(2):
        store.log.write_results("one", events, [Span(NOON - 5, NOON)], run="r")
    for _ in range(2):
        store.log.write_results("one", [*events, make_airing(id="a")], run="r")
    assert list_stream_events(store) == [("start", "a"), ("update", "a"), ("end", "a")]
    assert store.log.get_entry("a").airing == make_airing(id="a")
    assert store.coverage.get_searched_spans("one", DAY) == [Span(NOON - 5, NOON)]
    assert store.log.get_totals() == {("one", "full"): 1}
    assert store.log.list_open_sources() == []


def test_restart_during_airing_keeps_the_first_id(store):
    store.log.write_results(
        "one", [make_airing(matched=(0, 12), event="start", id="a")], run="killed"
    )
    resumed = make_airing(
        NOON + 2, (13, 16), event="start", id="b", source_start=0.0, source_end=3.0
    )
    assert [(e.event, e.id) for e in store.log.write_results("one", [resumed], run="new")] == [
        ("update", "a")
    ]
    assert store.log.close_open_airings("one", except_for={"b"}) == []
    (end,) = store.log.write_results("one", [make_airing(NOON + 2, (13, 30), id="b")], run="new")
    assert (end.event, end.id, end.extent) == ("end", "a", "full")
    assert (end.reference_span, end.coverage) == ((0, 30), 0.967)
    assert store.log.count_entries() == 1
    assert store.log.get_entry("b") == store.log.get_entry("a")


def test_detection_after_end_emits_a_correction(store):
    store.log.write_results(
        "one", [make_airing(matched=(0, 12), event="start", id="a")], run="killed"
    )
    assert [e.event for e in store.log.close_open_airings("one")] == ["end"]
    assert store.log.get_entry("a").interrupted
    for _ in range(2):
        store.log.write_results("one", [make_airing(id="b")], run="later", found_by="lookback")
    assert list_stream_events(store) == [("start", "a"), ("end", "a"), ("correction", "a")]
    assert "corrected: 30.0 s, full" in format_record(store.events.read_events("0")[-1][1])
    assert replay_stream(store) == read_log(store)
    assert store.log.get_entry("a").airing.extent == "full"
    assert store.log.get_totals() == {("one", "full"): 1}


@pytest.mark.parametrize("reference_seconds", [2, 30])
@pytest.mark.parametrize("pause", [-0.3, 0, 1, 2])
def test_consecutive_repeats_are_not_merged_across_a_restart(store, reference_seconds, pause):
    store.log.write_results(
        "one",
        [make_airing(matched=(0, reference_seconds), reference_seconds=reference_seconds)],
        run="first",
    )
    second = make_airing(NOON + reference_seconds + pause, (0, 1), reference_seconds, "start")
    store.log.write_results("one", [second], run="second")
    assert store.log.count_entries() == 2


def test_re_edit_parts_other_references_and_other_sources_are_not_merged(store):
    store.log.write_results(
        "one", [make_airing(matched=(0, 10)), make_airing(NOON - 2, (12, 30))], run="r"
    )
    store.log.write_results("one", [make_airing(reference="other")], run="s")
    store.log.write_results("two", [make_airing()], run="t")
    assert store.log.count_entries() == 4


def test_corrected_reference_and_start_update_the_indexes(store):
    store.log.write_results(
        "one", [make_airing(matched=(5, 8), event="start", id="a", reference="x")], run="r"
    )
    store.log.write_results("one", [make_airing(id="a", reference="y")], run="r")
    assert store.log.count_entries(reference="x") == store.log.count_entries("one", "x") == 0
    assert [e.airing.id for e in store.log.iter_entries("one", "y", NOON, NOON + 1)] == ["a"]


def test_corrected_reference_merges_two_open_airings(store):
    store.log.write_results(
        "one", [make_airing(matched=(0, 9), event="start", id="a")], run="killed"
    )
    store.log.write_results(
        "one", [make_airing(matched=(9, 12), event="start", id="b", reference="v2")], run="r"
    )
    store.log.write_results("one", [make_airing(matched=(9, 30), id="b")], run="r")
    assert [entry.airing.extent for entry in store.log.iter_entries()] == ["full"]
    ends = [record for _, record in store.events.read_events("0") if record["event"] == "end"]
    assert [(end["id"], end.get("merged_into")) for end in ends] == [("b", "a"), ("a", None)]
    assert store.log.list_open_sources() == []


def test_merging_an_ended_airing_emits_a_correction(store):
    store.log.write_results(
        "one", [make_airing(matched=(0, 9), event="start", id="a", reference="v2")], run="r"
    )
    store.log.write_results("one", [make_airing(matched=(9, 30), id="b")], run="s")
    store.log.write_results("one", [make_airing(matched=(0, 12), id="a")], run="r")
    assert ("correction", "b") in list_stream_events(store)
    assert list(read_log(store)) == ["a"]
    assert replay_stream(store) == read_log(store)


def test_repeated_file_search_merges_only_within_one_edition(store):
    path = "/in/caf\udce9 *:1.ts"
    for run, edition, expected in (("r", "v1", 1), ("s", "v1", 1), ("t", "v2", 2)):
        airing = make_airing(started_at=None, ended_at=None)
        verdict = Verdict(path, "matched", edition)
        store.log.write_results(
            path, [airing], run=run, found_by="file", edition=edition, verdict=verdict
        )
        assert store.log.count_entries(path) == expected
    assert [event for event, _ in list_stream_events(store)] == ["start", "end", "file"] * 2
    assert store.verdicts.count_by_outcome() == {"matched": 1, "clean": 0, "failed": 0}
    assert store.verdicts.delete_verdict(path)
    assert list(store.verdicts.iter_verdicts()) == []


def test_concurrent_monitors_emit_one_start_and_one_end(store):
    def run_monitor(run):
        for n in range(20):
            start = make_airing(NOON + 30 * n + run / 3, (0, 3), event="start")
            end = make_airing(NOON + 30 * n + run / 3, id=start.id)
            for event in (start, end):
                store.log.write_results("one", [event], run=str(run))

    with ThreadPoolExecutor() as pool:
        list(pool.map(run_monitor, range(3)))
    events = [event for event, _ in list_stream_events(store)]
    assert (events.count("start"), events.count("end"), store.log.count_entries()) == (20, 20, 20)


@pytest.mark.parametrize("seed", range(5))
def test_random_restarts_and_lookback_log_each_airing_once(store, seed):
    rng = random.Random(seed)
    truth = [(NOON + 30 * n, rng.choice("xy")) for n in range(12)]
    for n, (at, name) in enumerate(truth):
        split_second = rng.randrange(4, 26)
        first = make_airing(
            at, (0, split_second), event=rng.choice(["start", "end"]), reference=name
        )
        store.log.write_results("one", [first], run=f"run {n}")
        if rng.random() < 0.5:
            store.log.close_open_airings("one")
        second_part = make_airing(at + rng.uniform(-3, 3), (split_second + 2, 30), reference=name)
        store.log.write_results("one", [second_part], run=f"run {n + 1}")
    lookback_airings = [make_airing(at, reference=name) for at, name in truth]
    store.log.write_results("one", lookback_airings, run="back", found_by="lookback")
    entries = list(store.log.iter_entries())
    assert [(e.airing.reference, e.airing.extent) for e in entries] == [
        (name, "full") for _, name in truth
    ]
    for entry in entries:
        entry_events = [event for event, id in list_stream_events(store) if id == entry.airing.id]
        assert [event for event in entry_events if event in ("start", "end")] == ["start", "end"]
    assert replay_stream(store) == read_log(store)


@pytest.mark.parametrize("newest_first", [True, False])
def test_pagination_returns_each_entry_once_despite_equal_times(store, newest_first):
    for source in "abc":
        events = [make_airing(NOON + 60 * (n // 2), reference=f"r{n % 2}") for n in range(20)]
        store.log.write_results(source, events, run=source)
    query = {"reference": "r1", "since": NOON + 60, "until": NOON + 540}
    paged_entries, cursor = [], None
    while True:
        entries, cursor = store.log.get_page(
            **query, limit=4, cursor=cursor, newest_first=newest_first
        )
        paged_entries += entries
        if cursor is None:
            break
    assert len(paged_entries) == store.log.count_entries(**query) == 24
    assert paged_entries[:: -1 if newest_first else 1] == list(store.log.iter_entries(**query))


def test_review_is_indexed_kept_by_a_merge_and_clearable(store):
    store.log.write_results("one", [make_airing(matched=(0, 10), id="a")], run="r")
    store.log.set_review("a", "rejected")
    assert replay_stream(store)["a"]["review"] == "rejected"
    store.log.write_results("one", [make_airing()], run="s")
    assert [e.airing.id for e in store.log.get_page(review="rejected").entries] == ["a"]
    assert store.log.get_page("two", review="rejected").entries == []
    store.log.set_review("a", None)
    assert store.log.get_page(review="rejected").entries == []
    with pytest.raises(StoreError, match="no airing"):
        store.log.set_review("nothing", "confirmed")


def test_trimming_keeps_unacknowledged_events(store):
    redis, name = store.redis, store.events.KEY
    for n in (1, 2, 3):
        redis.xadd(name, {"record": "{}"}, id=f"{n}-0")
    redis.xgroup_create(name, "billing", "0")
    redis.xreadgroup("billing", "me", {name: ">"})
    redis.xack(name, "billing", "1-0", "3-0")
    assert store.events.append_once({"event": "concept"}, idempotency_key="x")
    assert not store.events.append_once({"event": "concept"}, idempotency_key="x")
    assert [id for id, _ in store.events.read_events("0")][:-1] == ["2-0", "3-0"]


@pytest.fixture
def undecided_id(store):
    for id in ("v1", "v2", "v3"):
        store.shelf.put_reference(make_reference(id, metadata={"price": id}), {}, None)
    airing = make_airing(id="a", reference="v1", alternatives=("v2", "v3"), differences=())
    store.log.write_results("one", [airing], run="r")
    return airing.id


def test_chosen_version_is_indexed_emitted_and_kept_by_a_merge(store, undecided_id):
    with pytest.raises(StoreError, match="expected one of v1, v2, v3"):
        store.log.choose_version(undecided_id, "other")
    store.log.choose_version(undecided_id, "v2")
    store.log.write_results("one", [make_airing(reference="v1", alternatives=("v2",))], run="s")
    [airing] = [entry.airing for entry in store.log.iter_entries(reference="v2")]
    assert (airing.alternatives, airing.reference_version) == ((), "v2-1")
    assert (airing.metadata, airing.differences) == ({"price": "v2"}, None)
    assert replay_stream(store) == read_log(store)


@pytest.mark.parametrize("is_indexed", [True, False])
def test_removing_versions_resolves_an_undecided_airing(store, undecided_id, is_indexed):
    if not is_indexed:
        store.redis.delete(UNDECIDED_AIRINGS_KEY)
    for id, expected in (("v1", ("v2", ("v3",))), ("v3", ("v2", ())), ("v2", ("v2", ()))):
        store.shelf.remove_reference(id)
        assert store.log.resolve_removed_reference(id) == (id != "v2")
        airing = store.log.get_entry(undecided_id).airing
        assert (airing.reference, airing.alternatives) == expected
    assert replay_stream(store) == read_log(store)


def test_correct_airing_is_idempotent_and_clears_a_confirmation(store, undecided_id):
    store.log.set_review(undecided_id, "confirmed")
    for _ in range(2):
        entry = store.log.correct_airing(undecided_id, make_airing(reference="late"))
    assert (entry.airing.id, entry.airing.reference, entry.review) == (undecided_id, "late", None)
    assert list_stream_events(store).count(("correction", undecided_id)) == 2
    assert store.log.count_entries(reference="v1") == 0


def test_late_report_does_not_swallow_the_next_showing(store):
    store.log.write_results("one", [make_airing(matched=(0, 9), event="start", id="a")], run="old")
    store.log.write_results("one", [make_airing(NOON + 40, id="b")], run="standby")
    store.log.write_results("one", [make_airing(NOON + 40, id="a")], run="old")
    assert list(read_log(store)) == ["a", "b"]


def test_token_that_changes_during_a_transaction_rejects_it(store):
    log = store.log.with_fencing_token(issue_token(store.redis, "source one"))

    def write_during_takeover(transaction):
        transaction.add_detection(Detection("r", "", make_airing()), "live")
        issue_token(store.redis, "source one")

    with pytest.raises(LeaseLostError):
        log.run_transaction("one", write_during_takeover)
    assert (store.log.count_entries(), list_stream_events(store)) == (0, [])


@pytest.mark.parametrize("was_killed", [True, False])
@pytest.mark.parametrize(
    ("resumed", "expected"), [(None, True), ((22, 30), True), ((12, 30), False), ((0, 15), False)]
)
def test_airing_is_interrupted_until_another_run_has_seen_the_rest(
    store, was_killed, resumed, expected
):
    first = make_airing(matched=(0, 10), event="start" if was_killed else "end", id="a")
    for _ in range(2):
        store.log.write_results("one", [first], run="r", missing_tail_ids=["a"])
    if resumed:
        store.log.write_results("one", [make_airing(matched=resumed)], run="s")
    store.log.close_open_airings("one")
    assert store.log.get_entry("a").interrupted == expected
    assert list_stream_events(store).count(("end", "a")) == 1
