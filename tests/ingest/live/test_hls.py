"""Live HLS from a scripted server."""

from datetime import UTC, datetime

import pytest
from cryptography.hazmat.primitives import ciphers, padding

from tests.ingest.live.receiver_harness import ReceiverHarness
from tests.stream_servers import run_ffmpeg
from vcdstream.media.streams import segment_run
from vcdstream.model.records import Span

# Two seconds before daylight saving time ends in Berlin, and an hour repeats.
DST_CHANGE_TIME = datetime(2026, 10, 25, 0, 59, 58, tzinfo=UTC).timestamp()
DATE_TAG = "#EXT-X-PROGRAM-DATE-TIME:2026-10-25T02:59:58.000+02:00"
END_TAG = "#EXT-X-ENDLIST"


@pytest.fixture
def publish_playlist(server, ts_file):
    """Publish a playlist of tags and segments. Segment n is second n of the test stream."""
    program_tables = ts_file.data[: 3 * 188]
    server.responses |= {
        f"/{n}.ts": program_tables + ts_file.get_bytes(n, n + 1) for n in range(12)
    }

    def publish_playlist(*lines, first=0, path="/live.m3u8"):
        rows = ["#EXTM3U", "#EXT-X-TARGETDURATION:1", f"#EXT-X-MEDIA-SEQUENCE:{first}"]
        rows += [line if str(line).startswith("#") else f"#EXTINF:1,\n{line}.ts" for line in lines]
        server.responses[path] = "\r\n".join(rows).encode("utf-8-sig")
        return server.url + path

    return publish_playlist


def get_fetched_segments(server):
    return [path[1:-3] for path in server.get_requested_paths() if path.endswith(".ts")]


def test_reading_starts_at_live_edge_and_follows_playlist(server, publish_playlist):
    with ReceiverHarness(publish_playlist(0, 1, 2)) as harness:
        harness.wait_until(lambda: get_fetched_segments(server))
        publish_playlist(1, 2, 3, 4, END_TAG, first=1)
        [received] = harness.wait_for_ended_runs()
    assert get_fetched_segments(server) == ["2", "3", "4"]
    assert len(received.times["video"]) == 75


def test_program_date_time_sets_clock(publish_playlist):
    later_date_tag = "#EXT-X-PROGRAM-DATE-TIME:2026-10-25T02:00:30+01:00"
    with ReceiverHarness(
        publish_playlist(DATE_TAG, 0, 1, 2, later_date_tag, 3, END_TAG)
    ) as harness:
        [received] = harness.wait_for_ended_runs()
    start = min(received.times["video"])
    assert received.run.clock.get_clock_spans(Span(start, start + 4)) == [
        pytest.approx((DST_CHANGE_TIME, DST_CHANGE_TIME + 3), abs=0.03),
        pytest.approx((DST_CHANGE_TIME + 32, DST_CHANGE_TIME + 33), abs=0.03),
    ]


def test_reading_resumes_at_since(server, publish_playlist):
    with ReceiverHarness(
        publish_playlist(DATE_TAG, *range(8)), since=DST_CHANGE_TIME + 5, clock="stream"
    ) as harness:
        harness.wait_for_media(2.5)
    assert get_fetched_segments(server) == ["5", "6", "7"]


def test_discontinuity_with_new_size_and_codec_loses_no_media(
    server, publish_playlist, ts_file, tmp_path
):
    encoding_options = ("-t", 1, "-s", "320x180", "-c:v", "mpeg2video", "-c:a", "mp2", "-ar", 32000)
    run_ffmpeg(
        "-i", ts_file.path, *encoding_options, "-mpegts_start_pid", 700, tmp_path / "advert.ts"
    )
    server.responses["/advert.ts"] = (tmp_path / "advert.ts").read_bytes()
    discontinuity_tag = "#EXT-X-DISCONTINUITY"
    with ReceiverHarness(
        publish_playlist(DATE_TAG, 0, 1, discontinuity_tag, "advert", discontinuity_tag, 3, END_TAG)
    ) as harness:
        [received] = harness.wait_for_ended_runs()
    assert set(received.frame_counts) == {90, 180, 24000, 32000}
    assert received.get_duration() == pytest.approx(4, abs=0.4)
    assert received.get_longest_gap() < 0.3
    [searched] = received.run.clock.get_clock_spans(
        Span(min(received.times["video"]), max(received.times["video"]))
    )
    assert searched == pytest.approx((DST_CHANGE_TIME, DST_CHANGE_TIME + 4), abs=0.1)


