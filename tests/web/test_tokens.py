"""Named tokens: a limited one reads only its own records, and a review names its author."""

import json
import re
import time
from dataclasses import replace
from urllib.parse import quote

import pytest

from tests.factories import NOON, make_airing, make_reference
from vcdstream.model.records import Span
from vcdstream.store import StoreError
from vcdstream.store.live_status import SourceStatus
from vcdstream.store.tokens import TokenStore
from vcdstream.store.verdicts import Verdict
from vcdstream_daemon.evidence.clips import EvidenceClip

MAIN_TOKEN = "a-token-that-is-long-enough"
ACME, RIVAL = {"advertiser": "Acme"}, {"advertiser": "Rival"}
ACME_FILTER = {"advertiser": ["acme"]}
PRIVATE_PATTERN = re.compile(r"rival|/srv/|/clips/|/tmp/", re.IGNORECASE)
"""Matches everything of the other client, and every server path."""


def log_airing(store, id, reference, metadata, at=NOON, source="one", **overrides):
    fields = {"id": id, "metadata": metadata, "reference_version": f"{reference}-1"} | overrides
    airing = make_airing(at, source=source, reference=reference, **fields)
    store.log.write_results(source, [airing], run=id)


def build_headers(secret):
    return {"Authorization": f"Bearer {secret}"}


def dump_store(store):
    return {key: store.redis.dump(key) for key in store.redis.scan_iter()}


@pytest.fixture
def tokens(store):
    return TokenStore(store.redis)


@pytest.fixture
def client(serve, store, tokens, data_dir):
    """An HTTP client with Acme's token, on a store that also has a rival's data."""
    for id, metadata in (("ad", ACME), ("rival-ad", RIVAL)):
        store.shelf.put_reference(make_reference(id, metadata=metadata), {}, None)
    upload = {"source": "/srv/uploads/a.mp4", "started_at": None, "ended_at": None}
    log_airing(store, "own", "ad", ACME)
    log_airing(store, "own-upload", "ad", ACME, **upload)
    log_airing(store, "rival-airing", "rival-ad", RIVAL, NOON + 100)
    log_airing(store, "rival-undecided", "ad", ACME, NOON + 200, alternatives=("rival-ad",))
    log_airing(store, "rival-reused-id", "ad", RIVAL, NOON + 300, reference_version="earlier")
    log_airing(store, "rival-upload", "rival-ad", RIVAL, **upload | {"source": "/srv/rival.mp4"})
    store.log.set_review("own", "confirmed", reviewer="anna", note="Not Rival's")
    verdict = Verdict("/srv/rival.mp4", "matched", airings=1)
    store.log.write_results(verdict.path, run="file", verdict=verdict)
    store.log.write_results("one", searched=[Span(NOON - 900, NOON + 900)], run="run")
    store.coverage.record_gap_cause("one", NOON + 900, "cannot open /srv/feed")
    store.live.publish_statuses(SourceStatus("one", "down", detail="cannot open /srv/feed"))
    booking = {"event": "booking", "source": "one", "schedule": "Acme and Rival"}
    for id, reference, metadata in (
        ("own-booking", "ad", ACME),
        ("rival-booking", "ad", RIVAL),
        ("mistyped-booking", "rival-ad", ACME),
    ):
        fields = {"id": id, "reference": reference, "metadata": metadata}
        store.events.append_once(booking | fields, id)
    store.events.append_once({"event": "unknown", "metadata": ACME, "path": "/srv/"}, "unknown")
    log_airing(store, "own-last", "ad", {}, NOON + 400)  # Its metadata was set afterwards.
    for id in ("own", "rival-airing"):
        clip = EvidenceClip(data_dir / "evidence", id)
        data_dir.mkdir(exist_ok=True)
        clip.create_directory()
        clip.get_path(".mp4").write_text(id)
        clip.image_path.write_text(id)
    client = serve(token=MAIN_TOKEN)
    client.headers.update(build_headers(tokens.add_token("acme", ACME_FILTER)))
    return client


def read_events_until(lines, last_id):
    records = []
    while not records or (records[-1]["id"], records[-1]["event"]) != (last_id, "end"):
        records.append(json.loads(next(line for line in lines if line.startswith("data:"))[5:]))
    return records


def test_no_route_gives_a_limited_token_other_data_or_a_write(client, store):
    stored_before, succeeded = dump_store(store), set()
    query = {"from": "2026-01-01", "to": "2027-03-02", "time": "2027-03-01T12:00"}
    for template, operations in client.get("openapi.json").json()["paths"].items():
        values = ["own", "own-upload", "rival-airing", "rival-undecided", "rival-reused-id"]
        if "/airings/" not in template:
            values = ["ad", "rival-ad", "one", "/srv/rival.mp4"] if "{" in template else [""]
        elif template.endswith("/reference"):
            values.remove("own-upload")  # Each visible airing starts a subprocess.
        for method, operation in operations.items():
            for value in values:
                url = client.root + re.sub(r"\{\w+\}", quote(value, safe=""), template)
                headers = {"Last-Event-ID": "0-0"}
                with client.stream(method, url, params=query, headers=headers) as response:
                    if "event-stream" in response.headers["Content-Type"]:
                        text = json.dumps(read_events_until(response.iter_lines(), "own-last"))
                    else:
                        text = response.read().decode(errors="replace")
                label = f"{method} {template} with {value!r}: {response.status_code} {text}"
                if method != "get" or not operation.get("x-limited-tokens"):
                    assert response.status_code == 403, label
                elif "rival" in value:
                    assert response.status_code == 404, label
                    text = text.replace(value, "")
                assert response.status_code < 500, label
                assert not PRIVATE_PATTERN.findall(text + str(response.headers)), label
                if response.is_success:
                    succeeded.add(template.removeprefix("/api/v1/"))
    assert dump_store(store) == stored_before
    assert succeeded >= {
        *("status", "events", "report", "references", "references/{id}", "airings"),
        *("airings/{id}", "airings/{id}/clip", "airings/{id}/picture"),
    }


