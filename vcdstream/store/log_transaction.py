"""One transaction on the airing log: its entries, indexes and events change together."""

import hashlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count

from vcdstream.model.identity import MAX_CLOCK_SKEW_SECONDS, extrapolate_reference_span
from vcdstream.model.records import Airing
from vcdstream.store.connection import RedisClient
from vcdstream.store.entries import Detection, FoundBy, LogEntry
from vcdstream.store.events import EventStream
from vcdstream.store.keys import LOG_ALIASES_KEY, LOG_ENTRIES_KEY
from vcdstream.store.log_reader import AiringLogReader, queue_index_updates

_ID_HEX_DIGITS = 16


class LogTransaction:
    """Queues writes to the log, and applies them to its own reads before they are committed."""

    def __init__(self, log: AiringLogReader, events: EventStream, writes: RedisClient) -> None:
        self._log = log
        self._events = events
        self.writes = writes
        self._entries: dict[str, LogEntry | None] = {}
        """The entries read or written so far. None marks a deleted entry."""
        self._aliases: dict[str, str] = {}
        self.emitted_airings: list[Airing] = []

    def get_entry(self, id: str) -> LogEntry | None:
        if id not in self._aliases and id not in self._entries:
            entry = self._log.get_entry(id)
            if entry is None:
                return None
            id = entry.airing.id
            self._entries.setdefault(id, entry)
        return self._entries[self._aliases.get(id, id)]

    def has_detection(self, detection: Detection) -> bool:
        entry = self.get_entry(detection.airing.id)
        stored = entry and entry.get_detection(detection.airing.id)
        return stored is not None and stored.airing == detection.airing

    def add_detection(
        self,
        detection: Detection,
        found_by: FoundBy,
        *,
        id_seed: str | None = None,
        is_tail_missing: bool = False,
        is_head_missing: bool = False,
    ) -> None:
        """Merge `detection` into the entry of its airing, or create one.

        A new entry's id is derived from `id_seed`, or is else the detection's. `is_tail_missing`
        ends the entry although the detection has not ended. `is_head_missing` says that monitoring
        began during the airing.
        """
        event = detection.airing
        old = self.get_entry(event.id)
        previous = old and old.get_detection(event.id)
        if previous and (previous.airing.event == "end" or event.event == "start"):
            return
        duplicate = self._find_duplicate_entry(detection, old)
        if old and duplicate:
            old = self._merge_entries(old, duplicate)
        old = old or duplicate
        ended = event.event == "end" or is_tail_missing
        if old is None:
            airing = replace(
                event,
                id=self._derive_id(id_seed) if id_seed else event.id,
                event="end" if ended else event.event,
            )
            new = LogEntry(airing, time.time(), found_by, detections=(detection,))
        else:
            # Look-back stops at the current time, so its `end` must not end a live airing.
            ended &= found_by != "lookback" or old.found_by == "lookback"
            new = old.merge_detections([detection], ended)
        if ended:
            new = replace(new, interrupted=new.is_partly_unobserved(is_head_missing))
        self.save_entry(old, new)

    def save_entry(self, old: LogEntry | None, new: LogEntry) -> None:
        if old == new:
            return
        airing = new.airing
        self._entries[airing.id] = new
        self.writes.hset(LOG_ENTRIES_KEY, airing.id, new.encode())
        queue_index_updates(self.writes, old, new)
        for id in new.aliases - (old.aliases if old else set()):
            self._aliases[id] = airing.id
            self.writes.hset(LOG_ALIASES_KEY, id, airing.id)
        if old is None and airing.event != "start":
            self._emit_event(new, event="start")
        if old is None or (old.airing.event != "end" and old.airing != airing):
            self._emit_event(new)
        elif old.airing.event == "end" and old.to_dict() != new.to_dict():
            self._emit_event(new, event="correction")

    def replace_detections(self, entry: LogEntry, detections: Sequence[Detection]) -> None:
        """Rebuild `entry` from `detections` alone. With none, withdraw it from the log."""
        if detections:
            self.save_entry(entry, entry.replace_detections(detections))
        else:
            # A consumer that does not know `withdrawn` still does not count a rejected airing.
            self._remove_entry(entry, withdrawn=True, review="rejected")
            self.writes.hset(LOG_ALIASES_KEY, entry.airing.id, entry.airing.id)  # Reserves the id.

    def merge_with_duplicate(self, entry: LogEntry) -> None:
        """Merge `entry` with another entry of the same airing, if its source has one."""
        if duplicate := self._find_duplicate_entry(entry.detections[0], entry):
            self._merge_entries(entry, duplicate)

    def _merge_entries(self, *entries: LogEntry) -> LogEntry:
        """Merge the later of two entries into the earlier. The `start` of each has been emitted."""
        first, second = sorted(entries, key=lambda entry: entry.logged_at)
        self._remove_entry(second, merged_into=first.airing.id)
        self._aliases[second.airing.id] = first.airing.id
        self.writes.hset(LOG_ALIASES_KEY, second.airing.id, first.airing.id)
        merged = first.merge_detections(second.detections, second.airing.event == "end")
        reviewed = first if first.review else second
        merged = replace(merged, review=reviewed.review, review_details=reviewed.review_details)
        self.save_entry(first, merged)
        return merged

    def _remove_entry(self, entry: LogEntry, **overrides: object) -> None:
        event = "correction" if entry.airing.event == "end" else "end"
        self._emit_event(entry, event=event, **overrides)
        self._entries[entry.airing.id] = None
        self.writes.hdel(LOG_ENTRIES_KEY, entry.airing.id)
        queue_index_updates(self.writes, entry, None)

    def _emit_event(self, entry: LogEntry, **overrides: object) -> None:
        record = entry.to_dict() | overrides
        self._events.queue_event(self.writes, record)
        if record["event"] != "correction":
            self.emitted_airings.append(Airing.from_dict(record))

    def _derive_id(self, seed: str) -> str:
        """Return the first unused id in the sequence that `seed` determines."""
        ids = (
            hashlib.sha256(f"{seed} {index}".encode(errors="replace")).hexdigest()[:_ID_HEX_DIGITS]
            for index in count()
        )
        return next(id for id in ids if id not in self._entries and not self._log.is_id_used(id))

    def _find_duplicate_entry(
        self, detection: Detection, current: LogEntry | None
    ) -> LogEntry | None:
        """Return the closest entry, other than `current`, of the airing in `detection`."""
        airing = detection.airing
        stored: Iterable[LogEntry]
        if airing.started_at:
            start, end = extrapolate_reference_span(airing)
            stored = self._log.iter_entries(
                airing.source, None, start - MAX_CLOCK_SKEW_SECONDS, end + MAX_CLOCK_SKEW_SECONDS
            )
        else:
            stored = (
                entry
                for reference_id in (airing.reference, *airing.alternatives)
                for entry in self._log.iter_entries(airing.source, reference_id)
            )
        candidates = {entry.airing.id: entry for entry in stored} | self._entries
        detections = (detection, *(current.detections if current else ()))
        matches = [
            (offset, id)
            for id, entry in candidates.items()
            if entry
            and entry.airing.source == airing.source
            and not (current and id == current.airing.id)
            and (offset := entry.measure_offset(detection)) is not None
            and not any(map(entry.is_other_showing, detections))
        ]
        return candidates[min(matches)[1]] if matches else None
