"""Measures detection on a library's own clips, by scanning transformed copies of a sample."""

import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from random import Random

from vcdstream.evaluation.assignment import EvaluationResult, judge
from vcdstream.evaluation.excerpts import read_excerpt
from vcdstream.evaluation.segments import EvaluationSegment
from vcdstream.evaluation.transformations import TRANSFORMATIONS
from vcdstream.evaluation.weaknesses import ReferenceWeakness, find_weaknesses, get_central_span
from vcdstream.library import Library
from vcdstream.media import synthetic
from vcdstream.media.proxy import ProxyReader
from vcdstream.model.records import Airing, Span
from vcdstream.model.references import Reference
from vcdstream.scanner import scan
from vcdstream.util.errors import LibraryError, MediaError

COPY_SECONDS = 6.0
FILLER_SECONDS = 1.6
_FILLER_SEED = 2**40
_KEYFRAME_INTERVAL_SECONDS = 2
_MIN_AUDIBLE_AMPLITUDE = 1e-3
"""Audio with a standard deviation up to this fraction of full scale is treated as silence."""


@dataclass
class SelftestResult:
    tested_ids: list[str] = field(default_factory=list)
    skip_reasons: dict[str, str] = field(default_factory=dict)
    """For each sampled reference that could not be tested, the reason."""
    weaknesses: list[ReferenceWeakness] = field(default_factory=list)
    evaluation: EvaluationResult = field(default_factory=EvaluationResult)


def run_selftest(
    library: Library,
    ids: Sequence[str] = (),
    *,
    sample_size: int = 8,
    seed: int = 0,
    profile: str = "default",
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> SelftestResult:
    """Test the references in `ids`, or check all for weaknesses and test a random sample."""
    references_by_id = {reference.id: reference for reference in library.list_references()}
    if not references_by_id:
        raise LibraryError("the library is empty: add some references first")
    if unknown_ids := [
        reference_id for reference_id in ids if reference_id not in references_by_id
    ]:
        raise LibraryError(f"the library has no reference {unknown_ids[0]!r}")
    candidates = [
        references_by_id[reference_id] for reference_id in dict.fromkeys(ids or references_by_id)
    ]
    target_count = len(candidates) if ids else min(sample_size, len(candidates))
    proxies = ProxyReader(library.reference_store)
    result = SelftestResult(
        weaknesses=[
            weakness for candidate in candidates for weakness in find_weaknesses(candidate, proxies)
        ]
    )
    truth: list[EvaluationSegment] = []
    detections: list[EvaluationSegment] = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for reference in Random(seed).sample(candidates, len(candidates)):
            if len(result.tested_ids) == target_count:
                break
            try:
                original = read_excerpt(reference, get_central_span(reference, COPY_SECONDS))
            except MediaError as error:
                result.skip_reasons[reference.id] = str(error)
                continue
            media = _get_testable_media(reference, original)
            names = [
                name
                for name, transformation in TRANSFORMATIONS.items()
                if transformation.required_medium in (None, *media)
            ]
            scan_results = list(
                pool.map(
                    partial(_scan_transformed_copy, library, profile, reference, original), names
                )
            )
            similar_ids = _find_similar_references(
                reference, scan_results[names.index("plain")].airings
            )
            for scan_result in scan_results:
                truth += [
                    scan_result.copy,
                    replace(scan_result.copy, span=scan_result.feed_span, reference=""),
                ]
                detections += _extract_detections(scan_result, similar_ids)
            if similar_ids:
                detail = f"a plain copy of it also matches {', '.join(sorted(similar_ids))}"
                result.weaknesses.append(ReferenceWeakness(reference.id, "alike", detail))
            result.tested_ids.append(reference.id)
            on_progress(len(result.tested_ids) / target_count)
    truth.sort(key=lambda segment: list(TRANSFORMATIONS).index(segment.transformation))
    result.evaluation = judge(truth, detections)
    for reference_id in result.tested_ids:
        if missed_names := [
            copy.transformation
            for copy in result.evaluation.missed
            if copy.reference == reference_id
        ]:
            result.weaknesses.append(
                ReferenceWeakness(reference_id, "missed", ", ".join(missed_names))
            )
    result.weaknesses.sort()
    return result


@dataclass(frozen=True)
class _ScanResult:
    copy: EvaluationSegment
    feed_span: Span
    airings: list[Airing]


def _get_testable_media(reference: Reference, original: synthetic.SyntheticClip) -> list[str]:
    """Return the media to test. Audio is omitted if the excerpt is silent."""
    is_audible = original.render_all_samples().std() > _MIN_AUDIBLE_AMPLITUDE
    return [medium for medium in reference.media if medium == "video" or is_audible]


def _scan_transformed_copy(
    library: Library,
    profile: str,
    reference: Reference,
    original: synthetic.SyntheticClip,
    name: str,
) -> _ScanResult:
    """Encode one transformed copy between two filler clips, and scan the result."""
    height, width = original.render_frame(0).shape[:2]
    before, other, after = (
        synthetic.generate_clip(_FILLER_SEED + index, seconds, (width, height))
        for index, seconds in enumerate((FILLER_SECONDS, original.seconds, FILLER_SECONDS))
    )
    transformed = TRANSFORMATIONS[name].apply(original, other)
    feed = synthetic.concatenate_clips(before, transformed, after)
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = synthetic.write_clip(
            feed,
            Path(temporary_directory, "feed.mp4"),
            keyframe_interval_seconds=_KEYFRAME_INTERVAL_SECONDS,
        )
        airings = list(scan(path, library, profile))
    copy_span = Span(before.seconds, before.seconds + transformed.seconds)
    # No reference_span is expected: a looping or static clip correctly matches at any position.
    copy = EvaluationSegment(
        f"{name} of {reference.id}", copy_span, reference.id, transformation=name
    )
    return _ScanResult(copy, Span(0.0, feed.seconds), airings)


def _find_similar_references(reference: Reference, airings: list[Airing]) -> set[str]:
    matched_ids = {
        reference_id
        for airing in airings
        for reference_id in (airing.reference, *airing.alternatives)
    }
    return matched_ids - {reference.id}


def _extract_detections(scan_result: _ScanResult, similar_ids: set[str]) -> list[EvaluationSegment]:
    """Convert the scan's airings to detections, omitting those of `similar_ids`.

    An airing that lists the copy's reference in `alternatives` counts as a detection of the copy.
    """
    expected_id, detections = scan_result.copy.reference, []
    for airing in scan_result.airings:
        detected_id = expected_id if expected_id in airing.alternatives else airing.reference
        if detected_id not in similar_ids:
            detections.append(
                replace(
                    EvaluationSegment.from_airing(airing),
                    source=scan_result.copy.source,
                    reference=detected_id,
                )
            )
    return detections
