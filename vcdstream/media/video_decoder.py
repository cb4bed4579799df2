"""Decodes video packets, and converts the frames to `LumaFrame` and `SampledFrame`."""

import math
from collections import deque
from typing import Any, cast

import av
import cv2
import numpy as np

from vcdstream.media.samples import DetailFrame, LumaFrame, SampledFrame
from vcdstream.util.arrays import Array

LUMA_FRAME_PIXELS = 320 * 180
DETAIL_FRAME_PIXELS = 480 * 270
DEFAULT_FRAME_SECONDS = 0.04
"""The duration assumed for a frame or packet that declares none."""
_LOW_RESOLUTION_MAX_PIXELS = 640 * 480
_MEDIUM_RESOLUTION_MAX_PIXELS = 1024 * 576
_HIGH_RESOLUTION_MAX_KEYFRAME_INTERVAL_SECONDS = 2.2
_MEDIUM_RESOLUTION_MAX_KEYFRAME_INTERVAL_SECONDS = 1.05
_MIN_ASPECT_RATIO, _MAX_ASPECT_RATIO = 0.1, 10
_MAX_DECODER_THREADS = 16
_BLACK_LEVELS = 16, 128, 128
"""Of the Y, U and V planes."""
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
"""FFmpeg's own decoders ignore the alpha channel that WebM stores beside these codecs."""
_TIME_TOLERANCE_SECONDS = 0.02
_BIT_DEPTHS_BY_FORMAT = {
    f"yuv{layout}p{suffix}": bit_depth
    for layout in ("420", "422", "444", "j420", "j422", "j444")
    for suffix, bit_depth in (("", 8), ("10le", 10), ("12le", 12))
}


def compute_frame_size(aspect: float, pixels: int = LUMA_FRAME_PIXELS) -> tuple[int, int]:
    """Return an even width and height with the ratio `aspect` and an area of about `pixels`."""
    height = math.sqrt(pixels / min(max(aspect, _MIN_ASPECT_RATIO), _MAX_ASPECT_RATIO))
    return 2 * round(pixels / height / 2), 2 * round(height / 2)


