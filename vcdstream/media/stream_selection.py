"""Selects the programme, the video stream and the audio tracks of a container."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from vcdstream.util.errors import MediaError

DEFAULT_VARIANT_HEIGHT = 360
"""The frame height that suffices for matching. Larger variants only cost more to decode."""

_STILL_IMAGE_DISPOSITIONS = Disposition.attached_pic | Disposition.timed_thumbnails
_SECONDARY_AUDIO_DISPOSITIONS = (
    Disposition.visual_impaired | Disposition.comment | Disposition.descriptions
)
_DESCRIPTION_LANGUAGES = {"nar", "qad"}
"""The codes with which British and French broadcasters mark audio description."""


class StreamSelection(NamedTuple):
    video: av.VideoStream | None
    audio_candidates: list[av.AudioStream]
    """In order of preference."""
    programme_number: int | None
    undecodable_types: set[str]
    """The types of the programme's streams for which there is no decoder."""


def select_streams(
    container: InputContainer,
    programme: str | None,
    track: str | None,
    still_indices: Collection[int] = (),
) -> StreamSelection:
    """Select from one programme, except the video streams that `still_indices` names."""
    programme_number, streams = _get_programme_streams(container, programme)
    video = max(
        (stream for stream in filter_video_streams(streams) if stream.index not in still_indices),
        key=lambda s: (_has_parameters(s), _is_default(s), s.cctx.width * s.cctx.height),
        default=None,
    )
    audio_streams = [s for s in streams if isinstance(s, av.AudioStream) and s.cctx]
    if track is not None:
        labels = [(stream.language,) for stream in audio_streams]
        audio_streams = [audio_streams[find_audio_track_index(labels, track)]]
    audio_streams.sort(key=_rank_audio_stream, reverse=True)
    undecodable_types: set[str] = {stream.type for stream in streams if not stream.cctx}
    return StreamSelection(video, audio_streams, programme_number, undecodable_types)


def is_description_language(language: str | None) -> bool:
    return (language or "").casefold() in _DESCRIPTION_LANGUAGES


def is_secondary_audio(stream: av.AudioStream) -> bool:
    """Return whether the stream is marked as description, narration or commentary."""
    is_marked = bool(stream.disposition & _SECONDARY_AUDIO_DISPOSITIONS)
    return is_marked or is_description_language(stream.language)


def select_variant_height(heights: Sequence[int], requested_height: int | None) -> int:
    """Return the smallest of `heights` that is at least `requested_height`, or else the largest."""
    return min(
        (height for height in heights if height >= (requested_height or DEFAULT_VARIANT_HEIGHT)),
        default=max(heights),
    )


def find_audio_track_index(labels: Sequence[tuple[str | None, ...]], requested_track: str) -> int:
    """Return the index of the track whose 1-based number or label is `requested_track`."""
    names_by_track = [
        [str(number), *filter(None, track_labels)] for number, track_labels in enumerate(labels, 1)
    ]
    for index, names in enumerate(names_by_track):
        if requested_track.casefold() in map(str.casefold, names):
            return index
    available = ", ".join(map(" ".join, names_by_track))
    raise MediaError(f"there is no audio track {requested_track!r} (found: {available or 'none'})")


def filter_video_streams(streams: Sequence[Stream]) -> list[av.VideoStream]:
    video_streams = [s for s in streams if isinstance(s, av.VideoStream) and s.cctx]
    return [s for s in video_streams if not s.disposition & _STILL_IMAGE_DISPOSITIONS]


def _is_default(stream: Stream) -> bool:
    return bool(stream.disposition & Disposition.default)


def _has_parameters(stream: Stream) -> bool:
    """Return whether probing found the stream's format. A stale table declares absent streams."""
    if isinstance(stream, av.VideoStream) and stream.cctx:
        return stream.cctx.width > 0
    return isinstance(stream, av.AudioStream) and bool(stream.cctx) and stream.cctx.channels > 0


def _get_programme_streams(
    container: InputContainer, requested: str | None
) -> tuple[int | None, list[Stream]]:
    programmes = [p for p in container.programs if p.streams]
    if requested is not None:
        names = {p.program_num: p.metadata.get("service_name", "") for p in programmes}
        programmes = [
            p
            for p in programmes
            if requested.casefold() in (str(p.program_num), names[p.program_num].casefold())
        ]
        if not programmes:
            available = ", ".join(f"{number} {name}".strip() for number, name in names.items())
            raise MediaError(f"there is no programme {requested!r} (found: {available or 'none'})")
    else:
        programmes = [p for p in programmes if any(map(_has_parameters, p.streams))]
    if len(container.programs) < 2 or not programmes:
        return None, list(container.streams)
    selected = max(
        programmes, key=lambda p: any(map(_has_parameters, filter_video_streams(p.streams)))
    )
    return selected.program_num, list(selected.streams)


def _rank_audio_stream(stream: av.AudioStream) -> tuple[bool, ...]:
    may_be_data = stream.cctx.name == "s302m"  # It usually carries Dolby E.
    is_main = not is_secondary_audio(stream)
    return _has_parameters(stream), is_main, not may_be_data, _is_default(stream)
