"""Suppresses the events of airings that repeat an airing that a user has rejected."""

from collections import deque
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from redis import RedisError

from vcdstream.media.frame_cache import FrameHistory
from vcdstream.media.proxy import ProxyReader
from vcdstream.media.samples import AUDIO_SAMPLE_RATE, AudioChunk
from vcdstream.model.records import Airing, Difference
from vcdstream.model.references import ReferenceStore
from vcdstream.pipeline import Pipeline, StepResult
from vcdstream.store import Store
from vcdstream.store.feedback import FeedbackStore, Rejection
from vcdstream_daemon.evidence.clips import ClipMetadata
from vcdstream_daemon.evidence.signatures import (
    AUDIO_SAMPLE_SECONDS,
    TIME_TOLERANCE_SECONDS,
    SignatureSample,
    can_identify_repeats,
    decode_signature,
    differs_from_reference,
)

_AUDIO_HISTORY_SECONDS = 20
_COMPARISON_DELAY_SECONDS = 1
"""How long after a sample ends it is compared, so that its frames and audio have been decoded."""
_BOUNDARY_TOLERANCE_SECONDS = 2 * TIME_TOLERANCE_SECONDS
"""How far a repeat may extend beyond the rejected airing's interval of the reference."""


@dataclass
class _RejectionMatch:
    """The comparison of one airing with the signature of one rejection."""

    rejection: Rejection
    pending_samples: deque[SignatureSample]
    matched_samples: list[SignatureSample] = field(default_factory=list)

    def covers_airing(self, airing: Airing) -> bool:
        """Return whether `airing` matches no more of the reference than the rejected one did."""
        rejected = self.rejection.airing
        return (
            airing.reference_version == rejected.reference_version
            and set(airing.media) <= set(rejected.media)
            and airing.reference_start >= rejected.reference_start - _BOUNDARY_TOLERANCE_SECONDS
            and airing.reference_end <= rejected.reference_end + _BOUNDARY_TOLERANCE_SECONDS
        )

    def is_conclusive(self, airing: Airing) -> bool:
        """Return whether the ended `airing`, which matched the samples, is no real airing."""
        rejected = self.rejection.airing
        if not self.matched_samples:
            return False
        if airing.extent == rejected.extent == "fragment":
            return True
        if airing.differences and rejected.differences:
            return all(
                any(_is_same_difference(difference, other) for other in rejected.differences)
                for difference in airing.differences
            )
        return any(sample.is_distinctive for sample in self.matched_samples)


def _is_same_difference(a: Difference, b: Difference) -> bool:
    is_same_kind = (a.medium, a.kind) == (b.medium, b.kind)
    return (
        is_same_kind
        and a.reference_span.get_overlap(b.reference_span) > -_BOUNDARY_TOLERANCE_SECONDS
    )


def is_repeat_of_rejection(
    airing: Airing, rejection: Rejection, history: FrameHistory, reference_store: ReferenceStore
) -> bool:
    """Return whether an ended airing repeats `rejection`, given frames that are seconds apart.

    Such frames fall between the signature's samples, so each is compared with the two around it.
    """
    match = _RejectionMatch(rejection, deque())
    if not match.covers_airing(airing):
        return False
    if "video" not in rejection.airing.media:
        return airing.extent == rejection.airing.extent == "fragment"
    alignment = ClipMetadata.from_airing(airing, 0).alignment
    reference = reference_store.get_by_version(airing.reference_version)
    proxy_reader = ProxyReader(reference_store)
    for sample, next_sample in pairwise(decode_signature(rejection.signature)):
        start, end = alignment.to_source(sample.time), alignment.to_source(next_sample.time)
        if start < airing.source_start:
            continue
        end = min(end, airing.source_end - TIME_TOLERANCE_SECONDS)
        for frame in history.get_frames(start, end):
            if sample.matches_intermediate_frame(frame.luma, next_sample):
                reference_time = alignment.to_reference(frame.time)
                is_distinctive = sample.is_distinctive and differs_from_reference(
                    frame.luma, reference_time, airing, reference, proxy_reader
                )
                match.matched_samples.append(replace(sample, is_distinctive=is_distinctive))
            else:
                return False
    return match.is_conclusive(airing)


