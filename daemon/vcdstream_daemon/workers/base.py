"""The base class of the search and background RQ workers."""

import time
from contextlib import suppress
from typing import Any

from redis import Redis, RedisError
from rq import Queue, SimpleWorker, worker_registration
from rq.exceptions import DequeueTimeout
from rq.job import Job

from vcdstream_daemon.runtime.logs import ErrorStateLogger
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.workers.queues import MsgpackSerializer, SafeJob, get_queue

HEARTBEAT_INTERVAL_SECONDS = 2.0
WORKER_TTL_SECONDS = 10
"""A worker with no heartbeat for this long is considered dead."""
REDIS_RETRY_DELAY_SECONDS = 0.25
DEQUEUE_TIMEOUT_SECONDS = 1
"""Bounds the delay before an idle worker sees its stop event."""


class SupervisedWorker(SimpleWorker):
    """A long-lived worker that the supervisor controls. It ignores RQ's pub/sub commands."""

    def __init__(
        self, connection: Redis, queues: list[str], process_context: ProcessContext
    ) -> None:
        super().__init__(
            [get_queue(connection, name) for name in queues],
            connection=connection,
            job_class=SafeJob,
            serializer=MsgpackSerializer,
            worker_ttl=WORKER_TTL_SECONDS,
        )
        self.process_context = process_context
        self._next_heartbeat_at = 0.0

    def run(self) -> None:
        """Process jobs until stopped. Replaces RQ's `work`, which adds 8 round trips per job."""
        self.register_birth()  # type: ignore[no-untyped-call]
        error_logger, next_maintenance_at = ErrorStateLogger("worker"), 0.0
        while not self.process_context.stop_event.is_set():
            try:
                self.heartbeat()
                if time.monotonic() >= next_maintenance_at:
                    self.perform_maintenance()
                    next_maintenance_at = time.monotonic() + HEARTBEAT_INTERVAL_SECONDS
                if job_and_queue := self._dequeue_job():
                    self.execute_job(*job_and_queue)
                error_logger.clear_error()
            except RedisError as error:
                error_logger.log_error(error)
                self.process_context.stop_event.wait(REDIS_RETRY_DELAY_SECONDS)
        with suppress(RedisError):
            self.register_death()  # type: ignore[no-untyped-call]

    def heartbeat(self, timeout: int | None = None, pipeline: Any = None) -> None:
        self.process_context.record_heartbeat()
        if time.monotonic() < self._next_heartbeat_at:
            return
        with self.connection.pipeline() as pipe:
            # Write the whole registration: the queue's Redis may have restarted empty.
            pipe.hset(self.key, mapping=self.serialize())
            worker_registration.register(self, pipe)
            super().heartbeat(WORKER_TTL_SECONDS, pipe)
            pipe.execute()
        self._next_heartbeat_at = time.monotonic() + HEARTBEAT_INTERVAL_SECONDS

    def perform_maintenance(self) -> None:
        """Called between jobs, at most once every `HEARTBEAT_INTERVAL_SECONDS`."""
        for queue in self.queues:
            worker_registration.clean_worker_registry(queue)

    def _dequeue_job(self) -> tuple[Job, Queue] | None:
        try:
            return Queue.dequeue_any(
                self.queues, DEQUEUE_TIMEOUT_SECONDS, self.connection, SafeJob, MsgpackSerializer
            )
        except DequeueTimeout:
            return None


def count_search_workers(connection: Redis) -> int:
    """Count the live search workers on all machines."""
    keys = worker_registration.get_keys(queue=get_queue(connection, "live"))
    return int(connection.exists(*keys)) if keys else 0
