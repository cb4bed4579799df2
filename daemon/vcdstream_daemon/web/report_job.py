"""The subprocess job that renders a report. Unlike `upload_jobs`, it imports no decoder."""

import gc
from base64 import b64encode
from dataclasses import replace
from pathlib import Path
from typing import Any

from vcdstream.model.metadata import parse_metadata_filter
from vcdstream.reports import (
    AiringReport,
    BroadcastCalendar,
    build_report,
    encode_report,
    read_schedule,
)
from vcdstream.reports.dayparts import Dayparts
from vcdstream.reports.schedules import read_stored_bookings
from vcdstream.store import Store
from vcdstream.util.clock import parse_duration
from vcdstream_daemon.settings import Settings


def render_requested_report(
    settings: Settings, store: Store, query: dict[str, Any], schedule: Path | None
) -> str:
    """Return the report in Base64, because the result of a job is JSON."""
    gc.disable()  # A report allocates many objects and no cycles.
    data = encode_report(
        build_requested_report(settings, store, query, schedule), query["format"], query["section"]
    )
    return b64encode(data).decode()


def build_requested_report(
    settings: Settings, store: Store, query: dict[str, Any], schedule: Path | None
) -> AiringReport:
    """Build the report for the fields of a `ReportQuery`, by default on the stored schedules."""
    zone = query["timezone"] or settings.timezone
    calendar = BroadcastCalendar(zone, query["day_start"] or settings.day_start)
    bounds = query["since"], query["until"]
    period = calendar.parse_period(*bounds) if any(bounds) or not schedule else None
    tolerance = parse_duration(query["tolerance"] or settings.booking_tolerance)
    bookings = read_schedule(schedule, calendar, query["date_order"]) if schedule else None
    if period and not schedule:
        bookings = read_stored_bookings(store, period, tolerance)
    filters = query["source"], query["reference"]
    where, scope = parse_metadata_filter(query["where"]), query.get("scope")
    report = build_report(store, period, calendar, *filters, bookings, tolerance, where, scope)
    return replace(
        report,
        group_by=query["group_by"],
        dayparts=Dayparts(settings.dayparts),
        base_url=query["base_url"],
    )
