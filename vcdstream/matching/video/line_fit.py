"""Fits a time alignment to pairs of source time and reference time that motion has determined."""

import math

import numpy as np

from vcdstream.matching import thresholds
from vcdstream.matching.tracks import TimeAlignment


def get_speed_limits(speed: float) -> tuple[float, float]:
    """Return the limits within which a copy that was first aligned at `speed` is refitted."""
    is_broadcast_speed = (
        min(thresholds.CANDIDATE_SPEEDS) <= speed <= max(thresholds.CANDIDATE_SPEEDS)
    )
    nominal_speed = 1.0 if is_broadcast_speed else speed
    return nominal_speed * thresholds.MIN_SPEED_RATIO, nominal_speed * thresholds.MAX_SPEED_RATIO


class LineFit:
    """Weighted least squares, with a prior that the speed is 1.

    A point's weight decays exponentially with `time_constant_seconds` as later points are added.
    """

    def __init__(
        self,
        initial: TimeAlignment,
        weight: float,
        time_constant_seconds: float = math.inf,
        speed_limits: tuple[float, float] = (thresholds.MIN_FITTED_SPEED, math.inf),
    ) -> None:
        self._min_speed, self._max_speed = speed_limits
        self._origin, self._latest_time = initial, initial.source_time
        self._time_constant_seconds = time_constant_seconds
        self._sums = np.zeros(5)
        self.is_unit_speed = False
        """Set while other evidence shows that the speed is 1, so that only the offset is fitted."""
        radius = thresholds.INITIAL_FIT_RADIUS_SECONDS
        weight = max(weight, thresholds.MIN_INITIAL_FIT_WEIGHT)
        for time in (initial.source_time - radius, initial.source_time + radius):
            self._accumulate_point(time, initial.to_reference(time), weight)

    def add_point(self, time: float, reference_time: float, weight: float) -> None:
        self._sums *= math.exp(-abs(time - self._latest_time) / self._time_constant_seconds)
        self._latest_time = time
        self._accumulate_point(time, reference_time, weight)

    @property
    def time_alignment(self) -> TimeAlignment:
        total_weight, sum_x, sum_y, sum_xx, sum_xy = self._sums.tolist()
        mean_x, mean_y = sum_x / total_weight, sum_y / total_weight
        scatter = sum_xx - total_weight * mean_x * mean_x
        speed = (sum_xy - total_weight * mean_x * mean_y) / scatter
        drift_seconds = abs(speed - 1) * math.sqrt(scatter / max(total_weight, 1))
        if self.is_unit_speed or drift_seconds < thresholds.TIMING_JITTER_SECONDS:
            speed = 1.0
        return TimeAlignment(
            self._origin.source_time + mean_x,
            self._origin.reference_time + mean_y,
            min(max(speed, self._min_speed), self._max_speed),
        )

    def _accumulate_point(self, time: float, reference_time: float, weight: float) -> None:
        x, y = time - self._origin.source_time, reference_time - self._origin.reference_time
        self._sums += np.array([1, x, y, x * x, x * y]) * weight
