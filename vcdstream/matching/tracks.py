"""The types that verification takes and returns, for video and audio alike."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

from vcdstream.model.records import Medium, Span
from vcdstream.model.references import Reference
from vcdstream.util.arrays import Array


@dataclass(frozen=True)
class TimeAlignment:
    """A linear map from source time to reference time."""

    source_time: float
    reference_time: float
    speed: float = 1.0

    def to_reference(self, time: float) -> float:
        return self.reference_time + (time - self.source_time) * self.speed

    def to_source(self, reference_time: float) -> float:
        return self.source_time + (reference_time - self.reference_time) / self.speed


@dataclass(frozen=True)
class Hypothesis:
    """An unverified claim that `span` of the source is a copy of `reference`."""

    reference: Reference
    span: Span
    alignment: TimeAlignment
    votes: float
    homography: tuple[float, ...] | None = None
    pitch: float | None = None
    is_negative: bool = False


class Track(ABC):
    """A copy that direct comparison with the reference supports so far."""

    medium: Medium
    reference: Reference
    alignment: TimeAlignment
    span: Span
    """The source interval from the first to the last time that matched."""
    score: float
    """Agreement from 0 to 1, independent of the rest of the library."""
    matched_seconds: float
    """The seconds of `span` that matched. Of competing references, the one that aired has most."""
    is_confirmed: bool
    """Whether the evidence has been sufficient for an alert. It never becomes false again."""
    is_active: bool
    """Whether the copy may still continue."""
    homography: Array | None = None
    """From the reference's unit square to the screen's."""
    pitch: float | None = None
    """Semitones by which an audio track is higher than the reference."""
    fills_frame: bool = False
    """Whether the copy currently fills the frame, so that no other copy can be on screen."""
    is_layer_missing: bool = False
    """Whether a layer of the reference is missing, as when only its music bed matches."""
    is_score_degraded: bool = False
    """Whether the score has fallen far below the threshold since confirmation."""
    reached_history_start: bool = False
    """Whether backward tracking stopped because no older media was retained."""
    realignment_count: int = 0
    """How often `alignment` was replaced since confirmation, which outdates comparisons."""

    @abstractmethod
    def advance_to(self, now: float, final: bool) -> None:
        """Track the copy up to `now`, which is the end of the source if `final`."""

    @abstractmethod
    def covers_hypothesis(self, hypothesis: Hypothesis) -> bool:
        """Return whether verifying `hypothesis` would only find this copy again."""

    @property
    def reference_span(self) -> Span:
        start, end = map(self.alignment.to_reference, self.span)
        return Span(max(start, 0.0), min(end, self.reference.seconds))


class Verifier(Protocol):
    """Compares one medium of one source with references."""

    def verify_hypothesis(self, hypothesis: Hypothesis, now: float) -> Track | None:
        """Return a track, extended back to the copy's start, if the media up to `now` match."""
