"""Converts sampled frames to concept intervals: scores key frames, and smooths over time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from vcdstream.concepts.image_reader import read_clip_frames, read_image
from vcdstream.concepts.model import ConceptModel
from vcdstream.util.arrays import Array
from vcdstream.util.errors import MediaError

DEFAULT_SCORE_THRESHOLD = 0.5
_MIN_KEYFRAME_INTERVAL_SECONDS, _MAX_KEYFRAME_INTERVAL_SECONDS = 1.5, 5.0
"""The minimum bounds the cost of tagging."""
_MIN_SHOT_CHANGE_LEVELS = 16
"""The mean change in a 16x9 thumbnail, of 255 levels, that selects a new key frame."""
_MIN_VISIBLE_SECONDS, _MAX_ABSENCE_SECONDS = 2.0, 3.0
"""How long a concept must be visible, and how long it may be absent within an interval."""
_MAX_FRAME_GAP_SECONDS = 5.0
"""A longer gap between frames is lost signal, and ends every interval."""


@dataclass
class ConceptInterval:
    concept: str
    start: float
    end: float
    score: float = 0.0
    """The mean over the visible time."""
    visible_seconds: float = 0.0
    ended: bool = False


class ConceptTagger:
    """Push frames in order, then flush. `score` returns an image's score for each concept."""

    def __init__(
        self,
        concepts: Sequence[str],
        score: Callable[[Array], Array],
        threshold: float = DEFAULT_SCORE_THRESHOLD,
    ) -> None:
        self._concepts, self._score_image, self._threshold = concepts, score, threshold
        self._open_intervals: dict[str, ConceptInterval] = {}
        self._visible_scores: dict[str, float] = {}
        self._now = self._keyframe_time = -math.inf
        self._keyframe_thumbnail: Array = np.zeros((9, 16, 3), np.uint8)

    @classmethod
    def from_model(
        cls, model: ConceptModel, threshold: float = DEFAULT_SCORE_THRESHOLD
    ) -> "ConceptTagger":
        return cls(model.concepts, lambda rgb: model.predict_image(rgb).scores, threshold)

    def push_frame(self, time: float, rgb: Array) -> list[ConceptInterval]:
        """Return the intervals that are long enough to report, whether open or just ended."""
        ended_by_gap = self.flush() if time - self._now > _MAX_FRAME_GAP_SECONDS else []
        for concept, score in self._visible_scores.items():
            interval = self._open_intervals.setdefault(
                concept, ConceptInterval(concept, self._now, time)
            )
            interval.end = time
            interval.visible_seconds += time - self._now
            interval.score += (
                (score - interval.score) * (time - self._now) / max(interval.visible_seconds, 1e-9)
            )
        self._now = time
        if self._select_keyframe(rgb):
            scores = zip(self._concepts, self._score_image(rgb).tolist(), strict=True)
            self._visible_scores = {
                name: score for name, score in scores if score >= self._threshold
            }
        return ended_by_gap + self._collect_intervals(
            time - _MAX_ABSENCE_SECONDS, _MIN_VISIBLE_SECONDS
        )

    def flush(self, min_visible_seconds: float = _MIN_VISIBLE_SECONDS) -> list[ConceptInterval]:
        self._visible_scores, self._keyframe_time = {}, -math.inf
        return self._collect_intervals(math.inf, min_visible_seconds)

    def _select_keyframe(self, rgb: Array) -> bool:
        elapsed_seconds = self._now - self._keyframe_time
        if elapsed_seconds < _MIN_KEYFRAME_INTERVAL_SECONDS:
            return False
        thumbnail = cv2.resize(rgb, (16, 9), interpolation=cv2.INTER_AREA)
        if (
            elapsed_seconds < _MAX_KEYFRAME_INTERVAL_SECONDS
            and cv2.absdiff(thumbnail, self._keyframe_thumbnail).mean() < _MIN_SHOT_CHANGE_LEVELS
        ):
            return False
        self._keyframe_time, self._keyframe_thumbnail = self._now, thumbnail
        return True

    def _collect_intervals(
        self, end_before: float, min_visible_seconds: float
    ) -> list[ConceptInterval]:
        intervals = [
            replace(interval, ended=interval.end < end_before)
            for interval in self._open_intervals.values()
        ]
        self._open_intervals = {
            interval.concept: replace(interval) for interval in intervals if not interval.ended
        }
        return [
            interval for interval in intervals if interval.visible_seconds >= min_visible_seconds
        ]


def tag_file(
    path: Path, model: ConceptModel, threshold: float = DEFAULT_SCORE_THRESHOLD
) -> Iterator[ConceptInterval]:
    """Yield a clip's ended intervals. Those of an image start and end at 0."""
    if (rgb := read_image(path)) is not None:
        for concept, score in zip(
            model.concepts, model.predict_image(rgb).scores.tolist(), strict=True
        ):
            if score >= threshold:
                yield ConceptInterval(concept, 0.0, 0.0, score, ended=True)
        return
    tagger, time = ConceptTagger.from_model(model, threshold), 0.0
    try:
        for time, rgb in read_clip_frames(path):
            yield from (interval for interval in tagger.push_frame(time, rgb) if interval.ended)
    except MediaError:
        yield from tagger.flush()
        raise
    yield from tagger.flush(min(_MIN_VISIBLE_SECONDS, time / 2))
