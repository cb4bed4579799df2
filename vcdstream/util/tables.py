"""Reading of CSV and .xlsx tables with title rows, empty rows and alternative headings."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from vcdstream.util.clock import TimeError, parse_duration
from vcdstream.util.errors import VcdstreamError
from vcdstream.util.workbooks import ZIP_SIGNATURE, SheetRows, read_sheets

MAX_TABLE_BYTES = 50_000_000
_SEPARATORS = ",;\t|"
_MAX_HEADER_ROW = 50
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"

ColumnAliases = Mapping[str, Collection[str]]
"""The name of each known column, with its alternative headings in order of preference."""


class TableError(VcdstreamError):
    """A table is invalid or ambiguous."""


@dataclass(frozen=True)
class TableRow:
    line: int
    cells: dict[str, str]
    """The known columns, by name. Empty cells are omitted."""
    extra_cells: dict[str, str]
    """The other columns, by lower-case heading."""
    unnamed_cells: list[str]
    """The cells of the columns that have no heading."""
    headings: Mapping[str, str]
    """The lower-case heading of each known column of the table, by name."""


class _Header(NamedTuple):
    line: int
    cells: list[str]
    known_columns: dict[str, int]


def read_table(
    path: Path, columns: ColumnAliases, required_columns: Collection[str] = ()
) -> list[TableRow]:
    """Return the rows below the header.

    The header is the first row with the most known `columns`, among the rows that have at least
    one of `required_columns`.
    """
    data = _read_bytes(path)
    required_columns = required_columns or list(columns)
    read_rows = _read_workbook_rows if data.startswith(ZIP_SIGNATURE) else _read_csv_rows
    try:
        (header_line, header, known_columns), all_rows, separator = read_rows(
            data, columns, required_columns
        )
    except (csv.Error, TableError) as error:
        raise TableError(f"{path}: {error}") from None
    normalized_header = list(map(_normalize_heading, header))
    body = [
        (line, cells)
        for line, cells in all_rows
        if line > header_line
        and (
            _normalize_heading(cells[0]) != normalized_header[0]
            or list(map(_normalize_heading, cells)) != normalized_header
        )
    ]
    headings = [" ".join(normalize_text(cell).lower().split()) for cell in header]
    if duplicates := [name for name in headings if name and headings.count(name) > 1]:
        raise TableError(
            f"{path}, line {header_line}: two columns have the heading {duplicates[0]!r}"
        )
    names = {index: name for name, index in known_columns.items()}
    known_headings = {name: headings[index] for name, index in known_columns.items()}
    rows = []
    for line, cells in body:
        if len(cells) > len(header):
            hint = f"; a cell that contains {separator!r} must be quoted" if separator else ""
            raise TableError(f"{path}, line {line}: {cells[-1]!r} has no column heading{hint}")
        non_empty = [(index, cell) for index, cell in enumerate(cells) if cell]
        known_cells = {names[index]: cell for index, cell in non_empty if index in names}
        extra_cells = {
            headings[index]: normalize_text(cell)
            for index, cell in non_empty
            if index not in names and headings[index]
        }
        if separator and any(
            separator in cell and re.search(r"[\r\n]", cell) for cell in known_cells.values()
        ):
            raise TableError(f"{path}: line {line} opens a quote that a later row closes")
        unnamed_cells = [cell for index, cell in non_empty if not headings[index]]
        rows.append(TableRow(line, known_cells, extra_cells, unnamed_cells, known_headings))
    return rows


def _find_header(
    rows: Iterable[tuple[int, list[str]]], columns: ColumnAliases, required_columns: Collection[str]
) -> _Header | None:
    candidates = [
        _Header(line, cells, known_columns)
        for line, cells in islice(rows, _MAX_HEADER_ROW)
        if set(required_columns) & set(known_columns := _find_known_columns(cells, columns))
    ]
    return min(candidates, key=_rank_header, default=None)


def _rank_header(header: _Header) -> tuple[int, int, int]:
    return -len(header.known_columns), header.line, -len(header.cells)


def _select_header(
    headers: Mapping[str, _Header | None], required_columns: Collection[str]
) -> tuple[str, _Header]:
    """Return the best of `headers`, with its key."""
    candidates = [(key, header) for key, header in headers.items() if header]
    if not candidates:
        raise TableError(f"no row has the heading {' or '.join(map(repr, required_columns))}")
    return min(candidates, key=lambda candidate: _rank_header(candidate[1]))


def _read_csv_rows(
    data: bytes, columns: ColumnAliases, required_columns: Collection[str]
) -> tuple[_Header, SheetRows, str]:
    """Return the header, all rows and the separator."""
    if data.startswith(_OLE_SIGNATURE):
        raise TableError("an .xls or encrypted workbook; save it as .xlsx with no password")
    try:
        lines = io.StringIO(data.decode("utf-8-sig"), newline="").readlines()
    except UnicodeDecodeError:
        raise TableError('not UTF-8 text; save it as "CSV UTF-8"') from None
    headers = {
        separator: _find_header(_iter_rows(lines, separator), columns, required_columns)
        for separator in _SEPARATORS
    }
    separator, header = _select_header(headers, required_columns)
    return header, list(_iter_rows(lines, separator, header)), separator


def _read_workbook_rows(
    data: bytes, columns: ColumnAliases, required_columns: Collection[str]
) -> tuple[_Header, SheetRows, str]:
    """Return the header and all rows of the one sheet that has the table, and no separator."""
    try:
        sheets = read_sheets(data)
    except Exception as error:  # The ZIP, XML and workbook parsers share no exception class.
        raise TableError(f"not a readable .xlsx workbook: {error}") from None
    sheets = {
        title: [(line, cells) for line, row in rows if (cells := _strip_cells(row))]
        for title, rows in sheets.items()
    }
    headers = {
        title: _find_header(rows, columns, required_columns) for title, rows in sheets.items()
    }
    title, header = _select_header(headers, required_columns)
    for other_title, other in headers.items():
        if (
            other
            and other is not header
            and len(other.known_columns) >= min(len(header.known_columns), 2)
        ):
            raise TableError(
                f"the sheets {title!r} and {other_title!r} both have a table; "
                "merge them, or hide one"
            )
    return header, sheets[title], ""


def normalize_text(text: str) -> str:
    """Return `text` in NFC form, with no-break spaces replaced by spaces."""
    return re.sub("[\xa0\u2007\u202f]", " ", normalize("NFC", text))


def _read_bytes(path: Path) -> bytes:
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_TABLE_BYTES + 1)
    except OSError as error:
        raise TableError(f"{path}: {error.strerror}") from None
    if len(data) > MAX_TABLE_BYTES:
        raise TableError(f"{path}: the table exceeds {MAX_TABLE_BYTES // 10**6} MB")
    return data


def _iter_rows(
    lines: list[str], separator: str, header: _Header | None = None
) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the cells of each non-empty row."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    for row in reader:
        if header and header.line < line < reader.line_num:
            _check_multiline_row(lines[line - 1 : reader.line_num], line, separator, header)
        if cells := _strip_cells(row):
            yield line, cells
        line = reader.line_num + 1


def _check_multiline_row(lines: list[str], line: int, separator: str, header: _Header) -> None:
    """Raise `csv.Error` if a stray quote may have joined several rows into `lines`."""
    if "".join(lines).count('"') % 2:
        raise csv.Error(f"line {line} opens a quote that is never closed")
    is_joined = sum(text.count(separator) >= len(header.cells) - 1 for text in lines) > 1
    try:
        list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        is_joined = True
    if is_joined:
        raise csv.Error(
            f"line {line} opens a quote that line {line + len(lines) - 1} closes, which would join "
            "their rows; remove the stray quotes, or the line break in the cell"
        )


def _strip_cells(row: list[str]) -> list[str]:
    """Strip each cell, and remove the trailing empty ones."""
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _normalize_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", normalize_text(heading).casefold())


def _find_known_columns(cells: list[str], columns: ColumnAliases) -> dict[str, int]:
    """Return the index of each known column."""
    headings = [_normalize_heading(cell) for cell in cells]
    indices: dict[str, int] = {}
    for name, aliases in columns.items():
        for heading in map(_normalize_heading, (name, *aliases)):
            if heading in headings and headings.index(heading) not in indices.values():
                indices.setdefault(name, headings.index(heading))
    return indices


@dataclass(frozen=True)
class CatalogRow:
    """One row of a catalog. It identifies its clip by file, by id, or by both."""

    line: int
    id: str | None
    file: str | None
    metadata: dict[str, str]
    cut: tuple[float | None, float | None] = (None, None)
    """The clip's start and end in its file, in seconds, where the row gives them."""


