"""Puts the periods of an HLS or DASH stream, and its separate audio, on one timeline."""

import gc
import time
from collections.abc import Callable, Iterator
from functools import partial

import av

from vcdstream.media.container import describe_media_error
from vcdstream.media.streams.audio_rendition import AudioRendition
from vcdstream.media.streams.dates import check_date
from vcdstream.media.streams.events import (
    Checkpoint,
    MediaLoss,
    SegmentDate,
    SegmentDuration,
    StreamItem,
)
from vcdstream.media.streams.http_client import StreamHttpClient
from vcdstream.media.streams.options import StreamOptions
from vcdstream.media.streams.segment_fetcher import FetchedSegment, SegmentFetcher
from vcdstream.media.streams.segment_run import SegmentRun, SegmentStart
from vcdstream.media.streams.segments import (
    Renditions,
    StreamEnded,
    StreamPosition,
    build_segment_token,
)
from vcdstream.util.errors import MediaError

_AUDIO_LAG_SECONDS = 0.25
"""Audio is read this far behind the video, whose last frames need not wait for its next segment."""
_MAX_TIMESTAMP_ERROR_SECONDS = 1.0
"""How far a reopened period's timestamps, or a segment's media, may differ from the playlist."""
_MAX_LOSS_SECONDS = 30.0
"""A live stream whose segments fail for longer is reconnected, which renews its URLs."""


