import struct
from io import BytesIO

import av
import numpy as np
import pytest

from tests.media.editing import DecodedInput, drop_pids
from tests.media.test_audio_decoder import decode_audio, find_tones
from tests.media.tones import write_pcm, write_tones
from vcdstream.media.container import open_media
from vcdstream.media.synthetic import generate_clip, write_clip

SILENT, LFE = (300, 0), (50, 0.2)


def write_video(path, *images, codec="mpeg4", pixel_format="yuv420p", frame_counts=(5,)):
    """Write one video stream for each RGBA image."""
    with av.open(str(path), "w") as container:
        streams = [container.add_stream(codec, 25) for _ in images]
        for stream, image in zip(streams, images, strict=True):
            stream.cctx.height, stream.cctx.width, stream.cctx.pix_fmt = (
                *image.shape[:2],
                pixel_format,
            )
        for stream, image, frame_count in zip(streams, images, frame_counts, strict=True):
            for _ in range(frame_count):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgba")))
            container.mux(stream.encode(None))
    return path


def generate_noise(seed, envelope=1.0):
    return (np.random.default_rng(seed).normal(0, 3000, 192000) * envelope).astype(np.int16)


@pytest.mark.parametrize("suffix", [".mkv", ".mov"])
def test_one_frame_video_track_is_passed_over(tmp_path, suffix):
    large, small = np.zeros((96, 128, 4), np.uint8), np.zeros((48, 64, 4), np.uint8)
    path = write_video(tmp_path / f"a{suffix}", large, small, frame_counts=(1, 5))
    assert open_media(path).video.index == 1


def test_alpha_is_composited_over_black(tmp_path):
    image = np.full((48, 64, 4), 255, np.uint8)
    image[:, :32, 3] = 0
    path = write_video(tmp_path / "a.mov", image, codec="qtrle", pixel_format="argb")
    luma = DecodedInput(open_media(path)).frames[0].luma
    assert (luma[0, 0], luma[0, -1]) == pytest.approx((16, 235), abs=2)


@pytest.mark.parametrize(
    ("matrix", "expected_corner"),
    [
        ((-1, 0, 0, 1), (0, -1)),
        ((1, 0, 0, -1), (-1, 0)),
        ((-1, 0, 0, -1), (-1, -1)),
        ((0, 1, -1, 0), (0, -1)),
        ((0, 1, 1, 0), (0, 0)),
    ],
)
def test_display_matrix_flips_and_rotates(tmp_path, matrix, expected_corner):
    image = np.zeros((48, 64, 4), np.uint8)
    image[:16, :16] = 255
    data = bytearray(write_video(tmp_path / "a.mp4", image).read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, a, b, 0, c, d)
    (tmp_path / "a.mp4").write_bytes(data)
    luma = DecodedInput(open_media(tmp_path / "a.mp4")).frames[0].luma
    assert luma[expected_corner] > 200
    assert (luma.shape[0] > luma.shape[1]) == bool(b)


@pytest.mark.parametrize("language", ["nar", "qad"])
def test_description_and_absent_tracks_rank_last(tmp_path, language):
    output = BytesIO()
    path = write_tones(tmp_path / "a.ts", *[[(440, 0.2)]] * 3, codec="mp2")
    with av.open(path) as source, av.open(output, "w", "mpegts") as target:
        streams = [target.add_stream_from_template(stream) for stream in source.streams]
        streams[1].metadata["language"] = language
        for packet in (packet for packet in source.demux() if packet.size):
            packet.stream = streams[packet.stream_index]
            target.mux(packet)
    (tmp_path / "a.ts").write_bytes(drop_pids(output.getvalue(), 0x100))
    assert [stream.id for stream in open_media(tmp_path / "a.ts").audio] == [0x102]


@pytest.mark.parametrize("is_one_track", [False, True])
@pytest.mark.parametrize(
    ("channels", "expected"),
    [
        ([(440, 0.2), (500, 0.2), (700, 0.2), (800, 0.2)], {440, 500}),
        ([SILENT, SILENT, (700, 0.2), (800, 0.2)], {700, 800}),
        (
            [(440, 0.6), (500, 0.6), (700, 0.6), LFE, SILENT, SILENT, (900, 0.6), (900, 0.6)],
            {440, 500, 700},
        ),
    ],
    ids=["two-languages", "silent-pair", "surround-and-stereo"],
)
def test_only_the_first_mix_of_a_master_is_used(tmp_path, channels, expected, is_one_track):
    if is_one_track:
        path = write_tones(tmp_path / "a.wav", channels, layout=f"{len(channels)} channels")
    else:
        path = write_tones(tmp_path / "a.mov", *([channel] for channel in channels))
    assert find_tones(decode_audio(path)[0], 1) - {LFE[0]} == expected


def test_data_in_pcm_is_passed_over(tmp_path):
    data = np.column_stack([generate_noise(1), generate_noise(2)])
    bursts = data.reshape(-1, 1920, 2)
    bursts[:, :40], bursts[:, 40] = 0, np.array([0xF872, 0x4E1F], np.uint16).view(np.int16)
    programme = np.column_stack([generate_noise(3)] * 2)
    [stream] = open_media(write_pcm(tmp_path / "a.mov", data, programme)).audio
    assert stream.index == 1
    path = write_clip(generate_clip(1, 4, (64, 48)), tmp_path / "b.mov", audio=None)
    with (
        av.open(path) as video,
        av.open(tmp_path / "a.mov") as audio,
        av.open(tmp_path / "c.mov", "w") as target,
    ):
        streams = {
            s: target.add_stream_from_template(s) for s in (*video.streams, audio.streams[0])
        }
        for packet in (p for p in (*video.demux(), *audio.demux(audio=0)) if p.size):
            packet.stream = streams[packet.stream]
            target.mux(packet)
    assert DecodedInput(open_media(tmp_path / "c.mov")).unsearched == [
        (0, 4, "audio", "it is data, such as Dolby E")
    ]


def test_reference_uses_the_first_of_two_voices_but_all_of_wide_stereo(tmp_path):
    envelopes = np.random.default_rng(1).choice([0.01, 1], (2, 40)).repeat(4800, axis=1)
    for right_envelope, expected in (envelopes[1], (0,)), (envelopes[0], None):
        channels = generate_noise(1, envelopes[0]), generate_noise(2, right_envelope)
        path = write_pcm(tmp_path / "a.wav", np.column_stack(channels))
        assert open_media(path, is_reference=True).audio_channels == {0: expected}
        assert open_media(path).audio_channels == {0: None}
