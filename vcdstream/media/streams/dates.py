"""Parses the dates of playlists and manifests, and checks them against the machine's clock."""

from datetime import UTC, datetime, tzinfo

from vcdstream.media.streams.options import StreamOptions
from vcdstream.util.clock import find_zone

MAX_LIVE_EDGE_DELAY_SECONDS = 600.0
"""Longer than any delay of encoding and delivery, and shorter than any error of time zone."""
MAX_LIVE_EDGE_LEAD_SECONDS = 60.0
"""Allows for segments that are listed before they air, such as those of an inserted advert."""


def get_stream_zone(options: StreamOptions) -> tzinfo:
    return find_zone(options.timezone) if options.timezone else UTC


def to_unix_time(date: datetime, default_zone: tzinfo = UTC) -> float:
    return date.replace(tzinfo=date.tzinfo or default_zone).timestamp()


def is_plausible_date(date: float, machine_time: float) -> bool:
    return -MAX_LIVE_EDGE_DELAY_SECONDS <= date - machine_time <= MAX_LIVE_EDGE_LEAD_SECONDS


def check_date(date: float, machine_time: float, options: StreamOptions) -> tuple[float, float]:
    """Return the date to use, and its offset from `machine_time` if it is implausible, or else 0.

    A local time that is marked as UTC is corrected, if it is plausible in `options.timezone`.
    """
    if is_plausible_date(date, machine_time):
        return date, 0.0
    if options.timezone:
        offset = datetime.fromtimestamp(machine_time, get_stream_zone(options)).utcoffset()
        if offset and is_plausible_date(corrected := date - offset.total_seconds(), machine_time):
            return corrected, 0.0
    return date, 0.0 if options.clock == "stream" else date - machine_time
