"""A separate index of the references of one look-back pass."""

from collections.abc import Sequence

import numpy as np

from vcdstream.archive.blocks import ArchiveBlock
from vcdstream.archive.sketch_index import SketchIndex
from vcdstream.descriptors.audio import BITS_COLUMN, LEVEL_COLUMN, MASK_COLUMN, WEAK_COLUMN
from vcdstream.matching.video.reference_frames import ReferenceFrameCache
from vcdstream.media.samples import LumaFrame
from vcdstream.methods.base import Neighbour
from vcdstream.methods.profiles import get_method
from vcdstream.methods.segments import IndexSegment
from vcdstream.model.references import Reference, ReferenceStore
from vcdstream.util.arrays import Array, Rows

INDEX_REFRESH_DELAY_SECONDS = 2.0
"""The delay after which the monitor searches for a new reference."""
_MAX_CACHED_PROXY_SEGMENTS = 400
"""Decoded proxy segments are cached, 230 MB at most, because adverts repeat."""
_AUDIO_WINDOW_STRIDE_ROWS = 32
"""The step between query windows. Only the last 16 rows of each are looked up."""


def is_absence_provable(reference: Reference, source_has_video: bool) -> bool:
    """Return whether an airing is certain to be found in the archive, so that none means missed.

    Only audio proves that. The archived frames cannot reveal an inset or a nearly still copy.
    """
    is_searched_by_audio = "audio" in reference.media and "sound" in reference.methods
    return is_searched_by_audio and not (source_has_video and "video" in reference.media)


def has_moving_video(reference: Reference) -> bool:
    """Exclude slide shows, because an archived frame is too small to compare their text."""
    return "video" in reference.media and not reference.is_slide_show


class LookbackIndex:
    def __init__(self, reference_store: ReferenceStore, references: Sequence[Reference]) -> None:
        self.reference_store, self.reference_frames = (
            reference_store,
            ReferenceFrameCache(reference_store, _MAX_CACHED_PROXY_SEGMENTS),
        )
        self.references = {reference.version: reference for reference in references}
        self._remaining: tuple[int, list[Reference]] = -1, []
        self._indexed_at = np.array(
            [reference.added_at + INDEX_REFRESH_DELAY_SECONDS for reference in references]
        )
        self._audio_segment = IndexSegment.from_versions(
            get_method("sound"), reference_store, list(self.references)
        )
        self._audio_indices = [
            list(self.references).index(version) for version in self._audio_segment.versions
        ]
        self._video_indices = [
            index for index, reference in enumerate(references) if has_moving_video(reference)
        ]
        self._video_references = [references[index] for index in self._video_indices]
        self._sketch_index = SketchIndex(reference_store, self._video_references)

    def get_remaining_references(self) -> list[Reference]:
        """Return the references that have not been removed or replaced since the pass began."""
        if (generation := self.reference_store.get_generation()) != self._remaining[0]:
            remaining = filter(None, map(self.reference_store.get_by_version, self.references))
            self._remaining = generation, list(remaining)
        return self._remaining[1]

    def get_unsearched_mask(self, block: ArchiveBlock) -> Array:
        """Return the mask of references that the monitor lacked when it created `block`."""
        return self._indexed_at > block.created_at

    def find_video_neighbours(
        self, block: ArchiveBlock, frames: Sequence[LumaFrame]
    ) -> list[tuple[str, Neighbour]]:
        """Return the (version, neighbour) pairs of `frames`, which are from `block`."""
        active_mask = self.get_unsearched_mask(block)[self._video_indices]
        if not self._sketch_index or not frames or not active_mask.any():
            return []
        neighbours = self._sketch_index.find_neighbours(frames, active_mask)
        return [
            (self._video_references[neighbour.reference_index].version, neighbour)
            for neighbour in neighbours
        ]

    def find_audio_neighbours(
        self, block: ArchiveBlock, previous_block: ArchiveBlock | None
    ) -> list[tuple[str, Neighbour]]:
        index, active_mask = (
            self._audio_segment.index,
            self.get_unsearched_mask(block)[self._audio_indices],
        )
        if not index or not active_mask.any() or not block.audio_rows["mask"].any():
            return []
        neighbours = get_method("sound").search_index(
            index, _build_audio_queries(block, previous_block), active_mask
        )
        return [
            (self._audio_segment.versions[neighbour.reference_index], neighbour)
            for neighbour in neighbours
        ]


def _build_audio_queries(block: ArchiveBlock, previous_block: ArchiveBlock | None) -> Rows:
    """Return a block's audio as `sound` queries: at its own pitch, each row as two frames."""
    window_rows = get_method("sound").query_dtype["words"].shape[1] // 2
    rows = np.concatenate([np.zeros(window_rows, block.audio_rows.dtype), block.audio_rows])
    if (
        previous_block
        and previous_block.first_row + len(previous_block.audio_rows) == block.first_row
    ):
        previous_rows = previous_block.audio_rows[-window_rows:]
        rows[window_rows - len(previous_rows) : window_rows] = previous_rows
    words = np.empty((len(rows), 4), np.uint32)
    for name, column in (
        ("bits", BITS_COLUMN),
        ("mask", MASK_COLUMN),
        ("level", LEVEL_COLUMN),
        ("weak", WEAK_COLUMN),
    ):
        words[:, column] = rows[name]
    start_rows = np.arange(len(block.audio_rows), 0, -_AUDIO_WINDOW_STRIDE_ROWS)[::-1]
    windows = np.zeros(
        len(start_rows), [("first", "<i8"), ("words", "<u4", (1, 2 * window_rows, 4))]
    )
    windows["first"] = 2 * (block.first_row - window_rows + start_rows)
    windows["words"][:, 0] = words[start_rows[:, None] + np.arange(2 * window_rows) // 2]
    return windows
