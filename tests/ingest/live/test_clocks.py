"""Which clock dates a live source, and what happens when that clock is wrong or steps."""

import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from tests.ingest.live.receiver_harness import ReceiverHarness
from tests.stream_servers import wait_until
from vcdstream.model.records import Span
from vcdstream_daemon.ingest.live import receiver

TOKYO = ZoneInfo("Asia/Tokyo")


def serve_live_playlist(server, ts_file, date):
    """List one segment of 4 s, which begins at the datetime `date`."""
    server.responses["/0.ts"] = ts_file.get_bytes(0, 4)
    rows = ["#EXTM3U", "#EXT-X-TARGETDURATION:4", f"#EXT-X-PROGRAM-DATE-TIME:{date.isoformat()}"]
    server.responses["/live.m3u8"] = "\n".join([*rows, "#EXTINF:4,", "0.ts"]).encode()
    return f"{server.url}/live.m3u8"


@pytest.mark.parametrize(
    ("offset", "zone", "options", "expected_offset", "expected_notice"),
    [
        (-120, UTC, {}, -120, None),
        (-120, UTC, {"delay": 100}, -220, None),
        (-120, UTC, {"clock": "machine", "delay": 300}, -300, None),
        (-3600, UTC, {}, 0, "behind"),
        (3610, UTC, {}, 0, "ahead of"),
        (3600, UTC, {"clock": "stream"}, 3600, None),
        (-120, None, {"timezone": "asia/tokyo"}, -120, None),
        (9 * 3600 - 120, UTC, {"timezone": "Asia/Tokyo"}, -120, None),
        (-120, UTC, {"timezone": "Asia/Tokyo"}, -120, None),
    ],
)
def test_choice_of_clock(server, ts_file, offset, zone, options, expected_offset, expected_notice):
    now = time.time()
    date = datetime.fromtimestamp(now + offset, zone or TOKYO).replace(tzinfo=zone)
    with ReceiverHarness(serve_live_playlist(server, ts_file, date), **options) as harness:
        clock = harness.wait_for_media(1).run.clock
        harness.wait_until(lambda: clock.is_ready(time.monotonic()))
    assert clock.get_timestamp(0) - now == pytest.approx(expected_offset, abs=45)
    notice = harness.receiver.get_clock_notice()
    assert expected_notice in notice if expected_notice else notice is None


@pytest.mark.parametrize("step_seconds", [-3600, 3600])
def test_step_of_the_machine_clock_is_followed_and_recorded(
    server, ts_file, monkeypatch, step_seconds
):
    offset = time.time() - time.monotonic()

    def send_with_step(send):
        send(ts_file.get_bytes(0, 8))
        ts_file.send_paced(send, 8, 9)
        wait_until(lambda: harness.receiver.position > 7)
        monkeypatch.setattr(receiver, "_measure_machine_offset", lambda: offset + step_seconds)
        ts_file.send_paced(send, 9, 11)

    harness = ReceiverHarness(server.serve_in_sequence("/live", send_with_step))
    with harness:
        [received] = harness.wait_for_ended_runs()
    spans = received.run.clock.get_clock_spans(Span(0, 10.9))
    assert spans[-1].end - spans[0].start == pytest.approx(step_seconds, abs=60)
    assert sum(span.seconds for span in spans) < 12
    assert spans[-1].seconds > 0.1
    assert [round(step.seconds) for step in harness.receiver.clock_steps] == [step_seconds]
    assert "clock stepped" in harness.receiver.get_clock_notice()
