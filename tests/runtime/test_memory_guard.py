import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

from vcdstream_daemon.runtime.memory_guard import MemoryGuard, find_group_kill_cgroup

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")

ALLOCATE_SCRIPT = "import sys; data = b'x' * int(sys.argv[1]); print(flush=True); sys.stdin.read()"


def test_only_a_cgroup_that_is_killed_as_a_group_is_found(tmp_path):
    (membership_path := tmp_path / "cgroup").write_text("1:cpu:/other\n0::/pod\n")
    assert find_group_kill_cgroup(tmp_path, membership_path) is None
    (directory := tmp_path / "pod").mkdir()
    for value, expected in (("0\n", None), ("1\n", directory)):
        (directory / "memory.oom.group").write_text(value)
        assert find_group_kill_cgroup(tmp_path, membership_path) == expected


def test_only_the_largest_process_is_killed_and_the_page_cache_is_ignored(tmp_path, caplog):
    with ExitStack() as stack:
        small, large = (
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-S", "-c", ALLOCATE_SCRIPT, str(size)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    process_group=0,
                )
            )
            for size in (1, 30_000_000)
        )
        for process in (small, large):
            process.stdout.readline()
        guard = MemoryGuard(tmp_path, lambda: {small.pid: "source a", large.pid: "source b"})
        (tmp_path / "memory.max").write_text("1000\n")
        (tmp_path / "memory.stat").write_text("anon 500\nfile 499\n")
        guard.enforce_limit()
        assert not caplog.text
        (tmp_path / "memory.stat").write_text("anon 900\nfile 40\nshmem 40\n")
        guard.enforce_limit()
        assert "killed source b" in caplog.text
        assert (large.wait(), small.poll()) == (-signal.SIGKILL, None)
