"""Emits one `start`, any `update`s and one `end` for each airing, for the reference that aired."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from vcdstream.matching import thresholds
from vcdstream.matching.candidates import AiringCandidate, Inspection, get_max_gap_seconds
from vcdstream.matching.lifecycle_states import AiringState, get_transition, is_update_due
from vcdstream.matching.tracks import Track
from vcdstream.matching.version_resolver import are_competing
from vcdstream.model.extent import END_TOLERANCE_SECONDS, classify_extent, is_end_card
from vcdstream.model.records import Airing, Difference, Event, Extent, Span
from vcdstream.model.spans import clip_spans, merge_spans, sum_seconds


class CandidateComparator(Protocol):
    """Chooses between competing candidates, as `VersionResolver` does."""

    def compare_candidates(self, a: AiringCandidate, b: AiringCandidate) -> int:
        """Return a positive number if `a` aired, a negative one if `b` did, and 0 for a tie."""

    def advance_comparisons(
        self, candidates: Sequence[AiringCandidate], now: float, final: bool
    ) -> None:
        """Compare the media that `candidates` have gained, and forget all other candidates."""

    def inspect_candidate(self, candidate: AiringCandidate, source_has_video: bool) -> Inspection:
        """Return the findings on a finished candidate."""


@dataclass(eq=False)
class _CandidateGroup:
    """A winner, and the candidates that lost to it."""

    winner: AiringCandidate
    losers: list[AiringCandidate] = field(default_factory=list)

    @property
    def members(self) -> list[AiringCandidate]:
        return [self.winner, *self.losers]


class AiringLifecycle:
    """Groups confirmed tracks into candidates, and moves each through `AiringState`."""

    def __init__(self, source: str, version_resolver: CandidateComparator) -> None:
        self._source, self._version_resolver = source, version_resolver
        self._states: dict[AiringCandidate, AiringState] = {}
        self._last_events: dict[AiringCandidate, Airing] = {}
        """The latest emitted event of each OPEN candidate."""
        self._earlier_candidates: set[AiringCandidate] = set()
        """The candidates that were unfinished at the previous step."""
        self.source_has_video = False
        """If true, an airing of only a video reference's audio is a fragment."""

    @property
    def pending_start_times(self) -> list[float]:
        return [candidate.span.start for candidate in self._list_unfinished()]

    @property
    def ended_tracks(self) -> set[Track]:
        """The tracks of the retained airings whose `end` has been emitted."""
        candidates = self._list_candidates(AiringState.ENDED)
        return {track for candidate in candidates for track in candidate.tracks}

    def try_replace_track(self, old: Track, new: Track) -> bool:
        """Put `new` in the place of `old`, unless `new` belongs to another candidate."""
        owners = {track: candidate for candidate in self._states for track in candidate.tracks}
        candidate = owners.get(old)
        if (
            not candidate
            or candidate not in self._list_unfinished()
            or owners.get(new, candidate) is not candidate
        ):
            return False
        candidate.tracks = [track for track in candidate.tracks if track not in (old, new)] + [new]
        return True

    def add_track(self, track: Track) -> None:
        """Add a newly confirmed track. It may join several candidates into one."""
        continued = [
            candidate for candidate in self._list_unfinished() if self._can_join(candidate, track)
        ]
        if not continued:
            self._states[AiringCandidate(track)] = AiringState.PENDING
            return
        target = next(filter(self._is_open, continued), continued[0])
        target.tracks.append(track)
        for candidate in continued:
            if candidate is not target and not self._is_open(candidate):
                target.tracks += candidate.tracks
                del self._states[candidate]

    def collect_events(self, now: float, final: bool) -> list[Airing]:
        """Apply one transition to each group, and return the events in order of source time."""
        cutoff_time = now - thresholds.ENDED_AIRING_RETENTION_SECONDS
        self._states = {
            candidate: state
            for candidate, state in self._states.items()
            if state is not AiringState.DISCARDED
            and (state is not AiringState.ENDED or candidate.span.end > cutoff_time)
        }
        # A new candidate is compared from the next step on, so that its `start` is not delayed.
        unfinished = self._list_unfinished()
        self._version_resolver.advance_comparisons(
            [
                c
                for c in unfinished
                if final or c in self._earlier_candidates or _is_finished(c, now)
            ],
            now,
            final,
        )
        self._earlier_candidates = set(unfinished)
        events = []
        for group in self._group_candidates():
            events += self._advance_group(group, now, final)
        return sorted(events, key=lambda airing: airing.source_start)

    def _list_candidates(self, *states: AiringState) -> list[AiringCandidate]:
        return [candidate for candidate, state in self._states.items() if state in states]

    def _list_unfinished(self) -> list[AiringCandidate]:
        return self._list_candidates(AiringState.PENDING, AiringState.OPEN)

    def _is_open(self, candidate: AiringCandidate) -> bool:
        return self._states[candidate] is AiringState.OPEN

    def _can_join(self, candidate: AiringCandidate, track: Track) -> bool:
        """Return whether `track` continues `candidate`, with no other part of it in between."""
        gap = Span(
            min(candidate.span.end, track.span.end), max(candidate.span.start, track.span.start)
        )
        return candidate.is_continued_by(track) and not any(
            other.reference.version == track.reference.version
            and other is not candidate
            and other.span.get_overlap(gap) > thresholds.MAX_INTERVENING_SECONDS
            for other in self._list_unfinished()
        )

    def _group_candidates(self) -> list[_CandidateGroup]:
        groups: list[_CandidateGroup] = []
        # Open candidates go first, so that a tie does not change the reported reference.
        for candidate in [
            *self._list_candidates(AiringState.OPEN),
            *self._list_candidates(AiringState.PENDING),
        ]:
            competing = [group for group in groups if are_competing(group.winner, candidate)]
            unbeaten = [
                group
                for group in competing
                if self._version_resolver.compare_candidates(group.winner, candidate) >= 0
            ]
            if unbeaten:
                unbeaten[0].losers.append(candidate)
            else:
                groups = [group for group in groups if group not in competing]
                losers = [member for group in competing for member in group.members]
                groups.append(_CandidateGroup(candidate, losers))
        return _merge_audio_groups(groups)

    def _advance_group(self, group: _CandidateGroup, now: float, final: bool) -> list[Airing]:
        is_finished = final or all(_is_finished(member, now) for member in group.members)
        if is_finished:
            group = self._break_tie(group)
        winner, events = group.winner, self._demote_losers(group)
        state, event_types = get_transition(
            self._states[winner],
            is_finished=is_finished,
            is_reportable=not winner.is_excluded and not self._is_duplicate(winner),
        )
        for event_type in event_types:
            last_event = self._last_events.get(winner)
            airing_id = last_event.id if last_event else secrets.token_hex(8)
            event = self._build_event(event_type, airing_id, group)
            if event_type != "update" or is_update_due(event, self._last_events[winner]):
                self._last_events[winner] = event
                events.append(event)
        self._states[winner] = state
        if is_finished:
            self._last_events.pop(winner, None)
            self._states |= dict.fromkeys(group.losers, AiringState.DISCARDED)
        return events

    def _demote_losers(self, group: _CandidateGroup) -> list[Airing]:
        """Pass an open loser's airing to the winner, or end it as a fragment if that has one."""
        winner, events = group.winner, []
        for loser in group.losers:
            winner.inherit_start(loser)
            if not self._is_open(loser):
                continue
            self._states[loser], last_event = AiringState.PENDING, self._last_events.pop(loser)
            if self._is_open(winner):
                loser_group = _CandidateGroup(loser)
                events.append(self._build_event("end", last_event.id, loser_group, "fragment"))
            else:
                self._states[winner], self._last_events[winner] = AiringState.OPEN, last_event
        return events

    def _find_ties(self, group: _CandidateGroup) -> list[AiringCandidate]:
        return [
            loser
            for loser in group.losers
            if self._version_resolver.compare_candidates(group.winner, loser) == 0
        ]

    def _break_tie(self, group: _CandidateGroup) -> _CandidateGroup:
        """Return the group with the best-matching of the tied candidates as its winner."""
        best = max(
            [group.winner, *self._find_ties(group)],
            key=lambda tied: tied.score * tied.get_matched_seconds(tied.primary_tracks[0].medium),
        )
        return _CandidateGroup(best, [member for member in group.members if member is not best])

    def _is_duplicate(self, candidate: AiringCandidate) -> bool:
        """Return whether `candidate` lies mostly within a competing airing that has ended."""
        min_overlap = thresholds.DUPLICATE_MIN_OVERLAP_FRACTION * candidate.span.seconds
        return any(
            ended.span.get_overlap(candidate.span) > min_overlap and are_competing(ended, candidate)
            for ended in self._list_candidates(AiringState.ENDED)
        )

    def _build_event(
        self, event: Event, airing_id: str, group: _CandidateGroup, extent: Extent | None = None
    ) -> Airing:
        winner = group.winner
        reference, span, reference_span = winner.reference, winner.span, winner.reference_span
        tied_ids = {candidate.reference.id for candidate in self._find_ties(group)}
        alternatives = tuple(sorted(tied_ids - {reference.id}))
        inspection = Inspection()
        if event == "end":
            inspection = self._version_resolver.inspect_candidate(winner, self.source_has_video)
        return Airing(
            event=event,
            id=airing_id,
            source=self._source,
            reference=reference.id,
            source_start=round(max(span.start, 0.0), 3),
            source_end=round(span.end, 3),
            reference_start=round(reference_span.start, 3),
            reference_end=round(reference_span.end, 3),
            score=round(min(winner.score, 1.0), 3),
            coverage=round(winner.coverage, 3),
            extent=extent or self._get_extent(winner, bool(alternatives), inspection),
            media=winner.media,
            alternatives=alternatives,
            transform=winner.transform,
            metadata=dict(reference.metadata),
            reference_version=reference.version,
            differences=inspection.differences,
            audio_offset_seconds=inspection.audio_offset_seconds,
        )

    def _get_extent(
        self, winner: AiringCandidate, has_alternatives: bool, inspection: Inspection
    ) -> Extent:
        is_video_missing = (
            self.source_has_video
            and "video" in winner.reference.media
            and "video" not in winner.media
        )
        is_degraded = all(
            track.is_layer_missing or track.is_score_degraded for track in winner.primary_tracks
        )
        is_ambiguous = has_alternatives or is_end_card(winner.reference_span, winner.content_span)
        is_ambiguous |= _is_other_clip(winner, inspection.differences or ())
        return classify_extent(
            is_complete=winner.has_full_coverage,
            is_unreliable=is_video_missing or is_degraded or inspection.is_shared_material,
            is_ambiguous=is_ambiguous,
        )


