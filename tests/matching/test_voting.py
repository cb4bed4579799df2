import random

import pytest

from vcdstream.matching.thresholds import VOTE_MISS_PENALTY
from vcdstream.matching.voting import OffsetVoter
from vcdstream.methods.base import Neighbour


def find_best_batch_run(chunks, version, offset):
    """Return the best run's score, start and end at one offset, by Algorithms 4 and 5."""
    best, start, score = (0.0, None, None), None, 0.0
    for time, neighbours in enumerate(chunks):
        votes = [
            neighbour.vote
            for name, neighbour in neighbours
            if (name, neighbour.reference_time - time) == (version, offset)
        ]
        score += max(votes, default=-VOTE_MISS_PENALTY)
        if score < 0:
            start, score = None, 0.0
        elif votes:
            start = time if start is None else start
            best = max(best, (score, start, time), key=lambda run: run[0])
    return best


@pytest.mark.parametrize("seed", range(30))
def test_best_streaming_run_equals_batch_algorithm(seed):
    rng = random.Random(seed)
    copies = [(version, offset) for version in "ab" for offset in (0, 7, 30)]
    chunks = [
        [
            (version, Neighbour(0, time, time + 1, time + offset, rng.uniform(0.01, 0.5)))
            for version, offset in rng.choices(copies, k=rng.choice([0, 0, 1, 3]))
        ]
        for time in range(80)
    ]
    voter, best = (
        OffsetVoter(chunk_seconds=1, max_gap_seconds=100),
        dict.fromkeys(copies, (0.0, None, None)),
    )
    for chunk in chunks:
        for run in voter.add_neighbours(chunk):
            copy = run.version, run.last.reference_time - run.last.start
            best[copy] = max(
                best[copy],
                (run.votes, run.first.start, run.last.start),
                key=lambda result: result[0],
            )
    for copy in copies:
        assert best[copy] == pytest.approx(find_best_batch_run(chunks, *copy))


@pytest.mark.parametrize("speed", [0.8, 1.25])
def test_run_tracks_drifting_offset(speed):
    voter = OffsetVoter(chunk_seconds=1)
    for time in range(60):
        [run] = voter.add_neighbours([("a", Neighbour(0, time, time + 1, time * speed, 0.5))])
    assert (run.first.start, run.votes) == (0, 30)


def test_old_runs_expire():
    voter = OffsetVoter()
    for time in range(500):
        voter.add_neighbours([(str(time), Neighbour(0, time, time, 0, 1.0))])
    assert len(voter._runs) < 12
