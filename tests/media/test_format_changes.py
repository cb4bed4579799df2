import random

import pytest

from tests.media.editing import FRAGMENTED, ChunkedSource, DecodedInput, drop_pids, encode_part
from vcdstream.media.container import open_byte_stream, open_media
from vcdstream.util.errors import MediaError

TABLE_PIDS, VIDEO_PID, AUDIO_PID = (0, 0x1000), 0x100, 0x101
LEVELS = 60, 120, 180


@pytest.fixture(params=["file", "stream"])
def decode_bytes(request, tmp_path):
    def decode(data):
        (tmp_path / "input").write_bytes(data)
        if request.param == "file":
            return DecodedInput(open_media(tmp_path / "input"))
        return DecodedInput(open_byte_stream(ChunkedSource(data, random.Random(1))))

    return decode


def assert_complete(decoded, has_video=True):
    assert decoded.get_levels(2, 6, 10) == [
        (level if has_video else None, level) for level in LEVELS
    ]
    assert decoded.seconds == pytest.approx(12, abs=0.3)
    assert decoded.unsearched == []


@pytest.mark.parametrize("seed", range(5))
def test_joined_transport_segments_of_random_formats_share_one_timeline(decode_bytes, seed):
    rng, is_clock_shared = random.Random(seed), seed % 2
    parts = [
        encode_part(
            level,
            video=rng.choice(["libx264", "mpeg2video"]),
            audio=rng.choice(["aac", "mp2", "ac3"]),
            rate=rng.choice([32000, 44100, 48000]),
            size=rng.choice([(64, 48), (96, 64)]),
            is_audio_first=rng.random() < 0.5,
            start=4 * index if is_clock_shared else 0,
            mpegts_start_pid=rng.choice(["256", "512"]),
            mpegts_service_id=rng.choice("12"),
        )
        for index, level in enumerate(LEVELS)
    ]
    assert_complete(decode_bytes(b"".join(parts)))


def test_codec_is_identified_when_tables_are_stale_or_absent(decode_bytes):
    advert = drop_pids(encode_part(120, video="mpeg2video", audio="mp2", start=4), *TABLE_PIDS)
    data = encode_part(60) + advert + encode_part(180, start=8)
    assert_complete(decode_bytes(data))
    assert_complete(decode_bytes(drop_pids(data, *TABLE_PIDS)))


def test_fragmented_mp4_continues_after_new_init_segment_and_time_reset(decode_bytes):
    first = encode_part(60, format="mp4", **FRAGMENTED)
    other = {"format": "mp4", "size": (96, 64), "rate": 44100, "is_audio_first": True} | FRAGMENTED
    third = encode_part(180, **other)
    assert_complete(
        decode_bytes(first + encode_part(120, **other) + third[third.index(b"moof") - 4 :])
    )


@pytest.mark.parametrize(
    ("format", "formats"),
    [
        ("ogg", [("libopus", 48000), ("flac", 44100), ("libopus", 24000)]),
        ("adts", [("aac", 48000), ("aac", 32000), ("aac", 44100)]),
    ],
)
def test_chained_audio_changes_codec_and_sample_rate(decode_bytes, format, formats):
    parts = [
        encode_part(level, format=format, video=None, audio=codec, rate=rate)
        for level, (codec, rate) in zip(LEVELS, formats, strict=True)
    ]
    assert_complete(decode_bytes(b"".join(parts)), has_video=False)


def test_late_audio_is_read_without_losing_video(decode_bytes):
    data = encode_part(seconds=16, video_options={"g": "400"})
    decoded = decode_bytes(drop_pids(data, AUDIO_PID, end=0.6))
    assert decoded.get_levels(2, 14) == [(100, None), (100, 100)]
    assert sum(packet.medium == "video" for packet in decoded.packets) == 400
    assert decoded.error_count == 0
    assert [interval[2:] for interval in decoded.unsearched] == [("audio", "it is missing")]


def test_byte_positions_span_sections():
    first, second = encode_part(), encode_part(video="mpeg2video")
    decoded = DecodedInput(open_byte_stream(ChunkedSource(first + second, random.Random(1))))
    positions = [packet.byte_position for packet in decoded.packets if packet.medium == "video"]
    assert len(positions) == 200
    assert all((first + second)[position:].startswith(b"G\x41\x00") for position in positions)


def test_error_of_byte_source_follows_its_packets():
    class FailingSource(ChunkedSource):
        def read(self, size):
            if data := super().read(size):
                return data
            raise MediaError("the connection was reset")

    with pytest.raises(MediaError, match="reset"):
        DecodedInput(open_byte_stream(FailingSource(encode_part(), random.Random(1))))


def test_late_audio_in_a_program_stream_is_found(tmp_path):
    options = {"format": "vob", "video": "mpeg2video"}
    first = encode_part(60, seconds=12, audio=None, **options)
    (tmp_path / "a.vob").write_bytes(first + encode_part(120, start=12, audio="mp2", **options))
    assert DecodedInput(open_media(tmp_path / "a.vob")).get_levels(14) == [(120, 120)]
