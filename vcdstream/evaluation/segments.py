"""The record type of both ground truth and detections."""

from dataclasses import dataclass
from typing import Any, Self

from vcdstream.model.records import Airing, Span


@dataclass(frozen=True, eq=False)
class EvaluationSegment:
    """An interval of a source, and the reference that it is a copy of, if any."""

    source: str
    span: Span
    reference: str = ""
    reference_span: Span | None = None
    """None matches any position in the reference."""
    score: float = 1.0
    transformation: str = ""
    work: str = ""
    """The work on screen. References cut from a work are named `WORK--ANYTHING`."""

    @classmethod
    def from_airing(cls, airing: Airing) -> Self:
        return cls(
            airing.source, airing.source_span, airing.reference, airing.reference_span, airing.score
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under the keys that truth and detection files use."""
        record: dict[str, Any] = {"source": self.source, "reference": self.reference}
        for side, span in (("source", self.span), ("reference", self.reference_span)):
            if span:
                record |= {f"{side}_start": span.start, f"{side}_end": span.end}
        return record | {"score": self.score}
