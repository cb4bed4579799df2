"""Expands the periods of a DASH manifest into segments, by the DASH-IF timing model."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urljoin
from xml.etree.ElementTree import Element

from vcdstream.media.stream_selection import (
    find_audio_track_index,
    is_description_language,
    select_variant_height,
)
from vcdstream.media.streams.options import StreamOptions
from vcdstream.media.streams.segments import (
    HttpResource,
    MediaSegment,
    PresentationTiming,
    check_readable,
)
from vcdstream.model.records import Medium, Span
from vcdstream.util.errors import MediaError

MAX_SEGMENTS = 200_000
_LIVE_WINDOW_SECONDS = 120.0
"""How much of a live stream is listed, regardless of how much the server retains."""
_MIN_OVERLAP_SECONDS = 0.02
"""A segment that overlaps its period by less is outside it."""
_DURATION_ROUNDING_SECONDS = 0.25
"""Packagers round `mediaPresentationDuration` down, and omit the delay of reordered frames."""
_PLACEHOLDER_SECONDS = 2
"""The duration of the segments that stand for a period without readable media."""
_CAUSE_DRM = "the stream is protected by DRM, which is not supported"
_DURATION_PATTERN = re.compile(
    r"P(?:0Y)?(?:0M)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?)?"
)
_TEMPLATE_FIELD_PATTERN = re.compile(r"\$(\w*)(?:%0(\d\d?)d)?\$")
_TRICK_MODE_PATH = "{*}EssentialProperty[@schemeIdUri='http://dashif.org/guidelines/trickmode']"
_SECONDARY_ROLES = {"description", "commentary", "supplementary", "emergency"}
_AUDIO_PURPOSE_SCHEME, _VISUALLY_IMPAIRED_PURPOSE = "urn:tva:metadata:cs:AudioPurposeCS:2007", "1"


class LiveEdge(NamedTuple):
    start_date: float
    """The Unix time of position 0."""
    position: float


class _Representation(NamedTuple):
    levels: tuple[Element, ...]
    """The MPD, Period, AdaptationSet and Representation elements. Each inherits from its parent."""

    def get_attribute(self, name: str, default: str = "") -> str:
        return next((e.attrib[name] for e in self.levels[:1:-1] if name in e.attrib), default)

    def find_elements(self, path: str) -> list[Element]:
        return [element for level in self.levels for element in level.findall(path)]

    @property
    def medium(self) -> str:
        content_type = self.get_attribute("contentType") or self.get_attribute("mimeType")
        return content_type.partition("/")[0]


class _TimelineEntry(NamedTuple):
    """Consecutive segments of one duration."""

    number: int
    start_ticks: int
    duration_ticks: int
    segment_count: float
    """Infinite if they continue to the end of the period."""


class _Addressing:
    """The `SegmentTemplate`, `SegmentList` or `SegmentBase` of a representation."""

    def __init__(self, manifest_url: str, representation: _Representation) -> None:
        self._representation, self._base_url = representation, manifest_url
        for level in representation.levels:
            self._base_url = urljoin(self._base_url, (level.findtext("{*}BaseURL") or "").strip())
        self._tag = next(
            (
                f"{{*}}{name}"
                for level in reversed(representation.levels)
                for name in ("SegmentTemplate", "SegmentList", "SegmentBase")
                if level.find(f"{{*}}{name}") is not None
            ),
            "{*}SegmentBase",
        )
        self._attributes = {
            name: value
            for element in representation.find_elements(self._tag)
            for name, value in element.attrib.items()
        }
        self._segment_urls = representation.find_elements(f"{self._tag}/{{*}}SegmentURL")
        self._start_number = int(self._attributes.get("startNumber", 1))
        self.timescale = int(self._attributes.get("timescale", 1))
        self.offset_ticks = int(self._attributes.get("presentationTimeOffset", 0))

    def list_entries(self, period_seconds: float) -> list[_TimelineEntry]:
        number, ticks = self._start_number, self.offset_ticks
        timelines = self._representation.find_elements(f"{self._tag}/{{*}}SegmentTimeline")
        if not timelines and "duration" in self._attributes:
            last_number = float(self._attributes.get("endNumber", math.inf))
            count = len(self._segment_urls) or last_number - number + 1
            return [_TimelineEntry(number, ticks, int(self._attributes["duration"]), count)]
        if not timelines:  # One file holds the period. It is listed once its duration is known.
            is_known = period_seconds < math.inf
            duration_ticks = math.ceil(period_seconds * self.timescale) if is_known else 0
            return [_TimelineEntry(number, ticks, duration_ticks, 1)] if duration_ticks > 0 else []
        elements, entries = timelines[-1].findall("{*}S"), list[_TimelineEntry]()
        for element, following in zip(elements, [*elements[1:], None], strict=False):
            number, ticks = int(element.get("n", number)), int(element.get("t", ticks))
            duration_ticks, count = int(element.attrib["d"]), int(element.get("r", 0)) + 1
            if count <= 0 and (following is None or "t" not in following.attrib):
                return [*entries, _TimelineEntry(number, ticks, duration_ticks, math.inf)]
            if count <= 0 and following is not None:
                count = max(math.ceil((int(following.attrib["t"]) - ticks) / duration_ticks), 0)
            entries.append(_TimelineEntry(number, ticks, duration_ticks, count))
            number, ticks = number + count, ticks + count * duration_ticks
        return entries

    def build_media_resource(self, number: int, ticks: int) -> HttpResource:
        if "media" in self._attributes:
            return self._expand_template("media", Number=str(number), Time=str(ticks))
        if self._segment_urls:
            element = self._segment_urls[number - self._start_number]
            return self._build_resource(element.get("media", ""), element.get("mediaRange"))
        return HttpResource(self._base_url)

    def build_init_resource(self) -> HttpResource | None:
        if "initialization" in self._attributes:
            return self._expand_template("initialization")
        for element in self._representation.find_elements(f"{self._tag}/{{*}}Initialization")[-1:]:
            if element.get("sourceURL") or not self._tag.endswith("SegmentBase"):
                return self._build_resource(element.get("sourceURL", ""), element.get("range"))
        return None

    def _expand_template(self, attribute: str, **segment_fields: str) -> HttpResource:
        fields = segment_fields | {
            "": "$",
            "RepresentationID": self._representation.get_attribute("id"),
            "Bandwidth": self._representation.get_attribute("bandwidth"),
        }
        template = self._attributes[attribute]
        path = _TEMPLATE_FIELD_PATTERN.sub(lambda m: fields[m[1]].zfill(int(m[2] or 0)), template)
        return self._build_resource(path, None)

    def _build_resource(self, path: str, range_text: str | None) -> HttpResource:
        first, _, last = (range_text or "").partition("-")
        byte_range = range(int(first), int(last) + 1) if range_text else None
        return HttpResource(urljoin(self._base_url, path), byte_range)


def parse_duration(text: str | None, default: float) -> float:
    if not text:
        return default
    if not (match := _DURATION_PATTERN.fullmatch(text.strip())):
        raise ValueError(text)
    return sum(
        float(count or 0) * unit_seconds
        for count, unit_seconds in zip(match.groups(), (86400, 3600, 60, 1), strict=True)
    )


def list_media(root: Element, options: StreamOptions) -> list[Medium]:
    """Return the media that any period has. Raise `MediaError` if none has the requested track."""
    periods, media = root.findall("{*}Period"), list[Medium](("video", "audio"))
    errors = []
    for period in periods if options.track else ():
        try:
            _find_requested_track(_list_adaptation_sets(root, period, "audio"), options.track or "")
        except MediaError as error:
            errors.append(error)
    if errors and len(errors) == len(periods):
        raise errors[0]
    return [m for m in media if any(_list_adaptation_sets(root, period, m) for period in periods)]


def expand_periods(
    root: Element, url: str, medium: Medium, options: StreamOptions, edge: LiveEdge | None
) -> list[MediaSegment]:
    """Return the segments of `medium`. Open-ended ones are listed up to one beyond `edge`."""
    segments: list[MediaSegment] = []
    total_seconds = parse_duration(root.get("mediaPresentationDuration"), math.inf)
    for period, span in _find_period_spans(root, url, is_live=edge is not None):
        representation = _select_representation(root, period, medium, options)
        media_end = span.end + _DURATION_ROUNDING_SECONDS * (span.end == total_seconds)
        for segment in _expand_period(url, representation, span, media_end, edge):
            if segments and segments[-1].end > segment.start:
                segments[-1] = segments[-1]._replace(end=max(segment.start, segments[-1].start))
            segments.append(segment)
            if len(segments) > MAX_SEGMENTS:
                raise MediaError(f"the manifest lists more than {MAX_SEGMENTS} segments")
    check_readable(segments, _CAUSE_DRM)
    return segments


def _find_period_spans(root: Element, url: str, is_live: bool) -> list[tuple[Element, Span]]:
    """Return the periods whose start is known. A live period without one is only announced."""
    periods = root.findall("{*}Period")
    starts = [parse_duration(period.get("start"), math.inf) for period in periods]
    durations = [parse_duration(period.get("duration"), math.inf) for period in periods]
    if starts and starts[0] == math.inf:
        starts[0] = 0.0
    total_seconds = parse_duration(root.get("mediaPresentationDuration"), math.inf)
    next_starts = [*starts[1:], total_seconds]
    for index in range(1, len(periods)):
        if starts[index] == math.inf:
            starts[index] = starts[index - 1] + durations[index - 1]
        if starts[index] == math.inf and max(next_starts[index], durations[index]) < math.inf:
            starts[index] = next_starts[index] - durations[index]
        if starts[index] == math.inf and (not is_live or next_starts[index] < math.inf):
            starts[index] = starts[index - 1] + _measure_period(root, periods[index - 1], url)
    spans, next_start = [], total_seconds
    for period, start, duration in reversed(list(zip(periods, starts, durations, strict=True))):
        end = min(start + duration, next_start)
        if end == math.inf and not is_live:
            end = start + _measure_period(root, period, url)
        if start < end:
            spans.append((period, Span(start, end)))
            next_start = start
    return spans[::-1]


def _measure_period(root: Element, period: Element, url: str) -> float:
    """Return the duration of the segments that `period` lists, or infinity if they have no end."""
    for medium in ("video", "audio"):
        for representations in _list_adaptation_sets(root, period, medium):
            addressing = _Addressing(url, representations[0])
            for last in addressing.list_entries(math.inf)[-1:]:
                end_ticks = last.start_ticks + last.segment_count * last.duration_ticks
                return (end_ticks - addressing.offset_ticks) / addressing.timescale
    return math.inf


def _list_adaptation_sets(
    root: Element, period: Element, medium: str
) -> list[list[_Representation]]:
    adaptation_sets = [
        [_Representation((root, period, group, e)) for e in group.findall("{*}Representation")]
        for group in period.findall("{*}AdaptationSet")
        if group.find(_TRICK_MODE_PATH) is None
    ]
    return [group for group in adaptation_sets if group and group[0].medium == medium]


def _select_representation(
    root: Element, period: Element, medium: Medium, options: StreamOptions
) -> _Representation | None:
    if not (adaptation_sets := _list_adaptation_sets(root, period, medium)):
        return None
    if medium == "audio":
        if options.track:
            with suppress(MediaError):  # An advert can have other languages than the programme.
                return _find_requested_track(adaptation_sets, options.track)
        return max((group[0] for group in adaptation_sets), key=_rank_audio_track)
    variants = sorted(
        (variant for group in adaptation_sets for variant in group),
        key=lambda variant: int(variant.get_attribute("bandwidth", "0")),
    )
    heights = [int(variant.get_attribute("height", "0")) for variant in variants]
    return variants[heights.index(select_variant_height(heights, options.variant))]


def _find_requested_track(
    adaptation_sets: list[list[_Representation]], requested_track: str
) -> _Representation:
    tracks = [group[0] for group in adaptation_sets]
    if not requested_track.isdecimal():  # A description often has the main track's language.
        tracks.sort(key=_rank_audio_track, reverse=True)
    labels = [(track.get_attribute("lang"),) for track in tracks]
    return tracks[find_audio_track_index(labels, requested_track)]


def _rank_audio_track(track: _Representation) -> tuple[bool, bool]:
    roles = {element.get("value") for element in track.find_elements("{*}Role")}
    purposes = {
        (element.get("schemeIdUri"), element.get("value"))
        for element in track.find_elements("{*}Accessibility")
    }
    is_secondary = (
        bool(_SECONDARY_ROLES & (roles | {value for _, value in purposes}))
        or (_AUDIO_PURPOSE_SCHEME, _VISUALLY_IMPAIRED_PURPOSE) in purposes
        or is_description_language(track.get_attribute("lang"))
    )
    return not is_secondary, "main" in roles


def _expand_period(
    url: str,
    representation: _Representation | None,
    period: Span,
    media_end: float,
    edge: LiveEdge | None,
) -> Iterator[MediaSegment]:
    is_protected = bool(representation and representation.find_elements("{*}ContentProtection"))
    addressing = _Addressing(url, representation) if representation and not is_protected else None
    timescale, offset_ticks, init_section = 1, 0, None
    entries = [_TimelineEntry(0, 0, _PLACEHOLDER_SECONDS, math.inf)]
    if addressing:
        timescale, offset_ticks = addressing.timescale, addressing.offset_ticks
        entries, init_section = (
            addressing.list_entries(period.seconds),
            addressing.build_init_resource(),
        )
    timestamp_offset = period.start - offset_ticks / timescale
    for entry in entries:
        entry_start = timestamp_offset + entry.start_ticks / timescale
        seconds = entry.duration_ticks / timescale
        end = min(entry_start + entry.segment_count * seconds, period.end)
        if edge and entry.segment_count == math.inf:
            end = min(end, edge.position + seconds)
        listed_from = period.start + _MIN_OVERLAP_SECONDS
        if edge:
            listed_from = max(listed_from, min(end, edge.position) - _LIVE_WINDOW_SECONDS)
        first_index = max(math.floor((listed_from - entry_start) / seconds), 0)
        for index in range(
            first_index, math.ceil((end - _MIN_OVERLAP_SECONDS - entry_start) / seconds)
        ):
            media_start = entry_start + index * seconds
            start, stop = max(media_start, period.start), min(media_start + seconds, period.end)
            ticks = entry.start_ticks + index * entry.duration_ticks
            yield MediaSegment(
                addressing.build_media_resource(entry.number + index, ticks)
                if addressing
                else None,
                start,
                stop,
                stop - start,
                edge.start_date + start if edge else None,
                init_section,
                period.start,
                begins_period=start == period.start,
                timing=PresentationTiming(
                    media_start, Span(period.start, media_end), timestamp_offset
                ),
                loss_cause=_CAUSE_DRM if is_protected else None,
            )
