"""/metrics, /healthz and /readyz."""

from collections.abc import Callable

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from vcdstream_daemon.runtime.metrics_collector import MetricsCollector

HealthCheck = Callable[[], list[str]]
"""Returns the problems. They are served without authentication, so name no host, path or source."""


def create_monitoring_routes(
    collector: MetricsCollector, check_health: HealthCheck, check_readiness: HealthCheck
) -> APIRouter:
    registry = CollectorRegistry()
    registry.register(collector)
    ProcessCollector(registry=registry)
    routes = APIRouter(include_in_schema=False)

    # These never block. As coroutines they need no pool thread, which the console could exhaust.
    @routes.get("/metrics")
    async def get_metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @routes.api_route("/healthz", methods=["GET", "HEAD"])
    async def get_health() -> Response:
        return _build_response(check_health())

    @routes.api_route("/readyz", methods=["GET", "HEAD"])
    async def get_readiness() -> Response:
        return _build_response(check_health() + check_readiness())

    return routes


def _build_response(problems: list[str]) -> Response:
    return PlainTextResponse("\n".join(problems or ["ok"]) + "\n", 503 if problems else 200)
