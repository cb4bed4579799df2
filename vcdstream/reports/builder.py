"""Collects the data of a report from the store."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import PurePath

from vcdstream.model.metadata import MetadataFilter, matches_metadata, normalize_name
from vcdstream.model.records import Span
from vcdstream.reports.calendar import TIME_RESOLUTION_SECONDS, BroadcastCalendar
from vcdstream.reports.dayparts import Dayparts
from vcdstream.reports.reconciliation import (
    DEFAULT_TOLERANCE_SECONDS,
    Spot,
    get_exclusion_reason,
    reconcile_schedule,
)
from vcdstream.reports.schedules import Booking
from vcdstream.reports.showings import add_loudness_alterations, join_showing_pieces
from vcdstream.reports.source_availability import AvailabilityReader, SourceAvailability
from vcdstream.store import Store
from vcdstream.store.source_state import SourceStateStore
from vcdstream.store.summaries import AiringSummary
from vcdstream.store.tags import TagStore
from vcdstream.util.clock import format_duration
from vcdstream.util.tables import TableError

_MAX_IDS_PER_NOTE = 10
_REDACTED_ID = "(another reference)"
_MIN_FLIGHT_SECONDS = 86400
"""A slot of at least this length extends the default period to its last day."""


@dataclass(frozen=True)
class AiringReport:
    period: Span
    calendar: BroadcastCalendar
    airings: list[AiringSummary]
    """The counted airings, in chronological order."""
    uncounted_airings: list[AiringSummary]
    """Fragments, undecided versions, and airings that have not ended."""
    availability: list[SourceAvailability]
    spots: list[Spot] | None
    """None without a schedule."""
    metadata: dict[str, dict[str, str]]
    """By reference id: the library's latest metadata, or else that of the latest airing."""
    notes: list[str]
    concepts: dict[str, list[str]]
    """By airing id, for tagged sources: the concepts in and around the airing."""
    uploads: list[AiringSummary]
    """The airings in files with no recording time that were searched in the period."""
    is_scoped: bool
    """Whether the reader may see only some references, and so no contact sheet."""
    group_by: Sequence[str] = ()
    """The keys of the section `groups`: source, reference, day, daypart or any metadata."""
    dayparts: Dayparts = field(default_factory=Dayparts)
    base_url: str = ""
    """Of the daemon, for links to contact sheets."""


