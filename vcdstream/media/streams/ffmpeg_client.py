"""Connects with FFmpeg's clients: RTSP and RTMP with their demuxers, and UDP, RTP and TCP raw."""

import ssl
import time
from heapq import heappop, heappush

import av
from av.container import InputContainer

from vcdstream.media.container import build_stream_open_options, get_url_scheme
from vcdstream.media.streams.byte_reader import ByteReader
from vcdstream.util.errors import MediaError

# For each URL scheme: the FFmpeg protocols and the additional formats that it may use.
_WHITELISTS_BY_SCHEME = {
    "rtsp": ("rtp,udp,tcp", "rtsp"),
    "rtsps": ("rtp,udp,tcp,tls", "rtsp"),
    "rtmp": ("rtmp,tcp", ""),
    "rtmps": ("rtmps,tcp,tls", ""),
    "rtp": ("rtp,udp", "rtp"),
    "udp": ("udp", "u8"),
    "tcp": ("tcp", "u8"),
}
_UDP_RECEIVE_BUFFER_BYTES = 8 << 20
_READ_BYTES = 8192
_PCM_PACKETS_PER_SECOND = 10
"""FFmpeg's PCM demuxers size their packets for this rate."""
_TS_PACKET_BYTES, _TS_SYNC_BYTE = 188, 0x47
_RTP_HEADER_BYTES, _RTP_VERSION, _RTP_SEQUENCE_MODULUS = 12, 2, 1 << 16
_MAX_REORDERED_DATAGRAMS = 32
"""A missing RTP datagram is lost once this many later ones have arrived."""


def open_stream(url: str, timeout: float, is_raw: bool = False) -> InputContainer:
    """Connect to `url`. With `is_raw`, the container's packets are the stream's bytes."""
    scheme = get_url_scheme(url) or ""
    if scheme not in _WHITELISTS_BY_SCHEME:
        supported = ", ".join(["http", "https", "srt", *_WHITELISTS_BY_SCHEME])
        raise MediaError(f"{scheme}:// is not supported; use {supported} or a file")
    options = build_stream_open_options(*_WHITELISTS_BY_SCHEME[scheme]) | {"tls_verify": "1"}
    if ca_file := ssl.get_default_verify_paths().cafile:
        options["ca_file"] = ca_file
    if scheme.startswith("rtsp"):
        options["rtsp_flags"] = "prefer_tcp"
    if scheme in ("udp", "rtp"):
        options |= {"buffer_size": str(_UDP_RECEIVE_BUFFER_BYTES), "overrun_nonfatal": "1"}
    if is_raw:  # The demuxer of 8-bit PCM returns its input unchanged.
        options |= {"sample_rate": str(_READ_BYTES * _PCM_PACKETS_PER_SECOND), "probesize": "32"}
    started_at = time.monotonic()
    try:
        location = scheme + url[len(scheme) :]
        return av.open(location, format="u8" if is_raw else None, options=options, timeout=timeout)
    except av.FFmpegError:
        # Some protocols report a timeout as invalid data.
        if time.monotonic() - started_at >= timeout:
            raise TimeoutError from None
        raise


class SocketReader(ByteReader):
    """The bytes of a UDP or TCP URL. FFmpeg receives UDP in a thread that needs no GIL."""

    def __init__(self, url: str, timeout: float) -> None:
        super().__init__()
        self._container = open_stream(url, timeout, is_raw=True)
        self._packets = self._container.demux()

    def close(self) -> None:
        self._packets = iter(())
        self._container.close()

    def _receive_bytes(self) -> bytes | None:
        packet = next(self._packets, None)
        return None if packet is None else bytes(packet)


class RtpReader(ByteReader):
    """Extracts a transport stream from concatenated RTP datagrams (RFC 2250), in their order."""

    def __init__(self, datagrams: ByteReader) -> None:
        super().__init__()
        self._datagrams = datagrams
        self._queue: list[tuple[int, bytes]] = []
        """A heap of payloads, by sequence number without wraparound."""
        self._next_sequence: int | None = None

    @staticmethod
    def is_rtp_transport_stream(datagrams: ByteReader) -> bool:
        size = _get_rtp_header_size(datagrams)
        return size > 0 and datagrams.peek(size + 1)[size:] == bytes([_TS_SYNC_BYTE])

    def _receive_bytes(self) -> bytes | None:
        queue = self._queue
        while not queue or (
            queue[0][0] != self._next_sequence and len(queue) <= _MAX_REORDERED_DATAGRAMS
        ):
            if not self._queue_datagram():
                break
        if not queue:
            self.failure = self._datagrams.failure
            return None
        sequence, payload = heappop(queue)
        self._next_sequence = sequence + 1
        while queue and queue[0][0] == sequence:
            heappop(queue)
        return payload

    def _queue_datagram(self) -> bool:
        """Read one datagram. Return False at the end of the input."""
        datagrams = self._datagrams
        while not (header_size := _get_rtp_header_size(datagrams)):
            if not datagrams.read(1):  # Padding, or the remainder of a damaged datagram.
                return False
        number = int.from_bytes(datagrams.read(header_size)[2:4])
        payload = b""
        while datagrams.peek(1) == bytes([_TS_SYNC_BYTE]):
            payload += datagrams.read(len(datagrams.peek(_TS_PACKET_BYTES)))
        if self._next_sequence is None:
            self._next_sequence = number
        distance = (number - self._next_sequence) % _RTP_SEQUENCE_MODULUS
        is_late = distance >= _RTP_SEQUENCE_MODULUS - 2 * _MAX_REORDERED_DATAGRAMS
        if payload and not is_late:
            heappush(self._queue, (self._next_sequence + distance, payload))
        return True


def _get_rtp_header_size(datagrams: ByteReader) -> int:
    """Return the size of the RTP header that is next in `datagrams`, or 0 if there is none."""
    header = datagrams.peek(_RTP_HEADER_BYTES)
    if len(header) < _RTP_HEADER_BYTES or header[0] >> 6 != _RTP_VERSION:
        return 0
    size = _RTP_HEADER_BYTES + 4 * (header[0] & 0x0F)  # The contributing sources.
    if header[0] & 0x10:  # An extension, which begins with its id and its length in words.
        size += 4 + 4 * int.from_bytes(datagrams.peek(size + 4)[size + 2 :])
    return size
