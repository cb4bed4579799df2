"""Polls the playlist of an HLS or DASH rendition, and downloads its segments in order.

FFmpeg's own clients do not expose each segment's date, or which segments were lost.
"""

import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from vcdstream.media.streams.http_client import StreamHttpClient
from vcdstream.media.streams.segments import (
    MAX_SEGMENT_BYTES,
    POSITION_TOLERANCE,
    HttpResource,
    MediaSegment,
    SegmentList,
    SegmentListLoader,
    StreamEnded,
    find_position_after,
)
from vcdstream.util.errors import MediaError

CAUSE_EXPIRED = "segments expired before they could be fetched"
_CAUSE_UNLISTED = "the manifest lists no segment for this time"
_MIN_RELOAD_SECONDS = 0.05
_RETRY_DELAY_SECONDS = 0.5
_MAX_SLEEP_SECONDS = 1.0
"""The longest interval between two heartbeats while waiting."""
_MAX_HOLE_SECONDS = 0.25
"""A shorter interval between DASH segments or periods is rounding, and not a loss."""
_MAX_STALE_SEGMENTS = 3
"""A playlist up to this far behind the position is from a cache. An older one is a restart."""
_STALL_SEGMENTS = 2
"""A playlist that has not grown for this many segment durations has stalled."""
_CACHED_RESOURCE_COUNT = 4
"""Of keys and initialisation sections."""


class FetchedSegment(NamedTuple):
    segment: MediaSegment
    """Its `resource` is None if it has no media or was lost."""
    init_data: bytes = b""
    data: bytes = b""
    loader_index: int = 0
    machine_time: float | None = None
    """When a live segment began by the machine's clock, if delivery had no delay."""
    has_failed: bool = False
    """Whether the playlist lists media that could not be read."""


