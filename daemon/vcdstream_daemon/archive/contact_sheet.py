"""A contact sheet of the archived frames of one source, as evidence of what it showed."""

import math
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import cv2
import numpy as np

from vcdstream.archive.blocks import ArchiveClock, read_first_block
from vcdstream.archive.frames import decode_jpeg_frame
from vcdstream.archive.writer import BLOCK_SECONDS
from vcdstream.model.records import Span
from vcdstream.util.arrays import Array
from vcdstream.util.clock import find_zone
from vcdstream_daemon.archive.files import ArchiveFile, list_recordings
from vcdstream_daemon.archive.writer import ARCHIVE_FILE_SECONDS
from vcdstream_daemon.evidence.disk_budget import DiskBudget
from vcdstream_daemon.settings import Settings

_MAX_CELL_COUNT, _COLUMN_COUNT = 120, 10
_MIN_CELL_SECONDS = 2.0
_FRAME_WIDTH_PIXELS, _FRAME_HEIGHT_PIXELS = 160, 90
_LABEL_HEIGHT_PIXELS, _TITLE_HEIGHT_PIXELS, _PADDING_PIXELS = 20, 32, 2
_BACKGROUND_LUMA, _TEXT_LUMA = 48, 255
_JPEG_QUALITY = 85
_MAX_FILE_SECONDS = ARCHIVE_FILE_SECONDS + 2 * BLOCK_SECONDS
_MAX_CACHED_FILE_STARTS = 65536


class ArchivedFrame(NamedTuple):
    unix_time: float
    jpeg: bytes


class _FileStart(NamedTuple):
    source: str
    unix_time: float | None


def render_contact_sheet(settings: Settings, source: str, span: Span) -> bytes | None:
    """Return a JPEG of `source` during the Unix times `span`, or None if no frame is archived."""
    frames = select_frames(DiskBudget.from_settings(settings).archive_directory, source, span)
    if not any(frames):
        return None
    zone = find_zone(settings.timezone)
    cells = [_render_cell(frame, zone) for frame in frames]
    cells += [np.full_like(cells[0], _BACKGROUND_LUMA)] * (-len(cells) % _COLUMN_COUNT)
    rows = [np.hstack(cells[i : i + _COLUMN_COUNT]) for i in range(0, len(cells), _COLUMN_COUNT)]
    title = np.full((_TITLE_HEIGHT_PIXELS, rows[0].shape[1]), _BACKGROUND_LUMA, np.uint8)
    start, end = (datetime.fromtimestamp(time, zone).isoformat(" ", "seconds") for time in span)
    _draw_text(title, f"{start} to {end}   {source.encode(errors='replace').decode()}", 0.6)
    options = [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY]
    return cv2.imencode(".jpg", np.vstack([title, *rows]), options)[1].tobytes()


def select_frames(directory: Path, source: str, span: Span) -> list[ArchivedFrame | None]:
    """Divide `span` into equal intervals, and return the frame nearest to the middle of each.

    An interval that contains no frame of `source` has None.
    """
    cell_count = min(math.ceil(span.seconds / _MIN_CELL_SECONDS), _MAX_CELL_COUNT)
    selected: list[ArchivedFrame | None] = [None] * cell_count
    distances = [math.inf] * cell_count
    for file in _find_files(directory, source, span):
        blocks, clock = file.read_blocks(directory), ArchiveClock()
        for block in blocks:
            clock.add_block(block)
        for time, jpeg in (frame for block in blocks for frame in block.jpeg_frames):
            if clock and span.start <= (unix_time := clock(time)) < span.end:
                position = (unix_time - span.start) / span.seconds * cell_count
                index = min(int(position), cell_count - 1)
                if (distance := abs(position - index - 0.5)) < distances[index]:
                    selected[index], distances[index] = ArchivedFrame(unix_time, jpeg), distance
    return selected


def _find_files(directory: Path, source: str, span: Span) -> Iterator[ArchiveFile]:
    """Yield the files of `source` that may overlap `span`, reading only their first blocks."""
    for recording in list_recordings(directory):
        for file in recording:
            with suppress(FileNotFoundError):  # Retention deletes files concurrently.
                path = file.get_path(directory)
                stat = path.stat()
                if (start := _read_file_start(path, stat.st_ctime_ns)) is None:
                    continue
                if start.source != source:
                    break
                # After a step of a live source's clock, only the write times locate the frames.
                file_spans = [Span(file.created_at, stat.st_mtime)]
                if start.unix_time is not None:
                    file_spans.append(Span(start.unix_time, start.unix_time + _MAX_FILE_SECONDS))
                if any(span.get_overlap(other) >= -BLOCK_SECONDS for other in file_spans):
                    yield file


@lru_cache(_MAX_CACHED_FILE_STARTS)
def _read_file_start(path: Path, changed_at_ns: int) -> _FileStart | None:
    """`changed_at_ns` invalidates the cached result when the file is rewritten."""
    with path.open("rb") as stream:
        block = read_first_block(stream)
    if block is None:
        return None
    clock = ArchiveClock()
    clock.add_block(block)
    return _FileStart(block.source, clock(block.span.start) if clock else None)


def _render_cell(frame: ArchivedFrame | None, zone: ZoneInfo) -> Array:
    size = _FRAME_HEIGHT_PIXELS + _LABEL_HEIGHT_PIXELS, _FRAME_WIDTH_PIXELS
    cell = np.full(size, _BACKGROUND_LUMA, np.uint8)
    label = "no frame"
    if frame:
        luma = decode_jpeg_frame(*frame).luma
        scale = min(_FRAME_HEIGHT_PIXELS / luma.shape[0], _FRAME_WIDTH_PIXELS / luma.shape[1])
        height, width = (max(int(length * scale), 1) for length in luma.shape)
        cell[:height, :width] = cv2.resize(luma, (width, height), interpolation=cv2.INTER_AREA)
        label = f"{datetime.fromtimestamp(frame.unix_time, zone):%m-%d %H:%M:%S}"
    _draw_text(cell, label, 0.45)
    return np.pad(cell, _PADDING_PIXELS, constant_values=_BACKGROUND_LUMA)


def _draw_text(image: Array, text: str, scale: float) -> None:
    """Draw `text` in the bottom left corner of `image`."""
    origin = _PADDING_PIXELS, image.shape[0] - 3 * _PADDING_PIXELS
    cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, (_TEXT_LUMA,), 1, cv2.LINE_AA)
