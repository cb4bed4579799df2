"""Reads and writes MPEG-TS programme tables (ISO 13818-1), and identifies codecs in PES data."""

import re
import zlib
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

PACKET_BYTES = 188
PAT_PID, NULL_PID = 0, 0x1FFF
PAT_TABLE_ID, PMT_TABLE_ID = 0, 2
_PAYLOAD_BYTES = PACKET_BYTES - 4
_CRC_BYTES = 4
_MAX_PMT_ENTRIES = 128
_PRIVATE_STREAM_TYPE = 0x06
_DATA_STREAM_TYPES = {0x05, 0x0B, 0x0C, 0x0D, 0x15, 0x86}
_LANGUAGE_TAG, _AC3_TAGS, _SUBTITLE_TAGS = 0x0A, {0x6A, 0x7A}, {0x56, 0x59}
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class StreamType(IntEnum):
    """The codecs that can be identified from the start of a PES packet."""

    MPEG2_VIDEO = 0x02
    MPEG_AUDIO = 0x03
    AAC = 0x0F
    AAC_LATM = 0x11
    H264 = 0x1B
    HEVC = 0x24
    AC3 = 0x81

    @property
    def is_video(self) -> bool:
        return self in _VIDEO_CODECS


_VIDEO_CODECS = {StreamType.MPEG2_VIDEO, StreamType.H264, StreamType.HEVC}
_CODECS_BY_NAME: dict[str | None, StreamType] = {codec.name: codec for codec in StreamType}
_CODECS_BY_STREAM_TYPE = {codec.value: codec for codec in StreamType} | {
    0x01: StreamType.MPEG2_VIDEO,
    0x04: StreamType.MPEG_AUDIO,
    0x87: StreamType.AC3,
}
_CODEC_PATTERN = re.compile(
    rb"(?P<MPEG2_VIDEO>\0\0\x01\xb3)"
    rb"|(?P<H264>\0\0\0?\x01\x09[\x10\x30\x50\x70\x90\xb0\xd0\xf0]\0\0|\0\0\0\x01\x67)"
    rb"|(?P<HEVC>\0\0\0?\x01\x46\x01[\x10\x30\x50]\0\0|\0\0\0\x01\x40\x01\x0c)"
    rb"|(?P<AAC>\xff[\xf0\xf1\xf8\xf9])"
    rb"|(?P<MPEG_AUDIO>\xff[\xf2-\xf5\xfa-\xfd])"
    rb"|(?P<AC3>\x0b\x77)"
    rb"|(?P<AAC_LATM>\x56[\xe0-\xe7])"
)


class ElementaryStream(NamedTuple):
    pid: int
    stream_type: int
    codec: StreamType | None
    language_descriptor: bytes


def identify_codec(payload: bytes, is_video: bool) -> StreamType | None:
    """Return the codec whose frame header begins `payload`, if any."""
    match = _CODEC_PATTERN.match(payload)
    codec = _CODECS_BY_NAME[match.lastgroup] if match else None
    return codec if (codec in _VIDEO_CODECS) == is_video else None


def compute_crc(data: bytes) -> bytes:
    """Return CRC-32/MPEG-2, which is zlib's CRC with reversed bits and no final inversion."""
    crc = zlib.crc32(data.translate(_REVERSED_BITS)) ^ 0xFFFFFFFF
    return crc.to_bytes(_CRC_BYTES, "little").translate(_REVERSED_BITS)


def is_valid_table(table: bytes) -> bool:
    """Return whether `table` is intact and currently applicable."""
    is_intact = len(table) >= 12 and compute_crc(table[:-_CRC_BYTES]) == table[-_CRC_BYTES:]
    return is_intact and bool(table[5] & 1)


def read_pmt_pids(pat: bytes) -> dict[int, int]:
    """Return the PID of each programme's PMT, by programme number."""
    entries = (pat[index : index + 4] for index in range(8, len(pat) - _CRC_BYTES, 4))
    return {
        number: int.from_bytes(entry[2:]) & NULL_PID
        for entry in entries
        if (number := int.from_bytes(entry[:2]))
    }


