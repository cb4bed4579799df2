"""Reports for one client: metadata filters, access scopes, groups and prices."""

import csv
import hashlib
import io
import json
import time
from dataclasses import replace
from zipfile import ZipFile

import av
import numpy as np
import pytest
from openpyxl import load_workbook

from tests.factories import make_airing
from tests.reports.conftest import parse_london_time
from vcdstream.model.metadata import MetadataFilterError, parse_metadata_filter
from vcdstream.model.records import Span
from vcdstream.reports import (
    BroadcastCalendar,
    build_report,
    encode_report,
    read_schedule,
    render_report,
)
from vcdstream.reports.dayparts import Dayparts
from vcdstream.reports.prices import total_prices
from vcdstream.reports.reconciliation import Spot
from vcdstream.reports.schedules import read_stored_bookings
from vcdstream.store.bookings import StoredBooking
from vcdstream_daemon.archive.proof_pack import write_proof_pack
from vcdstream_daemon.evidence.clips import ClipMetadata, EvidenceClip
from vcdstream_daemon.evidence.snapshots import encode_jpeg
from vcdstream_daemon.evidence.transcoder import PLAYBACK_PROFILE, encode_mp4
from vcdstream_daemon.settings import Settings

LONDON = BroadcastCalendar("Europe/London", "06:00")


@pytest.fixture
def bookings(scripted_day):
    return read_schedule(scripted_day, LONDON)


def render_json(store, bookings, **options):
    return json.loads(
        render_report(build_report(store, None, LONDON, schedule=bookings, **options), "json")
    )


def test_where_selects_rows_and_changes_no_status(store, bookings):
    complete = render_json(store, bookings)
    report = render_json(store, bookings, where=parse_metadata_filter(["Advertiser = ACME"]))
    for name in ("spots", "totals", "airings"):
        assert report[name] == [row for row in complete[name] if row["reference"] == "ACME30"]
    assert report["summary"]["unbooked"] == 0
    with pytest.raises(MetadataFilterError, match="expected KEY=VALUE"):
        parse_metadata_filter(["Acme"])


def test_schedule_column_overrides_library_metadata(store, bookings):
    bookings[0] = replace(bookings[0], details={"advertiser": "Agency"})
    report = render_json(store, bookings, where={"advertiser": "Agency"})
    [spot], [airing] = report["spots"], report["airings"]
    assert (spot["status"], spot["id"]) == ("aired", airing["id"])
    assert spot["metadata"] == {"advertiser": "Agency"}


@pytest.mark.parametrize("format", ["table", "csv", "json", "html"])
@pytest.mark.parametrize(("client", "other"), [("acme", "bolt"), ("bolt", "acme")])
def test_scope_excludes_other_clients_and_paths(store, bookings, format, client, other):
    airing = make_airing(parse_london_time("12:00"), reference=f"{client.upper()}30")
    store.log.write_results("/srv/private/a.ts", [airing], run="r")
    claimed = [replace(booking, details={"advertiser": client}) for booking in bookings]
    report = build_report(store, None, LONDON, schedule=claimed, scope={"advertiser": [client]})
    text = render_report(report, format).lower()
    assert f"{client}30" in text
    for private_text in (other, "late30", "later30", "/srv", "refused", "/frames/"):
        assert private_text not in text


def test_removing_a_reference_changes_no_past_report(store, bookings):
    expected = render_json(store, bookings)
    store.shelf.remove_reference("BOLT30")
    assert render_json(store, bookings) == expected


def test_groups_prices_and_link(store, bookings):
    report = build_report(store, None, LONDON, schedule=bookings, where={"advertiser": "acme"})
    report = replace(
        report, group_by=["Advertiser", "daypart"], dayparts=Dayparts({"Early": "23:00-09:00"})
    )
    document = json.loads(render_report(report, "json"))
    assert [
        (g["daypart"], g["metadata"], g["seconds"], g["share"]) for g in document["groups"]
    ] == [
        ("", {"advertiser": "Acme"}, 50, 0.390625),
        ("Early", {"advertiser": "Acme"}, 78, 0.609375),
    ]
    totals = {row["status"]: row["total"] for row in document["prices"]}
    assert (totals["aired"], totals["missed"]) == (120, 100)
    assert "/frames/one?time=2026-03-28T09%3A00%3A15%2B00%3A00&amp;seconds=630" in render_report(
        report, "html"
    )


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1,200.50", "1,200"], [2400.5]),
        (["1.200,50", "1 200"], [2400.5]),
        (["£1,200", "5 EUR"], [5, 1200]),
        (["1,200", "7"], [7, None]),
        (["5k"], [None]),
    ],
)
def test_price_formats(bookings, texts, expected):
    spots = [
        Spot("aired", "one", "ad", replace(bookings[0], details={"price": text})) for text in texts
    ]
    assert [row["total"] for row in total_prices(spots)] == expected


