"""The base class of the transports that deliver a stream's bytes to the demuxer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import av

from vcdstream.media.container import MediaInput, describe_media_error, open_byte_stream
from vcdstream.media.demuxer import MediaPacket, read_packets
from vcdstream.util.errors import MediaError


class ByteReader(ABC):
    """A file-like stream. A failure is first an EOF, so that the demuxer's buffer is not lost."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._has_ended = False
        self.failure: MediaError | None = None

    @abstractmethod
    def _receive_bytes(self) -> bytes | None:
        """Return the next bytes, or None at the end of the stream."""

    def peek(self, size: int) -> bytes:
        """Return the next `size` bytes without consuming them, or fewer at the end."""
        while len(self._buffer) < size and not self._has_ended:
            try:
                data = self._receive_bytes()
            except MediaError as error:
                self.failure, data = error, None
            except (av.FFmpegError, OSError) as error:
                self.failure, data = MediaError(describe_media_error(error)), None
            self._has_ended = data is None
            self._buffer += data or b""
        return bytes(self._buffer[:size])

    def read(self, size: int) -> bytes:
        self.peek(1)
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data

    def open_input(self, programme: str | None, track: str | None) -> MediaInput:
        try:
            return open_byte_stream(self, programme, track)
        except (av.FFmpegError, MediaError) as error:
            raise self.failure or error from None

    def read_packets(self, media_input: MediaInput, start: float) -> Iterator[MediaPacket]:
        """Yield the packets of `media_input`, and then raise the transport's failure, if any."""
        try:
            yield from read_packets(media_input, start)
        except MediaError as error:
            raise self.failure or error from None
        if self.failure:
            raise self.failure
