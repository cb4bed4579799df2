import os
import shutil
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import av
import pytest

from tests.footage import make_clip_file
from vcdstream.util.errors import MediaError
from vcdstream_daemon.ingest.directories.start_time import find_start_time, parse_time_in_name

BERLIN = ZoneInfo("Europe/Berlin")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ch5-2027-03-01-180000.ts", "17:00:00"),
        ("ch5_20270301_180312.ts", "17:03:12"),
        ("20270301180312.mp4", "17:03:12"),
        ("2027-03-01 18.03.12.mov", "17:03:12"),
        ("2027-03-01_18-03-12-500123.ts", "17:03:12"),
        ("2027-03-01T18:03:12.4Z.ts", "18:03:12.4"),
        ("20270301T180312+0200.ts", "16:03:12"),
        ("20270301T120312-0500.ts", "17:03:12"),
        ("20270301-180312-0100.ts", "17:03:12"),
        ("20270301_1803_ZDF.ts", "17:03:00"),
        ("2027-03-01_18h03m12s.ts", "17:03:12"),
        ("2027-03-01/18-03-12.ts", "17:03:12"),
        ("2027/03/01/1800.ts", "17:00:00"),
        ("2027-02-28/2027-03-01 0500 UTC.ts", "05:00:00"),
        ("cam-1803924192.ts", "18:03:12"),
        ("cam-1803924192250.ts", "18:03:12.25"),
    ],
)
def test_parse_time_in_name_accepts_recorder_formats(name, expected):
    assert parse_time_in_name(name, BERLIN) == datetime.fromisoformat(f"2027-03-01T{expected}Z")


@pytest.mark.parametrize(
    "name", ["a.ts", "2027-03-01.ts", "01-03-2027 1800.ts", "20271345_1800.ts"]
)
def test_parse_time_in_name_rejects_incomplete_or_invalid_times(name):
    assert parse_time_in_name(name, BERLIN) is None


@pytest.mark.parametrize("hour", [0, 1])
def test_ambiguous_local_time_is_resolved_by_mtime(tmp_path, hour):
    path = shutil.copyfile(make_clip_file(1), tmp_path / "2027-10-31-023000.mp4")
    expected = datetime(2027, 10, 31, hour, 30, tzinfo=UTC)
    os.utime(path, (0, expected.timestamp() + 6))
    assert find_start_time(path, tmp_path, BERLIN) == expected
    os.utime(path, (0, expected.timestamp() + 86_400))
    with pytest.raises(MediaError, match="clocks of Europe/Berlin changed"):
        find_start_time(path, tmp_path, BERLIN)


def test_creation_time_tag_is_used_when_the_name_has_no_time(tmp_path):
    with av.open(make_clip_file(1)) as source, av.open(tmp_path / "tagged.mp4", "w") as tagged:
        tagged.metadata["creation_time"] = "2027-03-01T18:03:12Z"
        stream = tagged.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                tagged.mux(packet)
    start_time = find_start_time(tmp_path / "tagged.mp4", tmp_path, BERLIN)
    assert start_time == datetime(2027, 3, 1, 18, 3, 12, tzinfo=UTC)
    with pytest.raises(MediaError, match="start time is unknown"):
        find_start_time(shutil.copyfile(make_clip_file(1), tmp_path / "bare.mp4"), tmp_path, BERLIN)


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Berlin"])
def test_name_in_utc_is_refused_in_another_zone(tmp_path, zone):
    path = shutil.copyfile(make_clip_file(1), tmp_path / "20270301-180000.mp4")
    start = datetime(2027, 3, 1, 18, tzinfo=UTC)
    os.utime(path, (0, start.timestamp() + 7))
    with pytest.raises(MediaError, match=f"read in {zone}, but .* in UTC: set recorder_timezone"):
        find_start_time(path, tmp_path, ZoneInfo(zone))
    assert find_start_time(path, tmp_path, ZoneInfo("UTC")) == start
    path = path.rename(tmp_path / "20270301T180000+0000.mp4")
    assert find_start_time(path, tmp_path, ZoneInfo(zone)) == start


def test_name_later_than_the_modification_time_is_refused_but_a_later_copy_is_not(tmp_path):
    path = shutil.copyfile(make_clip_file(1), tmp_path / "20270301-180000.mp4")
    start = datetime(2027, 3, 1, 18, tzinfo=BERLIN)
    os.utime(path, (0, start.timestamp() - 2 * 3600))
    with pytest.raises(MediaError, match="2 h 0 min later than its modification time"):
        find_start_time(path, tmp_path, BERLIN)
    for modified_at in (start.timestamp() + 5000, 0):
        os.utime(path, (0, modified_at))
        assert find_start_time(path, tmp_path, BERLIN) == start
