"""The web application: pages, API routes, and the HTTP status of each exception."""

import logging
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from redis import RedisError
from starlette.requests import ClientDisconnect

from vcdstream.store import Store
from vcdstream.store.bookings import UnknownScheduleError
from vcdstream.store.connection import describe_redis_error
from vcdstream.store.feedback import UnknownAiringError
from vcdstream.store.tokens import TokenStore
from vcdstream.util.clock import TimeError
from vcdstream.util.errors import LibraryError, VcdstreamError
from vcdstream.util.redaction import redact_urls
from vcdstream_daemon.evidence.disk_budget import BYTES_PER_GB
from vcdstream_daemon.settings import Settings
from vcdstream_daemon.web import airings, files, library, reports, schedules, schemas, sources
from vcdstream_daemon.web.access_control import AccessControlMiddleware, resolve_access_token
from vcdstream_daemon.web.context import WebContext
from vcdstream_daemon.web.token_scope import OPEN_TO_LIMITED_TOKENS, deny_closed_route

logger = logging.getLogger(__name__)

PAGES = ("/", "/airings", "/files", "/library", "/check", "/reports")
_STATIC_DIRECTORY = Path(__file__).with_name("static")
_REQUEST_ERRORS = (UnknownAiringError, RequestValidationError, TimeError)
"""These quote only the request. Other messages can contain paths and other clients' ids."""


def create_app(settings: Settings, store: Store, routes: APIRouter | None = None) -> FastAPI:
    """`routes` are the metrics and the health checks."""
    app = FastAPI(
        title="vcdstream",
        version=version("vcdstream"),
        description="Off loopback, send the token as `Authorization: Bearer TOKEN`.",
        openapi_url="/api/v1/openapi.json",
        docs_url=None,  # Both documentation pages load their scripts from outside.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        dependencies=[Depends(deny_closed_route)],
    )
    app.state.context = WebContext(settings, store)
    app.state.closing = False  # The server sets this at shutdown to end long requests.
    error_responses: dict[int | str, Any] = {"4XX": {"model": schemas.ErrorResponse}}
    for module in (sources, airings, files, library, reports, schedules):
        app.include_router(module.router, prefix="/api/v1", responses=error_responses)
    if routes:
        app.include_router(routes)
    for page in PAGES:
        app.get(page, include_in_schema=False, openapi_extra=OPEN_TO_LIMITED_TOKENS)(
            lambda: FileResponse(_STATIC_DIRECTORY / "index.html")
        )
    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))

    def map_exception(
        exception_type: type[Exception], status: int, format_detail: Callable[[Any], str] = str
    ) -> None:
        def handle_exception(request: Request, error: Exception) -> JSONResponse:
            detail = redact_urls(format_detail(error)).encode(errors="replace").decode()
            if request.state.metadata_scope is not None and not isinstance(error, _REQUEST_ERRORS):
                logger.warning("a request of token %s failed: %s", request.state.token_name, detail)
                detail = "The request failed. The monitor's log has the cause."
            return JSONResponse({"detail": detail}, status)

        app.add_exception_handler(exception_type, handle_exception)

    map_exception(UnknownAiringError, 404)
    map_exception(UnknownScheduleError, 404)
    map_exception(LibraryError, 409)
    map_exception(VcdstreamError, 422)
    map_exception(RequestValidationError, 422, _format_validation_error)
    map_exception(ClientDisconnect, 400)
    map_exception(RedisError, 503, describe_redis_error)
    max_upload_bytes = round(settings.max_upload_gb * BYTES_PER_GB)
    app.add_middleware(
        AccessControlMiddleware,
        token=resolve_access_token(settings),
        token_store=TokenStore(store.redis),
        max_upload_bytes=max_upload_bytes,
    )
    return app


def _format_validation_error(error: RequestValidationError) -> str:
    problems = error.errors()
    return "; ".join(
        f"{'.'.join(map(str, problem['loc'][1:] or problem['loc']))}: {problem['msg']}"
        for problem in problems
    )
