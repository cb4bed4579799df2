"""Keeps one process running for each task. It never blocks on Redis or the network."""

import logging
import os
import signal
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import get_args

import psutil

from vcdstream_daemon.runtime.fork_server import FORK_CONTEXT
from vcdstream_daemon.runtime.metrics_collector import MetricsCollector
from vcdstream_daemon.runtime.tasks import ProcessRole, Task, run_child_process
from vcdstream_daemon.settings import Settings

log = logging.getLogger(__name__)

STABLE_UPTIME_SECONDS = 10.0
"""A process that ran for this long resets its task's count of consecutive failures."""
IMMEDIATE_RESTART_COUNT = 2
"""Consecutive failures that are restarted with no delay."""
FIRST_RESTART_DELAY_SECONDS = 0.25
MAX_RESTART_DELAY_SECONDS = 8.0
_MAX_BACKOFF_EXPONENT = 10
"""Prevents a float overflow after many failures."""
LOW_PRIORITY_TIMEOUT_FACTOR = 10
"""Extends the heartbeat timeout of a low-priority process that receives little CPU time."""
RECONCILE_INTERVAL_SECONDS = 0.25
SUPERVISOR_STALL_SECONDS = 5.0
"""After a longer stall of the supervisor itself, missing heartbeats do not indicate a hang."""
_FORK_SERVER_LOST_EXIT_CODE = 255


class SupervisedProcess:
    """One execution of a task."""

    def __init__(self, task: Task, redis_settings: Settings | None) -> None:
        self.task = task
        self.pipe, child_pipe = FORK_CONTEXT.Pipe(duplex=False)
        self.handle = FORK_CONTEXT.Process(
            target=run_child_process, args=(task, child_pipe, redis_settings), name=task.title
        )
        with child_pipe:
            self.handle.start()
        assert self.handle.pid
        self.pid = self.handle.pid
        self.started_at = self.last_heartbeat_at = time.monotonic()
        self.kill_at: float | None = None
        self.is_pipe_open = True
        self.cpu_seconds_at_heartbeat = 0.0

    def is_hung(self, now: float) -> bool:
        timeout_seconds = self.task.heartbeat_timeout_seconds
        heartbeat_age = now - self.last_heartbeat_at
        if timeout_seconds is None or heartbeat_age < timeout_seconds:
            return False
        if (
            not self.task.low_priority
            or heartbeat_age > LOW_PRIORITY_TIMEOUT_FACTOR * timeout_seconds
        ):
            return True
        with suppress(psutil.Error):  # A busy machine may be starving it, so compare CPU time.
            cpu_seconds = sum(psutil.Process(self.pid).cpu_times()[:2])
            return cpu_seconds > self.cpu_seconds_at_heartbeat + timeout_seconds
        return False

    def request_stop(self) -> None:
        if self.kill_at is None:
            self.kill_at = time.monotonic() + self.task.grace_seconds
            self.handle.terminate()

    def kill_group(self) -> None:
        """Send SIGKILL to the process and its process group."""
        self.handle.kill()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)


@dataclass
class RestartBackoff:
    failure_count: int = 0
    not_before: float = 0.0

    def record_failure(self, uptime_seconds: float, now: float) -> None:
        is_stable = uptime_seconds >= STABLE_UPTIME_SECONDS
        self.failure_count = 1 if is_stable else self.failure_count + 1
        exponent = min(self.failure_count - IMMEDIATE_RESTART_COUNT - 1, _MAX_BACKOFF_EXPONENT)
        delay_seconds = FIRST_RESTART_DELAY_SECONDS * 2**exponent if exponent >= 0 else 0.0
        self.not_before = now + min(delay_seconds, MAX_RESTART_DELAY_SECONDS)


