"""The archived frames of the most recent blocks, for video verification."""

import math
from bisect import bisect_left, bisect_right

import cv2
import numpy as np

from vcdstream.archive.blocks import ArchiveBlock
from vcdstream.media.samples import DetailFrame, LumaFrame, SampledFrame
from vcdstream.model.records import Span

_RETENTION_SECONDS = 120.0
_MAX_NEAREST_FRAME_SECONDS = 3


def decode_jpeg_frame(time: float, jpeg: bytes) -> SampledFrame:
    luma = np.asarray(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE))
    return SampledFrame(time, luma, np.broadcast_to(luma[..., None], (*luma.shape, 3)), luma)


class ArchivedFrames:
    """A `FrameHistory` that decodes each JPEG on first access."""

    def __init__(self) -> None:
        self.span = Span(math.inf, -math.inf)
        """The source interval of all blocks added so far."""
        self._times: list[float] = []
        self._jpegs: list[bytes] = []
        self._decoded_frames: list[SampledFrame | None] = []

    @property
    def oldest_frame_time(self) -> float:
        return self._times[0] if self._times else math.inf

    def add_block(self, block: ArchiveBlock) -> None:
        start = min(self.span.start, block.span.start, *(time for time, _ in block.jpeg_frames))
        self.span = Span(max(start, 0.0), block.span.end)
        expired_count = bisect_left(self._times, block.span.start - _RETENTION_SECONDS)
        self._times = self._times[expired_count:] + [time for time, _ in block.jpeg_frames]
        self._jpegs = self._jpegs[expired_count:] + [jpeg for _, jpeg in block.jpeg_frames]
        self._decoded_frames = self._decoded_frames[expired_count:] + [None] * len(
            block.jpeg_frames
        )

    def get_jpegs(self, start: float, end: float) -> list[tuple[float, bytes]]:
        return [(self._times[index], self._jpegs[index]) for index in self._get_indices(start, end)]

    def get_frame_times(self, start: float, end: float) -> list[float]:
        return [self._times[index] for index in self._get_indices(start, end)]

    def get_frames(self, start: float, end: float) -> list[LumaFrame]:
        return [self._decode_frame(index) for index in self._get_indices(start, end)]

    def get_detail_frames(self, start: float, end: float) -> list[DetailFrame]:
        return [DetailFrame(frame.time, frame.luma) for frame in self.get_frames(start, end)]

    def get_keyframes(self, start: float, end: float) -> None:
        return None

    def get_nearest_sampled_frame(self, time: float) -> SampledFrame | None:
        indices = self._get_indices(
            time - _MAX_NEAREST_FRAME_SECONDS, time + _MAX_NEAREST_FRAME_SECONDS
        )
        return (
            self._decode_frame(min(indices, key=lambda index: abs(self._times[index] - time)))
            if indices
            else None
        )

    def _get_indices(self, start: float, end: float) -> range:
        return range(bisect_left(self._times, start), bisect_right(self._times, end))

    def _decode_frame(self, index: int) -> SampledFrame:
        frame = self._decoded_frames[index]
        if frame is None:
            frame = self._decoded_frames[index] = decode_jpeg_frame(
                self._times[index], self._jpegs[index]
            )
        return frame
