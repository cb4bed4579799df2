"""Matches bookings with airings. A spot is `missed` only if an airing would have been detected."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal

from vcdstream.model.records import Span
from vcdstream.reports.assignment import assign_airings
from vcdstream.reports.calendar import TIME_RESOLUTION_SECONDS, BroadcastCalendar
from vcdstream.reports.schedules import Booking
from vcdstream.reports.source_availability import AvailabilityReader
from vcdstream.store.summaries import AiringSummary
from vcdstream.util.clock import format_duration

SpotStatus = Literal[
    "aired",
    "aired altered",
    "aired short",
    "aired at another time",
    "missed",
    "not monitored",
    "unbooked",
]

DEFAULT_TOLERANCE_SECONDS = 300.0
"""How early or late a spot may start."""
_MISSED_NOTES: dict[str | None, str] = {
    "fragment": "only a fragment was seen",
    "rejected": "an airing at this time was rejected",
}
_get_start = attrgetter("start")


@dataclass(frozen=True)
class Spot:
    status: SpotStatus
    source: str
    reference: str
    booking: Booking | None = None
    airing: AiringSummary | None = None
    note: str = ""
    window: Span | None = None
    """For a missed spot, the interval that was searched."""
    reference_metadata: Mapping[str, str] | None = None

    @property
    def metadata(self) -> dict[str, str]:
        """The reference's metadata, overridden by the booking's own columns."""
        return {**(self.reference_metadata or {}), **(self.booking.details if self.booking else {})}

    @property
    def time(self) -> float:
        return self.booking.slot.start if self.booking else self.airing.start if self.airing else 0


def get_exclusion_reason(airing: AiringSummary) -> str | None:
    """Return why `airing` is not counted and satisfies no booking, or None if it is counted."""
    if airing.review == "rejected":
        return "rejected"
    if not airing.ended:
        return "still on air"
    if airing.extent == "fragment":
        return "fragment"
    return "undecided" if airing.alternatives else None


def reconcile_schedule(
    bookings: Sequence[Booking],
    airings: Sequence[AiringSummary],
    reader: AvailabilityReader,
    calendar: BroadcastCalendar,
    tolerance_seconds: float,
    metadata: Mapping[str, Mapping[str, str]],
) -> list[Spot]:
    """Return a spot for each booking and unbooked airing. `airings` must be sorted by start."""
    booking_groups: dict[tuple[str, str], list[Booking]] = defaultdict(list)
    airing_groups: dict[tuple[str, str], list[AiringSummary]] = defaultdict(list)
    for booking in bookings:
        booking_groups[booking.source or "", booking.reference].append(booking)
    for airing in airings:
        for id in (airing.reference, *airing.alternatives):
            airing_groups[airing.source, id].append(airing)
    spots: list[Spot] = []
    for key in booking_groups.keys() | airing_groups.keys():
        reconciler = _GroupReconciler(
            *key, airing_groups[key], reader, calendar, tolerance_seconds, metadata.get(key[1])
        )
        spots += reconciler.reconcile_bookings(booking_groups[key])
    return sorted(spots, key=lambda spot: (spot.time, spot.source, spot.reference))


class _GroupReconciler:
    """Reconciles the bookings of one reference on one source."""

    def __init__(
        self,
        source: str,
        reference_id: str,
        airings: list[AiringSummary],
        reader: AvailabilityReader,
        calendar: BroadcastCalendar,
        tolerance_seconds: float,
        metadata: Mapping[str, str] | None,
    ) -> None:
        self._metadata = metadata
        self._source, self._reference_id = source, reference_id
        self._counted = [airing for airing in airings if not get_exclusion_reason(airing)]
        self._excluded = [airing for airing in airings if get_exclusion_reason(airing)]
        self._reader, self._calendar, self._tolerance_seconds = reader, calendar, tolerance_seconds
        reference = reader.references.get(reference_id)
        self._reference_seconds = reference.seconds if reference else 0.0

    def reconcile_bookings(self, bookings: list[Booking]) -> Iterator[Spot]:
        on_time = _assign_airings(bookings, self._counted, self._get_tolerance_window)
        assigned_ids = {airing.id for airing in on_time.values()}
        unmatched_bookings = []
        for index, booking in enumerate(bookings):
            if index in on_time:
                yield self._classify_on_time_airing(booking, on_time[index])
            elif reason := self._get_uncertainty_reason(booking):
                yield self._create_spot("not monitored", booking, note=reason)
            else:
                unmatched_bookings.append(booking)
        unmatched_airings = [airing for airing in self._counted if airing.id not in assigned_ids]
        same_day = _assign_airings(unmatched_bookings, unmatched_airings, self._get_day_window)
        assigned_ids |= {airing.id for airing in same_day.values()}
        for index, booking in enumerate(unmatched_bookings):
            if airing := same_day.get(index):
                note = _format_offset(booking, airing)
                note += "" if airing.extent == "full" else f", and {_format_coverage(airing)}"
                is_altered = airing.extent == "full" and not airing.is_billable
                status: SpotStatus = "aired altered" if is_altered else "aired at another time"
                yield self._create_spot(status, booking, airing, note)
            else:
                yield self._create_missed_spot(booking)
        for airing in unmatched_airings:
            if airing.id not in assigned_ids:
                note = "" if airing.extent == "full" else _format_coverage(airing)
                yield self._create_spot("unbooked", None, airing, note)

    def _create_spot(
        self,
        status: SpotStatus,
        booking: Booking | None,
        airing: AiringSummary | None = None,
        note: str = "",
        window: Span | None = None,
    ) -> Spot:
        return Spot(
            status, self._source, self._reference_id, booking, airing, note, window, self._metadata
        )

    def _create_missed_spot(self, booking: Booking) -> Spot:
        window = self._get_search_window(booking)
        notes = sorted({_MISSED_NOTES[reason] for reason, _ in self._find_excluded(booking)})
        start, end = (self._format_time(edge, booking) for edge in window)
        notes.append(f"searched {start} to {end}")
        index = bisect_left(self._counted, booking.slot.start, key=_get_start)
        if neighbours := self._counted[max(index - 1, 0) : index + 1]:
            nearest = min(neighbours, key=lambda airing: abs(_measure_offset(booking, airing)))
            offset = _format_offset(booking, nearest)
            notes.append(f"nearest airing {self._format_time(nearest.start, booking)} ({offset})")
        else:
            notes.append("no airing on this source in the period")
        return self._create_spot("missed", booking, note="; ".join(notes), window=window)

    def _format_time(self, unix_time: float, booking: Booking) -> str:
        """Format a local time, with its date if that is not the date of `booking`."""
        local_time, booked = map(
            self._calendar.to_local_datetime, (round(unix_time), booking.slot.start)
        )
        text = local_time.isoformat(" ")[:19]
        return text[11:] if local_time.date() == booked.date() else text

    def _classify_on_time_airing(self, booking: Booking, airing: AiringSummary) -> Spot:
        if airing.extent == "full":
            status: SpotStatus = "aired" if airing.is_billable else "aired altered"
            return self._create_spot(status, booking, airing)
        start = airing.start - airing.reference_start
        full_span = Span(start, max(airing.end, start + self._reference_seconds))
        reason = self._reader.get_unmonitored_reason(self._source, self._reference_id, full_span)
        if reason or airing.interrupted:
            note = f"{_format_coverage(airing)}; {reason or 'the monitor stopped during it'}"
            return self._create_spot("not monitored", booking, airing, note)
        return self._create_spot("aired short", booking, airing, _format_coverage(airing))

    def _get_uncertainty_reason(self, booking: Booking) -> str | None:
        """Return why `booking` may have aired although it has no counted airing, or None."""
        for reason, airing in self._find_excluded(booking):
            if reason == "still on air":
                return "it is still on air"
            if reason == "undecided":
                versions = " or ".join((airing.reference, *airing.alternatives))
                return f"what aired could be {versions}"
        window = self._get_search_window(booking)
        return self._reader.get_unmonitored_reason(self._source, self._reference_id, window)

    def _get_search_window(self, booking: Booking) -> Span:
        start, end = self._get_tolerance_window(booking)
        return Span(start, end + self._reference_seconds)

    def _find_excluded(self, booking: Booking) -> list[tuple[str | None, AiringSummary]]:
        """Return the excluded airings within the tolerance of `booking`, with their reasons."""
        start, end = self._get_tolerance_window(booking)
        low = bisect_left(self._excluded, start, key=_get_start)
        high = bisect_right(self._excluded, end, key=_get_start)
        return [(get_exclusion_reason(airing), airing) for airing in self._excluded[low:high]]

    def _get_tolerance_window(self, booking: Booking) -> Span:
        start, end = booking.slot
        return Span(start - self._tolerance_seconds, end + self._tolerance_seconds)

    def _get_day_window(self, booking: Booking) -> Span:
        day = self._calendar.get_broadcast_day(booking.slot.start)
        start, end = self._calendar.get_day_span(day)
        return Span(start, end - TIME_RESOLUTION_SECONDS)


def _assign_airings(
    bookings: Sequence[Booking],
    airings: Sequence[AiringSummary],
    get_window: Callable[[Booking], Span],
) -> dict[int, AiringSummary]:
    windows = list(map(get_window, bookings)) if airings else []
    return assign_airings([booking.slot for booking in bookings], windows, airings)


def _format_coverage(airing: AiringSummary) -> str:
    return f"{airing.coverage:.0%} of it was seen"


def _measure_offset(booking: Booking, airing: AiringSummary) -> float:
    return airing.start - min(max(airing.start, booking.slot.start), booking.slot.end)


def _format_offset(booking: Booking, airing: AiringSummary) -> str:
    offset = _measure_offset(booking, airing)
    return f"{format_duration(abs(offset))} {'late' if offset > 0 else 'early'}"
