"""The rules that decide whether two records of one source describe one airing.

Use `is_same_airing` before merging records. Before discarding one, use `is_duplicate` or
`is_explained_by`, because two records of one airing can describe different parts of it.
"""

from vcdstream.model.records import Airing, Span

MIN_OVERLAP_FRACTION = 0.5
"""A span is mostly within another if more than this fraction of it overlaps that one."""
MAX_CLOCK_SKEW_SECONDS = 20.0
"""The largest difference between the wall clocks of two connections to one source."""
MAX_FILE_SKEW_SECONDS = 1.0
"""The largest difference between two alignments of one copy in a file without a wall clock."""
MAX_SKEW_FRACTION = 0.4
"""Caps either skew relative to the reference's duration. A repeat starts at least one duration
later, so this must be less than half."""
BOUNDARY_TOLERANCE_SECONDS = 2.5
"""The largest error in an airing's start or end when it is measured on sparse archived frames."""
OPEN_AIRING_LAG_SECONDS = 20.0
"""How far an airing that has not ended can extend beyond its latest record."""


def get_airing_span(airing: Airing) -> Span:
    """Return the interval in Unix time, which all runs share, or else in the file's time."""
    if airing.started_at is None:
        return airing.source_span
    start = airing.started_at.timestamp()
    end = airing.ended_at.timestamp() if airing.ended_at else start + airing.source_span.seconds
    return Span(start, end)


def extrapolate_reference_span(airing: Airing) -> Span:
    """Return the interval that the airing would occupy if the entire reference had aired."""
    reference_seconds = airing.reference_end
    if airing.coverage > 0:
        reference_seconds = max(reference_seconds, airing.reference_span.seconds / airing.coverage)
    start = get_airing_span(airing).start - airing.reference_start / airing.transform.speed
    return Span(start, start + reference_seconds / airing.transform.speed)


def is_mostly_within(span: Span, other: Span) -> bool:
    return span.get_overlap(other) > MIN_OVERLAP_FRACTION * span.seconds


def shares_reference(a: Airing, b: Airing) -> bool:
    """Return whether some reference is named by both records, counting their alternatives."""
    return not {a.reference, *a.alternatives}.isdisjoint((b.reference, *b.alternatives))


def measure_skew(a: Airing, b: Airing) -> float:
    """Return the seconds between the times that `a` and `b` imply for the reference's start."""
    return abs(extrapolate_reference_span(a).start - extrapolate_reference_span(b).start)


def is_duplicate(new: Airing, known: Airing) -> bool:
    """Return whether `known` already reports the reference of `new` for most of its interval."""
    return shares_reference(new, known) and is_mostly_within(
        get_airing_span(new), get_airing_span(known)
    )


def is_same_airing(a: Airing, b: Airing) -> bool:
    """Return whether two records describe one airing. They need not overlap or share a clock.

    They do if they agree on when the reference started, or if each duplicates the other: the
    alignment of a still picture is arbitrary.
    """
    if (a.started_at is None) != (b.started_at is None) or not shares_reference(a, b):
        return False
    reference_seconds = min(extrapolate_reference_span(airing).seconds for airing in (a, b))
    max_skew_seconds = min(
        MAX_CLOCK_SKEW_SECONDS if a.started_at else MAX_FILE_SKEW_SECONDS,
        MAX_SKEW_FRACTION * reference_seconds,
    )
    return measure_skew(a, b) <= max_skew_seconds or (is_duplicate(a, b) and is_duplicate(b, a))


def are_separate_showings(a: Airing, b: Airing) -> bool:
    """Return whether two records are too far apart for any third record to join them."""
    reference_seconds = min(extrapolate_reference_span(airing).seconds for airing in (a, b))
    return (
        measure_skew(a, b) > 2 * MAX_SKEW_FRACTION * reference_seconds
        and get_airing_span(a).get_overlap(get_airing_span(b)) < BOUNDARY_TOLERANCE_SECONDS
    )


def is_explained_by(new: Airing, known: Airing, *, known_is_rejected: bool = False) -> bool:
    """Return whether `new` adds nothing to `known`.

    It must lie within `known`, and either name the same reference or be only material that its
    reference shares with a full airing that was not rejected.
    """
    new_span, known_span = get_airing_span(new), get_airing_span(known)
    if known.event != "end":
        known_span = Span(known_span.start, known_span.end + OPEN_AIRING_LAG_SECONDS)
    if not (
        known_span.start - BOUNDARY_TOLERANCE_SECONDS <= new_span.start
        and new_span.end <= known_span.end + BOUNDARY_TOLERANCE_SECONDS
        and is_mostly_within(new_span, known_span)
    ):
        return False
    is_shorter = new_span.seconds < known_span.seconds - BOUNDARY_TOLERANCE_SECONDS
    return shares_reference(new, known) or (
        known.extent == "full"
        and not known_is_rejected
        and not set(known.media).isdisjoint(new.media)
        and (new.extent != "full" or is_shorter)
    )
