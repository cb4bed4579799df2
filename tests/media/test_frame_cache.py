from dataclasses import replace

import pytest

from vcdstream.media import synthetic
from vcdstream.media.container import open_media
from vcdstream.media.demuxer import read_packets
from vcdstream.media.frame_cache import DecodedFrameCache
from vcdstream.media.ring_buffer import PacketRingBuffer
from vcdstream.media.synthetic import generate_clip


def sample_frames(path):
    frame_cache = DecodedFrameCache(PacketRingBuffer())
    with open_media(path) as media_input:
        for packet in read_packets(media_input, decode_all_frames=True):
            frame_cache.add_packet(packet)
        return frame_cache.sample_frames(final=True)


def test_periodic_dropouts_are_not_sampled(tmp_path):
    original = generate_clip(1, 4).mute_audio()
    with_dropouts = replace(
        original, render_frame=lambda t: original.render_frame(t) * (round(t * 25) % 8 > 0)
    )
    sampled_frames = sample_frames(synthetic.write_clip(with_dropouts, tmp_path / "dropping.mp4"))
    assert [frame.is_blank for frame in sampled_frames] == [True] + [False] * 12


def test_black_video_is_sampled(tmp_path):
    sampled_frames = sample_frames(
        synthetic.write_clip(synthetic.generate_black_clip(2), tmp_path / "black.mp4")
    )
    assert [frame.time for frame in sampled_frames] == pytest.approx(
        [0.32 * n for n in range(7)], abs=0.1
    )