class SegmentFetcher:
    def __init__(
        self,
        loaders: Sequence[SegmentListLoader],
        client: StreamHttpClient,
        timeout: float,
        heartbeat: Callable[[], None],
    ) -> None:
        """`timeout` is how long a stalled playlist is still polled. Raises if none loads."""
        self._loaders, self._client, self._heartbeat = loaders, client, heartbeat
        self._timeout = timeout
        self._fetch_cached = lru_cache(_CACHED_RESOURCE_COUNT)(self._download_resource)
        self._loader_index = 0
        self._reload_at = self._grown_at = 0.0
        self._reload_error: str | None = None
        self._last_segment: MediaSegment | None = None
        self._next_segment: FetchedSegment | None = None
        self._position = 0.0
        self._was_live = False
        self.segment_list = SegmentList([], ended=False)
        errors = []
        for index in range(len(loaders)):
            try:
                self._adopt_list(index, *self._load_list(index))
                return
            except MediaError as error:
                errors.append(error)
        raise errors[0]

    def seek(self, position: float) -> None:
        """Continue with the segment that contains `position`."""
        self._position, self._next_segment, self._last_segment = position, None, None

    def peek_segment(self) -> FetchedSegment:
        """Wait for the next segment and download it. A loss is a segment without a resource."""
        self._next_segment = self._next_segment or self._fetch_next_segment()
        return self._next_segment

    def pop_segment(self) -> FetchedSegment:
        fetched = self.peek_segment()
        self._next_segment, self._last_segment = None, fetched.segment
        self._position = fetched.segment.end
        return fetched

    def wait_for_list(self, is_sufficient: Callable[[], bool]) -> None:
        """Reload until `is_sufficient()`. Raise `MediaError` if the list ends or has stalled."""
        while not is_sufficient():
            if self.segment_list.ended:
                raise StreamEnded
            growth_seconds = max(
                self.segment_list.segment_seconds, self.segment_list.target_seconds or 0
            )
            stalled_at = self._grown_at + _STALL_SEGMENTS * growth_seconds
            has_timed_out = time.monotonic() > stalled_at + self._timeout
            if not has_timed_out:
                self._sleep(self._reload_at - time.monotonic())
            if time.monotonic() >= self._reload_at:
                if self._reload_list():
                    continue
                if (self._reload_error or time.monotonic() > stalled_at) and self._switch_list():
                    continue
            if has_timed_out:
                raise MediaError(self._reload_error or "the playlist has stopped growing")

    def download_segment(self, segment: MediaSegment) -> FetchedSegment:
        """Make one attempt to download `segment`."""
        if not segment.resource:
            raise MediaError(segment.loss_cause or _CAUSE_UNLISTED)
        init_data = self._fetch_cached(segment.init_section) if segment.init_section else b""
        return FetchedSegment(segment, init_data, self._download_resource(segment.resource))

    def _fetch_next_segment(self) -> FetchedSegment:
        self.wait_for_list(lambda: self._find_listed_segment() is not None)
        segment = self._find_listed_segment()
        assert segment is not None
        seconds_to_edge = self.segment_list.get_seconds_to_end(segment)
        edge_time = time.time() - (time.monotonic() - self._grown_at)
        fetched = FetchedSegment(segment)
        if hole := self._describe_hole(segment):
            fetched, seconds_to_edge = FetchedSegment(hole), seconds_to_edge + hole.seconds
        elif segment.resource or segment.loss_cause:
            try:
                fetched = self._download_with_retry(segment)
            except MediaError as error:
                cause = segment.loss_cause or f"a segment was lost: {error}"
                lost_segment = segment._replace(resource=None, loss_cause=cause)
                lost = FetchedSegment(lost_segment, has_failed=bool(segment.resource))
                fetched = self._download_from_backup(segment) or lost
        machine_time = edge_time - seconds_to_edge if self._was_live else None
        return fetched._replace(loader_index=self._loader_index, machine_time=machine_time)

    def _find_listed_segment(self) -> MediaSegment | None:
        segments = self.segment_list.segments
        for newest in segments[-1:]:
            if newest.end + _MAX_STALE_SEGMENTS * (newest.end - newest.start) < self._position:
                raise MediaError("the stream has restarted")
        return _find_segment(segments, self._position)

    def _describe_hole(self, segment: MediaSegment) -> MediaSegment | None:
        """Return a lost segment for the interval between the position and `segment`, if any."""
        seconds, last = segment.start - self._position, self._last_segment
        if seconds <= (_MAX_HOLE_SECONDS if segment.timing else POSITION_TOLERANCE):
            return None
        if not segment.timing:
            seconds *= self.segment_list.segment_seconds
            if last and last.date and segment.date:  # Used unless the dates jumped.
                dated_seconds = segment.date - last.date - last.seconds
                seconds = dated_seconds if 0 < dated_seconds < 2 * seconds else seconds
        is_expired = segment is self.segment_list.segments[0]
        return MediaSegment(
            None,
            self._position,
            segment.start,
            seconds,
            segment.date and segment.date - seconds,
            period=last.period if last else segment.period,
            timing=segment.timing,
            loss_cause=CAUSE_EXPIRED if is_expired else _CAUSE_UNLISTED,
        )

    def _download_with_retry(self, segment: MediaSegment) -> FetchedSegment:
        """After a loss, only the newest segment is retried: waiting would lose later ones too."""
        follows_loss = self._last_segment and self._last_segment.loss_cause
        is_newest = segment is self.segment_list.segments[-1] and not self.segment_list.ended
        is_retried = segment.resource and (is_newest or not follows_loss)
        segment_seconds = self.segment_list.segment_seconds
        retry_seconds = min(2 * segment_seconds, self._timeout or segment_seconds)
        deadline = time.monotonic() + (retry_seconds if is_retried else 0)
        while True:
            try:
                return self.download_segment(segment)
            except MediaError:
                if time.monotonic() + _RETRY_DELAY_SECONDS > deadline:
                    raise
            self._sleep(_RETRY_DELAY_SECONDS)

    def _download_from_backup(self, segment: MediaSegment) -> FetchedSegment | None:
        """Switch to the first backup that has the media of `segment`, and return that media."""
        for index in self._get_backup_indices():
            with suppress(MediaError):
                segment_list, loaded_at = self._load_list(index)
                end = find_position_after(segment, segment_list.segments)
                position = None if end is None else end - 2 * POSITION_TOLERANCE
                backup = (
                    None if position is None else _find_segment(segment_list.segments, position)
                )
                if backup and backup.end == end:
                    fetched = self.download_segment(backup)
                    self._adopt_list(index, segment_list, loaded_at)
                    return fetched
        return None

    def _switch_list(self) -> bool:
        """Switch to the first backup that continues the last segment. Return whether one does."""
        if not (last := self._last_segment):
            return False
        for index in self._get_backup_indices():
            with suppress(MediaError):
                segment_list, loaded_at = self._load_list(index)
                position = find_position_after(last, segment_list.segments)
                if position is not None and _find_segment(segment_list.segments, position):
                    self._adopt_list(index, segment_list, loaded_at)
                    self._position = position
                    return True
        return False

    def _get_backup_indices(self) -> list[int]:
        return [index for index in range(len(self._loaders)) if index != self._loader_index]

    def _load_list(self, loader_index: int) -> tuple[SegmentList, float]:
        """Return a list that has segments, and the monotonic time at which loading began."""
        self._heartbeat()
        started_at = time.monotonic()
        segment_list = self._loaders[loader_index]()
        if not segment_list.segments:
            raise MediaError("the playlist lists no segments")
        return segment_list, started_at

    def _reload_list(self) -> bool:
        """Reload the list, and return whether it has grown or ended."""
        old_list, started_at = self.segment_list, time.monotonic()
        try:
            new_list, self._reload_error = self._load_list(self._loader_index)[0], None
        except MediaError as error:
            new_list, self._reload_error = old_list._replace(reload_seconds=None), error.reason
        newest, old_newest = new_list.segments[-1], old_list.segments[-1]
        has_changed = new_list.ended or (newest.end, newest.timing) != (
            old_newest.end,
            old_newest.timing,
        )
        if has_changed:
            self._adopt_list(self._loader_index, _align_periods(new_list, old_list), started_at)
        else:  # RFC 8216, section 6.3.4.
            target_seconds = new_list.target_seconds or new_list.segment_seconds
            self.segment_list = old_list._replace(target_seconds=new_list.target_seconds)
            self._schedule_reload(started_at, new_list.reload_seconds or target_seconds / 2)
        return has_changed

    def _adopt_list(self, loader_index: int, segment_list: SegmentList, loaded_at: float) -> None:
        self._loader_index, self.segment_list = loader_index, segment_list
        self._grown_at = loaded_at
        self._was_live |= not segment_list.ended
        if (last := self._last_segment) and last.timing:
            # A period that was announced late is read from its start, although that has passed.
            later_periods = (s.period for s in segment_list.segments if s.period > last.period)
            self._position = min(self._position, next(later_periods, self._position))
        # The second edition of RFC 8216 allows a reload after the last segment's duration.
        last_seconds = min(segment_list.segments[-1].seconds, segment_list.segment_seconds)
        self._schedule_reload(loaded_at, segment_list.reload_seconds or last_seconds)

    def _schedule_reload(self, loaded_at: float, delay_seconds: float) -> None:
        self._reload_at = loaded_at + max(delay_seconds, _MIN_RELOAD_SECONDS)

    def _download_resource(self, resource: HttpResource) -> bytes:
        self._heartbeat()
        data = self._client.fetch_url(resource.url, MAX_SEGMENT_BYTES, resource.byte_range).content
        if not resource.key:
            return data
        return _decrypt(data, self._fetch_cached(HttpResource(resource.key.url)), resource.key.iv)

    def _sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            time.sleep(min(remaining_seconds, _MAX_SLEEP_SECONDS))
            self._heartbeat()


