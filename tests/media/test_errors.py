import pickle
from pathlib import Path

import pytest

from vcdstream.media.container import describe_media_error
from vcdstream.media.streams.segments import StreamEnded
from vcdstream.util.errors import DemuxError, MediaError


@pytest.mark.parametrize(
    ("error", "message", "location", "cause"),
    [
        (MediaError("SRT needs libsrt"), "SRT needs libsrt", None, "SRT needs libsrt"),
        (MediaError("empty", Path("a: b.ts")), "a: b.ts: empty", "a: b.ts", "empty"),
        (DemuxError("timeout", "a.ts"), "a.ts: reading failed: timeout", "a.ts", "timeout"),
        (StreamEnded(), "the stream has ended", None, "the stream has ended"),
    ],
)
def test_media_error_keeps_its_fields_when_pickled(error, message, location, cause):
    for copy in (error, pickle.loads(pickle.dumps(error))):
        assert type(copy) is type(error)
        assert (str(copy), copy.location, copy.reason) == (message, location, error.reason)
        assert describe_media_error(copy) == cause