class RejectionFilter:
    """Filters the events of one pipeline before they are logged.

    An airing's events are withheld while it may repeat a rejection. They are released if the
    comparison is inconclusive, or if Redis is unavailable.
    """

    def __init__(self, store: Store, pipeline: Pipeline) -> None:
        self._feedback, self._pipeline = FeedbackStore(store), pipeline
        self._withheld: dict[str, tuple[Airing, list[_RejectionMatch]]] = {}
        self._audio_chunks: deque[AudioChunk] = deque()

    def filter_events(self, result: StepResult, airings: list[Airing]) -> list[Airing]:
        """Return the events to store. Call it for every step, even one without events."""
        chunks = self._audio_chunks
        chunks.extend(result.audio_chunks)
        while chunks and chunks[0].end < result.time - _AUDIO_HISTORY_SECONDS:
            chunks.popleft()
        released = []
        for airing in airings:
            if airing.id in self._withheld:
                self._withheld[airing.id] = airing, self._withheld[airing.id][1]
            elif airing.event == "start" and (matches := self._create_matches(airing)):
                self._withheld[airing.id] = airing, matches
            else:
                released.append(airing)
        for airing, matches in list(self._withheld.values()):
            matches[:] = [match for match in matches if self._advance_match(match, airing, result)]
            if matches and airing.event != "end":
                continue
            del self._withheld[airing.id]
            if not any(self._try_suppress(airing, match.rejection) for match in matches):
                released.append(replace(airing, event="start"))
                released += [airing] if airing.event == "end" else []
        return released

    def _create_matches(self, airing: Airing) -> list[_RejectionMatch]:
        try:
            rejections = self._feedback.list_rejections(airing.reference)
        except RedisError:
            return []
        return [
            _RejectionMatch(rejection, deque(samples))
            for rejection in rejections
            if can_identify_repeats(
                rejection.airing, samples := decode_signature(rejection.signature)
            )
        ]

    def _try_suppress(self, airing: Airing, rejection: Rejection) -> bool:
        try:
            return self._feedback.suppress_airing(airing, rejection)
        except RedisError:
            return False

    def _advance_match(self, match: _RejectionMatch, airing: Airing, result: StepResult) -> bool:
        """Compare the samples that are due, and return whether `airing` may still be a repeat."""
        if not match.covers_airing(airing):
            return False
        has_ended = airing.event == "end"
        cutoff = (
            airing.source_end - TIME_TOLERANCE_SECONDS
            if has_ended
            else result.time - _COMPARISON_DELAY_SECONDS - AUDIO_SAMPLE_SECONDS
        )
        alignment = ClipMetadata.from_airing(airing, 0).alignment
        pending = match.pending_samples
        while pending and (time := alignment.to_source(pending[0].time)) < cutoff:
            sample = pending.popleft()
            if time < airing.source_start:
                continue
            if self._matches_source(sample, time, match.rejection):
                match.matched_samples.append(sample)
            else:
                return False
        # Differences, and whether it is a fragment, are known only at the end.
        return not has_ended or match.is_conclusive(airing)

    def _matches_source(self, sample: SignatureSample, time: float, rejection: Rejection) -> bool:
        tolerance = TIME_TOLERANCE_SECONDS
        if "video" in rejection.airing.media:
            frames = self._pipeline.frame_cache.get_frames(time - tolerance, time + tolerance)
            return sample.matches_any_frame(frame.luma for frame in frames)
        sample_count = round((AUDIO_SAMPLE_SECONDS + 2 * tolerance) * AUDIO_SAMPLE_RATE)
        audio = np.zeros(sample_count, np.float32)
        for chunk in self._audio_chunks:
            offset = round((chunk.time - time + tolerance) * AUDIO_SAMPLE_RATE)
            samples = chunk.samples[max(0, -offset) : max(0, len(audio) - offset)]
            audio[max(0, offset) :][: len(samples)] = samples
        return sample.matches_audio(audio)
