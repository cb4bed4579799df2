"""Detects a stream's protocol and connects with the matching client."""

import math
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

from vcdstream.media.container import create_media_input, get_url_scheme
from vcdstream.media.demuxer import MediaPacket, read_packets
from vcdstream.media.streams import dash, hls
from vcdstream.media.streams.byte_reader import ByteReader
from vcdstream.media.streams.events import Checkpoint, StreamItem
from vcdstream.media.streams.ffmpeg_client import RtpReader, SocketReader, open_stream
from vcdstream.media.streams.http_body import HttpBody
from vcdstream.media.streams.http_client import (
    DEFAULT_TIMEOUT_SECONDS,
    HttpResponse,
    StreamHttpClient,
)
from vcdstream.media.streams.options import StreamOptions
from vcdstream.media.streams.periods import SegmentedStream
from vcdstream.media.streams.segments import MAX_PLAYLIST_BYTES, StreamPosition
from vcdstream.media.streams.srt import SrtReader
from vcdstream.util.errors import MediaError

_PLAYLIST_SUFFIXES = (".m3u8", ".m3u", ".mpd", ".pls")
_PLAYLIST_START_PATTERN = re.compile(
    rb"(\xef\xbb\xbf)?\s*(#EXT|\[playlist\]|https?://|(<[^\0]*)?<MPD)", re.IGNORECASE
)
_PLAYLIST_URL_PATTERN = re.compile(r"^(?:File\d+=)?(https?://\S+)", re.IGNORECASE | re.MULTILINE)
_PROBE_BYTES = 2048
"""How much of a response is read to detect whether it is a playlist."""
_MAX_INDIRECTIONS = 2
"""How many radio playlists may lie between the configured URL and the stream."""


class StreamConnector:
    """Connects to one source repeatedly, and tracks its position so that nothing is read twice."""

    def __init__(
        self,
        options: StreamOptions,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        heartbeat: Callable[[], None] = lambda: None,
        position: StreamPosition | None = None,
        get_start_time: Callable[[], float] = lambda: 0.0,
    ) -> None:
        """`get_start_time` returns the time of a connection's first packet, once that is due."""
        self._options, self._timeout, self._heartbeat = options, timeout, heartbeat
        self._position, self._get_start_time = position or StreamPosition(), get_start_time

    def read_connection(self, resources: ExitStack) -> Generator[StreamItem, None, None]:
        """Yield the items of one connection, or raise `MediaError`, `FFmpegError` or `OSError`.

        The packets can be decoded until `resources` is closed. A port that is listened on is
        released earlier, when the iterator is closed.
        """
        url, timeout = self._options.url, self._timeout
        scheme = get_url_scheme(url)
        if scheme in ("http", "https"):
            with StreamHttpClient(url, self._options.headers, timeout) as client:
                yield from self._read_http(url, client, _MAX_INDIRECTIONS)
        elif scheme == "srt":
            with closing(SrtReader(url, timeout, self._heartbeat)) as srt_reader:
                yield from self._read_bytes(srt_reader)
        elif scheme in ("udp", "rtp", "tcp"):
            yield from self._read_socket(re.sub("(?i)^rtp", "udp", url), resources)
        else:
            yield from self._read_with_ffmpeg(url, resources)

    def _read_socket(self, url: str, resources: ExitStack) -> Iterator[MediaPacket]:
        with closing(SocketReader(url, self._timeout)) as reader:
            if get_url_scheme(url) == "udp" and RtpReader.is_rtp_transport_stream(reader):
                yield from self._read_bytes(RtpReader(reader))
                return
            if get_url_scheme(self._options.url) != "rtp":
                yield from self._read_bytes(reader)
                return
        yield from self._read_with_ffmpeg(self._options.url, resources)  # Another RTP payload.

    def _read_with_ffmpeg(self, url: str, resources: ExitStack) -> Iterator[MediaPacket]:
        container, options = open_stream(url, self._timeout), self._options
        media_input = create_media_input(container, options.programme, options.track)
        return read_packets(resources.enter_context(media_input), self._get_start_time())

    def _read_bytes(self, reader: ByteReader) -> Iterator[MediaPacket]:
        media_input = reader.open_input(self._options.programme, self._options.track)
        return reader.read_packets(media_input, self._get_start_time())

    def _read_http(
        self, url: str, client: StreamHttpClient, remaining_hops: int
    ) -> Iterator[StreamItem]:
        has_suffix = urlsplit(url).path.lower().endswith(_PLAYLIST_SUFFIXES)
        with closing(HttpBody(client, url, requests_range=not has_suffix)) as body:
            first_bytes = body.peek(_PROBE_BYTES)
            is_text = b"\0" not in first_bytes
            if not (_PLAYLIST_START_PATTERN.match(first_bytes) or (has_suffix and is_text)):
                yield from self._read_http_media(body)
                return
            response = body.read_response(MAX_PLAYLIST_BYTES)
        if b"<MPD" in response.content:
            renditions = dash.select_renditions(client, response, self._options)
        elif b"#EXT-X-" in response.content:
            renditions = hls.select_renditions(client, response, self._options)
        else:
            stream_url = _find_stream_url(response, remaining_hops)
            yield from self._read_http(stream_url, client, remaining_hops - 1)
            return
        stream = SegmentedStream(
            renditions, self._options, client, self._position, self._timeout, self._heartbeat
        )
        yield from stream.read_items(self._get_start_time)

    def _read_http_media(self, body: HttpBody) -> Iterator[StreamItem]:
        """Read a stream, or a file unless the same file was read to its end before."""
        prefix, checkpoint = f"file {body.length} ", self._position.checkpoint or ""
        if checkpoint.startswith(prefix) and checkpoint == prefix + body.get_identity():
            raise MediaError("this is a file, not a live stream, and it has been searched")
        latest_time = -math.inf
        for packet in self._read_bytes(body):
            latest_time = max(latest_time, packet.time)
            yield packet
        if body.length:
            self._position.checkpoint = prefix + body.get_identity()
            yield Checkpoint(latest_time, self._position.checkpoint)


def _find_stream_url(response: HttpResponse, remaining_hops: int) -> str:
    """Return the first URL in a radio station's playlist of mirror servers."""
    text = response.content.decode("utf-8-sig", errors="replace")
    if not remaining_hops or not (url_match := _PLAYLIST_URL_PATTERN.search(text)):
        raise MediaError("the response is neither a stream nor a playlist")
    if len(set(re.findall("#EXTINF.*", text))) > 1:
        raise MediaError("the URL is a list of channels: give it as a playlist")
    return url_match[1]
