"""Set operations on time intervals. A set is a sorted list of disjoint spans."""

from collections.abc import Iterable

from vcdstream.model.records import Span


def merge_spans(spans: Iterable[Span], max_gap_seconds: float = 0.0) -> list[Span]:
    """Return the union of `spans`, joining those at most `max_gap_seconds` apart."""
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and span.start <= merged[-1].end + max_gap_seconds:
            merged[-1] = Span(merged[-1].start, max(merged[-1].end, span.end))
        else:
            merged.append(span)
    return merged


def clip_spans(spans: Iterable[Span], bounds: Span) -> list[Span]:
    """Return the non-empty intersections of `spans` with `bounds`."""
    return [
        Span(max(span.start, bounds.start), min(span.end, bounds.end))
        for span in spans
        if span.get_overlap(bounds) > 0
    ]


def find_uncovered(spans: Iterable[Span], bounds: Span) -> list[Span]:
    """Return the parts of `bounds` that no span covers."""
    covered = merge_spans(clip_spans(spans, bounds))
    edges = [bounds.start, *(edge for span in covered for edge in span)]
    pairs = zip(edges[::2], [*edges[1::2], bounds.end], strict=True)
    return [Span(start, end) for start, end in pairs if end > start]


def sum_seconds(spans: Iterable[Span]) -> float:
    return sum(span.seconds for span in spans)
