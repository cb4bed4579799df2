"""Copies that an uploader has disguised are found once, with their true speed."""

import cv2
import numpy as np
import pytest

import vcdstream
from tests.footage import encode_cached, generate_clip, make_feed_file
from vcdstream.descriptors.keypoints import find_keypoints, negate_keypoints

CLIP = generate_clip(1, 6).mute_audio()


@pytest.fixture(scope="module")
def library():
    library = vcdstream.Library()
    library.add(encode_cached(CLIP), "clip")
    return library


def scan_copy(library, copy, profile="default"):
    return list(vcdstream.scan(make_feed_file(1, copy, 1), library, profile))


def pixelate_frame(frame):
    blocks = cv2.resize(frame, (64, 36), interpolation=cv2.INTER_AREA)
    return cv2.resize(blocks, frame.shape[1::-1], interpolation=cv2.INTER_NEAREST)


@pytest.mark.parametrize("speed", [0.5, 1.5, 2])
def test_retimed_copy_is_one_airing_with_its_true_speed(library, speed):
    copy = CLIP.cut_interval(0, 4 if speed < 1 else 6).change_speed(speed)
    [airing] = scan_copy(library, copy)
    assert airing.transform.speed == pytest.approx(speed, rel=0.03)
    assert airing.source_span == pytest.approx((1, 1 + copy.seconds), abs=0.2)


def test_broadcast_range_does_not_report_its_limit_as_the_speed(library):
    airings = scan_copy(library, CLIP.change_speed(1.5), "broadcast")
    assert [airing.transform.speed for airing in airings] == [pytest.approx(1.5, abs=0.1)]


@pytest.mark.parametrize(
    ("edit", "profile"),
    [
        (np.invert, "chunks"),
        (np.invert, "keypoints"),
        (lambda frame: frame // 64 * 64 + 32, "default"),
        (pixelate_frame, "default"),
    ],
    ids=["negative-chunks", "negative-keypoints", "posterised", "pixelated"],
)
def test_filtered_copy_is_one_airing(library, edit, profile):
    [airing] = scan_copy(library, CLIP.cut_interval(0, 4).map_frames(edit), profile)
    assert airing.source_span == pytest.approx((1, 5), abs=0.2)


def test_negated_keypoints_equal_those_of_the_negative_image():
    luma = cv2.cvtColor(CLIP.render_frame(1), cv2.COLOR_RGB2GRAY)
    expected, actual = find_keypoints(~luma, 50), negate_keypoints(find_keypoints(luma, 50))
    distances = np.linalg.norm(expected.descriptors[:, None] - actual.descriptors, axis=2)
    assert np.median(distances.min(axis=1)) < 0.02
    angle_errors = expected.geometry[:, 3] - actual.geometry[distances.argmin(axis=1), 3]
    assert np.median(np.cos(angle_errors)) > 0.99
