"""Serves search requests from indexes that are kept consistent with the reference store."""

import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from vcdstream.methods import messages
from vcdstream.methods.base import Neighbour, SearchMethod
from vcdstream.methods.profiles import DEFAULT_PROFILE, Profile, get_method
from vcdstream.methods.segments import IndexSegment, SegmentCache
from vcdstream.model.references import ReferenceStore
from vcdstream.util.arrays import Array, Rows

_MAX_DELTA_SECONDS = 2 * 3600.0
"""The total duration of references that can be indexed synchronously in under a second."""
_MAX_DELTA_SEGMENTS = 5
_DELTA_MERGE_RATIO = 4
"""New references are merged with the last delta if it has at most this many times their count."""
_BASE_TO_DELTA_RATIO = 10
"""The base is rebuilt when the references outside it exceed a tenth of its duration."""
_MIN_ACTIVE_FRACTION = 0.9
"""The base is rebuilt when a smaller fraction of its references is still in the library."""
_REFRESH_INTERVAL_SECONDS = 0.5


class SegmentedIndex:
    """One method's index: a large base segment, and small delta segments for later additions.

    Additions never wait for the base. When the deltas or the removed references reach a tenth of
    it, a new base is built in a background thread and replaces it atomically.
    """

    def __init__(
        self,
        method: SearchMethod[Any],
        reference_store: ReferenceStore,
        cache_directory: Path | None,
    ) -> None:
        self._method, self._reference_store = method, reference_store
        self._cache = SegmentCache(cache_directory, method.name) if cache_directory else None
        self._base = IndexSegment([], {})
        self._deltas: list[IndexSegment] = []
        self._active_segments: list[tuple[IndexSegment, Array]] = []
        self._rebuild: Future[IndexSegment] | None = None

    @property
    def is_rebuild_ready(self) -> bool:
        """Whether a new base segment is ready for `update_references` to install."""
        return self._rebuild is not None and self._rebuild.done()

    def update_references(self, durations: Mapping[str, float]) -> None:
        """Make exactly the versions in `durations` searchable. Its values are in seconds."""
        if self._rebuild and self._rebuild.done():
            finished, self._rebuild = self._rebuild, None
            self._base, self._deltas = finished.result(), []
        elif not self._active_segments and self._is_stale(self._base, durations):
            self._base = self._load_or_build_base(durations)
        indexed = {
            version for segment in (self._base, *self._deltas) for version in segment.versions
        }
        if new_versions := [version for version in durations if version not in indexed]:
            self._add_delta(new_versions, durations)
        masked_segments = (
            (segment, np.array([version in durations for version in segment.versions]))
            for segment in (self._base, *self._deltas)
        )
        self._active_segments = [
            (segment, mask) for segment, mask in masked_segments if segment.index and mask.any()
        ]
        has_too_many_deltas = len(self._deltas) > _MAX_DELTA_SEGMENTS
        if not self._rebuild and (has_too_many_deltas or self._is_stale(self._base, durations)):
            pool = ThreadPoolExecutor(1, "reindex")
            self._rebuild = pool.submit(self._load_or_build_base, durations, has_too_many_deltas)
            pool.shutdown(wait=False)

    def find_neighbours(self, query: Rows) -> Iterator[tuple[str, Neighbour]]:
        """Yield each neighbour of `query` with the version of its reference."""
        for segment, active_mask in self._active_segments:
            for neighbour in self._method.search_index(segment.index, query, active_mask):
                yield segment.versions[neighbour.reference_index], neighbour

    def _add_delta(self, versions: list[str], durations: Mapping[str, float]) -> None:
        """Index `versions` in a new delta, merged with the latest deltas while those are small."""
        deltas = self._deltas.copy()
        while deltas and len(deltas[-1].versions) <= _DELTA_MERGE_RATIO * len(versions):
            merged = [version for version in deltas[-1].versions if version in durations] + versions
            if sum(durations[version] for version in merged) > _MAX_DELTA_SECONDS:
                break
            versions = merged
            deltas.pop()
        self._deltas = [*deltas, self._build_segment(versions)]

    def _is_stale(self, base: IndexSegment, durations: Mapping[str, float]) -> bool:
        active_durations = [durations[version] for version in base.versions if version in durations]
        delta_seconds = sum(durations.values()) - sum(active_durations)
        if delta_seconds > max(_MAX_DELTA_SECONDS, sum(active_durations) / _BASE_TO_DELTA_RATIO):
            return True
        return len(active_durations) < _MIN_ACTIVE_FRACTION * len(base.versions)

    def _load_or_build_base(
        self, durations: Mapping[str, float], require_all_versions: bool = False
    ) -> IndexSegment:
        if not self._cache:
            return self._build_segment(list(durations))
        with self._cache.hold_lock():
            cached = self._cache.load_segment()
            if cached and (
                set(durations) <= set(cached.versions)
                if require_all_versions
                else not self._is_stale(cached, durations)
            ):
                return cached
            return self._cache.save_segment(self._build_segment(list(durations)))

    def _build_segment(self, versions: list[str]) -> IndexSegment:
        return IndexSegment.from_versions(self._method, self._reference_store, versions)


class Searcher:
    """Holds an index for each method that has been refreshed or searched. Thread-safe."""

    def __init__(
        self, reference_store: ReferenceStore, cache_directory: Path | None = None
    ) -> None:
        self._reference_store, self._cache_directory = reference_store, cache_directory
        self._indexes: dict[str, SegmentedIndex] = {}
        self._generation: int | None = None
        self._refreshed_at = -np.inf
        self._lock = threading.Lock()

    def refresh_indexes(self, profile: Profile = DEFAULT_PROFILE) -> None:
        """Apply any changes of the library. Without a change, this only reads its generation."""
        with self._lock:
            generation = self._reference_store.get_generation()
            missing_names = [name for name in profile.method_names if name not in self._indexes]
            is_rebuild_ready = any(index.is_rebuild_ready for index in self._indexes.values())
            if generation != self._generation or missing_names or is_rebuild_ready:
                references = self._reference_store.list_references()
                indexes = self._indexes | {
                    name: SegmentedIndex(
                        get_method(name), self._reference_store, self._cache_directory
                    )
                    for name in missing_names
                }
                for name, index in indexes.items():
                    index.update_references(
                        {r.version: r.seconds for r in references if name in r.methods}
                    )
                self._indexes, self._generation = indexes, generation
            self._refreshed_at = time.monotonic()

    def handle_request(self, request: bytes) -> bytes:
        """Return the encoded response to an encoded search request."""
        queries = messages.decode_search_request(request)
        is_refresh_due = time.monotonic() - self._refreshed_at > _REFRESH_INTERVAL_SECONDS
        if is_refresh_due or queries.keys() - self._indexes.keys():
            self.refresh_indexes(Profile(tuple(queries)))
        results = {
            name: list(self._indexes[name].find_neighbours(rows)) for name, rows in queries.items()
        }
        return messages.encode_search_response(self._generation or 0, results)
