"""An SRT client that uses the system's libsrt, because PyAV's wheels do not include it.

Piping from `ffmpeg` would expose the passphrase in the process list.
"""

import ctypes
import logging
import socket
import struct
import sys
import time
from collections.abc import Callable
from ctypes.util import find_library
from functools import cache
from urllib.parse import parse_qsl, urlsplit

from vcdstream.media.streams.byte_reader import ByteReader
from vcdstream.util.errors import MediaError

# Constants from srt.h. The URL options have FFmpeg's names and units.
_SRTO_RCVSYN, _SRTO_RCVTIMEO, _SRTO_CONNTIMEO, _SRTO_TRANSTYPE = 2, 14, 36, 50
_SRT_EASYNCRCV = 6002
_TRANSMISSION_TYPES = {"live": 0, "file": 1}
_STRING_OPTIONS = {"passphrase": 26, "streamid": 46, "smoother": 47}
_LATENCY_OPTIONS = {"latency": 23, "tsbpddelay": 23, "rcvlatency": 43, "peerlatency": 44}
_INTEGER_OPTIONS = {
    "mss": 0,
    "ffs": 4,
    "rcvbuf": 6,
    "recv_buffer_size": 9,
    "tsbpd": 22,
    "pbkeylen": 27,
    "ipttl": 29,
    "iptos": 30,
    "tlpktdrop": 31,
    "nakreport": 33,
    "connect_timeout": 36,
    "lossmaxttl": 42,
    "minversion": 45,
    "messageapi": 48,
    "enforced_encryption": 53,
}
_IGNORED_OPTIONS = (
    *("timeout", "rw_timeout", "listen_timeout", "linger", "pkt_size", "payload_size", "maxbw"),
    *("inputbw", "oheadbw", "sndbuf", "send_buffer_size", "snddropdelay", "kmrefreshrate"),
    "kmpreannounce",
)
"""Timeouts, which the source manages itself, and options that affect only sending."""
_MIN_LATENCY_MICROSECONDS = 20_000
"""No retransmission fits in a shorter latency. A smaller value is in milliseconds."""

_RECEIVE_BUFFER_BYTES = 1 << 16
_CONNECT_TIMEOUT_MILLISECONDS = 3000
_ACCEPT_POLL_INTERVAL_SECONDS = 0.05
_HANDSHAKE_SECONDS = 1.0
"""A caller that has not been accepted this long after its request was rejected by libsrt."""
_ListenCallback = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p
)

log = logging.getLogger(__name__)


