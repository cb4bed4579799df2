"""Imported once by the fork server, so that processes start quickly and share memory pages."""

import gc
import tempfile
from contextlib import suppress
from pathlib import Path

import vcdstream_daemon.app.targets
import vcdstream_daemon.ingest.directories.service
import vcdstream_daemon.runtime.tasks  # noqa: F401
from vcdstream.media import synthetic
from vcdstream.scanner import compare
from vcdstream.util.errors import VcdstreamError

# A warm-up scan loads or compiles every kernel once, not in each process at its first airing.
with suppress(OSError, VcdstreamError), tempfile.TemporaryDirectory() as temp_directory:
    clip = synthetic.generate_clip(0, 2.5, (160, 90))
    clip_path = synthetic.write_clip(
        clip, Path(temp_directory, "clip.ts"), fps=10, video="mpeg2video", audio="mp2"
    )
    compare(clip_path, clip_path)

gc.collect()
gc.freeze()  # Otherwise garbage collection would trigger copy-on-write of every shared object.
