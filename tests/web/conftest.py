from contextlib import ExitStack

import httpx
import pytest
from fastapi import APIRouter

from vcdstream_daemon.app.http_server import bind_listener, serve_in_thread
from vcdstream_daemon.settings import load_settings
from vcdstream_daemon.web.app import create_app


@pytest.fixture
def serve(store, data_dir):
    """Return a function that serves the application on loopback and returns an HTTP client."""

    def start_server(**changes):
        data_dir.mkdir(exist_ok=True)
        values = {"redis_url": store.url, "timezone": "UTC", "disk_floor_gb": 0} | changes
        routes = APIRouter()
        routes.get("/metrics", include_in_schema=False)(lambda: "metrics")
        app = create_app(load_settings(data_dir=data_dir, **values), store, routes)
        url = stack.enter_context(serve_in_thread(app, bind_listener("127.0.0.1", 0)))
        client = httpx.Client(base_url=f"{url}/api/v1", trust_env=False, timeout=200)
        client.root = url
        return stack.enter_context(client)

    with ExitStack() as stack:
        yield start_server


@pytest.fixture
def api(serve):
    return serve()
