"""Transcodes clips to MP4 files that browsers can play. A source's process only reads one frame."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from math import inf
from pathlib import Path
from typing import Any

import av
import numpy as np

from vcdstream.media.container import MediaInput, open_media
from vcdstream.media.downmix import AudioDownmixer
from vcdstream.model.records import Span
from vcdstream.util.arrays import Array
from vcdstream.util.errors import MediaError

WHOLE_CLIP = Span(0.0, inf)
_AAC_OPTIONS = {"aac_coder": "fast"}
_X264_OPTIONS = {"preset": "superfast", "g": "50", "bf": "0", "threads": "1"}
_OUTPUT_TIME_BASE = Fraction(1, 1000)
_SEEK_PREROLL_SECONDS = 12
"""Seeking in a transport stream may land after the required key frame, so it aims earlier."""
_INDEXED_PREROLL_SECONDS = 0.5
"""A finished clip has an index. The margin is for the leading frames of an open group."""
_MAX_FRAME_DELAY_SECONDS = 1.0
_POSTROLL_SECONDS = 2
"""Demuxing ends this long after the span, because packets are not in presentation order."""
_VIDEO_START_TOLERANCE_SECONDS = 0.02
_AUDIO_PREROLL_SECONDS = 1
_MAX_AUDIO_JITTER_SECONDS = 0.1
"""Smaller timestamp errors are ignored, because rounded timestamps would cause audible clicks."""
_MIN_FRAME_INTERVAL_FRACTION = 0.9
"""The minimum interval between output frames, as a fraction of the nominal one."""
_MAX_KEYFRAME_GAP_SECONDS = 2.6
"""Key frames that are further apart than this do not show what aired."""
_MAX_FIRST_FRAME_SHIFT_SECONDS = 0.1
"""The encoder moves the first frame to time 0. A later frame is duplicated to keep its time."""


@dataclass(frozen=True)
class TranscodeProfile:
    max_height: int
    """The limit for the shorter side of a frame."""
    fps: float
    crf: int
    audio_bit_rate: int
    skip_nonref_frames: bool = False
    """Skip non-reference frames and the loop filter when decoding."""
    keyframes_only: bool = False
    """Decode only key frames, unless they are more than `_MAX_KEYFRAME_GAP_SECONDS` apart."""
    keyframe_span: Span = WHOLE_CLIP
    """With `keyframes_only`, the interval of the clip whose key frames are kept."""
    sample_rate: int = 32000


PLAYBACK_PROFILE = TranscodeProfile(max_height=540, fps=30, crf=24, audio_bit_rate=96_000)
COMPACT_PROFILE = TranscodeProfile(
    max_height=270,
    fps=12.5,
    crf=31,
    audio_bit_rate=32_000,
    skip_nonref_frames=True,
    sample_rate=16000,
)
KEYFRAME_PROFILE = replace(COMPACT_PROFILE, max_height=360, fps=1, crf=33, keyframes_only=True)


class ClipDecoder:
    """Decodes `span` of a file to rotated, scaled frames and mono audio, timed from its start."""

    def __init__(
        self,
        media_input: MediaInput,
        span: Span,
        profile: TranscodeProfile,
        preroll_seconds: float = _SEEK_PREROLL_SECONDS,
    ) -> None:
        self._preroll_seconds = preroll_seconds
        self._input, self._span, self._profile = media_input, span, profile
        self._min_frame_interval = _MIN_FRAME_INTERVAL_FRACTION / profile.fps
        self._next_keyframe_time = profile.keyframe_span.start
        self._output_size: tuple[int, int] | None = None
        self._downmixer = AudioDownmixer(profile.sample_rate, _MAX_AUDIO_JITTER_SECONDS)

    def decode_frames(self) -> Iterator[tuple[float, av.VideoFrame]]:
        """Yield the video frames with their times, and collect the audio for `get_mono_audio`."""
        next_frame_time = -inf
        for stream_index, frame in self._decode_streams():
            time = frame.time - self._span.start
            if isinstance(frame, av.VideoFrame):
                if time > -_VIDEO_START_TOLERANCE_SECONDS and time >= next_frame_time:
                    next_frame_time = time + self._min_frame_interval
                    yield time, self._scale_and_rotate(frame)
            elif time > -_AUDIO_PREROLL_SECONDS:
                with suppress(av.FFmpegError, ValueError):  # A corrupt frame is left silent.
                    self._downmixer.add_frame(stream_index, frame, time)

    def get_mono_audio(self) -> Array:
        """Return all tracks mixed to mono. Call it once, after `decode_frames` is exhausted."""
        self._downmixer.flush()
        blocks = self._downmixer.take_blocks()
        length = max((position + len(samples) for position, samples in blocks), default=0)
        audio = np.zeros(length, np.float32)
        for position, samples in blocks:
            audio[position : position + len(samples)] = samples
        return audio.clip(-1, 1)

    def _decode_streams(self) -> Iterator[tuple[int, Any]]:
        """Yield each video and audio frame up to the end of the span, with its stream index."""
        container, video, span = self._input.container, self._input.video, self._span
        if video and self._profile.skip_nonref_frames:
            video.codec_context.skip_frame = "NONREF"
            video.codec_context.options["skip_loop_filter"] = "all"
        if span.start - (container.start_time or 0) / av.time_base > self._preroll_seconds:
            with suppress(av.FFmpegError):
                container.seek(round((span.start - self._preroll_seconds) * av.time_base))
        # The readable part of a truncated clip is still evidence.
        with suppress(av.InvalidDataError, av.EOFError):
            for packet in self._input.demux_packets():
                if packet.dts and packet.dts * packet.time_base > span.end + _POSTROLL_SECONDS:
                    return
                with suppress(av.FFmpegError):
                    for frame in self._decode_packet(packet):
                        if frame.pts is not None and frame.time <= span.end:
                            yield packet.stream_index, frame

    def _decode_packet(self, packet: Any) -> list[Any]:
        if not self._profile.keyframes_only or packet.stream.type != "video":
            return list(packet.decode())
        if not packet.is_keyframe or packet.pts is None:
            return []
        time = float(packet.pts * packet.time_base) - self._span.start
        if not self._next_keyframe_time <= time <= self._profile.keyframe_span.end:
            return []
        self._next_keyframe_time = time + self._min_frame_interval
        codec = packet.stream.codec_context
        codec.flush_buffers()
        frames = [*codec.decode(packet), *codec.decode(None)][:1]
        for frame in frames:
            frame.pts, frame.time_base = packet.pts, packet.time_base
        return frames

    def _scale_and_rotate(self, frame: av.VideoFrame) -> av.VideoFrame:
        if self._output_size is None:
            assert self._input.video
            width = frame.width * float(self._input.video.sample_aspect_ratio or 1)
            scale = min(1, self._profile.max_height / min(width, frame.height))
            self._output_size = _round_to_even(width * scale), _round_to_even(frame.height * scale)
        if turns := round(frame.rotation / 90) % 4:
            rgb: Array = np.rot90(frame.reformat(*self._output_size, "rgb24").to_ndarray(), turns)
            return av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), "rgb24")
        return frame.reformat(*self._output_size, "yuv420p")


def transcode_clip(
    input_path: Path, output_path: Path, profile: TranscodeProfile, span: Span | None = None
) -> None:
    """Transcode a whole clip with its timestamps unchanged, or the `span` of any file."""
    with open_media(input_path) as media_input:
        start_time = (media_input.container.start_time or 0) / av.time_base
        span = Span(start_time + span.start, start_time + span.end) if span else WHOLE_CLIP
        decoder = ClipDecoder(media_input, span, profile)
        frames: Iterable[tuple[float, av.VideoFrame]] = decoder.decode_frames()
        if profile.keyframes_only and media_input.video:
            frames = list(frames)
            duration = (media_input.container.duration or 0) / av.time_base
            start, end = np.clip(profile.keyframe_span, 0, duration)
            gaps = np.diff([start, *(time for time, _ in frames), end])
            if not frames or gaps.max() > _MAX_KEYFRAME_GAP_SECONDS:
                transcode_clip(input_path, output_path, COMPACT_PROFILE)
                return
            if frames[0][0] > _MAX_FIRST_FRAME_SHIFT_SECONDS:
                frames.insert(0, frames[0])
        encode_mp4(output_path, profile, frames, decoder if media_input.audio else None)


def read_clip_frame(path: Path, time: float) -> tuple[float, Array] | None:
    """Return the time and RGB image of a finished clip's first frame from `time`, if it has one."""
    with open_media(path) as media_input:
        span = Span(time, time + _MAX_FRAME_DELAY_SECONDS)
        decoder = ClipDecoder(media_input, span, PLAYBACK_PROFILE, _INDEXED_PREROLL_SECONDS)
        for delay, frame in decoder.decode_frames():
            return time + delay, frame.to_ndarray(format="rgb24")
    return None


