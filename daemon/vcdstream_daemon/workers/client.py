"""Submits a search to the RQ workers and waits for the response."""

import time
import uuid
from typing import Any, Literal

from redis import Redis, RedisError

from vcdstream.store.keys import get_job_reply_key
from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.workers.queues import SEARCH_JOB, get_queue

SUCCESS_PREFIX, FAILURE_PREFIX = b"+", b"-"
"""The first byte of a reply."""
MAX_REQUEST_BYTES = 16 << 20
DEFAULT_TIMEOUT_SECONDS = 20.0
SHUTDOWN_TIMEOUT_SECONDS = 3.0
"""The timeout once the stop event is set, which must fit within the process's grace period."""
MAX_RESUBMIT_DELAY_SECONDS = 4
REPLY_POLL_SECONDS = 1
REDIS_RETRY_DELAY_SECONDS = 0.25
MAX_QUEUE_LENGTH = 10_000
"""Bounds the ids of expired jobs that accumulate while no worker is running."""


class SearchUnavailableError(VcdstreamError):
    """No worker responded within the timeout. A retry may succeed."""


class SearchFailedError(RuntimeError):
    """The search raised an exception. A retry would fail too."""


class RemoteSearch:
    """The `search` callable of a pipeline.

    RQ takes over a minute to detect a killed worker. So a job that has left the queue without a
    reply is resubmitted, and the first reply is used.
    """

    def __init__(
        self,
        connection: Redis,
        queue: Literal["live", "files"] = "live",
        *,
        process_context: ProcessContext | None = None,
        timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        self._redis = connection
        self._queue_name = queue
        self._queue = get_queue(connection, queue)
        self._process_context = process_context or ProcessContext()
        self._timeout_seconds = timeout_seconds

    def __call__(self, request: bytes) -> bytes:
        if len(request) > MAX_REQUEST_BYTES:
            raise SearchFailedError(f"the search request exceeds {MAX_REQUEST_BYTES >> 20} MB")
        started_at = time.monotonic()
        reply = self._wait_for_reply(request, started_at)
        if not reply.startswith(SUCCESS_PREFIX):
            raise SearchFailedError(reply.removeprefix(FAILURE_PREFIX).decode(errors="replace"))
        self._process_context.observe_histogram(
            "search_latency_seconds", time.monotonic() - started_at, queue=self._queue_name
        )
        return reply[len(SUCCESS_PREFIX) :]

    def _wait_for_reply(self, request: bytes, started_at: float) -> bytes:
        job_id = uuid.uuid4().hex
        cause = "no worker answered"
        submission_count, resubmit_at = 0, started_at
        while (now := time.monotonic()) - started_at < self._get_timeout_seconds():
            self._process_context.record_heartbeat()
            try:
                if now >= resubmit_at and not (submission_count and self._is_queued(job_id)):
                    self._submit_job(job_id, request)
                    self._process_context.increment_counter(
                        "search_retries_total", min(submission_count, 1)
                    )
                    # Back off, so that a slow search is not duplicated many times.
                    resubmit_at = now + min(2**submission_count, MAX_RESUBMIT_DELAY_SECONDS)
                    submission_count += 1
                popped: Any = self._redis.blpop(
                    [get_job_reply_key(job_id)], timeout=REPLY_POLL_SECONDS
                )
                if popped:
                    return bytes(popped[1])
            except RedisError as error:
                cause = f"the queue's Redis failed ({error})"
                time.sleep(REDIS_RETRY_DELAY_SECONDS)
        raise SearchUnavailableError(f"searching is unavailable: {cause}")

    def _get_timeout_seconds(self) -> float:
        is_stopping = self._process_context.stop_event.is_set()
        return (
            min(self._timeout_seconds, SHUTDOWN_TIMEOUT_SECONDS)
            if is_stopping
            else self._timeout_seconds
        )

    def _is_queued(self, job_id: str) -> bool:
        return self._redis.lpos(self._queue.key, job_id) is not None

    def _submit_job(self, job_id: str, request: bytes) -> None:
        # RQ compresses a job's arguments, which would dominate the cost, but not its meta.
        job = self._queue.create_job(
            SEARCH_JOB, job_id=job_id, meta={"request": request}, ttl=int(self._timeout_seconds) + 1
        )
        with self._redis.pipeline() as pipe:
            self._queue.enqueue_job(job, pipeline=pipe)
            pipe.ltrim(self._queue.key, -MAX_QUEUE_LENGTH, -1)
            pipe.execute()
