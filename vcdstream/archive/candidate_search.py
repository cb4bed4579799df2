"""Looks up archive blocks. It does not depend on verification, so it can run ahead of it."""

import math
from typing import NamedTuple

from vcdstream.archive.blocks import ArchiveBlock
from vcdstream.archive.frames import decode_jpeg_frame
from vcdstream.archive.lookback_index import LookbackIndex
from vcdstream.methods.messages import VersionedNeighbours

_MIN_LOOKUP_INTERVAL_SECONDS = 1.4
"""The minimum interval between two frames that are looked up."""


class BlockNeighbours(NamedTuple):
    video: VersionedNeighbours
    audio: VersionedNeighbours


class CandidateSearch:
    """Takes the blocks of one recording in order."""

    def __init__(self, lookback_index: LookbackIndex) -> None:
        self._lookback_index = lookback_index
        self._last_block: ArchiveBlock | None = None
        self._last_lookup_time = -math.inf

    def search_block(self, block: ArchiveBlock) -> BlockNeighbours:
        frames = []
        for time, jpeg in block.jpeg_frames:
            if time >= self._last_lookup_time + _MIN_LOOKUP_INTERVAL_SECONDS:
                self._last_lookup_time = time
                frames.append(decode_jpeg_frame(time, jpeg))
        previous_block, self._last_block = self._last_block, block
        return BlockNeighbours(
            self._lookback_index.find_video_neighbours(block, frames),
            self._lookback_index.find_audio_neighbours(block, previous_block),
        )
