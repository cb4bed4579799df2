"""The workers for long jobs."""

import threading
from contextlib import suppress
from typing import Any

from redis import Redis, RedisError
from rq import Queue
from rq.executions import Execution
from rq.job import Job
from rq.registry import clean_registries

from vcdstream_daemon.runtime.connections import open_store
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.settings import Settings
from vcdstream_daemon.workers.base import (
    HEARTBEAT_INTERVAL_SECONDS,
    WORKER_TTL_SECONDS,
    SupervisedWorker,
)
from vcdstream_daemon.workers.context import JOB_CONTEXT, JobContext


class BackgroundWorker(SupervisedWorker):
    """Holds a short lease on its job, so that another worker takes over soon if it is killed."""

    def __init__(self, connection: Redis, process_context: ProcessContext) -> None:
        super().__init__(connection, ["background"], process_context)
        self._current_job: Job | None = None

    def get_heartbeat_ttl(self, job: Job, working_time: float = 0.0) -> int:
        return WORKER_TTL_SECONDS

    def perform_job(self, job: Job, queue: Queue, execution: Execution) -> bool:
        self._current_job, job_finished = job, threading.Event()
        heartbeat_thread = threading.Thread(
            target=self._renew_lease, args=(job, execution, job_finished), daemon=True
        )
        heartbeat_thread.start()
        try:
            return super().perform_job(job, queue, execution)
        finally:
            job_finished.set()
            heartbeat_thread.join()

    def _renew_lease(self, job: Job, execution: Execution, job_finished: threading.Event) -> None:
        while not job_finished.wait(HEARTBEAT_INTERVAL_SECONDS):
            with suppress(RedisError):
                self.maintain_heartbeats(job, execution)

    def handle_job_failure(self, job: Job, *args: Any, **options: Any) -> None:
        """RQ also calls this for a job that a killed worker dequeued, which may since have
        finished.
        """
        if job is self._current_job:
            job.retries_left = 0  # Retries are for killed workers; an exception would recur.
        elif job.is_finished:
            return
        super().handle_job_failure(job, *args, **options)

    def perform_maintenance(self) -> None:
        super().perform_maintenance()
        # Skips RQ's maintenance lock, which a killed worker would hold for 15 minutes.
        for queue in self.queues:
            clean_registries(queue)
            queue.intermediate_queue.cleanup(self, queue)


def run_background_worker(settings: Settings, process_context: ProcessContext) -> None:
    store = open_store(settings)
    JOB_CONTEXT.set(JobContext(settings, store))
    BackgroundWorker(store.volatile, process_context).run()
