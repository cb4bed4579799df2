"""Kills the largest process before the kernel's OOM killer would kill the whole container.

Kubernetes 1.28 and later set `memory.oom.group` under cgroup v2, so that an OOM kill ends every
process of a container, and with it every source.
"""

import logging
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from vcdstream.util.byte_sizes import format_byte_size

log = logging.getLogger(__name__)

MAX_MEMORY_FRACTION = 0.9
"""Of the cgroup's limit. The rest allows for growth between two checks."""
_MIN_KILL_INTERVAL_SECONDS = 1.0
"""Lets the kernel free the previous process's memory."""
_UNRECLAIMABLE_FIELDS = ("anon", "shmem", "sock", "slab_unreclaimable", "pagetables")


def find_group_kill_cgroup(
    root: Path = Path("/sys/fs/cgroup"), membership_path: Path = Path("/proc/self/cgroup")
) -> Path | None:
    """Return the directory of this process's cgroup, if an OOM kill ends all of its processes."""
    with suppress(OSError):
        for line in membership_path.read_text().splitlines():
            if line.startswith("0::/"):
                directory = root / line.removeprefix("0::/")
                if (directory / "memory.oom.group").read_text().strip() == "1":
                    return directory
    return None


class MemoryGuard:
    def __init__(self, cgroup: Path, get_titles_by_pid: Callable[[], dict[int, str]]) -> None:
        """`get_titles_by_pid` returns the supervised processes, each a process group's leader."""
        self._cgroup = cgroup
        self._get_titles_by_pid = get_titles_by_pid
        self._next_kill_at = 0.0

    def enforce_limit(self) -> None:
        limit = (self._cgroup / "memory.max").read_text().strip()
        if limit == "max" or time.monotonic() < self._next_kill_at:
            return
        fields = dict(map(str.split, (self._cgroup / "memory.stat").read_text().splitlines()))
        used_bytes = sum(int(fields.get(name, 0)) for name in _UNRECLAIMABLE_FIELDS)
        if used_bytes < MAX_MEMORY_FRACTION * int(limit):
            return
        titles = self._get_titles_by_pid()
        if sizes := {pid: size for pid in titles if (size := _measure_tree_bytes(pid))}:
            pid = max(sizes, key=sizes.__getitem__)
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            self._next_kill_at = time.monotonic() + _MIN_KILL_INTERVAL_SECONDS
            log.warning(
                "The container is near its memory limit of %s; killed %s, which used %s",
                format_byte_size(int(limit)),
                titles[pid],
                format_byte_size(sizes[pid]),
            )


def _measure_tree_bytes(pid: int) -> int:
    """Return the resident anonymous memory of the process `pid` and its descendants."""
    total_bytes = 0
    with suppress(psutil.Error):
        leader = psutil.Process(pid)
        for process in (leader, *leader.children(recursive=True)):
            memory = process.memory_info()
            total_bytes += memory.rss - memory.shared
    return total_bytes
