"""Request and response models of the API, from which the OpenAPI document is generated."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, StringConstraints

from vcdstream.model.records import Airing, Medium, Span, format_timestamp
from vcdstream.model.verdicts import Verdict
from vcdstream.store.entries import FoundBy, Review

T = TypeVar("T")
Timestamp = Annotated[datetime, PlainSerializer(format_timestamp, return_type=str)]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
MetadataKey = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


class ErrorResponse(BaseModel):
    detail: str


class PageResponse(BaseModel, Generic[T]):
    items: list[T]
    cursor: str | None = Field(None, description="Send it back for the next page; null at the end.")


@dataclass(frozen=True, kw_only=True)
class AiringResponse(Airing):
    """An airing, as JSON Lines and webhooks carry it."""

    __pydantic_config__ = ConfigDict(json_schema_serialization_defaults_required=True)

    started_at: Timestamp | None
    ended_at: Timestamp | None


@dataclass(frozen=True, kw_only=True)
class LoggedAiringResponse(AiringResponse):
    logged_at: Timestamp
    found_by: FoundBy
    review: Review | None
    reviewed_by: str | None
    reviewed_at: Timestamp | None
    review_note: str | None
    interrupted: bool


class EvidenceResponse(BaseModel):
    state: Literal["recording", "ready", "none"]
    has_picture: bool
    start: float | None = Field(description="Where the airing starts in the clip, in seconds.")
    end: float | None


@dataclass(frozen=True, kw_only=True)
class AiringDetailResponse(LoggedAiringResponse):
    evidence: EvidenceResponse
    alterations: Annotated[list[str], Field(description="How it departs from its reference.")]
    silenced: Annotated[int, Field(description="How many repeats its rejection has suppressed.")]


class ReviewRequest(BaseModel):
    review: Review
    note: str = Field("", max_length=2000)


class VersionRequest(BaseModel):
    reference: str = Field(description="The airing's `reference`, or one of its `alternatives`.")


class ReviewResponse(BaseModel):
    id: str
    review: Review | None
    silences: bool = Field(description="Whether the same evidence is now kept from alerting.")
    restored: int = Field(description="How many silenced airings have now been logged.")


class ReferenceResponse(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: str
    version: str
    path: str
    sha256: str
    seconds: float
    media: list[Medium]
    methods: list[str]
    added_at: Timestamp
    metadata: dict[str, str]
    excluded: list[tuple[float, float]]
    trimmed: list[tuple[str, float, float]] = Field(
        description="What was trimmed from a master: the reason, start and end in the file."
    )


class ReferencePageResponse(PageResponse[ReferenceResponse]):
    total: int


class ReferenceUpdateRequest(BaseModel):
    """Each field that is given replaces what is stored."""

    model_config = ConfigDict(extra="forbid")

    metadata: dict[MetadataKey, Annotated[str, Field(max_length=2000)]] | None = Field(
        None, max_length=100
    )
    excluded: list[tuple[Seconds, Seconds]] | None = Field(None, max_length=1000)


class AddReferenceResponse(BaseModel):
    reference: ReferenceResponse
    outcome: Literal["added", "replaced", "unchanged", "updated"]
    twins: list[str] = Field(
        description="References that match throughout, but cannot be compared in detail."
    )
    warnings: list[str] = Field(description="Why the file's video or audio could not be used.")


@dataclass(frozen=True, kw_only=True)
class VerdictResponse(Verdict):
    """A verdict, as JSON Lines and webhooks carry it."""

    __pydantic_config__ = ConfigDict(json_schema_serialization_defaults_required=True)

    event: Literal["file"]
    id: str
    finished_at: Timestamp  # type: ignore[assignment]


class CheckResponse(BaseModel):
    verdict: VerdictResponse
    items: list[AiringResponse]
    problem: str | None = Field(description="Why a part of the file was not searched.")


class SourceResponse(BaseModel):
    name: str
    state: str
    url: str = ""
    detail: str = ""
    host: str = ""
    last_frame_at: Timestamp | None = None
    lag: float = 0.0
    conditions: list[str] = []
    has_picture: bool = False


class TimelineInterval(BaseModel):
    started_at: Timestamp
    ended_at: Timestamp
    label: str = Field("", description="A cause, a condition, a concept or a reference.")
    id: str | None = None

    @classmethod
    def from_span(cls, span: Span, label: str = "") -> Self:
        start, end = (datetime.fromtimestamp(moment, UTC) for moment in span)
        return cls(started_at=start, ended_at=end, label=label)


class TimelineResponse(BaseModel):
    since: Timestamp
    until: Timestamp
    searched: list[TimelineInterval]
    gaps: list[TimelineInterval]
    unhealthy: list[TimelineInterval]
    tags: list[TimelineInterval]
    airings: list[TimelineInterval] = Field(description="Newest first, without rejected ones.")
    more: bool = Field(description="Whether older airings of the period are left out.")


class StatusResponse(BaseModel):
    references: int
    timezone: str
    day_start: str
    today: str = Field(description="The date of the present broadcast day.")
    max_upload_bytes: int
    notes: dict[str, dict[str, Any]] = Field(description="What each part of the monitor reports.")
    limited: bool = Field(description="Whether the token is read-only and limited by metadata.")
