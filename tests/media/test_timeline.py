import random
import struct
from io import BytesIO

import av
import pytest

from tests.media.editing import DecodedInput, drop_pids, encode_part
from vcdstream.media.container import open_media
from vcdstream.media.timestamp_repair import TimedPacket, TimestampRepairer

LOST = "video", "audio", "the signal was lost"


@pytest.fixture
def decode_file(tmp_path):
    def decode(data, **options):
        (tmp_path / "input").write_bytes(data)
        return DecodedInput(open_media(tmp_path / "input"), **options)

    return decode


def remux_packets(data, format, edit):
    """Return `data` with its packets in the order, and with the times, that `edit` gives."""
    output, options = BytesIO(), {"max_interleave_delta": "1"}
    with av.open(BytesIO(data)) as source, av.open(output, "w", format, options) as target:
        streams = [target.add_stream_from_template(stream) for stream in source.streams]
        for packet in edit([packet for packet in source.demux() if packet.size]):
            packet.stream = streams[packet.stream_index]
            target.mux(packet)
    return output.getvalue()


@pytest.mark.parametrize(
    ("recorded_seconds", "is_lost"), [(None, True), (38, True), (8, False), (20, False), (1, True)]
)
def test_forward_jump_is_lost_signal_unless_ruled_out(decode_file, recorded_seconds, is_lost):
    data = encode_part(60) + encode_part(120, start=34)
    decoded = decode_file(data, recorded_seconds=recorded_seconds)
    assert decoded.get_levels(36 if is_lost else 6) == [(120, 120)]
    assert decoded.unsearched == ([(4, 34, *LOST)] if is_lost else [])


@pytest.mark.parametrize(
    "later_parts",
    [
        [{"start": 500, "mpegts_flags": "initial_discontinuity"}, {"start": 504}],
        [{"start": 500}, {"start": 108}],
        [{"start": 0}, {"start": 104}],
    ],
    ids=["signalled", "clock-runs-on", "clock-pauses"],
)
def test_jump_at_inserted_content_is_closed(decode_file, later_parts):
    advert, programme = later_parts
    data = encode_part(60, start=100) + encode_part(120, **advert) + encode_part(180, **programme)
    decoded = decode_file(data)
    assert decoded.get_levels(6, 10) == [(120, 120), (180, 180)]
    assert decoded.unsearched == []


@pytest.mark.parametrize("seed", range(20))
def test_stray_timestamps_are_repaired(seed):
    rng, repairer, repaired = random.Random(seed), TimestampRepairer(is_video=True), []
    packets = [TimedPacket(av.Packet(1), index / 25, index / 25, 0.04) for index in range(200)]
    for start in range(10, 170, 30):
        error = rng.choice([-1, 1]) * 2 ** rng.randint(1, 15)
        fields = rng.sample(["decoding_time", "presentation_time"], rng.randint(1, 2))
        for packet in packets[start : start + rng.randint(1, 3)]:
            for field in fields:
                setattr(packet, field, getattr(packet, field) + error)
    for packet in [*packets, None]:
        repaired += repairer.add_packet(packet)
    expected = pytest.approx([index / 25 for index in range(200)])
    assert [packet.decoding_time for packet in repaired] == expected
    assert [packet.presentation_time for packet in repaired] == expected


@pytest.mark.parametrize("first_medium", ["audio", "video"])
def test_media_stored_apart_are_interleaved(decode_file, first_medium):
    data = remux_packets(
        encode_part(seconds=15, format="nut"),
        "nut",
        lambda packets: sorted(packets, key=lambda packet: packet.stream.type != first_medium),
    )
    latest_time = 0
    for packet in decode_file(data).packets:
        assert packet.time > latest_time - 2.5
        latest_time = max(latest_time, packet.time)


def test_audio_timestamped_in_bursts_is_contiguous(decode_file):
    def stamp_in_bursts(packets):
        for packet in packets:
            packet.pts = packet.dts = (
                max(packet.pts, 0) // 400 * 400 + max(packet.pts, 0) % 400 // 20
            )
            yield packet

    data = encode_part(format="matroska", video=None, audio="mp2")
    chunks = decode_file(remux_packets(data, "matroska", stamp_in_bursts)).chunks
    assert sum(len(chunk.samples) for chunk in chunks) / 8000 == pytest.approx(4, abs=0.05)
    assert chunks[-1].end == pytest.approx(4, abs=0.05)


@pytest.mark.parametrize("format", ["mp4", "matroska", "mpegts"])
def test_frame_is_repeated_while_it_is_held(decode_file, format):
    indices = {0, 1, 4, 7, 10, 13, 16, 20, 100, 180, 240, 241, 242, 243, 244}
    decoded = decode_file(encode_part(seconds=10, format=format, audio=None, frame_indices=indices))
    assert [decoded.get_video_level(time) for time in (2, 3.5, 6, 8.5)] == [20, 20, 100, 180]
    assert decoded.unsearched == []


def test_missing_video_packets_are_not_a_held_frame(decode_file):
    decoded = decode_file(drop_pids(encode_part(seconds=12), 0x100, start=0.3, end=0.7))
    assert decoded.get_levels(6) == [(None, 100)]
    assert [interval[2] for interval in decoded.unsearched] == ["video"]


def test_edit_list_omits_frames_from_the_timeline(decode_file):
    data = bytearray(
        encode_part(
            seconds=10,
            format="mov",
            audio=None,
            frame_indices=range(250),
            video_options={"g": "250", "bf": "0", "sc_threshold": "0"},
            video_track_timescale="1000",
            movie_timescale="1000",
        )
    )
    movie_offset = data.rindex(b"moov")
    offset = data.index(b"elst", movie_offset)
    data[offset + 8 : offset + 24] = struct.pack(">7I", 2, 2000, 1000, 65536, 3000, 6000, 65536)
    for box_type in b"elst", b"edts", b"trak", b"moov":
        offset = data.index(box_type, movie_offset) - 4
        struct.pack_into(">I", data, offset, struct.unpack_from(">I", data, offset)[0] + 12)
    decoded = decode_file(data)
    assert decoded.seconds == pytest.approx(5, abs=0.2)
    for frame in decoded.frames:
        expected = 25 * (frame.time + (1 if frame.time < 1.99 else 4))
        assert frame.luma.mean() == pytest.approx(expected, abs=3)


def test_intra_refresh_is_decoded_after_a_late_join(decode_file):
    options = {"preset": "ultrafast", "x264-params": "intra-refresh=1:keyint=25"}
    data = encode_part(seconds=6, size=(800, 480), audio=None, video_options=options)
    decoded = decode_file(data[data.index(b"G\x41\x00", len(data) // 10 // 188 * 188) :])
    assert decoded.get_video_level(3.5) == decoded.get_video_level(5) == 100


@pytest.mark.parametrize(
    ("format", "codec", "chunk_id", "size_format"),
    [("wav", "pcm_s16le", b"data", "<I"), ("aiff", "pcm_s16be", b"SSND", ">I")],
)
def test_audio_beyond_the_declared_length_is_read(
    decode_file, format, codec, chunk_id, size_format
):
    data = bytearray(encode_part(format=format, video=None, audio=codec))
    with_chunk = data + b"JUNK" + struct.pack(size_format, 96000) + bytes(96000)
    struct.pack_into(size_format, data, data.index(chunk_id) + 4, 96000)
    assert decode_file(data).seconds == pytest.approx(4, abs=0.01)
    assert decode_file(with_chunk).seconds == pytest.approx(4, abs=0.01)
