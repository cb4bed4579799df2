"""Parsing of a booking's time or range of times. Ambiguous input raises TimeError."""

import re
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from vcdstream.model.records import Span
from vcdstream.reports.datetime_parser import ParsedTime, parse_clock_time, resolve_timestamp
from vcdstream.util.clock import TimeError

_HALF_DAY_SECONDS = 12 * 3600
_RANGE_SEPARATOR = re.compile(
    r"\s*(?:[\N{EN DASH}\N{EM DASH}~]|(?<![a-z])(?:to|until)(?![a-z])|- )\s*", re.I
)
_NEGATIVE_OFFSET = re.compile(r"(0[1-9]|1[0-2]):?00|0[239]:?30|0[1-9]|1[0-2]")
"""The UTC offsets west of Greenwich that are in use, without their sign."""
_MERIDIEM = re.compile(r"(?<![a-z])[ap](\.? ?m\.?)?(?![a-z])|noon|midnight|12n", re.I)


def split_time_range(text: str, day: date, zone: ZoneInfo, has_date: bool) -> tuple[str, str]:
    """Return the start and the end, which is empty for an exact time.

    A hyphen may begin a UTC offset. `has_date` is whether the date was in the same cell.
    """
    if len(parts := _RANGE_SEPARATOR.split(text, maxsplit=1)) == 2:
        return parts[0], parts[1]
    start, _, end = text.partition("-")
    if not end or re.search(r"(utc|gmt) ?$", start, re.I):
        return text, ""
    is_offset_syntax = re.fullmatch(r"\d\d?(:?\d\d)?", end)
    if not is_offset_syntax or (_MERIDIEM.search(start) and not start.endswith(" ")):
        return start.strip(), end
    if not _NEGATIVE_OFFSET.fullmatch(end):
        is_offset = start.endswith(" ") and len(end) == 1
        return (text, "") if is_offset else (start.strip(), end)
    start_seconds = parse_clock_time(start).seconds
    end_seconds = int(end[:2]) * 3600 + int(end[2:].lstrip(":") or 0) * 60
    noon = datetime.combine(day, time(12), zone)
    is_local_offset = any(
        (noon + timedelta(days)).utcoffset() == timedelta(seconds=-end_seconds)
        for days in (-1, 0, 1)
    )
    offset_evidence = has_date + is_local_offset + (end_seconds <= start_seconds)
    if re.sub(r"\d", "0", start.zfill(len(end))) == re.sub(r"\d", "0", end):  # the same format
        if offset_evidence < 2:
            return start, end
    elif offset_evidence:
        return text, ""
    raise TimeError(
        f"{text!r} may be a slot or a time with a UTC offset: "
        f"write '{start.strip()} to {end}' or '{start.strip()} UTC-{end}'"
    )


def parse_time_range(
    start_text: str, end_text: str, meridiem: str, is_one_cell: bool
) -> tuple[ParsedTime, ParsedTime | None]:
    """Parse both ends. One without AM or PM takes the half of the day that is nearer the other.

    `meridiem` is the value of a separate column, or empty.
    """
    has_meridiem = bool(meridiem or _MERIDIEM.search(f"{start_text} {end_text}"))

    def parse_edge(text: str) -> ParsedTime:
        return parse_clock_time(
            f"{text}:00" if has_meridiem and re.fullmatch(r"\d\d?", text) else text
        )

    start, end = parse_edge(start_text), parse_edge(end_text) if end_text else None
    if meridiem:
        is_pm = meridiem[0] in "pP"
        if _is_twelve_hour_time(start):
            start = ParsedTime(
                start.seconds % _HALF_DAY_SECONDS + is_pm * _HALF_DAY_SECONDS, start.zone, True
            )
            if (
                end
                and _is_twelve_hour_time(end)
                and 0 < end.seconds % _HALF_DAY_SECONDS < start.seconds % _HALF_DAY_SECONDS
            ):
                raise TimeError(
                    f"{meridiem!r} may apply to {start_text!r} or to {end_text!r}: "
                    "write AM or PM after each"
                )
        elif start.seconds // _HALF_DAY_SECONDS % 2 != is_pm:
            raise TimeError(f"{start_text!r} contradicts {meridiem!r}")
    if (
        end
        and start.has_meridiem != end.has_meridiem
        and _is_twelve_hour_time(end if start.has_meridiem else start)
    ):
        if not is_one_cell and not meridiem:
            raise TimeError(
                f"only one of {start_text!r} and {end_text!r} has AM or PM: write it after each"
            )
        seconds = (end.seconds - start.seconds) % _HALF_DAY_SECONDS or _HALF_DAY_SECONDS
        if start.has_meridiem:
            end = end._replace(seconds=(start.seconds + seconds) % (2 * _HALF_DAY_SECONDS))
        else:
            start = start._replace(seconds=(end.seconds - seconds) % (2 * _HALF_DAY_SECONDS))
    return start, end


def _is_twelve_hour_time(clock_time: ParsedTime) -> bool:
    """Return whether `clock_time` lacks AM or PM, and could have either."""
    return not clock_time.has_meridiem and 1 <= clock_time.seconds // 3600 <= 12


def resolve_slot(
    start_day: date, start: ParsedTime, end_day: date, end: ParsedTime, zone: ZoneInfo
) -> Span:
    """Return the slot in Unix time. A zone that only one end states applies to both."""
    return Span(
        resolve_timestamp(start_day, _inherit_zone(start, end, end_day, zone), zone, "start"),
        resolve_timestamp(end_day, _inherit_zone(end, start, start_day, zone), zone, "end"),
    )


def _inherit_zone(
    edge: ParsedTime, other: ParsedTime, other_day: date, zone: ZoneInfo
) -> ParsedTime:
    """Copy the zone of `other`, unless it is the local time of `zone`, which may change."""
    if edge.zone or not other.zone:
        return edge
    local_time = datetime.fromtimestamp(resolve_timestamp(other_day, other, zone, "start"), zone)
    stated_time = datetime.combine(other_day, time()) + timedelta(seconds=other.seconds)
    is_local = other.zone not in ("Z", "UTC") and local_time.replace(tzinfo=None) == stated_time
    return edge if is_local else edge._replace(zone=other.zone)
