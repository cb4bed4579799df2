"""Selects the neighbours to verify, because one verification costs as much as 100 lookups."""

from collections import defaultdict
from collections.abc import Iterator

from vcdstream.matching import thresholds
from vcdstream.methods.base import Neighbour
from vcdstream.methods.messages import VersionedNeighbours


class CandidateFilter:
    def __init__(self) -> None:
        self._backoffs: dict[str, dict[int, tuple[int, float]]] = defaultdict(dict)
        """By version and reference second: the count since it last aired, and the first vote."""

    def select_candidates(self, neighbours: VersionedNeighbours) -> Iterator[tuple[str, Neighbour]]:
        """Yield each reference's best neighbour per window, if it is close to the best of all."""
        window = thresholds.LOOKBACK_CANDIDATE_WINDOW_SECONDS
        best_by_window = {
            (version, neighbour.start // window): neighbour
            for version, neighbour in sorted(neighbours, key=lambda pair: pair[1].vote)
        }
        for (version, _), neighbour in best_by_window.items():
            best_vote = max(
                other.vote for _, other in neighbours if abs(other.start - neighbour.start) < window
            )
            is_competitive = neighbour.vote >= best_vote - thresholds.LOOKBACK_SIMILARITY_MARGIN
            if is_competitive and self._count_occurrence(version, neighbour):
                yield version, neighbour

    def reset_backoff(self, version: str) -> None:
        self._backoffs.pop(version, None)

    def _count_occurrence(self, version: str, neighbour: Neighbour) -> bool:
        """Return whether this is occurrence 1, 2, 4, 8... of a reference frame without an airing.

        This backs off exponentially from frames that recur in other footage, such as a studio's.
        """
        backoffs, second = self._backoffs[version], int(neighbour.reference_time)
        count, first_vote = backoffs.get(second, (0, 0.0))
        if neighbour.vote > first_vote + thresholds.LOOKBACK_SIMILARITY_MARGIN:
            count, first_vote = 0, neighbour.vote
        backoffs[second] = count + 1, first_vote
        return count & (count + 1) == 0
