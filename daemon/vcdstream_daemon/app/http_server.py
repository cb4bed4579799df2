"""Serves a web application from a thread."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import APIRouter, FastAPI

from vcdstream.util.errors import VcdstreamError

log = logging.getLogger(__name__)

GRACEFUL_SHUTDOWN_SECONDS = 1
THREAD_JOIN_TIMEOUT_SECONDS = 3


def bind_listener(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0].lower()
        advice = "choose another address with --listen, or --listen off"
        raise VcdstreamError(f"cannot listen on {host}:{port}: {cause}; {advice}") from None


@contextmanager
def serve_in_thread(app: FastAPI, listener: socket.socket) -> Iterator[str]:
    """Serve `app` on `listener` within the context, and yield the base URL."""
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=GRACEFUL_SHUTDOWN_SECONDS,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="web", daemon=True)
    host, port = listener.getsockname()[:2]
    thread.start()
    try:
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        app.state.closing = True  # Long-running requests poll this flag.
        server.should_exit = True
        thread.join(THREAD_JOIN_TIMEOUT_SECONDS)


@contextmanager
def serve_metrics(routes: APIRouter, listener: socket.socket) -> Iterator[None]:
    """Serve metrics and health checks, without the console."""
    app = FastAPI(openapi_url=None)
    app.include_router(routes)
    with serve_in_thread(app, listener) as url:
        log.info("Metrics: %s/metrics", url)
        yield
