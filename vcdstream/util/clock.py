"""Parsing and formatting of time zones, times of day and durations."""

import re
from datetime import time
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from vcdstream.util.errors import VcdstreamError

_SECONDS_PER_UNIT = {"h": 3600, "m": 60, "s": 1}


class TimeError(VcdstreamError, ValueError):
    """A zone, date, time or duration is invalid or ambiguous."""


def find_zone(name: str | None) -> ZoneInfo:
    """Return the zone `name`, matched case-insensitively, or the system's zone for None."""
    if name is None:
        from vcdstream.util.system_zone import get_system_zone

        return get_system_zone()
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        for known_name in available_timezones():
            if known_name.casefold() == name.strip().replace(" ", "_").casefold():
                return ZoneInfo(known_name)
    raise TimeError(f"unknown time zone {name!r}: use a name such as Europe/London or UTC")


def parse_time_of_day(value: str | int | time) -> time:
    """Parse 6, 6:00 or 06:00:00."""
    match = re.fullmatch(r"([01]?\d|2[0-3])(?::([0-5]\d))?(?::([0-5]\d))?", str(value).strip())
    if not match:
        raise TimeError(f"invalid time of day {value!r}: expected a form such as 06:00")
    hour, minute, second = (int(part or 0) for part in match.groups())
    return time(hour, minute, second)


def parse_duration(text: str) -> float:
    """Return the seconds in 90, 12.5, 1:30, 0:01:30.5, 30s, 30" or 1m 30s."""
    normalized = text.strip().lower().replace(",", ".").replace('"', "s").replace("'", "m")
    if re.fullmatch(r"(\d*:)?(\d+:)?\d+(\.\d+)?", normalized):
        return sum(
            float(part or 0) * 60.0**power for power, part in enumerate(normalized.split(":")[::-1])
        )
    term = r"(\d+(?:\.\d+)?)\s*(h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"
    if re.fullmatch(f"({term})+", normalized):
        return sum(
            float(number) * _SECONDS_PER_UNIT[unit[0]]
            for number, unit in re.findall(term, normalized)
        )
    raise TimeError(f"invalid duration {text!r}: expected a form such as 30, 1:30 or 1m30s")


def format_position(seconds: float) -> str:
    """Format a position in a clip as 1:02.5 or 1:01:02.5."""
    minutes, tenths = divmod(round(max(seconds, 0) * 10), 600)
    hours, minutes = divmod(minutes, 60)
    return (f"{hours}:{minutes:02}" if hours else f"{minutes}") + f":{tenths / 10:04.1f}"


def format_duration(seconds: float) -> str:
    """Format a duration in its two largest units."""
    if round(seconds, 1) < 60:
        return f"{seconds:.1f} s"
    minutes, remaining_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24} d {hours % 24} h"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {remaining_seconds} s"
