"""Decides the boundaries and the state of a video track from observations. It uses no frames.

Frame similarity determines where a copy starts and ends. Only motion confirms it, because the
same studio on another day has similar frames.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

import numpy as np

from vcdstream.matching import thresholds
from vcdstream.matching.track_state import TrackState
from vcdstream.matching.tracks import TimeAlignment
from vcdstream.matching.video.observations import (
    BlockObservation,
    KeyframeObservation,
    TrackObservation,
)
from vcdstream.media.proxy import PROXY_FRAME_RATE
from vcdstream.model.records import Span
from vcdstream.util.arrays import Array

TimeDirection = Literal[1, -1]
FORWARD: TimeDirection = 1
BACKWARD: TimeDirection = -1
_TIME_EPSILON_SECONDS = 1e-6


class BoundaryState(Enum):
    """MATCHING <-> LOST, and either -> ENDED."""

    MATCHING = auto()
    LOST = auto()
    ENDED = auto()


class MeasurementRequest(Enum):
    """The frames that a track needs measured next."""

    ALL_FRAMES = auto()
    KEYFRAMES = auto()
    NONE = auto()


@dataclass
class TrackStatistics:
    """Sums over both directions of one track."""

    matched_seconds: float = 0.0
    expected_motion_seconds: float = 0.0
    observed_motion_seconds: float = 0.0

    @property
    def score(self) -> float:
        """Observed over expected motion agreement. It does not depend on the library."""
        expected = self.expected_motion_seconds + thresholds.SCORE_PRIOR_MOTION_SECONDS
        return max(self.observed_motion_seconds / expected, 0.0)

    @property
    def margin_seconds(self) -> float:
        """The observed motion in excess of what `MIN_MOTION_SCORE` requires."""
        required = thresholds.MIN_MOTION_SCORE * self.expected_motion_seconds
        return self.observed_motion_seconds - required

    @property
    def is_refuted(self) -> bool:
        return (
            self.expected_motion_seconds > thresholds.MIN_REFUTATION_MOTION_SECONDS
            and self.score < thresholds.MAX_REFUTATION_SCORE
        )


def classify_frames(block: BlockObservation) -> tuple[Array, Array]:
    """Return the masks of the frames that match the reference, and of those that are blank."""
    cell_count = block.matching_cell_count
    agreeing = block.weighted_agreement > thresholds.MIN_FRAME_AGREEMENT * (
        block.reference_texture + thresholds.FRAME_AGREEMENT_PRIOR_WEIGHT
    )
    similar = block.unoccluded_similarity > thresholds.MIN_UNOCCLUDED_SIMILARITY
    blank = block.textured_cell_counts <= thresholds.MAX_BLANK_QUERY_CELL_SHARE * cell_count
    reference_blank = (
        block.reference_texture <= thresholds.MAX_BLANK_REFERENCE_CELL_SHARE * cell_count
    )
    return (agreeing | similar | (blank & reference_blank)) & block.eligible, blank


def is_keyframe_conclusive(keyframe: KeyframeObservation) -> bool:
    """Return whether the copy certainly continued up to the key frame."""
    required_motion = (
        thresholds.MIN_KEYFRAME_MOTION_SCORE * keyframe.expected_motion
        - thresholds.KEYFRAME_MOTION_TOLERANCE
    )
    return bool(
        keyframe.similarity > thresholds.MIN_KEYFRAME_SIMILARITY
        and keyframe.observed_motion >= required_motion
    )


class BoundaryStateMachine:
    """Moves one boundary of a copy away from the anchor frame: the end, or the start."""

    def __init__(
        self,
        direction: TimeDirection,
        anchor_time: float,
        time_alignment: TimeAlignment,
        reference_seconds: float,
        statistics: TrackStatistics,
    ) -> None:
        self.state = BoundaryState.MATCHING
        self.last_frame_time = self.boundary_time = anchor_time
        self.boundary_reference_time = time_alignment.to_reference(anchor_time)
        self._direction, self._time_alignment = direction, time_alignment
        self._reference_limit = reference_seconds if direction == FORWARD else 0.0
        self._statistics = statistics
        self._mismatch_seconds = 0.0
        self.is_at_cut = False
        """Whether the last frame observed is unlike the reference: the copy visibly ends."""

    @property
    def is_matching(self) -> bool:
        return self.state is BoundaryState.MATCHING

    @property
    def has_ended(self) -> bool:
        return self.state is BoundaryState.ENDED

    def can_extend_block(self, block_times: list[float], time: float) -> bool:
        """Return whether the frame at `time` may be measured together with `block_times`."""
        if abs(time - block_times[-1]) > thresholds.MAX_BLOCK_SECONDS:
            return (
                len(block_times) < thresholds.MAX_SPARSE_BLOCK_FRAMES
                and self.is_matching
                and self._statistics.margin_seconds > thresholds.CONFIRMATION_MARGIN_SECONDS
            )
        return abs(time - block_times[0]) <= thresholds.MAX_BLOCK_SECONDS

    def observe_signal_loss(self) -> None:
        """End at an interval without frames that exceeds `MAX_PAUSE_SECONDS`."""
        self.state = BoundaryState.ENDED

    def observe_block(self, block: BlockObservation) -> Array:
        """Apply a block, and return the indices of its new frames that match the reference."""
        self._time_alignment = block.time_alignment
        matches, blank = classify_frames(block)
        expected, observed = _sum_motion_seconds(block, matches)
        if (
            expected > thresholds.MIN_BLOCK_VETO_MOTION_SECONDS
            and observed < thresholds.MAX_BLOCK_VETO_SCORE * expected
        ):
            matches[:] = False
        # A vetoed block counts against a copy only until the copy has the margin to be confirmed.
        statistics = self._statistics
        if matches.any() or statistics.margin_seconds < thresholds.CONFIRMATION_MARGIN_SECONDS:
            statistics.expected_motion_seconds += expected
            statistics.observed_motion_seconds += observed

        first = block.context_count
        for index in range(first, len(block.times)):
            frozen = block.frozen[index]
            self._observe_frame(
                float(block.times[index]), matches[index] and not frozen, blank[index] or frozen
            )
        self.is_at_cut = block.unoccluded_similarity[-1] < thresholds.MIN_UNOCCLUDED_SIMILARITY
        return first + np.flatnonzero(matches[first:])

    def _observe_frame(self, time: float, matches: bool, paused: bool) -> None:
        if self.has_ended:
            return
        interval, self.last_frame_time = abs(time - self.last_frame_time), time
        limit_time = self._time_alignment.to_source(self._reference_limit)
        beyond_limit = (time - limit_time) * self._direction > 0
        if matches and not beyond_limit and interval < thresholds.MAX_FRAME_INTERVAL_SECONDS:
            self._extend_boundary(time, interval)
            self.state = BoundaryState.MATCHING
            return

        tolerance = max(thresholds.BOUNDARY_TOLERANCE_SECONDS, interval if self.is_matching else 0)
        follows_boundary = abs(abs(time - self.boundary_time) - interval) < _TIME_EPSILON_SECONDS
        if beyond_limit and abs(limit_time - self.boundary_time) < tolerance:
            self._set_boundary(limit_time)
        elif self.is_matching and follows_boundary:
            self._interpolate_boundary(interval)
        if not paused:
            self._mismatch_seconds += min(interval, thresholds.MOTION_LAG_SECONDS)
        ended = (
            beyond_limit
            or self._mismatch_seconds > thresholds.MAX_MISMATCH_SECONDS
            or abs(time - self.boundary_time) > thresholds.MAX_PAUSE_SECONDS
        )
        self.state = BoundaryState.ENDED if ended else BoundaryState.LOST

    def _extend_boundary(self, time: float, interval: float) -> None:
        gap, tolerance = abs(time - self.boundary_time), thresholds.BOUNDARY_TOLERANCE_SECONDS
        # In state LOST one frame may match by chance, so a second is required if frames are dense.
        if self.is_matching or gap < tolerance or interval > thresholds.MOTION_LAG_SECONDS:
            self._statistics.matched_seconds += min(gap, max(interval, tolerance))
            self._set_boundary(time)
            self._mismatch_seconds = 0.0

    def _interpolate_boundary(self, interval: float) -> None:
        """Move the boundary midway to the first mismatch, allowing for a frame's display time."""
        interval = min(interval, thresholds.MAX_BOUNDARY_INTERPOLATION_SECONDS)
        shift = self._direction * (interval + self._direction / PROXY_FRAME_RATE) / 2
        self._set_boundary(self.boundary_time + shift)

    def _set_boundary(self, time: float) -> None:
        self.boundary_time = time
        self.boundary_reference_time = self._time_alignment.to_reference(time)


