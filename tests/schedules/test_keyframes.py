"""Repeats the timing-sensitive cases on key frames 2 s apart, as large video is sampled."""

from functools import partial

import pytest

from tests.schedules import schedule, test_formats, test_shared_material, test_versions
from vcdstream.media.video_decoder import VideoDecoder


@pytest.fixture(autouse=True)
def keyframes_only(monkeypatch):
    monkeypatch.setattr(VideoDecoder, "is_high_resolution", True)
    monkeypatch.setattr(
        schedule, "make_feed_file", partial(schedule.make_feed_file, keyframe_interval_seconds=2)
    )


def test_cut_down_is_distinguished_from_its_parent():
    test_versions.test_cut_down_is_distinguished_from_its_parent()


def test_episodes_that_share_a_title_sequence():
    test_shared_material.test_episodes_that_share_a_title_sequence(16, ".mp4")


def test_copies_at_the_very_start_and_end_of_a_file(advert_library, spot):
    test_formats.test_copies_at_the_very_start_and_end_of_a_file(advert_library, spot, None)
