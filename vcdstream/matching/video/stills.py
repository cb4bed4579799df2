"""Verifies and tracks a still. It has no motion, so all of its fine detail must agree."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vcdstream.matching import thresholds
from vcdstream.matching.tracks import Hypothesis, TimeAlignment, Track
from vcdstream.matching.video import grids
from vcdstream.matching.video.observations import StillFrameObservation
from vcdstream.matching.video.still_measurement import measure_still
from vcdstream.matching.video.still_state_machine import (
    StillResult,
    StillStateMachine,
    classify_still,
)
from vcdstream.media.frame_cache import FrameHistory
from vcdstream.media.samples import LumaFrame, SampledFrame
from vcdstream.model.records import Span
from vcdstream.model.references import Reference, ReferenceStore
from vcdstream.util.arrays import Array

FRAME_TIME_EPSILON_SECONDS = 1e-3
"""Excludes an already observed frame from a range of `FrameHistory`, whose ends are inclusive."""


class StillMatch(NamedTuple):
    score: float
    homography: Array
    grid_shape: tuple[int, int]


class StillVerifier:
    """Compares a source's frames with the stored stills of one reference."""

    def __init__(
        self, reference_store: ReferenceStore, reference: Reference, is_negative: bool = False
    ) -> None:
        self._reference_store, self._reference = reference_store, reference
        self._is_negative = is_negative
        self.verified_indices: set[int] = set()

    def find_still_index(self, reference_time: float) -> int | None:
        for index, (start, end) in enumerate(self._reference.stills):
            if start - thresholds.STILL_START_TOLERANCE_SECONDS <= reference_time <= end:
                return index
        return None

    def create_track(
        self, index: int, frame: SampledFrame, homography: Array, frame_history: FrameHistory
    ) -> "StillTrack | None":
        """Return a track of still `index`, merged with neighbours that differ only in lighting."""
        stills = self._reference.stills

        def can_merge(neighbour: int, later: int) -> bool:
            """`later` is the second of the two adjacent stills that the merge would join."""
            return (
                0 < later < len(stills)
                and stills[later].start < stills[later - 1].end + thresholds.MAX_STILL_GAP_SECONDS
                and abs(neighbour - index) <= thresholds.MAX_MERGED_STILLS
                and self._match_still(neighbour, frame.detail_luma, homography) is not None
            )

        match = self._match_still(index, frame.detail_luma, homography)
        if match is None:
            return None
        first = last = index
        while can_merge(first - 1, first):
            first -= 1
        while can_merge(last + 1, last + 1):
            last += 1
        still = Span(stills[first].start, stills[last].end)
        return StillTrack(self._reference, still, frame_history, frame, match)

    def get_eligible_mask(
        self, frames: Sequence[LumaFrame], reference_times: Array, homography: Array
    ) -> Array:
        """Return the mask of the frames that lie between stills, or on a still that has matched."""
        indices = [self.find_still_index(time) for time in reference_times.tolist()]
        for index in {index for index in indices if index is not None} - self.verified_indices:
            images = [frame.luma for frame, i in zip(frames, indices, strict=True) if i == index]
            if self._match_still(index, images[len(images) // 2], homography):
                self.verified_indices.add(index)
        return np.array([index is None or index in self.verified_indices for index in indices])

    def _match_still(self, index: int, luma: Array, homography: Array) -> StillMatch | None:
        """Compare at the finest conclusive size. Return None unless `luma` shows still `index`."""
        [jpeg] = self._reference_store.get_blobs([self._reference.version], f"still/{index}")
        image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE) if jpeg else None
        if image is None:
            return None
        if self._is_negative:
            image = cv2.bitwise_not(image)
        shapes = thresholds.STILL_COARSE_SHAPE, thresholds.STILL_FINE_SHAPE
        pyramid = {shape: grids.warp_and_bandpass([image], np.eye(3), shape) for shape in shapes}
        for still_grids in pyramid.values():
            homography, _ = grids.refine_homography(
                luma, still_grids[0], homography, thresholds.STILL_REFINEMENT_ITERATIONS
            )
        for shape in reversed(shapes):
            observation = measure_still(luma, pyramid[shape], homography)
            result = classify_still(observation)
            if result is StillResult.MATCH:
                return StillMatch(observation.mean_agreement, homography, shape)
            if result is StillResult.MISMATCH:
                break
        return None


class StillTrack(Track):
    """Continues while the source's frames match the anchor frame, which matched the still."""

    medium = "video"

    def __init__(
        self,
        reference: Reference,
        still: Span,
        frame_history: FrameHistory,
        anchor: LumaFrame,
        match: StillMatch,
    ) -> None:
        self.reference, self.still, self.score = reference, still, match.score
        self.homography = self._homography = match.homography
        self._frame_history, self._anchor_luma = frame_history, anchor.luma
        self._anchor_grids = grids.warp_and_bandpass(
            [anchor.luma], match.homography, match.grid_shape
        )
        self._machine = StillStateMachine(still, anchor.time)
        self._track_backward()
        self.alignment = TimeAlignment(self._machine.span.start, still.start)
        self._copy_results()

    @property
    def reference_span(self) -> Span:
        return self._machine.reference_span

    def advance_to(self, now: float, final: bool) -> None:
        if self._machine.state.is_active:
            start = self._machine.last_frame_time + FRAME_TIME_EPSILON_SECONDS
            self._machine.observe_later_frames(self._measure_frames(start, now), now, final)
            self._copy_results()

    def covers_hypothesis(self, hypothesis: Hypothesis) -> bool:
        return (
            hypothesis.reference.version == self.reference.version
            and self.span.start <= hypothesis.span.start <= self.span.end
        )

    def _track_backward(self) -> None:
        while self._machine.needs_earlier_frames:
            end = self._machine.first_frame_time
            observations = self._measure_frames(
                end - thresholds.STILL_BACKWARD_STEP_SECONDS, end - FRAME_TIME_EPSILON_SECONDS
            )
            if not observations:
                break
            self._machine.observe_earlier_frames(observations)

    def _measure_frames(self, start: float, end: float) -> list[StillFrameObservation]:
        return [
            StillFrameObservation(frame.time, self._matches_anchor(frame.luma))
            for frame in self._frame_history.get_frames(start, end)
        ]

    def _matches_anchor(self, luma: Array) -> bool:
        if luma.shape == self._anchor_luma.shape:
            difference = cv2.norm(luma, self._anchor_luma, cv2.NORM_INF)
            if difference < thresholds.MAX_UNCHANGED_PIXEL_DIFFERENCE:
                return True
        observation = measure_still(luma, self._anchor_grids, self._homography)
        return classify_still(observation) is StillResult.MATCH

    def _copy_results(self) -> None:
        """Set the attributes of `Track` from the state machine."""
        machine = self._machine
        self.is_confirmed, self.is_active = machine.state.is_confirmed, machine.state.is_active
        self.span, self.matched_seconds = machine.span, machine.matched_seconds
