"""The policy that decides how much of a reference makes a file `matched`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from vcdstream.util.errors import VcdstreamError


class PolicyError(VcdstreamError, ValueError):
    """A threshold of a match policy is out of range."""


@dataclass(frozen=True, kw_only=True)
class MatchThresholds:
    """A match must reach any one of the thresholds above 0. If all are 0, every match counts."""

    min_seconds: float = 0.0
    min_file_share: float = 0.0
    min_reference_share: float = 0.0

    def __post_init__(self) -> None:
        if not self.min_seconds >= 0:
            raise PolicyError(f"invalid min_seconds={self.min_seconds}: expected 0 or more")
        for name in ("min_file_share", "min_reference_share"):
            if not 0 <= (share := getattr(self, name)) <= 1:
                raise PolicyError(f"invalid {name}={share}: expected a fraction from 0 to 1")

    def is_reached(self, seconds: float, file_share: float, reference_share: float) -> bool:
        pairs = (
            (seconds, self.min_seconds),
            (file_share, self.min_file_share),
            (reference_share, self.min_reference_share),
        )
        results = [value >= threshold for value, threshold in pairs if threshold]
        return any(results) or not results


@dataclass(frozen=True, kw_only=True)
class PolicyOverride(MatchThresholds):
    """The thresholds of the references that have the id `reference` and all of `metadata`."""

    reference: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reference is None and not self.metadata:
            raise PolicyError("an override needs a `reference` or `metadata`")


@dataclass(frozen=True, kw_only=True)
class MatchPolicy(MatchThresholds):
    """The default thresholds. The first of `overrides` that applies replaces all three."""

    overrides: tuple[PolicyOverride, ...] = ()

    def get_thresholds(self, reference_id: str, metadata: Mapping[str, str]) -> MatchThresholds:
        for override in self.overrides:
            has_metadata = override.metadata.items() <= metadata.items()
            if has_metadata and override.reference in (None, reference_id):
                return override
        return self

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Decode the result of `dataclasses.asdict`."""
        overrides = tuple(PolicyOverride(**override) for override in values["overrides"])
        return cls(**{**values, "overrides": overrides})
