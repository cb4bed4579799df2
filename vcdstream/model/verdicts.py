"""The verdict on a file, as used in JSON Lines, Redis, webhooks, the API and Python."""

import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal, Self

from vcdstream.model.identity import get_airing_span, is_mostly_within
from vcdstream.model.match_policy import MatchPolicy
from vcdstream.model.records import MEDIUM_LABELS, Airing, Medium, Span, format_timestamp
from vcdstream.model.references import ReferenceStore
from vcdstream.model.schema import RecordSchema
from vcdstream.model.spans import clip_spans, merge_spans, sum_seconds

VerdictOutcome = Literal["matched", "clean", "failed"]

UNSEARCHED_PREFIX = "not searched: "
"""Begins the `reason` of a file that was read to its end, but not searched throughout."""
_WHOLE_FILE = Span(0.0, float("inf"))
_MIN_AIRING_OVERLAP_SECONDS = 0.25
"""An airing that overlaps a file by no more than this is not counted in that file's verdict."""


@dataclass(frozen=True)
class ReferenceMatch:
    """All airings of one reference in a file. Overlapping time is counted once."""

    reference: str
    metadata: dict[str, str]
    file_seconds: float
    file_share: float
    """`file_seconds` as a fraction of the seconds that were searched."""
    reference_seconds: float
    reference_share: float
    """`reference_seconds` as a fraction of the reference, without any black or silent leads."""
    media: tuple[Medium, ...]
    airing_ids: tuple[str, ...]
    meets_policy: bool


