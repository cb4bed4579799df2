"""The peculiarities of HTTP, UDP, RTP and SRT senders."""

import random
import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from tests.ingest.live.receiver_harness import ReceiverHarness
from tests.ingest.live.test_protocols import count_video_packets, needs_srt, start_sender
from tests.stream_servers import find_free_port, run_ffmpeg, wait_until
from vcdstream.media.streams.byte_reader import ByteReader
from vcdstream.media.streams.ffmpeg_client import RtpReader
from vcdstream.media.streams.srt import convert_latency

TS_PACKET_BYTES = 188


@contextmanager
def serve_raw_responses(*responses):
    """Answer one connection with each of `responses`. Yield the URL and the list of requests."""
    requests = []

    def serve():
        with suppress(OSError):
            for response in responses:
                with listener.accept()[0] as connection:
                    requests.append(connection.recv(4096).decode())
                    connection.sendall(response(requests[-1]) if callable(response) else response)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", requests


def build_response(body, length, status="200 OK"):
    return f"HTTP/1.0 {status}\r\nContent-Length: {length}\r\n\r\n".encode() + body


def test_icy_status_line_is_accepted(ts_file):
    with serve_raw_responses(b"ICY 200 OK\r\nicy-name:Radio\r\n\r\n" + ts_file.data) as (url, _):
        assert count_video_packets(f"{url}/;") == 300


@pytest.mark.parametrize("is_length_reached", [False, True])
def test_live_stream_with_content_length_is_reconnected(ts_file, is_length_reached):
    size = len(ts_file.data) // 3 // TS_PACKET_BYTES * TS_PACKET_BYTES
    bodies = [ts_file.data[start : start + size] for start in (0, size)]
    responses = [build_response(body, size if is_length_reached else 2**31 - 1) for body in bodies]
    with serve_raw_responses(*responses) as (url, _), ReceiverHarness(f"{url}/live") as harness:
        assert all(run.get_duration() > 1 for run in harness.wait_for_ended_runs(2))


def test_continuous_stream_uses_the_proxy_of_the_environment(ts_file, server, monkeypatch):
    with serve_raw_responses(build_response(ts_file.data, len(ts_file.data))) as (url, requests):
        monkeypatch.setenv("HTTP_PROXY", url)
        for name in ("http_proxy", "no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert count_video_packets(f"{server.url}/radio") == 300
    assert requests[0].startswith(f"GET {server.url}/radio ")
    assert not server.requests


def test_mp4_with_its_index_at_the_end_is_read_by_ranges(ts_file, tmp_path, monkeypatch):
    monkeypatch.setattr("vcdstream.media.streams.http_body._MAX_SKIPPED_BYTES", 1000)
    run_ffmpeg("-i", ts_file.path, "-c", "copy", tmp_path / "film.mp4")
    data = (tmp_path / "film.mp4").read_bytes()

    def respond(request):
        body = data[int(request.partition("bytes=")[2].partition("-")[0]) :]
        return build_response(body, len(body), "206 Partial Content")

    with serve_raw_responses(*[respond] * 20) as (url, _):
        assert count_video_packets(f"{url}/film.mp4") == 300


@pytest.mark.parametrize(("scheme", "muxer"), [("udp", "mpegts"), ("rtp", "rtp_mpegts")])
def test_port_is_free_for_a_reconnection_while_old_packets_are_queued(
    ts_file, caplog, scheme, muxer
):
    url = f"{scheme}://127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}"
    with start_sender(ts_file, "-f", muxer, url), ReceiverHarness(url) as harness:
        receiver = harness.receiver
        wait_until(lambda: receiver.is_receiving)
        receiver.request_reconnect("requested")
        wait_until(lambda: receiver.connection_count == 2)
    assert "in use" not in caplog.text


class ChunkReader(ByteReader):
    def __init__(self, chunks):
        super().__init__()
        self._chunks = iter(chunks)

    def _receive_bytes(self):
        return next(self._chunks, None)


@pytest.mark.parametrize("seed", range(5))
def test_rtp_datagrams_are_reordered_across_loss_duplicates_and_wraparound(seed):
    rng = random.Random(seed)
    payloads = [
        b"".join(b"G" + rng.randbytes(187) for _ in range(rng.randint(1, 7))) for _ in range(200)
    ]
    indices = [0, *(index for index in range(1, 200) if rng.random() > 0.03)]
    order = [
        0,
        *sorted([*indices[1:], *rng.sample(indices, 5)], key=lambda i: i + rng.uniform(0, 6)),
    ]
    extension = b"\xbe\xde\0\1" + bytes(4)
    datagrams = (
        b"\x90\x21" + ((65500 + index) % 65536).to_bytes(2) + bytes(8) + extension + payloads[index]
        for index in order
    )
    reader = RtpReader(ChunkReader(datagrams))
    assert reader.peek(1 << 20) == b"".join(payloads[index] for index in indices)


@pytest.mark.parametrize(("value", "expected"), [(2000, 2000), (120, 120), (200_000, 200), (0, 0)])
def test_srt_latency_is_read_in_the_only_plausible_unit(value, expected):
    assert convert_latency("latency", value) == expected


@needs_srt
def test_srt_listener_takes_ffmpeg_options_and_names_why_it_rejects_a_caller(ts_file):
    url = f"srt://127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}?pkt_size=1316&transtype=live"
    options = "mode=listener&rcvlatency=120000&timeout=5000000&tlpktdrop=1"
    with ReceiverHarness(f"{url}&{options}&streamid=tv&passphrase=open-sesame") as harness:
        for query, cause in (
            ("streamid=radio&passphrase=open-sesame", "streamid differs"),
            ("streamid=tv&passphrase=a-wrong-one", "passphrase"),
        ):
            while cause not in (harness.receiver.down_cause or ""):
                with start_sender(ts_file, "-f", "mpegts", f"{url}&{query}") as sender:
                    sender.wait(30)
                harness.wait_for_down_cause()
                assert not harness.runs
        with start_sender(ts_file, "-f", "mpegts", f"{url}&streamid=tv&passphrase=open-sesame"):
            harness.wait_for_media(1)
