"""The settings and store of the worker that runs the current job."""

from contextvars import ContextVar
from dataclasses import dataclass

from vcdstream.store import Store
from vcdstream_daemon.settings import Settings


@dataclass(frozen=True)
class JobContext:
    settings: Settings
    store: Store


JOB_CONTEXT: ContextVar[JobContext] = ContextVar("context")


def get_job_context() -> JobContext:
    return JOB_CONTEXT.get()
