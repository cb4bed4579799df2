"""Decides how many search and background workers run."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from redis import Redis

from vcdstream_daemon.runtime.connections import resolve_redis_urls
from vcdstream_daemon.runtime.fork_server import start_fork_server
from vcdstream_daemon.runtime.metrics_collector import MetricsCollector
from vcdstream_daemon.runtime.private_redis import open_redis_servers
from vcdstream_daemon.runtime.process_manager import ProcessManager
from vcdstream_daemon.runtime.process_pool import get_cpu_count
from vcdstream_daemon.runtime.tasks import Task
from vcdstream_daemon.settings import Settings
from vcdstream_daemon.workers.queues import count_background_jobs

BACKGROUND_IDLE_TIMEOUT_SECONDS = 30.0
"""Background workers stop this long after their last job."""
BACKGROUND_GRACE_SECONDS = 2
SEARCH_HEARTBEAT_TIMEOUT_SECONDS = 600
"""Long enough to build a large index with no cache."""


def get_default_worker_count() -> int:
    return max(1, get_cpu_count() // 2)


class WorkerPool:
    """Search workers always run. Background workers run only while there are background jobs."""

    def __init__(self, connection: Redis) -> None:
        self._redis = connection
        self._busy_until = 0.0

    def poll_background_queue(self) -> None:
        if count_background_jobs(self._redis):
            self._busy_until = time.monotonic() + BACKGROUND_IDLE_TIMEOUT_SECONDS

    def get_desired_tasks(self, settings: Settings) -> list[Task]:
        worker_count = get_default_worker_count() if settings.workers is None else settings.workers
        target = "vcdstream_daemon.app.targets:run_search_worker"
        tasks = [
            Task(
                "worker",
                str(index + 1),
                target,
                settings,
                heartbeat_timeout_seconds=SEARCH_HEARTBEAT_TIMEOUT_SECONDS,
            )
            for index in range(worker_count)
        ]
        if time.monotonic() < self._busy_until:
            tasks += _create_background_tasks(settings, worker_count)
        return tasks


def _create_background_tasks(settings: Settings, worker_count: int) -> list[Task]:
    target = "vcdstream_daemon.workers.background:run_background_worker"
    return [
        Task(
            "background",
            str(index + 1),
            target,
            settings,
            low_priority=True,
            grace_seconds=BACKGROUND_GRACE_SECONDS,
        )
        for index in range(worker_count)
    ]


@contextmanager
def run_temporary_workers(settings: Settings, worker_count: int) -> Iterator[None]:
    """Run background workers within the context, and restart any that die."""
    start_fork_server("vcdstream_daemon.workers.background")
    process_manager = ProcessManager(MetricsCollector())
    stop_event = threading.Event()

    def supervise_workers(tasks: list[Task]) -> None:
        while not stop_event.is_set():
            process_manager.reconcile_processes(tasks)
        process_manager.shut_down()

    with open_redis_servers(settings) as servers:
        tasks = _create_background_tasks(resolve_redis_urls(settings, servers), worker_count)
        thread = threading.Thread(target=supervise_workers, args=(tasks,))
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()
