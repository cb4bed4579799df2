"""One search of the archive for a batch of new references."""

import logging
import math
import time
from collections.abc import Iterator, Sequence

from redis import RedisError

from vcdstream.archive.candidate_search import CandidateSearch
from vcdstream.archive.lookback_index import INDEX_REFRESH_DELAY_SECONDS, LookbackIndex
from vcdstream.archive.search import ArchiveSearch
from vcdstream.model.records import Span
from vcdstream.model.references import Reference
from vcdstream.store import Store
from vcdstream.util.threads import prefetch_in_thread
from vcdstream_daemon.archive.checkpoint import LookbackCheckpoint
from vcdstream_daemon.archive.files import ArchiveFile, list_recordings
from vcdstream_daemon.archive.result_writer import LookbackResultWriter
from vcdstream_daemon.evidence.disk_budget import DiskBudget
from vcdstream_daemon.settings import Settings

log = logging.getLogger(__name__)

_RESUME_OVERLAP_SECONDS = 60.0
"""A resumed pass rereads this much, so that it can track a copy back to its start."""
_MAX_PREFETCHED_FILES = 6
"""The number of files by which the lookup thread may lead verification."""
_CHECKPOINT_INTERVAL_SECONDS = 2.0
"""The longest work that an interrupted pass has to repeat."""


class LookbackPass:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        checkpoint: LookbackCheckpoint,
        references: Sequence[Reference],
    ) -> None:
        self._settings, self._store, self._checkpoint = settings, store, checkpoint
        self._archive_directory = DiskBudget.from_settings(settings).archive_directory
        self._references = references
        self._cutoff_time = (
            max(reference.added_at for reference in references) + INDEX_REFRESH_DELAY_SECONDS
        )
        self.airing_count = 0
        self._file_count = self._searched_file_count = 0

    @property
    def completed_fraction(self) -> float:
        """The fraction of the archive's files that has been searched."""
        return min(self._searched_file_count / max(self._file_count, 1), 1.0)

    def run(self) -> Iterator[None]:
        """Yield after each block. If iteration stops, a later pass resumes from the checkpoint."""
        recordings = [
            recording
            for recording in list_recordings(self._archive_directory)
            if recording[0].created_at < self._cutoff_time
        ]
        positions, remaining_recordings = self._checkpoint.get_positions(), []
        for recording in recordings:
            resume_time = (
                positions.get(recording[0].recording_id, -math.inf) - _RESUME_OVERLAP_SECONDS
            )
            end_times = [*(file.start for file in recording[1:]), math.inf]
            remaining_files = [
                file for file, end in zip(recording, end_times, strict=True) if end > resume_time
            ]
            self._file_count += sum(file.created_at < self._cutoff_time for file in recording)
            self._searched_file_count += sum(
                file.created_at < self._cutoff_time
                for file in recording[: len(recording) - len(remaining_files)]
            )
            remaining_recordings += [remaining_files] if remaining_files else []
        if not remaining_recordings:
            return
        lookback_index = LookbackIndex(self._store.shelf, self._references)
        for recording in remaining_recordings:
            try:
                yield from self._search_recording(recording, lookback_index)
            except RedisError:
                raise
            except Exception:  # Otherwise one bad interval would block every later reference.
                log.exception(
                    "look-back: skipping the rest of recording %s", recording[0].recording_id
                )
            self._checkpoint.save_position(recording[0].recording_id, math.inf)

    def _search_recording(
        self, recording: list[ArchiveFile], lookback_index: LookbackIndex
    ) -> Iterator[None]:
        result_writer = search = None
        inconclusive_spans: list[tuple[str, Span]] = []
        next_checkpoint_time = -math.inf
        candidate_search = CandidateSearch(lookback_index)
        lookups = (
            [
                (block, candidate_search.search_block(block))
                for block in file.read_blocks(self._archive_directory)
            ]
            for file in recording
        )
        for file, blocks in zip(
            recording, prefetch_in_thread(lookups, 1, _MAX_PREFETCHED_FILES), strict=True
        ):
            if file.created_at >= self._cutoff_time and (search is None or search.is_idle):
                break
            for block, neighbours in blocks:
                if result_writer is None or search is None:
                    result_writer = LookbackResultWriter(
                        self._settings, self._store, lookback_index, block
                    )
                    search = ArchiveSearch(
                        block.source, lookback_index, result_writer.get_logged_airings
                    )
                result_writer.add_block(block)
                airings = search.search_block(block, neighbours)
                self.airing_count += sum(
                    result_writer.write_airing(airing, search.frames) for airing in airings
                )
                yield
            inconclusive_spans += search.pop_inconclusive_spans() if search else []
            if result_writer and search and time.monotonic() >= next_checkpoint_time:
                result_writer.write_searched_spans(search.earliest_pending_time, inconclusive_spans)
                self._checkpoint.save_position(file.recording_id, search.earliest_pending_time)
                inconclusive_spans, next_checkpoint_time = (
                    [],
                    time.monotonic() + _CHECKPOINT_INTERVAL_SECONDS,
                )
            self._searched_file_count += file.created_at < self._cutoff_time
        if result_writer and search:
            self.airing_count += sum(
                result_writer.write_airing(airing, search.frames) for airing in search.flush()
            )
            result_writer.write_searched_spans(
                math.inf, inconclusive_spans + search.pop_inconclusive_spans()
            )
