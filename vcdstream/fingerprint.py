"""Computes everything that is stored for a reference, from its file."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import get_args

import cv2
import numpy as np
from av.stream import Disposition

from vcdstream.descriptors.audio import find_audible_span
from vcdstream.descriptors.audio_detail import AudioDetailEncoder
from vcdstream.descriptors.masters import MasterAnalyser
from vcdstream.descriptors.stills import StillDetector
from vcdstream.media.container import MediaInput, open_media
from vcdstream.media.detail import DetailWriter
from vcdstream.media.file_decoder import decode_interval
from vcdstream.media.proxy import ProxyWriter
from vcdstream.media.samples import AudioChunk, LumaFrame, SampledFrame
from vcdstream.methods.profiles import get_method
from vcdstream.model.records import Medium, Span
from vcdstream.model.references import MAX_DETAIL_SECONDS, RequestedCut, TrimmedSection
from vcdstream.util.arrays import Array, Rows
from vcdstream.util.errors import MediaError
from vcdstream.util.threads import prefetch_in_thread

MIN_REFERENCE_SECONDS = 1.5
MAX_REFERENCE_SECONDS = 12 * 3600.0
_MIN_CONTENT_SECONDS = 1
_PREFETCH_BATCH_SIZE, _PREFETCH_MAX_BATCHES = 10, 20
_THUMBNAIL_SIZE = 32, 18
_MIN_MOTION_LUMA_RANGE = 6
"""A video has motion if some thumbnail pixel varies by more grey levels than this."""
_VIDEO_OUTLINE_INTERVALS = 8
_VIDEO_OUTLINE_SIZE = 9, 4
_MIN_OUTLINE_GRADIENT = 1
"""The luma increase between adjacent pixels above which an outline bit is set, in grey levels."""
_AUDIO_OUTLINE_ROWS = 16
_CUT_DECIMALS = 3
_MAX_UNDECODED_SECONDS = 1.0
"""More of a medium than this must be missing for a warning."""

CutRange = tuple[float, float | None]
"""Start and end in seconds. An end of None is the end of the file."""


@dataclass(frozen=True)
class ReferenceFingerprint:
    seconds: float
    media: tuple[Medium, ...]
    content: Span
    stills: tuple[Span, ...]
    outline: str
    """A perceptual hash in hexadecimal, for detecting duplicate references."""
    blobs: dict[str, bytes]
    """All of them, including `detail_blobs`."""
    detail_blobs: dict[str, bytes]
    cut: CutRange
    warnings: tuple[str, ...]
    """Why the file's video or audio, or part of it, could not be used."""
    trimmed: tuple[TrimmedSection, ...] = ()


def fingerprint_file(
    path: Path, cut: RequestedCut, method_names: Sequence[str], threads: int = 1
) -> ReferenceFingerprint:
    """Fingerprint `cut` of a file. At each end that is None, a master's extra material is trimmed.

    Raises `MediaError` if the media is too short, too long or has no detectable content.
    """
    start, end, analyser = cut[0] or 0.0, cut[1], MasterAnalyser()
    untrimmed = fingerprint_interval(path, (start, end), method_names, threads, analyser)
    trim = analyser.find_trim(untrimmed.seconds, trim_start=cut[0] is None, trim_end=end is None)
    leader, trailer = (
        [
            TrimmedSection(reason, *(round(start + time, _CUT_DECIMALS) for time in times))
            for reason, *times in sections
        ]
        for sections in trim
    )
    if leader or trailer:
        advert_cut = leader[-1].end if leader else start, trailer[0].start if trailer else end
        with suppress(MediaError):  # If nothing detectable remains, it was not a master.
            advert = fingerprint_interval(path, advert_cut, method_names, threads)
            return replace(advert, trimmed=(*leader, *trailer))
    return untrimmed


