from contextlib import ExitStack

import pytest

from tests.stream_servers import ScriptedHttpServer, TransportStreamFile, run_ffmpeg
from vcdstream.media import synthetic


@pytest.fixture(scope="session")
def ts_file(tmp_path_factory):
    """12 s of 160x90 video with a key frame each second, and audio at 24 kHz."""
    path = tmp_path_factory.mktemp("film") / "film.ts"
    return TransportStreamFile(
        synthetic.write_clip(synthetic.generate_clip(1, 12, (160, 90)), path)
    )


@pytest.fixture(scope="session")
def multi_variant_path(ts_file):
    """6 s of `ts_file` at heights 90, 360 and 400, in English (24 kHz) and French (32 kHz)."""
    path = ts_file.path.with_name("variants.ts")
    run_ffmpeg(
        *("-i", ts_file.path, "-t", 6, *["-map", "0:v"] * 3, *["-map", "0:a"] * 2),
        *("-s:v:1", "64x360", "-s:v:2", "64x400", "-c:v", "libx264", "-preset", "ultrafast"),
        *("-aspect", "16:9", "-g", 25, "-threads", 1),
        *("-c:a", "aac", "-ar:a:0", 24000, "-ar:a:1", 32000),
        *("-metadata:s:a:0", "language=eng", "-metadata:s:a:1", "language=fra", path),
    )
    return path


@pytest.fixture
def server():
    with ScriptedHttpServer() as http_server:
        yield http_server


@pytest.fixture
def exit_stack():
    with ExitStack() as resources:
        yield resources
