"""P-VCD's chunks: runs of similar frames, segmented online."""

import math
from dataclasses import dataclass

import cv2

from vcdstream.descriptors.views import FrameView
from vcdstream.media.samples import BLANK_LUMA_STD
from vcdstream.util.arrays import Array

_CELL_GRID_SIZE = 20, 15
_MAX_CELL_CHANGE = 32
"""A larger change of any cell since the chunk's first frame ends the chunk. In grey levels."""
_MIN_OUTLIER_DIFFERENCE = 30.0
"""An outlier's mean difference from the previous frame exceeds this, in grey levels."""
_MAX_NEIGHBOUR_DIFFERENCE = 10.0
"""The frames before and after an outlier differ by at most this mean, in grey levels."""
_SPARSE_INTERVAL_SECONDS = 0.8
"""A frame at least this long after the previous one is emitted at once as its own chunk."""


@dataclass(slots=True)
class _ChunkFrame:
    view: FrameView
    cells: Array

    def compute_difference(self, other: "_ChunkFrame") -> float:
        return cv2.norm(self.cells, other.cells, cv2.NORM_L1) / int(self.cells.size)


class Chunker:
    """Groups consecutive views into chunks, skipping blank frames and outliers.

    A frame is buffered only while it may be an outlier, and a chunk ends after `max_seconds`, so a
    static scene does not delay the search of a stream.
    """

    def __init__(self, max_seconds: float) -> None:
        self._max_seconds = max_seconds
        self._chunk: list[_ChunkFrame] = []
        self._previous: _ChunkFrame | None = None
        self._possible_outlier: _ChunkFrame | None = None
        self._previous_time = math.inf

    def add_view(self, view: FrameView) -> list[list[FrameView]]:
        """Return the chunks that `view` completes. Views must be added in time order."""
        is_sparse = view.time - self._previous_time >= _SPARSE_INTERVAL_SECONDS
        self._previous_time = view.time
        if cv2.meanStdDev(view.luma)[1].item() < BLANK_LUMA_STD:
            return self.flush() if is_sparse else []
        cells = cv2.resize(view.luma, _CELL_GRID_SIZE, interpolation=cv2.INTER_AREA)
        frame = _ChunkFrame(view, cells)
        if is_sparse:
            return self.flush() + self._append_frame(frame) + self.flush()
        chunks = []
        buffered, self._possible_outlier = self._possible_outlier, None
        difference = frame.compute_difference(self._previous) if self._previous else 0.0
        if buffered and difference > _MAX_NEIGHBOUR_DIFFERENCE:
            chunks = self._append_frame(buffered)
        if not buffered and difference > _MIN_OUTLIER_DIFFERENCE:
            self._possible_outlier = frame
            return chunks
        return chunks + self._append_frame(frame)

    def flush(self) -> list[list[FrameView]]:
        buffered, self._possible_outlier = self._possible_outlier, None
        return (self._append_frame(buffered) if buffered else []) + self._close_chunk()

    def _append_frame(self, frame: _ChunkFrame) -> list[list[FrameView]]:
        has_changed = self._chunk and (
            cv2.norm(frame.cells, self._chunk[0].cells, cv2.NORM_INF) > _MAX_CELL_CHANGE
        )
        chunks = self._close_chunk() if has_changed else []
        self._chunk.append(frame)
        self._previous = frame
        if frame.view.time - self._chunk[0].view.time >= self._max_seconds:
            chunks += self._close_chunk()
        return chunks

    def _close_chunk(self) -> list[list[FrameView]]:
        chunk, self._chunk = self._chunk, []
        return [[frame.view for frame in chunk]] if chunk else []