def test_workbook_and_section_keep_text_and_offsets(store, bookings):
    slot = Span(parse_london_time("23:00") + 0.6, parse_london_time("03:00", 29))
    report = build_report(
        store, None, LONDON, schedule=[replace(bookings[0], slot=slot, details={"po": "=1+1"})]
    )
    rows = csv.DictReader(encode_report(report, "csv", "spots").decode("utf-8-sig").splitlines())
    [row] = [row for row in rows if row["booked"]]
    assert (row["booked"], row["po"]) == ("2026-03-28 23:00:01", "'=1+1")
    assert (row["booked_utc_offset"], row["booked_until_utc_offset"]) == ("UTC+00:00", "UTC+01:00")
    workbook = load_workbook(io.BytesIO(encode_report(report, "xlsx")))
    assert workbook.sheetnames == [
        "spots",
        "totals",
        "apart",
        "watched",
        "gaps",
        "airings",
        "notes",
    ]
    assert [c.data_type for row in workbook["spots"] for c in row if c.value == "=1+1"] == ["s"]


def test_files_without_a_clock_count_at_the_time_of_search(store):
    for path in ("/in/a.mp4", "/in/b.mp4"):
        store.log.write_results(path, [make_airing(started_at=None, ended_at=None)], run="r")
    report = build_report(store, Span(time.time() - 600, time.time() + 600), LONDON)
    document = json.loads(render_report(report, "json"))
    assert document["titles"] == [
        {"reference": "ad", "files": 2, "airings": 2, "seconds": 60, "metadata": {}}
    ]
    assert document["totals"] == []
    for format in ("table", "csv", "json", "html"):
        assert "/in/b.mp4" in render_report(report, format)


def test_stored_bookings_give_the_same_statuses_as_a_file(store, bookings, monkeypatch):
    expected = build_report(store, None, LONDON, schedule=bookings)
    assert read_stored_bookings(store, expected.period, 300) is None
    stored = [StoredBooking(b.source, b.reference, *b.slot, b.line, b.details) for b in bookings]
    monkeypatch.setattr(store.bookings, "list_bookings", lambda bounds: stored)
    schedule = read_stored_bookings(store, expected.period, 300)
    assert build_report(store, expected.period, LONDON, schedule=schedule).spots == expected.spots


def test_proof_pack_has_stamped_evidence_and_checksums(store, bookings, tmp_path):
    report = build_report(store, None, LONDON, schedule=bookings)
    clip, rgb = (
        EvidenceClip(tmp_path / "evidence", report.airings[0].id),
        np.zeros((180, 320, 3), np.uint8),
    )
    clip.create_directory()
    clip.image_path.write_bytes(encode_jpeg(rgb))
    clip.write_metadata(ClipMetadata(0, 1, 0, 1, 1, finished=True))
    frames = [(index / 5, av.VideoFrame.from_ndarray(rgb, "rgb24")) for index in range(5)]
    encode_mp4(clip.get_path(".mp4"), PLAYBACK_PROFILE, frames)
    write_proof_pack(Settings(data_dir=tmp_path), report, tmp_path / "proof.zip")
    with ZipFile(tmp_path / "proof.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    assert files.pop("SHA256SUMS").decode().splitlines() == [
        f"{hashlib.sha256(data).hexdigest()}  {name}" for name, data in files.items()
    ]
    page = files["index.html"].decode()
    assert f'src="airings/{clip.id}.jpg"' in page
    assert all(text in page for text in ('href="#miss-4"', 'id="miss-4"', "No finished clip"))
    assert "/api/" not in page
    with av.open(io.BytesIO(files[f"airings/{clip.id}.mp4"])) as container:
        luma = next(container.decode(video=0)).to_ndarray(format="gray")
    assert luma[:170].max() < 30 < luma[180:].max()
