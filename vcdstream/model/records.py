"""The airing record, as used in JSON Lines, Redis, webhooks and the API."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, Self

from vcdstream.model.metadata import decode_metadata
from vcdstream.model.schema import RecordSchema

Event = Literal["start", "update", "end"]
Extent = Literal["full", "partial", "fragment"]
Medium = Literal["video", "audio"]
MEDIUM_LABELS: dict[Medium, str] = {"video": "picture", "audio": "sound"}
"""The name of each medium in messages."""
Region = tuple[tuple[float, float], ...]
"""Four corners, clockwise from the top left, as fractions of a frame's width and height."""


class Span(NamedTuple):
    """A time interval, in seconds."""

    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def get_overlap(self, other: "Span") -> float:
        """Return the seconds of overlap or, for disjoint spans, the negated gap between them."""
        return min(self.end, other.end) - max(self.start, other.start)


def format_timestamp(moment: datetime) -> str:
    """Format `moment` as ISO 8601 in UTC, with milliseconds."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


@dataclass(frozen=True)
class Transform:
    """The temporal and spatial transformation of a copy relative to its reference."""

    speed: float = 1.0
    mirrored: bool = False
    rotation: int = 0
    """Degrees clockwise."""
    region: Region | None = None
    """The reference's corners on screen, clockwise from its top left, as fractions of the screen's
    width and height. A crop has corners outside 0 to 1. None if only audio matched."""
    pitch: float | None = None
    """Semitones by which the audio is higher than the reference's. None unless audio matched."""


@dataclass(frozen=True)
class Difference:
    """An interval of a reference in which the copy has other content, or none."""

    medium: Medium
    kind: Literal["changed", "missing"]
    reference_start: float
    reference_end: float
    region: Region | None = None
    """The part of the reference's frame that differs. None for audio."""

    @property
    def reference_span(self) -> Span:
        return Span(self.reference_start, self.reference_end)


@dataclass(frozen=True)
class Airing:
    """One copy of a reference in a source, as known at its `start`, an `update` or its `end`."""

    event: Event
    id: str
    source: str
    reference: str
    source_start: float
    source_end: float
    reference_start: float
    reference_end: float
    started_at: datetime | None = None
    ended_at: datetime | None = None
    score: float = 0.0
    coverage: float = 0.0
    extent: Extent = "fragment"
    media: tuple[Medium, ...] = ()
    alternatives: tuple[str, ...] = ()
    """The ids of other references that match equally well."""
    transform: Transform = Transform()
    metadata: dict[str, str] = field(default_factory=dict)
    reference_version: str = ""
    differences: tuple[Difference, ...] | None = None
    """Empty if the copy equals the reference in detail. None if that could not be determined."""
    loudness_lufs: float | None = None
    """The integrated loudness of the source during the airing (ITU-R BS.1770)."""
    audio_offset_seconds: float | None = None
    """How much later the audio aired than the video. None unless both matched."""

    @property
    def source_span(self) -> Span:
        return Span(self.source_start, self.source_end)

    @property
    def reference_span(self) -> Span:
        return Span(self.reference_start, self.reference_end)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable record, which is also the stored format."""
        return AIRING_SCHEMA.encode_fields(
            self,
            started_at=self.started_at and format_timestamp(self.started_at),
            ended_at=self.ended_at and format_timestamp(self.ended_at),
            transform=TRANSFORM_SCHEMA.encode_fields(self.transform),
            metadata=dict(self.metadata),
            differences=self.differences
            and tuple(map(DIFFERENCE_SCHEMA.encode_fields, self.differences)),
        )

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Decode the result of `to_dict`. Raises SchemaError for an unknown key."""
        values = AIRING_SCHEMA.decode_fields(stored)
        for name in ("started_at", "ended_at"):
            values[name] = datetime.fromisoformat(values[name]) if values.get(name) else None
        for name in ("media", "alternatives"):
            values[name] = tuple(values.get(name, ()))
        values["metadata"] = decode_metadata(values.get("metadata", {}))
        transform = _decode_with_region(TRANSFORM_SCHEMA, values.get("transform", {}))
        values["transform"] = Transform(**transform)
        if values.get("differences") is not None:
            values["differences"] = tuple(
                Difference(**_decode_with_region(DIFFERENCE_SCHEMA, difference))
                for difference in values["differences"]
            )
        return cls(**values)

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Self:
        """Extract the airing from an event or API record, ignoring other keys such as `review`."""
        return cls.from_stored({key: record[key] for key in record if key in AIRING_SCHEMA})


def _decode_with_region(schema: RecordSchema, stored: Mapping[str, Any]) -> dict[str, Any]:
    values = schema.decode_fields(stored)
    if values.get("region"):
        values["region"] = tuple(map(tuple, values["region"]))
    return values


DIFFERENCE_SCHEMA = RecordSchema(
    Difference,
    medium="medium",
    kind="kind",
    reference_start="reference_start",
    reference_end="reference_end",
    region="region",
)
TRANSFORM_SCHEMA = RecordSchema(
    Transform,
    speed="speed",
    mirrored="mirrored",
    rotation="rotation",
    region="region",
    pitch="pitch",
)
AIRING_SCHEMA = RecordSchema(
    Airing,
    event="event",
    id="id",
    source="source",
    reference="reference",
    source_start="source_start",
    source_end="source_end",
    reference_start="reference_start",
    reference_end="reference_end",
    started_at="started_at",
    ended_at="ended_at",
    score="score",
    coverage="coverage",
    extent="extent",
    media="media",
    alternatives="alternatives",
    transform="transform",
    metadata="metadata",
    reference_version="reference_version",
    differences="differences",
    loudness_lufs="loudness_lufs",
    audio_offset_seconds="audio_offset_seconds",
)