def fingerprint_interval(
    path: Path,
    cut: CutRange,
    method_names: Sequence[str],
    threads: int = 1,
    analyser: MasterAnalyser | None = None,
) -> ReferenceFingerprint:
    """Fingerprint exactly `cut` in one pass, and give each sample to `analyser`."""
    extractors = {
        name: get_method(name).create_reference_extractor()
        for name in dict.fromkeys([*method_names, "sound"])
    }
    row_batches: dict[str, list[Rows]] = {name: [] for name in extractors}
    video, seconds = _VideoAnalysis(), 0.0
    video_detail, audio_detail = DetailWriter(), AudioDetailEncoder()
    decoded_ends: dict[Medium, float] = {}
    with open_media(path, is_reference=True) as media_input, ExitStack() as stack:
        undecoded_reasons = _get_undecoded_reasons(media_input)
        # Only a first pass trusts the declared duration, so `add_detail` can correct it.
        declared_end = min((media_input.container.duration or 0) / 1e6, cut[1] or math.inf)
        makes_detail = not analyser or declared_end - cut[0] <= 2 * MAX_DETAIL_SECONDS
        on_detail_frame = video_detail.add_detail_frame if makes_detail else None
        samples = decode_interval(media_input, *cut, threads, on_detail_frame)
        if threads > 1:
            prefetched = prefetch_in_thread(samples, _PREFETCH_BATCH_SIZE, _PREFETCH_MAX_BATCHES)
            samples = stack.enter_context(closing(prefetched))
        for sample, end in samples:
            seconds = max(seconds, end)
            if seconds > MAX_REFERENCE_SECONDS:
                raise MediaError(
                    f"too long: the maximum is {MAX_REFERENCE_SECONDS / 3600:g} hours; "
                    "select an interval with --from and --to",
                    location=path,
                )
            decoded_ends["audio" if isinstance(sample, AudioChunk) else "video"] = end
            if analyser:
                analyser.add_sample(sample)
            if isinstance(sample, LumaFrame):
                video.add_frame(sample, end)
            elif end <= MAX_DETAIL_SECONDS:
                audio_detail.add_chunk(sample)
            if isinstance(sample, SampledFrame | AudioChunk):
                for name, extractor in extractors.items():
                    if (get_method(name).medium == "audio") == isinstance(sample, AudioChunk):
                        row_batches[name].append(extractor.add_sample(sample))
    if seconds < MIN_REFERENCE_SECONDS:
        subject = "the selected interval" if cut != (0.0, None) else "the media"
        raise MediaError(
            f"{subject} is too short: {seconds:.1f} s, expected at least {MIN_REFERENCE_SECONDS} s",
            location=path,
        )
    rows = {
        name: np.concatenate([*row_batches[name], extractor.flush()])
        for name, extractor in extractors.items()
    }
    blobs = {name: method_rows.tobytes() for name, method_rows in rows.items()}
    stills = video.still_detector.select_stills(video.content) if video.content else {}
    video_span = video.content if stills or video.has_motion else None
    audio_span = find_audible_span(rows["sound"])
    content = video_span or audio_span
    if content is None or content.seconds < _MIN_CONTENT_SECONDS:
        raise MediaError(
            "no detectable content: the video is blank or featureless, "
            "and the audio is silence, hum or a tone",
            location=path,
        )
    if video_span:
        blobs |= video.proxy_writer.finish_encoding(seconds)
        blobs |= {f"still/{index}": jpeg for index, jpeg in enumerate(stills.values())}
    else:
        blobs |= {name: b"" for name in blobs if get_method(name).medium == "video"}
    detail_blobs: dict[str, bytes] = {}
    if makes_detail and round(seconds, _CUT_DECIMALS) <= MAX_DETAIL_SECONDS:
        detail_blobs |= video_detail.finish_encoding(seconds) if video_span else {}
        detail_blobs |= audio_detail.finish_encoding() if audio_span else {}
    spans: dict[Medium, Span | None] = {"video": video_span, "audio": audio_span}
    return ReferenceFingerprint(
        seconds=round(seconds, 3),
        media=tuple(medium for medium, span in spans.items() if span),
        content=content,
        stills=tuple(stills),
        outline=video.compute_outline() if video_span else _compute_audio_outline(rows["sound"]),
        blobs=blobs | detail_blobs,
        detail_blobs=detail_blobs,
        cut=cut,
        warnings=tuple(_iter_warnings(undecoded_reasons, decoded_ends, spans, seconds)),
    )


