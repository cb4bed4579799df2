"""Schedules matching: votes produce hypotheses, verifiers produce tracks, tracks form airings."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from vcdstream.matching import thresholds
from vcdstream.matching.lifecycle import AiringLifecycle, CandidateComparator
from vcdstream.matching.track_reconciler import reconcile_tracks
from vcdstream.matching.tracks import Hypothesis, Track, Verifier
from vcdstream.matching.voting import OffsetVoter
from vcdstream.methods.messages import VersionedNeighbours
from vcdstream.methods.profiles import get_method
from vcdstream.model.records import Airing, Medium
from vcdstream.model.references import Reference, ReferenceStore

_MAX_CACHED_REFERENCES = 1000


class _QueuedHypothesis(NamedTuple):
    method_name: str
    hypothesis: Hypothesis
    priority: float

    @property
    def backoff_key(self) -> tuple[str, str]:
        return self.method_name, self.hypothesis.reference.version


@dataclass
class _VerificationBackoff:
    """The latest attempt to verify one method's hypotheses about one reference."""

    time: float
    priority: float
    attempt_count: int

    def allows_attempt(self, time: float, priority: float, max_backoff_seconds: float) -> bool:
        exponent = min(self.attempt_count, thresholds.MAX_BACKOFF_EXPONENT)
        delay = thresholds.BACKOFF_BASE_SECONDS * thresholds.BACKOFF_MULTIPLIER**exponent
        return (
            time >= self.time + min(delay, max_backoff_seconds)
            or priority > self.priority + thresholds.BACKOFF_BYPASS_PRIORITY_GAIN
        )


