"""The transformations that `selftest` applies to a copy, implemented with numpy and OpenCV.

Each takes the copy and an unrelated clip. A video transformation removes the copy's audio, and an
audio transformation replaces its video, so that only the tested medium can match.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from vcdstream.media.synthetic import SYNTHETIC_SAMPLE_RATE, SyntheticClip
from vcdstream.model.records import Medium
from vcdstream.util.arrays import Array


class SelftestTransformation(NamedTuple):
    required_medium: Medium | None
    apply: Callable[[SyntheticClip, SyntheticClip], SyntheticClip]


def _get_size(frame: Array) -> tuple[int, int]:
    return frame.shape[1], frame.shape[0]


def _warp_to_corners(frame: Array, *corners: tuple[float, float]) -> Array:
    """Warp `frame` to `corners`: clockwise from the top left, in fractions of the frame size."""
    unit_square = ((0, 0), (1, 0), (1, 1), (0, 1))
    source_corners, target_corners = (
        np.multiply(c, _get_size(frame)).astype(np.float32) for c in (unit_square, corners)
    )
    return cv2.warpPerspective(
        frame, cv2.getPerspectiveTransform(source_corners, target_corners), _get_size(frame)
    )


def _warp_to_box(frame: Array, left: float, top: float, right: float, bottom: float) -> Array:
    return _warp_to_corners(frame, (left, top), (right, top), (right, bottom), (left, bottom))


def _apply_gamma(frame: Array, gamma: float = 1.9) -> Array:
    return cv2.LUT(frame, (255 * np.linspace(0, 1, 256) ** gamma).astype(np.uint8))


def _degrade_quality(frame: Array) -> Array:
    small = cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    _, jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 20])
    return cv2.resize(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)), _get_size(frame))


def _add_branding(frame: Array) -> Array:
    output = _warp_to_box(frame, 0.2, 0, 1, 0.8)
    width, height = _get_size(output)
    output[height * 5 // 6 :] = (150, 20, 30)
    for text, origin in (("LIVE TONIGHT", (8, height - 8)), ("TV", (width - 40, 22))):
        cv2.putText(output, text, origin, cv2.FONT_HERSHEY_DUPLEX, 0.6, (255, 255, 255))
    return output


def _reframe_vertically(frame: Array) -> Array:
    """Keep the central 9:16 of the frame, and blur and darken the sides."""
    width, height = _get_size(frame)
    side_width = max(0, (width - height * 9 // 16) // 2)
    output = cv2.blur(frame, (41, 41)) // 2
    output[:, side_width : width - side_width] = frame[:, side_width : width - side_width]
    return output


def _rotate_frame(frame: Array) -> Array:
    width, height = size = _get_size(frame)
    return cv2.warpAffine(frame, cv2.getRotationMatrix2D((width / 2, height / 2), 12, 1), size)


def _simulate_camcording(copy: SyntheticClip, _: SyntheticClip) -> SyntheticClip:
    def render_frame(time: float) -> Array:
        shake = 0.01 * np.sin([2.1 * time, 1.4 * time + 1])
        corners = np.add([(0.14, 0.08), (0.9, 0.16), (0.87, 0.88), (0.1, 0.93)], shake)
        return _apply_gamma(
            cv2.blur(_warp_to_corners(copy.render_frame(time), *corners), (2, 2)), 0.8
        )

    return replace(copy, render_frame=render_frame).mute_audio()


def _apply_telephone_filter(copy: SyntheticClip, other: SyntheticClip) -> SyntheticClip:
    spectrum = np.fft.rfft(copy.render_all_samples())
    frequencies = np.linspace(0, SYNTHETIC_SAMPLE_RATE / 2, len(spectrum))
    samples = np.fft.irfft(spectrum * ((frequencies > 300) & (frequencies < 3400)))
    return replace(
        other,
        render_audio=lambda t: np.interp(
            t * SYNTHETIC_SAMPLE_RATE, np.arange(len(samples)), samples
        ),
    )


def _mix_audio(copy: SyntheticClip, other: SyntheticClip) -> SyntheticClip:
    """Mix the copy's audio with that of `other` at equal level."""
    gain = copy.render_all_samples().std() / other.render_all_samples().std()
    return replace(
        other,
        render_audio=lambda times: (
            (copy.render_audio(times) + gain * other.render_audio(times)) / 2
        ),
    )


def _create_video_transformation(
    transform_frame: Callable[[Array], Array],
) -> SelftestTransformation:
    return SelftestTransformation(
        "video", lambda copy, _: copy.map_frames(transform_frame).mute_audio()
    )


TRANSFORMATIONS = {
    "plain": SelftestTransformation(None, lambda copy, _: copy),
    "short": SelftestTransformation(
        None, lambda copy, _: copy.cut_interval(0, min(copy.seconds, 2.5))
    ),
    "muted": _create_video_transformation(lambda frame: frame),
    "low-quality": _create_video_transformation(_degrade_quality),
    "gamma": _create_video_transformation(_apply_gamma),
    "mirrored": _create_video_transformation(lambda frame: cv2.flip(frame, 1)),
    "cropped": _create_video_transformation(
        lambda frame: _warp_to_box(frame, -0.2, -0.05, 1.05, 1.2)
    ),
    "branded": _create_video_transformation(_add_branding),
    "vertical": _create_video_transformation(_reframe_vertically),
    "tilted": _create_video_transformation(_rotate_frame),
    "covered": SelftestTransformation(
        "video", lambda copy, other: copy.overlay_inset(other, scale=0.4).mute_audio()
    ),
    "inset": SelftestTransformation("video", lambda copy, other: other.overlay_inset(copy)),
    "filmed": SelftestTransformation("video", _simulate_camcording),
    "faster": SelftestTransformation("video", lambda copy, _: copy.change_speed(1.2).mute_audio()),
    "sound-alone": SelftestTransformation("audio", lambda copy, other: other.replace_audio(copy)),
    "sound-telephone": SelftestTransformation("audio", _apply_telephone_filter),
    "sound-mixed": SelftestTransformation("audio", _mix_audio),
}
