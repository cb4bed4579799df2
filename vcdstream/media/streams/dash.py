"""Keeps a DASH manifest and its server's clock up to date, for all renditions of a stream."""

import logging
import math
import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import partial
from urllib.parse import urljoin
from xml.etree.ElementTree import Element, ParseError, fromstring

from vcdstream.media.streams.dash_periods import (
    LiveEdge,
    expand_periods,
    list_media,
    parse_duration,
)
from vcdstream.media.streams.dates import get_stream_zone, to_unix_time
from vcdstream.media.streams.http_client import HttpResponse, StreamHttpClient
from vcdstream.media.streams.options import StreamOptions
from vcdstream.media.streams.segments import MAX_PLAYLIST_BYTES, Renditions, SegmentList
from vcdstream.model.records import Medium
from vcdstream.util.errors import MediaError

_CLOCK_SYNC_INTERVAL_SECONDS = 600.0
_MAX_TIME_RESPONSE_BYTES = 1 << 20
_MAX_EXHAUSTED_UPDATE_SECONDS = 10.0
"""Limits `minimumUpdatePeriod` for a manifest that lists no segment beyond the present."""
_MIN_UPDATE_SEGMENTS = 0.5
"""The shortest interval between updates, in segment durations."""
_SCHEDULE_TOLERANCE_SECONDS = 0.02

log = logging.getLogger(__name__)


def select_renditions(
    client: StreamHttpClient, response: HttpResponse, options: StreamOptions
) -> Renditions:
    manifest = DashManifest(client, response, options)
    loaders = [partial(manifest.load_segment_list, medium) for medium in manifest.list_media()]
    if not loaders:
        raise MediaError("the manifest lists no video or audio segments")
    return Renditions(loaders[:1], loaders[1:], is_track_selected=True)


class DashManifest:
    def __init__(
        self, client: StreamHttpClient, response: HttpResponse, options: StreamOptions
    ) -> None:
        self._client, self._options = client, options
        self._clock_offset: float | None = None
        """The server's Unix time less the monotonic time. None without `UTCTiming`."""
        self._synchronized_at = -math.inf
        self._update_intervals: dict[Medium, float] = {}
        self._fetched_at = time.monotonic()
        self._apply_response(response)

    def list_media(self) -> list[Medium]:
        return list_media(self._root, self._options)

    def load_segment_list(self, medium: Medium) -> SegmentList:
        """Return the complete segments of `medium`. The manifest is fetched only when due."""
        interval = self._update_intervals.get(medium, math.inf)
        if time.monotonic() + _SCHEDULE_TOLERANCE_SECONDS >= self._fetched_at + interval:
            location = (self._root.findtext("{*}Location") or "").strip()
            self._fetched_at = time.monotonic()
            self._apply_response(
                self._client.fetch_url(urljoin(self._url, location), MAX_PLAYLIST_BYTES)
            )
        with _translate_parse_errors():
            if self._root.get("type") == "dynamic":
                return self._list_live_segments(medium)
            segments = expand_periods(self._root, self._url, medium, self._options, None)
            return SegmentList(segments, ended=True)

    def _list_live_segments(self, medium: Medium) -> SegmentList:
        root = self._root
        start_date = self._parse_date(root.attrib["availabilityStartTime"])
        now = time.time() if self._clock_offset is None else time.monotonic() + self._clock_offset
        edge = LiveEdge(start_date, now - start_date)
        listed = expand_periods(root, self._url, medium, self._options, edge)
        available_until = edge.position
        if self._clock_offset is None and (publish_time := root.get("publishTime")):
            # The machine's clock may be behind the server's.
            available_until = max(available_until, self._parse_date(publish_time) - start_date)
        elif self._clock_offset is None and listed and listed[0].start > edge.position:
            available_until = listed[-1].end if listed[1:] else available_until
        segments = [segment for segment in listed if segment.end <= available_until]
        upcoming = listed[len(segments) :]
        end = parse_duration(root.get("mediaPresentationDuration"), math.inf)
        segment_list = SegmentList(segments, ended=not upcoming and edge.position >= end)
        segment_seconds = segment_list.segment_seconds
        interval = parse_duration(root.get("minimumUpdatePeriod"), math.inf)
        if not upcoming:
            listed_seconds = sum(segment.seconds for segment in segments)
            interval = min(interval, _MAX_EXHAUSTED_UPDATE_SECONDS, listed_seconds / 2)
        interval = max(interval, _MIN_UPDATE_SEGMENTS * segment_seconds)
        self._update_intervals[medium] = interval
        reload_seconds = (
            upcoming[0].end - edge.position
            if upcoming
            else self._fetched_at + interval - time.monotonic()
        )
        return segment_list._replace(
            target_seconds=upcoming[0].seconds if upcoming else interval,
            reload_seconds=max(min(reload_seconds, segment_seconds), 0)
            + _SCHEDULE_TOLERANCE_SECONDS,
        )

    def _apply_response(self, response: HttpResponse) -> None:
        with _translate_parse_errors():
            self._root, self._url = fromstring(response.content.strip()), response.url
        is_due = time.monotonic() > self._synchronized_at + _CLOCK_SYNC_INTERVAL_SECONDS
        if is_due and self._root.get("type") == "dynamic":
            self._synchronize_clock()

    def _synchronize_clock(self) -> None:
        self._synchronized_at = time.monotonic()
        for element in self._root.findall("{*}UTCTiming"):
            try:
                if (server_time := self._read_server_time(element)) is not None:
                    self._clock_offset = server_time - time.monotonic()
                    return
            except (MediaError, LookupError, ValueError) as error:
                log.info("A time server of the manifest (UTCTiming) failed: %s", error)

    def _read_server_time(self, element: Element) -> float | None:
        """Return the time of a `UTCTiming` element, or None if its scheme is not supported."""
        scheme, value = element.get("schemeIdUri", ""), element.get("value", "").strip()
        if ":direct:" in scheme:
            return to_unix_time(datetime.fromisoformat(value))
        if not re.search(":http-(iso|xsdate|head):", scheme):
            return None
        url = urljoin(self._url, value.split()[0])
        if ":http-head:" in scheme:
            with closing(self._client.open_response(url, method="HEAD")) as response:
                return to_unix_time(parsedate_to_datetime(response.headers["Date"]))
        text = self._client.fetch_url(url, _MAX_TIME_RESPONSE_BYTES).content.decode()
        return to_unix_time(datetime.fromisoformat(text.strip()))

    def _parse_date(self, text: str) -> float:
        return to_unix_time(datetime.fromisoformat(text), get_stream_zone(self._options))


@contextmanager
def _translate_parse_errors() -> Iterator[None]:
    try:
        yield
    except (ParseError, LookupError, ValueError, ArithmeticError):
        raise MediaError("the manifest is damaged") from None
