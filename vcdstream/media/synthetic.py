"""Procedural video and audio for demos and tests. Each seed gives a different clip and music.

A `SyntheticClip` defines frames and samples as functions of time, so edits are lazy until
`write_clip` encodes the result. The numbers in the generators only set the appearance and sound.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from numpy.random import Generator, default_rng

from vcdstream.util.arrays import Array

FrameSize = tuple[int, int]
DEFAULT_FRAME_SIZE = (320, 180)
SYNTHETIC_SAMPLE_RATE = 24000
AUDIO_CODEC_BY_SUFFIX = {
    ".wav": "pcm_s16le",
    ".mp3": "mp3",
    ".aac": "aac",
    ".m4a": "aac",
    ".flac": "flac",
}
"""The audio-only containers."""

_CANVAS_SIZE = (800, 450)
_SCENE_SECONDS = 3.0
_MAX_CUT_JITTER = 0.3
"""A scene cut deviates from its nominal time by up to this fraction of `_SCENE_SECONDS`."""


@dataclass(frozen=True)
class SyntheticClip:
    seconds: float
    render_frame: Callable[[float], Array]
    """Returns the RGB frame at a time in seconds."""
    render_audio: Callable[[Array], Array]
    """Returns the mono samples at increasing times in seconds."""

    def render_all_samples(self) -> Array:
        """Return the whole audio as float32 at `SYNTHETIC_SAMPLE_RATE`."""
        times = np.arange(round(self.seconds * SYNTHETIC_SAMPLE_RATE)) / SYNTHETIC_SAMPLE_RATE
        return self.render_audio(times).astype(np.float32)

    def cut_interval(self, start: float, end: float) -> "SyntheticClip":
        return SyntheticClip(
            end - start,
            lambda t: self.render_frame(t + start),
            lambda t: self.render_audio(t + start),
        )

    def change_speed(self, speed: float) -> "SyntheticClip":
        """Return the clip played at `speed`, which also scales the pitch."""
        return SyntheticClip(
            self.seconds / speed,
            lambda t: self.render_frame(t * speed),
            lambda t: self.render_audio(t * speed),
        )

    def map_frames(self, edit: Callable[[Array], Array]) -> "SyntheticClip":
        return replace(self, render_frame=lambda t: edit(self.render_frame(t)))

    def freeze_frame(self, time: float = 0.0) -> "SyntheticClip":
        """Return the clip with the frame at `time` shown throughout, and the audio unchanged."""
        return replace(self, render_frame=lambda _: self.render_frame(time))

    def replace_audio(self, other: "SyntheticClip") -> "SyntheticClip":
        return replace(self, render_audio=other.render_audio)

    def mute_audio(self) -> "SyntheticClip":
        return replace(self, render_audio=np.zeros_like)

    def overlay_inset(
        self, inset: "SyntheticClip", x: float = 0.5, y: float = 0.1, scale: float = 0.45
    ) -> "SyntheticClip":
        """Overlay `inset` with its top left at (x, y). All three are fractions of the frame."""

        def render_frame(time: float) -> Array:
            frame = self.render_frame(time).copy()
            height, width = frame.shape[:2]
            region = frame[
                round(y * height) : round((y + scale) * height),
                round(x * width) : round((x + scale) * width),
            ]
            region[:] = _resize_image(inset.render_frame(time), (region.shape[1], region.shape[0]))
            return frame

        return replace(self, render_frame=render_frame)


def generate_clip(
    seed: int, seconds: float = 10.0, size: FrameSize = DEFAULT_FRAME_SIZE
) -> SyntheticClip:
    """Return the first `seconds` of the unbounded clip of `seed`. `size` only scales it."""

    def get_scene_start(scene: int) -> float:
        jitter = default_rng([seed, 0, scene]).uniform(-_MAX_CUT_JITTER, _MAX_CUT_JITTER)
        return (scene + jitter) * _SCENE_SECONDS

    def render_frame(time: float) -> Array:
        scene = round(time / _SCENE_SECONDS)
        if scene and time < get_scene_start(scene):
            scene -= 1
        return _create_scene(seed, scene, size)(time - scene * _SCENE_SECONDS)

    def render_audio(times: Array) -> Array:
        bar_samples = len(_synthesise_bar(seed, 0))
        positions = times * SYNTHETIC_SAMPLE_RATE
        bars = range(int(positions[0]) // bar_samples, int(positions[-1] + 1) // bar_samples + 1)
        music = np.concatenate([_synthesise_bar(seed, bar) for bar in bars])
        offsets = positions - bars[0] * bar_samples
        return np.asarray(np.interp(offsets, np.arange(len(music)), music))

    return SyntheticClip(seconds, render_frame, render_audio)


def generate_black_clip(seconds: float, size: FrameSize = DEFAULT_FRAME_SIZE) -> SyntheticClip:
    """Return black frames with silence."""
    shape = size[1], size[0], 3
    return SyntheticClip(seconds, lambda _: np.zeros(shape, np.uint8), np.zeros_like)


def concatenate_clips(*clips: SyntheticClip) -> SyntheticClip:
    *starts, seconds = accumulate((clip.seconds for clip in clips), initial=0.0)

    def render_frame(time: float) -> Array:
        index = bisect_right(starts, time + 1e-6) - 1
        return clips[index].render_frame(max(0.0, time - starts[index]))

    def render_audio(times: Array) -> Array:
        times_by_clip = np.split(times, times.searchsorted(starts[1:]))
        return np.concatenate(
            [
                clip.render_audio(clip_times - start)
                for clip, start, clip_times in zip(clips, starts, times_by_clip, strict=True)
                if len(clip_times)
            ]
        )

    return SyntheticClip(seconds, render_frame, render_audio)


def write_clip(
    clip: SyntheticClip,
    path: Path,
    *,
    fps: int | Fraction = 25,
    keyframe_interval_seconds: float = 1.0,
    video: str | None = "libx264",
    audio: str | None = "aac",
    options: Mapping[str, str] | None = None,
) -> Path:
    """Encode `clip` in the container that the suffix of `path` selects, and return `path`.

    `video` and `audio` are codec names; None omits the stream. `options` are passed to the video
    encoder. The video has the size of the clip's first frame.
    """
    if path.suffix in AUDIO_CODEC_BY_SUFFIX:
        video, audio = None, AUDIO_CODEC_BY_SUFFIX[path.suffix]
    with av.open(str(path), "w") as container:
        tracks: list[tuple[Any, Callable[[int], Iterator[Any]]]] = []
        if video:
            height, width = clip.render_frame(0.0).shape[:2]
            gop_frames = round(keyframe_interval_seconds * fps)
            settings = {"g": str(gop_frames), "threads": "1", "qmax": "8"}
            if video == "libx264":
                settings |= {"preset": "superfast", "crf": "23", "sc_threshold": "0", "qmax": "51"}
            stream: Any = container.add_stream(video, fps, {**settings, **(options or {})})
            codec = stream.codec_context
            codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
            tracks.append(
                (stream, lambda second: _render_video_frames(clip, second, fps, (width, height)))
            )
        if audio:
            stream = container.add_stream(audio, SYNTHETIC_SAMPLE_RATE, layout="mono")
            tracks.append((stream, lambda second: _render_audio_frames(clip, second)))
        for second in range(int(clip.seconds) + 1):
            for stream, render_second in tracks:
                for frame in render_second(second):
                    container.mux(stream.encode(frame))
        for stream, _ in tracks:
            container.mux(stream.encode(None))
    return path


def _render_video_frames(
    clip: SyntheticClip, second: int, fps: int | Fraction, size: FrameSize
) -> Iterator[av.VideoFrame]:
    for frame_index in range(round(second * fps), round(min(second + 1, clip.seconds) * fps)):
        rgb = _resize_image(clip.render_frame(float(frame_index / fps)), size)
        planes: Array = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
        frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
        frame.pts, frame.time_base = frame_index, 1 / Fraction(fps)
        yield frame


def _render_audio_frames(clip: SyntheticClip, second: int) -> Iterator[av.AudioFrame]:
    rate = SYNTHETIC_SAMPLE_RATE
    sample_indices = np.arange(second * rate, round(min(second + 1, clip.seconds) * rate))
    if len(sample_indices):
        samples = clip.render_audio(sample_indices / rate).astype(np.float32)
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.pts, frame.sample_rate, frame.time_base = second * rate, rate, Fraction(1, rate)
        yield frame


def _resize_image(image: Array, size: FrameSize) -> Array:
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


@lru_cache(maxsize=8)
def _create_scene(seed: int, scene_index: int, size: FrameSize) -> Callable[[float], Array]:
    """Return a renderer of moving sprites over a background that pans, rotates and zooms."""
    rng = default_rng([seed, 1, scene_index])
    hue = rng.uniform(0, 180)
    width, height = size
    background = _resize_image(_draw_background(rng, hue), (width * 5 // 4, height * 5 // 4))
    sprites = [_draw_sprite(rng, hue, min(size)) for _ in range(rng.integers(4, 8))]
    frequencies, phases = rng.uniform(0.25, 0.7, 4), rng.uniform(0, 7, 4)
    trajectories = rng.uniform((0.4, 0.4, 0, 0), (1.3, 1.5, 7, 7), (len(sprites), 4))

    def render_frame(time: float) -> Array:
        x, y, rotation, zoom = np.sin(frequencies * time + phases)
        centre = (width * (0.625 + 0.06 * x), height * (0.625 + 0.05 * y))
        camera = cv2.getRotationMatrix2D(centre, 1.5 * rotation, 1.04 + 0.07 * zoom)
        camera[:, 2] += (width / 2 - centre[0], height / 2 - centre[1])
        frame = cv2.warpAffine(background, camera, size, borderMode=cv2.BORDER_REFLECT)
        for (image, mask), trajectory in zip(sprites, trajectories, strict=True):
            side = len(image)
            position = 0.5 + 0.5 * np.sin(trajectory[:2] * time + trajectory[2:])
            left, top = (position * (width - side, height - side)).astype(int)
            cv2.copyTo(image, mask, frame[top : top + side, left : left + side])
        return frame

    return render_frame


def _sample_colour(rng: Generator, hue: float, min_value: int = 30) -> tuple[int, ...]:
    """Return an RGB colour near `hue` or, with probability 0.2, near its complement."""
    sampled_hue = (hue + rng.normal(0, 12) + 90 * (rng.random() < 0.2)) % 180
    hsv = np.array([[[sampled_hue, rng.integers(40, 220), rng.integers(min_value, 255)]]], np.uint8)
    return tuple(map(int, cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)[0, 0]))


def _sample_polygon(rng: Generator, centre: Array, max_radius: float) -> Array:
    vertex_count = int(rng.choice([3, 4, 5, 6, 10, 14, 40]))
    angles = np.arange(vertex_count) * 2 * np.pi / vertex_count + rng.uniform(0, 7)
    radii = max_radius * rng.uniform(0.95 if vertex_count == 40 else 0.5, 1, vertex_count)
    return np.asarray(centre + (radii * [np.cos(angles), np.sin(angles)]).T, np.int32)


def _sample_word(rng: Generator) -> str:
    syllables = rng.integers(0, (14, 5), (rng.integers(2, 4), 2))
    return "".join("BDFGKLMNPRSTVZ"[consonant] + "AEIOU"[vowel] for consonant, vowel in syllables)


def _draw_text(
    canvas: Array, text: str, position: Array, scale: float, colour: tuple[int, ...]
) -> None:
    """Draw `text` with a drop shadow."""
    for offset, rgb in ((2, (15, 15, 20)), (0, colour)):
        origin = (int(position[0]) + offset, int(position[1]) + offset)
        cv2.putText(canvas, text, origin, cv2.FONT_HERSHEY_DUPLEX, scale, rgb, 2, cv2.LINE_AA)


def _draw_background(rng: Generator, hue: float) -> Array:
    """Return a colour gradient with polygons of decreasing size, text and low-frequency noise."""
    gradient = np.array([[_sample_colour(rng, hue) for _ in range(4)] for _ in range(3)], np.uint8)
    canvas = cv2.resize(gradient, _CANVAS_SIZE, interpolation=cv2.INTER_CUBIC)
    for radius in np.geomspace(170, 8, rng.integers(50, 110)):
        polygon = _sample_polygon(rng, rng.uniform(0, _CANVAS_SIZE), radius)
        cv2.fillPoly(canvas, [polygon], _sample_colour(rng, hue), cv2.LINE_AA)
    for scale in (2.4, 1.3, 1.0):
        position = rng.uniform((80, 100), (480, 390))
        _draw_text(canvas, _sample_word(rng), position, scale, _sample_colour(rng, hue, 235))
    coarse_noise = rng.integers(0, 36, (56, 100, 1), np.uint8).repeat(3, axis=2)
    noise = cv2.resize(coarse_noise, _CANVAS_SIZE, interpolation=cv2.INTER_CUBIC)
    return cv2.addWeighted(canvas, 1, noise, 1, -18)


def _draw_sprite(rng: Generator, hue: float, frame_side: int) -> tuple[Array, Array]:
    """Return a square sprite and its mask, 20 to 42% of `frame_side` pixels wide."""
    image = np.full((128, 128, 3), _sample_colour(rng, hue + 90, 140), np.uint8)
    for radius in (50, 36, 24, 16):
        polygon = _sample_polygon(rng, rng.uniform(20, 108, 2), radius)
        cv2.fillPoly(image, [polygon], _sample_colour(rng, hue + 90), cv2.LINE_AA)
    _draw_text(image, _sample_word(rng)[:2], np.array([30, 80]), 1.6, (255, 255, 255))
    outline = _sample_polygon(rng, np.array([64, 64]), 62)
    mask = cv2.fillPoly(np.zeros((128, 128), np.uint8), [outline], (1,))
    cv2.polylines(image, [outline], True, (20, 20, 25), 6, cv2.LINE_AA)
    side = round(frame_side * rng.uniform(0.2, 0.42))
    return _resize_image(image, (side, side)), _resize_image(mask, (side, side))


@lru_cache(maxsize=16)
def _synthesise_bar(seed: int, bar_index: int) -> Array:
    """Return eight beats of melody, chord, bass and drums. `seed` sets key, tempo and timbre."""
    style_rng, rng = default_rng([seed, 2]), default_rng([seed, 3, bar_index])
    beat_samples = int(SYNTHETIC_SAMPLE_RATE * style_rng.uniform(0.17, 0.27))
    semitones = np.add.outer([0, 12, 24], [0, 2, 3, 5, 7, 8, 10]).ravel()
    scale_hz = 196 * 2 ** (style_rng.random() + semitones / 12)
    harmonics = style_rng.uniform(0.2, 1, 5) / np.arange(1, 6)
    music = np.zeros(8 * beat_samples, np.float32)

    def mix_voice(start: int, beats: int, voice: Callable[[Array], Array], decay: float) -> None:
        samples = music[start * beat_samples : (start + beats) * beat_samples]
        t = np.arange(len(samples), dtype=np.float32) / SYNTHETIC_SAMPLE_RATE
        samples += voice(t) * np.exp(-decay * t) * np.minimum(1, 200 * np.minimum(t, t[::-1]))

    def create_note(hertz: float, level: float) -> Callable[[Array], Array]:
        omegas = (2 * np.pi * hertz * np.arange(1, 6)).astype(np.float32)
        return lambda t: level * (harmonics[:, None] * np.sin(omegas[:, None] * t)).sum(axis=0)

    def render_drum(t: Array) -> Array:
        low_pass = np.hanning(rng.integers(5, 16))
        return 0.12 * np.convolve(rng.normal(size=len(t)), low_pass / low_pass.sum(), "same")

    for beat in range(8):
        mix_voice(beat, int(rng.integers(1, 4)), create_note(rng.choice(scale_hz[:16]), 0.14), 4)
        mix_voice(beat, 2, render_drum, rng.uniform(5, 20))
        if beat % 4 == 0:
            root = rng.integers(7)
            for hertz in (scale_hz[root] / 2, scale_hz[root + 2], scale_hz[root + 4]):
                mix_voice(beat, 4, create_note(hertz, 0.06), 1.5)
    return np.tanh(music)
