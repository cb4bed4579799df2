"""Reads a separate audio rendition in step with the video. Its failures never stop the video."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from itertools import accumulate

import av

from vcdstream.media.container import describe_media_error
from vcdstream.media.demuxer import MediaPacket
from vcdstream.media.streams.segment_fetcher import SegmentFetcher
from vcdstream.media.streams.segment_run import SegmentRun, SegmentStart
from vcdstream.media.streams.segments import MediaSegment, SegmentList, StreamEnded
from vcdstream.util.errors import MediaError

_MAX_PAIRING_ERROR_SECONDS = 20.0
"""How far periods and timestamps may contradict the durations and dates of the playlists."""
_MAX_DURATION_DIFFERENCE = 0.1
"""Renditions whose mean segment durations differ by more have unrelated sequence numbers."""
_DISCONTINUITY_WAIT_SECONDS = 1.5
"""How long after a discontinuity in the audio one in the video is still expected."""
_MAX_OVERLAP_SECONDS = 0.015
_MAX_LEAD_SECONDS = 0.05
"""Audio that begins earlier than the video of its period by more than this is dropped."""
_MAX_BLOCKED_FRACTION = 0.3
"""The share of time that repeated attempts to read a failing rendition may take."""

log = logging.getLogger(__name__)


class AudioRendition:
    def __init__(
        self, create_fetcher: Callable[[], SegmentFetcher], video_fetcher: SegmentFetcher
    ) -> None:
        self._create_fetcher, self._video_fetcher = create_fetcher, video_fetcher
        self._fetcher: SegmentFetcher | None = None
        self._items: Iterator[MediaPacket | SegmentStart] = iter(())
        self._pending_packet: MediaPacket | None = None
        self._video: tuple[MediaSegment, float] | None = None
        """The current video segment and its time."""
        self._audio: tuple[MediaSegment, float] | None = None
        """The latest audio segment and its time."""
        self._next_segment_time = 0.0
        self._timestamp_offset: float | None = None
        self._period_shift = 0.0
        """The audio's period number less the video's."""
        self._is_paired = False
        self._retry_time = self._end_time = -math.inf
        self._failure: str | None = None

    def begin_period(self, segment: MediaSegment, start_time: float) -> None:
        """Discard the rest of the previous period, and continue with that of the video."""
        self._items, self._pending_packet, self._is_paired = iter(()), None, False
        self._video, self._timestamp_offset = (segment, start_time), None
        self._end_time = max(self._end_time, start_time - _MAX_LEAD_SECONDS)
        if not self._failure:
            self._retry_time = -math.inf

    def follow_video(self, segment: MediaSegment, start_time: float, offset: float | None) -> None:
        """Record the current video segment, and the `offset` of its timestamps on the timeline."""
        self._video, self._timestamp_offset = (segment, start_time), offset

    def read_packets(self, until: float) -> Iterator[MediaPacket]:
        """Yield the packets that begin before `until`."""
        while self._end_time < until:
            packet = self._pending_packet = self._pending_packet or self._read_packet(until)
            if not packet or packet.time >= until:
                return
            self._pending_packet = None
            if packet.time >= self._end_time - _MAX_OVERLAP_SECONDS:
                self._end_time = packet.time + packet.seconds
                yield packet

    def _read_packet(self, until: float) -> MediaPacket | None:
        while until >= self._retry_time:
            started_at = time.monotonic()
            try:
                for item in self._items:
                    if isinstance(item, SegmentStart):
                        self._set_audio_segment(item.fetched.segment, item.time)
                        self._failure = None
                    elif item.medium == "audio":
                        return item
                self._open_run(until)
            except (MediaError, av.FFmpegError) as error:
                self._items, self._is_paired = iter(()), False
                self._suspend(until, started_at, error)
        return None

    def _open_run(self, until: float) -> None:
        """Open the next segment, skip it if it has no media, or set when to try again."""
        fetcher = self._fetcher = self._fetcher or self._create_fetcher()
        is_first_run = not self._is_paired
        if is_first_run:
            self._pair_renditions(fetcher)
        started_at = time.monotonic()
        segment, expected_time = fetcher.peek_segment().segment, self._next_segment_time
        if self._audio and not is_first_run:
            previous, previous_time = self._audio
            if segment.timing:
                expected_time = previous_time + segment.start - previous.start
            elif segment.period != previous.period:
                wait_until = expected_time + _DISCONTINUITY_WAIT_SECONDS
                if until < wait_until or self._is_video_period_ending():
                    self._retry_time = max(wait_until, until + _DISCONTINUITY_WAIT_SECONDS)
                    return
                self._period_shift += segment.period - previous.period
        if not segment.resource:
            fetcher.pop_segment()
            self._set_audio_segment(segment, expected_time)
            self._retry_time = self._next_segment_time
            if segment.loss_cause:
                self._suspend(until, started_at, MediaError(segment.loss_cause), segment.seconds)
            return
        run = SegmentRun(fetcher)
        start = run.find_start_time(
            expected_time, self._timestamp_offset, _MAX_PAIRING_ERROR_SECONDS
        )
        self._audio, self._next_segment_time = (segment, expected_time), expected_time
        self._items = run.read_items(start, expected_time)

    def _suspend(
        self, until: float, started_at: float, error: Exception, lost_seconds: float | None = None
    ) -> None:
        """Postpone the next attempt. `lost_seconds` is given if only one segment is missing."""
        cause = describe_media_error(error)
        if not self._failure and not isinstance(error, StreamEnded):
            log.info("The audio rendition is interrupted: %s", cause)
        blocked_seconds = time.monotonic() - started_at if self._failure else 0.0
        retry_time = self._retry_time
        if lost_seconds is None:
            retry_time = until + self._video_fetcher.segment_list.segment_seconds
        self._retry_time = max(retry_time, until + blocked_seconds / _MAX_BLOCKED_FRACTION)
        self._is_paired &= self._retry_time < self._next_segment_time + _MAX_PAIRING_ERROR_SECONDS
        self._failure = None if isinstance(error, StreamEnded) else cause

    def _set_audio_segment(self, segment: MediaSegment, start_time: float) -> None:
        if segment.timing and self._video:
            start_time = self._video[1] + segment.start - self._video[0].start
        self._audio, self._next_segment_time = (segment, start_time), start_time + segment.seconds

    def _is_video_period_ending(self) -> bool:
        assert self._video is not None
        current, seconds = self._video[0], 0.0
        for segment in self._video_fetcher.segment_list.segments:
            if segment.start >= current.start:
                if segment.period != current.period:
                    return True
                if (seconds := seconds + segment.seconds) > _MAX_PAIRING_ERROR_SECONDS:
                    break
        return False

    def _pair_renditions(self, fetcher: SegmentFetcher) -> None:
        """Seek to the audio segment in which the current video segment begins."""
        assert self._video is not None
        video, video_time = self._video
        video_list = self._video_fetcher.segment_list

        def estimate_times() -> list[float]:
            return _estimate_times(fetcher.segment_list, video_list, video, video_time, self._audio)

        middle_time = video_time + min(video.seconds, video_list.segment_seconds) / 2

        def is_listed() -> bool:
            audio_list = fetcher.segment_list
            is_outdated = video.timing and audio_list.segments[-1].period < video.period
            return audio_list.ended or (not is_outdated and estimate_times()[-1] > middle_time)

        fetcher.wait_for_list(is_listed)
        segments, times = fetcher.segment_list.segments, estimate_times()
        indices = [
            index
            for index, segment in enumerate(segments)
            if segment.period == video.period + self._period_shift
        ]
        is_period_near = bool(indices) and (
            times[indices[0]] - _MAX_PAIRING_ERROR_SECONDS
            < video_time
            < times[indices[-1] + 1] + _MAX_PAIRING_ERROR_SECONDS
        )
        if not is_period_near:
            indices = list(range(len(segments)))
        elif not video.timing and segments[indices[0]].begins_period:
            elapsed_seconds = _get_seconds_into_period(video_list, video)
            if elapsed_seconds is not None:
                error_seconds = times[indices[0]] - (video_time - elapsed_seconds)
                times = [estimate - error_seconds for estimate in times]
        index = next(
            (i for i in indices if times[i + 1] > video_time + _MAX_OVERLAP_SECONDS), indices[-1]
        )
        if fetcher.segment_list.ended and times[-1] <= video_time:
            raise StreamEnded
        if not video.timing:
            self._period_shift = segments[index].period - video.period
        fetcher.seek(segments[index].start)
        self._next_segment_time, self._is_paired = times[index], True


def _estimate_times(
    audio_list: SegmentList,
    video_list: SegmentList,
    video: MediaSegment,
    video_time: float,
    known: tuple[MediaSegment, float] | None,
) -> list[float]:
    """Return the time of each audio segment, and of the end of the last.

    HLS renditions are related by the `known` time of an audio segment, or else by date, or else by
    sequence number, or else by their distance from the end of the playlist.
    """
    segments = audio_list.segments
    if video.timing:
        positions = [*(segment.start for segment in segments), segments[-1].end]
        return [video_time + position - video.start for position in positions]
    offsets = list(accumulate((segment.seconds for segment in segments), initial=0.0))
    first_sequence = segments[0].start
    date_errors = [
        (abs(segment.date - video.date), index, segment.date - video.date)
        for index, segment in enumerate(segments)
        if segment.date is not None and video.date is not None
    ]
    video_seconds = sum(segment.seconds for segment in video_list.segments)
    duration_ratio = offsets[-1] * len(video_list.segments) / (video_seconds * len(segments) or 1)
    if known and 0 <= known[0].start - first_sequence < len(segments):
        origin = known[1] - offsets[int(known[0].start - first_sequence)]
    elif date_errors and min(date_errors)[0] < _MAX_PAIRING_ERROR_SECONDS:
        _, index, lead_seconds = min(date_errors)
        origin = video_time + lead_seconds - offsets[index]
    else:
        origin = video_time + video_list.get_seconds_to_end(video) - offsets[-1]
        index = int(video.start - first_sequence)
        if (
            abs(duration_ratio - 1) < _MAX_DURATION_DIFFERENCE
            and 0 <= index <= len(segments)
            and abs(video_time - offsets[index] - origin) < _MAX_PAIRING_ERROR_SECONDS
        ):
            origin = video_time - offsets[index]
    return [origin + offset for offset in offsets]


def _get_seconds_into_period(segment_list: SegmentList, current: MediaSegment) -> float | None:
    """Return how long after the start of its period `current` begins, if that start is listed."""
    earlier = [
        segment
        for segment in segment_list.segments
        if segment.period == current.period and segment.start < current.start
    ]
    is_listed = (earlier[0] if earlier else current).begins_period
    return sum(segment.seconds for segment in earlier) if is_listed else None
