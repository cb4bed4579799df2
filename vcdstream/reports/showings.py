"""Derives what is billed from the log: one airing for each showing, with all its alterations."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median_high

from vcdstream.model.alterations import describe_loudness_deviation
from vcdstream.model.records import Span
from vcdstream.store.summaries import AiringSummary

MAX_PIECE_DELAY_SECONDS = 2.5
"""How much later a piece of a showing may start than its position in the reference implies."""
MAX_PIECE_OVERLAP_SECONDS = 1.0
"""Pieces that share more of the reference than this are separate showings."""


def add_loudness_alterations(airings: Sequence[AiringSummary]) -> list[AiringSummary]:
    """Mark each airing whose level is far from the median level of its source."""
    levels: dict[str, list[float]] = defaultdict(list)
    for airing in airings:
        if airing.loudness_lufs is not None:
            levels[airing.source].append(airing.loudness_lufs)
    typical_levels = {source: median_high(values) for source, values in levels.items()}
    return [
        airing._replace(alterations=[*airing.alterations, deviation])
        if airing.loudness_lufs is not None
        and (
            deviation := describe_loudness_deviation(
                airing.loudness_lufs, typical_levels[airing.source]
            )
        )
        else airing
        for airing in airings
    ]


def join_showing_pieces(airings: Sequence[AiringSummary]) -> list[AiringSummary]:
    """Replace the pieces of a cut-down, or of a showing without its middle, by one airing.

    `airings` must be sorted by start, as the result is.
    """
    showings: list[AiringSummary] = []
    latest: dict[tuple[str, str], tuple[int, list[AiringSummary]]] = {}
    for airing in airings:
        if airing.extent != "full" and airing.ended and airing.review != "rejected":
            key = airing.source, airing.reference
            index, pieces = latest.get(key, (0, []))
            if pieces and _continues_showing(pieces, airing):
                pieces.append(airing)
                showings[index] = _merge_pieces(pieces)
                continue
            latest[key] = len(showings), [airing]
        showings.append(airing)
    return showings


def _continues_showing(pieces: Sequence[AiringSummary], airing: AiringSummary) -> bool:
    previous = pieces[-1]
    skipped_seconds = max(airing.reference_start - previous.reference_end, 0)
    reference_span = Span(airing.reference_start, airing.reference_end)
    return airing.start - previous.end <= skipped_seconds + MAX_PIECE_DELAY_SECONDS and all(
        reference_span.get_overlap(Span(piece.reference_start, piece.reference_end))
        <= MAX_PIECE_OVERLAP_SECONDS
        for piece in pieces
    )


def _merge_pieces(pieces: Sequence[AiringSummary]) -> AiringSummary:
    """Return the most reliable piece, extended over all of them."""
    best = max(pieces, key=lambda p: (p.extent == "partial", not p.alternatives, p.seconds))
    return best._replace(
        start=pieces[0].start,
        end=max(piece.end for piece in pieces),
        seconds=sum(piece.seconds for piece in pieces),
        reference_start=pieces[0].reference_start,
        coverage=round(min(sum(piece.coverage for piece in pieces), 1.0), 3),
        interrupted=any(piece.interrupted for piece in pieces),
        has_differences=any(piece.has_differences for piece in pieces) or best.has_differences,
        alterations=list(dict.fromkeys(text for piece in pieces for text in piece.alterations)),
        piece_count=len(pieces),
    )
