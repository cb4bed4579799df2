"""Tests each protocol against FFmpeg, MediaMTX and nginx."""

import os
import socket
import ssl
import subprocess
import sys
import time
from ctypes.util import find_library
from itertools import islice
from types import SimpleNamespace

import pytest
import trustme

import vcdstream
from tests.ingest.live.receiver_harness import ReceiverHarness
from tests.stream_servers import (
    ScriptedHttpServer,
    build_ffmpeg_command,
    find_free_port,
    is_port_listening,
    require_program,
    run_ffmpeg,
    run_in_background,
    wait_until,
)
from vcdstream.media.streams import http_client
from vcdstream.media.streams.packet_source import open_packet_source
from vcdstream.util.errors import MediaError

needs_srt = pytest.mark.skipif(
    not any(map(find_library, ("srt", "srt-gnutls", "srt-openssl"))), reason="no libsrt"
)


def start_sender(ts_file, *output, speed=4):
    return run_in_background(
        build_ffmpeg_command(
            "-readrate", speed, "-stream_loop", -1, "-i", ts_file.path, "-c", "copy", *output
        )
    )


def count_video_packets(url):
    with open_packet_source(url) as packets:
        return sum(packet.medium == "video" for packet in packets)


def assert_video_and_audio(harness):
    received = harness.wait_for_media(2)
    harness.wait_until(lambda: received.frame_counts[90] > 20 and received.frame_counts[24000] > 40)
    return received


@pytest.fixture(scope="module")
def mediamtx(ts_file, tmp_path_factory):
    ports = SimpleNamespace(rtsp=find_free_port(), rtmp=find_free_port(), hls=find_free_port())
    ports.srt = find_free_port(socket.SOCK_DGRAM)
    config = tmp_path_factory.mktemp("mediamtx") / "mediamtx.yml"
    config.write_text(f"""
logLevel: error
rtspTransports: [tcp]
rtspAddress: 127.0.0.1:{ports.rtsp}
rtmpAddress: 127.0.0.1:{ports.rtmp}
hlsAddress: 127.0.0.1:{ports.hls}
srtAddress: 127.0.0.1:{ports.srt}
hlsAlwaysRemux: yes
hlsVariant: fmp4
webrtc: no
authInternalUsers:
  - {{user: any, permissions: [{{action: publish}}]}}
  - {{user: ann, pass: hunter2, permissions: [{{action: read}}]}}
paths:
  live: {{srtReadPassphrase: open-sesame-now}}
""")
    with run_in_background([require_program("mediamtx"), config], cwd=config.parent):
        wait_until(lambda: is_port_listening(ports.rtmp))
        with start_sender(ts_file, "-f", "flv", f"rtmp://127.0.0.1:{ports.rtmp}/live", speed=1):
            yield ports


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://ann:hunter2@127.0.0.1:{0.rtsp}/live",
        "rtmp://127.0.0.1:{0.rtmp}/live?user=ann&pass=hunter2",
        "http://ann:hunter2@127.0.0.1:{0.hls}/live/index.m3u8",
        pytest.param(
            "srt://127.0.0.1:{0.srt}?streamid=read:live:ann:hunter2&passphrase=open-sesame-now",
            marks=needs_srt,
        ),
    ],
    ids=["rtsp", "rtmp", "hls", "srt"],
)
def test_mediamtx_with_password(mediamtx, url):
    with ReceiverHarness(url.format(mediamtx)) as harness:
        received = assert_video_and_audio(harness)
    assert received.run.clock.is_dated == url.startswith("http")
    assert abs(received.run.clock.get_timestamp(received.times["video"][-1]) - time.time()) < 30


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("rtsp://ann:wrong-one@127.0.0.1:{0.rtsp}/live", "401"),
        pytest.param(
            "srt://127.0.0.1:{0.srt}?streamid=read:live:ann:hunter2&passphrase=a-wrong-one",
            "connecting failed",
            marks=needs_srt,
        ),
    ],
    ids=["rtsp", "srt"],
)
def test_wrong_password_is_reported_and_redacted(mediamtx, url, cause, caplog):
    with ReceiverHarness(url.format(mediamtx)) as harness:
        assert cause in harness.wait_for_down_cause()
    assert "is down" in caplog.text
    assert "wrong-one" not in caplog.text + harness.receiver.down_cause


@pytest.mark.parametrize(
    ("muxer", "send_url", "receive_url"),
    [
        ("mpegts", "udp://127.0.0.1:{}?pkt_size=1316", "udp://127.0.0.1:{}"),
        ("rtp_mpegts", "rtp://127.0.0.1:{}", "rtp://127.0.0.1:{}"),
    ],
    ids=["udp", "rtp"],
)
def test_udp_and_rtp(ts_file, muxer, send_url, receive_url):
    port = find_free_port(socket.SOCK_DGRAM)
    with (
        start_sender(ts_file, "-f", muxer, send_url.format(port)),
        ReceiverHarness(receive_url.format(port)) as harness,
    ):
        assert_video_and_audio(harness)


