"""Determines when a recorded file starts: from its name, or else from its metadata."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import av

from vcdstream.media.container import open_media
from vcdstream.util.clock import find_zone, format_duration
from vcdstream.util.errors import MediaError

_DATETIME_PATTERN = re.compile(
    r"(?<!\d)((?:19|20)\d\d)([-_./]?)(\d\d)\2(\d\d)"
    r"(?:(T)|[-_ ./]*(?:at )?)(\d\d)([-_.:h/]?)(\d\d)(?:(?:\7|m)(\d\d)(?:[.,](\d{1,6}))?)?(?!\d)"
    r"(?:[ _]?(Z|UTC)(?![a-z])|(\+\d\d:?\d\d|(?(5)-\d\d:?(?:00|30|45)|(?!)))(?!\d))?",
    re.IGNORECASE,
)
_UNIX_TIME_PATTERN = re.compile(r"(?<!\d)([12]\d{9})(?:\.?(\d{3}))?(?!\d)")
_MTIME_TOLERANCE = timedelta(minutes=15)
"""How close an ambiguous local time must be to the file's modification time less its duration."""
_MIN_CREATION_YEAR = 1991
"""A device without a clock writes its epoch as `creation_time`."""
_ZONE_MATCH_TOLERANCE = timedelta(seconds=20)
_MAX_CLOCK_SKEW = timedelta(minutes=10)
"""Between a recorder and the server that stores its files. Zones differ by 15 minutes or more."""
_MAX_ZONE_ERROR = timedelta(hours=26)
"""A modification time that is even earlier was not kept by a copy or an archive."""


class _FileTimes(NamedTuple):
    created_at: datetime | None
    """From the `creation_time` tag."""
    written_from: datetime
    """The modification time less the duration, which is the start if it was written live."""
    modified_at: datetime


class _UnreadableFileError(MediaError):
    pass


def parse_time_in_name(relative_path: str, zone: ZoneInfo) -> datetime | None:
    """Return the first time in the file name, or else in the whole of `relative_path`."""
    file_name = relative_path.rpartition("/")[2]
    for text in (file_name, relative_path):
        for match in _DATETIME_PATTERN.finditer(text):
            year, _, month, day, _, hour, _, minute, second, fraction, utc, offset = match.groups()
            iso_text = f"{year}-{month}-{day}T{hour}:{minute}:{second or '00'}.{fraction or 0}"
            with suppress(ValueError):
                time = datetime.fromisoformat(iso_text + ("Z" if utc else offset or ""))
                return time if time.tzinfo else time.replace(tzinfo=zone)
    if unix_match := _UNIX_TIME_PATTERN.search(file_name):
        return datetime.fromtimestamp(float(f"{unix_match[1]}.{unix_match[2] or 0}"), UTC)
    return None


def find_start_time(path: Path, directory: Path, zone: ZoneInfo) -> datetime:
    """Return the start in UTC of the file `path` in `directory`, or raise `MediaError`."""
    name_time = parse_time_in_name(path.relative_to(directory).as_posix(), zone)
    if name_time and name_time.tzinfo is not zone:
        return name_time.astimezone(UTC)
    if not name_time:
        if creation_time := _read_file_times(path).created_at:
            return creation_time
        raise MediaError("its start time is unknown: name it like news-2027-03-01-180000.ts")
    candidates = sorted({name_time.replace(fold=fold).astimezone(UTC) for fold in (0, 1)})
    if len(candidates) == 1:
        with suppress(_UnreadableFileError):  # Its search reports the cause.
            _check_zone(name_time, _read_file_times(path))
        return candidates[0]
    file_times = _read_file_times(path)
    for candidate in candidates:  # The UTC offset changed in that hour.
        if abs(candidate - file_times.written_from) < _MTIME_TOLERANCE:
            return candidate
    raise MediaError(f"the clocks of {zone} changed at the time in its name; name files in UTC")


def _read_file_times(path: Path) -> _FileTimes:
    try:
        with open_media(path) as media_input:
            creation_tag = media_input.container.metadata.get("creation_time", "")
            duration = timedelta(seconds=(media_input.container.duration or 0) / av.time_base)
    except MediaError as error:
        raise _UnreadableFileError(error.reason, error.location) from None
    created_at = None
    with suppress(ValueError):
        time = datetime.fromisoformat(creation_tag)
        if time.year >= _MIN_CREATION_YEAR:
            created_at = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    modified_at = datetime.fromtimestamp(path.stat().st_mtime, UTC)
    return _FileTimes(created_at, modified_at - duration, modified_at)


def _check_zone(name_time: datetime, file_times: _FileTimes) -> None:
    """Raise `MediaError` if the file's own times show that `name_time` is in another zone.

    A file that is older than its name claims is conclusive. A newer one can be a copy, so it
    counts only if it fits the name exactly in UTC or in the machine's zone.
    """
    own_starts = list(filter(None, (file_times.written_from, file_times.created_at)))

    def is_confirmed(start: datetime) -> bool:
        return any(abs(start - own_start) < _ZONE_MATCH_TOLERANCE for own_start in own_starts)

    if is_confirmed(name_time):
        return
    zone = name_time.tzinfo
    for other_zone in (UTC, find_zone(None)):
        if is_confirmed(name_time.replace(tzinfo=other_zone)):
            raise MediaError(
                f"its name is read in {zone}, but the file's own times show that it is in "
                f"{other_zone}: set recorder_timezone, or add the UTC offset to the name"
            )
    if _MAX_CLOCK_SKEW < (lead := name_time - file_times.modified_at) < _MAX_ZONE_ERROR:
        raise MediaError(
            f"in {zone}, its name is {format_duration(lead.total_seconds())} later than its "
            "modification time: set recorder_timezone, or add the UTC offset to the name"
        )
