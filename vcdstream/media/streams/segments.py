"""The segments of an HLS or DASH rendition, and the position at which reading resumes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import NamedTuple

from vcdstream.model.records import Span
from vcdstream.util.errors import MediaError

MAX_SEGMENT_BYTES = 128 << 20
MAX_PLAYLIST_BYTES = 16 << 20
POSITION_TOLERANCE = 0.01
_MAX_CATCH_UP_SECONDS = 30.0
"""How far behind the live edge reading may resume after an outage."""
_DEFAULT_SEGMENT_SECONDS = 2.0
_DURATION_WINDOW_SEGMENTS = 10
"""The number of latest segments from which the segment duration is estimated."""


class StreamEnded(MediaError):
    def __init__(self, reason: str = "the stream has ended") -> None:
        super().__init__(reason)


class EncryptionKey(NamedTuple):
    url: str
    iv: bytes


class HttpResource(NamedTuple):
    url: str
    byte_range: range | None = None
    key: EncryptionKey | None = None


class PresentationTiming(NamedTuple):
    """Where a DASH segment's media lies, in the seconds of `MediaSegment.start`."""

    start: float
    """Earlier than the segment's position if it begins before its period."""
    period: Span
    timestamp_offset: float
    """Added to a timestamp of the media."""


class MediaSegment(NamedTuple):
    resource: HttpResource | None
    """None if the playlist declares that there is no media."""
    start: float
    end: float
    """Positions: sequence numbers in HLS, seconds in DASH. `end` is the next segment's `start`."""
    seconds: float
    date: float | None = None
    """The Unix time of `start`, if the stream declares it."""
    init_section: HttpResource | None = None
    period: float = 0
    """Equal in all renditions: HLS's discontinuity sequence number, or a DASH period's start."""
    begins_period: bool = False
    timing: PresentationTiming | None = None
    loss_cause: str | None = None
    """Why there is no `resource`. None if the period does not have this medium."""


class SegmentList(NamedTuple):
    segments: list[MediaSegment]
    ended: bool
    target_seconds: float | None = None
    """The longest time in which the list should grow, such as HLS's target duration."""
    reload_seconds: float | None = None
    """When the list will have grown, if its loader knows that and limits its own requests."""

    @property
    def segment_seconds(self) -> float:
        """The duration of the longest recent segment that has media."""
        recent = self.segments[-_DURATION_WINDOW_SEGMENTS:]
        durations = (segment.seconds for segment in recent if segment.resource)
        return max(durations, default=0) or self.target_seconds or _DEFAULT_SEGMENT_SECONDS

    def get_seconds_to_end(self, segment: MediaSegment) -> float:
        """Return the duration from the start of `segment` to the end of the list."""
        seconds = 0.0
        for later in reversed(self.segments):
            if later.start < segment.start:
                break
            seconds += later.seconds
        return seconds


SegmentListLoader = Callable[[], SegmentList]


class Renditions(NamedTuple):
    """Each rendition is its preferred loader, followed by those of its backups."""

    main: Sequence[SegmentListLoader]
    audio: Sequence[SegmentListLoader] = ()
    is_track_selected: bool = False
    """Whether the playlist selected the audio track, so that the container must not."""


@dataclass
class StreamPosition:
    """How far a stream was read. It persists across connections, so short outages lose nothing."""

    date: float | None = None
    """The Unix time up to which an earlier process searched."""
    checkpoint: str | None = None
    """The token of the last segment, or static file, that was read by any process."""
    last_segment: MediaSegment | None = None

    def find_live_position(self, segments: list[MediaSegment], date_offset: float | None) -> float:
        """Return the position at which to resume a live list.

        `date_offset` converts its dates to those of `self.date`, and is None if they are unused.
        """
        recent, last = take_last_seconds(segments, _MAX_CATCH_UP_SECONDS), self.last_segment
        if last and (position := find_position_after(last, segments)) is not None:
            return max(position, recent[0].start)
        if not last and self.date is not None and date_offset is not None:
            for segment in recent:
                if segment.date and segment.date + date_offset + segment.seconds / 2 > self.date:
                    return segment.start
        return segments[-1].start


def check_readable(segments: list[MediaSegment], loss_cause: str) -> None:
    """Raise `MediaError` if every segment is lost for `loss_cause`."""
    if segments and all(segment.loss_cause == loss_cause for segment in segments):
        raise MediaError(loss_cause)


def build_segment_token(segment: MediaSegment, data: bytes) -> str:
    """Identify a segment by its position and content, since its URL can name a session."""
    return f"segment {segment.start:.3f} {sha256(data).hexdigest()}"


def find_position_after(last: MediaSegment, segments: list[MediaSegment]) -> float | None:
    """Return the position that follows `last` in another list, or None if they are unrelated."""
    if last.timing or last.date is None or segments[-1].date is None:
        margin = len(segments) * (segments[-1].end - segments[-1].start)
        return last.end if last.start <= segments[-1].end + margin else None
    for segment in segments:
        if segment.date and abs(segment.date - last.date) < min(segment.seconds, last.seconds) / 2:
            return segment.end
    later = (s for s in segments if s.date and s.date + s.seconds / 2 > last.date + last.seconds)
    return next((segment.start for segment in later), None)


def take_last_seconds(segments: list[MediaSegment], seconds: float) -> list[MediaSegment]:
    """Return the shortest non-empty suffix of `segments` that lasts at least `seconds`."""
    count = 0
    while count < len(segments) and (not count or seconds > 0):
        count += 1
        seconds -= segments[-count].seconds
    return segments[-count:]
