"""Copies a source's packets into a clip file, without decoding or encoding them."""

import io
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from math import inf
from typing import Any

import av

from vcdstream.media.demuxer import MediaPacket
from vcdstream_daemon.evidence.clips import ORIGINAL_FORMATS, EvidenceClip

# Short clusters are flushed immediately, so that a killed process leaves a playable clip.
_MUXER_OPTIONS = {".mkv": {"flush_packets": "1", "cluster_time_limit": "1000"}}
_MAX_TRACK_SKEW_SECONDS = 0.25
"""The nearest packets of one medium's concurrent tracks are at most this far apart."""

TrackKey = tuple[str, int, str, bytes]
"""The medium, stream index, codec name and out-of-band codec headers."""


class StreamTemplates(dict[TrackKey, Any]):
    """A copy of each track's codec parameters, which a closed container no longer provides."""

    def register_streams(self, packets: Iterable[MediaPacket]) -> None:
        for packet in {packet.raw.stream: packet for packet in packets}.values():
            if (track_key := _get_track_key(packet)) not in self:
                container = av.open(io.BytesIO(), "w", "null")
                stream: Any = packet.raw.stream
                with suppress(AssertionError):  # The stream's container is already closed.
                    self[track_key] = container.add_stream_from_template(stream, opaque=True)


class ClipRemuxer:
    """Writes a file with the tracks of `first_packets`. Its time 0 is the source time `origin`."""

    def __init__(
        self, clip: EvidenceClip, first_packets: Sequence[MediaPacket], templates: StreamTemplates
    ) -> None:
        track_keys = sorted(
            set(map(_get_track_key, first_packets)) & templates.keys(), reverse=True
        )
        codecs = {codec for _, _, codec, _ in track_keys}
        suffix = ".mkv" if codecs <= _get_matroska_codecs() else ".nut"
        self.origin = min(_get_decoding_time(packet) for packet in first_packets)
        self._container = av.open(
            f"file:{clip.get_path(suffix)}",
            "w",
            ORIGINAL_FORMATS[suffix],
            container_options=_MUXER_OPTIONS.get(suffix),
        )
        self._streams = {
            track_key: self._container.add_stream_from_template(templates[track_key], opaque=True)
            for track_key in track_keys
        }
        self._container.start_encoding()

    def write(self, packet: MediaPacket) -> None:
        raw, stream = packet.raw, self._streams.get(_get_track_key(packet))
        if stream is None:
            return
        # Muxing rewrites a packet's timestamps, and the ring buffer still needs the original.
        copy: av.Packet[Any] = av.Packet(raw)
        time_base = float(raw.time_base)
        origin_ticks = round(self.origin / time_base)
        copy.pts = round(packet.time / time_base) - origin_ticks
        copy.dts = round(_get_decoding_time(packet) / time_base) - origin_ticks
        copy.time_base, copy.duration = raw.time_base, raw.duration
        copy.is_keyframe, copy.stream = raw.is_keyframe, stream
        with suppress(av.ArgumentError, av.InvalidDataError):  # Corrupt, or out of order.
            self._container.mux(copy)

    def close(self) -> None:
        self._container.close()


def select_current_tracks(packets: Sequence[MediaPacket], time: float) -> list[MediaPacket]:
    """Return the packets of the tracks in use at `time`, since a clip cannot change its codecs."""
    keys = list(map(_get_track_key, packets))
    distances: dict[TrackKey, float] = {}
    for key, packet in zip(keys, packets, strict=True):
        distances[key] = min(abs(packet.time - time), distances.get(key, inf))
    current_keys = {
        key
        for key, distance in distances.items()
        if distance - _MAX_TRACK_SKEW_SECONDS
        <= min(other for other_key, other in distances.items() if other_key[0] == key[0])
    }
    return [packet for key, packet in zip(keys, packets, strict=True) if key in current_keys]


def _get_track_key(packet: MediaPacket) -> TrackKey:
    """Return a key that identifies the track across segments and across a recorder's files."""
    stream: Any = packet.raw.stream
    codec = stream.codec_context
    extradata = codec.extradata or b""
    # Headers that begin with a start code are repeated in-band with each key frame.
    is_in_band = extradata.startswith(b"\0\0")
    codec_name = codec.codec.canonical_name
    return packet.medium, packet.raw.stream_index, codec_name, b"" if is_in_band else extradata


def _get_decoding_time(packet: MediaPacket) -> float:
    raw = packet.raw
    return packet.time if raw.dts is None else min(packet.time, raw.dts * float(raw.time_base))


@cache
def _get_matroska_codecs() -> set[str]:
    return av.open(io.BytesIO(), "w", "matroska").supported_codecs
