import cv2
import numpy as np

from tests.matching.fake_tracks import make_reference
from vcdstream.media.detail import MAX_DETAIL_BYTES_PER_SECOND, DetailWriter, read_detail_frame
from vcdstream.media.samples import DetailFrame
from vcdstream.model.references import MAX_DETAIL_SECONDS, InMemoryReferenceStore


def encode_frames(images, frame_rate, seconds):
    writer = DetailWriter()
    for index, image in enumerate(images):
        writer.add_detail_frame(DetailFrame(index / frame_rate, image))
    return writer.finish_encoding(seconds)


def test_busy_video_keeps_to_the_byte_budget():
    rng = np.random.default_rng(0)
    images = [cv2.resize(rng.integers(80, 170, (18, 32), np.uint8), (320, 180)) for _ in range(25)]
    size = sum(map(len, encode_frames(images, 12.5, 2).values()))
    assert size <= 2 * MAX_DETAIL_BYTES_PER_SECOND


def test_frame_is_read_at_its_time_across_segments_and_changes_of_size():
    images = [np.full((36, 64) if n < 4 else (48, 64), 40 * n, np.uint8) for n in range(6)]
    store, reference = InMemoryReferenceStore(), make_reference(seconds=6)
    store.put_reference(reference, encode_frames(images, 1, 6), None)
    levels = [read_detail_frame(store, reference, time).mean() for time in (0.5, 3.9, 4.1, 99)]
    assert np.allclose(levels, [0, 120, 160, 200], atol=3)


def test_long_reference_has_no_detail():
    assert not encode_frames([np.zeros((36, 64), np.uint8)], 1, MAX_DETAIL_SECONDS + 1)
