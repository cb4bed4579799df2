"""Chooses the frames of an airing that are compared in detail, while they are still available."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from functools import lru_cache, partial
from itertools import pairwise
from typing import Protocol

from vcdstream.matching import thresholds
from vcdstream.matching.candidates import AiringCandidate
from vcdstream.matching.differences.frame_comparison import (
    compare_frame,
    compute_signature,
    has_unseen_graphic,
)
from vcdstream.matching.differences.observations import FrameOutcome
from vcdstream.matching.differences.picture_decision import (
    AdjacentFrames,
    DetailSample,
    find_differences,
    vote_for_version,
)
from vcdstream.matching.tracks import Track
from vcdstream.matching.video.grids import compute_corner_distance
from vcdstream.media.detail import DETAIL_FRAME_RATE, DETAIL_SEGMENT_FRAMES, read_detail_segment
from vcdstream.media.frame_cache import FrameHistory
from vcdstream.media.proxy import ProxyReader
from vcdstream.media.samples import DetailFrame
from vcdstream.model.records import Difference, Span
from vcdstream.model.references import Reference, ReferenceStore
from vcdstream.model.spans import find_uncovered, merge_spans
from vcdstream.util.arrays import Array

_CACHED_DETAIL_SEGMENTS = 3
"""Decoded segments, at 6.5 MB each. One batch of frames reads no more."""
_CACHED_PROXY_SEGMENTS = thresholds.MAX_CONCURRENT_TRACKS + 2


class DetailHistory(FrameHistory, Protocol):
    def get_detail_frames(self, start: float, end: float) -> list[DetailFrame]:
        """Return some of the frames that were recently decoded, for example by `get_frames`."""


class ReferenceImages:
    """Reads the frames of references around a time, from their detail or their proxy."""

    def __init__(self, reference_store: ReferenceStore) -> None:
        self._proxy_reader = ProxyReader(reference_store, _CACHED_PROXY_SEGMENTS)
        self._read_segment = lru_cache(_CACHED_DETAIL_SEGMENTS)(
            partial(read_detail_segment, reference_store)
        )

    def read_detail(self, reference: Reference, time: float) -> list[Array]:
        """Return the frames centred on `time`, or none if the reference has no detail."""
        centre = round(time * DETAIL_FRAME_RATE)
        radius = round(thresholds.DETAIL_SEARCH_RADIUS_SECONDS * DETAIL_FRAME_RATE)
        last_index = max(math.floor(reference.seconds * DETAIL_FRAME_RATE) - 1, 0)
        images = []
        for index in range(centre - radius, centre + radius + 1):
            segment_index, offset = divmod(min(max(index, 0), last_index), DETAIL_SEGMENT_FRAMES)
            segment = self._read_segment(reference.version, segment_index)
            if not segment:
                return []
            images.append(segment[min(offset, len(segment) - 1)])
        return images

    def read_proxy(self, reference: Reference, time: float) -> list[Array]:
        radius = thresholds.DETAIL_SEARCH_RADIUS_SECONDS
        return list(self._proxy_reader.read_frames(reference, time - radius, time + radius)[1])


class PictureComparison:
    """The comparison of one candidate's frames with its reference.

    With `uses_proxy` it can choose between versions that lack detail, but finds no differences.
    """

    def __init__(
        self,
        candidate: AiringCandidate,
        history: DetailHistory,
        images: ReferenceImages,
        *,
        uses_proxy: bool,
    ) -> None:
        self._candidate, self._history, self._uses_proxy = candidate, history, uses_proxy
        self._read_images = partial(
            images.read_proxy if uses_proxy else images.read_detail, candidate.reference
        )
        self._realignment_count = 0
        self._homographies: dict[Track, list[tuple[float, Array]]] = {}
        """Each track's homography from the end of its span, whenever it moved."""
        self._reset_samples()

    def _reset_samples(self) -> None:
        self._samples: dict[float, DetailSample] = {}
        """By source time."""
        self._compared_spans: list[Span] = []
        self._adjacent = AdjacentFrames()
        self._has_unseen_interval = False
        self._votes: dict[PictureComparison, dict[tuple[float, float], int]] = {}
        """Against each other version, the vote of each pair of consecutive source times."""

    @property
    def is_illegible(self) -> bool:
        outcomes = [sample.observation.outcome for sample in self._samples.values()]
        return outcomes.count(FrameOutcome.ILLEGIBLE) > outcomes.count(FrameOutcome.COMPARED)

    def advance_to(self, now: float, final: bool) -> None:
        """Compare what the tracks have gained, once that is a batch or the copy has stopped."""
        candidate = self._candidate
        self._record_homographies()
        realignment_count = sum(track.realignment_count for track in candidate.tracks)
        replaced_tracks = self._homographies.keys() - set(candidate.tracks)
        if replaced_tracks or realignment_count != self._realignment_count:
            self._realignment_count = realignment_count
            for track in replaced_tracks:
                del self._homographies[track]
            self._reset_samples()
        is_complete = final or not candidate.is_active
        extent, margin = self._get_extent(), thresholds.DETAIL_BOUNDARY_MARGIN_SECONDS
        start, end = extent.start + margin, extent.end - margin
        if not is_complete:
            # Decoding the latest group of pictures would end the tracking on key frames.
            end = min(end, now - thresholds.DETAIL_DELAY_SECONDS)
        if self._uses_proxy:
            start = max(start, now - thresholds.MAX_VERSION_HISTORY_SECONDS)
        for span in find_uncovered(self._compared_spans, Span(start, max(start, end))):
            if is_complete or span.seconds >= thresholds.DETAIL_BATCH_SECONDS:
                self._compared_spans = merge_spans([*self._compared_spans, span])
                self._compare_interval(span, is_last=is_complete and span.end == end)
        if self._uses_proxy:
            self._samples = {
                time: sample for time, sample in self._samples.items() if time >= start
            }
        elif self._samples:
            self._record_adjacent_frames(extent, is_complete)

    def find_differences(self) -> tuple[Difference, ...] | None:
        samples = [self._samples[time] for time in sorted(self._samples)]
        compared = self._candidate.reference_span
        for track in self._candidate.get_tracks("audio"):
            start, end = track.reference_span
            compared = Span(min(compared.start, start), max(compared.end, end))
        differences = find_differences(samples, self._adjacent, compared)
        return differences or (None if self._has_unseen_interval else differences)

    def measure_lead_seconds(self, other: "PictureComparison") -> float:
        """Return the seconds of frames that match only this version, minus those for `other`."""
        votes = self._votes.setdefault(other, {})
        other_votes = other._votes.setdefault(self, {})
        if votes.keys() != other_votes.keys():  # One of them was reset.
            votes.clear()
            other_votes.clear()
        for comparison, source in ((self, other), (other, self)):
            for time in source._samples.keys() - comparison._samples.keys():
                if source._samples[time].is_suspect:
                    comparison._compare_frames(self._history.get_detail_frames(time, time))
        for times in pairwise(sorted(self._samples.keys() & other._samples.keys())):
            if times not in votes:
                a, b = (
                    [side._samples[time].observation for time in times] for side in (self, other)
                )
                votes[times] = (
                    vote_for_version(a, b) if self._is_same_region(other, times[0]) else 0
                )
                other_votes[times] = -votes[times]
        return thresholds.VERSION_VOTE_SECONDS * sum(votes.values())

    def _is_same_region(self, other: "PictureComparison", time: float) -> bool:
        a, b = self._locate_frame(time), other._locate_frame(time)
        return bool(
            a and b and compute_corner_distance(a[1], b[1]) < thresholds.MAX_VERSION_CORNER_DISTANCE
        )

    def _get_extent(self) -> Span:
        """Return the source interval of all tracks. The audio's may show another picture."""
        spans = [track.span for track in self._candidate.tracks]
        return Span(min(span.start for span in spans), max(span.end for span in spans))

    def _compare_interval(self, span: Span, is_last: bool) -> None:
        """Compare about a frame a second of those that are decoded, and more where needed."""
        # Bins of source time select the same frames for every version.
        interval = thresholds.DETAIL_SAMPLE_INTERVAL_SECONDS
        frames = self._history.get_detail_frames(span.start - interval, span.end)
        first_of_bins = {frame.time // interval: frame for frame in reversed(frames)}
        self._compare_frames(
            frame for frame in reversed(first_of_bins.values()) if frame.time >= span.start
        )

        earlier_times = [time for time in self._samples if time < span.start]
        times = sorted(time for time in self._samples if span.start <= time <= span.end)
        times.insert(
            0,
            max(
                [
                    *earlier_times,
                    span.start - thresholds.MAX_DETAIL_GAP_SECONDS,
                    self._get_extent().start,
                ]
            ),
        )
        if is_last or span.end - times[-1] > thresholds.MAX_DETAIL_GAP_SECONDS:
            times.append(span.end)
        for gap in map(Span._make, pairwise(times)):
            if self._needs_all_frames(gap):
                self._compare_all_frames(gap)
        if not self._uses_proxy:
            times = sorted(
                {
                    times[0],
                    span.end,
                    *(time for time in self._samples if times[0] <= time <= span.end),
                }
            )
            self._has_unseen_interval |= any(
                end - start > thresholds.MAX_DETAIL_GAP_SECONDS
                and self._locate_frame((start + end) / 2)
                for start, end in pairwise(times)
            )

    def _needs_all_frames(self, gap: Span) -> bool:
        """Return whether the frames between two samples could show what those do not."""
        neighbours = [self._samples[time] for time in gap if time in self._samples]
        if gap.seconds < thresholds.MIN_DETAIL_GAP_SECONDS:
            return False
        if gap.seconds > thresholds.MAX_DETAIL_GAP_SECONDS or not neighbours:
            return True
        if any(sample.is_suspect for sample in neighbours):
            return True
        location = self._locate_frame(sum(gap) / 2)
        if location is None or gap.seconds < thresholds.MIN_UNSEEN_GRAPHIC_GAP_SECONDS:
            return False
        images = self._read_images(location[0])
        seen = [sample.observation.reference_signature for sample in neighbours]
        return bool(images) and has_unseen_graphic(images[0], images[-1], seen)

    def _compare_all_frames(self, span: Span) -> None:
        extent, margin = self._get_extent(), thresholds.DETAIL_BOUNDARY_MARGIN_SECONDS
        start, end = max(span.start, extent.start + margin), min(span.end, extent.end - margin)
        inset = thresholds.MIN_DETAIL_GAP_SECONDS / 2
        if start + inset < end - inset:
            self._history.get_frames(start + inset, end - inset)
        self._compare_frames(self._history.get_detail_frames(start, end))

    def _compare_frames(self, frames: Iterable[DetailFrame]) -> None:
        for frame in frames:
            if frame.time not in self._samples and (location := self._locate_frame(frame.time)):
                reference_time, homography = location
                if images := self._read_images(reference_time):
                    self._shape = images[0].shape
                    observation = compare_frame(frame.luma, homography, images)
                    self._samples[frame.time] = DetailSample(reference_time, observation)

    def _locate_frame(self, time: float) -> tuple[float, Array] | None:
        """Return the reference time and the homography that are expected at source `time`.

        Outside the video tracks, the audio or the tracks on both sides must support that time.
        """
        candidate = self._candidate
        track = self._get_nearest_track(time)
        reference_time = track.alignment.to_reference(time)
        if not track.span.start <= time <= track.span.end:
            is_before = time < track.span.start
            if not any(
                abs(other.alignment.to_reference(time) - reference_time)
                < thresholds.MAX_DETAIL_OFFSET_ERROR_SECONDS
                and (other.span.start <= time if is_before else time <= other.span.end)
                for other in candidate.tracks
            ):
                return None
        else:  # A still can be held for longer than in the reference.
            last_time = track.reference_span.end - thresholds.DETAIL_BOUNDARY_MARGIN_SECONDS / 2
            reference_time = min(reference_time, last_time)
        content, margin = candidate.content_span, thresholds.DETAIL_BOUNDARY_MARGIN_SECONDS / 2
        if not content.start + margin <= reference_time <= content.end - margin or any(
            start <= reference_time <= end for start, end in candidate.reference.excluded
        ):
            return None
        return reference_time, self._get_homography(track, time)

    def _get_nearest_track(self, time: float) -> Track:
        tracks = self._candidate.get_tracks("video")
        return max(
            tracks,
            key=lambda track: (
                min(track.span.get_overlap(Span(time, time)), 0),
                track.span.seconds,
            ),
        )

    def _get_homography(self, track: Track, time: float) -> Array:
        self._record_homographies()
        history = self._homographies[track]
        index = bisect_left(history, time, key=lambda entry: entry[0])
        return history[min(index, len(history) - 1)][1]

    def _record_homographies(self) -> None:
        for track in self._candidate.get_tracks("video"):
            history = self._homographies.setdefault(track, [])
            if track.homography is None:
                continue
            if (
                history
                and compute_corner_distance(history[-1][1], track.homography)
                < thresholds.MIN_CORNER_DISPLACEMENT
            ):
                history.pop()
            history.append((track.span.end, track.homography))
            del history[: -thresholds.MAX_RECORDED_HOMOGRAPHIES]

    def _record_adjacent_frames(self, extent: Span, is_complete: bool) -> None:
        near, far = thresholds.ADJACENT_FRAME_DISTANCES_SECONDS

        def read_signature(frames: list[DetailFrame]) -> Array | None:
            if not frames:
                return None
            time = frames[0].time
            return compute_signature(
                frames[0].luma,
                self._get_homography(self._get_nearest_track(time), time),
                self._shape,
            )

        before, after = self._adjacent
        if before is None:
            before = read_signature(
                self._history.get_detail_frames(extent.start - far, extent.start - near)[::-1]
            )
        if not is_complete:
            after = None
        elif after is None:
            after = read_signature(
                self._history.get_detail_frames(extent.end + near, extent.end + far)
            )
        self._adjacent = AdjacentFrames(before, after)
