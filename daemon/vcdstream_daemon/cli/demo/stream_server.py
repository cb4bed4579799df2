"""Serves a transport stream file over HTTP on loopback, as a live channel that repeats."""

import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, pairwise
from pathlib import Path

import av

_SHUTDOWN_POLL_SECONDS = 0.05


class LoopingStreamServer(ThreadingHTTPServer):
    """Playback starts when the first client connects. Use it as a context manager."""

    def __init__(self, path: Path, fps: int = 25) -> None:
        super().__init__(("127.0.0.1", 0), _StreamRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/channel.ts"
        self.fps = fps
        self.frame_chunks = _split_at_frames(path)
        self.started_at: float | None = None
        self.closed_event = threading.Event()
        threading.Thread(
            target=self.serve_forever, args=[_SHUTDOWN_POLL_SECONDS], daemon=True
        ).start()

    @property
    def elapsed_seconds(self) -> float:
        """The time since playback started, or 0."""
        return 0.0 if self.started_at is None else time.monotonic() - self.started_at

    def server_close(self) -> None:
        self.closed_event.set()
        self.shutdown()
        super().server_close()


class _StreamRequestHandler(BaseHTTPRequestHandler):
    server: LoopingStreamServer

    def do_GET(self) -> None:
        server = self.server
        first_frame_index = int(server.elapsed_seconds * server.fps)
        server.started_at = server.started_at or time.monotonic()
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", "video/mp2t")
            self.end_headers()
            for frame_index in count(first_frame_index):
                if server.closed_event.wait(frame_index / server.fps - server.elapsed_seconds):
                    return
                self.wfile.write(server.frame_chunks[frame_index % len(server.frame_chunks)])

    def log_message(self, format: str, *args: object) -> None:
        pass


def _split_at_frames(path: Path) -> list[bytes]:
    """Return the file's bytes, split at the start of each video frame."""
    with av.open(str(path)) as container:
        frame_offsets = [
            packet.pos for packet in container.demux(video=0) if packet.pos is not None
        ]
    data = path.read_bytes()
    return [data[start:end] for start, end in pairwise([0, *frame_offsets[1:], len(data)])]
