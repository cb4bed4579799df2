"""Opens files and streams with whitelisted formats and protocols, and describes failures."""

import errno
import gc
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from io import BytesIO
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import av
from av.container import InputContainer
from av.stream import Discard

from vcdstream.media.channel_selection import ChannelSelection, is_pcm, select_channels
from vcdstream.media.pcm_header import WAV_PATTERN, RepairedAiffFile, find_understated_chunk
from vcdstream.media.sections import ByteSource, Mp4Splitter, OggSplitter, SectionReader, Splitter
from vcdstream.media.signatures import describe_unreadable_file, get_declared_size
from vcdstream.media.stream_selection import (
    filter_video_streams,
    is_secondary_audio,
    select_streams,
)
from vcdstream.media.transport_splitter import SYNC_PATTERN, TransportStreamSplitter
from vcdstream.model.records import Medium
from vcdstream.util.errors import DemuxError, MediaError
from vcdstream.util.redaction import redact_urls

MAX_FRAME_PIXELS = 8192 * 4320
MAX_STREAMS = 256

# Self-contained formats only: playlists, scripts and image sequences refer to other files.
ALLOWED_CONTAINER_FORMATS = (
    "aac,ac3,aiff,amr,ape,apng,asf,au,av1,avi,caf,dhav,dirac,dnxhd,dts,dv,eac3,flac,flv,gif,gxf,"
    "h263,h264,hevc,ivf,live_flv,loas,lxf,m4v,matroska,mjpeg,mov,mp3,mpeg,mpegts,mpegvideo,mpjpeg,"
    "mxf,nsv,nut,obu,ogg,rm,truehd,vc1,vvc,w64,wav,webp_anim,wtv,wv,yuv4mpegpipe"
)
_SCHEME_PATTERN = re.compile(r"([a-z][a-z0-9+]+)://", re.IGNORECASE)
_LIMIT_OPTIONS = {"max_streams": str(MAX_STREAMS + 1), "max_pixels": str(MAX_FRAME_PIXELS)}
_SIGNATURE_BYTES, _SEEKABLE_SIGNATURE_BYTES = 2048, 1 << 16
_MAX_SKIPPED_SECTION_BYTES = 1 << 18
"""A smaller section that cannot be opened is the debris of a splice. A larger one is an error."""
_MAX_TABLE_SEARCH_BYTES = 5_000_000
_HEADERLESS_FORMATS = {"mpeg", "flv", "live_flv"}
"""A track of these is found only by probing, so a file that lacks a medium is probed for longer."""
_LONG_PROBE_OPTIONS = {"probesize": str(64 << 20), "analyzeduration": str(600 * av.time_base)}
_SECTIONS_PER_COLLECTION = 8
_IMAGE_CODECS = {"mjpeg", "png", "bmp", "webp", "gif", "tiff"}
_STILL_PROBE_PACKETS = 1000


class _Request(NamedTuple):
    """The caller's choice of programme and audio track."""

    programme: str | None = None
    track: str | None = None
    is_reference: bool = False