class SegmentedStream:
    """One connection to an HLS or DASH stream."""

    def __init__(
        self,
        renditions: Renditions,
        options: StreamOptions,
        client: StreamHttpClient,
        position: StreamPosition,
        timeout: float,
        heartbeat: Callable[[], None],
    ) -> None:
        self._options, self._position = options, position
        self._track = None if renditions.is_track_selected else options.track
        self._fetcher = SegmentFetcher(renditions.main, client, timeout, heartbeat)
        create_audio_fetcher = partial(SegmentFetcher, renditions.audio, client, 0, heartbeat)
        self._audio = (
            AudioRendition(create_audio_fetcher, self._fetcher) if renditions.audio else None
        )
        self._current: FetchedSegment | None = None
        self._current_time = self._end_time = self._latest_time = 0.0
        """The times of the current segment, of the end of the media, and of the latest packet."""
        self._timestamp_offset: float | None = None
        self._failed_seconds = 0.0
        """The duration of the segments that failed since the last one that was read."""
        self._loss_cause: str | None = None
        self._fetcher.seek(self._find_resume_position())

    def read_items(self, get_start_time: Callable[[], float]) -> Iterator[StreamItem]:
        """Yield until the stream ends with `StreamEnded`, or fails with another `MediaError`."""
        self._fetcher.peek_segment()
        self._end_time = get_start_time()
        try:
            while True:
                yield from self._read_next_run()
        except MediaError as error:
            yield from self._finish_segment()
            if isinstance(error, StreamEnded) and self._failed_seconds and self._loss_cause:
                raise MediaError(self._loss_cause) from None
            raise

    def _find_resume_position(self) -> float:
        segment_list, position = self._fetcher.segment_list, self._position
        segments = segment_list.segments
        if not segment_list.ended:
            newest, date_offset = segments[-1], None
            if newest.date is not None and self._options.clock != "machine":
                date, error_seconds = check_date(newest.date, time.time(), self._options)
                date_offset = None if error_seconds else date - newest.date
            return position.find_live_position(segments, date_offset)
        for segment in segments:
            if segment == position.last_segment:
                return segment.end
            if (position.checkpoint or "").startswith(f"segment {segment.start:.3f} "):
                data = self._fetcher.download_segment(segment).data
                if build_segment_token(segment, data) == position.checkpoint:
                    position.last_segment = segment
                    return segment.end
        return segments[0].start

    def _read_next_run(self) -> Iterator[StreamItem]:
        fetched, previous = self._fetcher.peek_segment(), self._current
        segment = fetched.segment
        expected_time = self._get_next_segment_time(fetched)
        is_new_period = (
            not previous
            or segment.begins_period
            or (segment.period, fetched.loader_index)
            != (previous.segment.period, previous.loader_index)
        )
        if is_new_period:
            self._timestamp_offset = None
            if self._audio:
                yield from self._read_audio(expected_time)
                self._audio.begin_period(segment, expected_time)
        yield SegmentDuration(self._fetcher.segment_list.segment_seconds)
        if not segment.resource:
            yield from self._skip_segment(self._fetcher.pop_segment(), expected_time)
            return
        try:
            run = self._open_run(fetched)
        except (av.FFmpegError, MediaError) as error:
            is_ended = isinstance(error, StreamEnded)
            if isinstance(error, MediaError) and not (previous or is_ended):
                raise  # Such as a programme or a track that the stream does not have.
            reason = "it has no decodable media" if is_ended else describe_media_error(error)
            lost_segment = segment._replace(loss_cause=f"a segment was lost: {reason}")
            self._fetcher.seek(segment.end)
            lost = fetched._replace(segment=lost_segment, has_failed=True)
            yield from self._skip_segment(lost, expected_time)
            return
        yield from self._read_run(run, expected_time)
        gc.collect()  # Finished containers are large, and are in reference cycles.

    def _open_run(self, fetched: FetchedSegment) -> SegmentRun:
        programme, track = self._options.programme, self._track
        try:
            return SegmentRun(self._fetcher, programme, track)
        except MediaError:
            if not (self._current and (programme or track)):
                raise
        self._fetcher.seek(fetched.segment.start)  # An advert has its own programme and languages.
        return SegmentRun(self._fetcher)

    def _get_next_segment_time(self, fetched: FetchedSegment) -> float:
        if not self._current:
            return self._end_time
        previous = self._current.segment
        if fetched.segment.timing:
            return self._current_time + max(fetched.segment.start, previous.end) - previous.start
        listed_end = self._current_time + previous.seconds
        is_truncated = listed_end > self._end_time + _MAX_TIMESTAMP_ERROR_SECONDS
        return listed_end if is_truncated else self._end_time

    def _read_run(self, run: SegmentRun, expected_time: float) -> Iterator[StreamItem]:
        start = run.find_start_time(
            expected_time, self._timestamp_offset, _MAX_TIMESTAMP_ERROR_SECONDS
        )
        self._timestamp_offset = start - run.first_timestamp
        self._failed_seconds, self._loss_cause = 0.0, None
        origin = expected_time - run.first_segment.start
        has_started = False
        for item in run.read_items(start, expected_time):
            if isinstance(item, SegmentStart):
                segment = item.fetched.segment
                yield from self._begin_segment(
                    item.fetched, origin + segment.start if segment.timing else item.time
                )
                has_started = True
            elif item.medium == "video" or not self._audio:
                if has_started:
                    yield from self._read_audio(item.time - _AUDIO_LAG_SECONDS)
                self._latest_time = max(self._latest_time, item.time)
                self._end_time = max(self._end_time, item.time + item.seconds)
                yield item

    def _skip_segment(self, fetched: FetchedSegment, start_time: float) -> Iterator[StreamItem]:
        """Advance over a segment without media, and read the audio of its interval."""
        segment = fetched.segment
        yield from self._read_audio(start_time)
        if segment.loss_cause and not self._loss_cause:
            yield from self._record_checkpoint()
            yield MediaLoss(segment.loss_cause)
        self._loss_cause = segment.loss_cause
        yield from self._begin_segment(fetched, start_time)
        self._end_time = start_time + segment.seconds
        yield from self._read_audio(self._end_time)
        self._failed_seconds += segment.seconds if fetched.has_failed else 0.0
        if self._failed_seconds > _MAX_LOSS_SECONDS and not self._fetcher.segment_list.ended:
            raise MediaError(segment.loss_cause or "")

    def _begin_segment(self, fetched: FetchedSegment, start_time: float) -> Iterator[StreamItem]:
        yield from self._record_checkpoint()
        segment = fetched.segment
        self._current, self._current_time = fetched, start_time
        if self._audio:
            self._audio.follow_video(segment, start_time, self._timestamp_offset)
        if segment.date is not None and self._options.clock != "machine":
            checked = segment.date, 0.0
            if fetched.machine_time is not None:
                checked = check_date(segment.date, fetched.machine_time, self._options)
            yield SegmentDate(start_time, *checked)

    def _finish_segment(self) -> Iterator[StreamItem]:
        if self._current:
            listed_end = self._current_time + self._current.segment.seconds
            yield from self._read_audio(max(self._end_time, listed_end))
            yield from self._record_checkpoint()

    def _record_checkpoint(self) -> Iterator[Checkpoint]:
        """Record that the current segment has been read."""
        if self._current:
            segment, data = self._current.segment, self._current.data
            self._position.last_segment = segment
            if data:
                self._position.checkpoint = build_segment_token(segment, data)
                yield Checkpoint(self._latest_time, self._position.checkpoint)

    def _read_audio(self, until: float) -> Iterator[StreamItem]:
        return self._audio.read_packets(until) if self._audio and self._current else iter(())
