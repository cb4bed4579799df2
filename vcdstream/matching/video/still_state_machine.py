"""Decides whether a still matches, and for how long it is on screen. It uses no frames."""

from collections.abc import Sequence
from enum import Enum, auto

from vcdstream.matching import thresholds
from vcdstream.matching.track_state import TrackState
from vcdstream.matching.video.observations import StillFrameObservation, StillObservation
from vcdstream.model.records import Span


class StillResult(Enum):
    MATCH = auto()
    MISMATCH = auto()
    """One image has text or an edge that the other lacks."""
    INCONCLUSIVE = auto()
    """Too few cells match, or the source is too blurred at this size. A coarser size may decide."""


def classify_still(observation: StillObservation) -> StillResult:
    required_count = max(
        thresholds.MIN_STILL_MATCHING_SHARE * observation.edge_cell_count,
        thresholds.MIN_STILL_MATCHING_CELLS,
    )
    if observation.matching_cell_count < required_count:
        return StillResult.INCONCLUSIVE
    if observation.differing_cell_count <= thresholds.MAX_STILL_DIFFERING_CELLS:
        return StillResult.MATCH
    is_sharp = observation.median_agreement > thresholds.MIN_STILL_SHARP_AGREEMENT
    return StillResult.MISMATCH if is_sharp else StillResult.INCONCLUSIVE


class StillStateMachine:
    """The state of a still's track.

    A still does not identify a reference time, so its first time on screen is taken as its start.
    """

    def __init__(self, still: Span, anchor_time: float) -> None:
        self.state = TrackState.TENTATIVE
        self.span = Span(anchor_time, anchor_time)
        self.first_frame_time = self.last_frame_time = anchor_time
        """The range of the frames observed so far."""
        self._still = still
        self._last_frame_matches = True

    @property
    def matched_seconds(self) -> float:
        return min(self.span.seconds, self._still.seconds)

    @property
    def reference_span(self) -> Span:
        still = self._still
        if self.span.seconds < still.seconds - thresholds.STILL_DURATION_TOLERANCE_SECONDS:
            return Span(still.start, min(still.start + self.span.seconds, still.end))
        return still

    @property
    def needs_earlier_frames(self) -> bool:
        return self.span.start - self.first_frame_time < thresholds.MAX_STILL_GAP_SECONDS

    def observe_earlier_frames(self, frames: Sequence[StillFrameObservation]) -> None:
        """Apply at least one frame, in ascending order, from before `first_frame_time`."""
        self.first_frame_time = frames[0].time
        start = min((frame.time for frame in frames if frame.matches), default=self.span.start)
        self.span = Span(start, self.span.end)

    def observe_later_frames(
        self, frames: Sequence[StillFrameObservation], now: float, final: bool
    ) -> TrackState:
        """Apply the frames from after `last_frame_time` up to `now`, which may be none."""
        if not self.state.is_active:
            return self.state
        for frame in frames:
            self.last_frame_time, self._last_frame_matches = frame
            if frame.matches:
                self.span = Span(self.span.start, frame.time + thresholds.STILL_FRAME_SECONDS)
        observed_until = max(self.last_frame_time, now - thresholds.STILL_FRAME_DELAY_SECONDS)
        self.state = TrackState.from_conditions(
            confirmed=self.span.seconds >= thresholds.MIN_STILL_SECONDS,
            active=not final and observed_until - self.span.end < thresholds.MAX_STILL_GAP_SECONDS,
            matching=self._last_frame_matches,
        )
        return self.state
