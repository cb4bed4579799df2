"""Records a clip of each airing, from the packets in its source's ring buffer."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from math import inf

import av

from vcdstream.media.demuxer import MediaPacket
from vcdstream.media.ring_buffer import PacketRingBuffer
from vcdstream.media.samples import SampledFrame
from vcdstream.model.records import Airing, Span
from vcdstream.model.references import ReferenceStore
from vcdstream.util.arrays import Array
from vcdstream.util.errors import MediaError
from vcdstream_daemon.evidence.clips import ClipMetadata, EvidenceClip
from vcdstream_daemon.evidence.disk_budget import DiskBudget
from vcdstream_daemon.evidence.remuxer import ClipRemuxer, StreamTemplates, select_current_tracks
from vcdstream_daemon.evidence.snapshots import (
    save_comparison_image,
    select_difference_time,
    select_highest_contrast_frame,
)
from vcdstream_daemon.evidence.transcoder import read_clip_frame
from vcdstream_daemon.observer import PipelineStep
from vcdstream_daemon.settings import Settings

logger = logging.getLogger(__name__)

_WRITE_DELAY_SECONDS = 6.0
"""Writing lags the source by this much, because an airing's end is known a few seconds late."""
_MIN_WRITE_SECONDS = 2.0
"""Packets are written in batches of at least this duration."""
_REORDER_MARGIN_SECONDS = 1
"""How far before the last written packet the ring buffer is read, in order to find that packet."""
_MAX_RECENT_FRAMES = 10
_MIN_COVERAGE_TO_KEEP_CLIP = 0.5
"""A clip from before a restart is replaced if it covers less of the reference than this."""


class _ClipWriter:
    """Writes one clip incrementally while its airing is open."""

    def __init__(
        self,
        clip: EvidenceClip,
        airing: Airing,
        ring_buffer: PacketRingBuffer,
        templates: StreamTemplates,
        settings: Settings,
    ) -> None:
        self.clip, self.airing = clip, airing
        self.best_frame: SampledFrame | None = None
        self._ring_buffer, self._margin_seconds = ring_buffer, settings.evidence_margin
        self._written_until = airing.source_start - self._margin_seconds
        self._last_packet: MediaPacket | None = None
        first_packets = select_current_tracks(
            ring_buffer.get_packets(self._written_until, inf), sum(airing.source_span) / 2
        )
        # An airing that is reported late may have begun before the oldest buffered packet.
        start = max(airing.source_start, first_packets[0].time)
        self._max_airing_end = start + settings.evidence_max_seconds
        clip.create_directory()
        clip.delete_files()
        self._remuxer = ClipRemuxer(clip, first_packets, templates)

    @property
    def end_time(self) -> float:
        """The source time at which the clip ends, according to the latest event."""
        return min(self.airing.source_end, self._max_airing_end) + self._margin_seconds

    def update_airing(self, airing: Airing, frames: Iterable[SampledFrame]) -> None:
        self.airing = airing
        self.clip.write_metadata(ClipMetadata.from_airing(airing, self._remuxer.origin))
        candidates = filter(None, (self.best_frame, *frames))
        self.best_frame = select_highest_contrast_frame(candidates, airing)

    def advance_to(self, now: float) -> None:
        end = min(
            max(self.end_time, now - _WRITE_DELAY_SECONDS),
            self._max_airing_end + self._margin_seconds,
            now,
        )
        if end >= self._written_until + _MIN_WRITE_SECONDS:
            self._write_until(end)

    def finish_clip(self) -> None:
        self._write_until(self.end_time)
        self._remuxer.close()
        origin = self._remuxer.origin
        self.clip.write_metadata(ClipMetadata.from_airing(self.airing, origin, finished=True))

    def select_frame(self) -> tuple[float, Array] | None:
        """Return the source time and RGB image to show of the finished clip: where it differs."""
        best_frame, origin = self.best_frame, self._remuxer.origin
        time = select_difference_time(self.airing, Span(origin, self._written_until))
        if time is not None and (path := self.clip.find_media_path()):
            with suppress(MediaError):
                if frame := read_clip_frame(path, time - origin):
                    return frame[0] + origin, frame[1]
        return (best_frame.time, best_frame.rgb) if best_frame else None

    def abort_clip(self) -> None:
        with suppress(OSError, av.FFmpegError):
            self._remuxer.close()

    def _write_until(self, end: float) -> None:
        if end <= self._written_until:
            return
        last_packet = self._last_packet
        start = last_packet.time - _REORDER_MARGIN_SECONDS if last_packet else self._written_until
        packets = self._ring_buffer.get_packets(start, inf)
        written_count = next((i + 1 for i, p in enumerate(packets) if p is last_packet), 0)
        unwritten = packets[written_count:]
        # Packets are in decoding order, so write through the last one that is presented by `end`.
        count = max((i + 1 for i, p in enumerate(unwritten) if p.time <= end), default=0)
        for packet in unwritten[:count]:
            self._remuxer.write(packet)
            self._last_packet = packet
        self._written_until = end


