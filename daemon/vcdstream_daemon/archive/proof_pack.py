"""A ZIP archive of a report with its evidence, which needs no daemon to write or to read."""

import hashlib
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import av
import cv2
import numpy as np

from vcdstream.media.container import open_media
from vcdstream.model.records import Span
from vcdstream.reports import AiringReport, encode_report
from vcdstream.reports.formats import Attachment, render_html
from vcdstream.store.summaries import AiringSummary
from vcdstream.util.arrays import Array
from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.archive.contact_sheet import render_contact_sheet
from vcdstream_daemon.evidence.clips import EvidenceClip
from vcdstream_daemon.evidence.disk_budget import DiskBudget
from vcdstream_daemon.evidence.snapshots import encode_jpeg
from vcdstream_daemon.evidence.transcoder import (
    PLAYBACK_PROFILE,
    WHOLE_CLIP,
    ClipDecoder,
    encode_mp4,
)
from vcdstream_daemon.settings import Settings

_STAMP_HEIGHT_PIXELS = 24
_STAMP_MARGIN_PIXELS = 4
_MAX_FONT_SCALE = 0.5


def write_proof_pack(settings: Settings, report: AiringReport, output_path: Path) -> None:
    """Write the page, the CSV, the evidence and `SHA256SUMS`. The page lists missing evidence."""
    evidence_directory = DiskBudget.from_settings(settings).evidence_directory
    checksums: list[str] = []
    attachments: dict[str, Attachment] = {}
    with ZipFile(output_path, "w") as archive:

        def add_file(name: str, data: bytes) -> str:
            archive.writestr(name, data)
            checksums.append(f"{hashlib.sha256(data).hexdigest()}  {name}\n")
            return name

        @cache
        def add_contact_sheet(source: str, window: Span) -> str | None:
            jpeg = render_contact_sheet(settings, source, window)
            return add_file(f"misses/{len(checksums) + 1}.jpg", jpeg) if jpeg else None

        for number, spot in enumerate(report.spots or (), 1):
            if spot.window:
                image = add_contact_sheet(spot.source, spot.window)
                booked_at = _format_time(report, spot.time)
                caption = f"Missed: {spot.reference} on {spot.source} at {booked_at}."
                caption += "" if image else " The archive has no frame of this time."
                attachments[f"miss-{number}"] = Attachment(caption, image)
        booked = [spot.airing for spot in report.spots or () if spot.airing]
        for airing in {airing.id: airing for airing in (*report.airings, *booked)}.values():
            clip = EvidenceClip(evidence_directory, airing.id)
            attachments[f"airing-{airing.id}"] = _add_evidence(report, airing, clip, add_file)
        add_file("report.csv", encode_report(report, "csv"))
        add_file("index.html", render_html(report, attachments).encode(errors="backslashreplace"))
        archive.writestr("SHA256SUMS", "".join(checksums))


def _add_evidence(
    report: AiringReport,
    airing: AiringSummary,
    clip: EvidenceClip,
    add_file: Callable[[str, bytes], str],
) -> Attachment:
    def format_stamp(unix_time: float) -> str:
        return f"{airing.source}  {_format_time(report, unix_time)}  {airing.id}"

    stem = f"airings/{clip.get_path('').name.replace('%', '_')}"
    caption = f"{airing.reference}: {format_stamp(airing.start)}."
    image, clips = None, []
    bgr = cv2.imread(str(clip.image_path)) if clip.image_path.exists() else None
    if bgr is not None:
        rgb = _append_stamp(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), format_stamp(airing.start))
        image = add_file(f"{stem}.jpg", encode_jpeg(rgb))
    media_path, metadata = clip.find_media_path(), clip.read_metadata()
    if not media_path or not metadata or clip.is_recording():
        return Attachment(f"{caption} No finished clip is stored on this machine.", image)
    origin = airing.start - metadata.start
    try:
        data = _encode_stamped_clip(media_path, lambda time: format_stamp(origin + time))
        clips.append(add_file(f"{stem}.mp4", data))
        clips.append(add_file(f"{stem}-stored{media_path.suffix}", media_path.read_bytes()))
    except (VcdstreamError, av.FFmpegError):
        caption += " The stored clip could not be decoded."
    return Attachment(caption, image, clips)


def _encode_stamped_clip(path: Path, format_stamp: Callable[[float], str]) -> bytes:
    with open_media(path) as media_input, TemporaryDirectory() as directory:
        decoder = ClipDecoder(media_input, WHOLE_CLIP, PLAYBACK_PROFILE)

        def iter_stamped_frames() -> Iterator[tuple[float, av.VideoFrame]]:
            for time, frame in decoder.decode_frames():
                rgb = _append_stamp(frame.to_ndarray(format="rgb24"), format_stamp(time))
                yield time, av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(format="yuv420p")

        output_path = Path(directory, "clip.mp4")
        audio_source = decoder if media_input.audio else None
        encode_mp4(output_path, PLAYBACK_PROFILE, iter_stamped_frames(), audio_source)
        return output_path.read_bytes()


def _append_stamp(rgb: Array, text: str) -> Array:
    """Return `rgb` with `text` in a band below it, so that no pixel is covered."""
    text, font = text.encode(errors="replace").decode(), cv2.FONT_HERSHEY_SIMPLEX
    band = np.zeros((_STAMP_HEIGHT_PIXELS, rgb.shape[1], 3), np.uint8)
    (text_width, _), _ = cv2.getTextSize(text, font, 1, 1)
    scale = min(_MAX_FONT_SCALE, (rgb.shape[1] - 4 * _STAMP_MARGIN_PIXELS) / text_width)
    origin = _STAMP_MARGIN_PIXELS, _STAMP_HEIGHT_PIXELS - 2 * _STAMP_MARGIN_PIXELS
    cv2.putText(band, text, origin, font, scale, (255, 255, 255), 1, cv2.LINE_AA)
    return np.vstack([rgb, band])


def _format_time(report: AiringReport, unix_time: float) -> str:
    return report.calendar.to_local_datetime(round(unix_time)).isoformat(" ")
