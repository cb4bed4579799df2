"""Reviews of airings, the signatures of rejected airings, and the repeats that those suppressed."""

import json
from dataclasses import dataclass

import msgpack

from vcdstream.model.records import Airing
from vcdstream.model.verdicts import is_same_copy
from vcdstream.store import Store
from vcdstream.store.entries import FoundBy, LogEntry, Review
from vcdstream.store.keys import (
    UNSIGNED_REJECTIONS_KEY,
    get_rejections_key,
    get_suppressed_airings_key,
)
from vcdstream.store.processed_files import ProcessedFileStore
from vcdstream.util.errors import VcdstreamError

# These writes are scripts because each depends on a rejection that can be undone concurrently.
_SET_SIGNATURE_SCRIPT = """
if redis.call('SREM', KEYS[1], ARGV[1]) == 0 then return 0 end
return redis.call('HSET', KEYS[2], ARGV[1], ARGV[2])
"""
_SUPPRESS_AIRING_SCRIPT = """
if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 then return 0 end
redis.call('HSET', KEYS[2], ARGV[2], ARGV[3])
return 1
"""


class UnknownAiringError(VcdstreamError):
    def __init__(self, id: str) -> None:
        super().__init__(f"no airing has the id {id!r}")


@dataclass(frozen=True)
class Rejection:
    airing: Airing
    signature: bytes
    """Encoded samples of the source around the rejected airing."""


class FeedbackStore:
    def __init__(self, store: Store) -> None:
        self._redis = store.redis
        self._log = store.log
        self._files = ProcessedFileStore(store.redis)

    def set_review(
        self, id: str, review: Review | None, *, reviewer: str | None = None, note: str = ""
    ) -> int:
        """Set or, with None, clear a review. Returns the number of suppressed airings restored."""
        entry = self._log.get_entry(id)
        if entry is None:
            raise UnknownAiringError(id)
        airing, restored_count = entry.airing, 0
        if review != "rejected":
            restored_count = self._undo_rejection(airing)
        self._log.set_review(airing.id, review, reviewer=reviewer, note=note)
        if review == "rejected" and not self.has_signature(airing):
            self._redis.sadd(UNSIGNED_REJECTIONS_KEY, airing.id)
        sha256 = self._log.file_verdicts.get_file_checksum(entry)
        if sha256 and "rejected" in (review, entry.review):
            self._copy_review(airing.id, self._log.file_verdicts.list_entries_by_content(sha256))
        return restored_count

    def list_rejected_airings(self, sha256: str) -> list[Airing]:
        """Return the rejected airings of the watched files that have this checksum."""
        entries = self._log.file_verdicts.list_entries_by_content(sha256)
        return [entry.airing for entry in entries if entry.review == "rejected"]

    def apply_identical_rejections(self, source: str, sha256: str) -> None:
        """Reject each airing of the file `source` that was rejected in a byte-identical file."""
        entries = self._log.file_verdicts.list_entries_by_content(sha256)
        unreviewed = [e for e in entries if e.airing.source == source and not e.review]
        for entry in entries:
            if entry.review == "rejected" and entry.airing.source != source:
                self._copy_review(entry.airing.id, unreviewed)

    def _copy_review(self, id: str, candidates: list[LogEntry]) -> None:
        """Give the review of the airing `id` to the same copy among byte-identical `candidates`."""
        reviewed = self._log.get_entry(id)
        for entry in candidates:
            if (
                reviewed
                and entry.review != reviewed.review
                and entry.airing.source != reviewed.airing.source
                and is_same_copy(entry.airing, reviewed.airing)
            ):
                if reviewed.review != "rejected":
                    self._undo_rejection(entry.airing)
                reviewer, _, note = reviewed.review_details or (None, 0.0, "")
                self._log.set_review(entry.airing.id, reviewed.review, reviewer=reviewer, note=note)

    def list_unsigned_ids(self) -> list[str]:
        """Return the rejected airings that await a signature from the host with their evidence."""
        return [id.decode() for id in self._redis.smembers(UNSIGNED_REJECTIONS_KEY)]

    def set_signature(self, airing: Airing, signature: bytes | None) -> None:
        """Start suppressing repeats of a rejected airing. None cancels the signature request."""
        if signature is None:
            self._redis.srem(UNSIGNED_REJECTIONS_KEY, airing.id)
        else:
            keys = UNSIGNED_REJECTIONS_KEY, get_rejections_key(airing.reference)
            packed = msgpack.packb([airing.to_dict(), signature])
            self._redis.eval(_SET_SIGNATURE_SCRIPT, 2, *keys, airing.id, packed)

    def has_signature(self, airing: Airing) -> bool:
        return bool(self._redis.hexists(get_rejections_key(airing.reference), airing.id))

    def list_rejections(self, reference: str) -> list[Rejection]:
        stored = map(msgpack.unpackb, self._redis.hvals(get_rejections_key(reference)))
        return [Rejection(Airing.from_stored(record), signature) for record, signature in stored]

    def suppress_airing(
        self, airing: Airing, rejection: Rejection, found_by: FoundBy | None = None
    ) -> bool:
        """Store an ended airing outside the log. Returns False if `rejection` has been undone."""
        rejected = rejection.airing
        keys = get_rejections_key(rejected.reference), get_suppressed_airings_key(rejected.id)
        edition = None if airing.started_at else self._files.get_edition(airing.source)
        extra_fields = {"found_by": found_by} | (
            {"edition": str(edition.number)} if edition else {}
        )
        record = json.dumps(airing.to_dict() | extra_fields)
        return bool(
            self._redis.eval(_SUPPRESS_AIRING_SCRIPT, 2, *keys, rejected.id, airing.id, record)
        )

    def list_suppressed_airings(self, id: str) -> list[Airing]:
        """Return the airings that were suppressed as repeats of the rejected airing `id`."""
        return [airing for airing, *_ in self._read_suppressed(id)]

    def _read_suppressed(self, rejected_id: str) -> list[tuple[Airing, FoundBy, str]]:
        """Return each airing with its `found_by`, and its file's edition if it has no clock."""
        suppressed: list[tuple[Airing, FoundBy, str]] = []
        for record in map(json.loads, self._redis.hvals(get_suppressed_airings_key(rejected_id))):
            found_by, edition = record.pop("found_by", None), record.pop("edition", "")
            airing = Airing.from_stored(record)
            default: FoundBy = "live" if airing.started_at else "file"
            suppressed.append((airing, found_by or default, edition))
        return suppressed

    def _undo_rejection(self, rejected: Airing) -> int:
        self._redis.srem(UNSIGNED_REJECTIONS_KEY, rejected.id)
        self._redis.hdel(get_rejections_key(rejected.reference), rejected.id)
        suppressed = self._read_suppressed(rejected.id)
        for airing, found_by, edition in suppressed:
            run = f"undo-{airing.id}"
            self._log.write_results(
                airing.source,
                [airing],
                run=run,
                found_by=found_by,
                edition=edition,
                corrects_verdicts=True,
            )
        self._redis.delete(get_suppressed_airings_key(rejected.id))
        return len(suppressed)
