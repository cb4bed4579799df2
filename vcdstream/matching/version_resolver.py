"""Finds the candidates that claim the same interval of a source, and compares them.

`differences` compares each with the source in detail, and `version_choice` decides.
"""

from collections.abc import Sequence
from itertools import chain

import cv2
import numpy as np

from vcdstream.matching import thresholds
from vcdstream.matching.candidates import AiringCandidate, Inspection
from vcdstream.matching.differences.audio import AudioComparator, measure_audio_offset
from vcdstream.matching.differences.picture import DetailHistory, PictureComparison, ReferenceImages
from vcdstream.matching.version_choice import VersionObservation, choose_version, is_same_interval
from vcdstream.matching.video.grids import project_corners
from vcdstream.media.audio_history import AudioHistory
from vcdstream.model.references import ReferenceStore
from vcdstream.util.arrays import Array

_RASTER_SIZE_PIXELS = 64


def are_competing(a: AiringCandidate, b: AiringCandidate) -> bool:
    """Return whether they claim the same interval, and the same screen region or the audio."""
    if a.reference.id == b.reference.id:
        return is_same_interval(a.span, b.span)
    a_homography, b_homography = a.primary_tracks[-1].homography, b.primary_tracks[-1].homography
    if a_homography is not None and b_homography is not None:
        return is_same_interval(a.span, b.span) and (
            compute_screen_overlap(a_homography, b_homography)
            > thresholds.MIN_COMPETING_SCREEN_OVERLAP
        )
    both_have_audio = bool(a.get_tracks("audio") and b.get_tracks("audio"))
    return both_have_audio and is_same_interval(a.all_media_span, b.all_media_span)


def compute_screen_overlap(*homographies: Array) -> float:
    """Return the screen area that all `homographies` cover, as a share of the largest one's.

    The regions are rasterised, because OpenCV's exact intersection fails on nearly equal polygons.
    """
    masks = np.zeros((len(homographies), _RASTER_SIZE_PIXELS, _RASTER_SIZE_PIXELS), np.uint8)
    for mask, homography in zip(masks, homographies, strict=True):
        corners = project_corners(homography).clip(0, 1) * (_RASTER_SIZE_PIXELS - 1)
        cv2.fillConvexPoly(mask, np.rint(corners).astype(np.int32), 1)
    return int(masks.all(axis=0).sum()) / max(int(masks.sum(axis=(1, 2)).max()), 1)


class VersionResolver:
    """Compares candidates with the source in detail: how each differs, and which one aired.

    Without `has_detail_frames`, as in look-back, pictures are compared with proxies only.
    """

    def __init__(
        self,
        reference_store: ReferenceStore,
        frame_history: DetailHistory,
        audio_history: AudioHistory,
        *,
        has_detail_frames: bool = True,
    ) -> None:
        self._reference_store, self._frame_history = reference_store, frame_history
        self._audio_history, self._has_detail_frames = audio_history, has_detail_frames
        self._audio = AudioComparator(reference_store, audio_history)
        self._images = ReferenceImages(reference_store)
        self._detail_comparisons: dict[AiringCandidate, PictureComparison | None] = {}
        self._proxy_comparisons: dict[AiringCandidate, PictureComparison] = {}
        self._now, self._final = 0.0, False

    def advance_comparisons(
        self, candidates: Sequence[AiringCandidate], now: float, final: bool
    ) -> None:
        """Compare the frames that `candidates` have gained, and forget all other candidates."""
        self._now, self._final = now, final
        details, proxies = self._detail_comparisons, self._proxy_comparisons
        if not candidates and (details or proxies):
            self._images = ReferenceImages(self._reference_store)
        self._proxy_comparisons = {key: proxies[key] for key in candidates if key in proxies}
        self._detail_comparisons = {
            candidate: details[candidate]
            if candidate in details
            else self._create_comparison(candidate)
            for candidate in candidates
            if candidate.get_tracks("video")
        }
        for comparison in filter(None, self._detail_comparisons.values()):
            comparison.advance_to(now, final)

    def compare_candidates(self, a: AiringCandidate, b: AiringCandidate) -> int:
        """Return 1 if `a` aired, -1 if `b` aired, and 0 if they are indistinguishable."""
        lead_seconds = 0.0
        if a.reference.id != b.reference.id:
            lead_seconds = self._measure_picture_lead(a, b)
            # The audio is compared as a whole, so it is not compared while it grows.
            if not (a.is_active or b.is_active):
                lead_seconds += (
                    thresholds.AUDIO_VERSION_LEAD_WEIGHT
                    * self._audio.measure_lead_seconds(a.tracks, b.tracks)
                )
        return choose_version(_measure_candidate(a), _measure_candidate(b), lead_seconds)

    def inspect_candidate(self, candidate: AiringCandidate, source_has_video: bool) -> Inspection:
        """Return the findings on a finished candidate. A medium that the source lacks has none."""
        findings = []
        if source_has_video and "video" in candidate.reference.media:
            comparison = self._detail_comparisons.get(candidate)
            findings.append(comparison.find_differences() if comparison else None)
        if self._audio_history.end_time or candidate.get_tracks("audio"):
            findings.append(self._audio.find_differences(candidate.tracks))
        differences = tuple(chain.from_iterable(filter(None, findings)))
        return Inspection(
            differences=differences if differences or None not in findings else None,
            audio_offset_seconds=measure_audio_offset(candidate.tracks),
            is_shared_material=self._audio.is_shared_material(
                candidate.tracks, candidate.has_full_coverage
            ),
        )

    def _create_comparison(self, candidate: AiringCandidate) -> PictureComparison | None:
        if not self._has_detail_frames or not self._images.read_detail(
            candidate.reference, candidate.reference_span.start
        ):
            return None
        return PictureComparison(candidate, self._frame_history, self._images, uses_proxy=False)

    def _measure_picture_lead(self, a: AiringCandidate, b: AiringCandidate) -> float:
        """Use the detail, or the proxies if a reference has none or the source is too blurred."""
        if a not in self._detail_comparisons or b not in self._detail_comparisons:
            return 0.0
        first, second = self._detail_comparisons[a], self._detail_comparisons[b]
        if not (first and second) or (first.is_illegible and second.is_illegible):
            first, second = self._get_proxy_comparison(a), self._get_proxy_comparison(b)
        return first.measure_lead_seconds(second)

    def _get_proxy_comparison(self, candidate: AiringCandidate) -> PictureComparison:
        if candidate not in self._proxy_comparisons:
            self._proxy_comparisons[candidate] = PictureComparison(
                candidate, self._frame_history, self._images, uses_proxy=True
            )
        comparison = self._proxy_comparisons[candidate]
        comparison.advance_to(self._now, self._final)
        return comparison


def _measure_candidate(candidate: AiringCandidate) -> VersionObservation:
    return VersionObservation(
        duration_seconds=candidate.span.seconds,
        has_video=bool(candidate.get_tracks("video")),
        matched_video_seconds=candidate.get_matched_seconds("video"),
        matched_audio_seconds=candidate.get_matched_seconds("audio"),
        has_full_coverage=candidate.has_full_coverage,
        score=candidate.score,
    )
