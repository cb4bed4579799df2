import numpy as np
import pytest

from vcdstream.matching.tracks import TimeAlignment
from vcdstream.matching.video.line_fit import LineFit


@pytest.mark.parametrize("speed", [0.8, 25 / 24, 1.0, 1.25])
def test_line_fit_recovers_speed_from_noisy_points(speed):
    rng = np.random.default_rng(0)
    truth = TimeAlignment(86_400.0, 3.0, speed)
    fit = LineFit(TimeAlignment(86_400.0, 3.0, round(speed, 1)), 0.5)
    for time in 86_400 + np.arange(0, 10, 0.5):
        fit.add_point(time, truth.to_reference(time) + rng.uniform(-0.02, 0.02), 0.8)
    assert fit.time_alignment.speed == pytest.approx(speed, abs=0.005 * (speed != 1))
    assert fit.time_alignment.to_reference(86_410) == pytest.approx(
        truth.to_reference(86_410), abs=0.04
    )