class SrtReader(ByteReader):
    """An SRT caller or listener."""

    def __init__(self, url: str, timeout: float, heartbeat: Callable[[], None]) -> None:
        super().__init__()
        self._libsrt = _load_libsrt()
        self._message = ctypes.create_string_buffer(_RECEIVE_BUFFER_BYTES)
        self._sockets = [self._check_result(self._libsrt.srt_create_socket())]
        self._listen_callback = _ListenCallback(self._check_caller)
        self._stream_id: bytes | None = None
        self._rejection: tuple[float, str] | None = None
        """When a caller first tried to connect, and the cause if it is not accepted."""
        try:
            self._open_connection(url, timeout, heartbeat)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        while self._sockets:
            self._libsrt.srt_close(self._sockets.pop())

    def _receive_bytes(self) -> bytes | None:
        result = self._libsrt.srt_recvmsg(self._sockets[-1], self._message, _RECEIVE_BUFFER_BYTES)
        return ctypes.string_at(self._message, self._check_result(result)) or None

    def _open_connection(self, url: str, timeout: float, heartbeat: Callable[[], None]) -> None:
        libsrt = self._libsrt
        url_parts = urlsplit(url, allow_fragments=False)  # Stream ids often start with "#!::".
        options = dict(parse_qsl(url_parts.query.replace("+", "%2B")))
        mode = options.pop("mode", "caller" if url_parts.hostname else "listener")
        if mode not in ("caller", "listener"):
            raise MediaError("the SRT option mode must be caller or listener")
        if "srt_streamid" in options:
            options["streamid"] = options.pop("srt_streamid")
        if mode == "listener" and "streamid" in options:
            self._stream_id = options.pop("streamid").encode()
        self._apply_options(options, timeout)
        address = _build_sockaddr(url_parts.hostname or "0.0.0.0", url_parts.port or 0)
        if mode == "listener":
            self._accept_caller(address, timeout, heartbeat)
        elif libsrt.srt_connect(self._sockets[0], address, len(address)) < 0:
            reason = libsrt.srt_rejectreason_str(libsrt.srt_getrejectreason(self._sockets[0]))
            raise MediaError(f"connecting failed: {reason.decode().lower()}")

    def _apply_options(self, options: dict[str, str], timeout: float) -> None:
        if (transmission_type := options.pop("transtype", "live")) not in _TRANSMISSION_TYPES:
            raise MediaError("the SRT option transtype must be live or file")
        # This option resets others, so it is set first.
        self._set_option(_SRTO_TRANSTYPE, _TRANSMISSION_TYPES[transmission_type])
        self._set_option(_SRTO_RCVTIMEO, round(timeout * 1000))
        self._set_option(_SRTO_CONNTIMEO, _CONNECT_TIMEOUT_MILLISECONDS)
        for name, value in options.items():
            if name in _STRING_OPTIONS:
                self._set_option(_STRING_OPTIONS[name], value.encode(), name)
            elif name in _LATENCY_OPTIONS:
                milliseconds = convert_latency(name, _parse_integer(name, value))
                self._set_option(_LATENCY_OPTIONS[name], milliseconds, name)
            elif name in _INTEGER_OPTIONS:
                self._set_option(_INTEGER_OPTIONS[name], _parse_integer(name, value), name)
            elif name not in _IGNORED_OPTIONS:  # It is not quoted: it may be part of a passphrase.
                raise MediaError("the URL has an option that is not one of FFmpeg's SRT options")

    def _accept_caller(self, address: bytes, timeout: float, heartbeat: Callable[[], None]) -> None:
        libsrt, listener = self._libsrt, self._sockets[0]
        self._set_option(_SRTO_RCVSYN, 0)
        self._check_result(libsrt.srt_listen_callback(listener, self._listen_callback, None))
        self._check_result(libsrt.srt_bind(listener, address, len(address)))
        self._check_result(libsrt.srt_listen(listener, 1))
        deadline = time.monotonic() + timeout
        while (accepted_socket := libsrt.srt_accept(listener, None, None)) < 0:
            if self._rejection and time.monotonic() > self._rejection[0] + _HANDSHAKE_SECONDS:
                raise MediaError(self._rejection[1])
            has_timed_out = time.monotonic() > deadline and not self._rejection
            if libsrt.srt_getlasterror(None) != _SRT_EASYNCRCV or has_timed_out:
                raise MediaError("no SRT caller has connected")
            heartbeat()
            time.sleep(_ACCEPT_POLL_INTERVAL_SECONDS)
        self._sockets.append(accepted_socket)
        self._set_option(_SRTO_RCVSYN, 1)

    def _check_caller(self, *arguments: object) -> int:
        """Return 0 to continue a caller's handshake, or -1. libsrt calls this from its thread."""
        is_expected = self._stream_id in (None, arguments[-1])
        cause = (
            "an SRT caller was rejected: its passphrase or transtype differs"
            if is_expected
            else "an SRT caller was rejected: its streamid differs"
        )
        self._rejection = self._rejection or (time.monotonic(), cause)
        return 0 if is_expected else -1

    def _set_option(self, option_id: int, value: int | bytes, name: str = "option") -> None:
        data = value if isinstance(value, bytes) else struct.pack("i", min(value, 2**31 - 1))
        if self._libsrt.srt_setsockflag(self._sockets[-1], option_id, data, len(data)) < 0:
            hint = " (expected 10 to 79 characters)" if name == "passphrase" else ""
            raise MediaError(f"libsrt rejected the {name}{hint}")

    def _check_result(self, result: int) -> int:
        if result < 0:
            raise MediaError(self._libsrt.srt_getlasterror_str().decode().lower())
        return result


@cache
def convert_latency(name: str, value: int) -> int:
    """Return milliseconds for FFmpeg's microseconds, or for the milliseconds of other SRT tools."""
    if not 0 < value < _MIN_LATENCY_MICROSECONDS:
        return value // 1000
    log.warning("The SRT option %s=%d is read as milliseconds, not microseconds", name, value)
    return value


def _parse_integer(name: str, text: str) -> int:
    text = {"true": "1", "false": "0"}.get(text.lower(), text)
    if not text.isdecimal():
        raise MediaError(f"the SRT option {name} must be a non-negative integer")
    return int(text)


@cache
def _load_libsrt() -> ctypes.CDLL:
    name = next(filter(None, map(find_library, ("srt", "srt-gnutls", "srt-openssl"))), None)
    if not name:
        raise MediaError("SRT needs libsrt: apt install libsrt1.5-gnutls, or brew install srt")
    library = ctypes.CDLL(name)
    library.srt_getlasterror_str.restype = library.srt_rejectreason_str.restype = ctypes.c_char_p
    library.srt_startup()
    library.srt_setloglevel(0)
    return library


def _build_sockaddr(host: str, port: int) -> bytes:
    """Return a `sockaddr_in`, or a `sockaddr_in6` if `host` has no IPv4 address."""
    candidates = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
    family, *_, address = min(candidates, key=lambda entry: entry[0] != socket.AF_INET)
    packed_ip = socket.inet_pton(family, str(address[0]))
    body = packed_ip + bytes(8) if family == socket.AF_INET else bytes(4) + packed_ip + bytes(4)
    header = struct.pack("H", family) if sys.platform == "linux" else bytes([len(body) + 4, family])
    return header + port.to_bytes(2) + body
