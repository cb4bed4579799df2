import asyncio
import os
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from tests.app.harness import is_alive, wait_until
from tests.runtime import child_targets
from vcdstream.util.errors import LibraryError, MediaError, VcdstreamError
from vcdstream_daemon.runtime import subprocess_call
from vcdstream_daemon.runtime.subprocess_worker import SubprocessWorker, WorkerCrashedError
from vcdstream_daemon.settings import load_settings

PARENT_SCRIPT = """
import pathlib, sys
from tests.runtime.child_targets import write_pid_and_sleep
from vcdstream_daemon.runtime.subprocess_worker import SubprocessWorker
SubprocessWorker().submit_call(write_pid_and_sleep, pathlib.Path(sys.argv[1])).result()
"""


def test_worker_returns_results_and_exceptions_then_reports_a_crash():
    with closing(SubprocessWorker()) as worker:
        child = psutil.Process(worker.submit_call(os.getpid).result())
        with pytest.raises(ValueError, match="invalid literal"):
            worker.submit_call(int, "x").result()
        assert worker.submit_call(bytes.upper, b"a" * 10**6).result() == b"A" * 10**6
        assert worker.submit_call(os.getpid).result() == child.pid != os.getpid()
        with pytest.raises(WorkerCrashedError):
            worker.submit_call(os._exit, 3).result()
    assert not child.is_running()


def test_worker_exits_during_a_call_when_its_parent_is_killed(tmp_path):
    pid_path = tmp_path / "pid"
    pid_path.touch()
    with subprocess.Popen([sys.executable, "-c", PARENT_SCRIPT, pid_path]) as parent:
        try:
            child = psutil.Process(int(wait_until(pid_path.read_text)))
        finally:
            parent.kill()
    wait_until(lambda: not is_alive(child))


@pytest.fixture
def call_action(redis_url, monkeypatch):
    """Call `perform_action` in a subprocess, where it is installed as a daemon function."""

    def create_worker(**options):
        worker = SubprocessWorker(**options)
        worker.submit_call(child_targets.install_action)
        return worker

    def call_action(action, timeout_seconds=120):
        settings = load_settings(redis_url=redis_url)
        return asyncio.run(
            subprocess_call.call_in_subprocess(
                "runtime:perform_action", settings, action, timeout_seconds=timeout_seconds
            )
        )

    monkeypatch.setattr(subprocess_call, "SubprocessWorker", create_worker)
    return call_action


def test_call_in_subprocess_stays_in_the_session_so_that_its_niceness_applies(call_action):
    session_id, group_id, niceness = call_action("identify")
    assert session_id == os.getsid(0)
    assert group_id != os.getpgid(0)
    assert niceness == min(os.nice(0) + 10, 19)


def test_call_in_subprocess_returns_json_values(call_action):
    assert call_action("count") == ["count", 0]


@pytest.mark.parametrize(
    ("action", "expected_type", "expected_message"),
    [
        ("media", MediaError, "camera: unreadable"),
        ("library", LibraryError, "no such reference"),
        ("os", VcdstreamError, "mount timed out"),
        ("bug", VcdstreamError, "crashed"),
    ],
)
def test_call_in_subprocess_raises_redacted_errors(
    call_action, action, expected_type, expected_message
):
    with pytest.raises(VcdstreamError, match=expected_message) as raised:
        call_action(action)
    assert raised.type is expected_type
    assert "hunter2" not in str(raised.value) + repr(raised.value)


def test_call_in_subprocess_kills_the_child_on_timeout(call_action):
    children_before = set(psutil.Process().children())
    with pytest.raises(VcdstreamError, match="timed out after 1 s"):
        call_action("sleep", timeout_seconds=1)
    assert set(psutil.Process().children()) <= children_before