@dataclass(frozen=True)
class Verdict:
    """The result of searching one file."""

    path: str
    outcome: VerdictOutcome
    sha256: str = ""
    seconds: float = 0.0
    """The duration that was searched."""
    copied: float = 0.0
    """The fraction of `seconds` that is a copy of some reference."""
    airings: int = 0
    reason: str = ""
    """Why it failed, or which intervals were not searched."""
    size: int = 0
    mtime_ns: int = 0
    attempts: int = 1
    source: str = ""
    """The channel that the file is a recording of, or else its path."""
    finished_at: float = field(default_factory=time.time)
    matches: tuple[ReferenceMatch, ...] = ()
    """Longest first. Empty in a verdict that was stored before verdicts had this field."""
    revision: int = 0
    """The number of corrections since the search."""

    def with_airings(
        self,
        airings: Iterable[Airing],
        policy: MatchPolicy,
        reference_store: ReferenceStore,
        bounds: Span | None = None,
    ) -> Self:
        """Return the verdict on a file that has exactly `airings`. A read error stays `failed`.

        `bounds` is the Unix time of a recorder's file, whose airings have clock times.
        """
        bounds = bounds or _WHOLE_FILE
        airings = [
            airing
            for airing in sorted(airings, key=get_airing_span)
            if bounds.get_overlap(get_airing_span(airing)) > _MIN_AIRING_OVERLAP_SECONDS
        ]
        airings_by_reference = defaultdict(list)
        for airing in airings:
            airings_by_reference[airing.reference].append(airing)
        matches = [
            _build_match(group, bounds, self.seconds, policy, reference_store)
            for group in airings_by_reference.values()
        ]
        is_incomplete = self.reason.startswith(UNSEARCHED_PREFIX)
        outcome: VerdictOutcome = "failed" if is_incomplete else "clean"
        if self.outcome == "failed" and not is_incomplete:
            outcome = "failed"
        elif any(match.meets_policy for match in matches):
            outcome = "matched"
        return replace(
            self,
            outcome=outcome,
            copied=_compute_share(_sum_file_seconds(airings, bounds), self.seconds),
            airings=len(airings),
            matches=tuple(sorted(matches, key=lambda match: -match.file_seconds)),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the record for the event stream and the API."""
        return {
            "event": "file",
            "id": hashlib.sha256(self.encode().encode()).hexdigest()[:16],
        } | VERDICT_SCHEMA.encode_fields(
            self,
            source=self.source or self.path,
            finished_at=format_timestamp(datetime.fromtimestamp(self.finished_at, UTC)),
            matches=list(map(MATCH_SCHEMA.encode_fields, self.matches)),
        )

    def encode(self) -> str:
        """Return the stored JSON. Empty newer fields are omitted, so old ids stay the same."""
        stored = VERDICT_SCHEMA.encode_fields(
            self, matches=list(map(MATCH_SCHEMA.encode_fields, self.matches))
        )
        for key in ("matches", "revision"):
            if not stored[key]:
                del stored[key]
        return json.dumps(stored, separators=(",", ":"))

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        values = VERDICT_SCHEMA.decode_fields(stored)
        values["matches"] = tuple(map(_decode_match, values.get("matches", ())))
        return cls(**values)


def is_same_copy(a: Airing, b: Airing) -> bool:
    """Return whether two airings, from byte-identical files, describe the same copy."""
    return (
        (a.reference, a.reference_version) == (b.reference, b.reference_version)
        and is_mostly_within(a.source_span, b.source_span)
        and is_mostly_within(b.source_span, a.source_span)
    )


def _build_match(
    airings: Sequence[Airing],
    bounds: Span,
    searched_seconds: float,
    policy: MatchPolicy,
    reference_store: ReferenceStore,
) -> ReferenceMatch:
    last = airings[-1]
    reference_spans = merge_spans(_clip_reference_span(airing, bounds) for airing in airings)
    if reference := reference_store.get_by_version(last.reference_version):
        content = reference.content_span
        if any(a.extent == "full" and _is_within(get_airing_span(a), bounds) for a in airings):
            reference_spans = [content]
        reference_spans = clip_spans(reference_spans, content)
        reference_share = _compute_share(sum_seconds(reference_spans), content.seconds)
    else:  # It was removed or replaced, so its duration is unknown.
        reference_share = max(airing.coverage for airing in airings)
    file_seconds = round(_sum_file_seconds(airings, bounds), 2)
    file_share = _compute_share(file_seconds, searched_seconds)
    thresholds = policy.get_thresholds(last.reference, last.metadata)
    return ReferenceMatch(
        reference=last.reference,
        metadata=dict(last.metadata),
        file_seconds=file_seconds,
        file_share=file_share,
        reference_seconds=round(sum_seconds(reference_spans), 2),
        reference_share=reference_share,
        media=tuple(medium for medium in MEDIUM_LABELS if any(medium in a.media for a in airings)),
        airing_ids=tuple(airing.id for airing in airings),
        meets_policy=thresholds.is_reached(file_seconds, file_share, reference_share),
    )


def _is_within(span: Span, bounds: Span) -> bool:
    return span.seconds - bounds.get_overlap(span) <= _MIN_AIRING_OVERLAP_SECONDS


def _clip_reference_span(airing: Airing, bounds: Span) -> Span:
    """Return the interval of the reference that aired within `bounds`."""
    span = get_airing_span(airing)
    speed = airing.reference_span.seconds / span.seconds
    return Span(
        airing.reference_start + speed * max(bounds.start - span.start, 0),
        airing.reference_end - speed * max(span.end - bounds.end, 0),
    )


def _sum_file_seconds(airings: Iterable[Airing], bounds: Span) -> float:
    return sum_seconds(merge_spans(clip_spans(map(get_airing_span, airings), bounds)))


def _compute_share(seconds: float, total_seconds: float) -> float:
    return round(min(seconds / total_seconds, 1.0), 3) if total_seconds else 0.0


def _decode_match(stored: Mapping[str, Any]) -> ReferenceMatch:
    values = MATCH_SCHEMA.decode_fields(stored)
    for name in ("media", "airing_ids"):
        values[name] = tuple(values[name])
    return ReferenceMatch(**values)


MATCH_SCHEMA = RecordSchema(
    ReferenceMatch,
    reference="reference",
    metadata="metadata",
    file_seconds="file_seconds",
    file_share="file_share",
    reference_seconds="reference_seconds",
    reference_share="reference_share",
    media="media",
    airing_ids="airing_ids",
    meets_policy="meets_policy",
)
VERDICT_SCHEMA = RecordSchema(
    Verdict,
    path="path",
    outcome="outcome",
    sha256="sha256",
    seconds="seconds",
    copied="copied",
    airings="airings",
    reason="reason",
    size="size",
    mtime_ns="mtime_ns",
    attempts="attempts",
    source="source",
    finished_at="finished_at",
    matches="matches",
    revision="revision",
)