def read_elementary_streams(pmt: bytes) -> list[ElementaryStream]:
    """Return the entries of `pmt` that may be video or audio."""
    streams = []
    for pid, entry in _iterate_entries(pmt):
        stream_type, descriptors = entry[0], _read_descriptors(entry[5:])
        codec = _CODECS_BY_STREAM_TYPE.get(stream_type)
        if stream_type == _PRIVATE_STREAM_TYPE and _AC3_TAGS & descriptors.keys():
            codec = StreamType.AC3
        if stream_type not in _DATA_STREAM_TYPES and not _SUBTITLE_TAGS & descriptors.keys():
            language_descriptor = descriptors.get(_LANGUAGE_TAG, b"")
            streams.append(ElementaryStream(pid, stream_type, codec, language_descriptor))
    return streams


def replace_stream_types(pmt: bytes, codecs_by_pid: dict[int, StreamType]) -> bytes:
    """Return `pmt` with other codecs for some PIDs, which keep only their language descriptor."""
    body = pmt[3 : _find_first_entry(pmt)]
    for pid, entry in _iterate_entries(pmt):
        if pid in codecs_by_pid:
            language = _read_descriptors(entry[5:]).get(_LANGUAGE_TAG, b"")
            length_field = (0xF000 | len(language)).to_bytes(2)
            entry = bytes([codecs_by_pid[pid]]) + entry[1:3] + length_field + language
        body += entry
    return _build_table(PMT_TABLE_ID, body)


def build_tables(codecs_by_pid: dict[int, StreamType | None]) -> list[tuple[int, bytes]]:
    """Return a PAT and a PMT, with their PIDs, for one programme. FFmpeg probes unknown codecs."""
    pmt_pid = next(pid for pid in range(NULL_PID - 1, 0, -1) if pid not in codecs_by_pid)
    header, no_descriptors = b"\0\1\xc1\0\0", b"\xf0\0"  # Number 1, version 0, one section.
    pat = header + b"\0\1" + (0xE000 | pmt_pid).to_bytes(2)
    pmt = header + (0xE000 | NULL_PID).to_bytes(2) + no_descriptors
    for pid, codec in list(codecs_by_pid.items())[:_MAX_PMT_ENTRIES]:
        pmt += bytes([codec or _PRIVATE_STREAM_TYPE]) + (0xE000 | pid).to_bytes(2) + no_descriptors
    return [(PAT_PID, _build_table(PAT_TABLE_ID, pat)), (pmt_pid, _build_table(PMT_TABLE_ID, pmt))]


def _build_table(table_id: int, body: bytes) -> bytes:
    table = bytes([table_id]) + (0xB000 | len(body) + _CRC_BYTES).to_bytes(2) + body
    return table + compute_crc(table)


def packetize_tables(tables: Iterable[tuple[int, bytes]], packet_stride: int) -> bytes:
    """Return the packets that carry each (PID, table), padded to `packet_stride` bytes each."""
    packets = []
    for pid, table in tables:
        payload = b"\0" + table
        for counter, start in enumerate(range(0, len(payload), _PAYLOAD_BYTES)):
            header = (
                b"G" + (pid | (0 if start else 0x4000)).to_bytes(2) + bytes([16 | counter % 16])
            )
            packet = header + payload[start : start + _PAYLOAD_BYTES]
            packets.append(packet.ljust(packet_stride, b"\xff"))
    return b"".join(packets)


def _find_first_entry(pmt: bytes) -> int:
    return 12 + (int.from_bytes(pmt[10:12]) & 0xFFF)


def _iterate_entries(pmt: bytes) -> Iterator[tuple[int, bytes]]:
    start, end = _find_first_entry(pmt), len(pmt) - _CRC_BYTES
    while start + 5 <= end:
        stop = min(start + 5 + (int.from_bytes(pmt[start + 3 : start + 5]) & 0xFFF), end)
        yield int.from_bytes(pmt[start + 1 : start + 3]) & NULL_PID, pmt[start:stop]
        start = stop


def _read_descriptors(data: bytes) -> dict[int, bytes]:
    descriptors = {}
    while len(data) >= 2:
        descriptors[data[0]], data = data[: 2 + data[1]], data[2 + data[1] :]
    return descriptors
