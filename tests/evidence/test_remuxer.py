"""For any codec, a clip keeps the original packets and can be transcoded for a browser."""

import os
from itertools import takewhile
from pathlib import Path

import av
import numpy as np
import pytest

from tests.media.tones import write_tones
from vcdstream.media import synthetic
from vcdstream.media.container import open_media
from vcdstream.media.demuxer import read_packets
from vcdstream_daemon.evidence.clips import EvidenceClip
from vcdstream_daemon.evidence.remuxer import ClipRemuxer, StreamTemplates
from vcdstream_daemon.evidence.transcoder import PLAYBACK_PROFILE, transcode_clip

FORMATS_DIRECTORY = Path(os.environ.get("VCDSTREAM_FOOTAGE", "no footage")) / "formats"


def remux_feed(feed, output_directory, seconds=9.0):
    """Write a clip after the feed's container is closed. Return its path and the packets."""
    clip, templates = EvidenceClip(output_directory, "clip"), StreamTemplates()
    with open_media(feed) as media_input:
        packets = list(
            takewhile(lambda packet: packet.time < 500 + seconds, read_packets(media_input, 500))
        )
        templates.register_streams(packets)
    clip.create_directory()
    original_timestamps = [(packet.raw.pts, packet.raw.dts) for packet in packets]
    remuxer = ClipRemuxer(clip, packets, templates)
    for packet in packets:
        remuxer.write(packet)
    remuxer.close()
    assert [(packet.raw.pts, packet.raw.dts) for packet in packets] == original_timestamps
    return clip.find_media_path(), packets


def decode_frames(path, medium):
    with av.open(str(path)) as container:
        return list(container.decode(**{medium: 0}))


def get_codec_names(path):
    with av.open(str(path)) as container:
        return {stream.codec_context.name for stream in container.streams}


@pytest.mark.parametrize(
    ("name", "video", "audio"),
    [("a.ts", "libx264", "aac"), ("a.ts", "mpeg2video", "mp2"), ("a.wmv", "wmv2", None)],
)
def test_remuxed_clip_has_identical_frames_and_transcodes(tmp_path, name, video, audio):
    feed = synthetic.write_clip(
        synthetic.generate_clip(1, 1.5), tmp_path / name, video=video, audio=audio
    )
    media_path, _ = remux_feed(feed, tmp_path)
    for clip_frame, feed_frame in zip(
        decode_frames(media_path, "video"), decode_frames(feed, "video"), strict=True
    ):
        assert np.array_equal(clip_frame.to_ndarray(), feed_frame.to_ndarray())

    transcode_clip(media_path, tmp_path / "playable.mp4", PLAYBACK_PROFILE)
    assert get_codec_names(tmp_path / "playable.mp4") == ({"h264", "aac"} if audio else {"h264"})
    times = [
        [f.time for f in decode_frames(path, "video")]
        for path in (media_path, tmp_path / "playable.mp4")
    ]
    assert times[1][1:] == pytest.approx(times[0][1:], abs=0.002)


def test_audio_only_clip_transcodes(tmp_path):
    media_path, _ = remux_feed(
        synthetic.write_clip(synthetic.generate_clip(1, 2), tmp_path / "radio.mp3"), tmp_path
    )
    transcode_clip(media_path, tmp_path / "playable.mp4", PLAYBACK_PROFILE)
    assert get_codec_names(tmp_path / "playable.mp4") == {"aac"}
    samples = np.hstack(
        [f.to_ndarray()[0] for f in decode_frames(tmp_path / "playable.mp4", "audio")]
    )
    assert len(samples) / 32000 == pytest.approx(2, abs=0.15)
    assert samples.std() == pytest.approx(
        synthetic.generate_clip(1, 2).render_all_samples().std(), rel=0.15
    )


@pytest.mark.parametrize(
    "feed",
    [p for p in sorted(FORMATS_DIRECTORY.glob("*")) if p.suffix != ".tsv"],
    ids=lambda p: p.name,
)
def test_every_real_format_remuxes_and_transcodes(tmp_path, feed):
    media_path, packets = remux_feed(feed, tmp_path, seconds=0.3)
    transcode_clip(media_path, tmp_path / "playable.mp4", PLAYBACK_PROFILE)
    expected = {{"video": "h264", "audio": "aac"}[packet.medium] for packet in packets}
    assert get_codec_names(tmp_path / "playable.mp4") == expected
    if "rotated" in feed.name:
        first_frame = decode_frames(tmp_path / "playable.mp4", "video")[0]
        assert first_frame.height > first_frame.width


def test_transcoding_does_not_cancel_inverted_stereo_channels(tmp_path):
    channels = [(440, 0.2), (440, -0.2)]
    feed = write_tones(tmp_path / "inverted.wav", channels, layout="stereo")
    transcode_clip(feed, tmp_path / "playable.mp4", PLAYBACK_PROFILE)
    frames = decode_frames(tmp_path / "playable.mp4", "audio")
    samples = np.hstack([frame.to_ndarray()[0] for frame in frames])
    assert samples.std() == pytest.approx(0.2 / np.sqrt(2), rel=0.1)
