"""The archive format: self-contained blocks, so that a truncated or corrupt file is readable."""

import math
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import msgpack
import numpy as np

from vcdstream.descriptors import audio
from vcdstream.model.records import Span
from vcdstream.util.arrays import Rows

BLOCK_FORMAT_VERSION = 2
"""Incremented when the block layout or its rows change. Blocks of a later version are skipped."""
AUDIO_ROW_DTYPE = np.dtype([*audio.AUDIO_ROW_DTYPE.descr, ("weak", "<u4")])

_MAGIC = b"vcdL"
_HEADER = struct.Struct("<4sHII")
"""The magic, the version, and the length and the CRC-32 of the msgpack that follows."""
_FIRST_READ_BYTES = 65536
"""More than a typical block."""


@dataclass(frozen=True)
class ArchiveBlock:
    """About ten seconds of a source. Times are source times, unless stated otherwise."""

    source: str
    edition: str
    """Distinguishes the successive contents of one path."""
    created_at: float
    """The Unix time at which the monitor started this block."""
    span: Span
    searched_spans: list[Span]
    clock_offsets: dict[int, float]
    """Unix time less source time, by source second. A later block may correct these."""
    jpeg_frames: list[tuple[float, bytes]]
    """(source time, greyscale JPEG) pairs."""
    first_row: int
    audio_rows: Rows

    def to_bytes(self) -> bytes:
        metadata = (
            self.source.encode(errors="surrogateescape"),
            self.edition,
            self.created_at,
            self.span,
        )
        media = self.jpeg_frames, self.first_row, self.audio_rows.tobytes()
        body: bytes = msgpack.packb(
            [*metadata, self.searched_spans, list(self.clock_offsets.items()), *media]
        )
        return _HEADER.pack(_MAGIC, BLOCK_FORMAT_VERSION, len(body), zlib.crc32(body)) + body


def read_blocks(data: bytes) -> Iterator[ArchiveBlock]:
    """Yield the intact blocks of `data`."""
    offset = 0
    while 0 <= (offset := data.find(_MAGIC, offset)) <= len(data) - _HEADER.size:
        _, version, length, checksum = _HEADER.unpack_from(data, offset)
        body = memoryview(data)[offset + _HEADER.size :][:length]
        if 1 <= version <= BLOCK_FORMAT_VERSION and length and zlib.crc32(body) == checksum:
            yield _decode_block(body)
            offset += _HEADER.size + length
        else:
            offset += 1


def read_first_block(stream: BinaryIO) -> ArchiveBlock | None:
    """Return the first intact block of `stream`, without reading the rest if possible."""
    data = stream.read(_FIRST_READ_BYTES)
    return next(read_blocks(data), None) or next(read_blocks(data + stream.read()), None)


def _decode_block(body: memoryview) -> ArchiveBlock:
    source, edition, created_at, span, searched_spans, clock_offsets, *media = msgpack.unpackb(body)
    jpeg_frames, *_, first_row, rows = media  # Version 1 also has frame descriptors.
    return ArchiveBlock(
        source=source.decode(errors="surrogateescape"),
        edition=edition,
        created_at=created_at,
        span=Span(*span),
        searched_spans=[Span(*pair) for pair in searched_spans],
        clock_offsets=dict(clock_offsets),
        jpeg_frames=[(time, jpeg) for time, jpeg in jpeg_frames],
        first_row=first_row,
        audio_rows=np.frombuffer(rows, AUDIO_ROW_DTYPE),
    )


class ArchiveClock:
    """Converts source time to Unix time, for the blocks added so far."""

    def __init__(self) -> None:
        self._offsets: dict[int, float] = {}

    def __bool__(self) -> bool:
        """Return False for a file of unknown recording time, whose times are not converted."""
        return bool(self._offsets)

    def add_block(self, block: ArchiveBlock) -> None:
        self._offsets |= block.clock_offsets

    def __call__(self, time: float) -> float:
        second = math.floor(time)
        if self._offsets and second not in self._offsets:
            second = min(self._offsets, key=lambda known_second: abs(known_second - time))
        return time + self._offsets.get(second, 0.0)
