import random

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import maximum_bipartite_matching

from tests.factories import NOON, make_airing
from vcdstream.model.records import Span
from vcdstream.reports.assignment import assign_airings
from vcdstream.store.entries import LogEntry
from vcdstream.store.summaries import AiringSummary

TEMPLATE = AiringSummary.decode(LogEntry(make_airing(), NOON).encode().encode())


def count_maximum_matches(windows, airings):
    edges = np.array([[start <= a.start <= end for start, end in windows] for a in airings])
    return (maximum_bipartite_matching(csr_matrix(edges)) >= 0).sum()


@pytest.mark.parametrize("seed", range(40))
def test_matching_is_maximum_for_all_airings_and_for_full_airings(seed):
    rng = random.Random(seed)
    slots = [
        Span(start := NOON + 60 * rng.randrange(200), start + rng.choice([0, 0, 0, 900, 9000]))
        for _ in range(rng.randrange(1, 120))
    ]
    windows = [Span(start - 300, end + 300) for start, end in slots]
    airings = [
        TEMPLATE._replace(
            id=str(index),
            start=NOON + 60 * rng.randrange(200),
            extent="full" if index % 3 < 2 else "partial",
        )
        for index in range(rng.randrange(1, 120))
    ]
    matches = assign_airings(slots, windows, airings)
    assert all(windows[i].start <= a.start <= windows[i].end for i, a in matches.items())
    assert len({a.id for a in matches.values()}) == count_maximum_matches(windows, airings)
    assert sum(a.extent == "full" for a in matches.values()) == count_maximum_matches(
        windows, [a for a in airings if a.extent == "full"]
    )


def test_airing_is_matched_with_the_nearest_booking_and_then_the_shortest_slot():
    slots = [Span(NOON - 600, NOON + 600), Span(NOON + 60, NOON + 60), Span(NOON, NOON)]
    windows = [Span(start - 300, end + 300) for start, end in slots]
    assert list(assign_airings(slots, windows, [TEMPLATE])) == [2]
