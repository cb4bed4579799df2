"""Parses HLS playlists into renditions and segment lists."""

import math
import re
from contextlib import suppress
from datetime import tzinfo
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

import m3u8

from vcdstream.media.stream_selection import (
    find_audio_track_index,
    is_description_language,
    select_variant_height,
)
from vcdstream.media.streams.dates import get_stream_zone, to_unix_time
from vcdstream.media.streams.http_client import HttpResponse, StreamHttpClient
from vcdstream.media.streams.options import StreamOptions
from vcdstream.media.streams.segments import (
    MAX_PLAYLIST_BYTES,
    EncryptionKey,
    HttpResource,
    MediaSegment,
    Renditions,
    SegmentList,
    SegmentListLoader,
    check_readable,
)
from vcdstream.util.errors import MediaError

_VIDEO_CODEC_PREFIXES = ("avc", "hvc", "hev", "av0", "vp0", "dvh", "mp4v")
_DESCRIPTION_CHARACTERISTIC = "public.accessibility.describes-video"
_MAX_BACKUP_VARIANTS = 2
_CAUSE_GAP = "the playlist marks a gap"
_CAUSE_DRM = "the stream is protected by DRM or SAMPLE-AES, which is not supported"
_DEFINITION_PATTERN = re.compile(r"^#EXT-X-DEFINE:(.*)$", re.MULTILINE)
_QUOTED_ATTRIBUTE_PATTERN = re.compile(r'([A-Z]+)="([^"]*)"')
_VARIABLE_PATTERN = re.compile(r"\{\$([\w-]+)\}")
_PARSE_ERRORS = KeyError, ValueError, IndexError, TypeError, OverflowError

_Attributes = dict[str, Any]


def select_renditions(
    client: StreamHttpClient, response: HttpResponse, options: StreamOptions
) -> Renditions:
    """Select one variant and its backups, and their audio if that has separate playlists."""
    playlist, zone = _parse_playlist(response, {}), get_stream_zone(options)

    def create_loader(uri: str, unread_responses: list[HttpResponse]) -> SegmentListLoader:
        def load_segment_list() -> SegmentList:
            latest = (
                unread_responses.pop()
                if unread_responses
                else client.fetch_url(urljoin(response.url, uri), MAX_PLAYLIST_BYTES)
            )
            return parse_segment_list(latest, playlist["variables"], zone)

        return load_segment_list

    def create_loaders(entries: list[_Attributes]) -> list[SegmentListLoader]:
        return [create_loader(uri, []) for uri in dict.fromkeys(e["uri"] for e in entries)]

    if not playlist["playlists"]:
        return Renditions([create_loader(response.url, [response])])
    variants = _rank_variants(playlist["playlists"], options.variant)
    track = _select_audio_track(playlist, variants[0], options.track)
    is_audio_separate = bool(track.get("uri"))
    choices = [(variants[0], track)]
    for variant in variants[1:]:
        with suppress(MediaError):
            backup_track = _select_audio_track(playlist, variant, options.track)
            if bool(backup_track.get("uri")) == is_audio_separate:
                choices.append((variant, backup_track))
    del choices[1 + _MAX_BACKUP_VARIANTS :]
    main_loaders = create_loaders([variant for variant, _ in choices])
    if not is_audio_separate:
        return Renditions(main_loaders, is_track_selected=bool(track))
    audio_loaders = create_loaders([backup_track for _, backup_track in choices])
    if _has_video(variants[0]["stream_info"]) and variants[0]["uri"] != track["uri"]:
        return Renditions(main_loaders, audio_loaders, is_track_selected=True)
    return Renditions(audio_loaders, is_track_selected=True)


def parse_segment_list(
    response: HttpResponse, imports: dict[str, str], zone: tzinfo
) -> SegmentList:
    """`imports` are the multivariant playlist's variables. `zone` is for dates that name none."""
    playlist = _parse_playlist(response, imports)
    segments: list[MediaSegment] = []
    next_offset, period = 0, playlist.get("discontinuity_sequence", 0)
    # The last entry of a low-latency playlist has only parts, and no URI yet.
    entries = [entry for entry in playlist["segments"] if "uri" in entry]
    try:
        for sequence, entry in enumerate(entries, playlist["media_sequence"] or 0):
            if not 0 <= entry["duration"] < math.inf:
                raise ValueError(entry["duration"])
            key, init_section = entry.get("key") or {}, entry.get("init_section")
            resource = _parse_resource(response, entry, next_offset, sequence)
            next_offset = resource.byte_range.stop if resource.byte_range else 0
            period += entry["discontinuity"]
            is_protected = key.get("method", "NONE") not in ("NONE", "AES-128")
            loss_cause = (
                _CAUSE_GAP if entry.get("gap_tag") else _CAUSE_DRM if is_protected else None
            )
            date = entry.get("current_program_date_time")
            segment = MediaSegment(
                None if loss_cause else resource,
                sequence,
                sequence + 1,
                entry["duration"],
                date and to_unix_time(date, zone),
                init_section and _parse_resource(response, init_section, 0, 0),
                period,
                begins_period=entry["discontinuity"] or not sequence,
                loss_cause=loss_cause,
            )
            segments.append(segment)
    except _PARSE_ERRORS:
        raise MediaError("the playlist is damaged") from None
    for index in reversed(range(len(segments) - 1)):  # RFC 8216, section 6.3.3.
        segment, next_date = segments[index], segments[index + 1].date
        if segment.date is None and next_date is not None:
            segments[index] = segment._replace(date=next_date - segment.seconds)
    check_readable(segments, _CAUSE_DRM)
    has_ended = playlist["is_endlist"] or playlist["playlist_type"] == "vod"
    return SegmentList(segments, has_ended, playlist.get("targetduration"))


