"""Reading of a schedule of bookings from a table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path

from vcdstream.model.records import Span
from vcdstream.reports.calendar import BroadcastCalendar
from vcdstream.reports.datetime_parser import (
    DateOrder,
    ParsedTime,
    infer_date_order,
    parse_date,
    resolve_timestamp,
    split_date_and_time,
)
from vcdstream.reports.slot_parser import parse_time_range, resolve_slot, split_time_range
from vcdstream.store import Store
from vcdstream.util.clock import TimeError, find_zone
from vcdstream.util.tables import REFERENCE_HEADINGS, TableError, TableRow, read_table

MAX_BOOKING_COUNT = 1_000_000

_COLUMNS = {
    "reference": REFERENCE_HEADINGS,
    "id": (),
    "clip": ("advert", "ad", "creative", "copy"),
    "source": ("channel", "station", "network", "service", "feed"),
    "broadcast date": ("broadcast day", "log date", "tx date"),
    "calendar date": (),
    "date": (
        *("air date", "spot date", "booked date", "scheduled date", "start date", "from date"),
        *("date from", "first date", "flight start"),
    ),
    "end date": ("to date", "date to", "last date", "flight end", "stop date", "until date"),
    "time": (
        *("air time", "start time", "tx time", "spot time", "booked time", "scheduled time"),
        *("date time", "date and time", "start", "booked", "scheduled", "booked at", "timestamp"),
        *("scheduled at", "when", "from", "slot", "time from", "from time", "time slot"),
    ),
    "end": ("end time", "until", "to", "time to", "to time", "stop time"),
    "time zone": ("tz", "utc offset"),
    "spots per day": ("daily spots", "spots/day", "per day"),
    "spots per week": ("weekly spots", "spots/week", "spots/wk", "per week"),
    "spots": ("number of spots", "no of spots", "spot count", "total spots", "quantity", "qty"),
}
_REFERENCE_COLUMNS = ("reference", "id", "clip")
_DATE_COLUMNS = ("calendar date", "broadcast date", "date")
_WEEKDAY_HEADINGS = {"days", "weekdays", "days of week", "rotation", "mon", "monday", "mo"}
_DATE_TEXT = re.compile(
    r"[^:]*(\d([./-]) ?\d\d?\2 ?\d|\d{8}|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[^:]*",
    re.I,
)
"""Distinguishes a date before a time from the first time of a range."""
_MERIDIEM_CELL = re.compile(r"[ap]\.? ?m\.?", re.I)
_ZONE_CELL = re.compile(
    r"(?i:(Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific|US|Etc)/[\w/+-]+"
    r"|(UTC|GMT) ?([+-][\d:]+)?)|[+-]\d\d:\d\d|A?[ECMP][SD]T|[CEW]ES?T|BST"
)
"""A value that is a time zone under any heading."""


@dataclass(frozen=True)
class Booking:
    source: str | None
    """None if the schedule has no source column."""
    reference: str
    slot: Span
    """The interval in which the spot must start. It has zero length for an exact time."""
    line: int = 0
    details: dict[str, str] = field(default_factory=dict)
    id: str = ""
    """Identifies a stored booking."""


def read_schedule(
    path: Path, calendar: BroadcastCalendar, date_order: DateOrder | None = None
) -> list[Booking]:
    """Read a CSV file or an .xlsx workbook. A row yields one booking for each of its spots."""
    rows = [
        row for row in read_table(path, _COLUMNS, _REFERENCE_COLUMNS) if not _is_comment_row(row)
    ]
    if not rows:
        raise TableError(f"{path}: no spot is booked; each needs a reference, a date and a time")
    try:
        reference_column = _select_reference_column(rows)
        order = date_order or infer_date_order(
            text
            for row in rows
            for text in (_extract_date_and_time(row)[1], row.cells.get("end date", ""))
        )
    except (TimeError, TableError) as error:
        raise TableError(f"{path}: {error}") from None
    detail_columns = {*_REFERENCE_COLUMNS, "spots", "spots per day"} - {reference_column}
    bookings: list[Booking] = []
    for row in rows:
        try:
            if reference_column not in row.cells:
                raise TableError("the reference is missing")
            slots, spot_count = _parse_slots(row, calendar, order), _parse_spot_count(row)
            if len(bookings) + len(slots) * spot_count > MAX_BOOKING_COUNT:
                raise TableError(f"the schedule exceeds {MAX_BOOKING_COUNT:,} spots")
        except (TimeError, TableError) as error:
            raise TableError(f"{path}, line {row.line}: {error}") from None
        source, reference = row.cells.get("source"), row.cells[reference_column]
        details = {
            row.headings[name]: cell for name, cell in row.cells.items() if name in detail_columns
        } | row.extra_cells
        for slot in slots:
            bookings += [Booking(source, reference, slot, row.line, details)] * spot_count
    return bookings


def read_stored_bookings(store: Store, period: Span, tolerance: float) -> list[Booking] | None:
    """Return the stored bookings that a report on `period` needs, or None if it has none."""
    bounds = Span(period.start - 2 * tolerance, period.end + 2 * tolerance)
    bookings = [
        Booking(b.source, b.reference, Span(b.start, b.end), b.line, b.details, b.id)
        for b in sorted(store.bookings.list_bookings(bounds), key=lambda b: (b.start, b.id))
    ]
    return bookings if any(period.start <= b.slot.start < period.end for b in bookings) else None


def _select_reference_column(rows: Sequence[TableRow]) -> str:
    """Return the known column that holds the references. `id` may identify the row instead."""
    headings = rows[0].headings
    names = [name for name in _REFERENCE_COLUMNS if name in headings]
    if names != ["id", "clip"]:
        return names[0]
    ids, clips = ([row.cells.get(name, "") for row in rows] for name in names)
    if ids == [str(number) for number in range(1, len(ids) + 1)]:
        return "clip"
    is_numeric = all(re.fullmatch(r"[1-9]\d*", id) for id in ids)
    if len(set(ids)) == len(ids) and any(clips) and (is_numeric or len(set(clips)) < len(clips)):
        raise TableError(
            f"the column 'id' may identify rows or references, beside {headings['clip']!r}: "
            "name the column of references 'reference'"
        )
    return "id"


def _parse_spot_count(row: TableRow) -> int:
    if "spots per week" in row.cells:
        raise TableError(
            f"{row.headings['spots per week']!r} does not give the days: "
            "use a column 'spots' or 'spots per day'"
        )
    text = row.cells.get("spots per day") or row.cells.get("spots", "1")
    if not (match := re.fullmatch(r"(\d{1,7})(?:[.,]00?)?", text)):
        raise TableError(f"invalid number of spots {text!r}: expected an integer")
    return int(match[1])


def _is_comment_row(row: TableRow) -> bool:
    """Return whether `row` is a total or a single cell of free text."""
    cells = [*row.cells.values(), *row.extra_cells.values(), *row.unnamed_cells]
    if any(re.match(r"(grand |sub)?totals?\b", cell, re.I) for cell in cells):
        return not re.search(
            r"\d[:./-]\d\d?[./-]\d", _extract_date_and_time(row)[1]
        ) and not re.search(r"\d", _extract_date_and_time(row)[2])
    return len(cells) == 1 and " " in cells[0]


def _extract_date_and_time(row: TableRow) -> tuple[str, str, str]:
    """Return the heading of the date's column, the date and the time."""
    heading = next((name for name in _DATE_COLUMNS if name in row.cells), "")
    date_text, time_text = split_date_and_time(row.cells.get("time", ""))
    if time_text and date_text.startswith(
        ("1899", "1900", "1970")
    ):  # a time with a placeholder date
        return heading, split_date_and_time(row.cells.get(heading, ""))[0], time_text
    if time_text and (
        not heading or _DATE_TEXT.fullmatch(date_text)
    ):  # A combined cell holds a calendar date.
        return "calendar date", date_text, time_text
    date_text, time_text = split_date_and_time(row.cells.get(heading, ""))
    if "time" not in row.cells and heading == "date":
        heading = "calendar date"
    return heading, date_text, row.cells.get("time", time_text)