def encode_mp4(
    output_path: Path,
    profile: TranscodeProfile,
    frames: Iterable[tuple[float, av.VideoFrame]],
    audio_source: ClipDecoder | None = None,
) -> None:
    options = {"movflags": "+faststart", "max_interleave_delta": "0"}
    with av.open(f"file:{output_path}", "w", "mp4", container_options=options) as container:
        video: Any = None
        rate = profile.sample_rate
        audio: Any = audio_source and container.add_stream("aac", rate, _AAC_OPTIONS, layout="mono")
        if audio:
            audio.codec_context.bit_rate = profile.audio_bit_rate
        for time, frame in frames:
            if video is None:
                video, time = _add_video_stream(container, frame, profile), 0.0
            frame.pts, frame.time_base = round(time / _OUTPUT_TIME_BASE), _OUTPUT_TIME_BASE
            frame.duration, frame.pict_type = 0, av.video.frame.PictureType.NONE
            container.mux(video.encode(frame))
        if video:
            container.mux(video.encode(None))
        samples = audio_source.get_mono_audio() if audio_source else np.zeros(0)
        if len(samples):
            audio_frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
            audio_frame.pts, audio_frame.sample_rate = 0, rate
            audio_frame.time_base = Fraction(1, rate)
            container.mux([*audio.encode(audio_frame), *audio.encode(None)])
        elif not video:
            raise MediaError("no video or audio could be decoded")


def _add_video_stream(container: Any, first_frame: av.VideoFrame, profile: TranscodeProfile) -> Any:
    options = _X264_OPTIONS | {"crf": str(profile.crf)}
    video = container.add_stream("libx264", round(profile.fps), options)
    codec = video.codec_context
    codec.width, codec.height, codec.pix_fmt = first_frame.width, first_frame.height, "yuv420p"
    codec.time_base = _OUTPUT_TIME_BASE
    return video


def _round_to_even(length: float) -> int:
    return 2 * max(1, round(length / 2))
