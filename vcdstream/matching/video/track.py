"""The track of moving video: passes frames to the measurer, and observations to the decider."""

import math
from collections.abc import Sequence

import numpy as np

from vcdstream.matching import thresholds
from vcdstream.matching.tracks import Hypothesis, TimeAlignment, Track
from vcdstream.matching.video.alignment import SpatiotemporalAlignment, compare_aligned_frame
from vcdstream.matching.video.measurement import FrameMeasurer, TrackEstimates
from vcdstream.matching.video.realignment import (
    ResidualMeasurer,
    RigidAlignment,
    RigidAlignmentSearch,
    TrackedFrame,
    get_reference_times,
)
from vcdstream.matching.video.reference_frames import ReferenceFrames
from vcdstream.matching.video.state_machine import (
    BoundaryStateMachine,
    MeasurementRequest,
    VideoStateMachine,
    is_keyframe_conclusive,
)
from vcdstream.matching.video.stills import FRAME_TIME_EPSILON_SECONDS, StillVerifier
from vcdstream.matching.video.timing_rules import (
    TimingDecision,
    TrackResiduals,
    TrackTiming,
    decide_timing,
    is_same_timing,
    is_speed_change_proven,
)
from vcdstream.media.frame_cache import FrameHistory
from vcdstream.media.samples import LumaFrame
from vcdstream.model.records import Span
from vcdstream.util.arrays import Array

_UNBOUNDED = Span(-math.inf, math.inf)


class VideoTracker:
    """Tracks a copy in one direction of time."""

    def __init__(self, measurer: FrameMeasurer, boundary: BoundaryStateMachine) -> None:
        self.measurer, self.boundary = measurer, boundary

    def track_frames(self, frames: Sequence[LumaFrame]) -> None:
        """Track through `frames`, which are ordered in this tracker's direction, block by block."""
        block: list[LumaFrame] = []
        for frame in frames:
            previous_time = block[-1].time if block else self.boundary.last_frame_time
            if abs(frame.time - previous_time) > thresholds.MAX_PAUSE_SECONDS:
                self._track_block(block)
                self.boundary.observe_signal_loss()
                return
            block_times = [member.time for member in block]
            if block and not self.boundary.can_extend_block(block_times, frame.time):
                self._track_block(block)
                block = []
            if self.boundary.has_ended:
                return
            block.append(frame)
        self._track_block(block)

    def try_advance_to_keyframe(self, keyframe: LumaFrame) -> bool:
        """Skip to `keyframe` if the copy certainly continued up to it, and return whether so."""
        observation = self.measurer.measure_keyframe(keyframe)
        if observation is None or not is_keyframe_conclusive(observation):
            return False
        self.measurer.truncate_context()
        self._track_block([keyframe])
        return True

    def _track_block(self, frames: Sequence[LumaFrame]) -> None:
        if frames:
            block = self.measurer.measure_block(frames)
            matched_indices = self.boundary.observe_block(block.observation)
            self.measurer.update_estimates(block, matched_indices)


class _TrackingRun:
    """Tracks a copy forwards and backwards from one anchor frame."""

    def __init__(
        self,
        reference_frames: ReferenceFrames,
        frame_history: FrameHistory,
        alignment: SpatiotemporalAlignment,
        anchor: LumaFrame,
        now: float,
        still_verifier: StillVerifier | None,
    ) -> None:
        self._frame_history = frame_history
        anchor_cells = compare_aligned_frame(anchor, reference_frames, alignment)
        self.estimates = TrackEstimates(anchor_cells, alignment, still_verifier)
        self.machine = VideoStateMachine(
            anchor.time, alignment.time_alignment, reference_frames.reference.seconds
        )
        self._forward, self._backward = (
            VideoTracker(FrameMeasurer(reference_frames, self.estimates, alignment, anchor), side)
            for side in (self.machine.forward, self.machine.backward)
        )
        self.reached_history_start = False
        self._track_all_frames(now)
        self._track_backward()

    @property
    def homography(self) -> Array:
        return self._forward.measurer.homography

    def track_forward(self, now: float, request: MeasurementRequest) -> None:
        if request is MeasurementRequest.ALL_FRAMES or not self._track_keyframes(now):
            self._track_all_frames(now)

    def update_state(self) -> None:
        self.machine.update_state(self.estimates.measure_track(self.homography))

    def set_unit_speed(self, is_unit_speed: bool) -> None:
        """Fix the reported speed at 1, or fit it again."""
        self.estimates.global_fit.is_unit_speed = is_unit_speed
        self.machine.time_alignment = self.estimates.global_fit.time_alignment

    def _track_keyframes(self, now: float) -> bool:
        """Track on key frames only. Return False if the other frames must be decoded too."""
        start = self.machine.forward.last_frame_time + FRAME_TIME_EPSILON_SECONDS
        keyframes = self._frame_history.get_keyframes(start, now)
        return (
            keyframes is not None
            and all(map(self._forward.try_advance_to_keyframe, keyframes))
            and self.machine.can_await_keyframe(now)
        )

    def _track_all_frames(self, now: float) -> None:
        start = self.machine.forward.last_frame_time + FRAME_TIME_EPSILON_SECONDS
        self._forward.track_frames(self._frame_history.get_frames(start, now))

    def _track_backward(self) -> None:
        boundary, step_seconds = self.machine.backward, thresholds.BLOCK_SECONDS
        while self.machine.needs_earlier_frames:
            end = boundary.last_frame_time
            frames = self._frame_history.get_frames(
                end - step_seconds, end - FRAME_TIME_EPSILON_SECONDS
            )
            if not frames and step_seconds > thresholds.MAX_FRAME_INTERVAL_SECONDS:
                self.reached_history_start = boundary.is_matching
                break
            step_seconds = thresholds.BLOCK_SECONDS if frames else 2 * step_seconds
            self._backward.track_frames(frames[::-1])


