"""Conversion of a report to tables of plain values, which all output formats share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any, NamedTuple, get_args
from urllib.parse import quote, urlencode

from vcdstream.model.metadata import get_metadata_value, normalize_name
from vcdstream.reports.builder import AiringReport
from vcdstream.reports.prices import total_prices
from vcdstream.reports.reconciliation import Spot, SpotStatus, get_exclusion_reason
from vcdstream.store.summaries import AiringSummary

_Row = dict[str, Any]
ColumnValues = dict[str, Sequence[Any]]
"""The values of each column. TIME_COLUMNS hold Unix times, and `metadata` holds mappings."""

TIME_COLUMNS = ("booked", "booked_until", "start", "end")
FRACTION_COLUMNS = ("coverage", "watched", "share")
COUNT_COLUMNS = ("full", "partial", "altered")
"""The values of `AiringSummary.status` that totals count."""
MEASUREMENT_COLUMNS = ("speed", "loudness_lufs", "audio_offset_seconds")
NUMERIC_COLUMNS = (
    *("seconds", "score", "gaps", "line", "files", "airings", "spots", "total"),
    *(*COUNT_COLUMNS, *FRACTION_COLUMNS, *MEASUREMENT_COLUMNS),
)


SECTION_NAMES = (
    *(
        "spots",
        "prices",
        "totals",
        "groups",
        "concepts",
        "titles",
        "files",
        "apart",
        "watched",
        "gaps",
    ),
    "airings",
)
_MAX_CONTACT_SHEET_SECONDS = 86400


class ReportSection(NamedTuple):
    name: str
    title: str
    display_columns: tuple[str, ...]
    """The columns of the terminal and HTML formats. CSV and JSON have all columns."""
    columns: ColumnValues

    @property
    def row_count(self) -> int:
        return len(next(iter(self.columns.values()), ()))


def build_sections(report: AiringReport, list_airings: bool = True) -> list[ReportSection]:
    builder = _ColumnBuilder(report)
    airings = builder.build_airing_columns(report.airings if list_airings else [])
    uncounted = builder.build_airing_columns(report.uncounted_airings) | {
        "status": list(map(get_exclusion_reason, report.uncounted_airings))
    }
    detail_columns = ("concepts", "note", "id") if report.concepts else ("note", "id")
    airing_columns = (
        "start",
        "source",
        "reference",
        "status",
        "seconds",
        "coverage",
        *MEASUREMENT_COLUMNS,
        *detail_columns,
    )
    total_columns = ("reference", "source", "day", *COUNT_COLUMNS, "seconds", "metadata")
    source_columns = ("source", "watched", "seconds", "gaps")
    gap_columns = ("source", "start", "end", "seconds", "note")
    sections = [
        ReportSection(
            "totals",
            "Airings by reference, source and day",
            total_columns,
            builder.build_total_columns(),
        ),
        ReportSection("apart", "Listed apart, and not counted", airing_columns, uncounted),
        ReportSection(
            "watched",
            "Time watched",
            source_columns,
            _transpose_rows(builder.build_availability_rows()),
        ),
        ReportSection(
            "gaps",
            "Gaps, and faults of the feed",
            gap_columns,
            _transpose_rows(builder.build_gap_rows()),
        ),
        ReportSection("airings", "Each airing", airing_columns, airings),
    ]
    if report.concepts:
        concept_columns = ("concept", "reference", "source", *COUNT_COLUMNS, "seconds")
        by_concept = _transpose_rows(_count_by_concept(report))
        sections.insert(
            1, ReportSection("concepts", "Airings by concept", concept_columns, by_concept)
        )
    if report.uploads:
        sections[1:1] = _build_upload_sections(report)
    if report.group_by:
        sections.insert(0, builder.build_group_section())
    if report.spots is None:
        return sections
    if prices := _transpose_rows(total_prices(report.spots)):
        sections.insert(0, ReportSection("prices", "Prices by status", tuple(prices), prices))
    has_slots = any(spot.booking and spot.booking.slot.seconds for spot in report.spots)
    slot_columns = ("booked", "booked_until") if has_slots else ("booked",)
    spot_columns = (*slot_columns, "source", "reference", "status", "start", "note")
    return [
        ReportSection(
            "spots",
            "Schedule",
            spot_columns,
            _transpose_rows(map(builder.build_spot_row, report.spots))
            | _build_measurement_columns([spot.airing for spot in report.spots]),
        ),
        *sections,
    ]


def _build_upload_sections(report: AiringReport) -> list[ReportSection]:
    """Summarize the files with no recording time, by title and by file."""
    by_title: dict[str, list[AiringSummary]] = {}
    by_file: dict[tuple[str, str], list[AiringSummary]] = {}
    for airing in report.uploads:
        by_title.setdefault(airing.reference, []).append(airing)
        by_file.setdefault((airing.source, airing.reference), []).append(airing)

    def build_totals(airings: list[AiringSummary]) -> _Row:
        return {
            "airings": len(airings),
            "seconds": _round_to_hundredths(sum(airing.seconds for airing in airings)),
            "metadata": report.metadata[airings[0].reference],
        }

    titles = _transpose_rows(
        {"reference": id, "files": len({airing.source for airing in airings})}
        | build_totals(airings)
        for id, airings in sorted(by_title.items())
    )
    files = _transpose_rows(
        {"start": airings[0].start, "source": source, "reference": id} | build_totals(airings)
        for (source, id), airings in by_file.items()
    )
    title = "Files with no recording time"
    return [
        ReportSection("titles", f"{title}, by title", tuple(titles), titles),
        ReportSection("files", f"{title}, by file and time of search", tuple(files), files),
    ]


def summarize_report(report: AiringReport) -> dict[str, int]:
    """Count the airings and the spots by status."""
    counts = _count_statuses(report.airings)
    if report.spots is None:
        return counts
    statuses = Counter(spot.status for spot in report.spots)
    return counts | {status: statuses[status] for status in get_args(SpotStatus)}


def _count_by_concept(report: AiringReport) -> list[_Row]:
    """Count each airing once, under the concept with the longest duration around it."""
    groups: dict[tuple[str, str, str], list[AiringSummary]] = {}
    for airing in report.airings:
        for concept in report.concepts.get(airing.id, [])[:1]:
            groups.setdefault((concept, airing.reference, airing.source), []).append(airing)
    return [
        dict(zip(("concept", "reference", "source"), group, strict=True))
        | _count_statuses(airings)
        | {"seconds": _round_to_hundredths(sum(map(_get_billed_seconds, airings)))}
        for group, airings in sorted(groups.items())
    ]


def _count_statuses(airings: Iterable[AiringSummary]) -> dict[str, int]:
    counts = Counter(airing.status for airing in airings)
    return {status: counts[status] for status in COUNT_COLUMNS}


def _get_billed_seconds(airing: AiringSummary) -> float:
    return 0.0 if airing.status == "altered" else airing.seconds


def _build_measurement_columns(airings: Sequence[AiringSummary | None]) -> ColumnValues:
    """Return the columns that say how each airing aired. They are None where there is none."""
    return {
        "compared": [airing and airing.has_differences is not None for airing in airings],
        "loudness_lufs": [airing and airing.loudness_lufs for airing in airings],
        "audio_offset_seconds": [airing and airing.audio_offset_seconds for airing in airings],
        "speed": [airing and airing.transform["speed"] for airing in airings],
        "transform": [airing and airing.transform for airing in airings],
    }


def _round_to_hundredths(seconds: float) -> float:
    """Round several times faster than `round(seconds, 2)`."""
    return round(seconds * 100) / 100


def _transpose_rows(rows: Iterable[_Row]) -> ColumnValues:
    row_list = list(rows)
    return {name: [row[name] for row in row_list] for name in next(iter(row_list), ())}


def _format_note(airing: AiringSummary) -> str:
    notes = [*airing.alterations]
    if airing.alternatives:
        notes += [f"or {other}" for other in airing.alternatives]
    if airing.piece_count > 1:
        notes.append(f"in {airing.piece_count} pieces")
    if airing.interrupted:
        notes.append("the monitor stopped during it")
    if airing.found_by == "lookback":
        notes.append("found by look-back")
    if airing.review:
        notes.append(airing.review)
    return ", ".join(notes)


class _ColumnBuilder:
    """Builds the sections. Long ones are built column-wise, which is several times faster."""

    def __init__(self, report: AiringReport) -> None:
        self._report = report
        self._cached_day = (date.min.isoformat(), 0.0, 0.0)

    def format_day(self, unix_time: float) -> str:
        """Return the broadcast day. Rows are chronological, so the last result is cached."""
        if not self._cached_day[1] <= unix_time < self._cached_day[2]:
            day = self._report.calendar.get_broadcast_day(unix_time)
            self._cached_day = (day.isoformat(), *self._report.calendar.get_day_span(day))
        return self._cached_day[0]

    def build_group_section(self) -> ReportSection:
        report = self._report
        keys = list(dict.fromkeys(map(normalize_name, report.group_by)))
        column_keys = [key for key in ("source", "reference", "day", "daypart") if key in keys]
        metadata_keys = [key for key in keys if key not in column_keys]
        booked = {s.airing.id: s.metadata for s in report.spots or () if s.airing and s.booking}

        def get_value(airing: AiringSummary, key: str) -> str:
            if key == "daypart":
                return report.dayparts.get_name(report.calendar.to_local_datetime(airing.start))
            if key in column_keys:
                return self.format_day(airing.start) if key == "day" else getattr(airing, key)
            metadata = booked.get(airing.id) or report.metadata[airing.reference]
            return get_metadata_value(metadata, key) or ""

        groups: dict[tuple[str, ...], list[AiringSummary]] = {}
        for airing in report.airings:
            group = tuple(get_value(airing, key) for key in (*column_keys, *metadata_keys))
            groups.setdefault(group, []).append(airing)
        total_seconds = sum(map(_get_billed_seconds, report.airings)) or 1
        columns = _transpose_rows(
            dict(zip(column_keys, group, strict=False))
            | {"metadata": dict(zip(metadata_keys, group[len(column_keys) :], strict=True))}
            | _count_statuses(airings)
            | {
                "seconds": _round_to_hundredths(seconds := sum(map(_get_billed_seconds, airings))),
                "share": round(seconds / total_seconds, 6),
            }
            for group, airings in sorted(groups.items())
        )
        shown = tuple(name for name in columns if name != "metadata" or metadata_keys)
        return ReportSection("groups", f"Airings by {', '.join(keys)}", shown, columns)

    def _build_frames_url(self, spot: Spot) -> str | None:
        if not spot.window or self._report.is_scoped:
            return None
        middle = self._report.calendar.to_local_datetime(round(sum(spot.window) / 2))
        seconds = min(round(spot.window.seconds), _MAX_CONTACT_SHEET_SECONDS)
        query = urlencode({"time": middle.isoformat(), "seconds": seconds})
        source = quote(spot.source, safe="", errors="surrogateescape")
        return f"{self._report.base_url}/api/v1/frames/{source}?{query}"

    def build_total_columns(self) -> ColumnValues:
        groups: dict[tuple[str, str, str], list[float]] = {}
        for airing in self._report.airings:
            group = airing.reference, airing.source, self.format_day(airing.start)
            total = groups.setdefault(group, [0, 0, 0, 0])
            total[COUNT_COLUMNS.index(airing.status)] += 1
            total[-1] += round(100 * _get_billed_seconds(airing))
        if not groups:
            return {}
        sorted_groups = sorted(groups, key="\0".join)
        references, sources, days = zip(*sorted_groups, strict=True)
        *counts, hundredths = zip(*map(groups.__getitem__, sorted_groups), strict=True)
        return {
            "reference": references,
            "source": sources,
            "day": days,
            **dict(zip(COUNT_COLUMNS, counts, strict=True)),
            "seconds": [count / 100 for count in hundredths],
            "metadata": list(map(self._report.metadata.__getitem__, references)),
        }

    def build_airing_columns(self, airings: Sequence[AiringSummary]) -> ColumnValues:
        if not airings:
            return {}
        values = dict(zip(AiringSummary._fields, zip(*airings, strict=True), strict=True))
        concepts = self._report.concepts
        return {
            "day": list(map(self.format_day, values["start"])),
            "source": values["source"],
            "reference": values["reference"],
            "status": [airing.status for airing in airings],
            "start": values["start"],
            "end": values["end"],
            "seconds": list(map(_round_to_hundredths, values["seconds"])),
            "coverage": values["coverage"],
            "score": values["score"],
            "concepts": [", ".join(concepts[id]) if id in concepts else "" for id in values["id"]],
            "note": list(map(_format_note, airings)),
            "id": values["id"],
            **_build_measurement_columns(airings),
            "metadata": list(map(self._report.metadata.__getitem__, values["reference"])),
        }

    def build_spot_row(self, spot: Spot) -> _Row:
        booking, airing = spot.booking, spot.airing
        return {
            "day": self.format_day(spot.time),
            "source": spot.source,
            "reference": spot.reference,
            "status": spot.status,
            "booked": booking.slot.start if booking else None,
            "booked_until": booking.slot.end if booking and booking.slot.seconds else None,
            "start": airing and airing.start,
            "end": airing and airing.end,
            "seconds": airing and _round_to_hundredths(airing.seconds),
            "coverage": airing and airing.coverage,
            "id": airing and airing.id,
            "note": "; ".join(filter(None, [spot.note, airing and _format_note(airing)])),
            "line": booking.line if booking else None,
            "frames": self._build_frames_url(spot),
            "metadata": spot.metadata,
        }

    def build_availability_rows(self) -> list[_Row]:
        return [
            {
                "source": availability.source,
                "start": availability.period.start,
                "end": availability.period.end,
                "seconds": _round_to_hundredths(availability.searched_seconds),
                "watched": round(availability.searched_fraction, 8),
                "gaps": len(availability.gaps),
            }
            for availability in self._report.availability
        ]

    def build_gap_rows(self) -> list[_Row]:
        return [
            {
                "day": self.format_day(span.start),
                "source": availability.source,
                "status": status,
                "start": span.start,
                "end": span.end,
                "seconds": _round_to_hundredths(span.seconds),
                "note": cause,
            }
            for availability in self._report.availability
            for (span, cause), status in sorted(
                [(gap, "gap") for gap in availability.gaps]
                + [(fault, "fault") for fault in availability.all_faults]
            )
        ]
