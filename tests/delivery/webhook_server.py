"""An HTTP server on loopback that records webhook requests, with configurable responses."""

import json
import queue
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class WebhookRequest(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int
    time: float

    @property
    def record(self):
        return json.loads(self.body)


class _WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        status, arrival_time = self.server.choose_status(json.loads(body)), time.time()
        self.server.requests.put(
            WebhookRequest(self.path, dict(self.headers), body, status, arrival_time)
        )
        self.send_response(status)
        for name, value in self.server.reply_headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


class WebhookServer(ThreadingHTTPServer):
    """`choose_status` maps a record to an HTTP status. Use it as a context manager."""

    def __init__(self, choose_status=lambda record: 204, ssl_context=None):
        super().__init__(("127.0.0.1", 0), _WebhookHandler)
        if ssl_context:
            self.socket = ssl_context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if ssl_context else 'http'}://127.0.0.1:{self.server_port}/hook"
        self.choose_status = choose_status
        self.reply_headers = {}
        self.requests = queue.Queue()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def wait_for_request(self):
        return self.requests.get(timeout=60)

    def wait_for_accepted(self, count):
        """Return the next `count` records that get a 2xx response."""
        accepted = (
            request for request in iter(self.wait_for_request, None) if request.status < 300
        )
        return [next(accepted).record for _ in range(count)]
