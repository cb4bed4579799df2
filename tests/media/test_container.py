import os
import socket
import struct
from pathlib import Path

import av
import pytest

from vcdstream.media import synthetic
from vcdstream.media.container import MAX_STREAMS, open_media
from vcdstream.media.streams.packet_source import open_packet_source
from vcdstream.util.errors import MediaError

FOOTAGE_DIRECTORY = os.environ.get("VCDSTREAM_FOOTAGE")
FORMAT_PATHS = sorted(Path(FOOTAGE_DIRECTORY, "formats").iterdir()) if FOOTAGE_DIRECTORY else []


@pytest.fixture(scope="module")
def clip_path(tmp_path_factory):
    return synthetic.write_clip(
        synthetic.generate_clip(1, 2, (160, 90)), tmp_path_factory.mktemp("film") / "film.mp4"
    )


def remux_video(clip_path, path, stream_count=1, **options):
    with av.open(str(clip_path)) as source, av.open(str(path), "w", options=options) as target:
        streams = [
            target.add_stream_from_template(source.streams.video[0]) for _ in range(stream_count)
        ]
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = streams[0]
                target.mux(packet)
    return path


def get_open_error(location):
    with pytest.raises(MediaError) as caught:
        open_media(location)
    error = caught.value
    assert error.location == str(location)
    assert str(error) == f"{location}: {error.reason}"
    assert "\n" not in error.reason
    return error.reason


@pytest.mark.parametrize(
    "path", [p for p in FORMAT_PATHS if p.suffix != ".tsv"], ids=lambda p: p.name
)
def test_every_real_format_opens(path):
    with open_media(path) as media_input:
        assert (media_input.video is None) == path.name.startswith(("audio-only", "cover-art"))
        assert next(media_input.demux_packets()).size
        assert not media_input.is_truncated


@pytest.mark.parametrize(
    "name", ["-i.mp4", "pipe:0", "concat:a|b", "a%03d.mp4", "a?b#c", "é \udcff"]
)
def test_special_characters_in_file_name_are_literal(clip_path, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path(name).write_bytes(clip_path.read_bytes())
    with open_media(name) as media_input:
        assert media_input.video and media_input.audio


def test_each_invalid_path_has_specific_reason(clip_path, tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "notes.txt").write_text("Not a film.\n" * 500)
    (tmp_path / "cut.mp4").write_bytes(clip_path.read_bytes()[:4000])
    os.mkfifo(tmp_path / "pipe.ts")
    assert get_open_error(tmp_path) == "it is a directory, not a file"
    assert get_open_error(tmp_path / "missing.mp4") == "no such file or directory"
    assert get_open_error(tmp_path / "empty.mp4") == "the file is empty"
    assert get_open_error(tmp_path / "pipe.ts") == "it is not a regular file"
    assert "not video or sound" in get_open_error(tmp_path / "notes.txt")
    assert "cut off" in get_open_error(tmp_path / "cut.mp4")
    with (
        pytest.raises(MediaError, match="not supported"),
        open_packet_source("gopher://nowhere/film") as packets,
    ):
        next(packets)


def test_truncation_after_index_is_detected(clip_path, tmp_path):
    path = remux_video(clip_path, tmp_path / "web.mp4", movflags="faststart")
    path.write_bytes(path.read_bytes()[:-2000])
    with open_media(path) as media_input:
        assert media_input.is_truncated


@pytest.mark.parametrize("suffix", [".mp4", ".m3u8", ".ffconcat", ".sdp"])
def test_file_cannot_reference_other_files_or_urls(clip_path, tmp_path, suffix):
    (tmp_path / "film.mp4").write_bytes(clip_path.read_bytes())
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        playlist_template = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
        for text in (
            "ffconcat version 1.0\nfile film.mp4\n",
            playlist_template.format("film.mp4"),
            playlist_template.format(f"http://127.0.0.1:{port}/film.ts"),
            f"v=0\nc=IN IP4 127.0.0.1\nm=video {port} RTP/AVP 33\n",
        ):
            (tmp_path / f"dropped{suffix}").write_text(text)
            assert "not video or sound" in get_open_error(tmp_path / f"dropped{suffix}")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_frame_size_and_stream_count_are_limited(clip_path, tmp_path):
    (tmp_path / "huge.y4m").write_bytes(b"YUV4MPEG2 W12000 H9000 F25:1 C420\nFRAME\n" + bytes(99))
    assert "larger than 8192x4320" in get_open_error(tmp_path / "huge.y4m")
    assert f"{MAX_STREAMS} streams" in get_open_error(
        remux_video(clip_path, tmp_path / "many.mkv", MAX_STREAMS + 1)
    )


def test_all_mono_tracks_of_master_are_selected(tmp_path):
    with av.open(str(tmp_path / "master.mov"), "w") as container:
        for stream in [container.add_stream("pcm_s16le", 48000, layout="mono") for _ in range(3)]:
            packet = av.Packet(struct.pack("<4800h", *range(4800)))
            packet.stream, packet.pts, packet.dts = stream, 0, 0
            container.mux(packet)
    with open_media(tmp_path / "master.mov") as media_input:
        assert len(media_input.audio) == 3
    with open_media(tmp_path / "master.mov", track="2") as media_input:
        assert [stream.index for stream in media_input.audio] == [1]
