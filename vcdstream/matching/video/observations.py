"""The measurements that video decisions are based on. They contain no pixels."""

from typing import NamedTuple

from vcdstream.matching.tracks import TimeAlignment
from vcdstream.util.arrays import Array


class BlockObservation(NamedTuple):
    """Consecutive frames in tracking order. Each array has one value per frame."""

    times: Array
    context_count: int
    """Leading frames that were observed before, and are repeated as the origin of motion."""
    lagged_indices: Array
    """The index of the frame against which each frame's motion was measured."""
    time_alignment: TimeAlignment
    """The local fit by which the reference frames were selected."""
    matching_cell_count: int
    """On-screen cells that are known to show the reference. The next three arrays cover these."""
    weighted_agreement: Array
    """The sum of agreement times the reference's texture weight."""
    reference_texture: Array
    """The sum of the reference's texture weights."""
    textured_cell_counts: Array
    """Cells in which the source has texture."""
    unoccluded_similarity: Array
    eligible: Array
    """False outside the reference, and on a slide that has not passed the still comparison."""
    expected_motion: Array
    """The motion agreement that a true copy would have, from 0 (static) to 1."""
    observed_motion: Array
    frozen: Array
    """Whether the frame repeats the previous one while the reference moves."""


class KeyframeObservation(NamedTuple):
    """A key frame, with motion measured against the last observed frame."""

    similarity: float
    expected_motion: float
    observed_motion: float


class TrackObservation(NamedTuple):
    """The estimates accumulated over all of a track's blocks."""

    time_alignment: TimeAlignment
    visible_share: float
    """The matching share of the texture in the interior cells."""
    matching_cell_count: int
    occluded_cell_count: int
    screen_share: float
    """The share of the screen in the copy's bounding box."""
    awaits_still_match: bool
    """Whether the reference is a slide show of which no slide has matched yet."""


class StillObservation(NamedTuple):
    """A frame compared with a still, over the cells that contain text or edges."""

    edge_cell_count: int
    """Such cells in the still."""
    matching_cell_count: int
    differing_cell_count: int = 0
    """Such cells of either image, outside the overlay regions, that clearly disagree."""
    median_agreement: float = 0.0
    """Over the matching cells. It measures the sharpness of the source."""
    mean_agreement: float = 0.0


class StillFrameObservation(NamedTuple):
    time: float
    matches: bool
