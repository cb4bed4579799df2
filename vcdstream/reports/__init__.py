"""Reports of airings and of searched time, optionally reconciled with a schedule."""

from vcdstream.reports.builder import AiringReport, build_report
from vcdstream.reports.calendar import BroadcastCalendar
from vcdstream.reports.formats import encode_report, render_report
from vcdstream.reports.schedules import Booking, read_schedule

__all__ = [
    "AiringReport",
    "Booking",
    "BroadcastCalendar",
    "build_report",
    "encode_report",
    "read_schedule",
    "render_report",
]
