"""Reads named channels from IPTV M3U playlists."""

import logging
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl

from vcdstream.util.errors import VcdstreamError
from vcdstream.util.redaction import redact_urls
from vcdstream.util.tables import normalize_text
from vcdstream_daemon.settings.sources import IptvPlaylist, Source

MAX_CHANNEL_LIST_BYTES = 64 << 20
MAX_UNSELECTED_CHANNELS = 200
"""A playlist with more channels is rejected unless its `channels` setting selects some."""

_HEADER_BY_VLC_OPTION = {"http-user-agent": "User-Agent", "http-referrer": "Referer"}
_ATTRIBUTE_PATTERN = re.compile(r'(?<![\w-])([\w-]+)="([^"]*)"')

log = logging.getLogger(__name__)


class ListedChannel(NamedTuple):
    line_number: int
    name: str
    id: str
    url: str
    headers: dict[str, str]

    def to_source(self, name: str) -> Source:
        try:
            return Source.from_values(name=name, url=self.url, headers=self.headers)
        except VcdstreamError as error:
            raise VcdstreamError(f"line {self.line_number}: {error}") from None


def read_channel_list(playlist: IptvPlaylist) -> list[Source]:
    """Return a source for each of `playlist.channels`, or for every channel if that is empty."""
    try:
        text = _load_bytes(playlist.location).decode("utf-8-sig")
        if "#EXT-X-" in text:
            raise VcdstreamError("it is one HLS stream, not a list of channels: add it as a source")
        channels = list(parse_channels(text))
        if playlist.channels:
            return _select_named_channels(channels, playlist.channels)
        return _select_all_channels(channels)
    except UnicodeDecodeError:
        reason = "it is not UTF-8 text: save it as UTF-8"
    except (VcdstreamError, OSError) as error:
        reason = getattr(error, "strerror", None) or str(error)
    raise VcdstreamError(redact_urls(f"{playlist.location}: {reason}"))


def parse_channels(text: str) -> Iterator[ListedChannel]:
    name, attributes, headers = "", dict[str, str](), dict[str, str]()
    for line_number, line in enumerate(map(str.strip, text.splitlines()), 1):
        tag, _, tag_value = line.partition(":")
        if tag.upper() == "#EXTINF":
            attributes = {
                key.lower(): value for key, value in _ATTRIBUTE_PATTERN.findall(tag_value)
            }
            title = _ATTRIBUTE_PATTERN.sub("", tag_value).partition(",")[2]
            name = _collapse_whitespace(title or attributes.get("tvg-name", ""))
        elif tag.upper() == "#EXTVLCOPT":
            option, _, value = tag_value.partition("=")
            if header := _HEADER_BY_VLC_OPTION.get(option.strip().lower()):
                headers[header] = value
        elif line and not line.startswith("#"):
            url, _, encoded_headers = line.partition("|")  # Kodi's syntax for headers.
            headers |= parse_qsl(encoded_headers)
            yield ListedChannel(line_number, name, attributes.get("tvg-id", ""), url, headers)
            name, attributes, headers = "", {}, {}


def _load_bytes(location: str) -> bytes:
    if re.match("https?://", location, re.IGNORECASE):
        # Imported lazily, because most commands do not need HTTP.
        from vcdstream.media.streams.http_client import StreamHttpClient

        with StreamHttpClient(location) as client:
            return client.fetch_url(location, MAX_CHANNEL_LIST_BYTES).content
    path = Path(location).expanduser()
    if path.stat().st_size > MAX_CHANNEL_LIST_BYTES:
        raise VcdstreamError(f"it is larger than {MAX_CHANNEL_LIST_BYTES >> 20} MB")
    return path.read_bytes()


def _collapse_whitespace(name: str) -> str:
    return " ".join(name.split())


def _get_lookup_key(name: str) -> str:
    return normalize_text(name).casefold()


def _select_named_channels(channels: list[ListedChannel], names: Sequence[str]) -> list[Source]:
    channel_by_key = {
        _get_lookup_key(label): channel
        for channel in reversed(channels)
        for label in (channel.id, channel.name)
        if label
    }
    sources = []
    for name in map(_collapse_whitespace, names):
        if not (channel := channel_by_key.get(_get_lookup_key(name))):
            similar_keys = get_close_matches(_get_lookup_key(name), channel_by_key)
            similar_names = dict.fromkeys(channel_by_key[key].name for key in similar_keys)
            hint = f" (close: {', '.join(similar_names)})" if similar_names else ""
            raise VcdstreamError(f"it has no channel {name!r}{hint}")
        sources.append(channel.to_source(channel.name or name))
    return sources


def _select_all_channels(channels: list[ListedChannel]) -> list[Source]:
    if len(channels) > MAX_UNSELECTED_CHANNELS:
        raise VcdstreamError(
            f"it has {len(channels)} channels: name those to watch "
            f"(required above {MAX_UNSELECTED_CHANNELS})"
        )
    sources: dict[str, Source] = {}
    for channel in channels:
        source = channel.to_source(channel.name)
        if sources.setdefault(source.name, source) != source:
            log.warning(
                "%s is listed again on line %d; only the first entry is watched",
                source.name,
                channel.line_number,
            )
    if not sources:
        raise VcdstreamError("it lists no channel")
    return list(sources.values())
