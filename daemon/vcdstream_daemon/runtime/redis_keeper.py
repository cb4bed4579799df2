"""Runs one private Redis for as long as any command uses it, however those commands exit.

Run as `redis_keeper.py DIRECTORY LOCK_FD COMMAND...`, with only the standard library. Every user
holds a shared lock on DIRECTORY/users.lock, which the kernel releases when that user exits.
Attaching, detaching and checking for users all require DIRECTORY/gate.lock. LOCK_FD is an inherited
descriptor that holds DIRECTORY/server.lock. The server inherits it too, so the directory stays
locked exactly as long as a server can write to it.
"""

import ctypes
import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path

POLL_INTERVAL_SECONDS = 0.5
_PR_SET_PDEATHSIG = 1


def acquire_file_lock(path: Path, mode: int = fcntl.LOCK_EX) -> int | None:
    """Return a descriptor that holds the lock until closed, or None if LOCK_NB finds it held."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, mode)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def is_file_locked(path: Path) -> bool:
    descriptor = acquire_file_lock(path, fcntl.LOCK_EX | fcntl.LOCK_NB)
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is None


def _set_parent_death_signal() -> None:
    """Have the kernel stop the server if the keeper dies. Redis cannot run `parent_watcher`."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def run_server_while_used(directory: Path, server_lock_fd: int, command: list[str]) -> None:
    server = subprocess.Popen(
        command, pass_fds=[server_lock_fd], preexec_fn=_set_parent_death_signal
    )
    try:
        while not _wait_for_exit(server):
            gate_fd = acquire_file_lock(directory / "gate.lock", fcntl.LOCK_EX | fcntl.LOCK_NB)
            if gate_fd is not None:
                if not is_file_locked(directory / "users.lock"):
                    return  # gate.lock stays held, so no user attaches to a stopping server.
                os.close(gate_fd)
    finally:
        server.terminate()
        server.wait()


def _wait_for_exit(server: "subprocess.Popen[bytes]") -> bool:
    """Return whether `server` exits within `POLL_INTERVAL_SECONDS`."""
    try:
        server.wait(POLL_INTERVAL_SECONDS)
    except subprocess.TimeoutExpired:
        return False
    return True


if __name__ == "__main__":
    run_server_while_used(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