def _sum_motion_seconds(block: BlockObservation, matches: Array) -> tuple[float, float]:
    """Return the expected and the observed motion between matching frames, weighted by time."""
    first = block.context_count
    intervals = np.abs(np.diff(block.times, prepend=block.times[0]))
    counted = matches & matches[block.lagged_indices] & ~block.frozen
    seconds = (counted * intervals.clip(0, thresholds.MAX_FRAME_MOTION_SECONDS))[first:]
    return (
        float(seconds @ block.expected_motion[first:]),
        float(seconds @ block.observed_motion[first:]),
    )


class VideoStateMachine:
    """The state of one track. Pass blocks to `forward` and `backward`, then call `update_state`."""

    def __init__(
        self, anchor_time: float, time_alignment: TimeAlignment, reference_seconds: float
    ) -> None:
        self.state = TrackState.TENTATIVE
        self.statistics = TrackStatistics()
        self.time_alignment = time_alignment
        """The global fit, as of the last `update_state`."""
        self.fills_frame = False
        arguments = anchor_time, time_alignment, reference_seconds, self.statistics
        self.forward = BoundaryStateMachine(FORWARD, *arguments)
        self.backward = BoundaryStateMachine(BACKWARD, *arguments)
        self._anchor_time, self._reference_seconds = anchor_time, reference_seconds

    @property
    def span(self) -> Span:
        return Span(self.backward.boundary_time, self.forward.boundary_time)

    @property
    def reference_span(self) -> Span:
        start, end = map(self._map_boundary, (self.backward, self.forward))
        return Span(max(start, 0.0), min(end, self._reference_seconds))

    @property
    def is_score_degraded(self) -> bool:
        return self.statistics.score < thresholds.MAX_DEGRADED_SCORE

    @property
    def needs_earlier_frames(self) -> bool:
        return not self.backward.has_ended and not self.statistics.is_refuted

    def select_measurement(self, final: bool) -> MeasurementRequest:
        """Return which new frames to measure. `final` means that the source has ended."""
        if not self.state.is_active:
            return MeasurementRequest.NONE
        if (
            self.state is TrackState.CONFIRMED
            and self.statistics.score > thresholds.MIN_KEYFRAME_TRACKING_SCORE
            and not final
        ):
            return MeasurementRequest.KEYFRAMES
        return MeasurementRequest.ALL_FRAMES

    def can_await_keyframe(self, now: float) -> bool:
        """Return whether the next key frame is not overdue, and the copy not due to end."""
        return now < min(
            self.forward.last_frame_time + thresholds.MAX_FRAME_INTERVAL_SECONDS,
            self.time_alignment.to_source(self._reference_seconds),
        )

    def update_state(self, observation: TrackObservation) -> TrackState:
        """Confirm, reject or end the track on the blocks observed so far."""
        if not self.state.is_active:
            return self.state
        self.time_alignment = observation.time_alignment
        confirmed = self.state.is_confirmed or self._can_confirm(observation)
        self.state = TrackState.from_conditions(
            confirmed=confirmed,
            active=not self.forward.has_ended and (confirmed or not self.statistics.is_refuted),
            matching=self.forward.is_matching,
        )
        self.fills_frame = (
            self.state is TrackState.CONFIRMED
            and observation.screen_share > thresholds.MIN_FULL_SCREEN_SHARE
            and observation.occluded_cell_count <= thresholds.MAX_FULL_SCREEN_OCCLUDED_CELLS
        )
        return self.state

    def observe_time(self, now: float, final: bool) -> TrackState:
        """Stop the track if the source has ended or no longer delivers frames."""
        deadline = (
            self.forward.last_frame_time
            + thresholds.MAX_PAUSE_SECONDS
            + thresholds.MAX_MISMATCH_SECONDS
        )
        if final or now >= deadline:
            self.state = TrackState.ENDED if self.state.is_confirmed else TrackState.REJECTED
        return self.state

    def covers_hypothesis(self, time: float, reference_time: float) -> bool:
        """Return whether verifying `reference_time` at source `time` would duplicate this track."""
        start, end = self.span
        extension = thresholds.BOUNDARY_TOLERANCE_SECONDS if self.forward.is_matching else 0.0
        if time < start - thresholds.HYPOTHESIS_START_TOLERANCE_SECONDS or time > end + extension:
            return False
        score = self.statistics.score
        likely_to_confirm = (
            self.state is TrackState.TENTATIVE
            and time < self._anchor_time + thresholds.NEW_TRACK_SECONDS
            and score > thresholds.MIN_MOTION_SCORE
            and self.statistics.expected_motion_seconds > thresholds.MIN_NEW_TRACK_MOTION_SECONDS
        )
        offset = abs(reference_time - self.time_alignment.to_reference(time))
        return (self.state.is_confirmed or likely_to_confirm) and (
            offset < thresholds.MAX_HYPOTHESIS_OFFSET_SECONDS or score > thresholds.CLEAR_COPY_SCORE
        )

    def inherit_confirmation(self) -> None:
        """Confirm a track that replaces a confirmed one, having fitted the same frames better."""
        self.state = TrackState.CONFIRMED

    def _can_confirm(self, observation: TrackObservation) -> bool:
        return (
            self.statistics.margin_seconds >= self._get_required_margin(observation)
            and self.statistics.matched_seconds >= thresholds.MIN_CONFIRMATION_SECONDS
            and observation.visible_share > thresholds.MIN_VISIBLE_SHARE
            and self._is_speed_supported(observation.time_alignment.speed)
            # The moving parts of a slide show may be a template that other references share.
            and not observation.awaits_still_match
        )

    def _is_speed_supported(self, speed: float) -> bool:
        return thresholds.MIN_SPEED_RATIO <= speed <= thresholds.MAX_SPEED_RATIO or (
            thresholds.MIN_VIDEO_SPEED < speed < thresholds.MAX_VIDEO_SPEED
            and self.statistics.matched_seconds * speed
            >= thresholds.MIN_WIDE_SPEED_REFERENCE_SECONDS
        )

    def _get_required_margin(self, observation: TrackObservation) -> float:
        margin, score = thresholds.CONFIRMATION_MARGIN_SECONDS, self.statistics.score
        if (
            abs(observation.time_alignment.speed - 1) >= thresholds.UNIT_SPEED_TOLERANCE
            and score <= thresholds.SPEED_CHANGE_EXEMPT_SCORE
        ):
            margin *= thresholds.SPEED_CHANGE_MARGIN_FACTOR
        if (
            score > thresholds.CLEAR_COPY_SCORE
            and self.statistics.matched_seconds > thresholds.CLEAR_COPY_MIN_SECONDS
            and observation.matching_cell_count >= thresholds.CLEAR_COPY_MIN_CELLS
        ):
            margin *= thresholds.CLEAR_COPY_MARGIN_FACTOR
        return margin

    def _map_boundary(self, boundary: BoundaryStateMachine) -> float:
        """Return a boundary's reference time by the global fit, unless that is far off there."""
        fitted = self.time_alignment.to_reference(boundary.boundary_time)
        local = boundary.boundary_reference_time
        return fitted if abs(fitted - local) < thresholds.MAX_BOUNDARY_FIT_ERROR_SECONDS else local
