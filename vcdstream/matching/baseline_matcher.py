"""The matcher of the published systems, which report voted runs without verification."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from vcdstream.matching import thresholds
from vcdstream.matching.candidates import AiringCandidate, Inspection
from vcdstream.matching.fusion import MEDIAN_VOTES, MethodMatch, fuse_matches
from vcdstream.matching.lifecycle import AiringLifecycle
from vcdstream.matching.tracks import Hypothesis, TimeAlignment, Track
from vcdstream.matching.voting import OffsetVoter
from vcdstream.methods.messages import VersionedNeighbours
from vcdstream.methods.profiles import get_method
from vcdstream.model.records import Airing
from vcdstream.model.references import Reference, ReferenceStore


class VotedTrack(Track):
    """The runs of all methods for one reference at one offset."""

    def __init__(self, reference: Reference) -> None:
        self.reference = reference
        self.matches: list[MethodMatch] = []
        self.is_confirmed, self.is_active = False, True

    def update_score(self, median_votes: Mapping[str, float]) -> None:
        self.fused_score, strongest = fuse_matches(self.matches, median_votes)
        self.score = self.fused_score / (self.fused_score + 1)
        self.span, self.alignment = strongest.span, TimeAlignment(0.0, strongest.offset)
        self.medium = get_method(strongest.method).medium
        self.matched_seconds = self.span.seconds * self.score
        # No screen region was verified, so every track claims the whole frame and overlaps compete.
        self.homography = np.eye(3)

    def accepts_match(self, match: MethodMatch) -> bool:
        offset_error = abs(match.offset - self.alignment.reference_time)
        return (
            match.run.version == self.reference.version
            and offset_error < thresholds.BASELINE_OFFSET_TOLERANCE_SECONDS
            and match.span.get_overlap(self.span) > 0
        )

    def advance_to(self, now: float, final: bool) -> None:
        self.is_active = not final and any(
            now < match.run.last.end + thresholds.VOTE_MAX_GAP_SECONDS for match in self.matches
        )

    def covers_hypothesis(self, hypothesis: Hypothesis) -> bool:
        return False


class _ScoreComparator:
    """A `CandidateComparator` that compares no frames."""

    def advance_comparisons(
        self, candidates: Sequence[AiringCandidate], now: float, final: bool
    ) -> None:
        pass

    def inspect_candidate(self, candidate: AiringCandidate, source_has_video: bool) -> Inspection:
        return Inspection()

    def compare_candidates(self, a: AiringCandidate, b: AiringCandidate) -> int:
        return int(np.sign(a.score - b.score))


class BaselineMatcher:
    """Replaces `Matcher` for unverified profiles. Of overlapping matches, the best is kept."""

    is_frame_filled = False

    def __init__(
        self,
        source: str,
        reference_store: ReferenceStore,
        median_votes: Mapping[str, float] = MEDIAN_VOTES,
    ) -> None:
        self._reference_store, self._median_votes = reference_store, median_votes
        self.lifecycle = AiringLifecycle(source, _ScoreComparator())
        self._voters: dict[str, OffsetVoter] = defaultdict(OffsetVoter)
        self._tracks: list[VotedTrack] = []

    def get_earliest_pending_time(self, now: float) -> float:
        track_starts = (track.span.start for track in self._tracks)
        return min([now, *track_starts, *self.lifecycle.pending_start_times])

    def add_neighbours(
        self, generation: int, neighbours_by_method: Mapping[str, VersionedNeighbours]
    ) -> None:
        tracked_runs = {
            id(match.run): (track, match) for track in self._tracks for match in track.matches
        }
        for name, neighbours in neighbours_by_method.items():
            for run in self._voters[name].add_neighbours(neighbours):
                min_votes = thresholds.BASELINE_MIN_TRACKED_VOTE_RATIO * self._median_votes[name]
                if run.votes < min_votes:
                    continue
                track, match = tracked_runs.get(id(run), (None, MethodMatch(name, run)))
                match.update_peak()
                if track := track or self._assign_match(match):
                    track.update_score(self._median_votes)

    def advance_tracks(self, now: float, final: bool = False) -> None:
        """Do nothing: these tracks change only with votes."""

    def collect_events(self, now: float, final: bool = False) -> list[Airing]:
        for track in sorted(self._tracks, key=lambda track: -track.score):
            track.advance_to(now, final)
            if (
                not track.is_confirmed
                and track.fused_score >= thresholds.BASELINE_MIN_REPORTED_SCORE
                and not self._is_suppressed(track)
            ):
                track.is_confirmed = True
                self.lifecycle.add_track(track)
        events = self.lifecycle.collect_events(now, final)
        self._tracks = [track for track in self._tracks if track.is_active]
        return events

    def _assign_match(self, match: MethodMatch) -> VotedTrack | None:
        track = next((track for track in self._tracks if track.accepts_match(match)), None)
        if not track and (reference := self._reference_store.get_by_version(match.run.version)):
            self._tracks.append(track := VotedTrack(reference))
        if track:
            track.matches.append(match)
        return track

    def _is_suppressed(self, track: VotedTrack) -> bool:
        max_overlap = thresholds.BASELINE_SUPPRESSION_OVERLAP_FRACTION * track.span.seconds
        return any(
            other.score > track.score and other.span.get_overlap(track.span) > max_overlap
            for other in self._tracks
        )
