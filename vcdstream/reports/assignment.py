"""Maximum bipartite matching of bookings and airings."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np

from vcdstream.model.records import Span
from vcdstream.store.summaries import AiringSummary
from vcdstream.util.arrays import Array

_COST_PER_SLOT_SECOND = 1e-9
"""Breaks a tie in distance in favour of the shorter slot."""
_MAX_SCALAR_CANDIDATE_COUNT = 16
"""Up to this many bookings, a Python loop is faster than NumPy."""
_UNREACHABLE = float("inf")


def assign_airings(
    slots: Sequence[Span], windows: Sequence[Span], airings: Sequence[AiringSummary]
) -> dict[int, AiringSummary]:
    """Return a maximum matching, by slot index. It prefers billable, full and near airings.

    An airing can be matched with `slots[i]` if it starts in `windows[i]`, which contains the
    slot's start.
    """
    if not slots or not airings:
        return {}
    order = sorted(range(len(slots)), key=lambda index: windows[index].start)
    matcher = _Matcher(
        [(*slots[index], *windows[index]) for index in order], [airing.start for airing in airings]
    )
    priorities = [
        (not airing.is_billable, airing.extent != "full", *nearest, index)
        for index, airing in enumerate(airings)
        if (nearest := matcher.find_nearest_free_booking(airing.start))
    ]
    for *_, booking_index, airing_index in sorted(priorities):
        matcher.add_airing(airing_index, booking_index)
    return {order[booking]: airings[airing] for airing, booking in matcher.matches.items()}


def _compute_costs(times: Array | float, bookings: Array) -> Array:
    start, end, window_start, window_end = bookings
    costs = np.maximum(np.maximum(start - times, times - end), 0)
    costs += (end - start) * _COST_PER_SLOT_SECOND
    return np.where((window_start <= times) & (times <= window_end), costs, _UNREACHABLE)


class _Matcher:
    """Kuhn's algorithm with a breadth-first search, on implicit edges."""

    def __init__(self, bookings: Sequence[tuple[float, ...]], times: Sequence[float]) -> None:
        """Each booking is the bounds of its slot and of its window, sorted by window start."""
        self._bookings, self._times = bookings, times
        self._window_starts = [booking[2] for booking in bookings]
        self._max_window_ends = list(accumulate((booking[3] for booking in bookings), max))
        self._airing_by_booking = np.full(len(bookings), -1)
        self._is_saturated = np.zeros(len(bookings), bool)
        """Set by a failed search: no later augmenting path can include these bookings."""
        self.matches: dict[int, int] = {}
        """The booking index of each matched airing index."""

    @cached_property
    def _columns(self) -> Array:
        return np.array(self._bookings, float).T.copy()

    @cached_property
    def _time_array(self) -> Array:
        return np.array(self._times)

    def _get_candidate_range(self, earliest: float, latest: float) -> tuple[int, int]:
        first_index = bisect_left(self._max_window_ends, earliest)
        return first_index, bisect_right(self._window_starts, latest)

    def find_nearest_free_booking(self, time: float) -> tuple[float, int] | None:
        """Return the cost and index of the best unmatched booking whose window contains `time`."""
        low, high = self._get_candidate_range(time, time)
        if high - low > _MAX_SCALAR_CANDIDATE_COUNT:
            costs = _compute_costs(time, self._columns[:, low:high])
            costs[self._airing_by_booking[low:high] >= 0] = _UNREACHABLE
            best = int(costs.argmin())
            return (float(costs[best]), low + best) if costs[best] < _UNREACHABLE else None
        candidates = [
            (max(start - time, time - end, 0) + (end - start) * _COST_PER_SLOT_SECOND, index)
            for index, (start, end, _, window_end) in enumerate(self._bookings[low:high], low)
            if time <= window_end and self._airing_by_booking[index] < 0
        ]
        return min(candidates) if candidates else None

    def add_airing(self, airing_index: int, preferred_booking: int) -> None:
        """Match the airing, if that is possible while all matched airings stay matched."""
        if self._airing_by_booking[preferred_booking] < 0:
            self._match_pair(airing_index, preferred_booking)
        elif nearest := self.find_nearest_free_booking(self._times[airing_index]):
            self._match_pair(airing_index, nearest[1])
        elif len(self.matches) < len(self._bookings):
            self._augment_matching(airing_index)

    def _match_pair(self, airing_index: int, booking_index: int) -> None:
        self._airing_by_booking[booking_index] = airing_index
        self.matches[airing_index] = booking_index

    def _augment_matching(self, root_index: int) -> None:
        is_visited = self._is_saturated.copy()
        predecessors = np.empty(len(self._bookings), int)
        frontier = np.array([root_index])
        while len(frontier):
            frontier = frontier[self._time_array[frontier].argsort()]
            times = self._time_array[frontier]
            low, high = self._get_candidate_range(times[0], times[-1])
            indices = low + np.flatnonzero(~is_visited[low:high])
            columns = self._columns[:, indices]
            # If a window contains any of `times`, it contains a neighbour of its slot's start.
            after = times.searchsorted(columns[0]).clip(max=len(times) - 1)
            before = (after - 1).clip(min=0)
            costs_before, costs_after = (_compute_costs(times[i], columns) for i in (before, after))
            predecessors[indices] = frontier[np.where(costs_before < costs_after, before, after)]
            costs = np.minimum(costs_before, costs_after)
            indices, costs = indices[costs < _UNREACHABLE], costs[costs < _UNREACHABLE]
            is_visited[indices] = True
            frontier = self._airing_by_booking[indices]
            if (is_free := frontier < 0).any():
                free_booking: int | None = int(indices[is_free][costs[is_free].argmin()])
                while free_booking is not None:
                    moved_airing = int(predecessors[free_booking])
                    previous_booking = self.matches.get(moved_airing)
                    self._match_pair(moved_airing, free_booking)
                    free_booking = previous_booking
                return
        self._is_saturated = is_visited
