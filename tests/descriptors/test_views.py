import cv2
import numpy as np
import pytest

from vcdstream.descriptors.insets import InsetDetector
from vcdstream.descriptors.screens import ScreenDetector
from vcdstream.media.synthetic import generate_clip

SCREEN_CORNERS = np.float32([[0.12, 0.1], [0.93, 0.05], [0.88, 0.92], [0.08, 0.83]])


def simulate_camcorder(image):
    frame_corners = np.float32([[0, 0], [320, 0], [320, 180], [0, 180]])
    matrix = cv2.getPerspectiveTransform(frame_corners, SCREEN_CORNERS * np.float32([320, 180]))
    return cv2.warpPerspective(image, matrix, (320, 180), borderValue=(16, 16, 16))


@pytest.mark.parametrize("interval_seconds", [1 / 3, 2.0])
def test_inset_is_detected_and_expires_after_it_disappears(interval_seconds):
    rng, detector = np.random.default_rng(0), InsetDetector()
    boxes = []
    for frame_index in range(12):
        rgb = cv2.resize(rng.integers(0, 255, (9, 16, 3), np.uint8), (320, 180))
        if frame_index < 6:
            rgb[30:102, 150:278] = (20, 40, 250)
        boxes.append(detector.detect_inset(frame_index * interval_seconds, rgb))
    assert boxes[:6] == [(150, 30, 278, 102)] * 6
    assert boxes[-3:] == [None] * 3


def test_frame_size_change_resets_inset_detector():
    detector = InsetDetector()
    assert detector.detect_inset(0.0, np.zeros((180, 320, 3), np.uint8)) is None
    assert detector.detect_inset(0.3, np.zeros((758, 76, 3), np.uint8)) is None


def test_screen_corners_are_detected_and_expire_after_the_retention_time():
    detector, blank = ScreenDetector(), np.full((180, 320), 16, np.uint8)
    screen = cv2.cvtColor(generate_clip(1).render_frame(1.0), cv2.COLOR_RGB2GRAY) // 2 + 80
    expected = pytest.approx(SCREEN_CORNERS, abs=0.015)
    assert detector.detect_corners(0.0, simulate_camcorder(screen)) == expected
    assert detector.detect_corners(1.0, blank) == expected
    assert detector.detect_corners(2.0, blank) is None
