"""IBM's fusion: each method's best match, normalised and summed, with a bonus for agreement."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vcdstream.matching import thresholds
from vcdstream.matching.voting import VoteRun
from vcdstream.model.records import Span

MEDIAN_VOTES: Mapping[str, float] = {
    "pvcd-grey": 5.503,
    "correlogram": 0.295,
    "siftogram": 0.215,
    "activity": 0.766,
    "loudness": 2.24,
}
"""The votes of each method's median best match, measured by `tests/benchmarks/claims.py`."""


@dataclass(eq=False)
class MethodMatch:
    """A run at the peak of its votes, which is what P-VCD's Algorithm 4 returns."""

    method: str
    run: VoteRun
    votes: float = 0.0
    span: Span = Span(0.0, 0.0)  # noqa: RUF009
    offset: float = 0.0
    """Reference time less source time, averaged by votes."""

    def update_peak(self) -> None:
        first, last, votes = self.run.first, self.run.last, self.run.votes
        if votes > self.votes:
            self.offset += (last.reference_time - last.start - self.offset) * (
                1 - self.votes / votes
            )
            padding = thresholds.FUSION_MATCH_PADDING_SECONDS
            end = max(last.end + padding, self.span.end)
            self.votes, self.span = votes, Span(min(first.start, last.start) - padding, end)


def fuse_matches(
    matches: Sequence[MethodMatch], median_votes: Mapping[str, float]
) -> tuple[float, MethodMatch]:
    """Return the fused score of one copy's `matches`, and the strongest of them."""
    best = {match.method: match for match in sorted(matches, key=lambda match: match.votes)}
    scores = {match: match.votes / median_votes[name] for name, match in best.items()}
    strongest = max(scores, key=scores.__getitem__)
    agreement = sum(
        _compute_f1(strongest.span, match.span) for match in scores if match is not strongest
    )
    return sum(scores.values()) + thresholds.FUSION_AGREEMENT_BONUS * agreement, strongest


def _compute_f1(a: Span, b: Span) -> float:
    return 2 * max(a.get_overlap(b), 0) / (a.seconds + b.seconds)