def test_lost_segment_is_gap_of_its_duration(server, publish_playlist):
    del server.responses["/2.ts"]
    with ReceiverHarness(
        publish_playlist(DATE_TAG, 0, 1, 2, 3, 4, END_TAG), timeout_seconds=0.5
    ) as harness:
        first, second = harness.wait_for_ended_runs(2)
    assert first.run.end_cause == "a segment was lost: the server answered 404 Not Found"
    assert second.run.clock.get_timestamp(min(second.times["video"])) == pytest.approx(
        DST_CHANGE_TIME + 3, abs=0.03
    )


def test_expired_segments_end_run(server, publish_playlist):
    with ReceiverHarness(publish_playlist(0, 1)) as harness:
        harness.wait_until(lambda: get_fetched_segments(server))
        publish_playlist(6, 7, END_TAG, first=6)
        first, _ = harness.wait_for_ended_runs(2)
    assert first.run.end_cause == "segments expired before they could be fetched"
    assert get_fetched_segments(server) == ["1", "6", "7"]


def test_stalled_playlist_is_not_replayed(server, publish_playlist):
    with ReceiverHarness(publish_playlist(0, 1), timeout_seconds=0.3) as harness:
        assert harness.wait_for_ended_runs()[0].run.end_cause == "the playlist has stopped growing"
        request_count = len(server.requests)
        harness.wait_until(lambda: len(server.requests) > request_count + 3)
        publish_playlist(0, 1, 2, END_TAG)
        harness.wait_for_ended_runs(2)
    assert get_fetched_segments(server) == ["1", "2"]


def test_media_sequence_reset_is_detected(server, publish_playlist):
    with ReceiverHarness(publish_playlist(8, 9, first=5000)) as harness:
        harness.wait_until(lambda: get_fetched_segments(server))
        publish_playlist(0)
        harness.wait_until(lambda: get_fetched_segments(server) == ["9", "0"])
    assert harness.runs[0].run.end_cause == "the stream has restarted"


def test_aes_128_segments_are_decrypted(server, publish_playlist):
    server.responses["/key"] = key = bytes(range(16))
    for sequence in (0, 1):
        padder = padding.PKCS7(128).padder()
        mode = ciphers.modes.CBC(sequence.to_bytes(16))
        cipher = ciphers.Cipher(ciphers.algorithms.AES(key), mode).encryptor()
        padded = padder.update(server.responses[f"/{sequence}.ts"]) + padder.finalize()
        server.responses[f"/{sequence}.ts"] = cipher.update(padded)
    with ReceiverHarness(
        publish_playlist('#EXT-X-KEY:METHOD=AES-128,URI="key"', 0, 1, END_TAG)
    ) as harness:
        assert len(harness.wait_for_ended_runs()[0].times["video"]) == 50