def build_report(
    store: Store,
    period: Span | None,
    calendar: BroadcastCalendar,
    sources: Collection[str] = (),
    references: Collection[str] = (),
    schedule: Sequence[Booking] | None = None,
    tolerance: float = DEFAULT_TOLERANCE_SECONDS,
    where: MetadataFilter | None = None,
    scope: MetadataFilter | None = None,
) -> AiringReport:
    """Build a report. `period` defaults to the days of `schedule`, or else to the last week.

    `where` selects spots and airings after reconciliation, so it changes no status. `scope` is an
    access restriction: the report then has no data of other references, and no directories.
    """
    period = period or (
        _get_schedule_period(schedule, calendar) if schedule else calendar.parse_period()
    )
    reader = AvailabilityReader(store, redact_causes=scope is not None)
    resolve_source = _create_name_resolver(reader.sources)
    resolve_reference = _create_name_resolver(reader.references)
    sources, references = set(map(resolve_source, sources)), set(map(resolve_reference, references))

    def is_in_period(unix_time: float) -> bool:
        return period.start <= unix_time < period.end

    def resolve_booking(booking: Booking) -> Booking:
        source = resolve_source(
            booking.source or _get_only_source(sources or reader.sources, booking)
        )
        reference = resolve_reference(booking.reference)
        is_resolved = source == booking.source and reference == booking.reference
        return booking if is_resolved else replace(booking, source=source, reference=reference)

    bookings = [
        booking
        for booking in map(resolve_booking, schedule or ())
        if (not sources or booking.source in sources)
        and (not references or booking.reference in references)
    ]
    # A booking near a boundary of the period competes for airings with those just outside it.
    padded_period = Span(period.start - 2 * tolerance, period.end + 2 * tolerance)
    nearby = [booking for booking in bookings if booking.slot.get_overlap(padded_period) >= 0]
    window_edges = [
        edge
        for booking in nearby
        for edge in (booking.slot.start - tolerance, booking.slot.end + tolerance)
    ]
    bounds = Span(min([period.start, *window_edges]), max([period.end, *window_edges]))
    airings, uploads = _read_airings(store, bounds, sources, references)
    metadata = {airing.reference: airing.metadata for airing in (*uploads, *airings)} | {
        id: reference.metadata for id, reference in reader.references.items()
    }

    @cache
    def is_in_scope(id: str) -> bool:
        return matches_metadata(metadata.get(id, {}), scope)

    @cache
    def is_selected(id: str) -> bool:
        return is_in_scope(id) and matches_metadata(metadata.get(id, {}), where)

    def is_booking_selected(booking: Booking) -> bool:
        if not where and not scope:
            return True
        merged = metadata.get(booking.reference, {}) | booking.details
        return is_in_scope(booking.reference) and all(
            matches_metadata(merged, metadata_filter) for metadata_filter in (where, scope)
        )

    def is_version_in_scope(airing: AiringSummary) -> bool:
        """An id can be reused by another client, so an earlier version keeps its metadata."""
        reference = reader.references.get(airing.reference)
        is_current = reference and reference.version == airing.reference_version
        return bool(is_current) or matches_metadata(airing.metadata, scope)

    if scope is not None:
        airings, uploads = (
            _redact_airings(list(filter(is_version_in_scope, group)), is_in_scope)
            for group in (airings, uploads)
        )
    spots = None
    if schedule is not None:
        spots = [
            spot
            for spot in reconcile_schedule(nearby, airings, reader, calendar, tolerance, metadata)
            if is_in_period(spot.time)
            and (is_booking_selected(spot.booking) if spot.booking else is_selected(spot.reference))
        ]
    booked_ids = {spot.airing.id for spot in spots or () if spot.airing}
    period_airings, uploads = (
        [
            airing
            for airing in group
            if is_in_period(airing.start)
            and (
                is_selected(airing.reference)
                or airing.id in booked_ids
                or any(map(is_selected, airing.alternatives))
            )
            and _REDACTED_ID not in (airing.reference, *airing.alternatives)
        ]
        for group in (airings, uploads)
    )
    reasons = list(map(get_exclusion_reason, period_airings))
    classified = list(zip(period_airings, reasons, strict=True))
    reported_sources = sources or reader.sources | {airing.source for airing in period_airings}
    if scope is not None:
        reported_sources = {
            name for name in reported_sources & reader.sources if not _is_path(name)
        }
    counted_uploads = [airing for airing in uploads if airing.review != "rejected"]
    omitted_counts = {
        "Rejected airings, left out": reasons.count("rejected")
        + len(uploads)
        - len(counted_uploads),
        "Booked spots outside the period, left out": sum(
            not is_in_period(booking.slot.start) and is_booking_selected(booking)
            for booking in bookings
        ),
    }
    selected_ids = set(filter(is_selected, references or reader.references))
    selected_ids |= {spot.reference for spot in spots or ()} & reader.references.keys()
    return AiringReport(
        period,
        calendar,
        [airing for airing, reason in classified if reason is None],
        [airing for airing, reason in classified if reason not in (None, "rejected")],
        [reader.get_availability(source, period) for source in sorted(reported_sources)],
        spots,
        metadata,
        [
            f"Only {key} = {values if isinstance(values, str) else ' or '.join(values)}."
            for key, values in (where or {}).items()
        ]
        + [f"{label}: {count:,}." for label, count in omitted_counts.items() if count]
        + _build_undercount_notes(reader, period, selected_ids)
        + _build_clock_notes(store, reported_sources, period, calendar),
        _read_concepts(TagStore(store.redis), period_airings),
        counted_uploads,
        scope is not None,
    )


def _is_path(source: str) -> bool:
    return PurePath(source).is_absolute()


def _redact_airings(
    airings: Sequence[AiringSummary], is_in_scope: Callable[[str], bool]
) -> list[AiringSummary]:
    """Drop the airings of other references. In the rest, remove their ids and any directory."""

    def redact_id(id: str) -> str:
        return id if is_in_scope(id) else _REDACTED_ID

    return [
        airing._replace(
            source=PurePath(airing.source).name if _is_path(airing.source) else airing.source,
            reference=redact_id(airing.reference),
            alternatives=list(dict.fromkeys(map(redact_id, airing.alternatives))),
        )
        for airing in airings
        if any(map(is_in_scope, (airing.reference, *airing.alternatives)))
    ]


