"""Index segments: one method's index of a fixed set of references, in memory or memory-mapped."""

import fcntl
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from vcdstream.methods.base import SearchMethod
from vcdstream.model.references import ReferenceStore
from vcdstream.util.arrays import IndexArrays

LAYOUT_VERSION = 3
"""Part of each cache directory's name. Increment it when any method's index arrays change."""
_BLOBS_PER_READ = 64
_SEGMENT_SUBDIRECTORY = "whole"
"""The same in every layout, so that `save_segment` can delete the segments of older ones."""


@dataclass(frozen=True)
class IndexSegment:
    versions: list[str]
    index: IndexArrays
    """Empty if the references have no rows."""

    @classmethod
    def from_versions(
        cls, method: SearchMethod[Any], reference_store: ReferenceStore, versions: Sequence[str]
    ) -> Self:
        """Index those of `versions` that are still in `reference_store`."""
        batches = (
            versions[start : start + _BLOBS_PER_READ]
            for start in range(0, len(versions), _BLOBS_PER_READ)
        )
        blobs = (
            blob for batch in batches for blob in reference_store.get_blobs(batch, method.name)
        )
        rows = {
            version: np.frombuffer(blob, method.reference_dtype)
            for version, blob in zip(versions, blobs, strict=True)
            if blob is not None
        }
        has_rows = any(map(len, rows.values()))
        return cls(list(rows), method.build_index(list(rows.values())) if has_rows else {})


class SegmentCache:
    """Stores one method's segment on disk. All processes that map it share the same memory."""

    def __init__(self, cache_directory: Path, method_name: str) -> None:
        self._method_name = method_name
        self._directory = cache_directory / f"{method_name}-{LAYOUT_VERSION}"
        self._segment_directory = self._directory / _SEGMENT_SUBDIRECTORY

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Prevent other processes from building the same segment or loading a partial one."""
        self._directory.mkdir(0o700, parents=True, exist_ok=True)
        with (self._directory / "lock").open("w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            yield

    def load_segment(self) -> IndexSegment | None:
        """Return None if the segment is missing or corrupt, since it can always be rebuilt."""
        try:
            manifest = json.loads((self._segment_directory / "contents.json").read_bytes())
            index = {
                name: np.asarray(np.load(self._segment_directory / f"{name}.npy", mmap_mode="r"))
                for name in manifest["arrays"]
            }
        except (OSError, ValueError, EOFError):
            return None
        return IndexSegment(manifest["versions"], index)

    def save_segment(self, segment: IndexSegment) -> IndexSegment:
        """Write `segment` and return a memory-mapped copy, or `segment` if the write fails."""
        for layout in range(1, LAYOUT_VERSION + 1):
            layout_directory = self._directory.with_name(f"{self._method_name}-{layout}")
            shutil.rmtree(layout_directory / _SEGMENT_SUBDIRECTORY, ignore_errors=True)
        try:
            self._segment_directory.mkdir()
            for name, array in segment.index.items():
                np.save(self._segment_directory / f"{name}.npy", array)
            manifest = {"versions": segment.versions, "arrays": list(segment.index)}
            (self._segment_directory / "contents.json").write_text(json.dumps(manifest))
        except OSError:
            shutil.rmtree(self._segment_directory, ignore_errors=True)
        return self.load_segment() or segment
