"""Stream servers on loopback: helpers to run real ones, and a scripted HTTP server."""

import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import pytest


def require_program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def find_free_port(socket_type=socket.SOCK_STREAM):
    with socket.socket(type=socket_type) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout_seconds=120):
    """Poll `condition` and return its first true result. The timeout only prevents a hang."""
    started_at = time.monotonic()
    while not (result := condition()):
        elapsed = time.monotonic() - started_at
        assert elapsed < timeout_seconds, f"the condition was false for {timeout_seconds} s"
        time.sleep(0.02 if elapsed < 1 else 0.1)
    return result


def is_port_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def build_ffmpeg_command(*args):
    return [require_program("ffmpeg"), "-nostdin", "-v", "error", "-y", *map(str, args)]


def run_ffmpeg(*args):
    subprocess.run(build_ffmpeg_command(*args), check=True)


@contextmanager
def run_in_background(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class TransportStreamFile:
    """An MPEG-TS file whose bytes are addressed by time, in seconds."""

    def __init__(self, path):
        self.path, self.data = path, path.read_bytes()
        with av.open(str(path)) as container:
            packets = [p for p in container.demux(container.streams[0]) if p.size and p.pos]
            self._packet_offsets = [
                (float((p.dts - packets[0].dts) * p.time_base), p.pos) for p in packets
            ]

    def get_bytes(self, start, end=1e9):
        return self.data[self._find_offset(start) : self._find_offset(end)]

    def send_paced(self, send, start, end, speed=1.0):
        started_at, position = time.monotonic(), start
        while position < end - 1e-6:
            next_position = min(position + 0.1 * speed, end)
            time.sleep(max(started_at + (next_position - start) / speed - time.monotonic(), 0))
            send(self.get_bytes(position, next_position))
            position = next_position

    def _find_offset(self, position):
        later_offsets = (
            offset for packet_time, offset in self._packet_offsets if packet_time >= position - 1e-6
        )
        return next(later_offsets, len(self.data)) if position else 0


class ScriptedHttpServer(ThreadingHTTPServer):
    """`responses` maps a path to bytes, a status code, a redirect URL or a function of `send`."""

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.responses, self.requests = {}, []
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def serve_in_sequence(self, path, *scripts):
        """Serve one script per request, and status 503 afterwards. Return the URL."""
        remaining = list(scripts)

        def run_next_script(send):
            script = remaining.pop(0)
            if not remaining:
                self.responses[path] = 503
            script(send)

        self.responses[path] = run_next_script
        return self.url + path

    def get_requested_paths(self):
        return [path for path, _ in self.requests]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        response = self.server.responses.get(self.path.partition("?")[0], 404)
        self.send_response(
            302 if isinstance(response, str) else response if isinstance(response, int) else 200
        )
        if isinstance(response, str):
            self.send_header("Location", response)
        if isinstance(response, bytes):
            self.send_header("Content-Length", str(len(response)))
        self.end_headers()
        with suppress(OSError):
            if callable(response):
                response(self.wfile.write)
            elif isinstance(response, bytes):
                self.wfile.write(response)

    def log_message(self, *_):
        pass
