"""Reads truth, detections and processing times, from tables or JSON Lines."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vcdstream.evaluation.segments import EvaluationSegment
from vcdstream.model.records import Span
from vcdstream.util.clock import parse_duration
from vcdstream.util.errors import VcdstreamError
from vcdstream.util.tables import (
    REFERENCE_HEADINGS,
    ColumnAliases,
    TableError,
    TableRow,
    read_table,
)

_SOURCE_HEADINGS = ("file", "feed", "channel", "query")
_COLUMNS: ColumnAliases = {
    "source": _SOURCE_HEADINGS,
    "source_start": ("start",),
    "source_end": ("end",),
    "reference": REFERENCE_HEADINGS,
    "reference_start": ("ref start",),
    "reference_end": ("ref end",),
    "score": (),
    "transformation": ("transform",),
    "work": (),
}
_TOTAL_LABEL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)

_Record = Mapping[str, Any]


def read_truth(path: Path) -> list[EvaluationSegment]:
    """Read the segments of a truth file, or of `truth.jsonl` in an exam's directory."""
    path = path / "truth.jsonl" if path.is_dir() else path
    segments = []
    first_line_numbers: dict[tuple[str, Span, str], int] = {}
    for line_number, record in _read_records(path):
        with _locate_errors(path, line_number):
            segments.append(segment := _parse_segment(record))
            if not segment.span.seconds or segment.span.end <= 0:
                raise ValueError(
                    "empty interval: source_end must be greater than source_start and 0"
                )
            first_line_number = first_line_numbers.setdefault(
                (segment.source, segment.span, segment.reference), line_number
            )
            if segment.reference and first_line_number != line_number:
                raise ValueError(f"duplicate of line {first_line_number}")
    if not segments:
        raise TableError(f"{path}: the truth has no rows")
    return segments


def read_detections(path: Path) -> list[EvaluationSegment]:
    """Read the ended airings. Each is returned once, with its last correction applied."""
    segments = {}
    for line_number, record in _read_records(path):
        if record.get("event", "end") in ("end", "correction"):
            with _locate_errors(path, line_number):
                _get_required(record, "reference")
                segment = _parse_segment(record)
                key = segment.source, str(record.get("id") or line_number)
                segments[key] = segment
                if record.get("merged_into") or record.get("withdrawn"):
                    del segments[key]
    return list(segments.values())


def read_times(path: Path) -> dict[str, float]:
    """Read the processing time of each source, in seconds."""
    times = {}
    for row in read_table(
        path, {"source": _SOURCE_HEADINGS, "seconds": ("time", "processing seconds")}
    ):
        with _locate_errors(path, row.line):
            times[_get_required(row.cells, "source")] = _parse_seconds(row.cells, "seconds")
    return times


def _read_records(path: Path) -> Iterator[tuple[int, _Record]]:
    if path.suffix.lower() in (".csv", ".tsv"):
        rows = read_table(path, _COLUMNS, ["reference"])
        _reject_ambiguous_commas(path, rows)
        yield from ((row.line, row.cells) for row in rows if not _is_total_row(row))
        return
    with path.open("rb") as file:
        for line_number, raw_line in enumerate(file, 1):
            try:
                record = json.loads(raw_line) if raw_line.strip() else None
            except (ValueError, RecursionError):
                record = raw_line
            if isinstance(record, dict):
                yield line_number, record
            elif record is not None:
                raise TableError(
                    f"{path}, line {line_number}: expected a JSON object in UTF-8. "
                    "Use one object per line, as `scan --json` prints them, or a .csv file"
                )


def _is_total_row(row: TableRow) -> bool:
    """Detect a spreadsheet's total row, which as a source would inflate the searched hours."""
    label = row.cells.get("source", "")
    return "reference" not in row.cells and bool(_TOTAL_LABEL.fullmatch(label))


def _reject_ambiguous_commas(path: Path, rows: list[TableRow]) -> None:
    """Reject a time such as 36,000 unless another cell shows that the comma is decimal."""
    comma_cells = [
        (row.line, cell)
        for row in rows
        for name, cell in row.cells.items()
        if name.endswith(("_start", "_end")) and "," in cell
    ]
    if comma_cells and all(re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell) for _, cell in comma_cells):
        line_number, cell = comma_cells[0]
        raise TableError(
            f"{path}, line {line_number}: the comma in {cell!r} is ambiguous; "
            f"write {cell.replace(',', '.')} or {cell.replace(',', '')}"
        )


@contextmanager
def _locate_errors(path: Path, line_number: int) -> Iterator[None]:
    """Convert a parse error into a TableError that names `path` and `line_number`."""
    try:
        yield
    except (ValueError, OverflowError, VcdstreamError) as error:
        raise TableError(f"{path}, line {line_number}: {error}") from None


def _parse_segment(record: _Record) -> EvaluationSegment:
    has_reference_span = any(
        record.get(name) is not None for name in ("reference_start", "reference_end")
    )
    return EvaluationSegment(
        source=str(_get_required(record, "source")),
        span=_parse_span(record, "source"),
        reference=str(record.get("reference") or ""),
        reference_span=_parse_span(record, "reference") if has_reference_span else None,
        score=1.0 if record.get("score") is None else _parse_number(record, "score"),
        transformation=str(record.get("transformation") or ""),
        work=str(record.get("work") or ""),
    )


def _parse_span(record: _Record, side: str) -> Span:
    span = Span(_parse_seconds(record, f"{side}_start"), _parse_seconds(record, f"{side}_end"))
    if span.seconds < 0:
        raise ValueError(f"{side}_end ({span.end:g} s) is before {side}_start ({span.start:g} s)")
    return span


def _get_required(record: _Record, name: str) -> Any:
    if record.get(name) in (None, ""):
        raise ValueError(f"missing value for {name}")
    return record[name]


def _parse_seconds(record: _Record, name: str) -> float:
    value = _get_required(record, name)
    try:
        return _parse_number(record, name)
    except ValueError:
        return parse_duration(str(value))


def _parse_number(record: _Record, name: str) -> float:
    try:
        value = float(str(record[name]).replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"invalid {name} {record[name]!r}: expected a finite number")
    return value
