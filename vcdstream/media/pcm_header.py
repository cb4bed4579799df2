"""Handles WAV and AIFF files that hold more audio than their headers declare.

A recorder that is killed leaves the size that it last wrote, and a size above 4 GiB wraps.
"""

import io
import os
import re
from pathlib import Path
from typing import BinaryIO, Literal

WAV_PATTERN = re.compile(rb"(RIFF|RF64|BW64)....WAVE", re.DOTALL)
_AIFF_PATTERN = re.compile(rb"FORM....AIF[FC]", re.DOTALL)
_CHUNK_ID_PATTERN = re.compile(rb"[A-Za-z_(][\w )]{3}")
_TAG_SIGNATURES = b"ID3", b"TAG", b"APETAGEX"
_MIN_UNDECLARED_BYTES = 4096
_MAX_CHUNKS = 256
_MAX_AIFF_CHUNK_BYTES = 2**31 - 2


def find_understated_chunk(file: BinaryIO) -> int | None:
    """Return the offset of the audio chunk, if the bytes after it are neither chunk nor tag."""
    file_size, position = file.seek(0, os.SEEK_END), 12
    file.seek(0)
    signature = file.read(position)
    if not (WAV_PATTERN.match(signature) or _AIFF_PATTERN.match(signature)):
        return None
    byte_order: Literal["big", "little"] = "big" if signature.startswith(b"FORM") else "little"
    audio_position = large_audio_size = None
    for _ in range(_MAX_CHUNKS):
        if file_size - position < _MIN_UNDECLARED_BYTES:
            break
        file.seek(position)
        header = file.read(24)
        chunk_id, size = header[:4], int.from_bytes(header[4:8], byte_order)
        if audio_position is not None:
            is_chunk = _CHUNK_ID_PATTERN.match(chunk_id) and position + size <= file_size
            return None if is_chunk or header.startswith(_TAG_SIGNATURES) else audio_position
        if chunk_id == b"ds64":
            large_audio_size = int.from_bytes(header[16:], byte_order)
        elif chunk_id in (b"data", b"SSND"):
            audio_position, size = position, size if large_audio_size is None else large_audio_size
        position += 8 + size + size % 2
    return None


class RepairedAiffFile(io.FileIO):
    """An AIFF file whose audio chunk extends to its end. FFmpeg has such an option only for WAV."""

    def __init__(self, path: Path, chunk_offset: int) -> None:
        super().__init__(path)
        size = min(path.stat().st_size - chunk_offset - 8, _MAX_AIFF_CHUNK_BYTES)
        self._patch = dict(enumerate(size.to_bytes(4), chunk_offset + 4))

    def read(self, size: int | None = -1, /) -> bytes:
        start, data = self.tell(), bytearray(super().read(size))
        for offset, byte in self._patch.items():
            if 0 <= offset - start < len(data):
                data[offset - start] = byte
        return bytes(data)
