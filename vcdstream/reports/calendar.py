"""Broadcast days in a time zone. A day has 23 or 25 hours at a daylight saving transition."""

import re
import time as system_time
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from vcdstream.model.records import Span
from vcdstream.reports.datetime_parser import (
    parse_clock_time,
    parse_date,
    resolve_timestamp,
    split_date_and_time,
)
from vcdstream.util.clock import TimeError, find_zone, parse_duration, parse_time_of_day

DEFAULT_PERIOD_DAYS = 7
TIME_RESOLUTION_SECONDS = 0.001
"""The resolution of stored times, which separates an inclusive bound from an exclusive one."""
_DAYS_AGO = {"today": 0, "yesterday": 1}


class BroadcastCalendar:
    def __init__(self, zone: ZoneInfo | str | None = None, day_start: time | str = "00:00") -> None:
        self.zone = zone if isinstance(zone, ZoneInfo) else find_zone(zone)
        self.day_start = parse_time_of_day(day_start)

    def to_local_datetime(self, unix_time: float) -> datetime:
        return datetime.fromtimestamp(unix_time, self.zone)

    def get_day_start(self, day: date) -> float:
        return datetime.combine(day, self.day_start, self.zone).timestamp()

    def get_day_span(self, day: date) -> Span:
        return Span(self.get_day_start(day), self.get_day_start(day + timedelta(1)))

    def get_broadcast_day(self, unix_time: float) -> date:
        day = self.to_local_datetime(unix_time).date()
        return day if unix_time >= self.get_day_start(day) else day - timedelta(1)

    def parse_time(self, text: str, end: bool = False) -> float:
        """Return a Unix time. A day or a month yields its start or, with `end`, its end."""
        span = self._parse_span(" ".join(text.split()))
        return span.end if end else span.start

    def parse_period(self, since: str | None = None, until: str | None = None) -> Span:
        """Return the period that includes both bounds. It defaults to a week, ending now."""
        end = self.parse_time(until, end=True) if until else system_time.time()
        last_day = self.get_broadcast_day(end - TIME_RESOLUTION_SECONDS)
        default_start = self.get_day_start(last_day - timedelta(DEFAULT_PERIOD_DAYS - 1))
        start = self.parse_time(since) if since else default_start
        if start >= end:
            raise TimeError(f"the period ends ({until or 'now'}) before it starts ({since})")
        return Span(start, end)

    def _parse_span(self, text: str) -> Span:
        now, phrase = system_time.time(), text.lower().removesuffix(" ago")
        if phrase in _DAYS_AGO:
            return self.get_day_span(self.get_broadcast_day(now) - timedelta(_DAYS_AGO[phrase]))
        if month := re.fullmatch(r"(\d{4})-(\d\d)", phrase):
            first_day = parse_date(f"{month[0]}-01")
            next_month = (first_day + timedelta(31)).replace(day=1)
            return Span(self.get_day_start(first_day), self.get_day_start(next_month))
        if phrase == "now":
            unix_time = now
        elif ago := re.fullmatch(r"(\d{1,3}) ?(?:(d)(?:ays?)?|w(?:eeks?)?)", phrase):
            unix_time = now - int(ago[1]) * (1 if ago[2] else 7) * 86400
        elif re.fullmatch(r"([\d.]{1,6} ?(h|hours?|m|min|minutes?|s|seconds?) ?)+", phrase):
            unix_time = now - parse_duration(phrase)
        elif re.match(r"\d\d?:", phrase):
            today = self.to_local_datetime(now).date()
            unix_time = resolve_timestamp(today, parse_clock_time(text), self.zone)
        else:
            date_text, time_text = split_date_and_time(text)
            day = parse_date(date_text)
            if not time_text:
                return self.get_day_span(day)
            unix_time = resolve_timestamp(day, parse_clock_time(time_text), self.zone)
        return Span(unix_time, unix_time)
