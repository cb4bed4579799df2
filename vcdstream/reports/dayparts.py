"""Named ranges of the local time of day."""

from collections.abc import Mapping
from datetime import datetime

from vcdstream.reports.slot_parser import parse_time_range
from vcdstream.util.clock import TimeError

DEFAULT_DAYPARTS = {
    "Morning": "06:00-12:00",
    "Daytime": "12:00-18:00",
    "Prime": "18:00-23:00",
    "Night": "23:00-06:00",
}
_MINUTES_PER_DAY = 1440


class Dayparts:
    def __init__(self, ranges: Mapping[str, str] | None = None) -> None:
        self._name_by_minute: dict[int, str] = {}
        for name, text in (ranges or DEFAULT_DAYPARTS).items():
            start_text, _, end_text = text.partition("-")
            start, end = parse_time_range(start_text.strip(), end_text.strip(), "", True)
            if end is None:
                raise TimeError(
                    f"invalid daypart {name}={text!r}: expected a form such as 06:00-09:00"
                )
            first_minute, end_minute = int(start.seconds // 60), int(end.seconds // 60)
            for offset in range((end_minute - first_minute) % _MINUTES_PER_DAY or _MINUTES_PER_DAY):
                other = self._name_by_minute.setdefault(
                    (first_minute + offset) % _MINUTES_PER_DAY, name
                )
                if other != name:
                    raise TimeError(f"the dayparts {other!r} and {name!r} overlap")

    def get_name(self, local_time: datetime) -> str:
        """Return the daypart of `local_time`, or '' if it is in none."""
        return self._name_by_minute.get(local_time.hour * 60 + local_time.minute, "")