@dataclass
class MediaInput:
    """An open container and its selected streams. All other streams are discarded."""

    container: InputContainer
    video: av.VideoStream | None
    """Never cover art."""
    audio: tuple[av.AudioStream, ...]
    """The selected track, or the mono tracks of a broadcast master's main mix."""
    unusable_media: Mapping[Medium, str] = field(default_factory=dict, kw_only=True)
    """For each medium that has tracks of which none could be selected, the reason."""
    audio_channels: ChannelSelection = field(default_factory=dict, kw_only=True)
    programme_number: int | None = field(default=None, kw_only=True)
    """The selected programme, if there are several."""
    reopen: "Callable[[], MediaInput] | None" = field(default=None, kw_only=True)
    """Opens a file again. None for a stream."""
    open_sections: "Callable[[], Iterator[MediaInput]] | None" = field(default=None, kw_only=True)
    follows_format_changes: bool = field(default=False, kw_only=True)
    is_shorter_than_declared: bool = field(default=False, kw_only=True)
    is_splice: bool = field(default=False, kw_only=True)
    byte_offset: int = field(default=0, kw_only=True)
    """For a section, these two are as in `SectionStart` and `SectionReader`."""

    def iterate_sections(self) -> "Iterator[MediaInput]":
        """Yield an input for each section of constant format. Each must be read to its end."""
        return self.open_sections() if self.open_sections else iter([self])

    @property
    def is_broadcast(self) -> bool:
        """Whether the format allows its timestamps to be discontinuous."""
        return bool(self.container.format.flags & av.format.Flags.ts_discont.value)

    def demux_packets(self) -> "Iterator[av.Packet[Any]]":
        """Yield the packets of the selected streams in container order."""
        return self.container.demux(tuple(self.streams))

    @property
    def streams(self) -> list[av.VideoStream | av.AudioStream]:
        return [stream for stream in (self.video, *self.audio) if stream]

    @property
    def first_timestamp(self) -> float | None:
        """The earliest start time of a selected stream in seconds, or None if it is unknown."""
        start_times = (
            float(stream.start_time * (stream.time_base or 1))
            for stream in self.streams
            if stream.start_time is not None
        )
        return min(start_times, default=None)

    @property
    def is_truncated(self) -> bool:
        """Whether the container's header or index refers to data beyond the end of the file."""
        if self.is_shorter_than_declared:
            return True
        size = self.container.size or 0
        last_entries = [stream.index_entries[-1] for stream in self.streams if stream.index_entries]
        return size > 0 and any(entry.pos + entry.size > size for entry in last_entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.container.close()


def get_url_scheme(location: str | Path) -> str | None:
    """Return a URL's scheme in lower case, or None for a file path."""
    match = _SCHEME_PATTERN.match(location) if isinstance(location, str) else None
    return match[1].lower() if match else None


def open_media(
    path: str | Path,
    *,
    programme: str | None = None,
    track: str | None = None,
    is_reference: bool = False,
) -> MediaInput:
    """Open a file, or raise `MediaError` with `path` as its location.

    `programme` is a number or a service name, and `track` a language or a 1-based number. Of two
    languages in one stereo pair, a reference uses only the first.
    """
    try:
        return _open_file(Path(path), _Request(programme, track, is_reference))
    except (MediaError, av.FFmpegError, OSError) as error:
        reason = describe_media_error(error)
        if isinstance(error, av.FFmpegError):
            reason = describe_unreadable_file(Path(path)) or reason
        raise MediaError(reason, redact_urls(str(path))) from None


def open_byte_stream(
    source: ByteSource, programme: str | None = None, track: str | None = None
) -> MediaInput:
    """Open the bytes of a stream, whose format may change. `source` is not closed."""
    seekable_source: Any = source if getattr(source, "seekable", bool)() else None
    head, size = b"", _SEEKABLE_SIGNATURE_BYTES if seekable_source else _SIGNATURE_BYTES
    while len(head) < size and (data := source.read(size - len(head))):
        head += data
    splitter, options = _create_splitter(head), build_stream_open_options("none")
    if seekable_source and not splitter:
        seekable_source.seek(0)
        return create_media_input(av.open(source, "r", options=options), programme, track)
    if WAV_PATTERN.match(head):  # A server cannot know the length.
        options["ignore_length"] = "1"
    if not splitter and head[4:8] == b"ftyp":
        splitter = Mp4Splitter()
    reader = SectionReader(source, splitter, head)
    sections = _open_sections(reader, options, _Request(programme, track))
    first_section = next(sections)
    return replace(
        first_section,
        open_sections=partial(chain, [first_section], sections),
        follows_format_changes=splitter is not None,
    )


def build_stream_open_options(protocols: str, extra_formats: str = "") -> dict[str, str]:
    """Return FFmpeg's options for a stream. The frame rate is not probed, to start sooner."""
    formats = f"{ALLOWED_CONTAINER_FORMATS},{extra_formats}"
    return _build_open_options(protocols, formats) | {"fpsprobesize": "0"}


def create_media_input(
    container: InputContainer,
    programme: str | None = None,
    track: str | None = None,
) -> MediaInput:
    """Select the streams to read and discard the rest. On `MediaError`, `container` is closed."""
    return _select_input(container, _Request(programme, track))


def _select_input(
    container: InputContainer,
    request: _Request,
    open_copy: Callable[[], InputContainer] | None = None,
) -> MediaInput:
    """`open_copy` opens the same file again, so that its contents can inform the selection."""
    try:
        if len(container.streams) > MAX_STREAMS:
            raise MediaError(f"it has more than {MAX_STREAMS} streams")
        still_indices = _find_still_streams(container, open_copy)
        selection = select_streams(container, request.programme, request.track, still_indices)
        video, candidates = selection.video, selection.audio_candidates
        channels = _select_audio(candidates, request.is_reference, open_copy)
        audio = tuple(stream for stream in candidates if stream.index in channels)
        unusable_media: dict[Medium, str] = {}
        if not video and "video" in selection.undecodable_types:
            unusable_media["video"] = "its codec is not supported"
        if not audio and candidates:
            unusable_media["audio"] = "it is data, such as Dolby E"
        elif not audio and "audio" in selection.undecodable_types:
            unusable_media["audio"] = "its codec is not supported"
        if video is None and not audio:
            raise MediaError("it has no decodable video or audio stream")
        if video and video.cctx.width * video.cctx.height > MAX_FRAME_PIXELS:
            raise MediaError("its frame size is larger than 8192x4320")
    except (MediaError, av.FFmpegError, OSError):
        container.close()
        raise
    _discard_other_streams(container, [stream.index for stream in (video, *audio) if stream])
    if video:  # The frame size can change in mid-stream.
        video.cctx.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
    return MediaInput(
        container,
        video,
        audio,
        unusable_media=unusable_media,
        audio_channels=channels,
        programme_number=selection.programme_number,
    )


def _discard_other_streams(container: InputContainer, stream_indices: list[int]) -> None:
    for stream in container.streams:
        if stream.index not in stream_indices:
            stream.discard = Discard.all


def _find_still_streams(
    container: InputContainer, open_copy: Callable[[], InputContainer] | None
) -> set[int]:
    """Return the indices of the video streams that have a single frame, beside other streams."""
    streams = filter_video_streams(list(container.streams))
    if len(streams) + len(container.streams.audio) < 2 or container.programs:
        return set()
    if len(streams) < 2 and not any(s.frames == 1 or s.cctx.name in _IMAGE_CODECS for s in streams):
        return set()
    if open_copy is None:
        image_indices = {stream.index for stream in streams if stream.cctx.name in _IMAGE_CODECS}
        return image_indices if len(image_indices) < len(streams) else set()
    packet_counts = {stream.index: 0 for stream in streams if stream.frames <= 1}
    if packet_counts:
        with open_copy() as copy, suppress(av.FFmpegError):
            for packet in islice(copy.demux(), _STILL_PROBE_PACKETS):
                if packet.size and packet.stream_index in packet_counts:
                    packet_counts[packet.stream_index] += 1
                    if min(packet_counts.values()) > 1:
                        break
    is_only_video = len(streams) == 1  # It may merely begin late.
    return {i for i, total in packet_counts.items() if total == 1 or not (total or is_only_video)}


def _select_audio(
    candidates: list[av.AudioStream],
    is_reference: bool,
    open_copy: Callable[[], InputContainer] | None,
) -> ChannelSelection:
    """Select the first of `candidates`, or from all its peers if it is PCM, as in a master."""
    if not candidates:
        return {}
    best = candidates[0]
    peers = [best]
    if is_pcm(best):
        peers = [
            s for s in candidates if is_pcm(s) and is_secondary_audio(s) == is_secondary_audio(best)
        ]
    if open_copy and (is_pcm(best) or (is_reference and best.cctx.channels == 2)):
        with open_copy() as copy:
            _discard_other_streams(copy, indices := [stream.index for stream in peers])
            channels = select_channels(copy, indices, is_reference)
        if channels is not None:
            others = [stream for stream in candidates if stream not in peers]
            return channels or _select_audio(others, is_reference, open_copy)
    is_master = all(stream.cctx.channels == 1 for stream in peers)
    return {stream.index: None for stream in (peers if is_master else [best])}


def _create_splitter(head: bytes) -> Splitter | None:
    """Return a splitter if the file that begins with `head` can change its format."""
    if head.startswith(b"OggS"):
        return OggSplitter()
    if head[4:8] in (b"ftyp", b"moov"):
        return Mp4Splitter() if b"mvex" in head else None
    match = SYNC_PATTERN.search(head[:_SIGNATURE_BYTES])
    return TransportStreamSplitter() if match and len(set(match[0])) > 2 else None


def _open_sections(
    reader: SectionReader, options: dict[str, str], request: _Request, must_exist: bool = True
) -> Iterator[MediaInput]:
    """Yield each section that has a decodable stream. The errors of others are raised last.

    The containers are left to the garbage collector, because queued packets still need them.
    """
    failure: Exception | None = None
    has_succeeded = False
    for section_number in count(1):
        start_byte_count = reader.byte_offset + len(reader.start.header)
        error: Exception | None = None
        try:
            container = av.open(reader, "r", options=options)
            if has_succeeded or not must_exist:
                section = _select_input(container, _relax_request(container, request))
            else:
                section = _select_input(container, request)
        except (MediaError, av.FFmpegError) as caught:
            error = caught
        else:
            has_succeeded = True
            if section.programme_number is not None:
                request = request._replace(programme=str(section.programme_number))
            yield replace(section, is_splice=reader.start.is_splice, byte_offset=reader.byte_offset)
        if isinstance(error, MediaError) and must_exist and not has_succeeded:
            raise error  # A live source would otherwise be read for ever.
        has_next_section = reader.advance_section()
        is_large = reader.byte_count - start_byte_count > _MAX_SKIPPED_SECTION_BYTES
        if error and (is_large or not (has_next_section or has_succeeded)):
            failure = failure or error
        if not has_next_section:
            break
        if section_number % _SECTIONS_PER_COLLECTION == 0:
            gc.collect()  # Containers are in reference cycles.
    if failure:
        raise failure


def _relax_request(container: InputContainer, request: _Request) -> _Request:
    """Drop the parts of `request` that an inserted advert lacks."""
    if len(container.programs) < 2:
        request = request._replace(programme=None)
    with suppress(MediaError):
        select_streams(container, request.programme, request.track)
        return request
    return request._replace(track=None)


def describe_media_error(error: BaseException) -> str:
    """Return the redacted cause of a failure to open or read media, without the location."""
    if isinstance(error, MediaError):
        return redact_urls(error.cause if isinstance(error, DemuxError) else error.reason)
    if isinstance(error, av.ExitError | TimeoutError):
        return "no data came in time"
    if isinstance(error, av.InvalidDataError | av.EOFError | av.ArgumentError):
        return "it is not video or sound in a known format, or it is damaged or cut off"
    if getattr(error, "errno", None) == errno.EIO and "://" in str(error):
        uses_tls = "s://" in str(error)
        return "the connection was broken" + ", or its certificate is not trusted" * uses_tls
    return format_system_error(error)


def format_system_error(error: BaseException) -> str:
    """Return the redacted message of an OS or library error, with a lower-case first letter."""
    message = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return redact_urls(message[0].lower() + message[1:])


def _build_open_options(protocols: str, formats: str) -> dict[str, str]:
    whitelists = {"protocol_whitelist": protocols, "format_whitelist": formats}
    # A transport stream whose PIDs change continues in the same FFmpeg streams.
    return _LIMIT_OPTIONS | whitelists | {"merge_pmt_versions": "1"}


def _open_file(path: Path, request: _Request) -> MediaInput:
    file_stat = path.stat()
    if stat.S_ISDIR(file_stat.st_mode):
        raise MediaError("it is a directory, not a file")
    if not stat.S_ISREG(file_stat.st_mode):
        raise MediaError("it is not a regular file")
    if not file_stat.st_size:
        raise MediaError("the file is empty")
    options = _build_open_options("file", ALLOWED_CONTAINER_FORMATS)
    with path.open("rb") as file:
        head = file.read(_SEEKABLE_SIGNATURE_BYTES)
        chunk_offset = find_understated_chunk(file)
    if chunk_offset and WAV_PATTERN.match(head):
        options["ignore_length"] = "1"

    def open_container() -> InputContainer:
        if chunk_offset and not WAV_PATTERN.match(head):
            return av.open(RepairedAiffFile(path, chunk_offset), "r", options=options)
        try:
            return av.open(f"file:{path.absolute()}", options=options)
        except av.EOFError:  # FFmpeg reads a short transport stream to its end to find the tables.
            if not isinstance(splitter := _create_splitter(head), TransportStreamSplitter):
                raise
            with path.open("rb") as file:
                reader = SectionReader(BytesIO(file.read(_MAX_TABLE_SEARCH_BYTES)), splitter)
            return next(_open_sections(reader, options, request)).container

    def open_sections() -> Iterator[MediaInput]:
        try:
            with path.open("rb") as file:
                splitter = TransportStreamSplitter() if is_transport else _create_splitter(head)
                for section in _open_sections(
                    SectionReader(file, splitter), options, request, False
                ):
                    if [s.id for s in section.audio] == [s.id for s in media_input.audio]:
                        channels = media_input.audio_channels.values()
                        section.audio_channels = dict(
                            zip(section.audio_channels, channels, strict=True)
                        )
                    yield section
        except (MediaError, OSError) as error:
            raise MediaError(describe_media_error(error), redact_urls(str(path))) from None

    container = open_container()
    format_name, streams = container.format.name, container.streams
    if format_name in _HEADERLESS_FORMATS and not (streams.video and streams.audio):
        container.close()
        options |= _LONG_PROBE_OPTIONS
        container = open_container()
    media_input = _select_input(container, request, open_container)
    media_input.is_shorter_than_declared = get_declared_size(head) > file_stat.st_size
    is_transport = format_name == "mpegts"
    if is_transport or (format_name.startswith(("ogg", "mov")) and _create_splitter(head)):
        media_input.open_sections = open_sections
    media_input.reopen = partial(open_media, path, **request._asdict())
    return media_input
