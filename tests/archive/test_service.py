"""Look-back through `vcdstream run`, with a live channel."""

import json
from datetime import UTC, datetime
from unittest.mock import ANY

import pytest

from tests.app.harness import DaemonProcess, LoopingChannel, open_private_store
from tests.benchmarks.sender import serve_channels
from tests.footage import make_clip_file, make_feed_file
from vcdstream.library import Library
from vcdstream.media.synthetic import generate_clip
from vcdstream.model.records import Span
from vcdstream.reports import BroadcastCalendar, build_report, read_schedule, render_report
from vcdstream_daemon.archive.checkpoint import lock_archive


def test_late_reference_changes_not_monitored_to_aired(data_dir, tmp_path, cli):
    channel = LoopingChannel(make_feed_file(5, generate_clip(1, 8), 60, suffix=".ts", fps=10))
    with open_private_store(data_dir) as store, serve_channels({"five": channel}) as [source]:

        def get_spot_statuses():
            calendar, path = BroadcastCalendar("UTC"), tmp_path / "booked.csv"
            aired = datetime.fromtimestamp(channel.started_at + 5, UTC).strftime(
                "%Y-%m-%d %H:%M:%S"
            )
            path.write_text(f"source,reference,time\nfive,late,{aired}\nfive,absent,{aired}\n")
            schedule = read_schedule(path, calendar)
            report = build_report(store, None, calendar, schedule=schedule, tolerance=2)
            spots = json.loads(render_report(report, "json"))["spots"]
            return {
                spot["reference"]: (spot["status"], spot["note"])
                for spot in spots
                if spot["booked"]
            }

        def get_status_text():
            return store.live.get_announcements().get("look-back", {}).get("text", "")

        with DaemonProcess(data_dir, source, evidence=False, disk_floor_gb=0) as daemon:
            daemon.wait_until(lambda: channel.started_at)
            later = Span(channel.started_at + 16, channel.started_at + 17)
            daemon.wait_until(lambda: store.coverage.get_searched_spans("five", later))
            library = Library(store.shelf)
            library.add(make_clip_file(1, 8), "late")
            library.add(make_clip_file(2, 6), "absent")
            daemon.wait_until(lambda: store.coverage.get_lookback_pending() == {"late", "absent"})
            waiting = ("not monitored", "look-back has yet to search this time for the reference")
            assert get_spot_statuses() == {"late": waiting, "absent": waiting}

            daemon.wait_for_child("service look-back").kill()
            daemon.wait_until(lambda: "the last pass" in get_status_text())
            assert get_spot_statuses() == {
                "late": ("aired", "found by look-back"),
                "absent": ("not monitored", ANY),
            }
            assert not store.coverage.get_lookback_pending()
            assert "found 1 earlier airing of 2 new references" in cli("status").stdout
            [end] = daemon.wait_until(lambda: daemon.get_events("end", found_by="lookback"))
            daemon.stop_and_verify()

        assert (end["reference"], end["extent"]) == ("late", "full")
        [entry] = store.log.iter_entries(until=channel.started_at + channel.seconds)
        assert entry.time - channel.started_at == pytest.approx(5, abs=1)


def test_archive_lock_is_exclusive(tmp_path):
    with lock_archive(tmp_path) as first, lock_archive(tmp_path) as second:
        assert first
        assert second is None
    with lock_archive(tmp_path) as again:
        assert again == first