@needs_srt
def test_srt_listener(ts_file):
    port = find_free_port(socket.SOCK_DGRAM)
    url = f"srt://127.0.0.1:{port}?passphrase=open-sesame-now"
    with (
        ReceiverHarness(f"{url}&mode=listener") as harness,
        start_sender(ts_file, "-f", "mpegts", url),
    ):
        assert_video_and_audio(harness)


def test_multicast_in_network_namespace(ts_file):
    unshare_command = [require_program("unshare"), "--net", "--map-root-user"]
    if subprocess.run(
        [*unshare_command, require_program("ip"), "link", "set", "lo", "up"]
    ).returncode:
        pytest.skip("network namespaces are not allowed")
    script = f"""
import subprocess, pathlib
from tests.ingest.live.test_protocols import *
from tests.stream_servers import TransportStreamFile
subprocess.run("ip link set lo up multicast on".split(), check=True)
subprocess.run("ip route add 224.0.0.0/4 dev lo".split(), check=True)
ts_file = TransportStreamFile(pathlib.Path({str(ts_file.path)!r}))
url = "udp://239.1.2.3:5000?pkt_size=1316&localaddr=127.0.0.1"
with start_sender(ts_file, "-f", "mpegts", url):
    with ReceiverHarness("udp://@239.1.2.3:5000?localaddr=127.0.0.1") as harness:
        print(min(assert_video_and_audio(harness).frame_counts[90], 20), flush=True)
os._exit(0)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(
        [*unshare_command, sys.executable, "-c", script],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.stdout == "20\n", result.stderr


@pytest.fixture
def nginx(tmp_path, exit_stack):
    """Serve `tmp_path`, and log the requested paths to `access.log`."""
    port, config = find_free_port(), tmp_path / "nginx.conf"
    temp_path_kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    config.write_text(f"""
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  {" ".join(f"{kind}_temp_path {tmp_path};" for kind in temp_path_kinds)}
  log_format plain $uri; access_log access.log plain;
  server {{ listen 127.0.0.1:{port}; root {tmp_path}; }}
}}""")
    exit_stack.enter_context(
        run_in_background([require_program("nginx"), "-p", tmp_path, "-e", "errors", "-c", config])
    )
    wait_until(lambda: is_port_listening(port))
    return f"http://127.0.0.1:{port}"


@pytest.mark.parametrize(
    ("options", "height", "sample_rate", "expected_stream_ids"),
    [({}, 360, 24000, "13"), ({"variant": 400, "track": "fra"}, 400, 32000, "24")],
)
@pytest.mark.parametrize("segments", ["mpegts", "fmp4", "dash"])
def test_only_selected_variant_and_track_are_fetched(
    multi_variant_path, nginx, tmp_path, segments, options, height, sample_rate, expected_stream_ids
):
    if segments == "dash":
        name = "live.mpd"
        adaptation_sets = "id=0,streams=v id=1,streams=3 id=2,streams=4"
        output = (
            "-seg_duration",
            1,
            "-adaptation_sets",
            adaptation_sets,
            "-tag:v",
            "avc1",
            "-tag:a",
            "mp4a",
        )
        output += ("-init_seg_name", "$RepresentationID$.mp4")
        output += ("-media_seg_name", "$RepresentationID$-$Number%03d$.m4s", tmp_path / name)
    else:
        name = "live.m3u8"
        variants = " ".join(f"v:{n},agroup:a" for n in range(3))
        variants += " a:0,agroup:a,language:eng,default:yes a:1,agroup:a,language:fra"
        output = ("-hls_time", 1, "-hls_list_size", 0, "-hls_segment_type", segments)
        output += ("-hls_fmp4_init_filename", "%v.mp4", "-hls_flags", "single_file")
        output += ("-var_stream_map", variants, "-master_pl_name", name, tmp_path / "%v.m3u8")
    filters = () if segments == "mpegts" else ("-bsf:a", "aac_adtstoasc")
    run_ffmpeg(
        "-i",
        multi_variant_path,
        "-map",
        0,
        "-c",
        "copy",
        "-b:v",
        "99k",
        "-b:a",
        "64k",
        *filters,
        *output,
    )
    with ReceiverHarness(f"{nginx}/{name}", **options) as harness:
        [received] = harness.wait_for_ended_runs()
        assert received.run.end_cause == "the stream has ended"
    assert set(received.frame_counts) == {height, sample_rate}
    assert received.get_duration() == pytest.approx(5.95, abs=0.05)
    assert received.get_longest_gap() < 0.05
    assert received.get_duration("audio") == pytest.approx(6, abs=0.3)
    assert received.times["audio"][0] == pytest.approx(received.times["video"][0], abs=0.15)
    requested_paths = (tmp_path / "access.log").read_text().split()
    assert {path[1] for path in requested_paths if path != f"/{name}"} == set(expected_stream_ids)


@pytest.mark.parametrize("timeline", [0, 1])
def test_live_dash(ts_file, nginx, tmp_path, timeline):
    output = ("-tag:v", "avc1", "-tag:a", "mp4a", "-bsf:a", "aac_adtstoasc", "-seg_duration", 1)
    output += ("-use_timeline", timeline, "-window_size", 30, tmp_path / "live.mpd")
    started_at = time.time()
    with start_sender(ts_file, *output, speed=1), ReceiverHarness(f"{nginx}/live.mpd") as harness:
        received = assert_video_and_audio(harness)
    assert received.run.clock.is_dated
    assert (
        started_at - 1
        < received.run.clock.get_timestamp(received.times["video"][0])
        < time.time() - 1
    )


@pytest.mark.parametrize("address", ["/radio", "/radio.pls", "/radio.m3u"])
def test_icecast_radio(ts_file, server, tmp_path, address):
    run_ffmpeg("-i", ts_file.path, "-vn", "-c:a", "mp2", "-f", "mp2", tmp_path / "radio")
    server.serve_in_sequence("/radio", lambda send: send((tmp_path / "radio").read_bytes()))
    server.responses["/radio.pls"] = f"[playlist]\r\nFile1={server.url}/radio\r\n".encode()
    server.responses["/radio.m3u"] = f"#EXTM3U\n#EXTINF:-1,Radio\n{server.url}/radio\n".encode()
    with ReceiverHarness(server.url + address) as harness:
        [received] = harness.wait_for_ended_runs()
    assert set(received.frame_counts) == {24000}
    assert received.get_duration("audio") == pytest.approx(12, abs=0.2)


@pytest.mark.parametrize(
    ("options", "expected_formats"),
    [
        ({}, {90, 24000}),
        ({"programme": 7}, {360, 32000}),
        ({"programme": "news two"}, {360, 32000}),
        ({"track": "FRA"}, {90, 32000}),
    ],
)
def test_programme_and_track_selection(
    multi_variant_path, server, tmp_path, options, expected_formats
):
    programmes = ("-program", "program_num=5:title=One:st=0:st=3:st=4")
    programmes += ("-program", "program_num=7:title=News Two:st=1:st=4")
    run_ffmpeg("-i", multi_variant_path, "-map", 0, "-c", "copy", *programmes, tmp_path / "mux.ts")
    url = server.serve_in_sequence("/mux", lambda send: send((tmp_path / "mux.ts").read_bytes()))
    with ReceiverHarness(url, **options) as harness:
        assert set(harness.wait_for_ended_runs()[0].frame_counts) == expected_formats


def test_unknown_programme_error_lists_available_programmes(ts_file, server):
    server.responses["/mux"] = lambda send: send(ts_file.data)
    with ReceiverHarness(f"{server.url}/mux", programme="9") as harness:
        assert harness.wait_for_down_cause() == "there is no programme '9' (found: 1 Service01)"


@pytest.mark.parametrize("path", ["/live.ts", "/live.m3u8"])
def test_tls_certificate_is_verified(ts_file, tmp_path, monkeypatch, exit_stack, path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    server = ScriptedHttpServer()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    exit_stack.enter_context(server)
    exit_stack.callback(http_client._get_ssl_context.cache_clear)
    server.responses["/live.ts"] = ts_file.data
    server.responses["/live.m3u8"] = (
        b"#EXTM3U\n#EXT-X-TARGETDURATION:12\n#EXTINF:12,\nlive.ts\n#EXT-X-ENDLIST\n"
    )
    with ReceiverHarness(f"https://localhost:{server.server_port}{path}") as harness:
        assert "certificate is not trusted" in harness.wait_for_down_cause()
    with pytest.raises(MediaError, match="certificate is not trusted"):
        count_video_packets(f"https://localhost:{server.server_port}{path}")
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    http_client._get_ssl_context.cache_clear()
    with ReceiverHarness(f"https://127.0.0.1:{server.server_port}{path}") as harness:
        assert "certificate is not trusted" in harness.wait_for_down_cause()
    assert not server.requests
    with ReceiverHarness(f"https://localhost:{server.server_port}{path}") as harness:
        assert_video_and_audio(harness)
    for redirect_path in ("/old/place.m3u8", "/old/place"):
        server.responses[redirect_path] = f"https://localhost:{server.server_port}{path}"
    for address in (path, "/old/place", *["/old/place.m3u8"] * path.endswith(".m3u8")):
        assert count_video_packets(f"https://localhost:{server.server_port}{address}") == 300


def test_scan_reads_dash(ts_file, nginx, tmp_path):
    output = ("-c", "copy", "-tag:v", "avc1", "-tag:a", "mp4a", "-bsf:a", "aac_adtstoasc")
    run_ffmpeg("-i", ts_file.path, *output, "-seg_duration", 2, tmp_path / "film.mpd")
    [airing] = vcdstream.compare(ts_file.path, f"{nginx}/film.mpd")
    assert (airing.extent, airing.media) == ("full", ("video", "audio"))


@needs_srt
def test_scan_reads_srt(ts_file):
    url = f"srt://127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}?passphrase=open-sesame-now"
    with (
        start_sender(ts_file, "-f", "mpegts", f"{url}&connect_timeout=60000"),
        open_packet_source(f"{url}&mode=listener") as packets,
    ):
        assert {packet.medium for packet in islice(packets, 50)} == {"video", "audio"}