def _get_schedule_period(schedule: Sequence[Booking], calendar: BroadcastCalendar) -> Span:
    slots = [booking.slot for booking in schedule]
    last_time = max(
        end - TIME_RESOLUTION_SECONDS if end - start >= _MIN_FLIGHT_SECONDS else start
        for start, end in slots
    )
    first_day, last_day = map(calendar.get_broadcast_day, (min(slots).start, last_time))
    return Span(calendar.get_day_start(first_day), calendar.get_day_span(last_day).end)


def _create_name_resolver(known_names: Collection[str]) -> Callable[[str], str]:
    """Return a function that maps a name to its unique case-insensitive match, if it has one."""

    counts = Counter(map(normalize_name, known_names))
    unique = {key: name for name in known_names if counts[key := normalize_name(name)] == 1}

    @cache
    def resolve_name(name: str) -> str:
        return unique.get(normalize_name(name), name)

    return resolve_name


def _get_only_source(sources: Collection[str], booking: Booking) -> str:
    if len(sources) != 1:
        raise TableError(
            f"line {booking.line} of the schedule has no source: "
            "add a column 'source', or report on one source"
        )
    return next(iter(sources))


def _read_airings(
    store: Store, bounds: Span, sources: Collection[str], references: Collection[str]
) -> tuple[list[AiringSummary], list[AiringSummary]]:
    """Return the airings that have a wall-clock time, sorted by it, and those that have none."""
    source_filters: list[str | None] = [*sources] if sources else [None]
    until = bounds.end + TIME_RESOLUTION_SECONDS
    summaries = [
        airing
        for source in source_filters
        for airing in filter(None, store.log.iter_summaries(source, None, bounds.start, until))
    ]
    dated, undated = (
        [
            airing
            for airing in group
            if not references or not {airing.reference, *airing.alternatives}.isdisjoint(references)
        ]
        for group in (
            add_loudness_alterations([airing for airing in summaries if airing.has_clock]),
            [airing for airing in summaries if not airing.has_clock],
        )
    )
    return join_showing_pieces(sorted(dated, key=lambda airing: airing.start)), undated


def _read_concepts(tag_store: TagStore, airings: Sequence[AiringSummary]) -> dict[str, list[str]]:
    concepts: dict[str, list[str]] = {}
    by_source: dict[str, list[AiringSummary]] = defaultdict(list)
    for airing in airings:
        by_source[airing.source].append(airing)
    for source in tag_store.list_sources():
        spans = [Span(airing.start, airing.end) for airing in by_source[source]]
        ids = (airing.id for airing in by_source[source])
        concepts.update(zip(ids, tag_store.find_context_concepts(source, spans), strict=True))
    return concepts


def _build_undercount_notes(
    reader: AvailabilityReader, period: Span, selected_ids: set[str]
) -> list[str]:
    """Return notes that list the references whose counts may be too low."""
    added_late = {
        id for id, reference in reader.references.items() if reference.added_at > period.start
    }
    groups = {
        "Look-back is still searching for": selected_ids & reader.lookback_pending_ids,
        "Added after the period began, so found before that only in recordings or by look-back": (
            selected_ids & added_late - reader.lookback_pending_ids
        ),
        "Not in the library": selected_ids - reader.references.keys(),
    }
    return [f"{label}: {_format_ids(ids)}." for label, ids in groups.items() if ids]


def _build_clock_notes(
    store: Store, sources: Iterable[str], period: Span, calendar: BroadcastCalendar
) -> list[str]:
    """Return a note for each backward step of the clock. A forward step is listed as a gap."""
    return [
        f"The clock of {source} stepped back {format_duration(-seconds)} at "
        f"{calendar.to_local_datetime(step_time):%Y-%m-%d %H:%M:%S}, so those times occur twice."
        for source in sorted(sources)
        for step_time, seconds in SourceStateStore(store.redis).list_clock_steps(source, period)
        if seconds < 0
    ]


def _format_ids(ids: Iterable[str]) -> str:
    ordered = sorted(ids)
    omitted_count = len(ordered) - _MAX_IDS_PER_NOTE
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(ordered[:_MAX_IDS_PER_NOTE]) + suffix
