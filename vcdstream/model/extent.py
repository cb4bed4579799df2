"""The rule that classifies an airing as `full`, `partial` or `fragment`."""

from collections.abc import Iterable

from vcdstream.model.records import Extent, Span
from vcdstream.model.spans import clip_spans, find_uncovered, merge_spans, sum_seconds

MAX_MISSING_SECONDS = 0.6
"""A full airing may lack this much of its reference."""
MAX_MISSING_FRACTION_SHORT = 0.15
"""Caps MAX_MISSING_SECONDS for references shorter than 4 s."""
MAX_MISSING_FRACTION_LONG = 0.02
"""Replaces MAX_MISSING_SECONDS for references longer than 30 s."""
MAX_END_CARD_SECONDS = 8.0
"""The length of a reference's ending that many other clips may share."""
END_TOLERANCE_SECONDS = 1.0
"""A match that ends within this distance of the end of the content reaches that end."""


def classify_extent(
    *, is_complete: bool, is_unreliable: bool = False, is_ambiguous: bool = False
) -> Extent:
    """Return the extent of an airing.

    `is_complete`: the match covers the reference, normally according to `is_full_coverage`.
    `is_unreliable`: the match does not prove an airing at any coverage, as with a video's audio
    under other video.
    `is_ambiguous`: an incomplete match does not prove that this reference was cut short, as with
    an end card or with footage that several references share.
    """
    if is_unreliable:
        return "fragment"
    if is_complete:
        return "full"
    return "fragment" if is_ambiguous else "partial"


def is_full_coverage(matched_seconds: float, reference_seconds: float) -> bool:
    """Return whether `matched_seconds` is enough for a `full` airing of the reference."""
    max_missing_seconds = max(
        min(MAX_MISSING_SECONDS, MAX_MISSING_FRACTION_SHORT * reference_seconds),
        MAX_MISSING_FRACTION_LONG * reference_seconds,
    )
    return reference_seconds - matched_seconds <= max_missing_seconds


def measure_coverage(
    matched: Iterable[Span], content: Span, excluded: Iterable[Span]
) -> tuple[float, float]:
    """Return the matched and the total seconds of `content` outside `excluded`.

    If all of `content` is excluded, none of it is.
    """
    required, merged = find_uncovered(excluded, content) or [content], merge_spans(matched)
    matched_seconds = sum(sum_seconds(clip_spans(merged, span)) for span in required)
    return matched_seconds, sum_seconds(required)


def is_end_card(matched: Span, content: Span) -> bool:
    """Return whether `matched` is only the ending of `content`. Both are in reference time."""
    return (
        content.end - matched.start < min(MAX_END_CARD_SECONDS, content.seconds / 2)
        and matched.end > content.end - END_TOLERANCE_SECONDS
    )
