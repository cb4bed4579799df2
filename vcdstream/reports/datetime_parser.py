"""Parsing of dates and times of day in common formats. Ambiguous input raises TimeError."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from vcdstream.util.clock import TimeError

DateOrder = Literal["dmy", "mdy"]

_MIN_YEAR, _MAX_YEAR = 1971, 2200
_MAX_HOUR = 35
"""Schedules continue counting hours after midnight, up to noon of the next day."""
_SPREADSHEET_EPOCH = date(1899, 12, 30)

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?"
_NUMERIC_DATE = re.compile(
    rf"{_WEEKDAY}(\d{{1,2}})([./-]) ?(\d{{1,2}})\2 ?(\d{{4}}|\d\d)(?!\d)", re.I
)
_YEAR_FIRST_DATE = re.compile(rf"{_WEEKDAY}(\d{{4}})(?:([./-])(\d\d?)\2(\d\d?)|(\d\d)(\d\d))", re.I)
_SERIAL_DATE = re.compile(r"(\d{5})([.,]\d+)?")
_TIME_OF_DAY = re.compile(
    r"(?P<h>\d\d?)(?:[:.h]?(?P<m>[0-5]\d)(?:[:.]?(?P<s>[0-5]\d(?:[.,]\d+)?)(?:[:;]\d\d)?)?|h)?"
    r" ?(?P<half>[ap](?:\.? ?m\.?)?(?![a-z]))?"
    r" ?(?P<zone>z|[a-z]{2,5}|(?:utc|gmt)? ?[+-]\d\d?(?::?\d\d)?)?",
    re.I,
)
_DATE_TIME_SEPARATOR = re.compile(
    r"(?:(?<=\d)T|,? (?:at )?)(?=\d\d?(?:[:h]\d| ?[ap]\.?m)|\d{6}|\d\d?\.\d\d$)"
    r"|(?:(?<=\d{4}-\d\d-\d\d)|(?<=[./-]\d\d[./-]\d{4})|(?<=[./-]\d[./-]\d{4})) (?=[\dnm])",
    re.I,
)


class ParsedTime(NamedTuple):
    seconds: float
    """Since midnight. Schedules write 25:30 for 01:30 on the next day."""
    zone: str = ""
    has_meridiem: bool = False


def split_date_and_time(text: str) -> tuple[str, str]:
    """Split `text` into its date and the time of day that follows, which may be empty."""
    text = re.sub(r"(T\d\d:\d\d)-", r"\1:00-", " ".join(text.split()))  # an offset, not a range
    if serial := _SERIAL_DATE.fullmatch(text):
        return serial[1], f"0{serial[2]}000" if serial[2] else ""
    date_text, *time_parts = _DATE_TIME_SEPARATOR.split(text, maxsplit=1)
    return date_text, "".join(time_parts)


def infer_date_order(texts: Iterable[str]) -> DateOrder | None:
    """Return whether the day or the month comes first, or None if no date in `texts` shows it."""
    examples: dict[DateOrder, str] = {}
    for text in texts:
        if match := _NUMERIC_DATE.match(text):
            if int(match[1]) > 12:
                examples["dmy"] = text
            elif int(match[3]) > 12:
                examples["mdy"] = text
    if len(examples) > 1:
        raise TimeError(f"{examples['dmy']!r} has its day first, but {examples['mdy']!r} its month")
    return next(iter(examples), None)


def parse_date(text: str, order: DateOrder | None = None) -> date:
    try:
        day = _parse_any_date_format(text, order)
    except TimeError:
        raise
    except (ValueError, OverflowError):
        day = None
    if day is None or not _MIN_YEAR <= day.year <= _MAX_YEAR:
        raise TimeError(f"invalid date {text!r}: expected a form such as 2027-03-01")
    return day


def _parse_any_date_format(text: str, order: DateOrder | None) -> date | None:
    if match := _YEAR_FIRST_DATE.fullmatch(text):
        return date(int(match[1]), int(match[3] or match[5]), int(match[4] or match[6]))
    if _SERIAL_DATE.fullmatch(text):
        return _SPREADSHEET_EPOCH + timedelta(int(text))
    if match := _NUMERIC_DATE.fullmatch(text):
        first, separator, second, year = int(match[1]), match[2], int(match[3]), int(match[4])
        if separator == "-" and year < 100:
            raise TimeError(f"{text!r} may begin or end with its year: write the year in full")
        order = order or (
            "dmy" if separator == "." or first == second else infer_date_order([text])
        )
        if order is None:
            raise TimeError(
                f"{text!r} may have its day or its month first: "
                "use a form such as 2027-03-01, or give a schedule's date order (dmy or mdy)"
            )
        day, month = (first, second) if order == "dmy" else (second, first)
        return date(year + 2000 if year < 100 else year, month, day)
    if re.search("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", text, re.I):
        from dateutil.parser import parse

        # A missing component is taken from the default, so the two results then differ.
        first_result, second_result = (
            parse(text, default=datetime(year, 1, year % 9)) for year in (2000, 2004)
        )
        return first_result.date() if first_result == second_result else None
    return None


def parse_clock_time(text: str) -> ParsedTime:
    text = " ".join(text.split())
    text = re.sub(r"^(?:12(?::00)? ?(?:n|noon)|noon)\b", "12 PM", text, flags=re.I)
    text = re.sub(r"^(?:12(?::00)? ?)?midnight\b", "12 AM", text, flags=re.I)
    if re.fullmatch(r"0[.,]\d+", text):  # a spreadsheet's fraction of a day
        if re.fullmatch(r"0\.[0-5]\d", text):
            raise TimeError(
                f"{text!r} may be minutes or a fraction of a day: use a form such as 00:30"
            )
        return ParsedTime(round(float(text.replace(",", ".")) * 86400))
    match = _TIME_OF_DAY.fullmatch(text)
    hour, meridiem = (int(match["h"]), (match["half"] or "")[:1].lower()) if match else (0, "")
    if (
        not match
        or hour > (12 if meridiem else _MAX_HOUR)
        or not (match["m"] or meridiem or "h" in text)
    ):
        raise TimeError(f"invalid time of day {text!r}: expected a form such as 18:30 or 18:30:15")
    if meridiem:
        hour = hour % 12 + (12 if meridiem == "p" else 0)
    seconds = hour * 3600 + int(match["m"] or 0) * 60 + float((match["s"] or "0").replace(",", "."))
    return ParsedTime(seconds, (match["zone"] or "").upper(), bool(meridiem))


def resolve_timestamp(
    day: date, clock_time: ParsedTime, zone: ZoneInfo, edge: Literal["start", "end"] | None = None
) -> float:
    """Return the Unix time of a local date and time. It must exist and be unambiguous.

    The `edge` of a slot always resolves: to the first or last instant with a time in the slot.
    """
    wall_time = datetime(day.year, day.month, day.day) + timedelta(seconds=clock_time.seconds)
    offset = re.fullmatch(r"(?:Z|UTC|GMT)? ?(?:([+-])(0?\d|1[0-4]):?(\d\d)?)?", clock_time.zone)
    if clock_time.zone and offset:
        offset_seconds = int(offset[2] or 0) * 3600 + int(offset[3] or 0) * 60
        return (wall_time - datetime(1970, 1, 1)).total_seconds() - (
            -offset_seconds if offset[1] == "-" else offset_seconds
        )
    candidates = [wall_time.replace(tzinfo=zone, fold=fold) for fold in (0, 1)]
    if candidates[0].timestamp() > candidates[1].timestamp():
        if edge:
            seconds = range(int(candidates[1].timestamp()), int(candidates[0].timestamp()) + 1)
            new_offset = candidates[1].utcoffset()
            return seconds[
                bisect_left(
                    seconds,
                    True,
                    key=lambda second: (
                        datetime.fromtimestamp(second, zone).utcoffset() == new_offset
                    ),
                )
            ]
        raise TimeError(
            f"{wall_time:%Y-%m-%d %H:%M} does not exist in {zone}, whose clocks skip it"
        )
    unix_times = {
        candidate.timestamp()
        for candidate in candidates
        if clock_time.zone in ("", candidate.tzname())
    }
    if not unix_times:
        raise TimeError(
            f"{clock_time.zone} is not the time of {zone} on {day}: write an offset, +01:00"
        )
    if len(unix_times) > 1 and edge:
        is_after_transition = datetime.fromtimestamp(max(unix_times) - 1, zone).fold
        return max(unix_times) if edge == "end" and is_after_transition else min(unix_times)
    if len(unix_times) > 1:
        choices = " or ".join(f"{candidate:%H:%M:%S%z}" for candidate in candidates)
        raise TimeError(f"{wall_time:%Y-%m-%d %H:%M} happens twice in {zone}: write {choices}")
    return unix_times.pop()
