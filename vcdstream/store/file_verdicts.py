"""Derives the verdicts on watched files from the airing log, and keeps them consistent with it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from vcdstream.model.identity import get_airing_span
from vcdstream.model.records import Span
from vcdstream.model.verdicts import Verdict
from vcdstream.store.connection import RedisClient, decode_text
from vcdstream.store.coverage import MAX_RECORDING_SECONDS
from vcdstream.store.entries import LogEntry
from vcdstream.store.keys import FILE_PLACEMENT_LOOKUP_KEY, get_placement_index_key
from vcdstream.store.log_reader import AiringLogReader
from vcdstream.store.placements import FilePlacement, PlacementStore
from vcdstream.store.processed_files import ProcessedFileStore
from vcdstream.store.references import RedisReferenceStore
from vcdstream.store.verdicts import VerdictStore

_MAX_LEAD_SECONDS = 3600
"""How long before a recorder's file an airing that continues in it is looked for."""


class FileVerdictUpdater:
    def __init__(self, redis: RedisClient, verdicts: VerdictStore) -> None:
        self._redis, self._verdicts = redis, verdicts
        self._log = AiringLogReader(redis)
        self._placements = PlacementStore(redis)
        self._reference_store = RedisReferenceStore(redis)

    def queue_search_result(
        self, writes: RedisClient, verdict: Verdict, placement: FilePlacement, run: str
    ) -> None:
        """Store `verdict` with the logged airings that `run` found, or that a user confirmed."""
        placement = self._placements.get_placement(placement.id) or placement
        entries = [
            entry
            for entry in self._list_entries(placement)
            if entry.review == "confirmed" or any(item.run == run for item in entry.detections)
        ]
        self._verdicts.queue_verdict(writes, self._apply_entries(verdict, placement, entries))

    def queue_corrections(self, writes: RedisClient, changed: Sequence[LogEntry]) -> None:
        """Correct the verdicts of the files that contain `changed`, which `writes` will store."""
        placements = {item.path: item for entry in changed for item in self._find_files(entry)}
        for placement in placements.values():
            old = self._verdicts.get_verdict(placement.path)
            if not old or not old.seconds or placement.sha256 not in ("", old.sha256):
                continue
            changed_ids = {id for entry in changed for id in _get_ids(entry)}
            listed_ids = {id for match in old.matches for id in match.airing_ids}
            lacks_matches = old.airings and not old.matches  # An earlier release stored it.
            entries = [
                entry
                for entry in self._list_entries(placement)
                if entry.airing.id not in changed_ids
                and (lacks_matches or _get_ids(entry) & listed_ids)
            ]
            new = self._apply_entries(old, placement, [*entries, *changed])
            if new != old:
                self._verdicts.queue_verdict(writes, replace(new, revision=old.revision + 1))

    def list_entries_by_content(self, sha256: str) -> list[LogEntry]:
        """Return the entries of all watched files, except recordings, that have this checksum."""
        members = self._redis.zrangebylex(
            FILE_PLACEMENT_LOOKUP_KEY, f"[content {sha256} ", f"(content {sha256}!"
        )
        ids = (decode_text(member).rpartition("\0")[2] for member in members)
        return [
            entry
            for placement in map(self._placements.get_placement, ids)
            if placement and placement.start_time is None
            for entry in self._list_entries(placement)
        ]

    def get_file_checksum(self, entry: LogEntry) -> str:
        """Return the checksum of the file of an airing that has no clock time, or else ""."""
        if entry.airing.started_at:
            return ""
        editions = {detection.edition for detection in entry.detections}
        placements = self._placements.find_placements(f"path {entry.airing.source}")
        return next((item.sha256 for item in placements if item.edition in editions), "")

    def _apply_entries(
        self, verdict: Verdict, placement: FilePlacement, entries: Sequence[LogEntry]
    ) -> Verdict:
        airings = [entry.airing for entry in entries if entry.review != "rejected"]
        policy = self._verdicts.get_policy()
        return verdict.with_airings(airings, policy, self._reference_store, placement.searched_span)

    def _list_entries(self, placement: FilePlacement) -> list[LogEntry]:
        if placement.start_time is None:
            return [
                entry
                for entry in self._log.iter_entries(placement.source)
                if any(item.edition == placement.edition for item in entry.detections)
            ]
        start, end = placement.searched_span or Span(0, 0)
        return list(self._log.iter_entries(placement.source, None, start - _MAX_LEAD_SECONDS, end))

    def _find_files(self, entry: LogEntry) -> Iterator[FilePlacement]:
        """Yield the files that contain `entry`. A file that has been replaced is omitted."""
        source = entry.airing.source
        if entry.airing.started_at:
            span, key = get_airing_span(entry.airing), get_placement_index_key(source)
            for id in self._redis.zrangebyscore(key, span.start, span.end + MAX_RECORDING_SECONDS):
                placement = self._placements.get_placement(decode_text(id))
                if placement and span.get_overlap(placement.searched_span or Span(0, 0)) > 0:
                    yield placement
            return
        stored = ProcessedFileStore(self._redis).get_edition(source)
        edition = str(stored.number) if stored else None
        if edition and any(detection.edition == edition for detection in entry.detections):
            # Release 0.2.0 stored no placements.
            sha256 = self.get_file_checksum(entry)
            yield FilePlacement("", source, source, sha256, 0, 0, 0, edition)


def _get_ids(entry: LogEntry) -> set[str]:
    return {entry.airing.id, *entry.aliases}
