"""Reading of the cells of an .xlsx workbook as text."""

import io
import re
import warnings
from datetime import date, datetime, time, timedelta
from typing import Any
from zipfile import ZipFile

ZIP_SIGNATURE = b"PK\x03\x04"
_MAX_UNCOMPRESSED_BYTES = 500_000_000
_MAX_ROW_COUNT = 1_048_576
_ZERO_DAY = datetime(1899, 12, 31)
"""A time of 24:00 or later is decoded as a date and time shortly after this."""

SheetRows = list[tuple[int, list[str]]]
"""The number and the cells of each row."""


def read_sheets(data: bytes) -> dict[str, SheetRows]:
    """Return the rows of each visible sheet, by title. A formula yields its saved result."""
    from openpyxl import load_workbook

    with ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNCOMPRESSED_BYTES:
            raise ValueError(f"its content exceeds {_MAX_UNCOMPRESSED_BYTES // 10**6} MB")
    sheets = {}
    with warnings.catch_warnings(action="ignore"):  # About unsupported styles and extensions.
        workbook: Any = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        for sheet in workbook.worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()  # Some programs store wrong ones.
                sheets[sheet.title] = [
                    (number, list(map(_format_cell, row)))
                    for number, row in zip(range(1, _MAX_ROW_COUNT + 1), sheet.rows, strict=False)
                ]
    return sheets


def _format_cell(cell: Any) -> str:
    value = cell.value
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, datetime) and value.year <= _ZERO_DAY.year + 1:
        value -= _ZERO_DAY
    elif isinstance(value, time):
        value = datetime.combine(_ZERO_DAY, value) - _ZERO_DAY
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
        return f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    if isinstance(value, datetime) and value.time() == time():
        return str(value if "h" in cell.number_format.lower() else value.date())
    if isinstance(value, date | bool):
        return str(value)
    if re.fullmatch(r"0+", cell.number_format) and value == int(value):  # such as 007 or 0600
        return f"{int(value):0{len(cell.number_format)}}"
    if cell.number_format in ("0.00", "00.00") and round(value, 2) == value:  # such as 18.30
        return f"{value:.2f}"
    return f"{value:.15g}"