def _find_segment(segments: list[MediaSegment], position: float) -> MediaSegment | None:
    """Return the first segment that ends after `position`."""
    index = bisect_right(segments, position + POSITION_TOLERANCE, key=attrgetter("end"))
    return segments[index] if index < len(segments) else None


def _align_periods(new_list: SegmentList, old_list: SegmentList) -> SegmentList:
    """Keep the numbering of periods, for servers that omit `EXT-X-DISCONTINUITY-SEQUENCE`."""
    old = old_list.segments[-1]
    new = _find_segment(new_list.segments, old.start)
    if old.timing or not new or new.start > old.end:
        return new_list
    shift = old.period - new.period + (new.start == old.end and new.begins_period)
    if not shift:
        return new_list
    segments = [segment._replace(period=segment.period + shift) for segment in new_list.segments]
    return new_list._replace(segments=segments)


def _decrypt(data: bytes, key: bytes, iv: bytes) -> bytes:
    # Imported lazily: the package is large, and most streams are not encrypted.
    from cryptography.hazmat.primitives import ciphers, padding

    try:
        cipher = ciphers.Cipher(ciphers.algorithms.AES(key), ciphers.modes.CBC(iv)).decryptor()
        unpadder = padding.PKCS7(128).unpadder()
        return unpadder.update(cipher.update(data) + cipher.finalize()) + unpadder.finalize()
    except ValueError:
        raise MediaError("it cannot be decrypted with its key") from None
