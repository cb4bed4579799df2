"""Seeded synthetic scenes that a detector should distinguish."""

from functools import cache

import cv2
import numpy as np

from vcdstream.media.synthetic import SyntheticClip

SCENE_KINDS = "pitch", "chart", "studio"


@cache
def draw_scene(kind, seed):
    rng = np.random.default_rng([seed, *kind.encode()])
    base = {"pitch": (50, 140, 50), "chart": (60, 110, 210), "studio": (150, 50, 40)}
    picture = np.full((180, 320, 3), base.get(kind, (200, 190, 60)) + rng.integers(-15, 15, 3))
    picture = picture.astype(np.uint8)
    for _ in range(14):
        x, y, size = (int(rng.integers(5, limit)) for limit in (315, 175, 30))
        light = tuple(map(int, rng.integers(190, 255, 3)))
        if kind == "pitch":
            cv2.line(picture, (x, 0), (x + size, 180), light, 2)
        elif kind == "chart":
            cv2.circle(picture, (x, y), size, light, -1)
        elif kind == "studio":
            cv2.rectangle(picture, (x, y), (x + 2 * size, y + size), (size, size, size), -1)
        else:
            cv2.putText(picture, str(rng.random()), (x - 99, y), 0, 0.7, (90, 0, 120), 2)
    return cv2.add(picture, rng.integers(0, 12, picture.shape, np.uint8))


def make_scene_clip(kind, seconds, seed=500):
    """Return a clip with a cut every two seconds."""
    return SyntheticClip(
        seconds, lambda time: draw_scene(kind, seed + int(time / 2)), np.zeros_like
    )


def save_image(path, rgb):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), rgb[..., ::-1])[1].tobytes())
    return path


def write_example_directory(root, kinds=SCENE_KINDS, seeds=range(10)):
    for kind in kinds:
        for seed in seeds:
            save_image(root / kind / f"{seed}.jpg", draw_scene(kind, seed))
    return root
