from types import SimpleNamespace

import pytest

from vcdstream.media.demuxer import MediaPacket
from vcdstream_daemon.ingest.live.packet_queue import CAUSE_OVERLOADED, PacketQueue
from vcdstream_daemon.ingest.stream_clock import StreamClock


def make_packet(time, size=1000):
    return MediaPacket(time, "video", SimpleNamespace(size=size))


@pytest.mark.parametrize("limits", [{"max_seconds": 10}, {"max_bytes": 18_000}])
def test_overflow_skips_queued_packets_and_counts_their_seconds(limits):
    queue = PacketQueue(**limits)
    queue.begin_run(StreamClock())
    for second in range(100):
        assert queue.put_packet(make_packet(second), now=second)
        assert sum(len(run.packets) for run in queue.runs) <= 11
    *skipped_runs, last_run = queue.runs
    assert {run.end_cause for run in skipped_runs} == {CAUSE_OVERLOADED}
    assert last_run.end_cause is None
    assert queue.skipped_seconds == last_run.packets[0].packet.time
    assert queue.get_lag_seconds(now=100) == 100 - queue.skipped_seconds


@pytest.mark.parametrize("limits", [{"max_seconds": 10}, {"max_bytes": 20_000}])
def test_is_behind_until_the_queue_is_mostly_drained(limits):
    queue, is_behind_values = PacketQueue(**limits), []
    queue.begin_run(StreamClock())
    for second in range(5):
        queue.put_packet(make_packet(second), now=second)
    while queue.pop_packet(queue.runs[0]):
        is_behind_values.append(queue.is_behind())
    assert is_behind_values == [True, False, False, False, False]


def test_full_queue_applies_backpressure_to_a_feed_faster_than_real_time():
    queue = PacketQueue(max_seconds=10)
    queue.begin_run(StreamClock())
    assert [queue.put_packet(make_packet(n), now=n / 100) for n in range(12)] == [True] * 11 + [
        False
    ]
    assert queue.pop_packet(queue.runs[0]).packet.time == 0
    assert queue.put_packet(make_packet(11), now=0.2)
    assert not queue.skipped_seconds
