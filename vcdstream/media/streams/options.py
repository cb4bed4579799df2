"""A stream's URL and HTTP headers, the selection of its tracks, and how its dates are read."""

from dataclasses import dataclass, field
from typing import Literal

ClockChoice = Literal["auto", "stream", "machine"]


@dataclass(frozen=True)
class StreamOptions:
    url: str = field(repr=False)
    programme: str | None = None
    variant: int | None = None
    """The minimum frame height of an HLS or DASH variant."""
    track: str | None = None
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    timezone: str | None = None
    """The zone of the stream's dates, if they are local times."""
    clock: ClockChoice = "auto"
