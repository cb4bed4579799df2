"""The specification of a supervised process, and the entry point that runs in that process."""

import logging
import multiprocessing
import os
import pkgutil
import resource
import signal
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, Literal

from redis import RedisError
from setproctitle import setproctitle

from vcdstream.store.fencing import FencingToken
from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.runtime.fork_server import BLOCKED_SIGNALS
from vcdstream_daemon.runtime.logs import set_up_logging
from vcdstream_daemon.runtime.parent_watcher import start_parent_watcher
from vcdstream_daemon.runtime.private_redis import RedisServers
from vcdstream_daemon.runtime.process_context import STOP_GRACE_SECONDS, ProcessContext
from vcdstream_daemon.settings import Settings

log = logging.getLogger(__name__)

ProcessRole = Literal["source", "folder", "worker", "background", "service"]

MAX_FILE_PROCESS_MEMORY_BYTES = 4 << 30
"""A damaged file that needs more fails with an allocation error, and starves no other process."""
LOW_PRIORITY_NICENESS = 19
FIRST_METRICS_INTERVAL_SECONDS = 0.1
"""Doubles up to `METRICS_INTERVAL_SECONDS`, so that a new process's gauges appear promptly."""
METRICS_INTERVAL_SECONDS = 1.0


@dataclass(frozen=True)
class Task:
    """A process that should be running. The process is restarted when its task changes."""

    role: ProcessRole
    name: str
    target: str
    """The "module:function" to call with `settings`, `arguments` and a `ProcessContext`."""
    settings: Settings = field(compare=False, repr=False)
    arguments: tuple[Any, ...] = field(default=(), repr=False)
    depends_on: tuple[Any, ...] = field(default=(), repr=False)
    """The values of the settings whose change requires a restart."""
    lease_name: str | None = None
    """Of all daemons on a store, only the holder of this lease runs the task."""
    fencing_token: FencingToken | None = None
    """The store accepts the task's results only while this is the lease's current token."""
    low_priority: bool = False
    heartbeat_timeout_seconds: float | None = None
    """The time without a heartbeat after which the process is considered hung."""
    grace_seconds: float = STOP_GRACE_SECONDS

    @property
    def title(self) -> str:
        return f"{self.role} {self.name}"


def run_child_process(task: Task, pipe: Connection, redis_settings: Settings | None) -> None:
    """Run `task`. This is the entry point of every supervised process.

    The process registers as a user of any private Redis in `redis_settings`, so that it can still
    store its last airings if the supervisor is killed.
    """
    process_context = ProcessContext(supervised=True, fencing_token=task.fencing_token)
    _set_up_signals(process_context.stop_event)
    setproctitle(f"vcdstream: {task.title}")
    set_up_logging(task.settings.log_format)
    finished = threading.Event()
    parent = multiprocessing.parent_process()
    assert parent
    parent_watcher = start_parent_watcher(
        parent.sentinel, partial(_stop_orphaned_process, task, process_context, finished)
    )
    metrics_sender = threading.Thread(
        target=_send_metrics, args=(process_context, pipe, finished), daemon=True
    )
    metrics_sender.start()
    exit_code = _run_target(task, process_context, redis_settings)
    finished.set()
    metrics_sender.join()
    if not parent.is_alive():
        parent_watcher.join()  # It kills the process group, including any subprocesses.
    os._exit(exit_code)  # Does not wait for a thread that is blocked in a read.


def _set_up_signals(stop_event: threading.Event) -> None:
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        # Set from a thread: the handler may have interrupted `stop_event.wait` inside its lock.
        signal.signal(signal_number, lambda *_: threading.Thread(target=stop_event.set).start())
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # A new process group lets the supervisor kill subprocesses too. It is not a new session,
    # because Linux divides CPU time evenly between sessions, regardless of niceness.
    os.setpgid(0, 0)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, BLOCKED_SIGNALS)


def _run_target(
    task: Task, process_context: ProcessContext, redis_settings: Settings | None
) -> int:
    """Call `task.target`, and return the exit code."""
    try:
        if redis_settings:
            RedisServers(redis_settings).ensure_running()
        if task.low_priority:
            os.nice(LOW_PRIORITY_NICENESS)
        if task.role == "folder":
            _limit_memory()
        pkgutil.resolve_name(task.target)(task.settings, *task.arguments, process_context)
    except (VcdstreamError, RedisError, OSError) as error:
        log.error("%s: %s", task.title, error)
        return 1
    except Exception:
        log.exception("%s failed", task.title)
        return 1
    return 0


def _limit_memory() -> None:
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    if soft_limit == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_FILE_PROCESS_MEMORY_BYTES, hard_limit))


def _send_metrics(
    process_context: ProcessContext, pipe: Connection, finished: threading.Event
) -> None:
    """Send the heartbeat and metrics to the supervisor periodically, and once at the end."""
    interval_seconds = FIRST_METRICS_INTERVAL_SECONDS
    with suppress(OSError):  # The supervisor has exited, which the parent watcher handles.
        while not finished.wait(interval_seconds):
            pipe.send(process_context.take_metrics_batch())
            interval_seconds = min(interval_seconds * 2, METRICS_INTERVAL_SECONDS)
        pipe.send(process_context.take_metrics_batch())


def _stop_orphaned_process(
    task: Task, process_context: ProcessContext, finished: threading.Event
) -> None:
    """Apply the supervisor's shutdown sequence to this process after the supervisor has died."""
    if task.role in ("worker", "service"):  # Sources need these to complete their last airings.
        finished.wait(STOP_GRACE_SECONDS / 2)
    process_context.stop_event.set()
    finished.wait(STOP_GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)
