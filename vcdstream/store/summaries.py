"""The projection of a log entry that reports read."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple, Self

from vcdstream.model.alterations import list_alterations
from vcdstream.model.records import Extent
from vcdstream.store.entries import FoundBy, Review, decode_entry_columns


class AiringSummary(NamedTuple):
    """The read-only part of a `LogEntry` that reports use. It decodes several times faster."""

    id: str
    source: str
    reference: str
    start: float
    end: float
    reference_start: float
    coverage: float
    score: float
    extent: Extent
    alternatives: list[str]
    metadata: dict[str, str]
    ended: bool
    found_by: FoundBy
    review: Review | None
    interrupted: bool
    reference_end: float
    seconds: float
    """The duration, less any time between the pieces of a showing."""
    has_differences: bool | None
    """None if the copy could not be compared with the reference in detail."""
    alterations: Sequence[str]
    """The result of `list_alterations`."""
    loudness_lufs: float | None
    audio_offset_seconds: float | None
    transform: dict[str, Any]
    has_clock: bool
    """False for a file with no recording time, whose `start` is when the airing was logged."""
    reference_version: str = ""
    piece_count: int = 1
    """The number of log entries that make up this showing."""

    @property
    def status(self) -> str:
        """The extent, or `altered` if the content differs and no user has confirmed the airing."""
        is_altered = self.has_differences and self.review != "confirmed"
        return "altered" if is_altered else self.extent

    @property
    def is_billable(self) -> bool:
        return self.extent == "full" and (not self.alterations or self.review == "confirmed")

    @classmethod
    def decode(cls, raw: bytes) -> Self:
        record, logged_at, found_by, review, interrupted, _ = decode_entry_columns(raw)
        if started_at := record["started_at"]:
            start = datetime.fromisoformat(started_at).timestamp()
            end = datetime.fromisoformat(record["ended_at"] or started_at).timestamp()
        else:
            start, end = logged_at, logged_at + record["source_end"] - record["source_start"]
        differences = record.get("differences")
        return cls(
            record["id"],
            record["source"],
            record["reference"],
            start,
            end,
            record["reference_start"],
            record["coverage"],
            record["score"],
            record["extent"],
            record["alternatives"],
            record["metadata"],
            record["event"] == "end",
            found_by,
            review,
            interrupted,
            record["reference_end"],
            end - start,
            None if differences is None else bool(differences),
            list_alterations(record),
            record.get("loudness_lufs"),
            record.get("audio_offset_seconds"),
            record["transform"],
            bool(started_at),
            record.get("reference_version", ""),
        )
