"""What a connection yields between its packets. Times are seconds on the packets' timeline."""

from typing import NamedTuple

from vcdstream.media.demuxer import MediaPacket


class SegmentDate(NamedTuple):
    time: float
    date: float
    """The Unix time that the stream declares for `time`."""
    error_seconds: float = 0.0
    """If `date` is implausible, how far it is ahead of the machine's clock. Otherwise 0."""


class SegmentDuration(NamedTuple):
    """The stream arrives in whole segments of up to this duration."""

    seconds: float


class MediaLoss(NamedTuple):
    """Media is missing from here on. The connection continues after it."""

    cause: str


class Checkpoint(NamedTuple):
    """Once `time` is searched, a connector that is given `token` need not read up to it again."""

    time: float
    token: str


StreamItem = MediaPacket | SegmentDate | SegmentDuration | MediaLoss | Checkpoint
