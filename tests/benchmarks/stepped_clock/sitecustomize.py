"""With this directory on PYTHONPATH, `time.time` is offset by the double in CLOCK_OFFSET_FILE."""

import mmap
import os
import struct
import time
from pathlib import Path

if offset_path := os.environ.get("CLOCK_OFFSET_FILE"):
    with Path(offset_path).open("rb") as file:
        _offset = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _get_real_time = time.time
    time.time = lambda: _get_real_time() + struct.unpack("d", _offset)[0]