def _is_other_clip(candidate: AiringCandidate, differences: Sequence[Difference]) -> bool:
    """Return whether other audio runs under one shot or a changed picture: shared footage."""
    matched = candidate.reference_span
    is_one_shot = matched.seconds < min(
        thresholds.MAX_SHARED_SHOT_SECONDS, candidate.content_span.seconds / 2
    )
    changes = [difference for difference in differences if difference.kind == "changed"]
    audio_spans = merge_spans(
        change.reference_span for change in changes if change.medium == "audio"
    )
    min_seconds = thresholds.MAX_PARTIAL_CHANGED_SHARE * matched.seconds
    has_video_change = any(change.medium == "video" for change in changes)
    has_other_audio = sum_seconds(clip_spans(audio_spans, matched)) > min_seconds
    return has_other_audio and (is_one_shot or has_video_change)


def _merge_audio_groups(groups: list[_CandidateGroup]) -> list[_CandidateGroup]:
    """Merge each audio-only group into the first video group with a video loser that competes.

    This applies even if the video winner's own audio has not been matched yet.
    """
    video_groups = [group for group in groups if group.winner.get_tracks("video")]
    for audio_group in [group for group in groups if group not in video_groups]:
        for video_group in video_groups:
            video_losers = (loser for loser in video_group.losers if loser.get_tracks("video"))
            if any(are_competing(loser, audio_group.winner) for loser in video_losers):
                video_group.losers += audio_group.members
                groups.remove(audio_group)
                break
    return groups


def _is_finished(candidate: AiringCandidate, now: float) -> bool:
    """Return whether it is too late for the copy to resume, or for a better one to be found."""
    may_resume = candidate.reference_span.end < candidate.content_span.end - END_TOLERANCE_SECONDS
    max_gap_seconds = get_max_gap_seconds(candidate.reference, candidate.reference_span.end)
    delay = thresholds.END_DELAY_SECONDS + may_resume * max_gap_seconds
    return not candidate.is_active and now > candidate.span.end + delay
