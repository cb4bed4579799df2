"""Says from its first bytes why a file cannot be opened, or that it is cut off."""

import codecs
import re
import struct
from pathlib import Path

_HEAD_BYTES = 4096
_PICTURE_PATTERN = re.compile(
    rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0|8BPS|\xff\x0a"
    rb"|\0\0\0\x0c(JXL |jP  )|....ftyp(avif|heic|heix|mif1)",
    re.DOTALL,
)
_CONTAINER_PATTERN = re.compile(
    rb"....(ftyp|moov|mdat|wide)|\x1a\x45\xdf\xa3|RIFF....(AVI |WAVE)|FORM....AIF|OggS|fLaC|FLV\x01"
    rb"|ID3[\x02-\x04]|\0\0\x01\xba|\x30\x26\xb2\x75|\x06\x0e\x2b\x34|G[\x40-\x5f][\0\x11][\x10-\x1f]",
    re.DOTALL,
)
_MATROSKA_SEGMENT_PATTERN = re.compile(
    rb"\x1a\x45\xdf\xa3.{1,100}?\x18\x53\x80\x67([^\0].{7})", re.DOTALL
)
_FLV_SIZE_PATTERN = re.compile(rb"FLV\x01.{1,2000}?\0\x08filesize\0(.{8})", re.DOTALL)


def get_declared_size(head: bytes) -> float:
    """Return the bytes that a Matroska or FLV header says the file has, or else 0.

    These formats have no index at their start that would reveal a missing end.
    """
    if match := _MATROSKA_SEGMENT_PATTERN.match(head):
        byte_count = 9 - match[1][0].bit_length()  # An EBML integer begins with its own length.
        unknown_size = (1 << 7 * byte_count) - 1
        size = int.from_bytes(match[1][:byte_count]) & unknown_size
        return 0 if size == unknown_size else match.start(1) + byte_count + size
    if match := _FLV_SIZE_PATTERN.match(head):
        return float(struct.unpack(">d", match[1])[0])
    return 0


def describe_unreadable_file(path: Path) -> str | None:
    """Return the cause for a picture, a text file or a damaged container, or else None."""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return None
    if _is_text(head):
        return "it is a text file, not video or sound"
    if _PICTURE_PATTERN.match(head):
        return "it is a picture, not video or sound"
    if _CONTAINER_PATTERN.match(head):
        return "the file is cut off or damaged: its header or index is incomplete"
    return None


def _is_text(head: bytes) -> bool:
    is_utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = head.decode("utf-16" if is_utf16 else "utf-8", errors="replace")
    has_control_characters = re.search(r"[\0-\x08\x0e-\x1a]", text)
    # Text in a legacy encoding has some bytes that are not UTF-8.
    return not has_control_characters and text.count("\ufffd") < len(text) / 4
