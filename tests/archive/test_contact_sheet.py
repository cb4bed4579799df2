"""A contact sheet shows the requested source at the requested time, and marks missing frames."""

import time

import cv2
import numpy as np
import pytest

from tests.factories import NOON
from tests.web.conftest import serve  # noqa: F401
from vcdstream.archive.blocks import AUDIO_ROW_DTYPE, ArchiveBlock
from vcdstream.model.records import Span
from vcdstream_daemon.archive.contact_sheet import select_frames
from vcdstream_daemon.archive.files import ArchiveFile


def write_recording(directory, recording_id, source, seconds, get_offset, created_at=1):
    """Archive a frame at each of `seconds`, whose luma is its source time modulo 256."""
    directory.mkdir(parents=True, exist_ok=True)
    for start in seconds[::10]:
        times = range(start, start + 10)
        images = (np.full((90, 120), t % 256, np.uint8) for t in times)
        jpegs = (cv2.imencode(".jpg", image)[1].tobytes() for image in images)
        offsets = {t: get_offset(t) for t in times} if get_offset else {}
        media = list(zip(times, jpegs, strict=True)), 0, np.empty(0, AUDIO_ROW_DTYPE)
        block = ArchiveBlock(source, "", created_at, Span(start, start + 10), [], offsets, *media)
        file = ArchiveFile(recording_id, start // 600 * 600, created_at)
        with file.get_path(directory).open("ab") as stream:
            stream.write(block.to_bytes())


def list_times(directory, source, start, end, origin=NOON):
    frames = select_frames(directory, source, Span(origin + start, origin + end))
    return [frame and round(frame.unix_time - origin) for frame in frames]


def test_frames_span_files_and_recordings_and_leave_gaps_empty(tmp_path):
    write_recording(tmp_path, "a", "one", range(580, 620), lambda _: NOON)
    write_recording(tmp_path, "b", "one", range(10), lambda _: NOON + 624)
    write_recording(tmp_path, "c", "two", range(580, 640), lambda _: NOON)
    write_recording(tmp_path, "d", "upload", range(10), None)
    assert list_times(tmp_path, "one", 596, 604) == [597, 599, 601, 603]
    assert list_times(tmp_path, "one", 618, 626) == [619, None, None, 625]
    assert list_times(tmp_path, "upload", 0, 4, origin=0) == [None, None]
    assert len(list_times(tmp_path, "two", 0, 86400)) == 120


def test_frames_are_found_after_a_corrupt_block_and_a_clock_step(tmp_path):
    now = round(time.time())
    write_recording(tmp_path, "a", "one", range(30), lambda t: now - (t < 20) * 9000 - 30, now - 30)
    [path] = tmp_path.iterdir()
    path.write_bytes(b"vcdL" + path.read_bytes()[100:])
    assert list_times(tmp_path, "one", -10, -6, origin=now) == [-9, -7]


def test_command_and_route_return_the_same_sheet(cli, serve, data_dir, tmp_path):  # noqa: F811
    write_recording(data_dir / "lookback", "a", "a/b é", range(100, 200), lambda _: NOON - 150)
    output_path = tmp_path / "sheet.jpg"
    result = cli("frames", "a/b é", "2027-03-01 12:00", "--timezone", "UTC", "-o", output_path)
    assert result.returncode == 0, result.stderr
    sheet = cv2.imread(str(output_path), cv2.IMREAD_GRAYSCALE)
    first_column = [sheet[80 + 114 * row_index, 60] for row_index in range(3)]
    assert first_column == pytest.approx([121, 141, 161], abs=1)

    api = serve()
    response = api.get("frames/a%2Fb%20é", params={"time": "2027-03-01T13:00+01:00"})
    assert response.content == output_path.read_bytes()
    for query, status, cause in (
        ({"time": "2027-03-01T15:00"}, 404, "no frame of source 'a/b é'"),
        ({"time": "2027-03-01"}, 422, "no time of day"),
        ({"time": "now", "seconds": "nan"}, 422, "invalid seconds"),
    ):
        response = api.get("frames/a%2Fb%20é", params=query)
        assert response.status_code == status
        assert cause in response.json()["detail"]
