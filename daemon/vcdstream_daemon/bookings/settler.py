"""Settles stored bookings with the code of `report`, and again when their inputs change."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime
from typing import Any

from vcdstream.model.metadata import normalize_name
from vcdstream.model.records import Span, format_timestamp
from vcdstream.reports import Booking, BroadcastCalendar, build_report
from vcdstream.reports.reconciliation import Spot
from vcdstream.reports.schedules import read_stored_bookings
from vcdstream.store import Store
from vcdstream.store.bookings import StoredBooking
from vcdstream.store.events import EVENT_RETENTION_SECONDS
from vcdstream.store.placements import PlacementStore

SETTLEMENT_DELAY_SECONDS = 5.0
"""Allows the last airing that could satisfy a booking to be detected and stored."""
MIN_RETRY_INTERVAL_SECONDS = 8.0
HISTORICAL_AGE_SECONDS = 86400
"""A booking is historical if its slot ended this long before its schedule was stored."""
MAX_BOOKINGS_PER_PASS = 2000
_MAX_EVENTS_PER_PASS = 5000
_UNMONITORED = "not monitored"
_PENDING_NOTES = ("its time has not passed yet", "it is still on air")


class BookingSettler:
    def __init__(self, store: Store, calendar: BroadcastCalendar, tolerance_seconds: float) -> None:
        self._store, self._bookings = store, store.bookings
        self._calendar, self._tolerance_seconds = calendar, tolerance_seconds
        self._library_state: tuple[int, set[str]] | None = None
        """The library's generation, and the references whose look-back is pending."""
        self._versions: dict[str, str] = {}
        self._reference_seconds: dict[str, float] = {}
        self._reference_changed_at: dict[str, float] = {}
        self.has_backlog = False
        """Whether the last pass left events or due bookings for the next."""

    def settle_due_bookings(self, now: float) -> list[dict[str, Any]]:
        """Run one pass, and return the `booking` events that it emitted."""
        stored_at = {item.name: item.stored_at for item in self._bookings.list_schedules()}
        self.has_backlog = False
        if not stored_at:
            return []
        self._queue_library_changes(now)
        self._queue_event_changes(now)
        due = self._bookings.list_due(now, MAX_BOOKINGS_PER_PASS)
        self.has_backlog |= len(due) == MAX_BOOKINGS_PER_PASS
        due_times: dict[str, float | None] = {}
        by_day: dict[date, list[StoredBooking]] = defaultdict(list)
        for booking in due:
            if now < (closes_at := self._get_closing_time(booking)):
                due_times[booking.id] = closes_at
            else:
                by_day[self._calendar.get_broadcast_day(booking.start)].append(booking)
        records = []
        for bookings in by_day.values():
            spots = self._reconcile_bookings(bookings)
            for booking in bookings:
                spot = spots.get(booking.id)
                is_final = spot and spot.status != _UNMONITORED
                due_times[booking.id] = None if is_final else self._get_retry_time(booking, now)
                if spot and (is_final or not spot.note.endswith(_PENDING_NOTES)):
                    age_seconds = stored_at.get(booking.schedule, now) - booking.end
                    records.append(
                        _create_record(booking, spot, age_seconds > HISTORICAL_AGE_SECONDS)
                    )
        emitted = self._bookings.write_settlements(records)
        self._bookings.set_due_times(due_times)
        return emitted

    def _get_closing_time(self, booking: StoredBooking) -> float:
        seconds = self._reference_seconds.get(normalize_name(booking.reference), 0.0)
        return booking.end + self._tolerance_seconds + seconds + SETTLEMENT_DELAY_SECONDS

    def _get_retry_time(self, booking: StoredBooking, now: float) -> float:
        """Back off exponentially, because searched time can be added without an event.

        The time is a multiple of the interval, so that bookings of a similar age share a pass.
        """
        changed_at = self._reference_changed_at.get(normalize_name(booking.reference), 0.0)
        age_seconds = now - max(self._get_closing_time(booking), changed_at)
        interval = 2.0 ** int(math.log2(max(age_seconds / 2, MIN_RETRY_INTERVAL_SECONDS)))
        return (now // interval + 1) * interval

    def _reconcile_bookings(self, due: Sequence[StoredBooking]) -> dict[str, Spot]:
        """Return the spots by booking id, for `due` and all that compete with them for airings."""
        period = self._expand_to_days(min(b.start for b in due), max(b.end for b in due))
        group_keys = set(map(_get_group_key, due))
        stored = read_stored_bookings(self._store, period, self._tolerance_seconds)
        schedule = [booking for booking in stored or () if _get_group_key(booking) in group_keys]
        report = build_report(
            self._store,
            period,
            self._calendar,
            sources={booking.source for booking in due},
            references={booking.reference for booking in due},
            schedule=schedule,
            tolerance=self._tolerance_seconds,
        )
        return {spot.booking.id: spot for spot in report.spots or () if spot.booking}

    def _expand_to_days(self, start: float, end: float) -> Span:
        first, last = (
            self._calendar.get_day_span(self._calendar.get_broadcast_day(edge))
            for edge in (start, end)
        )
        return Span(first.start, last.end)

    def _queue_library_changes(self, now: float) -> None:
        """Queue the unmonitored bookings of references that were added or looked back for."""
        state = self._store.shelf.get_generation(), self._store.coverage.get_lookback_pending()
        if state == self._library_state:
            return
        references = self._store.shelf.list_references()
        versions = {r.id: f"{r.version} {r.id in state[1]}" for r in references}
        changed = {normalize_name(id) for id, _ in versions.items() - self._versions.items()}
        unmonitored = self._bookings.list_by_status(_UNMONITORED) if changed else []
        self._queue_bookings(b for b in unmonitored if normalize_name(b.reference) in changed)
        if self._library_state:  # At the start, every reference only appears to have changed.
            self._reference_changed_at |= dict.fromkeys(changed, now)
        self._reference_seconds = {normalize_name(r.id): r.seconds for r in references}
        self._library_state, self._versions = state, versions

    def _queue_event_changes(self, now: float) -> None:
        """Queue the settled bookings that new airings, corrections and recordings can change."""
        if (cursor := self._bookings.get_event_cursor()) is None:
            self._bookings.set_event_cursor(self._store.events.get_last_id())
            return
        events = self._store.events.read_events(cursor, count=_MAX_EVENTS_PER_PASS)
        if not events:
            return
        self.has_backlog = len(events) == _MAX_EVENTS_PER_PASS
        if 0 < int(cursor.split("-")[0]) / 1000 < now - EVENT_RETENTION_SECONDS:
            self._queue_bookings(self._bookings.list_bookings(Span(0, now)))  # Some were trimmed.
        changes: dict[Span, dict[tuple[str, str], list[Span]]] = defaultdict(dict)
        for _, record in events:
            for source, reference, span in self._list_changes(record):
                padded = Span(
                    span.start - self._tolerance_seconds, span.end + self._tolerance_seconds
                )
                key = normalize_name(source), normalize_name(reference)
                changes[self._expand_to_days(*padded)].setdefault(key, []).append(padded)
        for days, spans_by_key in changes.items():
            self._queue_affected_bookings(Span(days.start, min(days.end, now)), spans_by_key)
        self._bookings.set_event_cursor(events[-1][0])

    def _list_changes(self, record: dict[str, Any]) -> list[tuple[str, str, Span]]:
        """Return the source, the reference ("" for any) and the time that an event changes."""
        if record["event"] == "file":
            placements = PlacementStore(self._store.redis).find_placements(f"path {record['path']}")
            return [(p.source, "", p.searched_span) for p in placements if p.searched_span]
        if record["event"] not in ("end", "correction") or not record["started_at"]:
            return []
        times = record["started_at"], record["ended_at"] or record["started_at"]
        span = Span(*(datetime.fromisoformat(text).timestamp() for text in times))
        references = [record["reference"], *record["alternatives"]]
        if record["event"] == "correction":  # It does not name the reference that it replaces.
            references = [""]
        return [(record["source"], reference, span) for reference in references]

    def _queue_affected_bookings(
        self, bounds: Span, spans_by_key: dict[tuple[str, str], list[Span]]
    ) -> None:
        candidates = {
            booking.id: (booking, spans)
            for booking in self._bookings.list_bookings(bounds)
            for key in [_get_group_key(booking)]
            if (spans := spans_by_key.get(key, []) + spans_by_key.get((key[0], ""), []))
        }
        # A booking that aired on time changes only through an airing within its own tolerance.
        self._queue_bookings(
            booking
            for id, record in self._bookings.get_settlements(list(candidates)).items()
            for booking, spans in [candidates[id]]
            if record["status"] != "aired"
            or any(span.start <= booking.end and booking.start <= span.end for span in spans)
        )

    def _queue_bookings(self, bookings: Iterable[StoredBooking]) -> None:
        self._bookings.set_due_times({booking.id: booking.end for booking in bookings})


def _get_group_key(booking: Booking | StoredBooking) -> tuple[str, str]:
    return normalize_name(booking.source or ""), normalize_name(booking.reference)


def _create_record(booking: StoredBooking, spot: Spot, is_historical: bool) -> dict[str, Any]:
    return {
        "event": "booking",
        "id": booking.id,
        "schedule": booking.schedule,
        "source": spot.source,
        "reference": spot.reference,
        "slot_start": format_timestamp(datetime.fromtimestamp(booking.start, UTC)),
        "slot_end": format_timestamp(datetime.fromtimestamp(booking.end, UTC)),
        "status": spot.status,
        "note": spot.note,
        "airing": spot.airing.id if spot.airing else None,
        "historical": is_historical,
        "metadata": dict(spot.metadata),
    }
