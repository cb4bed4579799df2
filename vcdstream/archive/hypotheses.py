"""Builds the hypotheses that look-back asks the matcher to verify."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple, Self

from vcdstream.archive.comparison import compute_region_homography
from vcdstream.archive.frames import ArchivedFrames
from vcdstream.archive.lookback_index import has_moving_video
from vcdstream.matching import thresholds
from vcdstream.matching.tracks import Hypothesis, TimeAlignment, Track
from vcdstream.matching.voting import OffsetVoter
from vcdstream.methods.base import Neighbour
from vcdstream.methods.profiles import get_method
from vcdstream.model.records import Airing, Medium, Span
from vcdstream.model.references import Reference, ReferenceStore

_METHOD_NAMES: dict[Medium, str] = {"video": "chunks", "audio": "sound"}
"""The method under which the matcher schedules each medium's hypotheses."""
_MAX_CACHED_REFERENCES = 1000


class Proposal(NamedTuple):
    """A position in a reference that `span` of the archive may be a copy of."""

    medium: Medium
    version: str
    span: Span
    reference_time: float
    """The reference time of `span.start`."""
    priority: float
    """From 0 to 1. Higher priorities are verified first."""
    speed: float = 1.0
    homography: tuple[float, ...] | None = None

    @classmethod
    def from_neighbour(
        cls, medium: Medium, version: str, neighbour: Neighbour, min_priority: float = 0.0
    ) -> Self:
        span, priority = Span(neighbour.start, neighbour.end), max(neighbour.vote, min_priority)
        speed, homography = neighbour.speed, neighbour.homography
        return cls(medium, version, span, neighbour.reference_time, priority, speed, homography)


class HypothesisBuilder:
    """Groups proposals by offset, so that each alignment is verified once per step.

    One video proposal suffices, because archived frames are too sparse to accumulate votes.
    Audio needs the same votes as it does live.
    """

    def __init__(self, reference_store: ReferenceStore) -> None:
        self._get_reference = lru_cache(_MAX_CACHED_REFERENCES)(reference_store.get_by_version)
        self._voters: dict[Medium, OffsetVoter] = defaultdict(OffsetVoter)

    def build_hypotheses(
        self, proposals: Iterable[Proposal]
    ) -> Iterator[tuple[str, Hypothesis, float]]:
        """Yield the arguments of `Matcher.add_hypothesis`, for each group's latest proposal."""
        neighbours_by_medium = defaultdict(list)
        for medium, version, span, reference_time, priority, speed, homography in proposals:
            neighbour = Neighbour(0, *span, reference_time, priority, speed, homography)
            neighbours_by_medium[medium].append((version, neighbour))
        for medium, neighbours in neighbours_by_medium.items():
            method_name = _METHOD_NAMES[medium]
            for run in self._voters[medium].add_neighbours(neighbours):
                if medium == "audio" and run.votes < get_method(method_name).min_votes:
                    continue
                if reference := self._get_reference(run.version):
                    yield method_name, run.to_hypothesis(reference), run.last.vote


def propose_video_for_audio(track: Track, step: Span, frames: ArchivedFrames) -> Iterator[Proposal]:
    """Propose the video of a reference whose audio matched, however much the video was edited."""
    if has_moving_video(track.reference):
        times = [
            time
            for time in frames.get_frame_times(max(step.start, track.span.start), track.span.end)
            if not _is_near_still(track.reference, track.alignment.to_reference(time))
        ]
        for time in times[-1:]:
            yield Proposal(
                "video",
                track.reference.version,
                Span(time, time),
                track.alignment.to_reference(time),
                thresholds.LOOKBACK_AUDIO_GUIDED_PRIORITY,
            )


def _is_near_still(reference: Reference, reference_time: float) -> bool:
    """Return whether the time may be in a still, which an archived frame is too small to verify."""
    margin = thresholds.LOOKBACK_FADE_TOLERANCE_SECONDS
    return any(start - margin <= reference_time <= end for start, end in reference.stills)


def propose_logged_airing(airing: Airing, step: Span, frames: ArchivedFrames) -> Iterator[Proposal]:
    """Propose the audio and video of an airing that the log already has within `step`."""
    span = Span(max(step.start, airing.source_start), min(step.end, airing.source_end))
    speed, region = airing.transform.speed, airing.transform.region
    alignment = TimeAlignment(airing.source_start, airing.reference_start, speed)
    version, priority = airing.reference_version, thresholds.LOOKBACK_LOGGED_AIRING_PRIORITY
    if "audio" in airing.media and span.seconds > thresholds.LOOKBACK_MIN_LOGGED_AUDIO_SECONDS:
        yield Proposal("audio", version, span, alignment.to_reference(span.start), priority, speed)
    if region:
        homography = tuple(compute_region_homography(region).ravel().tolist())
        for time in frames.get_frame_times(*span)[:1]:
            reference_time = alignment.to_reference(time)
            yield Proposal(
                "video", version, Span(time, time), reference_time, priority, speed, homography
            )
