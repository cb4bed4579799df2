"""Builds archive blocks from the frames and audio that a pipeline has already decoded."""

import math
import time
from collections.abc import Callable
from datetime import datetime

import cv2
import numpy as np

from vcdstream.archive.blocks import AUDIO_ROW_DTYPE, ArchiveBlock
from vcdstream.descriptors.audio import (
    BITS_COLUMN,
    LEVEL_COLUMN,
    MASK_COLUMN,
    WEAK_COLUMN,
    AudioFrameBuffer,
)
from vcdstream.model import spans
from vcdstream.model.records import Span
from vcdstream.pipeline import StepResult
from vcdstream.util.arrays import Array

BLOCK_SECONDS = 10.0
_MIN_FRAME_INTERVAL_SECONDS = 0.9
_JPEG_QUALITIES, _MAX_JPEG_BYTES = (75, 45, 20, 5), 4200
"""A frame gets the first quality that fits, which keeps even noise under 25 MB an hour."""
_CLOCK_CORRECTION_SECONDS = 6
"""The age up to which a live source's clock may still be corrected."""


class ArchiveBlockBuilder:
    """Takes the steps of one pipeline, and returns the blocks that they complete."""

    def __init__(
        self, source: str, clock: Callable[[float], datetime | None], edition: str = ""
    ) -> None:
        self._source, self._clock, self._edition = source, clock, edition
        self._audio_frames = AudioFrameBuffer(3 * BLOCK_SECONDS, reference_rate=True)
        self._next_row = 0
        self._last_frame_time = -math.inf
        self._created_at = time.time()
        self._span: Span | None = None
        self._searched_spans: list[Span] = []
        self._jpeg_frames: list[tuple[float, bytes]] = []

    def add_step(self, step: StepResult) -> list[ArchiveBlock]:
        self._span = Span(self._span.start if self._span else step.time, step.time)
        self._searched_spans += step.searched_spans
        for frame in step.sampled_frames:
            if frame.time >= self._last_frame_time + _MIN_FRAME_INTERVAL_SECONDS:
                self._last_frame_time = frame.time
                self._jpeg_frames.append((frame.time, _encode_jpeg(frame.luma)))
        for chunk in step.audio_chunks:
            self._audio_frames.add_chunk(chunk)
        return [self._finish_block(self._span)] if self._span.seconds >= BLOCK_SECONDS else []

    def flush(self) -> list[ArchiveBlock]:
        self._audio_frames.flush()
        return [self._finish_block(self._span)] if self._span else []

    def _finish_block(self, span: Span) -> ArchiveBlock:
        first_row = max(self._next_row, self._audio_frames.start_index)
        [words] = self._audio_frames.get_frames(first_row, self._audio_frames.stop_index)
        audio_rows = np.empty(len(words), AUDIO_ROW_DTYPE)
        for name, column in (
            ("bits", BITS_COLUMN),
            ("mask", MASK_COLUMN),
            ("level", LEVEL_COLUMN),
            ("weak", WEAK_COLUMN),
        ):
            audio_rows[name] = words[:, column]
        seconds = range(
            math.floor(span.start) - _CLOCK_CORRECTION_SECONDS, math.floor(span.end) + 1
        )
        block = ArchiveBlock(
            source=self._source,
            edition=self._edition,
            created_at=self._created_at,
            span=span,
            searched_spans=spans.merge_spans(
                Span(*map(float, pair)) for pair in self._searched_spans
            ),
            clock_offsets={
                second: clock_time.timestamp() - second
                for second in seconds
                if (clock_time := self._clock(second))
            },
            jpeg_frames=self._jpeg_frames,
            first_row=first_row,
            audio_rows=audio_rows,
        )
        self._span, self._next_row, self._created_at = (
            Span(span.end, span.end),
            self._audio_frames.stop_index,
            time.time(),
        )
        self._searched_spans, self._jpeg_frames = [], []
        return block


def _encode_jpeg(luma: Array) -> bytes:
    downscaled = cv2.resize(luma, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    for quality in _JPEG_QUALITIES:
        options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
        _, jpeg = cv2.imencode(".jpg", downscaled, options)
        if len(jpeg) <= _MAX_JPEG_BYTES:
            break
    return jpeg.tobytes()