class EvidenceRecorder:
    """The observer that records one source's clips. Between airings it keeps only recent frames."""

    def __init__(self, settings: Settings, reference_store: ReferenceStore) -> None:
        self._settings, self._reference_store = settings, reference_store
        self._budget = DiskBudget.from_settings(settings)
        self._recent_frames: deque[SampledFrame] = deque(maxlen=_MAX_RECENT_FRAMES)
        self._writers: dict[str, _ClipWriter] = {}
        self._skipped_ids: set[str] = set()
        """The open airings for which no clip is recorded."""
        self._templates = StreamTemplates()

    def observe_step(self, step: PipelineStep) -> None:
        now, ring_buffer = step.progress.time, step.pipeline.ring
        self._templates.register_streams(ring_buffer.get_packets(now, inf))
        self._recent_frames.extend(step.progress.sampled_frames)
        for airing in step.airings:
            with self._isolate_errors(airing.id):
                self._handle_event(_map_to_current_timeline(airing, step), ring_buffer)
            if airing.event == "end":
                self._skipped_ids.discard(airing.id)
        for airing_id, writer in list(self._writers.items()):
            with self._isolate_errors(airing_id):
                if writer.airing.event == "end" and now >= writer.end_time:
                    self._finish_clip(writer)
                else:
                    writer.advance_to(now)

    def close(self) -> None:
        for airing_id, writer in list(self._writers.items()):
            with self._isolate_errors(airing_id):
                self._finish_clip(writer)

    def _handle_event(self, airing: Airing, ring_buffer: PacketRingBuffer) -> None:
        if airing.id not in self._writers and airing.id not in self._skipped_ids:
            clip = EvidenceClip(self._budget.evidence_directory, airing.id)
            existing = clip.read_metadata()  # Recorded before a restart.
            if (
                existing
                and existing.coverage >= _MIN_COVERAGE_TO_KEEP_CLIP
                and clip.find_media_path()
            ):
                self._skipped_ids.add(airing.id)
            elif not self._budget.has_free_space():
                raise OSError("the disk is at its free-space floor")
            elif ring_buffer.start_time > airing.source_end:
                raise OSError("it was reported after its packets had left the ring buffer")
            else:
                self._writers[airing.id] = _ClipWriter(
                    clip, airing, ring_buffer, self._templates, self._settings
                )
        if writer := self._writers.get(airing.id):
            writer.update_airing(airing, self._recent_frames)

    def _finish_clip(self, writer: _ClipWriter) -> None:
        writer.finish_clip()
        del self._writers[writer.airing.id]
        if frame := writer.select_frame():
            save_comparison_image(writer.clip, writer.airing, self._reference_store, *frame)

    @contextmanager
    def _isolate_errors(self, airing_id: str) -> Iterator[None]:
        """On an error, log one warning and abort only the clip of `airing_id`."""
        try:
            yield
        except (OSError, ValueError, av.FFmpegError) as error:
            logger.warning("no complete evidence of airing %s: %s", airing_id, error)
            self._skipped_ids.add(airing_id)
            if writer := self._writers.pop(airing_id, None):
                writer.abort_clip()


def _map_to_current_timeline(airing: Airing, step: PipelineStep) -> Airing:
    """Convert the source times of an airing that was merged with one from before a restart."""
    now = step.clock(step.progress.time)
    if not now or not airing.started_at or any(e.id == airing.id for e in step.progress.events):
        return airing
    start = step.progress.time - (now - airing.started_at).total_seconds()
    return replace(airing, source_start=start, source_end=start + airing.source_span.seconds)
