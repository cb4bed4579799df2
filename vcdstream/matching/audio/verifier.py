"""Verifies hypotheses by comparing a source's recent audio with the reference's."""

from collections import deque
from functools import lru_cache
from itertools import takewhile
from weakref import WeakValueDictionary

import numpy as np

from vcdstream.descriptors.audio import (
    AUDIO_ROW_DTYPE,
    FRAME_SECONDS,
    LEVEL_COLUMN,
    PITCH_FACTORS,
    PLAYBACK_VARIANTS,
    ROW_SECONDS,
    AudioFrameBuffer,
    Playback,
    apply_speed_prior,
    unpack_audio_rows,
)
from vcdstream.descriptors.audio_detail import MAX_AUDIO_DETAIL_SECONDS
from vcdstream.matching import thresholds
from vcdstream.matching.audio import state_machine
from vcdstream.matching.audio.alignment import AudioAlignment
from vcdstream.matching.audio.compensation import (
    CompensatedFrames,
    find_compensated_seeds,
    get_compensation,
    is_same_playback,
)
from vcdstream.matching.audio.seeds import AudioSeed, find_audio_seeds
from vcdstream.matching.audio.state_machine import OverlapAction
from vcdstream.matching.track_state import TrackState
from vcdstream.matching.tracks import Hypothesis, Track
from vcdstream.media.audio_history import AudioHistory
from vcdstream.media.samples import AudioChunk
from vcdstream.model.records import Span
from vcdstream.model.references import Reference, ReferenceStore
from vcdstream.util.arrays import Array, Rows

_SAMPLE_RETENTION_SECONDS = 30.0
_FRAME_RETENTION_SECONDS = 120.0
_MAX_CACHED_REFERENCES = 32
_CONTIGUITY_TOLERANCE_SECONDS = 1e-6


class AudioVerifier:
    """Holds one source's recent audio, and creates the tracks that are compared with it."""

    def __init__(self, reference_store: ReferenceStore) -> None:
        self._reference_store = reference_store
        self.history = AudioHistory(MAX_AUDIO_DETAIL_SECONDS)
        """The samples for a detailed comparison. It is empty in look-back."""
        self._pending_chunks: deque[AudioChunk] = deque()
        self._frames = AudioFrameBuffer(_FRAME_RETENTION_SECONDS)
        self._compensated_frames = WeakValueDictionary[Playback, CompensatedFrames]()
        """Each lives as long as an alignment that uses it."""
        self.confirmed_tracks: list[AudioTrack] = []
        """Recent tracks, in order of confirmation."""
        self._get_reference_rows = lru_cache(_MAX_CACHED_REFERENCES)(self._load_reference_rows)

    def add_chunk(self, chunk: AudioChunk) -> None:
        """Buffer `chunk`. It is analysed only when a comparison needs it."""
        self.history.add_chunk(chunk)
        self._pending_chunks.append(chunk)
        while self._pending_chunks[0].end < chunk.time - _SAMPLE_RETENTION_SECONDS:
            self._pending_chunks.popleft()

    def add_stored_rows(self, rows: Rows, start_time: float) -> None:
        """Add archived descriptor rows instead of samples. The first is at `start_time`."""
        words = np.zeros((len(PITCH_FACTORS), 2 * len(rows), 4), np.uint32)
        words[0] = unpack_audio_rows(rows).repeat(2, axis=0)
        self._frames.append_frames(round(start_time / FRAME_SECONDS), words)

    def get_query_frames(
        self, final: bool = False, compensation: Playback | None = None
    ) -> AudioFrameBuffer:
        """Analyse the buffered chunks, and return all retained frames."""
        if compensation:
            frames = self._compensated_frames.get(compensation)
            if frames is None:
                start = self.history.end_time - _SAMPLE_RETENTION_SECONDS
                frames = CompensatedFrames(compensation, start, _FRAME_RETENTION_SECONDS)
                self._compensated_frames[compensation] = frames
            frames.read_history(self.history, self.history.end_time, final)
            return frames
        pending = self._pending_chunks
        while pending:
            run = [pending.popleft()]
            while pending and abs(pending[0].time - run[-1].end) < _CONTIGUITY_TOLERANCE_SECONDS:
                run.append(pending.popleft())
            samples = np.concatenate([chunk.samples for chunk in run])
            self._frames.add_chunk(AudioChunk(run[0].time, samples))
        if final:
            self._frames.flush()
        return self._frames

    def verify_hypothesis(self, hypothesis: Hypothesis, now: float) -> Track | None:
        """Return a track extended back to the copy's start. One reference's never overlap."""
        reference = hypothesis.reference
        self.confirmed_tracks = [
            track
            for track in self.confirmed_tracks
            if track.span.end > now - _FRAME_RETENTION_SECONDS
        ]
        earlier_tracks = [
            track for track in self.confirmed_tracks if track.reference.version == reference.version
        ]
        for track in earlier_tracks:
            track.advance_to(now, False)
        rows = self._get_reference_rows(reference.version)
        probe_end = min(hypothesis.span.end + thresholds.AUDIO_OFFSET_TOLERANCE_SECONDS, now)
        probe = Span(probe_end - thresholds.AUDIO_SEED_PROBE_SECONDS, probe_end)
        if hypothesis.pitch is not None:
            probe = Span(min(probe.start, hypothesis.span.start), probe_end)
        seed = self._find_best_seed(rows, hypothesis, probe)
        if seed is None or any(
            track.try_change_playback(seed, now) or track.can_reacquire(seed)
            for track in reversed(earlier_tracks)
        ):
            return None
        min_start_time = 0.0
        if earlier_tracks:
            frames = self.get_query_frames(compensation=seed.compensation)
            challenger = AudioAlignment(
                rows, reference.seconds, frames, seed, now - _SAMPLE_RETENTION_SECONDS
            )
            challenger.extend_to(_get_last_frame_time(frames), False)
            latest_track = max(earlier_tracks, key=lambda track: track.span.end)
            latest_track.resolve_overlap(challenger)
            min_start_time = latest_track.span.end
            probe = Span(max(probe.start, min_start_time), probe_end)
            seed = self._find_best_seed(rows, hypothesis, probe)
            if seed is None:
                return None
        track = AudioTrack(self, reference, rows, seed, min_start_time)
        track.advance_to(now, False)
        return track

    def _find_best_seed(
        self, reference_rows: Array, hypothesis: Hypothesis, probe: Span
    ) -> AudioSeed | None:
        """Return the best seed near `hypothesis`, at its playback or at a standard one."""
        alignment, compensation = hypothesis.alignment, get_compensation(hypothesis)
        expected = alignment.to_reference(probe.start)
        tolerance = thresholds.AUDIO_OFFSET_TOLERANCE_SECONDS
        search_range = Span(expected - tolerance, expected + tolerance)
        frames = self.get_query_frames()
        own_variants = [(0, alignment.speed)] if hypothesis.pitch is None else []
        seeds = [
            seed
            for pitch, speed in dict.fromkeys([*PLAYBACK_VARIANTS, *own_variants])
            for seed in find_audio_seeds(reference_rows, frames, probe, search_range, pitch, speed)
        ]
        if compensation:
            seeds += find_compensated_seeds(
                reference_rows, self.history, probe, search_range, compensation
            )
        return max(
            seeds, key=lambda seed: apply_speed_prior(seed.evidence, seed.speed), default=None
        )

    def _load_reference_rows(self, version: str) -> Array:
        [blob] = self._reference_store.get_blobs([version], "sound")
        return unpack_audio_rows(np.frombuffer(blob or b"", AUDIO_ROW_DTYPE))


