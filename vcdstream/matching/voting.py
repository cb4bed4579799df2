"""P-VCD's voting (Algorithms 4 and 5), applied to a stream.

The paper finds the best run at each fixed offset of a finished query. Here a run is kept while its
votes stay above zero, and its offset follows its latest neighbour, so that the speed may differ.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from vcdstream.matching import thresholds
from vcdstream.matching.tracks import Hypothesis, TimeAlignment
from vcdstream.methods.base import Neighbour
from vcdstream.model.records import Span
from vcdstream.model.references import Reference


@dataclass(slots=True)
class VoteRun:
    """Neighbours from one reference at approximately one offset."""

    version: str
    first: Neighbour
    last: Neighbour
    votes: float

    def get_offset_error(self, neighbour: Neighbour) -> float:
        """Return the seconds between `neighbour` and the run's prediction, less allowed drift."""
        elapsed = neighbour.start - self.last.start
        expected = self.last.reference_time + elapsed * self.last.speed
        drift_interval = min(abs(elapsed), thresholds.VOTE_MAX_DRIFT_INTERVAL_SECONDS)
        max_drift = thresholds.VOTE_MAX_SPEED_ERROR * drift_interval
        return abs(neighbour.reference_time - expected) - max_drift

    def to_hypothesis(self, reference: Reference) -> Hypothesis:
        """Return the hypothesis that the latest neighbour is a copy of `reference`."""
        last = self.last
        span = Span(last.start, last.end)
        alignment = TimeAlignment(last.start, last.reference_time, last.speed)
        return Hypothesis(
            reference, span, alignment, self.votes, last.homography, last.pitch, last.is_negative
        )


class OffsetVoter:
    """Groups neighbours into runs. Each `chunk_seconds` without one costs a run one miss."""

    def __init__(
        self,
        chunk_seconds: float = thresholds.VOTE_CHUNK_SECONDS,
        offset_tolerance_seconds: float = thresholds.VOTE_OFFSET_TOLERANCE_SECONDS,
        max_gap_seconds: float = thresholds.VOTE_MAX_GAP_SECONDS,
    ) -> None:
        self._chunk_seconds = chunk_seconds
        self._offset_tolerance_seconds = offset_tolerance_seconds
        self._max_gap_seconds = max_gap_seconds
        self._runs: list[VoteRun] = []

    def add_neighbours(self, neighbours: Iterable[tuple[str, Neighbour]]) -> list[VoteRun]:
        """Add the (version, neighbour) pairs of the next chunks. Return the runs that they join."""
        chunks = defaultdict(list)
        for version, neighbour in neighbours:
            chunks[neighbour.start].append((version, neighbour))
        updated_runs: dict[int, VoteRun] = {}
        for start in sorted(chunks):
            self._runs = [run for run in self._runs if self._get_remaining_votes(run, start) >= 0]
            voted_run_ids: set[int] = set()
            for version, neighbour in sorted(chunks[start], key=lambda pair: -pair[1].vote):
                run = self._find_or_create_run(version, neighbour)
                if id(run) not in voted_run_ids:
                    voted_run_ids.add(id(run))
                    run.votes = self._get_remaining_votes(run, start) + neighbour.vote
                    run.last = neighbour
                    updated_runs[id(run)] = run
        return list(updated_runs.values())

    def _get_remaining_votes(self, run: VoteRun, time: float) -> float:
        """Return a run's votes just before `time`, less the misses since its last neighbour."""
        elapsed = time - run.last.start
        if elapsed > self._max_gap_seconds:
            return -1.0
        return run.votes - thresholds.VOTE_MISS_PENALTY * max(elapsed / self._chunk_seconds - 1, 0)

    def _find_or_create_run(self, version: str, neighbour: Neighbour) -> VoteRun:
        runs = (run for run in self._runs if run.version == version)
        run = min(runs, key=lambda run: run.get_offset_error(neighbour), default=None)
        if run is None or run.get_offset_error(neighbour) > self._offset_tolerance_seconds:
            run = VoteRun(version, neighbour, neighbour, 0.0)
            self._runs.append(run)
        return run
