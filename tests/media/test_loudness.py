"""The expected values are those of EBU Tech 3341: a stereo 1 kHz sine at -23 dBFS is -23 LUFS."""

from dataclasses import replace

import av
import numpy as np
import pytest

from vcdstream.media.loudness import LoudnessMeter
from vcdstream.model.records import Airing

SAMPLE_RATE, FRAME_SAMPLES = 16000, 4000


def measure_airing(levels_db, start, end, layout="stereo", track_count=1, lost_seconds=()):
    """Play one second of sine for each of `levels_db`. The airing is reported 2 s late."""
    meter, channel_count = LoudnessMeter(), av.AudioLayout(layout).nb_channels
    airing = Airing("start", "id", "one", "ad", start, end, 0, end - start)
    sine = np.sin(2 * np.pi * 1000 * np.arange(FRAME_SAMPLES) / SAMPLE_RATE)
    for time in np.arange(0, len(levels_db), FRAME_SAMPLES / SAMPLE_RATE):
        samples = np.repeat(sine * 10 ** (levels_db[int(time)] / 20), channel_count)
        for track_index in range(0 if int(time) in lost_seconds else track_count):
            frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", layout)
            frame.sample_rate = SAMPLE_RATE
            meter.add_frame(track_index, frame, time)
        if time == start + 2:
            assert meter.annotate_events([airing]) == [airing]
    return meter.annotate_events([replace(airing, event="end")])[0].loudness_lufs


@pytest.mark.parametrize(
    ("layout", "track_count", "expected"),
    [
        ("stereo", 1, -23),
        ("mono", 1, -26),
        ("mono", 2, -23),
        ("5.1", 1, -18.4),
        ("16 channels", 1, -14),
    ],
)
def test_channels_and_tracks_are_weighted_and_summed(layout, track_count, expected):
    actual = measure_airing([-3, -23, -23, -23, -3], 1, 4, layout, track_count)
    assert actual == pytest.approx(expected, abs=0.15)


def test_airing_longer_than_the_buffer_is_gated_as_a_whole():
    levels_db = [-3] * 2 + [-23] * 20 + [-90] * 5 + [-36] * 5 + [-3] * 3
    assert measure_airing(levels_db, 2, 32) == pytest.approx(-23, abs=0.15)


def test_silent_or_mostly_undecoded_airing_has_no_loudness():
    assert measure_airing([-90] * 5, 1, 4) is None
    assert measure_airing([-23] * 8, 1, 7, lost_seconds=(2, 3, 4)) is None
    assert measure_airing([-23] * 8, 1, 7, lost_seconds=(2,)) == pytest.approx(-23, abs=0.15)
