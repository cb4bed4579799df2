"""Cuts a byte stream into sections of constant format, each of which gets its own demuxer.

FFmpeg fixes a container's tracks and codecs when it opens it. A `SectionReader` therefore reports
the end of the file where they change, and then continues with the next section.
"""

import re
import struct
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple, Protocol

_READ_BYTES = 1 << 18
_OGG_PAGE_PATTERN = re.compile(rb"OggS\0([\0-\7])")
_OGG_SIGNATURE_BYTES = 6
_OGG_FIRST_PAGE_FLAG = 2
_MAX_PARSED_BOX_BYTES = 16 << 20


class ByteSource(Protocol):
    def read(self, size: int, /) -> bytes:
        """Return up to `size` bytes, or b"" at the end."""


class SectionStart(NamedTuple):
    header: bytes = b""
    """The earlier tables or initialisation segment that the section's demuxer needs."""
    is_splice: bool = False
    """Whether the stream signals new content here, so that a timestamp jump is not lost signal."""
    trailer: bytes = b""
    """Later bytes that complete the previous section."""


SplitterOutput = list[bytes | SectionStart]


class Splitter(Protocol):
    def split(self, data: bytes) -> SplitterOutput:
        """Return the bytes that are ready, with a marker between sections. b"" flushes."""


class SectionReader:
    """A file-like view of the current section of `source`, whose first bytes were `head`."""

    def __init__(self, source: ByteSource, splitter: Splitter | None, head: bytes = b"") -> None:
        self.start = SectionStart()
        self.byte_offset = 0
        """Added to a position in the section, it gives the position in `source`."""
        self.byte_count = 0
        """The bytes of `source` that have been consumed."""
        self._source, self._splitter = source, splitter
        self._items: deque[bytes | SectionStart] = deque()
        self._unread = memoryview(b"")
        self._has_ended = False
        self._failure: Exception | None = None
        if head:
            self._add_data(head)

    def read(self, size: int) -> bytes:
        while not self._unread:
            while not self._items and not self._has_ended:
                self._read_source()
            if not self._items:
                return b""
            if not isinstance(item := self._items[0], SectionStart):
                self._unread = memoryview(item)
                self.byte_count += len(item)
                self._items.popleft()
            elif item.trailer:
                self._unread, self._items[0] = memoryview(item.trailer), item._replace(trailer=b"")
            else:
                return b""
        data, self._unread = self._unread[:size], self._unread[size:]
        return bytes(data)

    def advance_section(self) -> bool:
        """Skip to the next section. At the end, return False or raise the source's error."""
        while self.read(_READ_BYTES):
            pass
        if self._items and isinstance(start := self._items.popleft(), SectionStart):
            self.start, self._unread = start, memoryview(start.header)
            self.byte_offset = self.byte_count - len(start.header)
            return True
        if self._failure:
            raise self._failure
        return False

    def _read_source(self) -> None:
        try:
            data = self._source.read(_READ_BYTES)
        except Exception as error:  # Raised later, after the demuxer's buffered packets.
            data, self._failure = b"", error
        self._has_ended = not data
        self._add_data(data)

    def _add_data(self, data: bytes) -> None:
        self._items.extend(self._splitter.split(data) if self._splitter else [data])


class OggSplitter:
    """Begins a section at each link of a chain: a first page that follows other pages."""

    def __init__(self) -> None:
        self._tail = b""
        self._has_data_pages = False

    def split(self, data: bytes) -> SplitterOutput:
        buffer, start = self._tail + data, 0
        output: SplitterOutput = []
        for match in _OGG_PAGE_PATTERN.finditer(buffer):
            is_first_page = bool(match[1][0] & _OGG_FIRST_PAGE_FLAG)
            if is_first_page and self._has_data_pages:
                output += buffer[start : match.start()], SectionStart(is_splice=True)
                start = match.start()
            self._has_data_pages = not is_first_page
        stop = max(len(buffer) - _OGG_SIGNATURE_BYTES + 1, start) if data else len(buffer)
        self._tail = buffer[stop:]
        return [*output, buffer[start:stop]]


class Mp4Splitter:
    """Begins a section at each initialisation segment, and where a track's time goes back.

    FFmpeg would ignore the former, and discard the samples after the latter.
    """

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._passthrough_bytes: float = 0
        self._file_type_box = self._movie_box = self._init_segment = b""
        self._decode_times: dict[bytes, int] = {}

    def split(self, data: bytes) -> SplitterOutput:
        buffer = self._buffer
        buffer += data
        output: SplitterOutput = []
        while buffer:
            if self._passthrough_bytes or not data:
                size = int(min(self._passthrough_bytes or len(buffer), len(buffer)))
                self._passthrough_bytes = max(self._passthrough_bytes - size, 0)
                output.append(bytes(buffer[:size]))
                del buffer[:size]
                continue
            if len(buffer) < 16:
                break
            size, box_type, large_size = struct.unpack_from(">I4sQ", buffer)
            size = large_size if size == 1 else size
            if box_type in (b"ftyp", b"moov", b"moof") and 8 <= size <= _MAX_PARSED_BOX_BYTES:
                if len(buffer) < size:
                    break
                output += self._add_box(box_type, bytes(buffer[:size]))
                del buffer[:size]
            elif self._file_type_box and box_type != b"mdat" and 8 <= size <= len(buffer):
                self._file_type_box += buffer[:size]  # Padding before the movie box.
                del buffer[:size]
            else:
                output += self._add_box(box_type, b"")
                self._passthrough_bytes = size if size >= 8 else float("inf")
        return output if data else [self._file_type_box, *output]

    def _add_box(self, box_type: bytes, box: bytes) -> SplitterOutput:
        held, self._file_type_box = self._file_type_box, b""
        if box_type == b"ftyp":  # Held until the movie box shows whether the format has changed.
            self._file_type_box = box
            return [held]
        start = None
        if box_type == b"moov" and box:
            start = SectionStart(is_splice=box != self._movie_box) if self._movie_box else None
            self._movie_box, self._init_segment, self._decode_times = box, held + box, {}
        elif box_type == b"moof":
            times = dict(_read_decode_times(box))
            if any(time <= self._decode_times.get(track, -1) for track, time in times.items()):
                start, self._decode_times = SectionStart(self._init_segment), {}
            self._decode_times |= times
        return [held + box] if start is None else [start, held + box]


def _iterate_child_boxes(box: bytes) -> Iterator[tuple[bytes, bytes]]:
    position = 8
    while (size := int.from_bytes(box[position : position + 4])) >= 8:
        yield box[position + 4 : position + 8], box[position : position + size]
        position += size


def _read_decode_times(fragment_box: bytes) -> Iterator[tuple[bytes, int]]:
    """Yield the id and the base decode time of each track in a `moof` box."""
    for box_type, box in _iterate_child_boxes(fragment_box):
        children = dict(_iterate_child_boxes(box)) if box_type == b"traf" else {}
        if b"tfhd" in children and b"tfdt" in children:
            yield children[b"tfhd"][12:16], int.from_bytes(children[b"tfdt"][12:20])