def test_pages_list_each_own_airing_once_and_no_cursor_has_another_id(client, store):
    for index in range(4):  # Entries of the same millisecond, between which pages end.
        log_airing(store, f"{index}-own", "ad", ACME, NOON - 900, f"a{index}")
        log_airing(store, f"{index}-rival", "rival-ad", RIVAL, NOON - 900, f"b{index}")
    ids, query = [], {"limit": 1}
    while query.get("cursor", True):
        response = client.get("airings", params=query).raise_for_status()
        assert not PRIVATE_PATTERN.findall(response.text)
        ids += [item["id"] for item in response.json()["items"]]
        query["cursor"] = response.json()["cursor"]
    assert sorted(ids) == ["0-own", "1-own", "2-own", "3-own", "own", "own-last", "own-upload"]
    assert client.get("airings/own-upload").json()["source"] == "a.mp4"
    assert (
        client.get("references").json()["total"] == client.get("status").json()["references"] == 1
    )

    store.shelf.update_reference("ad", lambda reference: replace(reference, metadata=RIVAL))
    assert client.get("airings").json()["items"] == []


def test_revocation_ends_the_event_stream_and_the_console_session(client, tokens):
    secret = client.headers.pop("Authorization").removeprefix("Bearer ")
    cookie = client.post(f"{client.root}/login", data={"token": secret}).headers["Set-Cookie"]
    assert secret not in cookie
    for path in ("/airings", "/static/main.js"):
        assert client.get(client.root + path).is_success
    assert client.get("status").json()["limited"]
    with client.stream("GET", "events", headers={"Last-Event-ID": "0-0"}) as stream:
        lines = stream.iter_lines()
        ids = {record["id"] for record in read_events_until(lines, "own-last")}
        assert ids == {"own", "own-upload", "own-booking", "own-last"}
        tokens.revoke_token("acme")
        assert not any(line.startswith("data:") for line in lines)
    assert client.get("status").status_code == 401
    assert client.get("status", headers=build_headers(secret)).status_code == 401
    assert client.post(f"{client.root}/login", data={"token": secret}).status_code == 401


def test_a_named_token_is_checked_where_none_is_required(api, tokens):
    headers = build_headers(tokens.add_token("acme", ACME_FILTER))
    assert api.get("sources", headers=headers).status_code == 403
    tokens.revoke_token("acme")
    assert api.get("status", headers=headers).status_code == 401
    assert api.get("sources", headers=build_headers("ignored")).is_success


def test_a_review_records_the_token_name_the_time_and_the_note(client, store, tokens):
    def get_details():
        record = client.get("airings/rival-airing").json()
        return record["reviewed_by"], record["review_note"], record["reviewed_at"]

    client.headers.update(build_headers(tokens.add_token("anna", None)))
    started_at, body = time.time(), {"review": "confirmed", "note": "Vérifié"}
    client.put("airings/rival-airing/review", json=body).raise_for_status()
    assert get_details()[:2] == ("anna", "Vérifié")
    entry, last_event_id = store.log.get_entry("rival-airing"), store.events.get_last_id()
    assert started_at <= entry.review_details.reviewed_at <= time.time()
    client.put("airings/rival-airing/review", json=body).raise_for_status()
    assert store.events.get_last_id() == last_event_id

    client.headers.update(build_headers(MAIN_TOKEN))
    client.put("airings/rival-airing/review", json={"review": "confirmed"}).raise_for_status()
    assert get_details()[:2] == ("admin", None)
    client.delete("airings/rival-airing/review").raise_for_status()
    assert get_details() == (None, None, None)


def test_the_command_prints_a_secret_that_the_store_does_not_contain(cli, api, store):
    result = cli("tokens", "add", "acme", "--where", "advertiser=Acme", "--redis-url", store.url)
    secret = result.stdout.strip()
    assert api.get("status", headers=build_headers(secret)).json()["limited"]
    assert secret not in str(store.redis.hgetall("vcdstream:tokens"))


@pytest.mark.parametrize(
    ("name", "where", "cause"),
    [
        ("acme", None, "already named"),
        ("admin", None, "invalid token name"),
        ("a b", None, "invalid token name"),
        ("other", {}, "invalid filter"),
        ("other", {"advertiser": [" "]}, "invalid filter"),
    ],
)
def test_an_invalid_token_is_not_stored(tokens, name, where, cause):
    tokens.add_token("acme", ACME_FILTER)
    with pytest.raises(StoreError, match=cause):
        tokens.add_token(name, where)
    assert [token.name for token in tokens.list_tokens()] == ["acme"]
