"""Decodes an interval of a reference's original file into a clip that can be transformed."""

import hashlib
from bisect import bisect_right
from pathlib import Path

import cv2
import numpy as np

from vcdstream.media import synthetic
from vcdstream.media.audio_decoder import AudioDecoder
from vcdstream.media.container import open_media
from vcdstream.media.demuxer import MediaPacket, read_packets
from vcdstream.media.samples import AUDIO_SAMPLE_RATE, AudioChunk
from vcdstream.model.records import Span
from vcdstream.model.references import Reference
from vcdstream.util.arrays import Array
from vcdstream.util.errors import MediaError

_AUDIO_PREROLL_SECONDS = 0.5
"""Audio decoded before the start of the excerpt."""
_POSTROLL_SECONDS = 2.0
"""Packets read after the end of the excerpt, since streams are interleaved and reordered."""
_TIME_TOLERANCE_SECONDS = 1e-3
_FULL_RANGE_GAIN = 255 / 219
"""Expands limited-range levels (16 to 235) to 0 to 255."""


def read_excerpt(reference: Reference, span: Span) -> synthetic.SyntheticClip:
    """Decode `span` of the reference. Raise MediaError if its original is missing or changed."""
    path = Path(reference.path)
    if not path.is_file():
        raise MediaError(f"its original is no longer at {path}")
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != reference.sha256:
            raise MediaError(f"its original has changed: {path}")
    start, end = (reference.cut[0] + time for time in span)
    audio_decoder = AudioDecoder()
    chunks: list[AudioChunk] = []
    packets: list[MediaPacket] = []
    with open_media(path) as media_input:
        for packet in read_packets(media_input, decode_all_frames=True):
            if packet.time > end + _POSTROLL_SECONDS:
                break
            if packet.medium == "audio":
                if packet.time > start - _AUDIO_PREROLL_SECONDS:
                    chunks += audio_decoder.decode_packet(packet)
            elif packet.raw.is_keyframe and packet.time <= start:
                packets = [packet]
            else:
                packets.append(packet)
        chunks += audio_decoder.flush()
        frames = _decode_rgb_frames(packets, start)
    frames = frames or {start: synthetic.generate_black_clip(0).render_frame(0)}
    frame_times = sorted(frames)
    chunks = chunks or [AudioChunk(start, np.zeros(1))]
    sample_times = np.concatenate(
        [chunk.time + np.arange(len(chunk.samples)) / AUDIO_SAMPLE_RATE for chunk in chunks]
    )
    samples = np.concatenate([chunk.samples for chunk in chunks])
    return synthetic.SyntheticClip(
        span.seconds,
        lambda t: frames[
            frame_times[max(0, bisect_right(frame_times, start + t + _TIME_TOLERANCE_SECONDS) - 1)]
        ],
        lambda t: np.interp(start + t, sample_times, samples, left=0, right=0),
    )


def _decode_rgb_frames(packets: list[MediaPacket], start: float) -> dict[float, Array]:
    """Return RGB frames by timestamp, beginning with the one displayed at `start`."""
    frames: dict[float, Array] = {}
    if not packets or not (decoder := packets[0].decoder):
        return frames
    for raw_packet in [*(packet.raw for packet in packets), None]:
        for time, frame in decoder.decode_packet(raw_packet):
            if time <= start:
                frames.clear()
            rgb = decoder.to_sampled_frame(time, frame).rgb
            frames[time] = cv2.addWeighted(rgb, _FULL_RANGE_GAIN, rgb, 0, -16 * _FULL_RANGE_GAIN)
    return frames
