"""Plays transport streams in real time over loopback HTTP, at almost no cost in CPU."""

import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, pairwise
from pathlib import Path

import av

TS_HEADER_BYTES = 3 * 188
"""FFmpeg begins a transport stream with the three table packets that a receiver needs."""


@cache
def index_frames(path):
    """Return (send time, start offset, end offset, is key frame) per frame, and the duration.

    Send times are relative to the first frame's DTS, which is also time 0 of the truth.
    """
    with av.open(str(path)) as file:
        packets = [
            (float(packet.dts * packet.time_base), packet.pos, packet.is_keyframe)
            for packet in file.demux((file.streams.video or file.streams.audio)[0])
            if packet.size and packet.pos is not None
        ]
    first_dts = packets[0][0]
    end = (2 * packets[-1][0] - packets[-2][0], path.stat().st_size, False)
    bounds = [(first_dts, 0, True), *packets[1:], end]
    return [(a[0] - first_dts, a[1], b[1], a[2]) for a, b in pairwise(bounds)], end[0] - first_dts


@dataclass
class RealTimeChannel:
    """A looping file. A connection starts at the first key frame from `skip_seconds`."""

    path: Path
    skip_seconds: float = 0.0
    connection_count: int = 0
    joined_at: float = 0.0
    started_at: float = 0.0
    """The wall-clock send time of the file's first frame, even if that frame was skipped."""

    @property
    def seconds(self):
        return index_frames(self.path)[1]

    def play(self, connection, stop):
        frames, seconds = index_frames(self.path)
        entry_time = next(
            (
                send_time
                for send_time, _, _, is_keyframe in frames
                if is_keyframe and send_time >= self.skip_seconds % seconds
            ),
            0.0,
        )
        self.joined_at = time.time()
        self.started_at = origin = self.joined_at - entry_time
        self.connection_count += 1
        with self.path.open("rb") as file:
            connection.sendfile(file, 0, TS_HEADER_BYTES)
            for loop_index in count():
                for send_time, start, end, _ in frames:
                    if loop_index or send_time >= entry_time:
                        if stop.wait(origin + loop_index * seconds + send_time - time.time()):
                            return
                        connection.sendfile(file, start, end - start)


@contextmanager
def serve_channels(channels):
    """Serve `channels` by name. Yield the source arguments for `vcdstream run`."""
    stop = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: video/mp2t\r\n\r\n")
            with suppress(OSError):
                channels[self.path[1:]].play(self.connection, stop)

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    for channel in channels.values():
        index_frames(channel.path)
    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield [f"{name}=http://127.0.0.1:{server.server_port}/{name}" for name in channels]
        finally:
            stop.set()
            server.shutdown()
