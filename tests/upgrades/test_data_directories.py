"""Each release's data directory opens whole: its Redis files, evidence and look-back record."""

import json
import os
import tarfile

import av
import pytest

from tests.app.harness import DaemonProcess
from tests.footage import encode_cached
from tests.upgrades.data_directories import LATE_ADVERT
from tests.upgrades.releases import RELEASED_DIRECTORY, select_expected_fields


@pytest.mark.parametrize("path", sorted(RELEASED_DIRECTORY.glob("*.tar.xz")), ids=lambda p: p.name)
def test_log_evidence_and_lookback_record_are_usable(path, cli, data_dir):
    with tarfile.open(path) as archive:
        archive.extractall(data_dir.parent, filter="data")
    for extracted_path in data_dir.rglob("*"):
        os.utime(extracted_path)  # Otherwise the look-back record has expired.
    expected = json.loads((data_dir / "alerts.jsonl").read_text())
    [actual] = cli("alerts", "--json").records
    assert select_expected_fields(expected, actual) == expected

    with DaemonProcess(data_dir, disk_floor_gb=0) as daemon:
        route = f"/api/v1/airings/{expected['id']}"
        evidence = daemon.http_get(route).json()["evidence"]
        assert (evidence["state"], evidence["has_picture"]) == ("ready", True)
        assert evidence["end"] - evidence["start"] == pytest.approx(4, abs=0.2)
        clip_path = data_dir.parent / "clip.mp4"
        clip_path.write_bytes(daemon.http_get(f"{route}/clip").content)
        with av.open(clip_path) as clip:
            assert max(frame.time for frame in clip.decode(video=0)) >= evidence["end"]

        assert cli("add", encode_cached(LATE_ADVERT), "--id", "late").returncode == 0
        route = "/api/v1/airings?reference=late"
        [late] = daemon.wait_until(lambda: daemon.http_get(route).json()["items"])
    assert (late["source"], late["found_by"], late["extent"]) == ("five", "lookback", "full")
    assert late["source_start"] == pytest.approx(6, abs=0.5)
