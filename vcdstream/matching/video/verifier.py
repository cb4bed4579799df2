"""Verifies video hypotheses, cheapest check first."""

from functools import partial

import numpy as np

from vcdstream.matching import thresholds
from vcdstream.matching.tracks import Hypothesis, TimeAlignment, Track
from vcdstream.matching.video.alignment import (
    SpatiotemporalAlignment,
    align_frame,
    align_window,
    try_realign_window,
)
from vcdstream.matching.video.grids import is_valid_homography
from vcdstream.matching.video.reference_frames import ReferenceFrameCache, ReferenceFrames
from vcdstream.matching.video.stills import StillVerifier
from vcdstream.matching.video.track import VideoTrack
from vcdstream.media.frame_cache import FrameHistory
from vcdstream.media.samples import LumaFrame
from vcdstream.model.references import ReferenceStore


class VideoVerifier:
    def __init__(
        self,
        reference_store: ReferenceStore,
        frame_history: FrameHistory,
        reference_frame_cache: ReferenceFrameCache | None = None,
        *,
        is_wide_range: bool = False,
    ) -> None:
        self._wide_speeds = thresholds.WIDE_CANDIDATE_SPEEDS if is_wide_range else ()
        self._reference_store, self._frame_history = reference_store, frame_history
        self._reference_frame_cache = reference_frame_cache or ReferenceFrameCache(reference_store)

    def verify_hypothesis(self, hypothesis: Hypothesis, now: float) -> Track | None:
        history = self._frame_history
        sample = history.get_nearest_sampled_frame(sum(hypothesis.span) / 2)
        homography = np.reshape(hypothesis.homography or np.eye(3), (3, 3))
        if sample is None or not is_valid_homography(homography):
            return None
        reference_frames = self._reference_frame_cache[hypothesis.reference]
        if hypothesis.is_negative:
            reference_frames = reference_frames.to_negative()
        alignment = align_frame(sample, reference_frames, homography, hypothesis.alignment)
        if alignment is None:
            return None
        still_verifier = StillVerifier(
            self._reference_store, hypothesis.reference, hypothesis.is_negative
        )
        still_index = still_verifier.find_still_index(alignment.time_alignment.reference_time)
        if still_index is None:
            slide_verifier = still_verifier if hypothesis.reference.is_slide_show else None
            return self._create_track(sample, reference_frames, alignment, now, slide_verifier)
        if track := still_verifier.create_track(still_index, sample, alignment.homography, history):
            track.advance_to(now, False)
        return track

    def _create_track(
        self,
        sample: LumaFrame,
        reference_frames: ReferenceFrames,
        frame_alignment: SpatiotemporalAlignment,
        now: float,
        still_verifier: StillVerifier | None,
    ) -> VideoTrack | None:
        window = self._get_window(sample.time)
        if not window:
            return None
        align = partial(align_window, sample, window, reference_frames, frame_alignment)
        start_track = partial(
            self._start_track, sample, window, reference_frames, now, still_verifier
        )
        alignment = align(self._wide_speeds)
        track = start_track(alignment)
        if alignment.time_alignment.speed not in self._wide_speeds or (
            track and track.score > thresholds.CLEAR_COPY_SCORE
        ):
            return track
        # In a damaged copy, noise can select a wide speed over the true one.
        tracks = filter(None, (start_track(align(())), track))
        return max(tracks, key=lambda track: (track.is_confirmed, track.score), default=None)

    def _start_track(
        self,
        sample: LumaFrame,
        window: list[LumaFrame],
        reference_frames: ReferenceFrames,
        now: float,
        still_verifier: StillVerifier | None,
        alignment: SpatiotemporalAlignment,
    ) -> VideoTrack | None:
        # The sampled frame may lie just outside the copy, so anchor on the nearest frame inside it.
        start = -thresholds.REFERENCE_START_TOLERANCE_SECONDS
        end = reference_frames.reference.seconds
        inside = [
            frame
            for frame in window
            if start < alignment.time_alignment.to_reference(frame.time) < end
        ]
        anchor = min(inside, key=lambda frame: abs(frame.time - sample.time), default=None)
        if anchor is None:
            return None
        history = self._frame_history
        track = VideoTrack(reference_frames, history, alignment, anchor, now, still_verifier)
        if realigned := _try_align_to_reference_start(track, window, reference_frames, alignment):
            return VideoTrack(reference_frames, history, realigned, anchor, now, still_verifier)
        return track

    def _get_window(self, time: float) -> list[LumaFrame]:
        """Return at least two frames around `time`, or none."""
        for radius in (
            thresholds.ALIGNMENT_WINDOW_SECONDS,
            thresholds.SPARSE_ALIGNMENT_WINDOW_SECONDS,
        ):
            frames = self._frame_history.get_frames(time - radius, time + radius)
            if len(frames) >= 2:
                return frames
        return []


def _try_align_to_reference_start(
    track: Track,
    window: list[LumaFrame],
    reference_frames: ReferenceFrames,
    alignment: SpatiotemporalAlignment,
) -> SpatiotemporalAlignment | None:
    """Return an alignment in which the copy starts at the reference's start, if that fits as well.

    A looping reference fits at each repetition, and most copies start at the reference's start.
    """
    start = track.reference.content_span.start
    if (
        track.score < thresholds.MIN_MOTION_SCORE
        or track.reached_history_start
        or track.reference_span.start < start + thresholds.MIN_LOOP_OFFSET_SECONDS
    ):
        return None
    earliest_time = track.span.start + thresholds.LOOP_START_MARGIN_SECONDS
    frames = [frame for frame in window if frame.time > earliest_time]
    if len(frames) < 2:
        return None
    from_start = TimeAlignment(track.span.start, start, alignment.time_alignment.speed)
    return try_realign_window(frames, reference_frames, alignment, from_start)
