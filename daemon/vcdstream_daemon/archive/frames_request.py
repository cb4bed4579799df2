"""The request for a contact sheet, which `vcdstream frames` and its route share."""

from vcdstream.model.records import Span
from vcdstream.reports.calendar import BroadcastCalendar
from vcdstream.util.clock import TimeError

DEFAULT_SHEET_SECONDS = 60.0
MAX_SHEET_SECONDS = 366 * 86400.0
NO_FRAMES_MESSAGE = (
    "this machine's archive has no frame of source {source!r} around {time!r}: the source has "
    "another name or no video, was not monitored then, or that part of the archive has expired"
)


def parse_sheet_span(calendar: BroadcastCalendar, time: str, seconds: float) -> Span:
    """Return the span of `seconds` whose middle is `time`."""
    if not 1 <= seconds <= MAX_SHEET_SECONDS:
        raise TimeError(f"invalid seconds {seconds:g}: expected 1 to {MAX_SHEET_SECONDS:.0f}")
    middle = calendar.parse_time(time)
    if calendar.parse_time(time, end=True) - middle > DEFAULT_SHEET_SECONDS:
        raise TimeError(f"{time!r} has no time of day: expected a time such as 2027-03-01T18:30")
    return Span(middle - seconds / 2, middle + seconds / 2)