def _find_cell(row: TableRow, pattern: re.Pattern[str]) -> str:
    """Return the first cell outside the known columns that matches `pattern`, or else ''."""
    return next(filter(pattern.fullmatch, (*row.extra_cells.values(), *row.unnamed_cells)), "")


def _parse_slots(row: TableRow, calendar: BroadcastCalendar, order: DateOrder | None) -> list[Span]:
    """Return the row's slot or, with `spots per day`, its slot on each day."""
    heading, date_text, time_text = _extract_date_and_time(row)
    if not date_text or not (time_text or "end date" in row.cells):
        missing = "time" if date_text else "date"
        raise TimeError(f"the {missing} is missing, or has another heading than {missing!r}")
    zone_text = row.cells.get("time zone") or _find_cell(row, _ZONE_CELL)
    if "/" in zone_text:
        calendar = BroadcastCalendar(find_zone(zone_text), calendar.day_start)
    zone_text = "" if "/" in zone_text or zone_text.lower() == "local" else zone_text.upper()
    last_date_text, last_time_text = split_date_and_time(row.cells.get("end date", date_text))
    first_day, last_day = parse_date(date_text, order), parse_date(last_date_text, order)
    if last_day < first_day:
        raise TimeError(f"the end date {last_day} is before the start date {first_day}")
    days = [first_day + timedelta(index) for index in range((last_day - first_day).days + 1)]
    if len(days) > 1 and (weekday_headings := _WEEKDAY_HEADINGS & row.extra_cells.keys()):
        raise TimeError(
            f"the column {min(weekday_headings)!r} restricts a range of dates: "
            "write a row for each day"
        )
    is_daily = "spots per day" in row.cells
    if not time_text:
        spans = list(map(calendar.get_day_span, days))
        return spans if is_daily else [Span(spans[0].start, spans[-1].end)]
    end_text = row.cells.get("end", "")
    if last_time_text and "time" not in row.cells:
        end_text = row.cells["end date"]
    slots = [
        _parse_slot(row, day, heading, time_text, end_text, zone_text, calendar, order)
        for day in (days if is_daily else days[:1])
    ]
    end_day = calendar.to_local_datetime(slots[0].end).date()
    is_one_slot = end_day == last_day and _parse_spot_count(row) == 1
    if len(days) > 1 and not is_daily and not is_one_slot:
        raise TimeError(
            f"{time_text!r} from {first_day} to {last_day} may be booked on each day or in total: "
            "use a column 'spots per day', or write a row for each day"
        )
    return slots