class AudioTrack(Track):
    """A copy that is tracked by its audio. It passes measurements to `state_machine`.

    Repetitive music matches at several positions, so the track can switch to a better alignment.
    """

    medium = "audio"

    def __init__(
        self,
        verifier: AudioVerifier,
        reference: Reference,
        reference_rows: Array,
        seed: AudioSeed,
        min_start_time: float,
    ) -> None:
        self.reference, self.history = reference, verifier.history
        self._verifier, self._reference_rows = verifier, reference_rows
        self._min_start_time = min_start_time
        frames = verifier.get_query_frames(compensation=seed.compensation)
        self._audio_alignment = self._create_alignment(frames, seed)
        self._seconds_at_last_search = 0.0
        self._set_state(TrackState.TENTATIVE)

    def advance_to(self, now: float, final: bool) -> None:
        if not self.is_active:
            return
        frames = self._verifier.get_query_frames(final, self._audio_alignment.compensation)
        time = max(_get_last_frame_time(frames), now - thresholds.AUDIO_MAX_LAG_SECONDS)
        observation = self._audio_alignment.extend_to(time, final)
        if state_machine.should_search_repeats(observation, self._seconds_at_last_search):
            self._search_repeats(frames, time, final)
            observation = self._audio_alignment.observation
        self._copy_measurements()
        next_state = state_machine.get_next_state(self.state, observation, self._is_duplicate())
        if next_state.is_confirmed and not self.is_confirmed:
            self._verifier.confirmed_tracks.append(self)
        self._set_state(next_state)

    def covers_hypothesis(self, hypothesis: Hypothesis) -> bool:
        span = hypothesis.span
        if hypothesis.reference.version != self.reference.version:
            return False
        if self.span.get_overlap(span) <= span.seconds - thresholds.AUDIO_OFFSET_TOLERANCE_SECONDS:
            return False
        compensation = get_compensation(hypothesis)
        if compensation and not is_same_playback(compensation, self._audio_alignment.playback):
            return False
        expected = self.alignment.to_reference(span.start)
        offset_error = expected - hypothesis.alignment.to_reference(span.start)
        [evidence] = np.diff(self._audio_alignment.accumulate_evidence(np.array(span)))
        return state_machine.is_hypothesis_redundant(offset_error, float(evidence), span.seconds)

    def get_row_scores(self) -> tuple[Array, Array, Array]:
        """Return the agreement, reliable bits and level in dB of each reference row."""
        return *self._audio_alignment.get_row_scores(), self._reference_rows[:, LEVEL_COLUMN]

    def can_reacquire(self, seed: AudioSeed) -> bool:
        """Return whether this track would resume at `seed` by itself after a loss."""
        max_slip = thresholds.AUDIO_MAX_SLIP_ROWS * ROW_SECONDS
        alignment = self._audio_alignment
        return (
            self.is_active and not alignment.is_lost and alignment.measure_distance(seed) < max_slip
        )

    def try_change_playback(self, seed: AudioSeed, now: float) -> bool:
        """Move this confirmed track to the pitch and speed of `seed`, if it matches better there.

        Parts of a copy also match at a nearby playback. A track that was lost there is resumed.
        """
        current = self._audio_alignment
        if seed.compensation == current.compensation or (
            not self.is_active and now > self.span.end + thresholds.MAX_GAP_SECONDS
        ):
            return False
        frames = self._verifier.get_query_frames(compensation=seed.compensation)
        challenger = self._create_alignment(frames, seed)
        observation = challenger.extend_to(_get_last_frame_time(frames), False)
        if not state_machine.is_better_playback(observation, current.observation):
            return False
        self._audio_alignment, self._seconds_at_last_search = challenger, 0.0
        self._set_state(TrackState.CONFIRMED)
        self.advance_to(now, False)
        return True

    def resolve_overlap(self, challenger: AudioAlignment) -> None:
        """End this confirmed track where `challenger`, in the same reference, matches better."""
        overlap_start = max(challenger.observation.span.start, self.span.start)
        times = np.arange(overlap_start, self.span.end, ROW_SECONDS)
        if len(times) <= 1:
            return
        action, end_time = state_machine.resolve_overlap(
            self.span,
            times,
            self._audio_alignment.accumulate_evidence(times),
            challenger.accumulate_evidence(times),
        )
        if action is OverlapAction.TRUNCATE:
            self._audio_alignment.truncate_at(end_time)
            self._copy_measurements()
            self._set_state(TrackState.ENDED)
        elif action is OverlapAction.SEARCH_REPEATS:
            self._seconds_at_last_search = 0.0

    def _set_state(self, state: TrackState) -> None:
        self.state, self.is_confirmed, self.is_active = state, state.is_confirmed, state.is_active

    def _copy_measurements(self) -> None:
        observation = self._audio_alignment.observation
        self.span, self.score = observation.span, observation.score
        self.matched_seconds = observation.matched_seconds
        self.alignment = self._audio_alignment.time_alignment
        self.pitch = self._audio_alignment.playback.pitch
        self.is_layer_missing = self._audio_alignment.is_layer_missing

    def _create_alignment(self, frames: AudioFrameBuffer, seed: AudioSeed) -> AudioAlignment:
        return AudioAlignment(
            self._reference_rows, self.reference.seconds, frames, seed, self._min_start_time
        )

    def _is_duplicate(self) -> bool:
        """Return whether a track confirmed earlier has this copy, at another repeat."""
        earlier_tracks = takewhile(lambda track: track is not self, self._verifier.confirmed_tracks)
        return any(
            track.reference.version == self.reference.version
            and track.span.get_overlap(self.span) > thresholds.AUDIO_OFFSET_TOLERANCE_SECONDS
            for track in earlier_tracks
        )

    def _search_repeats(self, frames: AudioFrameBuffer, time: float, final: bool) -> None:
        """Measure each other position that matches the copy's last seconds, and keep the best."""
        original = self._audio_alignment
        span = original.observation.span
        self._seconds_at_last_search = span.seconds
        if span.start < frames.start_index * FRAME_SECONDS:
            return
        seeds = find_audio_seeds(
            self._reference_rows,
            frames,
            Span(max(span.end - thresholds.AUDIO_SEED_PROBE_SECONDS, span.start), span.end),
            Span(-thresholds.AUDIO_OFFSET_TOLERANCE_SECONDS, self.reference.seconds),
            original.pitch_index,
            original.speed,
            thresholds.AUDIO_MAX_REPEAT_SEEDS,
        )
        min_distance = thresholds.AUDIO_MIN_REPEAT_DISTANCE_ROWS * ROW_SECONDS
        for seed in seeds:
            min_evidence = thresholds.AUDIO_MIN_REPEAT_EVIDENCE_RATIO * seeds[0].evidence
            if original.measure_distance(seed) > min_distance and seed.evidence > min_evidence:
                challenger = self._create_alignment(frames, seed)
                if state_machine.is_better_alignment(
                    challenger.extend_to(time, final), self._audio_alignment.observation
                ):
                    self._audio_alignment = challenger


def _get_last_frame_time(frames: AudioFrameBuffer) -> float:
    return (frames.stop_index - 1) * FRAME_SECONDS