def test_packed_audio_is_timed_by_id3_tag(server, publish_playlist, ts_file, tmp_path):
    run_ffmpeg(
        "-i",
        ts_file.path,
        "-an",
        "-t",
        3,
        "-c",
        "copy",
        "-output_ts_offset",
        5,
        "-muxdelay",
        0,
        tmp_path / "v.ts",
    )
    run_ffmpeg("-i", ts_file.path, "-vn", "-t", 2, "-c", "copy", tmp_path / "a.aac")
    frame = b"com.apple.streaming.transportStreamTimestamp\0" + (6 * 90_000).to_bytes(8)
    tag = b"ID3\4\0\0" + (len(frame) + 10).to_bytes(4) + b"PRIV" + len(frame).to_bytes(4) + bytes(2)
    server.responses["/v.ts"] = (tmp_path / "v.ts").read_bytes()
    server.responses["/a.ts"] = tag + frame + (tmp_path / "a.aac").read_bytes()
    publish_playlist("v", END_TAG, path="/v.m3u8"), publish_playlist("a", END_TAG, path="/a.m3u8")
    server.responses["/watch"] = b"""#EXTM3U
#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="a",NAME="English",URI="a.m3u8"
#EXT-X-STREAM-INF:BANDWIDTH=9000,AUDIO="a"
v.m3u8"""
    with ReceiverHarness(f"{server.url}/watch") as harness:
        [received] = harness.wait_for_ended_runs()
    assert min(received.times["video"]) < 0.2
    assert received.times["audio"][0] - min(received.times["video"]) == pytest.approx(1, abs=0.15)


def test_fragmented_mp4_is_reopened_without_gap(server, ts_file, tmp_path, monkeypatch):
    monkeypatch.setattr(segment_run, "_MAX_FRAGMENTS_PER_RUN", 3)
    output = ("-tag:v", "avc1", "-tag:a", "mp4a", "-bsf:a", "aac_adtstoasc", "-seg_duration", 1)
    run_ffmpeg("-i", ts_file.path, "-c", "copy", *output, "-hls_playlist", 1, tmp_path / "live.mpd")
    server.responses |= {f"/{path.name}": path.read_bytes() for path in tmp_path.iterdir()}
    for name in ("live.mpd", "master.m3u8"):
        with ReceiverHarness(f"{server.url}/{name}") as harness:
            [received] = harness.wait_for_ended_runs()
        assert len(received.times["video"]) == 300
        assert received.get_duration() == pytest.approx(12, abs=0.5)
        assert max(received.get_longest_gap(), received.get_longest_gap("audio")) < 0.3


def test_credentials_are_sent_only_to_source_origin(server, publish_playlist):
    other_origin = server.url.replace("127.0.0.1", "localhost")
    headers = {"Authorization": "Bearer s3cret", "Referer": "our-player"}
    with ReceiverHarness(
        publish_playlist(0, f"{other_origin}/1", END_TAG), headers=headers
    ) as harness:
        harness.wait_for_ended_runs()
    with ReceiverHarness(f"{server.url}/5.ts", headers=headers) as harness:
        harness.wait_for_ended_runs()
    sent_headers = {
        path: (request_headers["Authorization"], request_headers["Referer"])
        for path, request_headers in server.requests
    }
    assert sent_headers.pop("/1.ts") == (None, "our-player")
    assert sent_headers == dict.fromkeys(["/live.m3u8", "/0.ts", "/5.ts"], tuple(headers.values()))


def test_playlist_cannot_reference_local_file(publish_playlist, ts_file):
    with ReceiverHarness(
        publish_playlist(f"file://{ts_file.path.with_suffix('')}", END_TAG), timeout_seconds=0.3
    ) as harness:
        assert "a segment was lost" in harness.wait_for_down_cause()
    assert not harness.runs


@pytest.mark.parametrize("target", ["/tv/live.m3u8", "/5.ts"])
def test_redirect_is_followed_without_credentials(server, publish_playlist, target):
    publish_playlist("../5", END_TAG, path="/tv/live.m3u8")
    server.responses["/watch"] = server.url.replace("127.0.0.1", "localhost") + target
    with ReceiverHarness(
        f"{server.url}/watch", headers={"Authorization": "Bearer s3cret"}
    ) as harness:
        assert len(harness.wait_for_ended_runs()[0].times["video"]) == 25
    assert {
        path for path, request_headers in server.requests if request_headers["Authorization"]
    } == {"/watch"}
