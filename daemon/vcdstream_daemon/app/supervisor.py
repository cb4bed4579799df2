"""The base supervisor: the worker pool, signals, Redis health and the reconciliation loop."""

import logging
import signal
import threading
import time
from collections.abc import Callable

from fastapi import APIRouter
from redis import RedisError

from vcdstream.store import Store
from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.app.worker_pool import WorkerPool
from vcdstream_daemon.metrics.health_probe import HealthProbe
from vcdstream_daemon.metrics.routes import create_monitoring_routes
from vcdstream_daemon.runtime.connections import resolve_redis_urls
from vcdstream_daemon.runtime.logs import ErrorStateLogger
from vcdstream_daemon.runtime.memory_guard import MemoryGuard, find_group_kill_cgroup
from vcdstream_daemon.runtime.metrics_collector import MetricsCollector
from vcdstream_daemon.runtime.private_redis import RedisServers
from vcdstream_daemon.runtime.process_manager import ProcessManager
from vcdstream_daemon.runtime.tasks import Task
from vcdstream_daemon.settings import Settings

log = logging.getLogger(__name__)

MAX_STALL_SECONDS = 120
"""/healthz fails after a longer stall of the main loop. The first start compiles the kernels."""
THREAD_JOIN_TIMEOUT_SECONDS = 2
MIN_RETRY_DELAY_SECONDS = 0.5
"""The minimum delay after a periodic job has failed."""
REDIS_RESTART_INTERVAL_SECONDS = 0.5
FULL_DISK_RECOVERY_SECONDS = 15.0
"""The private Redis exits when a write fails, so after running this long it has space again."""
HEALTH_POLL_INTERVAL_SECONDS = 1
BACKGROUND_POLL_INTERVAL_SECONDS = 1
MEMORY_POLL_INTERVAL_SECONDS = 0.2


class SignalFlags:
    """Plain flags, which are safe to set from a handler."""

    def __init__(self) -> None:
        self.stop_requested = self.reload_requested = False
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, lambda *_: setattr(self, "stop_requested", True))
        signal.signal(signal.SIGHUP, lambda *_: setattr(self, "reload_requested", True))


class Supervisor:
    """The main thread only manages processes. Blocking work runs in periodic jobs, on threads."""

    def __init__(
        self, settings: Settings, servers: RedisServers, store: Store, signals: SignalFlags
    ) -> None:
        self.settings = resolve_redis_urls(settings, servers)
        self.store = store
        self.signals = signals
        self.metrics = MetricsCollector()
        self.process_manager = ProcessManager(self.metrics, settings)
        self.worker_pool = WorkerPool(store.volatile)
        self.health_probe = HealthProbe(store, settings.data_dir)
        self.metrics.read_gauges = self.health_probe.get_gauges
        self._servers = servers
        self._full_disk_logger = ErrorStateLogger("Store")
        self._redis_restarted_at = float("-inf")
        self._stopped = threading.Event()
        self._job_threads: list[threading.Thread] = []

    def get_desired_tasks(self) -> list[Task]:
        return self.worker_pool.get_desired_tasks(self.settings)

    def create_routes(self) -> APIRouter:
        return create_monitoring_routes(
            self.metrics, self.get_health_problems, self.get_readiness_problems
        )

    def get_health_problems(self) -> list[str]:
        is_stalled = time.monotonic() - self.process_manager.last_reconciled_at > MAX_STALL_SECONDS
        problems = ["the supervisor is stuck"] if is_stalled else []
        return problems + self.health_probe.get_failover_problems()

    def get_readiness_problems(self) -> list[str]:
        if self.signals.stop_requested:
            return ["stopping"]
        full_disk = ["the store's disk is full"] if self._full_disk_logger.current_error else []
        return self.health_probe.get_problems() + full_disk

    def run(self) -> None:
        """Supervise until SIGTERM or SIGINT, and return when every process has exited."""
        self.metrics.initialize_series("search_retries_total")
        try:
            self.start_periodic_jobs()
            while not self.signals.stop_requested:
                if not self.health_probe.is_redis_responsive():  # Blocking on Redis is not a hang.
                    self.process_manager.reset_heartbeats()
                self.process_manager.reconcile_processes(self.get_desired_tasks())
            log.info("Stopping")
        finally:
            self.shut_down()
            self._stopped.set()
            deadline = time.monotonic() + THREAD_JOIN_TIMEOUT_SECONDS
            for thread in self._job_threads:
                thread.join(max(0, deadline - time.monotonic()))

    def start_periodic_jobs(self) -> None:
        self.start_periodic_job(
            "restarting Redis", self._restart_private_redis, REDIS_RESTART_INTERVAL_SECONDS
        )
        self.start_periodic_job(
            "checking Redis", self.health_probe.poll_health, HEALTH_POLL_INTERVAL_SECONDS
        )
        self.start_periodic_job(
            "polling the background queue",
            self.worker_pool.poll_background_queue,
            BACKGROUND_POLL_INTERVAL_SECONDS,
        )
        if cgroup := find_group_kill_cgroup():
            guard = MemoryGuard(cgroup, self.process_manager.get_titles_by_pid)
            self.start_periodic_job(
                "checking memory", guard.enforce_limit, MEMORY_POLL_INTERVAL_SECONDS
            )

    def shut_down(self) -> None:
        self.process_manager.shut_down()

    def start_periodic_job(
        self, name: str, job: Callable[[], None], interval_seconds: float
    ) -> None:
        def repeat_job() -> None:
            error_logger = ErrorStateLogger(name)
            while not self._stopped.is_set():
                delay_seconds = max(interval_seconds, MIN_RETRY_DELAY_SECONDS)
                try:
                    job()
                    error_logger.clear_error()
                    delay_seconds = interval_seconds
                except RedisError:
                    pass  # The health probe logs it.
                except (VcdstreamError, OSError) as error:
                    error_logger.log_error(error)
                except Exception:
                    log.exception("%s failed", name)
                self._stopped.wait(delay_seconds)

        self._job_threads.append(threading.Thread(target=repeat_job, name=name, daemon=True))
        self._job_threads[-1].start()

    def _restart_private_redis(self) -> None:
        was_started = self._servers.ensure_running()
        if was_started:
            self._redis_restarted_at = time.monotonic()
        has_recovered = time.monotonic() - self._redis_restarted_at > FULL_DISK_RECOVERY_SECONDS
        if not (message := self._servers.describe_full_disk()) or has_recovered:
            self._full_disk_logger.clear_error()
        if was_started and message:
            self._full_disk_logger.log_error(message)
        elif was_started:
            log.warning("The private Redis had died, and was started again")