def downscale_image(image: Array, size: tuple[int, int]) -> Array:
    """Resize to `size` with little aliasing, at a fraction of the cost of averaging every pixel."""
    double_size = 2 * size[0], 2 * size[1]
    if image.shape[::-1] != double_size:
        image = cv2.resize(image, double_size, interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


class VideoDecoder:
    """The decoder of one video stream. It remains usable after its container is closed.

    With `skip_nonref_frames`, frames that no other frame references are not decoded.
    """

    def __init__(self, stream: Any, skip_nonref_frames: bool, threads: int = 1) -> None:
        self.error_count = 0
        self.has_intra_refresh = False
        """Whether the latest key packet was only a point from which decoding gradually recovers."""
        codec = cast(av.VideoCodecContext, stream.codec_context)
        self._codec_name, self._extradata = codec.name, codec.extradata or b""
        self._time_base = float(stream.time_base)
        self._pixel_count = codec.width * codec.height
        # The container can override the codec's sample aspect ratio.
        codec_aspect = codec.sample_aspect_ratio or 1
        self._aspect_correction = float((stream.sample_aspect_ratio or codec_aspect) / codec_aspect)
        self._lowres_area_factor = 1
        has_alpha = any(key.lower() == "alpha_mode" for key in stream.metadata)
        if has_alpha and _ALPHA_DECODERS.get(codec.name) in av.codecs_available:
            options = codec.options
            codec = cast(
                av.VideoCodecContext, av.CodecContext.create(_ALPHA_DECODERS[codec.name], "r")
            )
            codec.options = options
        self._codec = codec
        self._skips_frames = skip_nonref_frames
        self._keyframe_timestamps: deque[int | None] = deque(maxlen=4)
        self._last_frame: tuple[float, av.VideoFrame] | None = None
        self._repeat_times: deque[float] = deque()
        self._rotation: int | None = None
        self._orientation = False, False, False
        """Whether to transpose a frame, and then to flip it horizontally and vertically."""
        if not codec.is_open:
            # One extra thread, because frame threads wait for their reference frames.
            codec.thread_type = "FRAME"
            codec.thread_count = min(threads + (threads > 1), _MAX_DECODER_THREADS)
            if self._pixel_count > _LOW_RESOLUTION_MAX_PIXELS:
                codec.options["skip_loop_filter"] = "all"
            if self.is_high_resolution and codec.name == "mpeg2video":
                codec.options["lowres"] = "1"
                self._lowres_area_factor = 4
        if skip_nonref_frames:
            codec.skip_frame = "NONREF"

    @property
    def is_high_resolution(self) -> bool:
        """Whether decoding every frame would cost more than the rest of the pipeline."""
        return self._pixel_count > _MEDIUM_RESOLUTION_MAX_PIXELS

    @property
    def max_keyframe_interval_seconds(self) -> float:
        """The longest key-frame interval at which only key frames are sampled; -1 for never."""
        if self.is_high_resolution:
            return _HIGH_RESOLUTION_MAX_KEYFRAME_INTERVAL_SECONDS
        if self._pixel_count > _LOW_RESOLUTION_MAX_PIXELS:
            return _MEDIUM_RESOLUTION_MAX_KEYFRAME_INTERVAL_SECONDS
        return -1.0

    def can_decode_stream_of(self, other: "VideoDecoder") -> bool:
        """Return whether the codec is the same, and its headers are the same or in-band."""
        is_in_band = self._extradata[:2] in (b"", b"\0\0") and other._extradata[:2] in (
            b"",
            b"\0\0",
        )
        is_same_codec = (self._codec_name, self._time_base) == (other._codec_name, other._time_base)
        return is_same_codec and (is_in_band or self._extradata == other._extradata)

    def disable_frame_skipping(self) -> None:
        """Decode every frame from now on. Another thread than the decoding one may call this."""
        self._skips_frames = False

    def decode_packet(self, packet: "av.Packet[Any] | None") -> list[tuple[float, av.VideoFrame]]:
        """Return the decoded frames with their times. None drains and resets the decoder.

        An empty packet repeats, at its `pts`, the frame whose time is its `dts`.
        """
        if packet is not None and not packet.size:
            time_base = float(packet.time_base)
            self._repeat_times.append((packet.pts or 0) * time_base)
            held_time = (packet.dts or 0) * time_base - _TIME_TOLERANCE_SECONDS
            is_decoded = self._last_frame and self._last_frame[0] >= held_time
            return self._pop_repeats(math.inf) if is_decoded else []
        timed_frames = []
        for frame in self._decode_frames(packet):
            if (pts := frame.best_effort_timestamp) is not None:
                time = pts * self._time_base
                timed_frames += [*self._pop_repeats(time), (time, frame)]
                self._last_frame = time, frame
                if pts in self._keyframe_timestamps:
                    self.has_intra_refresh = frame.pict_type == av.video.frame.PictureType.P
        if packet is None:
            timed_frames += self._pop_repeats(math.inf)
            self._last_frame = None
        return timed_frames

    def _decode_frames(self, packet: "av.Packet[Any] | None") -> list[av.VideoFrame]:
        if packet is not None and packet.is_keyframe:
            self._keyframe_timestamps.append(packet.pts)
        if not self._skips_frames:
            self._codec.skip_frame = "DEFAULT"
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError:
            self.error_count += 1
            frames = []
        if packet is None:
            self._codec.flush_buffers()
        if frames:
            self._pixel_count = frames[0].width * frames[0].height * self._lowres_area_factor
        return frames

    def _pop_repeats(self, end_time: float) -> list[tuple[float, av.VideoFrame]]:
        repeats = []
        while self._repeat_times and self._repeat_times[0] < end_time:
            time = self._repeat_times.popleft()
            if self._last_frame and time > self._last_frame[0]:
                repeats.append((time, self._last_frame[1]))
        return repeats

    def get_frame_duration(self, frame: av.VideoFrame) -> float:
        return (frame.duration or 0) * self._time_base or DEFAULT_FRAME_SECONDS

    def to_luma_frame(self, time: float, frame: av.VideoFrame) -> LumaFrame:
        luma, *_ = self._get_planes(frame, 1)
        return LumaFrame(
            time, self._normalize_image(downscale_image(luma, self._get_output_size(frame)), frame)
        )

    def to_detail_frame(self, time: float, frame: av.VideoFrame) -> DetailFrame:
        luma, *_ = self._get_planes(frame, 1)
        size = self._get_output_size(
            frame, min(max(luma.size, LUMA_FRAME_PIXELS), DETAIL_FRAME_PIXELS)
        )
        image = luma.copy() if luma.shape[::-1] == size else downscale_image(luma, size)
        return DetailFrame(time, self._normalize_image(image, frame))

    def to_sampled_frame(self, time: float, frame: av.VideoFrame) -> SampledFrame:
        luma_plane, *chroma_planes = self._get_planes(frame, 3)
        width, height = size = self._get_output_size(frame)
        double_luma = cv2.resize(luma_plane, (2 * width, 2 * height))
        luma, detail_luma, blue_chroma, red_chroma = (
            self._normalize_image(image, frame)
            for image in (
                downscale_image(double_luma, size),
                cv2.resize(double_luma, (width * 3 // 2, height * 3 // 2)),
                *(cv2.resize(plane, size) for plane in chroma_planes),
            )
        )
        rgb = cv2.cvtColor(cv2.merge([luma, red_chroma, blue_chroma]), cv2.COLOR_YCrCb2RGB)
        return SampledFrame(time, luma, rgb, detail_luma)

    def _get_output_size(
        self, frame: av.VideoFrame, pixels: int = LUMA_FRAME_PIXELS
    ) -> tuple[int, int]:
        pixel_aspect = float(self._codec.sample_aspect_ratio or 1) * self._aspect_correction
        return compute_frame_size(frame.width * pixel_aspect / frame.height, pixels)

    def _get_planes(self, frame: av.VideoFrame, plane_count: int) -> list[Array]:
        if frame.format.name not in _BIT_DEPTHS_BY_FORMAT:
            if frame.format.has_palette or any(part.is_alpha for part in frame.format.components):
                return _composite_over_black(frame, plane_count)
            frame = frame.reformat(format="yuv420p")
        dtype = np.uint8 if _BIT_DEPTHS_BY_FORMAT[frame.format.name] == 8 else np.uint16
        return [_view_plane(plane, dtype) for plane in frame.planes[:plane_count]]

    def _normalize_image(self, image: Array, frame: av.VideoFrame) -> Array:
        """Convert `image` to 8 bits, and apply the display matrix of `frame`."""
        if image.dtype != np.uint8:
            image = (image >> (_BIT_DEPTHS_BY_FORMAT[frame.format.name] - 8)).astype(np.uint8)
        if frame.rotation != self._rotation:  # Reading side data creates a reference cycle.
            self._rotation, self._orientation = frame.rotation, _read_orientation(frame)
        is_transposed, flips_horizontally, flips_vertically = self._orientation
        if is_transposed:
            image = cv2.transpose(image)
        if flips_horizontally:
            image = cv2.flip(image, 1)
        return cv2.flip(image, 0) if flips_vertically else image


def _view_plane(plane: Any, dtype: type[np.generic] = np.uint8) -> Array:
    return np.frombuffer(memoryview(plane), dtype).reshape(plane.height, -1)[:, : plane.width]


def _composite_over_black(frame: av.VideoFrame, plane_count: int) -> list[Array]:
    *planes, alpha = map(_view_plane, frame.reformat(format="yuva420p").planes)
    if alpha.min() == 255:
        return planes[:plane_count]
    composites = []
    for plane, black in zip(planes[:plane_count], _BLACK_LEVELS, strict=False):
        opacity = cv2.resize(alpha, plane.shape[::-1]) / np.float32(255)
        composites.append(((plane - np.float32(black)) * opacity + (black + 0.5)).astype(np.uint8))
    return composites


def _read_orientation(frame: av.VideoFrame) -> tuple[bool, bool, bool]:
    """Return the transposition and flips nearest to the display matrix of `frame`."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return False, False, False
    # The matrix maps (x, y) to (a x + c y, b x + d y).
    a, b, _, c, d, *_ = np.frombuffer(bytes(side_data), np.int32).tolist()
    return (True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0)