REFERENCE_HEADINGS = (
    *("reference", "reference id", "ref", "clock number", "clock no", "clock", "ad id", "isci"),
    *("copy code", "house number", "house id", "creative id", "clip id"),
)


def read_catalog(path: Path) -> list[CatalogRow]:
    """Read a catalog with a column `id`, a column `file` or both.

    The columns `from` and `to` are optional, and all others are metadata.
    """
    columns = {
        "id": REFERENCE_HEADINGS,
        "file": ("file name", "path", "file path"),
        "from": ("trim from", "cut from", "in point"),
        "to": ("trim to", "cut to", "out point"),
    }
    catalog_rows: dict[tuple[str, str], CatalogRow] = {}
    rows = read_table(path, columns, ("id", "file"))
    for row in rows[:-1] if rows and _is_catalog_total(rows[-1]) else rows:
        file = row.cells.get("file", "").replace("\\", "/") or None
        catalog_row = CatalogRow(
            row.line, row.cells.get("id"), file, row.extra_cells, _parse_cut(path, row)
        )
        for key in (("id", catalog_row.id or ""), ("file", file or "")):
            old = catalog_rows.setdefault(key, catalog_row) if key[1] else catalog_row
            if replace(old, line=row.line) != catalog_row:
                raise TableError(
                    f"{path}: lines {old.line} and {row.line} disagree on the {key[0]} {key[1]!r}"
                )
    return list({catalog_row.line: catalog_row for catalog_row in catalog_rows.values()}.values())


def _is_catalog_total(row: TableRow) -> bool:
    """Return whether `row` has the label of a total, and otherwise only numbers."""
    cells = [*row.cells.values(), *row.extra_cells.values()]
    text = " ".join(cell for cell in cells if re.search(r"[^\W\d]", cell))
    return bool(re.fullmatch(r"(grand )?totals?:?", text, re.I))


def _parse_cut(path: Path, row: TableRow) -> tuple[float | None, float | None]:
    try:
        start, end = (
            parse_duration(row.cells[name]) if name in row.cells else None
            for name in ("from", "to")
        )
    except TimeError as error:
        raise TableError(
            f"{path}, line {row.line}: {error}. The columns 'from' and 'to' are positions in the "
            "clip's file; rename them if they are metadata"
        ) from None
    if end is not None and end <= (start or 0):
        raise TableError(
            f"{path}, line {row.line}: from={start or 0:g}, to={end:g}; expected from < to"
        )
    return start, end
