"""What is measured of one frame's detail. Masks have one element per window of the reference."""

from dataclasses import dataclass
from enum import Enum, auto

from vcdstream.util.arrays import Array

WINDOW_GRID_SIZE = 120, 68
"""Columns and rows of the overlapping windows."""
SIGNATURE_SCALE = 2
SIGNATURE_SIZE = SIGNATURE_SCALE * WINDOW_GRID_SIZE[0], SIGNATURE_SCALE * WINDOW_GRID_SIZE[1]


class FrameOutcome(Enum):
    COMPARED = auto()
    """The frame shows the reference, sharply enough for a change to be seen."""
    ILLEGIBLE = auto()
    """The frame is too small, blurred or damaged."""
    FEATURELESS = auto()
    """The reference has no detail here, or none that lasts from one frame to the next."""
    OTHER_PICTURE = auto()
    BLANK = auto()
    """The frame is blank where the reference is not."""


@dataclass(frozen=True, eq=False)
class DetailObservation:
    outcome: FrameOutcome
    changed: Array
    """The reference has edges, and the frame has others or none."""
    added: Array
    """The frame has edges that are much stronger than the reference's."""
    error: Array
    """One minus the correlation; 0 where neither has edges, and NaN off the screen."""
    query_energy: Array
    reference_energy: Array
    query_signature: Array
    """The band-passed frame at `SIGNATURE_SIZE`, for recognising a region at another time."""
    reference_signature: Array
