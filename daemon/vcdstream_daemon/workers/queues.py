"""The RQ queues, configured so that data read from Redis cannot select arbitrary code to run."""

import pkgutil
from collections.abc import Callable
from typing import Any

import msgpack
from redis import Redis
from rq import Queue, Retry
from rq.exceptions import NoSuchJobError
from rq.job import Job

from vcdstream.util.errors import VcdstreamError

# Job names are stored in Redis. They must not change when a function moves, because a `run` and a
# `worker` of different releases can share the queues.
SEARCH_JOB = "vcdstream_daemon.workers.searching.search"
TRAINING_STEP_JOB = "vcdstream_daemon.concepts.jobs.step"

JOB_FUNCTIONS = {
    SEARCH_JOB: "vcdstream_daemon.workers.search_worker:run_search_job",
    TRAINING_STEP_JOB: "vcdstream_daemon.concepts.jobs:run_training_job",
}
"""The allow-list of job names, each with the "module:function" that it calls."""

QUEUE_NAMES = ("live", "files", "background")
"""In order of priority."""
SECONDS_PER_DAY = 86_400
JOB_TIMEOUT_SECONDS = 3600
RESULT_TTL_SECONDS = 3600
MAX_JOB_RETRIES = 2
"""Retries of a job whose worker was killed."""


class MsgpackSerializer:
    """Serializes only plain data. RQ's default serializer is pickle."""

    @staticmethod
    def dumps(value: Any, /) -> bytes:
        return bytes(msgpack.packb(value))

    @staticmethod
    def loads(data: bytes, /) -> Any:
        return msgpack.unpackb(data, strict_map_key=False)


class SafeJob(Job):
    """Runs only `JOB_FUNCTIONS`, and ignores any stored callbacks and webhooks."""

    @property
    def func(self) -> Callable[..., Any]:
        name = self.func_name
        if name is None or name not in JOB_FUNCTIONS:
            raise VcdstreamError(f"job function {name!r} is not in the allow-list")
        function: Callable[..., Any] = pkgutil.resolve_name(JOB_FUNCTIONS[name])
        return function

    def restore(self, raw_data: Any) -> None:
        try:
            super().restore(raw_data)
        except ValueError as error:  # RQ skips a job that does not exist.
            raise NoSuchJobError(f"job {self.id} is malformed") from error
        self._success_callback_name = None
        self._failure_callback_name = None
        self._stopped_callback_name = None
        self.webhooks = []


class ExpiringQueue(Queue):
    """Sets every TTL of each job, and retries it if its worker is killed."""

    def create_job(self, *args: Any, **options: Any) -> Job:
        defaults: dict[str, Any] = {
            "ttl": SECONDS_PER_DAY,
            "result_ttl": RESULT_TTL_SECONDS,
            "failure_ttl": RESULT_TTL_SECONDS,
        }
        defaults |= {
            "retry": Retry(max=MAX_JOB_RETRIES),
            "description": str(options.get("func") or args[0]),
        }
        explicit_options = {name: value for name, value in options.items() if value is not None}
        return super().create_job(*args, **defaults | explicit_options)


def get_queue(connection: Redis, name: str) -> Queue:
    return ExpiringQueue(
        f"vcdstream-{name}",
        connection,
        default_timeout=JOB_TIMEOUT_SECONDS,
        job_class=SafeJob,
        serializer=MsgpackSerializer,
    )


def get_background_queue(connection: Redis) -> Queue:
    """Return the queue for long jobs, which has its own low-priority workers."""
    return get_queue(connection, "background")


def count_background_jobs(connection: Redis) -> int:
    """Count the background jobs that are queued, running, or abandoned by a killed worker."""
    queue = get_background_queue(connection)
    return int(queue.count + queue.started_job_registry.get_job_count(cleanup=False))
