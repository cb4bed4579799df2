import io
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest

import vcdstream
from tests.footage import make_clip_file, make_feed_file
from vcdstream.media.synthetic import generate_clip
from vcdstream_daemon import open_library
from vcdstream_daemon.runtime.private_redis import PrivateRedisServer


@pytest.fixture(scope="module")
def library():
    library = vcdstream.Library()
    library.add(make_clip_file(1, 4).read_bytes(), "advert")
    return library


def test_documented_examples_run(tmp_path, monkeypatch):
    page = Path(__file__).parents[1].joinpath("docs/python.md").read_text()
    shutil.copyfile(make_clip_file(1, 4), tmp_path / "advert.mp4")
    shutil.copyfile(make_feed_file(1, generate_clip(1, 4), 1), tmp_path / "upload.mp4")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})


def test_each_kind_of_unreadable_content_has_its_own_reason(library):
    image = np.random.default_rng(1).integers(0, 255, (90, 160, 3), np.uint8)
    suffixes = (".png", ".jpg", ".webp", ".bmp", ".tiff")
    cases = {
        "it is a picture": [cv2.imencode(suffix, image)[1].tobytes() for suffix in suffixes],
        "it is a text file": [("café\n" * 99).encode(e) for e in ("utf-8", "utf-16", "cp1252")],
        "the file is cut off": [
            make_clip_file(1, 4).read_bytes()[:9000],
            make_clip_file(1, 4, ".mkv").read_bytes()[:100],
        ],
        "the file is empty": [b""],
    }
    for expected, contents in cases.items():
        for content in contents:
            verdict = vcdstream.check_file(content, library)
            assert (verdict.outcome, verdict.reason[: len(expected)]) == ("failed", expected)


@pytest.mark.parametrize("suffix", [".mkv", ".flv"])
def test_file_that_is_shorter_than_its_header_declares_is_not_clean(library, suffix):
    content = make_clip_file(2, 2, suffix).read_bytes()
    assert vcdstream.check_file(content, library).outcome == "clean"
    verdict = vcdstream.check_file(content[: len(content) // 2], library)
    assert (verdict.outcome, verdict.reason) == ("failed", "the file is cut off")


def test_errors_are_raised_at_the_call_and_leave_no_temporary_file(library, tmp_path, monkeypatch):
    clip = make_clip_file(1, 4).read_bytes()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for search in (vcdstream.scan, vcdstream.check_file):
        with pytest.raises(vcdstream.MediaError, match="no such file"):
            search(tmp_path / "missing.mp4", library)
        with pytest.raises(vcdstream.LibraryError, match="library is empty"):
            search(clip, vcdstream.Library())
        with pytest.raises(TypeError, match="binary file object"):
            search(io.StringIO("text"), library)
    with pytest.raises(vcdstream.MediaError, match=r"^<bytes>: it is a text file"):
        vcdstream.scan(b"text", library)
    with pytest.raises(vcdstream.LibraryError, match="give it an id"):
        library.add(clip)
    vcdstream.scan(clip, library)  # Never iterated.
    assert not list(tmp_path.iterdir())


def test_damaged_or_missing_library_file_raises_library_error(library, tmp_path):
    library.save(buffer := io.BytesIO())
    damaged = bytearray(buffer.getvalue())
    damaged[200] ^= 1
    for file in (bytes(damaged), buffer.getvalue()[:-100], tmp_path / "missing"):
        with pytest.raises(vcdstream.LibraryError):
            vcdstream.Library.load(file)
    with pytest.raises(vcdstream.LibraryError, match="cannot save"):
        library.save(tmp_path / "missing" / "library")


def test_missing_or_unreachable_store_raises_at_the_call(tmp_path):
    with pytest.raises(vcdstream.VcdstreamError, match="no store"):
        open_library(data_dir=tmp_path / "missing")
    server = PrivateRedisServer(tmp_path / "redis")
    server.attach_user()
    try:
        server.wait_until_ready()
        library = open_library(data_dir=tmp_path, redis_url=server.url, create=True)
    finally:
        server.detach_user()
    with library, pytest.raises(vcdstream.VcdstreamError, match="Redis"):
        vcdstream.scan(make_clip_file(1, 4), library)
    with pytest.raises(vcdstream.VcdstreamError, match="Redis"):
        open_library(data_dir=tmp_path, redis_url=server.url)


def test_importing_the_scanner_keeps_the_host_thread_counts():
    program = """
import cv2, threadpoolctl
cv2.setNumThreads(3)
threadpoolctl.threadpool_limits(3)
expected = threadpoolctl.threadpool_info()
import vcdstream.fingerprint, vcdstream.scanner
assert cv2.getNumThreads() == 3
assert all(pool in threadpoolctl.threadpool_info() for pool in expected)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_command_line_reads_stdin_and_sets_the_exit_status(cli, store):
    def run_with_stdin(path, *arguments):
        with path.open("rb") as file:
            process = cli.start(*arguments, "--redis-url", store.url, stdin=file)
            output, errors = process.communicate()
        return process.returncode, list(map(json.loads, output.splitlines())), errors

    assert run_with_stdin(make_clip_file(1, 4), "add", "-", "--id", "advert", "--json")[0] == 0
    feed = make_feed_file(1, generate_clip(1, 4), 1)
    status, [airing, verdict], _ = run_with_stdin(
        feed, "scan", "-", "--json", "--verdicts", "--fail-on-match"
    )
    assert (status, airing["source"], verdict["path"]) == (3, "<stdin>", "<stdin>")
    assert verdict["matches"][0]["airing_ids"] == [airing["id"]]