def _parse_playlist(response: HttpResponse, imports: dict[str, str]) -> _Attributes:
    text = response.content.decode("utf-8-sig", errors="replace")
    if not text.lstrip().startswith("#EXTM3U"):
        raise MediaError("the response is not an HLS playlist: it does not begin with #EXTM3U")
    variables = _define_variables(text, response.url, imports)
    text = _VARIABLE_PATTERN.sub(lambda match: variables.get(match[1], match[0]), text)
    try:
        return dict(m3u8.parse(text, custom_tags_parser=_parse_tag), variables=variables)
    except _PARSE_ERRORS:
        raise MediaError("the playlist is damaged") from None


def _parse_tag(line: str, _: int, playlist: _Attributes, state: _Attributes) -> bool:
    """Supplement the m3u8 package's parser. Return whether it must skip `line`."""
    name, _separator, value = line.partition(":")
    if name == "#EXT-X-TARGETDURATION":  # It should be an integer, but some servers write 2.0.
        playlist["targetduration"] = seconds if 0 < (seconds := float(value)) < math.inf else None
        return True
    if name == "#EXT-X-MAP":  # The key that precedes an initialisation section applies to it.
        attributes = {key.lower(): text for key, text in _QUOTED_ATTRIBUTE_PATTERN.findall(value)}
        state["current_segment_map"] = attributes | {"key": state["current_key"]}
        return True
    return False


def _define_variables(text: str, url: str, imports: dict[str, str]) -> dict[str, str]:
    """Return the variables of the `EXT-X-DEFINE` tags in the playlist `text` at `url`."""
    pairs = (parameter.partition("=") for parameter in urlsplit(url).query.split("&"))
    query = {unquote(name): unquote(value) for name, _, value in pairs}
    variables = {}
    for definition in _DEFINITION_PATTERN.findall(text):
        attributes = dict(_QUOTED_ATTRIBUTE_PATTERN.findall(definition))
        if "NAME" in attributes:
            variables[attributes["NAME"]] = attributes.get("VALUE", "")
        for attribute, values in (("IMPORT", imports), ("QUERYPARAM", query)):
            if (name := attributes.get(attribute)) is not None:
                if name not in values:
                    raise MediaError(f"the playlist's variable {attribute}={name!r} has no value")
                variables[name] = values[name]
    return variables


def _has_video(stream_info: _Attributes) -> bool:
    codecs = stream_info.get("codecs", "avc")
    return "resolution" in stream_info or any(codec in codecs for codec in _VIDEO_CODEC_PREFIXES)


def _rank_variants(variants: list[_Attributes], requested_height: int | None) -> list[_Attributes]:
    """Return the best variant, and then the others by their difference in bandwidth from it."""

    def get_height(variant: _Attributes) -> int:
        height = variant["stream_info"].get("resolution", "").strip('"').partition("x")[2]
        return int(height) if height.isdecimal() else 0

    def get_bandwidth(variant: _Attributes) -> int:
        return int(variant["stream_info"].get("bandwidth", 0))

    candidates = [v for v in variants if _has_video(v["stream_info"])] or variants
    best_height = select_variant_height([get_height(v) for v in candidates], requested_height)
    bandwidths = sorted({get_bandwidth(v) for v in candidates if get_height(v) == best_height})
    # Without resolutions, take the median bandwidth: the lowest may be too small to match.
    best_bandwidth = bandwidths[0 if best_height else len(bandwidths) // 2]
    return sorted(
        candidates,
        key=lambda v: (get_height(v) != best_height, abs(get_bandwidth(v) - best_bandwidth)),
    )


def _select_audio_track(
    playlist: _Attributes, variant: _Attributes, requested_track: str | None
) -> _Attributes:
    """Return the attributes of the variant's audio rendition, which are empty if it has none."""

    def get_rank(track: _Attributes) -> tuple[bool, bool, bool]:
        is_secondary = _DESCRIPTION_CHARACTERISTIC in track.get(
            "characteristics", ""
        ) or is_description_language(track.get("language"))
        return not is_secondary, track.get("default") == "YES", track.get("autoselect") == "YES"

    group = "AUDIO", variant["stream_info"].get("audio")
    tracks = [m for m in playlist["media"] if (m.get("type"), m.get("group_id")) == group]
    if not tracks or not requested_track:
        return max(tracks, key=get_rank, default={})
    if not requested_track.isdecimal():  # A description often has the main track's language.
        tracks.sort(key=get_rank, reverse=True)
    labels = [(track.get("language"), track.get("name")) for track in tracks]
    return dict(tracks[find_audio_track_index(labels, requested_track)])


def _parse_resource(
    response: HttpResponse, entry: _Attributes, default_offset: int, sequence: int
) -> HttpResource:
    byte_range, key, key_tag = None, None, entry.get("key") or {}
    if entry.get("byterange"):
        length, _, offset = entry["byterange"].partition("@")
        start = int(offset) if offset else default_offset
        byte_range = range(start, start + int(length))
    if key_tag.get("method") == "AES-128":
        iv = int(key_tag["iv"], 16) if "iv" in key_tag else sequence
        key = EncryptionKey(urljoin(response.url, key_tag["uri"]), iv.to_bytes(16))
    return HttpResource(urljoin(response.url, entry["uri"]), byte_range, key)
