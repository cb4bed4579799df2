"""The workers that hold the index and answer searches."""

import logging
from contextvars import ContextVar
from typing import Protocol

from redis import Redis, RedisError
from rq import Queue, get_current_job
from rq.job import Job

from vcdstream.methods.profiles import Profile
from vcdstream.store.keys import get_job_reply_key
from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.workers.base import SupervisedWorker
from vcdstream_daemon.workers.client import FAILURE_PREFIX, MAX_REQUEST_BYTES, SUCCESS_PREFIX
from vcdstream_daemon.workers.queues import SEARCH_JOB

log = logging.getLogger(__name__)

REPLY_TTL_SECONDS = 30
"""Expires a reply that no client reads, such as the duplicate from a resubmitted job."""


class SearchBackend(Protocol):
    def refresh_indexes(self, profile: Profile) -> None: ...

    def handle_request(self, request: bytes) -> bytes: ...


_BACKEND: ContextVar[SearchBackend] = ContextVar("search_backend")


def run_search_job() -> bytes:
    """Search for the request in the current job's meta, and return the encoded response."""
    job = get_current_job()
    assert job
    request = job.meta["request"]
    if len(request) > MAX_REQUEST_BYTES:
        raise VcdstreamError(f"the search request exceeds {MAX_REQUEST_BYTES >> 20} MB")
    return _BACKEND.get().handle_request(request)


class SearchWorker(SupervisedWorker):
    """Serves the live queue before the files queue.

    It adds its jobs to none of RQ's registries, because the client resubmits lost jobs.
    """

    def __init__(
        self,
        connection: Redis,
        backend: SearchBackend,
        profile: Profile,
        process_context: ProcessContext,
    ) -> None:
        super().__init__(connection, ["live", "files"], process_context)
        self._backend, self._profile = backend, profile

    def run(self) -> None:
        self._backend.refresh_indexes(self._profile)  # Load the index before registering.
        _BACKEND.set(self._backend)
        super().run()

    def perform_maintenance(self) -> None:
        super().perform_maintenance()
        self._backend.refresh_indexes(self._profile)

    def execute_job(self, job: Job, queue: Queue) -> None:
        try:
            if job.func_name != SEARCH_JOB:
                raise VcdstreamError(f"{job.func_name!r} is not the search job")
            reply = SUCCESS_PREFIX + job.perform()
        except RedisError:
            raise  # The job is valid, and the client will resubmit it.
        except Exception as error:
            log.exception("A search failed")
            reply = FAILURE_PREFIX + f"the search failed: {error!r}".encode(errors="replace")
        with self.connection.pipeline(transaction=False) as pipe:
            pipe.rpush(get_job_reply_key(job.id), reply)
            pipe.expire(get_job_reply_key(job.id), REPLY_TTL_SECONDS)
            pipe.delete(job.key)
            pipe.execute()
