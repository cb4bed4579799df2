"""Finds the IANA name of the system's time zone, which reports and browsers need."""

import os
import time
import warnings
import zoneinfo
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from vcdstream.util.errors import VcdstreamError

_SECONDS_PER_YEAR = 365 * 86400
_SAMPLE_INTERVAL_SECONDS = 7 * 86400
_REQUIRED_YEARS = 1
"""A zone must have the system's offsets for this long before and after now."""
_PREFERRED_YEARS = 10
"""Of those zones, one that has had the system's offsets for this long is preferred."""

_OffsetSample = tuple[datetime, timedelta]


def get_system_zone() -> ZoneInfo:
    """Return the zone that `TZ` or the system names, or else one with the C library's offsets.

    A POSIX rule such as `CET-1CEST,M3.5.0,M10.5.0/3` and a copied /etc/localtime have no name.
    """
    return _find_system_zone(os.environ.get("TZ"))


@cache
def _find_system_zone(tz_variable: str | None) -> ZoneInfo:
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo((tz_variable or "").removeprefix(":"))
    time.tzset()
    now, margin = int(time.time()), _REQUIRED_YEARS * _SECONDS_PER_YEAR
    samples = _sample_system_offsets(now - margin, now + margin)
    if tz_variable is None and (zone := _find_configured_zone()) and _has_offsets(zone, samples):
        return zone
    names = zoneinfo.available_timezones() - {"localtime", "posixrules", "Factory"}
    if not (zones := [zone for zone in map(ZoneInfo, names) if _has_offsets(zone, samples)]):
        raise VcdstreamError(
            f"no named time zone has the offsets of {tz_variable or '/etc/localtime'}: "
            "set `timezone` to a name such as Europe/London"
        )
    abbreviation = time.localtime(now).tm_zone
    zones = [
        zone for zone in zones if datetime.fromtimestamp(now, zone).tzname() == abbreviation
    ] or zones
    for start in (now - _PREFERRED_YEARS * _SECONDS_PER_YEAR, 0):
        history = _sample_system_offsets(start, now)
        zones = [zone for zone in zones if _has_offsets(zone, history)] or zones
    primary_names = _read_primary_names()

    def get_rank(zone: ZoneInfo) -> tuple[bool, bool, bool, str]:
        is_generic = zone.key.startswith((time.tzname[0], "Etc/GMT"))
        return zone.key != "UTC", not is_generic, zone.key not in primary_names, zone.key

    return min(zones, key=get_rank)


def _find_configured_zone() -> ZoneInfo | None:
    """Return the zone that the system's configuration names. It may be out of date."""
    from tzlocal import get_localzone_name

    with suppress(ZoneInfoNotFoundError, ValueError, OSError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ZoneInfo(get_localzone_name() or "")
    return None


def _get_system_offset(timestamp: int) -> int:
    return time.localtime(timestamp).tm_gmtoff


def _sample_system_offsets(start: int, end: int) -> list[_OffsetSample]:
    """Return the offset at regular times, and in the seconds on both sides of each transition."""
    timestamps = list(range(start, end, _SAMPLE_INTERVAL_SECONDS))
    for before, after in pairwise(timestamps.copy()):
        if (offset := _get_system_offset(before)) != _get_system_offset(after):
            low, high = before, after
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (
                    (middle, high) if _get_system_offset(middle) == offset else (low, middle)
                )
            timestamps += [low, high]
    return [
        (datetime.fromtimestamp(timestamp, UTC), timedelta(seconds=_get_system_offset(timestamp)))
        for timestamp in timestamps
    ]


def _has_offsets(zone: ZoneInfo, samples: Iterable[_OffsetSample]) -> bool:
    return all(instant.astimezone(zone).utcoffset() == offset for instant, offset in samples)


def _read_primary_names() -> set[str]:
    """Return the names in the database's zone1970.tab, which lists no aliases."""
    for directory in zoneinfo.TZPATH:
        with suppress(OSError):
            lines = Path(directory, "zone1970.tab").read_text(encoding="utf-8").splitlines()
            return {line.split("\t")[2] for line in lines if not line.startswith("#")}
    return set()