def _get_undecoded_reasons(media_input: MediaInput) -> dict[Medium, str]:
    """Return for each medium that the container has a stream of, why it would yield no samples."""
    stream_types = {
        stream.type
        for stream in media_input.container.streams
        if not stream.disposition & Disposition.attached_pic
    }
    reasons = {
        medium: "could not be decoded" for medium in get_args(Medium) if medium in stream_types
    }
    if "video" in reasons and media_input.video is None:
        reasons["video"] = "is a single image"
    for medium, cause in media_input.unusable_media.items():
        reasons[medium] = f"could not be decoded ({cause})"
    return reasons


def _iter_warnings(
    undecoded_reasons: Mapping[Medium, str],
    decoded_ends: Mapping[Medium, float],
    usable_spans: Mapping[Medium, Span | None],
    seconds: float,
) -> Iterator[str]:
    """Yield why all or the end of each medium of `undecoded_reasons` could not be used."""
    for medium, reason in undecoded_reasons.items():
        if not usable_spans[medium]:
            if medium in decoded_ends:
                is_video = medium == "video"
                reason = "is blank or featureless" if is_video else "is silence, hum or a tone"
            other_medium = "audio" if medium == "video" else "video"
            yield f"its {medium} {reason}, so it is found and checked by its {other_medium} alone"
        elif seconds - decoded_ends[medium] > _MAX_UNDECODED_SECONDS:
            yield f"its {medium} ends after {decoded_ends[medium]:.1f} s of {seconds:.1f} s"


class _VideoAnalysis:
    """Accumulates a reference's proxy, stills, non-blank span and outline from all its frames."""

    def __init__(self) -> None:
        self.proxy_writer, self.still_detector = ProxyWriter(), StillDetector()
        self.content: Span | None = None
        self._thumbnails: list[Array] = []

    def add_frame(self, frame: LumaFrame, end: float) -> None:
        self.proxy_writer.add_frame(frame)
        self.still_detector.add_frame(frame)
        if not frame.is_blank:
            self.content = Span(self.content.start if self.content else frame.time, end)
            if isinstance(frame, SampledFrame):
                self._thumbnails.append(
                    cv2.resize(frame.luma, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
                )

    @property
    def has_motion(self) -> bool:
        return len(self._thumbnails) > 1 and bool(
            np.ptp(self._thumbnails, axis=0).max() > _MIN_MOTION_LUMA_RANGE
        )

    def compute_outline(self) -> str:
        """Return the horizontal difference hashes of the mean frame of each eighth of the clip."""
        bounds = np.linspace(0, len(self._thumbnails), _VIDEO_OUTLINE_INTERVALS + 1)
        bits = []
        for start, end in pairwise(bounds):
            mean = np.mean(self._thumbnails[int(start) : math.ceil(end)], axis=0)
            resized = cv2.resize(mean, _VIDEO_OUTLINE_SIZE, interpolation=cv2.INTER_AREA)
            bits.append(np.diff(resized) > _MIN_OUTLINE_GRADIENT)
        return np.packbits(bits).tobytes().hex()


def _compute_audio_outline(rows: Rows) -> str:
    """Return the bits of evenly spaced rows. A few extra samples rarely change the stride."""
    stride = max(len(rows) // _AUDIO_OUTLINE_ROWS, 1)
    return bytes(rows["bits"][stride // 2 :: stride][:_AUDIO_OUTLINE_ROWS].tobytes()).hex()
