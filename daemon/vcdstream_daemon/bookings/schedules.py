"""The operations on stored schedules that the commands and the API share."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from vcdstream.model.metadata import normalize_name
from vcdstream.model.records import format_timestamp
from vcdstream.reports import BroadcastCalendar, read_schedule
from vcdstream.reports.datetime_parser import DateOrder
from vcdstream.store import Store
from vcdstream.store.bookings import PENDING, StoredBooking
from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.settings import Settings

_MAX_NAME_LENGTH = 200
_MAX_NAMES_PER_WARNING = 10


def store_schedule(
    settings: Settings,
    store: Store,
    path: Path,
    name: str,
    source: str | None = None,
    date_order: DateOrder | None = None,
    timezone: str | None = None,
    day_start: str | None = None,
) -> dict[str, Any]:
    """Replace the schedule `name` with the file `path`. `source` is for rows that have none."""
    if not (name.strip() and name.isprintable() and len(name) <= _MAX_NAME_LENGTH):
        raise VcdstreamError(
            f"invalid schedule name {name!r}: expected 1 to {_MAX_NAME_LENGTH} printable characters"
        )
    calendar = BroadcastCalendar(timezone or settings.timezone, day_start or settings.day_start)
    known_sources = store.coverage.list_sources()
    default_source = source or (known_sources[0] if len(known_sources) == 1 else None)
    bookings = []
    for booking in read_schedule(path, calendar, date_order):
        if not (booked_source := booking.source or default_source):
            raise VcdstreamError(
                f"{path}, line {booking.line}: the source is missing: "
                "add a column 'source', or give one source for the whole schedule"
            )
        bookings.append(
            StoredBooking(
                booked_source, booking.reference, *booking.slot, booking.line, booking.details
            )
        )
    change = store.bookings.put_schedule(name, bookings)
    reference_ids = [reference.id for reference in store.shelf.list_references()]
    warnings = [
        *_describe_unknown("Not in the library", {b.reference for b in bookings}, reference_ids),
        *_describe_unknown("Not watched so far", {b.source for b in bookings}, known_sources),
    ]
    return {"name": name, **change._asdict(), "warnings": warnings}


def describe_schedules(store: Store) -> list[dict[str, Any]]:
    return [
        {
            "name": schedule.name,
            "stored_at": _format_unix_time(schedule.stored_at),
            "start": _format_unix_time(schedule.start),
            "end": _format_unix_time(schedule.end),
            "statuses": dict(sorted(store.bookings.count_statuses(schedule.name).items())),
        }
        for schedule in store.bookings.list_schedules()
    ]


def describe_bookings(store: Store, bookings: list[StoredBooking]) -> list[dict[str, Any]]:
    settlements = store.bookings.get_settlements([booking.id for booking in bookings])
    return [
        {
            "id": booking.id,
            "source": booking.source,
            "reference": booking.reference,
            "slot_start": _format_unix_time(booking.start),
            "slot_end": _format_unix_time(booking.end),
            "status": settlement.get("status", PENDING),
            "note": settlement.get("note", ""),
            "airing": settlement.get("airing"),
            "details": booking.details,
        }
        for booking in bookings
        for settlement in [settlements.get(booking.id, {})]
    ]


def _describe_unknown(label: str, names: set[str], known_names: list[str]) -> list[str]:
    known = set(map(normalize_name, known_names))
    unknown = sorted(name for name in names if normalize_name(name) not in known)
    omitted_count = len(unknown) - _MAX_NAMES_PER_WARNING
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return [f"{label}: {', '.join(unknown[:_MAX_NAMES_PER_WARNING])}{suffix}."] if unknown else []


def _format_unix_time(unix_time: float) -> str:
    return format_timestamp(datetime.fromtimestamp(unix_time, UTC))
