"""Formatting of plain-text tables."""

from collections.abc import Iterable, Sequence

from vcdstream.util.text import EscapedText, escape_line, join_lines


def format_columns(
    rows: Iterable[Sequence[object]], right_aligned: Sequence[int] = ()
) -> EscapedText:
    """Return `rows` as aligned columns. `right_aligned` holds column indices."""
    columns = []
    for index, column in enumerate(zip(*rows, strict=True)):
        cells = list(map(str, column))
        single_lines = {cell: escape_line(" ".join(cell.splitlines())) for cell in set(cells)}
        pad = str.rjust if index in right_aligned else str.ljust
        width = max(map(len, single_lines.values()))
        padded = {cell: pad(line, width) for cell, line in single_lines.items()}
        columns.append([padded[cell] for cell in cells])
    return join_lines("  ".join(row).rstrip() for row in zip(*columns, strict=True))
