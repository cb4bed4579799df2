"""Waits for Redis at startup, unless the error needs a change of configuration."""

import socket
import ssl
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeVar

from redis import RedisError, exceptions

from vcdstream_daemon.app.http_server import serve_metrics
from vcdstream_daemon.app.supervisor import SignalFlags
from vcdstream_daemon.metrics.health_probe import REDIS_ROLES
from vcdstream_daemon.metrics.routes import create_monitoring_routes
from vcdstream_daemon.runtime.logs import ErrorStateLogger
from vcdstream_daemon.runtime.metrics_collector import MetricsCollector
from vcdstream_daemon.runtime.process_context import make_series_key

T = TypeVar("T")

RETRY_DELAY_SECONDS = 1

_TRANSIENT_ERRORS = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.OutOfMemoryError,
    exceptions.ReadOnlyError,
    exceptions.MasterDownError,
)
_CREDENTIAL_ERRORS = exceptions.AuthenticationError, exceptions.AuthorizationError


def start_when_redis_ready(
    start: Callable[[], T], signals: SignalFlags, listener: socket.socket | None
) -> T | None:
    """Retry `start` on transient Redis errors. Return its result, or None after SIGTERM.

    While it retries, /healthz on `listener` succeeds and /readyz fails.
    """
    error_logger = ErrorStateLogger("Waiting for Redis")
    with ExitStack() as stack:
        while not signals.stop_requested:
            try:
                return start()
            except RedisError as error:
                if not _is_transient(error):
                    raise
                if listener and not error_logger.current_error:
                    metrics = MetricsCollector()
                    metrics.read_gauges = lambda: {
                        make_series_key("redis_up", {"role": role}): 0 for role in REDIS_ROLES
                    }
                    routes = create_monitoring_routes(
                        metrics, list, lambda: ["Redis does not answer"]
                    )
                    stack.enter_context(serve_metrics(routes, listener.dup()))
                error_logger.log_error(error)
            time.sleep(RETRY_DELAY_SECONDS)
    return None


def _is_transient(error: RedisError) -> bool:
    if isinstance(error, _CREDENTIAL_ERRORS) or isinstance(
        error.__context__, ssl.SSLCertVerificationError
    ):
        return False
    return isinstance(error, _TRANSIENT_ERRORS) or "MISCONF" in str(error)  # Redis's disk is full.
