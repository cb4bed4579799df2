"""`PacketReceiver` against faulty servers and streams."""

import gc
import random
import socket
import time

import psutil
import pytest

from tests.ingest.live.receiver_harness import ReceiverHarness
from tests.stream_servers import ScriptedHttpServer, find_free_port, run_ffmpeg
from vcdstream_daemon.ingest.live import receiver


def test_receiver_connects_to_a_server_that_starts_later(ts_file):
    port = find_free_port()
    with ReceiverHarness(f"http://127.0.0.1:{port}/live") as harness:
        assert harness.wait_for_down_cause() == "connection refused"
        with ScriptedHttpServer(port) as server:
            server.serve_in_sequence("/live", lambda send: send(ts_file.data))
            assert harness.wait_for_ended_runs()[0].get_duration() > 11


@pytest.mark.parametrize(
    "url", ["http://{}/live", "http://{}/live.m3u8", "rtsp://{}/live", "rtmp://{}/app/live"]
)
def test_unresponsive_server_times_out(url):
    with socket.create_server(("127.0.0.1", 0)) as silent_socket:
        address = f"127.0.0.1:{silent_socket.getsockname()[1]}"
        with ReceiverHarness(url.format(address), timeout_seconds=0.3) as harness:
            assert harness.wait_for_down_cause() == "no data came in time"


def test_stalled_stream_times_out_and_reconnects(ts_file, server):
    def send_and_stall(send):
        send(ts_file.get_bytes(0, 6))
        server.closing.wait()

    url = server.serve_in_sequence("/live", send_and_stall, lambda send: send(ts_file.get_bytes(6)))
    with ReceiverHarness(url, timeout_seconds=1.5) as harness:
        first, second = harness.wait_for_ended_runs(2)
    assert first.run.end_cause == "no data came in time"
    assert min(first.get_duration(), second.get_duration()) > 4
    assert (
        second.times["video"][0] > first.times["video"][-1] + 1
    )  # The outage advances the position.


def test_reconnections_leak_no_file_descriptors(ts_file, server, monkeypatch):
    monkeypatch.setattr(receiver, "MIN_RECONNECT_DELAY_SECONDS", 0)
    server.serve_in_sequence("/live", *[lambda send: send(ts_file.get_bytes(0, 1))] * 200)
    gc.freeze()
    try:
        initial_fd_count = psutil.Process().num_fds()
        with ReceiverHarness(f"{server.url}/live") as harness:
            runs = harness.wait_for_ended_runs(200)
    finally:
        gc.unfreeze()
    assert psutil.Process().num_fds() <= initial_fd_count + 4
    starts = [min(received.times["video"]) for received in runs]
    assert starts == sorted(starts)


@pytest.mark.parametrize(
    "offset", [2**33 / 90_000 - 5, 5000, -1], ids=["wrap", "forward", "backward"]
)
def test_timestamp_wrap_or_jump_keeps_one_run(ts_file, server, tmp_path, offset):
    run_ffmpeg("-i", ts_file.path, "-c", "copy", "-output_ts_offset", offset, tmp_path / "moved.ts")
    url = server.serve_in_sequence(
        "/live", lambda send: send(ts_file.data + (tmp_path / "moved.ts").read_bytes())
    )
    with ReceiverHarness(url) as harness:
        [received] = harness.wait_for_ended_runs()
    assert received.get_duration() == pytest.approx(24, abs=0.5)
    assert received.get_duration("audio") == pytest.approx(24, abs=0.5)


def test_signal_loss_ends_the_run_but_not_the_connection(ts_file, server):
    url = server.serve_in_sequence(
        "/live", lambda send: send(ts_file.get_bytes(0, 4) + ts_file.get_bytes(8))
    )
    with ReceiverHarness(url) as harness:
        first, second = harness.wait_for_ended_runs(2)
    assert first.run.end_cause == receiver.CAUSE_SIGNAL_LOST
    assert second.times["video"][-1] == pytest.approx(12, abs=0.5)
    assert harness.receiver.connection_count == 1


def test_pid_change_keeps_one_run(ts_file, server, tmp_path):
    options = ("-c", "copy", "-mpegts_start_pid", 900, "-tables_version", 1)
    run_ffmpeg("-i", ts_file.path, *options, tmp_path / "moved.ts")
    url = server.serve_in_sequence(
        "/live", lambda send: send(ts_file.data + (tmp_path / "moved.ts").read_bytes())
    )
    with ReceiverHarness(url) as harness:
        [received] = harness.wait_for_ended_runs()
    assert len(received.times["video"]) == 600
    assert received.get_duration("audio") == pytest.approx(24, abs=0.5)


def test_corrupt_packets_do_not_end_the_connection(ts_file, server):
    data, rng = bytearray(ts_file.data), random.Random(1)
    for _ in range(300):
        data[rng.randrange(len(ts_file.get_bytes(0, 1)), len(data))] = rng.randrange(256)
    with ReceiverHarness(server.serve_in_sequence("/live", lambda send: send(data))) as harness:
        harness.wait_until(lambda: "503" in (harness.receiver.down_cause or ""))
    assert harness.receiver.connection_count == 1
    assert sum(received.get_duration() for received in harness.runs) > 11


def test_static_http_file_is_read_once(ts_file, server):
    server.responses["/film.ts"] = ts_file.data
    with ReceiverHarness(f"{server.url}/film.ts") as harness:
        harness.wait_until(lambda: "not a live stream" in (harness.receiver.down_cause or ""))
    assert [round(received.get_duration()) for received in harness.runs] == [12]


@pytest.mark.parametrize(
    ("response", "expected_cause"),
    [
        (404, "404"),
        (b"<html>Please log in</html>", "not video or sound"),
        (
            b"#EXTM3U\n#EXTINF:-1,A\nhttp://127.0.0.1/a\n#EXTINF:-1,B\nhttp://127.0.0.1/b",
            "list of channels",
        ),
        (b"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:soon,\na.ts", "playlist is damaged"),
        (b"<?xml version='1.0'?><MPD><Period", "manifest is damaged"),
    ],
)
def test_non_stream_response_gives_a_cause_without_secrets(server, response, expected_cause):
    server.responses["/live"] = response
    with ReceiverHarness(f"{server.url}/live?token=s3cret") as harness:
        assert expected_cause in harness.wait_for_down_cause()
        assert "s3cret" not in harness.wait_for_down_cause()


def test_initial_burst_is_backdated(ts_file, server):
    def send_burst(send):
        send(ts_file.get_bytes(0, 8))
        ts_file.send_paced(send, 8, 11)

    start_time = time.time()
    with ReceiverHarness(server.serve_in_sequence("/live", send_burst)) as harness:
        [received] = harness.wait_for_ended_runs()
    assert received.run.clock.get_timestamp(8) == pytest.approx(start_time, abs=2)
    assert received.run.clock.get_timestamp(8) - received.run.clock.get_timestamp(0) > 6
