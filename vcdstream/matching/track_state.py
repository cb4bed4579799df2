"""The states of a track."""

from enum import Enum, auto


class TrackState(Enum):
    """TENTATIVE -> CONFIRMED <-> LOST -> ENDED, or TENTATIVE -> REJECTED."""

    TENTATIVE = auto()
    """Being tracked, with too little evidence for an alert."""
    CONFIRMED = auto()
    """Confirmed, and the latest observation matches."""
    LOST = auto()
    """Confirmed, and the latest observation does not match. The copy may resume."""
    ENDED = auto()
    """Confirmed, and no longer tracked."""
    REJECTED = auto()
    """Never confirmed, and no longer tracked."""

    @classmethod
    def from_conditions(cls, *, confirmed: bool, active: bool, matching: bool) -> "TrackState":
        if not confirmed:
            return cls.TENTATIVE if active else cls.REJECTED
        if not active:
            return cls.ENDED
        return cls.CONFIRMED if matching else cls.LOST

    @property
    def is_confirmed(self) -> bool:
        return self not in (TrackState.TENTATIVE, TrackState.REJECTED)

    @property
    def is_active(self) -> bool:
        return self not in (TrackState.ENDED, TrackState.REJECTED)
