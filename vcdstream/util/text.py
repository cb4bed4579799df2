"""Formatting of text for terminals and logs."""

import traceback
from collections.abc import Iterable

_CONTROL_CODES = [*range(32), *range(127, 160)]
_SEPARATOR_AND_BIDI_CODES = [*range(0x2028, 0x202F), *range(0x2066, 0x206A)]
"""Line and paragraph separators, and the embeddings, overrides and isolates that reorder text."""
_ESCAPES = {code: f"\\x{code:02x}" for code in _CONTROL_CODES} | {
    code: f"\\u{code:04x}" for code in _SEPARATOR_AND_BIDI_CODES
}


class EscapedText(str):
    """The result of `join_lines`. Formatting or concatenating it gives an ordinary `str`."""


def escape_line(text: str) -> str:
    """Return `text` as one printable line, so that no name in it can forge another line.

    Control characters, and surrogates from undecodable file names, become backslash escapes.
    Only `EscapedText` keeps its line breaks.
    """
    if isinstance(text, EscapedText) or text.isprintable():
        return text
    return text.translate(_ESCAPES).encode(errors="backslashreplace").decode()


def join_lines(lines: Iterable[str]) -> EscapedText:
    """Escape each of `lines`, and join them into text that is printed with its line breaks."""
    return EscapedText("\n".join(map(escape_line, lines)))


def format_traceback(error: BaseException) -> list[str]:
    """Return a traceback's lines, indented after the first so that none imitates a record."""
    first_line, *other_lines = "".join(traceback.format_exception(error)).splitlines()
    return [first_line, *(f"  {line}" for line in other_lines)]


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