class Matcher:
    """Matches one source.

    Each step calls `advance_tracks`, then `add_neighbours` or `add_hypothesis`, then
    `collect_events`.
    """

    def __init__(
        self,
        source: str,
        reference_store: ReferenceStore,
        verifiers: Mapping[Medium, Verifier],
        version_resolver: CandidateComparator,
    ) -> None:
        self._reference_store, self._verifiers = reference_store, verifiers
        self.lifecycle = AiringLifecycle(source, version_resolver)
        self._voters: dict[str, OffsetVoter] = defaultdict(OffsetVoter)
        self._queue: list[_QueuedHypothesis] = []
        self._backoffs: dict[tuple[str, str], _VerificationBackoff] = {}
        self._tracks: list[Track] = []
        self._submitted_tracks: set[Track] = set()
        """The confirmed tracks that `lifecycle` already has."""
        self._reference_cache: dict[str, Reference | None] = {}
        self._generation: int | None = None

    @property
    def is_frame_filled(self) -> bool:
        """Whether a copy fills the frame, so that expensive methods can be skipped."""
        return any(track.fills_frame and track.is_active for track in self._tracks)

    def get_earliest_pending_time(self, now: float) -> float:
        """Return the start of the earliest copy that is open or undecided, or else `now`."""
        track_starts = [track.span.start for track in self._tracks if track.is_active]
        queued_starts = [queued.hypothesis.span.start for queued in self._queue]
        return min([now, *track_starts, *queued_starts, *self.lifecycle.pending_start_times])

    def add_neighbours(
        self, generation: int, neighbours_by_method: Mapping[str, VersionedNeighbours]
    ) -> None:
        """Vote, and queue a hypothesis for each run that has its method's `min_votes`."""
        if generation != self._generation or len(self._reference_cache) > _MAX_CACHED_REFERENCES:
            self._generation, self._reference_cache = generation, {}
        for method_name, neighbours in neighbours_by_method.items():
            for run in self._voters[method_name].add_neighbours(neighbours):
                if run.votes >= get_method(method_name).min_votes and (
                    reference := self._get_reference(run.version)
                ):
                    self.add_hypothesis(method_name, run.to_hypothesis(reference), run.last.vote)

    def add_hypothesis(self, method_name: str, hypothesis: Hypothesis, priority: float) -> None:
        """Queue `hypothesis` for the verifier of the method's medium. `priority` is from 0 to 1."""
        self._queue.append(_QueuedHypothesis(method_name, hypothesis, priority))

    def advance_tracks(self, now: float, final: bool = False) -> None:
        for track in self._tracks:
            if track.is_active:
                track.advance_to(now, final)

    def collect_events(self, now: float, final: bool = False) -> list[Airing]:
        """Verify the queued hypotheses, and return the events of this step."""
        self._verify_queue(now, final)
        if self._get_newly_confirmed_tracks():
            # A competing track that advances on key frames only must catch up first.
            self.advance_tracks(now, final)
        self._reconcile_tracks(now, final)
        for track in self._get_newly_confirmed_tracks():
            self._submitted_tracks.add(track)
            self.lifecycle.add_track(track)
            self._reset_backoffs(track.reference.version)
        self._expire_before(now - thresholds.MATCHER_RETENTION_SECONDS)
        return self.lifecycle.collect_events(now, final)

    def _get_reference(self, version: str) -> Reference | None:
        if version not in self._reference_cache:
            self._reference_cache[version] = self._reference_store.get_by_version(version)
        return self._reference_cache[version]

    def _get_newly_confirmed_tracks(self) -> list[Track]:
        return [
            track
            for track in self._tracks
            if track.is_confirmed and track not in self._submitted_tracks
        ]

    def _reconcile_tracks(self, now: float, final: bool) -> None:
        """Drop each superseded track. A new winner takes over its airing."""
        confirmed = [track for track in self._tracks if track.is_confirmed]
        winners = reconcile_tracks(confirmed, self.lifecycle.ended_tracks, now, final)
        for loser, winner in winners.items():
            self._tracks.remove(loser)
            loser.is_active = False
            if loser in self._submitted_tracks and self.lifecycle.try_replace_track(loser, winner):
                self._submitted_tracks.add(winner)

    def _reset_backoffs(self, version: str) -> None:
        self._backoffs = {key: value for key, value in self._backoffs.items() if key[1] != version}

    def _expire_before(self, cutoff_time: float) -> None:
        self._tracks = [
            track
            for track in self._tracks
            if track.is_active or (track.is_confirmed and track.span.end > cutoff_time)
        ]
        self._submitted_tracks.intersection_update(self._tracks)
        self._backoffs = {
            key: backoff for key, backoff in self._backoffs.items() if backoff.time > cutoff_time
        }

    def _verify_queue(self, now: float, final: bool) -> None:
        queue, self._queue = self._queue, []
        remaining_count = thresholds.MAX_VERIFICATIONS_PER_STEP
        for queued in sorted(queue, key=self._get_sort_key):
            method_name, hypothesis, priority = queued
            medium = get_method(method_name).medium
            ready_time = sum(hypothesis.span) / 2 + thresholds.VERIFICATION_LOOKAHEAD_SECONDS
            if medium == "video" and not final and now < ready_time:
                self._queue.append(queued)
            elif remaining_count and self._should_verify(queued, medium):
                remaining_count -= 1
                self._backoffs[queued.backoff_key] = _VerificationBackoff(
                    hypothesis.span.start, priority, self._count_attempts(queued) + 1
                )
                if track := self._verifiers[medium].verify_hypothesis(hypothesis, now):
                    if final:
                        track.advance_to(now, final)
                    self._add_track(track)

    def _should_verify(self, queued: _QueuedHypothesis, medium: Medium) -> bool:
        tracks = [track for track in self._tracks if track.medium == medium]
        open_tracks = [track for track in tracks if track.is_active and track.is_confirmed]
        if len(open_tracks) >= thresholds.MAX_CONCURRENT_TRACKS:
            return False
        if any(track.covers_hypothesis(queued.hypothesis) for track in tracks):
            return False
        time, backoff = queued.hypothesis.span.start, self._backoffs.get(queued.backoff_key)
        max_backoff_seconds = (
            thresholds.MAX_BACKOFF_WHILE_TRACKING_SECONDS
            if any(track.span.end >= time for track in open_tracks)
            else thresholds.MAX_BACKOFF_SECONDS
        )
        return not backoff or backoff.allows_attempt(time, queued.priority, max_backoff_seconds)

    def _count_attempts(self, queued: _QueuedHypothesis) -> int:
        backoff = self._backoffs.get(queued.backoff_key)
        return backoff.attempt_count if backoff else 0

    def _get_sort_key(self, queued: _QueuedHypothesis) -> float:
        """Order by descending priority, less a penalty for earlier attempts."""
        return thresholds.ATTEMPT_PRIORITY_PENALTY * self._count_attempts(queued) - queued.priority

    def _add_track(self, new_track: Track) -> None:
        """Add a track. Of one reference's tentative tracks in a medium, only the best is kept."""
        tracks = [*self._tracks, new_track]
        tentative_tracks = [
            track
            for track in tracks
            if track.is_active
            and not track.is_confirmed
            and track.medium == new_track.medium
            and track.reference.version == new_track.reference.version
        ]
        best = max(tentative_tracks, key=lambda track: track.score, default=None)
        self._tracks = [track for track in tracks if track is best or track not in tentative_tracks]