class VideoTrack(Track):
    """A copy of moving video. Once confirmed, it is tracked again if another alignment is better.

    Confirmation does not wait for that search, so `start` is not delayed.
    """

    medium = "video"

    def __init__(
        self,
        reference_frames: ReferenceFrames,
        frame_history: FrameHistory,
        alignment: SpatiotemporalAlignment,
        anchor: LumaFrame,
        now: float,
        still_verifier: StillVerifier | None = None,
    ) -> None:
        self.reference, self._reference_frames = reference_frames.reference, reference_frames
        self._frame_history, self._still_verifier = frame_history, still_verifier
        self._run = _TrackingRun(
            reference_frames, frame_history, alignment, anchor, now, still_verifier
        )
        self._audio_alignment: TimeAlignment | None = None
        self._searched_until = -math.inf
        self._attempt_count = 0
        self._bounds = _UNBOUNDED
        self._is_lookalike = False
        self._run.update_state()
        self._copy_results()

    @property
    def reference_span(self) -> Span:
        machine, speed = self._run.machine, self.alignment.speed
        start = machine.reference_span.start + (self.span.start - machine.span.start) * speed
        end = machine.reference_span.end - (machine.span.end - self.span.end) * speed
        return Span(min(start, end), end)

    @property
    def _matching_mask(self) -> Array:
        return self._run.estimates.matching_mask

    def advance_to(self, now: float, final: bool) -> None:
        request = self._run.machine.select_measurement(final)
        if request is MeasurementRequest.NONE:
            return
        self._run.track_forward(now, request)
        self._run.update_state()
        self._run.machine.observe_time(now, final)
        self._copy_results()

    def review_alignment(self, now: float, final: bool, audio: TimeAlignment | None) -> None:
        """Search for a better alignment if that is due. `audio` is that of the copy's audio."""
        previous = self._audio_alignment
        if audio and not (previous and is_same_timing(previous, audio, self.span)):
            self._audio_alignment, self._searched_until = audio, -math.inf
        interval = max(
            thresholds.MIN_REALIGNMENT_INTERVAL_SECONDS,
            thresholds.REALIGNMENT_INTERVAL_SHARE * self.span.seconds,
        )
        if self.span.end > self._searched_until + interval * self.is_active:
            previous_start = self.span.start
            self._search_alignments(now, final)
            if self.span.start < previous_start - interval:  # The earlier frames are new evidence.
                self._search_alignments(now, final)
            self._copy_results()
            self._searched_until = self.span.end

    def try_start_at(self, time: float, now: float, final: bool) -> bool:
        """Realign so that the reference starts at source `time`, if that fits about as well."""
        search = self._create_search()
        alignment = TimeAlignment(time, self.reference.content_span.start, self.alignment.speed)
        rigid = search.measure_alignment(alignment) if search else None
        return bool(
            rigid
            and rigid.gain > thresholds.MIN_TIE_GAIN
            and self._try_track_again(rigid, now, final)
        )

    def compare_residuals(self, other: "VideoTrack") -> tuple[TrackResiduals, TrackResiduals]:
        """Return the residuals of this track and of `other`, measured on the same pixels."""
        cell_mask = self._matching_mask | other._matching_mask
        first, second = (track._run.estimates.sample.frames for track in (self, other))
        if not (first and second and cell_mask.any()):
            return (TrackResiduals(np.empty(0), np.empty(0)),) * 2
        reference_times = get_reference_times([*first, *second])
        measurer = ResidualMeasurer(self._reference_frames, reference_times, cell_mask)
        return _measure_samples(first, measurer), _measure_samples(second, measurer)

    def restrict_span(self, bounds: Span, *, is_lookalike: bool = False) -> None:
        """Limit the track to `bounds`. A finite end ends it. A look-alike is at most a fragment."""
        self._bounds = Span(
            max(self._bounds.start, bounds.start), min(self._bounds.end, bounds.end)
        )
        self._is_lookalike |= is_lookalike
        self._copy_results()

    def covers_hypothesis(self, hypothesis: Hypothesis) -> bool:
        if hypothesis.reference.version != self.reference.version:
            return False
        time = hypothesis.span.start
        return self._run.machine.covers_hypothesis(time, hypothesis.alignment.to_reference(time))

    def _create_search(self) -> RigidAlignmentSearch | None:
        samples = self._run.estimates.sample.frames
        if (
            self._still_verifier
            or self.span.seconds > thresholds.MAX_REALIGNED_TRACK_SECONDS
            or len(samples) < thresholds.MIN_REALIGNMENT_SAMPLES
            or not self._matching_mask.any()
        ):
            return None
        return RigidAlignmentSearch(samples, self._reference_frames, self._matching_mask)

    def _search_alignments(self, now: float, final: bool) -> None:
        """Prefer the audio's alignment, and then speed 1, unless the frames contradict them."""
        audio, run = self._audio_alignment, self._run
        latest_start = self.reference.content_span.start + thresholds.BOUNDARY_TOLERANCE_SECONDS
        starts_at_cut = run.machine.backward.is_at_cut and self.reference_span.start < latest_start
        run.set_unit_speed(False)
        fitted = run.machine.time_alignment
        if audio and is_same_timing(audio, fitted, self.span):
            run.set_unit_speed(audio.speed == 1)
            return
        is_settled = starts_at_cut and fitted.speed == 1 and self._searched_until > -math.inf
        if is_settled or not (search := self._create_search()):
            return
        if not run.machine.backward.is_at_cut:
            search.add_refitted_homographies()
        guided = search.measure_alignment(audio) if audio else None
        best = search.find_alignment()
        best_gain = max(best.gain, 0.0) if best else 0.0
        if (
            guided
            and guided.gain > best_gain + thresholds.MIN_TIE_GAIN
            and not (starts_at_cut and fitted.speed == 1)
            and self._try_track_again(guided, now, final)
        ) or not best:
            return
        may_have_other_speed = fitted.speed != 1 or best.gain <= thresholds.MIN_TIE_GAIN
        other = search.find_speed(fitted.speed) if may_have_other_speed else None
        if other and is_speed_change_proven(other.gain, best.gain):
            if not is_same_timing(other.time_alignment, fitted, self.span):
                self._try_track_again(other, now, final)
            return
        timing = TrackTiming(self.span, fitted, self.reference.seconds, starts_at_cut)
        decision = decide_timing(timing, best.time_alignment, best.gain)
        run.set_unit_speed(decision is TimingDecision.KEEP_AT_UNIT_SPEED)
        if decision is TimingDecision.REALIGN:
            self._try_track_again(best, now, final)

    def _try_track_again(self, rigid: RigidAlignment, now: float, final: bool) -> bool:
        """Replace the run by one from `rigid`, unless that loses video that it should match."""
        if self._attempt_count >= thresholds.MAX_REALIGNMENT_COUNT:
            return False
        self._attempt_count += 1
        time, speed = rigid.anchor.time, rigid.time_alignment.speed
        time_alignment = TimeAlignment(time, rigid.time_alignment.to_reference(time), speed)
        alignment = SpatiotemporalAlignment(rigid.homography, time_alignment, motion_agreement=1.0)
        run = _TrackingRun(
            self._reference_frames, self._frame_history, alignment, rigid.anchor, now, None
        )
        expected_span = Span(
            max(self.span.start, time_alignment.to_source(0.0)),
            min(self.span.end, time_alignment.to_source(self.reference.seconds)),
        )
        lost_seconds = expected_span.seconds - expected_span.get_overlap(run.machine.span)
        if (
            run.machine.statistics.score < thresholds.MIN_MOTION_SCORE
            or lost_seconds > thresholds.BOUNDARY_TOLERANCE_SECONDS
        ):
            return False
        run.machine.inherit_confirmation()
        run.update_state()
        run.set_unit_speed(speed == 1)
        run.machine.observe_time(now, final)
        self._run, self._bounds, self._is_lookalike = run, _UNBOUNDED, False
        self.realignment_count += 1
        self._copy_results()
        return True

    def _copy_results(self) -> None:
        """Set the attributes of `Track` from the state machine."""
        machine = self._run.machine
        self.is_confirmed = machine.state.is_confirmed
        self.is_active = machine.state.is_active and self._bounds.end == math.inf
        start = min(max(machine.span.start, self._bounds.start), machine.span.end)
        self.span = Span(start, max(min(machine.span.end, self._bounds.end), start))
        self.alignment, self.score = machine.time_alignment, machine.statistics.score
        self.matched_seconds = min(machine.statistics.matched_seconds, self.span.seconds)
        self.is_score_degraded = machine.is_score_degraded or self._is_lookalike
        self.fills_frame = machine.fills_frame
        self.homography = self._run.homography
        self.reached_history_start = self._run.reached_history_start


def _measure_samples(samples: Sequence[TrackedFrame], measurer: ResidualMeasurer) -> TrackResiduals:
    times = np.array([sample.frame.time for sample in samples])
    return TrackResiduals(times, measurer.measure_tracked(samples))
