"""Assigns detections to ground-truth copies, and classifies the remaining detections."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from vcdstream.evaluation.name_resolver import resolve_names
from vcdstream.evaluation.segments import EvaluationSegment


class TruePositive(NamedTuple):
    copy: EvaluationSegment
    detection: EvaluationSegment

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall, measured in source time."""
        expected, actual = self.copy.span, self.detection.span
        return 2 * expected.get_overlap(actual) / (expected.seconds + actual.seconds)


@dataclass
class EvaluationResult:
    """The detected and missed copies, and every other detection in their sources."""

    source_seconds: dict[str, float] = field(default_factory=dict)
    """The duration of each source."""
    processing_seconds: dict[str, float] = field(default_factory=dict)
    """The processing time of each source, where known."""
    hits: list[TruePositive] = field(default_factory=list)
    missed: list[EvaluationSegment] = field(default_factory=list)
    false: list[EvaluationSegment] = field(default_factory=list)
    lookalike: list[EvaluationSegment] = field(default_factory=list)
    """Detections of the work on screen, but of another part of it."""
    repeated: list[EvaluationSegment] = field(default_factory=list)
    """Additional detections of a copy that has a higher-scoring one."""
    unscored: list[EvaluationSegment] = field(default_factory=list)
    """Detections in sources that the truth does not list."""

    @property
    def copies(self) -> list[EvaluationSegment]:
        return [hit.copy for hit in self.hits] + self.missed

    def split_by_transformation(self) -> dict[str, "EvaluationResult"]:
        """Return a result per transformation. A copy without one is grouped by its source."""
        source_indices = {source: index for index, source in enumerate(self.source_seconds)}
        groups: dict[str, set[EvaluationSegment]] = defaultdict(set)
        for copy in sorted(self.copies, key=lambda copy: (source_indices[copy.source], copy.span)):
            groups[copy.transformation or copy.source].add(copy)
        return {name: self._select_copies(copies) for name, copies in groups.items()}

    def _select_copies(self, copies: set[EvaluationSegment]) -> "EvaluationResult":
        sources = {copy.source for copy in copies}
        return EvaluationResult(
            {source: self.source_seconds[source] for source in sources},
            {
                source: self.processing_seconds[source]
                for source in sources & set(self.processing_seconds)
            },
            [hit for hit in self.hits if hit.copy in copies],
            [copy for copy in self.missed if copy in copies],
            *(
                [alarm for alarm in alarms if alarm.source in sources]
                for alarms in (self.false, self.lookalike, self.repeated)
            ),
        )


def judge(
    truth: Sequence[EvaluationSegment],
    detections: Sequence[EvaluationSegment],
    times: Mapping[str, float] | None = None,
) -> EvaluationResult:
    """Assign each copy its best-scoring detection, and classify the other detections."""
    by_source: dict[str, list[EvaluationSegment]] = defaultdict(list)
    for segment in truth:
        by_source[segment.source].append(segment)
    copies = [segment for segment in truth if segment.reference]
    source_names = resolve_names((detection.source for detection in detections), by_source)
    reference_names = resolve_names(
        (detection.reference for detection in detections), (copy.reference for copy in copies)
    )
    result = EvaluationResult(
        source_seconds={
            name: max(segment.span.end for segment in segments)
            for name, segments in by_source.items()
        },
        processing_seconds={
            source: times[name] for name, source in resolve_names(times, by_source).items()
        }
        if times
        else {},
    )
    detected_copies: set[EvaluationSegment] = set()
    for raw_detection in sorted(detections, key=lambda detection: -detection.score):
        if raw_detection.source not in source_names:
            result.unscored.append(raw_detection)
            continue
        reference = reference_names.get(raw_detection.reference, raw_detection.reference)
        detection = replace(
            raw_detection, source=source_names[raw_detection.source], reference=reference
        )
        overlapping = [
            segment
            for segment in by_source[detection.source]
            if segment.span.get_overlap(detection.span) > 0
        ]
        copy = _find_matching_copy(detection, overlapping)
        work = reference.rpartition("--")[0]
        if copy in detected_copies:
            result.repeated.append(detection)
        elif copy:
            detected_copies.add(copy)
            result.hits.append(TruePositive(copy, detection))
        elif work and any(segment.work == work for segment in overlapping):
            result.lookalike.append(detection)
        else:
            result.false.append(detection)
    result.missed = [copy for copy in copies if copy not in detected_copies]
    return result


def _find_matching_copy(
    detection: EvaluationSegment, overlapping: Iterable[EvaluationSegment]
) -> EvaluationSegment | None:
    """Return the copy in `overlapping` that `detection` matches with the largest overlap."""

    def is_match(copy: EvaluationSegment) -> bool:
        expected, actual = copy.reference_span, detection.reference_span
        is_same_part = not expected or not actual or expected.get_overlap(actual) > 0
        return copy.reference == detection.reference and is_same_part

    return max(
        filter(is_match, overlapping),
        key=lambda copy: copy.span.get_overlap(detection.span),
        default=None,
    )
