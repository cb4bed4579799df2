from dataclasses import replace

import psutil
import pytest
from prometheus_client import CollectorRegistry

from tests.app.harness import is_alive, wait_until
from vcdstream_daemon.runtime.metrics_collector import MetricsCollector
from vcdstream_daemon.runtime.process_manager import (
    MAX_RESTART_DELAY_SECONDS,
    STABLE_UPTIME_SECONDS,
    ProcessManager,
    RestartBackoff,
)
from vcdstream_daemon.runtime.tasks import Task
from vcdstream_daemon.settings import Settings


def create_task(name, function, *arguments, **options):
    target = f"tests.runtime.child_targets:{function}"
    return Task("service", name, target, Settings(), arguments, **options)


class ManagerHarness:
    def __init__(self):
        self.metrics, self.registry = MetricsCollector(), CollectorRegistry()
        self.registry.register(self.metrics)
        self.manager = ProcessManager(self.metrics)

    def reconcile_until(self, tasks, condition):
        return wait_until(lambda: self.manager.reconcile_processes(tasks) or condition())

    def get_restart_count(self):
        name = "vcdstream_process_restarts_total"
        return self.registry.get_sample_value(name, {"role": "service"}) or 0

    def get_pid(self, task):
        process = self.manager._running.get(task.title)
        return process and process.handle.pid


@pytest.fixture
def harness():
    harness = ManagerHarness()
    yield harness
    harness.manager.shut_down()
    assert not harness.manager.get_running_tasks()


def test_only_changed_task_is_restarted(harness):
    unchanged_task, old_task = (
        create_task("steady", "run_until_stopped"),
        create_task("changing", "run_until_stopped"),
    )
    harness.reconcile_until(
        [unchanged_task, old_task], lambda: harness.metrics.is_gauge_set("references_imported")
    )
    pid_before = harness.get_pid(unchanged_task)
    new_task = replace(old_task, depends_on=("another value",))
    harness.reconcile_until(
        [unchanged_task, new_task], lambda: new_task in harness.manager.get_running_tasks()
    )
    assert (harness.get_pid(unchanged_task), harness.get_restart_count()) == (pid_before, 0)
    harness.reconcile_until([], lambda: not harness.manager.get_running_tasks())
    assert not harness.metrics.is_gauge_set("references_imported")


@pytest.mark.parametrize("reason", ["hung", "removed"])
def test_unresponsive_process_is_killed_with_its_subprocesses(harness, tmp_path, reason):
    pid_path = tmp_path / "pids"
    pid_path.touch()
    hung_task = create_task("hung", "hang_with_subprocess", pid_path, grace_seconds=0.2)
    harness.reconcile_until([hung_task], pid_path.read_text)
    grandchild = psutil.Process(int(pid_path.read_text()))
    if reason == "hung":
        harness.manager._running[hung_task.title].task = hung_task = replace(
            hung_task, heartbeat_timeout_seconds=0.2
        )
    harness.reconcile_until([hung_task] * (reason == "hung"), lambda: not is_alive(grandchild))
    harness.reconcile_until(
        [hung_task] * (reason == "hung"),
        lambda: harness.get_restart_count() or not harness.manager.get_running_tasks(),
    )
    assert bool(harness.get_restart_count()) == (reason == "hung")


def test_crashed_process_is_counted_and_restarted(harness):
    harness.reconcile_until(
        [create_task("crashing", "raise_runtime_error")], lambda: harness.get_restart_count() >= 2
    )


def test_restart_delay_grows_from_zero_to_maximum():
    backoff, delays = RestartBackoff(), []
    for uptime_seconds in [0] * 2000 + [STABLE_UPTIME_SECONDS]:
        backoff.record_failure(uptime_seconds, now=100)
        delays.append(backoff.not_before - 100)
    assert delays[:5] == [0, 0, 0.25, 0.5, 1]
    assert delays[-2:] == [MAX_RESTART_DELAY_SECONDS, 0]
