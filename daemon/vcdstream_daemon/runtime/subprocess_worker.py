"""A Python subprocess that executes function calls, and can be killed in the middle of one.

`process_pool` and `subprocess_call` are built on it. The child runs this module as `__main__`.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from vcdstream_daemon.runtime.parent_watcher import start_parent_watcher

Result = TypeVar("Result")


class WorkerCrashedError(RuntimeError):
    """The subprocess exited before it returned a result."""


class SubprocessWorker:
    """Executes one call at a time, so a crash is attributable to that call.

    Functions, arguments, results and exceptions must be picklable. The subprocess exits when its
    parent does.
    """

    def __init__(self, *, new_process_group: bool = False) -> None:
        """With `new_process_group`, signals sent to the parent's group do not reach the child.

        It is not a new session: Linux's autogrouping gives each an equal share, whatever its
        niceness.
        """
        self._connection, child_connection = Pipe()
        child_sentinel, self._sentinel = Pipe(duplex=False)
        descriptors = child_connection.fileno(), child_sentinel.fileno()
        # The child inherits a blocked SIGINT, so Ctrl-C interrupts only the parent.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with child_connection, child_sentinel:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, *map(str, descriptors)],
                    pass_fds=descriptors,
                    process_group=0 if new_process_group else None,
                )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
        self._io_thread = ThreadPoolExecutor(1)
        self._io_thread.submit(self._connection.send, sys.path)

    def submit_call(self, function: Callable[..., Result], *args: Any) -> Future[Result]:
        """Return the future of `function(*args)`. It raises `WorkerCrashedError` after a crash."""
        return self._io_thread.submit(self._execute_call, function, args)

    def kill(self) -> None:
        """Send SIGKILL without waiting. A pending call raises `WorkerCrashedError`."""
        self._process.kill()

    def close(self) -> None:
        """Kill the subprocess and wait until it has exited."""
        self.kill()
        self._process.wait()
        self._io_thread.shutdown(cancel_futures=True)
        self._connection.close()
        self._sentinel.close()

    def _execute_call(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        try:
            self._connection.send((function, args))
            result, error = self._connection.recv()
        except (EOFError, OSError):
            raise WorkerCrashedError(f"process {self._process.pid} exited during a call") from None
        if error is not None:
            raise error
        return result


def _serve_calls(connection: Connection, sentinel_fd: int) -> None:
    """The child's main loop. The first message is the parent's `sys.path`."""
    start_parent_watcher(sentinel_fd, lambda: os._exit(0))
    try:
        sys.path[:] = connection.recv()
        while True:
            function, args = connection.recv()
            reply: tuple[Any, Exception | None]
            try:
                reply = function(*args), None
            except Exception as error:
                reply = None, error
            connection.send(reply)
    except (EOFError, ConnectionError):  # The parent has exited.
        os._exit(0)


if __name__ == "__main__":
    _serve_calls(Connection(int(sys.argv[1])), int(sys.argv[2]))
