"""The fork server from which every supervised process is forked."""

import multiprocessing
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import forkserver, resource_tracker
from typing import Any

from vcdstream_daemon.runtime.native_threads import limit_native_threads

FORK_CONTEXT = multiprocessing.get_context("forkserver")
BLOCKED_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
"""A child process starts with these signals blocked."""


def start_fork_server(preload_module: str) -> None:
    """Start the server without waiting. It imports `preload_module` before its first fork."""
    limit_native_threads()  # Thread pools are not fork-safe.
    FORK_CONTEXT.set_forkserver_preload([preload_module])
    resource_tracker.ensure_running()
    # The server inherits the mask, so it survives a signal to the process group. Its children
    # need it until they have exited.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, BLOCKED_SIGNALS)
    try:
        forkserver.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


@contextmanager
def run_fork_server(preload_module: str) -> Iterator[None]:
    """Run the server within the context. Kill it on exit, or it would outlive the command."""
    start_fork_server(preload_module)
    try:
        yield
    finally:
        server: Any = forkserver._forkserver
        tracker: Any = resource_tracker._resource_tracker
        with suppress(ProcessLookupError):
            os.kill(server._forkserver_pid, signal.SIGKILL)
        server._stop()
        tracker._stop()
