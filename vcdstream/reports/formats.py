"""Rendering of a report as a terminal table, CSV, JSON, a workbook or one HTML page."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from importlib.resources import files
from itertools import chain, repeat
from typing import Any, NamedTuple

from vcdstream.reports.builder import AiringReport
from vcdstream.reports.sections import (
    FRACTION_COLUMNS,
    MEASUREMENT_COLUMNS,
    NUMERIC_COLUMNS,
    SECTION_NAMES,
    TIME_COLUMNS,
    ReportSection,
    build_sections,
    summarize_report,
)
from vcdstream.util import fastjson
from vcdstream.util.clock import format_duration
from vcdstream.util.columns import format_columns
from vcdstream.util.errors import VcdstreamError
from vcdstream.util.text import join_lines

MAX_HTML_AIRINGS = 5000
"""An HTML page omits the list of airings above this count. CSV and JSON always include it."""

_MAX_SHEET_ROW_COUNT = 1_048_575
_HEADINGS = {
    "seconds": "Time",
    "booked_until": "Until",
    "coverage": "Seen",
    "metadata": "Details",
    "loudness_lufs": "LUFS",
    "audio_offset_seconds": "Sound delay",
}
_CSV_COLUMNS = (
    *("section", "day", "source", "reference", "status", "full", "partial", "seconds", "booked"),
    *("booked_until", "start", "end", "utc_offset", "coverage", "score", "watched", "gaps"),
    *("concept", "concepts", "note", "id", "line", "altered", "compared", *MEASUREMENT_COLUMNS),
    *("transform", "daypart", "share", "files", "airings", "spots", "total", "currency", "frames"),
    *(f"{name}_utc_offset" for name in TIME_COLUMNS),
)
_USER_TEXT_COLUMNS = (
    "source",
    "reference",
    "concept",
    "concepts",
    "note",
    "id",
    "daypart",
    "currency",
)
# Text that a spreadsheet would evaluate as a formula, or convert to a number or a date.
_SPREADSHEET_COERCED_TEXT = re.compile(
    r"\s*[=+\-@\t\r]|(0\d+|\d{12,}|[\d.]+e[+-]?\d+|\d+[-/:][\d/:-]+|\d*\.\d*0|true|false"
    r"|(\d+[- ]?)?(jan|feb|mar(ch)?|apr|may|june?|july?|aug|sept?|oct|nov|dec)([- ]?\d+)?)$",
    re.IGNORECASE,
)


class Attachment(NamedTuple):
    """The evidence of one airing or miss, as paths relative to the page."""

    caption: str
    image: str | None
    clips: Sequence[str] = ()


def encode_report(report: AiringReport, format: str, section: str | None = None) -> bytes:
    """Render `report` in any format, including xlsx. `section` selects one section, as CSV."""
    if format == "xlsx":
        return _render_workbook(report)
    text = _render_section_csv(report, section) if section else render_report(report, format)
    return text.encode(errors="backslashreplace")


def render_report(report: AiringReport, format: str = "table") -> str:
    """Render `report`. CSV has a byte order mark and CRLF: write it without newline translation."""
    if format not in _RENDERERS:
        raise VcdstreamError(f"unknown format {format!r}: choose from {', '.join(_RENDERERS)}")
    return _RENDERERS[format](report)


def _get_value_formatter(report: AiringReport, name: str) -> Callable[[Any], str]:
    """Return the function that formats the values of column `name` for display."""
    if name in TIME_COLUMNS:
        return lambda unix_time: report.calendar.to_local_datetime(round(unix_time)).strftime(
            "%Y-%m-%d %H:%M:%S %Z"
        )
    if name in FRACTION_COLUMNS:  # Never round up to 100%.
        return lambda fraction: f"{fraction if fraction >= 1 else min(fraction, 0.999):.1%}"
    if name == "total":
        return "{:,.2f}".format
    if name == "metadata":
        return lambda metadata: ", ".join(f"{key}: {value}" for key, value in metadata.items())
    return format_duration if name == "seconds" else str


def _format_column(format_value: Callable[[Any], str], values: Sequence[Any]) -> list[str]:
    """Format `values`. Most are repeated, so each distinct value is formatted once."""
    keys = list(map(id, values)) if dict in map(type, values) else values
    distinct = dict(zip(keys, values, strict=True))
    texts = {key: "" if value is None else format_value(value) for key, value in distinct.items()}
    return list(map(texts.__getitem__, keys))


def _format_display_columns(report: AiringReport, section: ReportSection) -> list[list[str]]:
    return [
        _format_column(_get_value_formatter(report, name), section.columns[name])
        for name in section.display_columns
    ]


def _get_headings(section: ReportSection) -> list[str]:
    return [_HEADINGS.get(name, name.capitalize()) for name in section.display_columns]


def _format_title(report: AiringReport) -> str:
    start, end = map(_get_value_formatter(report, "start"), report.period)
    calendar = report.calendar
    return f"{start} to {end} ({calendar.zone}, days from {calendar.day_start:%H:%M})"


def _render_table(report: AiringReport) -> str:
    counts = ", ".join(f"{count:,} {label}" for label, count in summarize_report(report).items())
    parts: list[str] = [join_lines([_format_title(report), counts])]
    for section in build_sections(report, list_airings=False):
        if section.row_count:
            right_aligned = [
                index
                for index, name in enumerate(section.display_columns)
                if name in NUMERIC_COLUMNS
            ]
            header = [heading.upper() for heading in _get_headings(section)]
            rows = zip(*_format_display_columns(report, section), strict=True)
            parts.append(
                join_lines([section.title, format_columns([header, *rows], right_aligned)])
            )
    if not report.availability:
        parts.append("No source has been watched.")
    return join_lines(line for part in [*parts, *report.notes] for line in (part, ""))


def _render_json(report: AiringReport) -> str:
    def format_time(unix_time: float) -> str:
        return report.calendar.to_local_datetime(round(unix_time, 3)).isoformat("T", "milliseconds")

    def build_rows(section: ReportSection) -> list[dict[str, Any]]:
        columns = dict(section.columns)
        for name in columns.keys() & TIME_COLUMNS:
            columns[name] = [unix_time and format_time(unix_time) for unix_time in columns[name]]
        return list(map(dict, map(zip, repeat(columns), zip(*columns.values(), strict=True))))

    document = {
        "from": format_time(report.period.start),
        "to": format_time(report.period.end),
        "timezone": str(report.calendar.zone),
        "day_start": f"{report.calendar.day_start:%H:%M}",
        "summary": summarize_report(report),
        "notes": report.notes,
        **{section.name: build_rows(section) for section in build_sections(report)},
    }
    return fastjson.encode_json(document) + "\n"


def _render_csv(report: AiringReport) -> str:
    """Render all sections as one filterable table, whose first column names the section."""
    sections = [*build_sections(report), ReportSection("notes", "", (), {"note": report.notes})]
    metadata_rows = (
        metadata for section in sections for metadata in section.columns.get("metadata", ())
    )
    metadata_keys = list(dict.fromkeys(chain.from_iterable(metadata_rows)))
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(
        [
            *_CSV_COLUMNS,
            *(
                _escape_for_spreadsheet(f"{key} (metadata)" if key in _CSV_COLUMNS else key)
                for key in metadata_keys
            ),
        ]
    )
    for section in sections:
        if section.row_count:
            writer.writerows(zip(*_build_csv_columns(report, section, metadata_keys), strict=False))
    return "\N{BYTE ORDER MARK}" + output.getvalue()


def _build_csv_columns(
    report: AiringReport, section: ReportSection, metadata_keys: list[str]
) -> list[Iterable[Any]]:
    """Return all CSV columns for `section`. Those that it lacks are infinite empty iterators."""
    values = section.columns
    columns: dict[str, Iterable[Any]] = dict.fromkeys(_CSV_COLUMNS, repeat(""))
    columns["section"] = [section.name] * section.row_count
    for name in (values.keys() & columns.keys()).difference(TIME_COLUMNS):
        columns[name] = _format_column(_get_csv_formatter(name), values[name])
    offsets = [""] * section.row_count
    for name in filter(values.__contains__, TIME_COLUMNS):
        times = [
            report.calendar.to_local_datetime(round(unix_time)).isoformat(" ", "seconds")
            if unix_time
            else ""
            for unix_time in values[name]
        ]
        columns[name] = [time[:19] for time in times]
        columns[f"{name}_utc_offset"] = [time and f"UTC{time[19:]}" for time in times]
        offsets = [old or time[19:] for old, time in zip(offsets, times, strict=True)]
    columns["utc_offset"] = _format_column(lambda offset: offset and f"UTC{offset}", offsets)
    metadata_rows = values.get("metadata", [{}] * section.row_count)
    metadata_columns = (
        _format_column(_escape_for_spreadsheet, [row.get(key) for row in metadata_rows])
        for key in metadata_keys
    )
    return [*columns.values(), *metadata_columns]


def _flatten_section(report: AiringReport, section: ReportSection) -> dict[str, Sequence[Any]]:
    """Return scalar columns: local times beside their offsets, and one for each metadata key."""
    columns: dict[str, Sequence[Any]] = {}
    for name, values in section.columns.items():
        if name in TIME_COLUMNS:
            times = [value and report.calendar.to_local_datetime(round(value)) for value in values]
            columns[name] = [time and time.replace(tzinfo=None) for time in times]
            columns[f"{name}_utc_offset"] = [
                time and f"UTC{time.isoformat()[19:]}" for time in times
            ]
        elif name == "transform":
            columns[name] = [value and fastjson.encode_json(value) for value in values]
        elif name != "metadata":
            columns[name] = values
    rows = section.columns.get("metadata", ())
    for key in dict.fromkeys(chain.from_iterable(rows)):
        columns[f"{key} (metadata)" if key in columns else key] = [row.get(key) for row in rows]
    return columns


def _render_section_csv(report: AiringReport, name: str) -> str:
    if name not in SECTION_NAMES:
        raise VcdstreamError(f"unknown section {name!r}: choose from {', '.join(SECTION_NAMES)}")
    output = io.StringIO()
    for section in build_sections(report):
        if section.name == name:
            columns = _flatten_section(report, section) or dict.fromkeys(
                section.display_columns, ()
            )
            writer = csv.writer(output)
            writer.writerow(map(_escape_for_spreadsheet, columns))
            writer.writerows(
                [
                    _escape_for_spreadsheet(value)
                    if isinstance(value, str) and key != "day"
                    else value
                    for key, value in zip(columns, row, strict=True)
                ]
                for row in zip(*columns.values(), strict=True)
            )
    return "\N{BYTE ORDER MARK}" + output.getvalue()


def _render_workbook(report: AiringReport) -> bytes:
    from xlsxwriter import Workbook

    output = io.BytesIO()
    notes = ReportSection("notes", "", (), {"note": [_format_title(report), *report.notes]})
    with Workbook(output, {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as workbook:
        bold = workbook.add_format({"bold": True})
        for section in (*build_sections(report), notes):
            if section.row_count > _MAX_SHEET_ROW_COUNT:
                raise VcdstreamError(f"the section {section.name} exceeds a sheet: use CSV")
            sheet = workbook.add_worksheet(section.name)
            sheet.freeze_panes(1, 0)
            columns = _flatten_section(report, section) or dict.fromkeys(
                section.display_columns, ()
            )
            for column_index, (name, values) in enumerate(columns.items()):
                is_wide = isinstance(next(filter(None, values), None), str | datetime)
                sheet.set_column(column_index, column_index, 20 if is_wide else 12)
                for row_index, value in enumerate((name, *values)):
                    if isinstance(value, str) and value:  # `write` would evaluate formulas.
                        text = value.encode(errors="backslashreplace").decode()
                        sheet.write_string(
                            row_index, column_index, text, None if row_index else bold
                        )
                    else:
                        sheet.write(row_index, column_index, value)
    return output.getvalue()


def _get_csv_formatter(name: str) -> Callable[[Any], str]:
    if name in ("compared", "transform"):
        return fastjson.encode_json
    return _escape_for_spreadsheet if name in _USER_TEXT_COLUMNS else str


def _escape_for_spreadsheet(text: str) -> str:
    return f"'{text}" if _SPREADSHEET_COERCED_TEXT.match(text) else text


def render_html(report: AiringReport, attachments: Mapping[str, Attachment] | None = None) -> str:
    """Render one page. `attachments` are shown at its end, with their keys as anchors."""
    from jinja2 import Template

    list_airings = len(report.airings) <= MAX_HTML_AIRINGS
    sections, notes = build_sections(report, list_airings), report.notes
    if not list_airings:
        notes = [*notes, "There are too many airings to list each here: see the CSV or JSON."]
    template_text = files("vcdstream.reports").joinpath("page.html").read_text(encoding="utf-8")
    template: Template = Template(
        template_text, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    return template.render(
        report=report,
        title=_format_title(report),
        summary=summarize_report(report),
        notes=notes,
        attachments=attachments or {},
        numeric_columns=NUMERIC_COLUMNS,
        tables=[
            (
                section,
                _get_headings(section),
                _render_html_rows(report, section, attachments is None),
            )
            for section in sections
            if section.row_count
        ],
    )


def _render_html_rows(report: AiringReport, section: ReportSection, link_frames: bool) -> str:
    """Render the rows without the template, which is too slow for 100,000 rows."""
    from html import escape

    def render_cell(name: str, text: str) -> str:
        css_class = (
            "number"
            if name in NUMERIC_COLUMNS
            else "time"
            if name in (*TIME_COLUMNS, "day")
            else name
        )
        status_attribute = f' data-is="{escape(text)}"' if name == "status" else ""
        label = _HEADINGS.get(name, name.capitalize())
        return f'<td class="{css_class}" data-label="{label}"{status_attribute}>{escape(text)}</td>'

    columns = [
        _format_column(partial(render_cell, name), texts)
        for name, texts in zip(
            section.display_columns, _format_display_columns(report, section), strict=True
        )
    ]
    for index, url in enumerate(section.columns.get("frames", ())):
        if url:
            href = escape(url) if link_frames else f"#miss-{index + 1}"
            link = f' <a href="{href}">contact sheet</a></td>'
            columns[-1][index] = columns[-1][index].removesuffix("</td>") + link
    return "\n".join(f"<tr>{''.join(cells)}</tr>" for cells in zip(*columns, strict=True))


_RENDERERS: dict[str, Callable[[AiringReport], str]] = {
    "table": _render_table,
    "csv": _render_csv,
    "json": _render_json,
    "html": render_html,
}