class ProcessManager:
    def __init__(self, metrics: MetricsCollector, redis_settings: Settings | None = None) -> None:
        """Each process registers as a user of any private Redis in `redis_settings`."""
        self._metrics, self._redis_settings = metrics, redis_settings
        self._running: dict[str, SupervisedProcess] = {}
        self._backoffs: dict[str, RestartBackoff] = {}
        self.last_reconciled_at = time.monotonic()

    def get_running_tasks(self) -> list[Task]:
        """Return the tasks that have a process. Thread-safe."""
        return [process.task for process in self._running.copy().values()]

    def get_titles_by_pid(self) -> dict[int, str]:
        """Thread-safe."""
        return {process.pid: title for title, process in self._running.copy().items()}

    def reconcile_processes(
        self, tasks: Iterable[Task], timeout_seconds: float = RECONCILE_INTERVAL_SECONDS
    ) -> None:
        """Start and stop processes to match `tasks`, then wait for metrics or a process exit."""
        desired_tasks = {task.title: task for task in tasks}
        for title, process in self._running.items():
            if desired_tasks.get(title) != process.task:
                process.request_stop()
        self._backoffs = {
            title: self._backoffs.get(title) or RestartBackoff() for title in desired_tasks
        }
        for title, task in desired_tasks.items():
            if title not in self._running and time.monotonic() >= self._backoffs[title].not_before:
                self._start_process(task)

        processes = list(self._running.values())
        pipes = [process.pipe for process in processes if process.is_pipe_open]
        sentinels = [process.handle.sentinel for process in processes]
        ready = set(wait([*pipes, *sentinels], timeout_seconds))
        if time.monotonic() - self.last_reconciled_at > SUPERVISOR_STALL_SECONDS:
            self.reset_heartbeats()
        for process in processes:
            if process.pipe in ready:
                self._receive_metrics(process)
            if process.handle.sentinel in ready:
                self._reap_process(process)
            else:
                self._enforce_timeouts(process)
        self.last_reconciled_at = time.monotonic()

    def reset_heartbeats(self) -> None:
        """Restart the heartbeat timeout of every process."""
        for process in self._running.values():
            process.last_heartbeat_at = time.monotonic()

    def shut_down(self, roles: Collection[ProcessRole] = get_args(ProcessRole)) -> None:
        """Stop the processes with these `roles`, and wait until they have exited."""
        remaining_tasks = [task for task in self.get_running_tasks() if task.role not in roles]
        while any(task.role in roles for task in self.get_running_tasks()):
            self.reconcile_processes(remaining_tasks)

    def _start_process(self, task: Task) -> None:
        try:
            self._running[task.title] = SupervisedProcess(task, self._redis_settings)
        except (OSError, EOFError) as error:
            log.error("%s could not be started: %s", task.title, error)
            self._backoffs[task.title].record_failure(0, time.monotonic())

    def _receive_metrics(self, process: SupervisedProcess) -> None:
        try:
            batch = process.pipe.recv()
        except (EOFError, OSError):
            process.is_pipe_open = False
            return
        self._metrics.add_batch(process.task.title, batch)
        if batch.has_heartbeat:
            process.last_heartbeat_at = time.monotonic()
            process.cpu_seconds_at_heartbeat = batch.cpu_seconds

    def _enforce_timeouts(self, process: SupervisedProcess) -> None:
        now = time.monotonic()
        if process.is_hung(now):
            heartbeat_age = now - process.last_heartbeat_at
            log.warning("%s has hung for %.0f s", process.task.title, heartbeat_age)
            process.last_heartbeat_at = now
            process.kill_group()
        elif process.kill_at is not None and now > process.kill_at:
            process.kill_group()

    def _reap_process(self, process: SupervisedProcess) -> None:
        title = process.task.title
        process.handle.join()
        process.kill_group()
        while process.is_pipe_open and process.pipe.poll():
            self._receive_metrics(process)
        self._metrics.drop_gauges(title)
        if process.kill_at is None:
            cause = _describe_exit(process.handle.exitcode or 0)
            log.warning("%s %s; starting it again", title, cause)
            self._metrics.increment_counter("process_restarts_total", role=process.task.role)
            now = time.monotonic()
            self._backoffs[title].record_failure(now - process.started_at, now)
        process.pipe.close()
        process.handle.close()
        del self._running[title]


def _describe_exit(exit_code: int) -> str:
    if exit_code == _FORK_SERVER_LOST_EXIT_CODE:
        return "lost the fork server"
    if exit_code < 0:
        return f"was ended by signal {-exit_code}"
    return f"ended with status {exit_code}"
