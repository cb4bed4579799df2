"""Processes files in parallel subprocesses, so that a decoder crash fails only one file."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager
from functools import partial
from typing import TypeVar

from redis import RedisError

from vcdstream.util.errors import MediaError, VcdstreamError
from vcdstream_daemon.runtime.subprocess_worker import SubprocessWorker, WorkerCrashedError

Job = TypeVar("Job")
Result = TypeVar("Result")


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_processes(
    function: Callable[[Job], Result], jobs: Iterable[Job], process_count: int
) -> Generator[tuple[Job, Result | VcdstreamError], None, None]:
    """Yield each job with its result or error, in completion order.

    With `process_count=0`, the jobs run in the calling process.
    """
    if process_count == 0:
        yield from ((job, _run_job(function, job)) for job in jobs)
        return
    pending_jobs = list(jobs)[::-1]
    workers: list[SubprocessWorker] = []
    idle_workers: list[SubprocessWorker] = []
    running: dict[Future[Result | VcdstreamError], tuple[Job, SubprocessWorker]] = {}
    try:
        while pending_jobs or running:
            while pending_jobs and len(running) < process_count:
                if not idle_workers:
                    workers.append(SubprocessWorker())
                    idle_workers.append(workers[-1])
                job, worker = pending_jobs.pop(), idle_workers.pop()
                running[worker.submit_call(_run_job, function, job)] = job, worker
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, worker = running.pop(future)
                if isinstance(future.exception(), WorkerCrashedError):
                    worker.close()
                else:
                    idle_workers.append(worker)
                yield job, _wait_for_result(job, future)
    finally:
        for worker in workers:
            worker.close()


@contextmanager
def submit_to_process(
    function: Callable[[Job], Result], job: Job
) -> Iterator[Callable[[], Result | VcdstreamError]]:
    """Start one job in a subprocess, and yield a function that waits for its result or error."""
    with closing(SubprocessWorker()) as worker:
        yield partial(_wait_for_result, job, worker.submit_call(_run_job, function, job))


def _wait_for_result(
    job: object, future: Future[Result | VcdstreamError]
) -> Result | VcdstreamError:
    try:
        return future.result()
    except WorkerCrashedError:
        return MediaError("the decoder crashed or ran out of memory", location=str(job))


def _run_job(function: Callable[[Job], Result], job: Job) -> Result | VcdstreamError:
    try:
        return function(job)
    except VcdstreamError as error:
        return error
    except RedisError:
        raise
    except Exception as error:  # A bug that one file triggers must not abort the other jobs.
        return MediaError(f"failed unexpectedly with {error!r}", location=str(job))
