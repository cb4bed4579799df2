"""Evidence for a look-back airing: a clip of archived frames, and a comparison image."""

from fractions import Fraction
from typing import Any

import av
import cv2

from vcdstream.archive.frames import ArchivedFrames
from vcdstream.model.records import Airing
from vcdstream.model.references import ReferenceStore
from vcdstream_daemon.evidence.clips import ClipMetadata, EvidenceClip
from vcdstream_daemon.evidence.disk_budget import DiskBudget
from vcdstream_daemon.evidence.snapshots import save_comparison_image, select_highest_contrast_frame
from vcdstream_daemon.settings import Settings

_TIME_BASE = Fraction(1, 1000)


def save_archive_evidence(
    settings: Settings, reference_store: ReferenceStore, airing: Airing, frames: ArchivedFrames
) -> None:
    """Save the clip and the image. Radio has neither, because the archive has no playable audio."""
    budget, margin = DiskBudget.from_settings(settings), settings.evidence_margin
    start = max(airing.source_start, frames.oldest_frame_time)
    end = min(airing.source_end, start + settings.evidence_max_seconds)
    frame = select_highest_contrast_frame(frames.get_frames(start, end), airing)
    if frame is None or not settings.evidence or not budget.has_free_space():
        return
    clip, jpegs = (
        EvidenceClip(budget.evidence_directory, airing.id),
        frames.get_jpegs(start - margin, end + margin),
    )
    start_time = jpegs[0][0]
    clip.create_directory()
    with av.open(f"file:{clip.get_path('.mkv')}", "w", "matroska") as container:
        height, width = frame.luma.shape
        stream = container.add_mux_stream("mjpeg", width=width, height=height, time_base=_TIME_BASE)
        for time, jpeg in jpegs:
            packet: av.Packet[Any] = av.Packet(jpeg)
            packet.pts = packet.dts = round((time - start_time) / _TIME_BASE)
            packet.time_base, packet.is_keyframe, packet.stream = _TIME_BASE, True, stream
            container.mux(packet)
    clip.write_metadata(ClipMetadata.from_airing(airing, start_time, finished=True))
    upscaled = cv2.resize(frame.luma, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    save_comparison_image(
        clip, airing, reference_store, frame.time, cv2.cvtColor(upscaled, cv2.COLOR_GRAY2RGB)
    )
