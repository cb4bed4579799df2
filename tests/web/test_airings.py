import json
import time

import pytest

from tests.factories import NOON, make_airing
from vcdstream.model.records import Difference, Span
from vcdstream.store.live_status import SourceStatus


@pytest.fixture
def logged_ids(store):
    """An airing every hour from noon, on two sources in turn. Every third is cut short."""
    records = [
        make_airing(NOON + 3600 * n, (0, 30 if n % 3 else 12), source=("one", "a/b c")[n % 2])
        for n in range(20)
    ]
    for record in records:
        store.log.write_results(record.source, [record], run="run")
    return [record.id for record in records]


def list_airing_ids(api, **query):
    airing_ids, query = [], query | {"limit": 3}
    while True:
        page = api.get("airings", params=query).raise_for_status().json()
        airing_ids += [item["id"] for item in page["items"]]
        if not page["cursor"]:
            return airing_ids[::-1]
        query["cursor"] = page["cursor"]


def test_pages_hold_each_airing_once_under_every_filter(api, logged_ids):
    assert list_airing_ids(api) == logged_ids
    assert list_airing_ids(api, source="a/b c") == logged_ids[1::2]
    assert list_airing_ids(api, extent="partial", reference="ad") == logged_ids[::3]
    assert (
        list_airing_ids(api, **{"from": "2027-03-01T15:00", "to": "2027-03-01"}) == logged_ids[3:12]
    )


def test_a_record_is_the_one_that_the_log_holds(api, store, logged_ids):
    stored = json.loads(json.dumps(store.log.get_entry(logged_ids[-1]).to_dict()))
    assert api.get("airings").json()["items"][0] == stored


def test_a_rejected_airing_leaves_the_report_but_stays_on_record(api, logged_ids):
    def get_reported_ids():
        text = api.get("report", params={"from": "2027-03-01", "to": "2027-03-02"}).text
        return [id for id in logged_ids if id in text]

    api.put(f"airings/{logged_ids[0]}/review", json={"review": "rejected"}).raise_for_status()
    api.put(f"airings/{logged_ids[1]}/review", json={"review": "confirmed"}).raise_for_status()
    assert get_reported_ids() == logged_ids[1:]
    assert [list_airing_ids(api, review=r) for r in ("rejected", "none")] == [
        logged_ids[:1],
        logged_ids[2:],
    ]
    assert api.delete(f"airings/{logged_ids[0]}/review").json()["review"] is None
    assert list_airing_ids(api, review="rejected") == []


def test_an_altered_airing_is_described_and_its_version_can_be_chosen(api, store):
    fields = {"differences": (Difference("audio", "changed", 1, 3),), "metadata": {"owner": 5}}
    store.log.write_results("one", [make_airing(id="x", alternatives=("b",), **fields)], run="run")
    record = api.get("airings/x").json()
    assert record["alterations"] == ["sound changed at 0:01.0-0:03.0"]
    assert (record["differences"][0]["kind"], record["metadata"]) == ("changed", {"owner": "5"})
    assert api.put("airings/x/version", json={"reference": "c"}).status_code == 422
    assert api.put("airings/x/version", json={"reference": "ad"}).json()["alternatives"] == []


def test_the_command_line_reviews_too(cli, store, logged_ids):
    result = cli("feedback", "reject", "unknown", logged_ids[0], "--redis-url", store.url)
    assert (result.returncode, result.stderr) == (1, "error: no airing has the id 'unknown'\n")
    assert store.log.get_entry(logged_ids[0]).review == "rejected"


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("airings/nothing", 404, "nothing"),
        ("airings?limit=0", 422, "limit"),
        ("airings?cursor=x", 422, "cursor"),
        ("airings?from=soon", 422, "soon"),
        ("report?timezone=Mars", 422, "Mars"),
        ("references/nothing", 404, "nothing"),
    ],
)
def test_a_bad_request_gets_one_line_that_names_the_cause(api, path, status, cause):
    response = api.get(path)
    assert response.status_code == status
    assert cause in response.json()["detail"]


def test_live_events_resume_after_the_last_one_seen(api, store):
    def read_next_record(lines):
        return json.loads(next(line for line in lines if line.startswith("data:"))[5:])

    with api.stream("GET", "events") as stream:
        lines = stream.iter_lines()
        start, end = store.log.write_results("one", [make_airing()], run="run")
        assert read_next_record(lines)["event"] == start.event
        last_event_id = next(lines).removeprefix("id: ")
    with api.stream("GET", "events", headers={"Last-Event-ID": last_event_id}) as stream:
        assert read_next_record(stream.iter_lines())["event"] == end.event


def test_a_timeline_has_airings_and_gaps_with_their_cause(api, store):
    now, name = round(time.time()), "a/b c"
    searched = [Span(now - 4000, now - 900), Span(now - 600, now + 600)]
    store.log.write_results(name, [make_airing(now - 100, source=name)], searched, run="run")
    store.coverage.record_gap_cause(name, now - 900, "connection refused")
    store.live.publish_statuses(SourceStatus(name, "up", last_frame_at=now))
    assert [(s["name"], s["state"]) for s in api.get("sources").json()["items"]] == [(name, "up")]
    timeline = api.get("timelines/a%2Fb%20c").json()
    assert [gap["label"] for gap in timeline["gaps"]] == ["connection refused"]
    assert [airing["label"] for airing in timeline["airings"]] == ["ad"]


def test_the_description_covers_the_api_and_no_page_loads_from_outside(api):
    document = api.get("openapi.json").json()
    assert {"put", "delete"} == document["paths"]["/api/v1/airings/{id}/review"].keys()
    assert "coverage" in document["components"]["schemas"]["LoggedAiringResponse"]["properties"]
    assert api.get(f"{api.root}/docs").status_code == 404
