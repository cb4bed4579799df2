import random

import pytest

from vcdstream.model.records import Span
from vcdstream_daemon.ingest.stream_clock import StreamClock

START_TIME = 1_800_000_000.0


def build_clock(arrivals, jitter=1.0):
    """Return a finalized clock for `arrivals`, each (position, seconds after `START_TIME`)."""
    clock = StreamClock(jitter)
    for position, delay in arrivals:
        clock.record_arrival(position, START_TIME + delay)
    clock.finalize_times(START_TIME + delay)
    return clock


def generate_positions(start, end, step=0.1):
    return [start + n * step for n in range(round((end - start) / step))]


def test_initial_burst_is_backdated():
    clock = build_clock(
        (position, max(position - 20, position / 100)) for position in generate_positions(0, 60)
    )
    assert [
        clock.get_timestamp(position) - START_TIME for position in (0, 10, 50)
    ] == pytest.approx([-20, -10, 30], abs=0.1)


@pytest.mark.parametrize("drift", [-2e-4, 0, 2e-4])
def test_clock_follows_drift_over_days(drift):
    rng, end = random.Random(1), 2 * 86400
    clock = build_clock(
        (position, position * (1 + drift) + rng.uniform(0, 0.5)) for position in range(0, end, 2)
    )
    assert clock.get_timestamp(end - 60) - START_TIME == pytest.approx(
        (end - 60) * (1 + drift), abs=0.2
    )
    assert clock.get_timestamp(end - 30) - clock.get_timestamp(end - 60) == pytest.approx(
        30, abs=0.2
    )
    assert len(clock.get_clock_spans(Span(end - 7200, end - 60))) == 1


def test_recovered_stall_is_not_a_gap():
    clock = build_clock(
        (position, 28 + (position - 20) / 100 if 20 < position < 28 else position + 0.08)
        for position in generate_positions(0, 60)
    )
    assert clock.get_clock_spans(Span(0, 59)) == [
        pytest.approx((START_TIME, START_TIME + 59), abs=0.15)
    ]


def test_lost_media_is_a_gap():
    clock = build_clock(
        (position, position + 7 * (position >= 20)) for position in generate_positions(0, 60)
    )
    expected = [(START_TIME, START_TIME + 20), (START_TIME + 27, START_TIME + 66)]
    assert clock.get_clock_spans(Span(0, 59)) == [
        pytest.approx(span, abs=0.35) for span in expected
    ]


def test_segment_jitter_is_not_a_gap():
    rng = random.Random(2)
    delays = [rng.uniform(0, 4) for _ in range(200)]
    clock = build_clock(
        (
            (position, position // 6 * 6 + 6 + delays[int(position // 6)])
            for position in generate_positions(0, 1200)
        ),
        jitter=13,
    )
    assert len(clock.get_clock_spans(Span(0, 1199))) == 1
    assert clock.get_timestamp(600) - START_TIME == pytest.approx(600, abs=1)


@pytest.mark.parametrize("speed", [2, 30, 1000])
def test_feed_faster_than_real_time_is_dated_by_arrival(speed):
    clock = build_clock((position, position / speed) for position in generate_positions(0, 900))
    for position in (0, 100, 899):
        assert clock.get_timestamp(position) - START_TIME == pytest.approx(
            position / speed, abs=0.3
        )


@pytest.mark.parametrize("seed", range(30))
def test_times_are_monotonic_precede_arrival_and_are_stable_once_finalized(seed):
    rng, clock = random.Random(seed), StreamClock()
    now, interval_factor, arrivals, finalized_times = START_TIME, 1.0, {}, {}
    for position in generate_positions(0, 150, 0.3):
        if rng.random() < 0.03:
            interval_factor = rng.choice([0, 0.1, 0.9, 1, 1, 1, 1.2])
            now += rng.choice([0, 0, 0.5, 8])
        arrivals[position] = now = now + 0.3 * interval_factor + 1e-3
        clock.record_arrival(position, now)
        if clock.is_ready(now):
            finalized_times.setdefault(
                clock.finalized_position - 0.01,
                clock.get_timestamp(clock.finalized_position - 0.01),
            )
    clock.finalize_times(now + 1)
    times = [clock.get_timestamp(position) for position in arrivals]
    assert times == sorted(times)
    assert all(
        clock.get_timestamp(position) <= arrival + 1e-3 for position, arrival in arrivals.items()
    )
    assert all(
        clock.get_timestamp(at) == pytest.approx(time, abs=0.011)
        for at, time in finalized_times.items()
    )


def test_stream_dates_override_arrival_times():
    clock = StreamClock()
    for position, date in [(5, 100), (11, 106.01), (17, 112.1), (23, 500)]:
        clock.record_stream_date(position, START_TIME + date)
        clock.record_arrival(position + 1, 0)
    expected = [(START_TIME + 100, START_TIME + 118.1), (START_TIME + 500, START_TIME + 502)]
    assert clock.get_clock_spans(Span(5, 25)) == [
        pytest.approx(span, abs=1e-3) for span in expected
    ]
    assert clock(5).isoformat() == "2027-01-15T08:01:40+00:00"
