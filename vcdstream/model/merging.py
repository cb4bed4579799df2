"""Merging of several records of one airing."""

import math
from collections.abc import Sequence
from dataclasses import replace

from vcdstream.model.extent import classify_extent, is_full_coverage
from vcdstream.model.identity import get_airing_span
from vcdstream.model.records import Airing, Difference, Span
from vcdstream.model.references import Reference
from vcdstream.model.spans import find_uncovered, merge_spans, sum_seconds

MIN_MERGED_FULL_COVERAGE = 0.8
"""Records that together reach both ends of a reference are a full airing from this coverage.
The rest is what a restart or a reconnection missed."""
MAX_UNCOMPARED_SECONDS = 1.0
"""A merged airing has no differences only if all but this much of it was compared in detail."""
_MIN_DIVISOR = 1e-3


def merge_airings(airings: Sequence[Airing]) -> Airing:
    """Return the most reliable record, extended to the interval and coverage of all `airings`."""
    best = max(airings, key=_rank_reliability)
    if len(airings) == 1:
        return best
    first = min(airings, key=lambda airing: get_airing_span(airing).start)
    last = max(airings, key=lambda airing: get_airing_span(airing).end)
    matched_spans = merge_spans(
        airing.reference_span
        for airing in airings
        if best.reference in (airing.reference, *airing.alternatives)
    )
    reference_start, reference_end = matched_spans[0].start, matched_spans[-1].end
    growth = sum_seconds(matched_spans) / max(best.reference_span.seconds, _MIN_DIVISOR)
    coverage = max(best.coverage, round(min(best.coverage * growth, 1.0), 3))
    reference_seconds = best.reference_span.seconds / max(best.coverage, _MIN_DIVISOR)
    is_complete = best.extent == "full" or (
        coverage >= MIN_MERGED_FULL_COVERAGE
        and is_full_coverage(reference_end - reference_start, reference_seconds)
    )
    source_end = first.source_start + get_airing_span(last).end - get_airing_span(first).start
    media = {medium for airing in airings for medium in airing.media}
    return replace(
        best,
        source_start=first.source_start,
        source_end=round(source_end, 3),
        started_at=first.started_at,
        ended_at=last.ended_at,
        reference_start=reference_start,
        reference_end=reference_end,
        coverage=coverage,
        extent=classify_extent(is_complete=is_complete, is_unreliable=best.extent == "fragment"),
        media=tuple(sorted(media, reverse=True)),  # video before audio
        differences=_merge_differences(airings, best, matched_spans),
        loudness_lufs=_merge_loudness(airings),
        audio_offset_seconds=_select_audio_offset(airings),
    )


def select_version(airing: Airing, reference: Reference) -> Airing:
    """Attribute `airing` to `reference`, another version that matched it equally well.

    A difference from the previous version still stands. The absence of one does not.
    """
    return replace(
        airing,
        reference=reference.id,
        reference_version=reference.version,
        metadata=dict(reference.metadata),
        differences=airing.differences or None,
    )


def _merge_differences(
    airings: Sequence[Airing], best: Airing, matched_spans: Sequence[Span]
) -> tuple[Difference, ...] | None:
    """Return every difference from the reference of `best`, or None if a part is unknown."""
    compared = [
        airing
        for airing in airings
        if airing.differences is not None
        and (airing.reference, airing.reference_version) == (best.reference, best.reference_version)
    ]
    differences: list[Difference] = []
    for difference in sorted(
        {difference for airing in compared for difference in airing.differences or ()},
        key=lambda item: (item.reference_span, item.medium, item.kind, item.region or ()),
    ):
        for index, earlier in enumerate(differences):
            if (earlier.medium, earlier.kind) == (difference.medium, difference.kind) and (
                earlier.reference_span.get_overlap(difference.reference_span) > 0
            ):
                end = max(earlier.reference_end, difference.reference_end)
                differences[index] = replace(earlier, reference_end=end)
                break
        else:
            differences.append(difference)
    if differences:
        return tuple(differences)
    compared_spans = [airing.reference_span for airing in compared]
    uncompared_seconds = sum(
        sum_seconds(find_uncovered(compared_spans, span)) for span in matched_spans
    )
    return () if compared and uncompared_seconds <= MAX_UNCOMPARED_SECONDS else None


def _merge_loudness(airings: Sequence[Airing]) -> float | None:
    """Return the mean power of the records that have a loudness, weighted by duration."""
    measurements = {
        (airing.loudness_lufs, max(airing.source_span.seconds, _MIN_DIVISOR))
        for airing in airings
        if airing.loudness_lufs is not None
    }
    if not measurements:
        return None
    energy = sum(10 ** (lufs / 10) * seconds for lufs, seconds in measurements)
    return round(10 * math.log10(energy / sum(seconds for _, seconds in measurements)), 1)


def _select_audio_offset(airings: Sequence[Airing]) -> float | None:
    measured = [airing for airing in airings if airing.audio_offset_seconds is not None]
    return max(measured, key=_rank_reliability).audio_offset_seconds if measured else None


def _rank_reliability(airing: Airing) -> tuple[bool, bool, float]:
    return airing.extent != "fragment", not airing.alternatives, airing.source_span.seconds
