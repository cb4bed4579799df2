"""Detects the death of the parent process, including by SIGKILL."""

import threading
from collections.abc import Callable
from multiprocessing.connection import wait


def start_parent_watcher(sentinel_fd: int, on_parent_exit: Callable[[], None]) -> threading.Thread:
    """Start a daemon thread that calls `on_parent_exit` when `sentinel_fd` reaches end of file.

    `sentinel_fd` is the read end of an empty pipe whose write end only the parent holds, so the
    kernel closes the pipe however the parent exits.
    """

    def watch_parent() -> None:
        wait([sentinel_fd])
        on_parent_exit()

    thread = threading.Thread(target=watch_parent, name="parent watcher", daemon=True)
    thread.start()
    return thread
