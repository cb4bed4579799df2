"""Reading of example directories, including irregular ones."""

import os

import cv2
import numpy as np
import pytest

from tests.concepts.scenes import draw_scene, make_scene_clip, save_image, write_example_directory
from tests.footage import encode_cached
from vcdstream.concepts import examples
from vcdstream.concepts.image_reader import read_image
from vcdstream.media.synthetic import concatenate_clips, generate_black_clip
from vcdstream.util.errors import VcdstreamError


def read_with_warnings(root):
    warnings = []
    return examples.read_training_set(root, warnings.append, lambda *_: None), warnings


def test_system_files_are_ignored_and_unreadable_files_are_reported(tmp_path):
    write_example_directory(tmp_path, ["pitch", "chart"], range(8))
    save_image(tmp_path / "pitch" / "more" / "Ünï.PNG", draw_scene("pitch", 9))
    save_image(tmp_path / "pitch" / "x.jpg", draw_scene("pitch", 10)).rename(
        tmp_path / "pitch" / "download"
    )
    save_image(tmp_path / "__MACOSX" / "a.jpg", draw_scene("pitch", 0))
    save_image(tmp_path / "loose.jpg", draw_scene("pitch", 0))
    for name in "._0.jpg", "Thumbs.db", "9.jpg.part", "broken.jpg", "notes.txt":
        (tmp_path / "chart" / name).write_text("not a picture")
    (tmp_path / "chart" / "empty.png").touch()
    os.mkfifo(tmp_path / "chart" / "pipe")

    training_set, warnings = read_with_warnings(tmp_path)

    assert [example.concept for example in training_set] == ["chart"] * 8 + ["pitch"] * 10
    assert len(warnings) == 5
    for word in "1 file(s)", "broken.jpg: the image is damaged", "notes.txt", "empty.png", "pipe":
        assert any(word in warning for warning in warnings)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({}, "has no subdirectories"),
        ({"pitch": 8}, "only the concept pitch"),
        ({"pitch": 8, "chart": 7}, r"chart has 7 example\(s\), and needs at least 8"),
    ],
)
def test_insufficient_examples_are_rejected(tmp_path, counts, message):
    for kind, count in counts.items():
        write_example_directory(tmp_path, [kind], range(count))
    with pytest.raises(VcdstreamError, match=message):
        read_with_warnings(tmp_path)


def test_clip_gives_one_example_per_second_except_blank_frames(tmp_path):
    clip = encode_cached(
        concatenate_clips(make_scene_clip("pitch", 4), generate_black_clip(3)), audio=None
    )
    training_set = examples.read_examples("pitch", clip, pytest.fail)
    assert len(training_set) in (4, 5)
    assert all(examples.decode_jpeg(example.jpeg)[..., 1].mean() > 100 for example in training_set)


def test_excess_examples_are_subsampled_with_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "MAX_EXAMPLES_PER_CONCEPT", 8)
    training_set, warnings = read_with_warnings(
        write_example_directory(tmp_path, ["pitch", "chart"])
    )
    assert len({example.origin for example in training_set}) == 16
    assert warnings[0] == "chart exceeds the example limit: 8 are used"


def test_read_image_normalizes_depth_alpha_and_size(tmp_path):
    rgb = draw_scene("chart", 0)
    bgr = rgb[..., ::-1]
    variants = {
        "deep.png": bgr.astype(np.uint16) * 257,
        "alpha.png": cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA),
        "large.tiff": bgr.repeat(3, 0).repeat(3, 1),
        "plain.bmp": bgr,
    }
    for name, pixels in variants.items():
        cv2.imwrite(str(tmp_path / name), pixels)
        assert np.array_equal(read_image(tmp_path / name), rgb), name
