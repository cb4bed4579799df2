"""Reads the body of an HTTP response: an endless stream, a playlist or a static file."""

import os
import re
from collections.abc import Iterator
from functools import partial
from hashlib import sha256

import httpx

from vcdstream.media.streams.byte_reader import ByteReader
from vcdstream.media.streams.http_client import (
    HttpResponse,
    StreamHttpClient,
    join_chunks,
    translate_http_errors,
)

_IDENTITY_BYTES = 64 << 10
"""A file is identified by its length, its ETag and this many of its first bytes."""
_MAX_SKIPPED_BYTES = 1 << 20
"""A shorter forward seek reads and discards, which is faster than a new request."""
_INDEXED_FORMAT_PATTERN = re.compile(
    rb"....(ftyp|moov|mdat|free|wide|skip)|RIFF....AVI |\x06\x0e\x2b\x34|caff", re.DOTALL
)
"""MP4, AVI, MXF and CAF, whose index can follow the media."""
_SIGNATURE_BYTES = 12


class HttpBody(ByteReader):
    def __init__(self, client: StreamHttpClient, url: str, requests_range: bool) -> None:
        """Only with `requests_range` do some servers reveal that the body is seekable."""
        super().__init__()
        self._client = client
        self._response = client.open_response(url, "bytes=0-" if requests_range else None)
        self._chunks: Iterator[bytes] | None = self._response.iter_bytes()
        self.url, self._headers = str(self._response.url), self._response.headers
        length = self._headers.get("Content-Length", "")
        self.length = int(length) if length.isdecimal() else None
        """The announced length. Some live streams announce one too."""
        self._supports_ranges = (
            self._response.status_code == httpx.codes.PARTIAL_CONTENT
            or self._headers.get("Accept-Ranges") == "bytes"
        )
        self._first_bytes = b""
        self._position = 0
        self._is_seekable = False
        if self.length and self._supports_ranges:
            self._is_seekable = bool(_INDEXED_FORMAT_PATTERN.match(self.peek(_SIGNATURE_BYTES)))
        if self._is_seekable:
            self.peek(_IDENTITY_BYTES)

    def get_identity(self) -> str:
        """Return a digest that is equal for the same file. It reads ahead if necessary."""
        if len(self._first_bytes) < _IDENTITY_BYTES:
            self.peek(_IDENTITY_BYTES)
        return sha256(self._headers.get("ETag", "").encode() + self._first_bytes).hexdigest()

    def read_response(self, max_bytes: int) -> HttpResponse:
        content = join_chunks(iter(partial(self.read, max_bytes), b""), max_bytes)
        if self.failure:
            raise self.failure
        return HttpResponse(self.url, content)

    def read(self, size: int) -> bytes:
        data = super().read(size)
        self._position += len(data)
        return data

    def seekable(self) -> bool:
        return self._is_seekable

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        length = self.length or 0
        target = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: length}[whence]
        if 0 <= target - self._position <= _MAX_SKIPPED_BYTES:
            while self._position < target and self.read(target - self._position):
                pass
        elif not self.failure:
            self.close()
            self._buffer.clear()
            self._has_ended = target >= length
        self._position = target
        return target

    def close(self) -> None:
        self._response.close()
        self._chunks = None

    def _receive_bytes(self) -> bytes | None:
        if self._chunks is None:
            self._response = self._client.open_response(self.url, f"bytes={self._position}-")
            self._chunks = self._response.iter_bytes()
        with translate_http_errors():
            data = next(self._chunks, None)
        if len(self._first_bytes) < min(_IDENTITY_BYTES, self.length or 0):
            self._first_bytes = (self._first_bytes + (data or b""))[:_IDENTITY_BYTES]
        return data
