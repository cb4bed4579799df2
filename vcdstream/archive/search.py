"""Searches an archive. Every block is looked up, and only those around a neighbour are verified."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from vcdstream.archive.blocks import ArchiveBlock
from vcdstream.archive.boundaries import BoundaryEvidence, refine_boundaries
from vcdstream.archive.candidate_filter import CandidateFilter
from vcdstream.archive.candidate_search import BlockNeighbours, CandidateSearch
from vcdstream.archive.comparison import measure_frame_similarity, read_audible_span
from vcdstream.archive.frames import ArchivedFrames
from vcdstream.archive.hypotheses import (
    HypothesisBuilder,
    Proposal,
    propose_logged_airing,
    propose_video_for_audio,
)
from vcdstream.archive.lookback_index import LookbackIndex
from vcdstream.descriptors.audio import ROW_SECONDS
from vcdstream.matching import thresholds
from vcdstream.matching.audio.verifier import AudioVerifier
from vcdstream.matching.matcher import Matcher
from vcdstream.matching.tracks import Verifier
from vcdstream.matching.version_resolver import VersionResolver
from vcdstream.matching.video.verifier import VideoVerifier
from vcdstream.model.records import Airing, Medium, Span
from vcdstream.model.spans import clip_spans, sum_seconds

_STEP_SECONDS = 5.0
_LOOKAHEAD_SECONDS = 3.0
"""Archive that is read ahead of verification, so that a hypothesis has frames on both sides."""
_MAX_BUFFERED_AUDIO_BLOCKS = 6
"""Blocks whose audio is kept while idle, so that a copy can be tracked back through them."""


class ArchiveSearch:
    """Takes the blocks of one recording in order, and returns the airings that end in them.

    `get_logged_airings` returns the known airings in a span. Their references compete with the
    indexed ones; otherwise every new cut of an advert would be found in each airing of the old one.
    """

    def __init__(
        self,
        source: str,
        lookback_index: LookbackIndex,
        get_logged_airings: Callable[[Span], Sequence[Airing]] = lambda _: (),
    ) -> None:
        self._references, self._get_logged_airings = lookback_index.references, get_logged_airings
        self._lookback_index, store = lookback_index, lookback_index.reference_store
        self.frames, self._audio_verifier = ArchivedFrames(), AudioVerifier(store)
        verifiers: dict[Medium, Verifier] = {
            "video": VideoVerifier(store, self.frames, lookback_index.reference_frames),
            "audio": self._audio_verifier,
        }
        resolver = VersionResolver(
            store, self.frames, self._audio_verifier.history, has_detail_frames=False
        )
        self._matcher = Matcher(source, store, verifiers, resolver)
        self._candidate_search = CandidateSearch(lookback_index)
        self._candidate_filter = CandidateFilter()
        self._hypothesis_builder = HypothesisBuilder(store)
        self._last_block: ArchiveBlock | None = None
        self._audio_blocks: deque[ArchiveBlock] = deque(maxlen=_MAX_BUFFERED_AUDIO_BLOCKS)
        self._proposals: list[Proposal] = []
        self._now = -math.inf
        self._ended_airings: list[Airing] = []
        self._ambiguous_spans: list[tuple[str, Span]] = []
        """Reference ids with the spans of their fragments and tied airings."""

    @property
    def earliest_pending_time(self) -> float:
        """The source time up to which everything has been decided."""
        airing_starts = [airing.source_start for airing in self._ended_airings]
        proposal_starts = [proposal.span.start for proposal in self._proposals]
        matcher_time = self._matcher.get_earliest_pending_time(self._now)
        return min([matcher_time, *airing_starts, *proposal_starts])

    @property
    def is_idle(self) -> bool:
        return not self._proposals and self.earliest_pending_time >= self._now

    def search_block(
        self, block: ArchiveBlock, neighbours: BlockNeighbours | None = None
    ) -> list[Airing]:
        """Return the airings decided so far. `neighbours` are looked up unless given."""
        if self._last_block is None:
            self._now = block.span.start
        self.frames.add_block(block)
        self._audio_blocks.append(block)
        self._matcher.lifecycle.source_has_video |= bool(block.jpeg_frames)
        self._add_neighbours(neighbours or self._candidate_search.search_block(block))
        self._last_block = block
        return self._verify_until(block.span.end - _LOOKAHEAD_SECONDS, final=False)

    def flush(self) -> list[Airing]:
        last_block = self._last_block
        airings = self._verify_until(last_block.span.end, final=True) if last_block else []
        self._now, self._proposals = math.inf, []
        return airings

    def pop_inconclusive_spans(self) -> list[tuple[str, Span]]:
        """Return the new (reference id, span) pairs of fragments and of tied airings."""
        ambiguous_spans, self._ambiguous_spans = self._ambiguous_spans, []
        return ambiguous_spans

    def _add_neighbours(self, neighbours: BlockNeighbours) -> None:
        min_priority = thresholds.LOOKBACK_MIN_VIDEO_PRIORITY
        self._proposals += [
            Proposal.from_neighbour("video", version, neighbour, min_priority)
            for version, neighbour in self._candidate_filter.select_candidates(neighbours.video)
        ]
        self._proposals += [Proposal.from_neighbour("audio", *pair) for pair in neighbours.audio]

    def _verify_until(self, time: float, final: bool) -> list[Airing]:
        if self.is_idle:
            self._now = max(self._now, time)
            return []
        while self._audio_blocks:
            block = self._audio_blocks.popleft()
            if len(block.audio_rows):
                start_time = block.first_row * ROW_SECONDS
                self._audio_verifier.add_stored_rows(block.audio_rows, start_time)
        events: list[Airing] = []
        step_count = max(round((time - self._now) / _STEP_SECONDS), 1) * (time > self._now)
        for start, end in pairwise(np.linspace(self._now, time, step_count + 1).tolist()):
            events += self._run_step(Span(start, end), final and end == time)
        for event in events:
            self._candidate_filter.reset_backoff(event.reference_version)
            if event.event == "end":
                self._ended_airings.append(self._refine_airing(event))
        decided_time = math.inf if final else self._matcher.get_earliest_pending_time(self._now)
        return self._release_airings(decided_time)

    def _refine_airing(self, airing: Airing) -> Airing:
        # The archive is too coarse for a comparison in detail.
        airing = replace(airing, differences=None)
        reference = self._references.get(airing.reference_version)
        if not reference:
            return airing
        reference_frames = self._lookback_index.reference_frames[reference]
        evidence = BoundaryEvidence(
            self.frames,
            self._audio_verifier.confirmed_tracks,
            read_audible_span(self._lookback_index.reference_store, reference),
            partial(
                measure_frame_similarity, self.frames, reference_frames, airing.transform.region
            ),
        )
        return refine_boundaries(airing, reference, evidence)

    def _release_airings(self, decided_time: float) -> list[Airing]:
        """Return the airings of indexed references that ended by `decided_time`.

        A reference that led and then lost ends as a fragment inside the winner, and is dropped.
        """
        non_fragment_spans = [
            airing.source_span for airing in self._ended_airings if airing.extent != "fragment"
        ]
        decided = [airing for airing in self._ended_airings if airing.source_end <= decided_time]
        self._ended_airings = [airing for airing in self._ended_airings if airing not in decided]
        airings = [
            airing
            for airing in filter(self._names_indexed_reference, decided)
            if airing.extent != "fragment"
            or sum_seconds(clip_spans(non_fragment_spans, airing.source_span))
            < airing.source_span.seconds / 2
        ]
        for airing in airings:
            if airing.alternatives or airing.extent == "fragment":
                self._ambiguous_spans += [
                    (reference_id, airing.source_span)
                    for reference_id in (airing.reference, *airing.alternatives)
                ]
        return airings

    def _run_step(self, step: Span, final: bool) -> list[Airing]:
        self._now = now = step.end
        cutoff_time = math.inf if final else now
        due = [proposal for proposal in self._proposals if proposal.span.end <= cutoff_time]
        self._proposals = [
            proposal for proposal in self._proposals if proposal.span.end > cutoff_time
        ]
        self._matcher.advance_tracks(now, final)
        if due:
            due += self._derive_proposals(step)
        for method_name, hypothesis, priority in self._hypothesis_builder.build_hypotheses(due):
            self._matcher.add_hypothesis(method_name, hypothesis, priority)
        return self._matcher.collect_events(now, final)

    def _derive_proposals(self, step: Span) -> Iterator[Proposal]:
        """Yield the proposals that follow from confirmed audio and from the log."""
        for track in self._audio_verifier.confirmed_tracks:
            yield from propose_video_for_audio(track, step, self.frames)
        for airing in self._get_logged_airings(step):
            if airing.reference_version not in self._references:
                yield from propose_logged_airing(airing, step, self.frames)

    def _names_indexed_reference(self, airing: Airing) -> bool:
        reference_ids = {airing.reference, *airing.alternatives}
        return any(reference.id in reference_ids for reference in self._references.values())