def _parse_slot(
    row: TableRow,
    day: date,
    heading: str,
    time_text: str,
    end_cell: str,
    zone_text: str,
    calendar: BroadcastCalendar,
    order: DateOrder | None,
) -> Span:
    has_date = time_text != row.cells.get("time")
    start_text, range_end = split_time_range(time_text, day, calendar.zone, has_date)
    end_text, end_day = range_end or end_cell, None
    end_date_text, end_time_text = split_date_and_time(end_text)
    if end_time_text and _DATE_TEXT.fullmatch(end_date_text):
        end_text, end_day = end_time_text, parse_date(end_date_text, order)
    start, end = parse_time_range(
        start_text, end_text, _find_cell(row, _MERIDIEM_CELL), bool(range_end)
    )
    start = start._replace(zone=start.zone or zone_text)
    day = _resolve_calendar_date(day, start, heading, calendar)
    if end and not end_day:
        is_whole_day = (
            end.seconds == start.seconds == _get_day_start_seconds(calendar) and range_end
        )
        if (
            range_end
            and end.seconds == start.seconds
            and not is_whole_day
            and end.zone in ("", start.zone)
        ):
            raise TimeError(
                f"{time_text!r} may be an exact time or 24 hours: write one time, or the end's date"
            )
        end_day = day + timedelta(bool(is_whole_day) or end.seconds < start.seconds)
    if not end or not end_day or (end_day == day and end.seconds == start.seconds and not end.zone):
        unix_time = resolve_timestamp(day, start, calendar.zone)
        return Span(unix_time, unix_time)
    slot = resolve_slot(day, start, end_day, end, calendar.zone)
    if slot.end < slot.start:
        raise TimeError(f"the slot ends ({end_text}) before it starts ({start_text})")
    if slot.end == slot.start:
        resolve_timestamp(day, start, calendar.zone)  # Raises if the clocks skip the whole slot.
    return slot


def _get_day_start_seconds(calendar: BroadcastCalendar) -> int:
    return calendar.day_start.hour * 3600 + calendar.day_start.minute * 60


def _resolve_calendar_date(
    day: date, start_time: ParsedTime, heading: str, calendar: BroadcastCalendar
) -> date:
    day_start = calendar.day_start
    if heading == "calendar date" or start_time.seconds >= _get_day_start_seconds(calendar):
        return day
    if heading == "broadcast date":
        return day + timedelta(1)
    raise TimeError(
        f"a time before {day_start:%H:%M} may be on {day} or in the night after it: "
        "name the column 'calendar date' or 'broadcast date'"
    )
