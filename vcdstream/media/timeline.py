"""Maps the timestamps of a source's streams onto one monotonic timeline."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

MAX_BACKWARD_JUMP_SECONDS = 0.5
"""A timestamp that is earlier than expected by more than this is a discontinuity."""
MAX_SIGNAL_LOSS_SECONDS = 3600.0
"""A longer forward jump is a discontinuity, unless the recording's times allow for it."""
_MAX_STREAM_LAG_SECONDS = 1
"""How far behind the latest packet of any stream a stream may resume after a discontinuity."""
_MAX_STREAM_SKEW_SECONDS = 120.0
"""How far from the other streams' packets a stream's first packet may be stored."""
_MAX_SPLICE_SKEW_SECONDS = 1.5
"""How far the streams' ends may differ at a discontinuity, at which they stay synchronised."""
_MAX_JITTER_SECONDS = 0.25
_RECORDING_TOLERANCE_SECONDS = 2.0
"""The error of a recording's start and end times, which are rounded to seconds."""
_MAX_RECORDED_JUMPS = 10_000
_MAX_INSERTION_JUMPS, _MAX_INSERTION_SECONDS = 32, 900.0


class TimestampJump(NamedTuple):
    timestamp: float
    """The first timestamp after the jump."""
    seconds: float
    """Negative for a backward jump."""
    time: float
    """Its position on the timeline."""


@dataclass(slots=True)
class _StreamState:
    offset: float
    """Seconds added to the stream's timestamps."""
    expected_time: float
    """The expected time of the stream's next packet."""


class MonotonicTimeline:
    """Removes timestamp jumps and wraparounds from several streams, and keeps them synchronised.

    A forward jump stays, as a hole, if it is at most `max_forward_jump_seconds` or if
    `is_signal_lost` accepts it.
    """

    def __init__(
        self,
        start: float,
        first_timestamp: float | None,
        max_forward_jump_seconds: float,
        is_signal_lost: Callable[[TimestampJump], bool] = lambda _: False,
    ) -> None:
        self.offset = None if first_timestamp is None else start - first_timestamp
        """The seconds added to the timestamps since the latest discontinuity."""
        self.removed_jumps: deque[TimestampJump] = deque(maxlen=_MAX_RECORDED_JUMPS)
        self._max_forward_jump_seconds = max_forward_jump_seconds
        self._is_signal_lost = is_signal_lost
        self._states: dict[Hashable, _StreamState] = {}
        self._latest_time = start

    def splice_input(self, first_timestamp: float, end_time: float) -> None:
        """Continue at `end_time` with new content, unless its timestamps already continue there."""
        offset = end_time - first_timestamp
        if self.offset is None or abs(offset - self.offset) > _MAX_SPLICE_SKEW_SECONDS:
            self.offset, self._states = offset, {}

    def map_timestamp(self, stream_id: Hashable, timestamp: float | None, duration: float) -> float:
        """Return a packet's time on the timeline. Packets must be passed in decoding order."""
        if self.offset is None:
            self.offset = self._latest_time - (timestamp or 0.0)
        state = self._states.get(stream_id)
        if state is None:
            time = self._latest_time if timestamp is None else timestamp + self.offset
            is_in_range = abs(time - self._latest_time) <= _MAX_STREAM_SKEW_SECONDS
            state = self._states[stream_id] = _StreamState(
                self.offset, time if is_in_range else self._latest_time
            )
        if timestamp is None:
            timestamp = state.expected_time - state.offset
        if abs(timestamp + state.offset - state.expected_time) > _MAX_JITTER_SECONDS:
            self._resolve_jump(state, timestamp, self.offset)
        time = timestamp + state.offset
        state.expected_time = time + duration
        self._latest_time = max(self._latest_time, time)
        return time

    def _resolve_jump(self, state: _StreamState, timestamp: float, shared_offset: float) -> None:
        """The first stream to jump sets the offset. The others adopt it if it fits them too."""
        latest_time = max(state.expected_time, self._latest_time)
        min_time = state.expected_time - _MAX_SPLICE_SKEW_SECONDS
        max_time = latest_time + _MAX_SPLICE_SKEW_SECONDS
        own_time, shared_time = timestamp + state.offset, timestamp + shared_offset
        is_nearer = abs(shared_time - latest_time) < abs(own_time - latest_time)
        is_own_continuous = min_time <= own_time <= max_time
        if state.offset != shared_offset and shared_time >= min_time:
            if shared_time <= max_time:
                state.offset = shared_offset
                return
            if is_nearer and not is_own_continuous:
                state.offset = shared_offset
        time = timestamp + state.offset
        is_backward = time < state.expected_time - MAX_BACKWARD_JUMP_SECONDS
        jump_seconds = time - (state.expected_time if is_backward else latest_time)
        jump = TimestampJump(timestamp, jump_seconds, latest_time)
        if is_backward or (
            jump_seconds > self._max_forward_jump_seconds and not self._is_signal_lost(jump)
        ):
            self.removed_jumps.append(jump)
            resume_time = max(state.expected_time, self._latest_time - _MAX_STREAM_LAG_SECONDS)
            self.offset = state.offset = resume_time - timestamp


def find_signal_losses(
    jumps: Sequence[TimestampJump], media_seconds: float, recorded_seconds: float | None
) -> set[float]:
    """Return the timestamps of those `jumps` of a file that are lost signal.

    `media_seconds` is the file's duration without them, and `recorded_seconds` the time from the
    start to the end of its recording. The latter is ignored if the media does not fit in it.
    """
    spare_seconds = None
    if recorded_seconds and recorded_seconds + _RECORDING_TOLERANCE_SECONDS >= media_seconds:
        spare_seconds = recorded_seconds + _RECORDING_TOLERANCE_SECONDS - media_seconds
    timestamps, index = set(), 0
    while index < len(jumps):
        jump = jumps[index]
        splice_count = _count_insertion_jumps(jumps[index : index + _MAX_INSERTION_JUMPS])
        max_seconds = MAX_SIGNAL_LOSS_SECONDS if spare_seconds is None else spare_seconds
        if not splice_count and 0 < jump.seconds <= max_seconds:
            timestamps.add(jump.timestamp)
            if spare_seconds is not None:
                spare_seconds -= jump.seconds
        index += splice_count or 1
    return timestamps


def _count_insertion_jumps(jumps: Sequence[TimestampJump]) -> int:
    """Return how many leading jumps it takes to return to the clock that the first left, or 0.

    They enclose inserted content, during which that clock ran on or paused.
    """
    skipped_seconds = jumps[0].seconds
    for count, jump in enumerate(jumps[1:], 2):
        skipped_seconds += jump.seconds
        inserted_seconds = jump.time - jumps[0].time
        error_seconds = min(abs(skipped_seconds), abs(skipped_seconds + inserted_seconds))
        if error_seconds <= _MAX_SPLICE_SKEW_SECONDS and inserted_seconds <= _MAX_INSERTION_SECONDS:
            return count
    return 0
