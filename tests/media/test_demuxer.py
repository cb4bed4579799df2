import random

import pytest

from tests.footage import encode_cached
from vcdstream.media.container import open_media
from vcdstream.media.demuxer import MonotonicTimeline, read_packets
from vcdstream.media.frame_cache import DecodedFrameCache
from vcdstream.media.ring_buffer import PacketRingBuffer
from vcdstream.media.synthetic import generate_clip


@pytest.mark.parametrize("seed", range(20))
def test_timeline_removes_jumps_and_keeps_streams_synchronised(seed):
    rng = random.Random(seed)
    timeline, offset = (
        MonotonicTimeline(100.0, None, max_forward_jump_seconds=10),
        rng.uniform(0, 9e4),
    )
    for packet_index in range(1000):
        if packet_index and packet_index % 50 == 0:
            offset += rng.choice([-(2**33) / 90_000, -3, 30, 5e4])
        for stream in rng.sample([0, 1], 2):
            mapped_time = timeline.map_timestamp(stream, offset + packet_index * 0.04, 0.04)
            assert mapped_time == pytest.approx(100 + packet_index * 0.04, abs=0.001)


def test_timeline_preserves_short_gap():
    timeline = MonotonicTimeline(0.0, 50.0, max_forward_jump_seconds=10)
    assert [
        timeline.map_timestamp(0, timestamp, 0.04) for timestamp in (50, 53, None)
    ] == pytest.approx([0, 3, 3.04])


@pytest.fixture(scope="module")
def high_resolution_input():
    with open_media(
        encode_cached(generate_clip(1, 7, (1280, 720)).mute_audio(), ".ts")
    ) as media_input:
        yield media_input, list(read_packets(media_input))


def test_ring_buffer_is_bounded_and_reads_from_keyframe(high_resolution_input):
    _, packets = high_resolution_input
    large_buffer, small_buffer = PacketRingBuffer(), PacketRingBuffer(max_bytes=100_000)
    for packet in packets:
        large_buffer.add_packet(packet)
        small_buffer.add_packet(packet)
    assert 50_000 < sum(packet.raw.size for packet in small_buffer.get_packets(0, 9)) <= 100_000
    first, *_, last = large_buffer.get_packets(3, 4)
    assert first.raw.is_keyframe and first.medium == "video"
    assert 1 <= first.time <= 3 and 3.8 < last.time <= 4


def test_high_resolution_video_decodes_only_keyframes_until_frames_are_requested(
    high_resolution_input,
):
    _, packets = high_resolution_input
    frame_cache, sampled_frames = DecodedFrameCache(PacketRingBuffer()), []
    for packet in packets:
        frame_cache.add_packet(packet)
        sampled_frames += frame_cache.sample_frames()
    keyframe_times = [p.time for p in packets if p.medium == "video" and p.raw.is_keyframe]
    assert len(sampled_frames) >= 3 and {frame.time for frame in sampled_frames} <= set(
        keyframe_times
    )
    for start in (5, 0.5, 3):
        times = [frame.time for frame in frame_cache.get_frames(start, start + 1)]
        assert len(times) >= 6 and times == sorted(set(times))
        assert start <= times[0] < start + 0.2 and start + 0.8 < times[-1] <= start + 1
