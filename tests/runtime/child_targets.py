"""Functions that the runtime tests run in child processes."""

import os
import signal
import subprocess
import time

from vcdstream.util.errors import LibraryError, MediaError
from vcdstream_daemon import runtime


def run_until_stopped(settings, process_context):
    while not process_context.stop_event.wait(0.05):
        process_context.record_heartbeat()
        process_context.set_gauge("references_imported", 1)


def hang_with_subprocess(settings, pid_path, process_context):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with pid_path.open("a") as file:
        print(subprocess.Popen(["sleep", "600"]).pid, file=file)
    time.sleep(600)


def raise_runtime_error(settings, process_context):
    raise RuntimeError("a bug")


def write_pid_and_sleep(pid_path):
    pid_path.write_text(str(os.getpid()))
    time.sleep(600)


def perform_action(settings, store, action):
    if action == "sleep":
        time.sleep(600)
    if action == "identify":
        return os.getsid(0), os.getpgid(0), os.nice(0)
    errors = {
        "media": MediaError("unreadable", "rtsp://user:hunter2@camera/1"),
        "library": LibraryError("no such reference"),
        "os": TimeoutError("mount timed out"),
        "bug": KeyError("a bug"),
    }
    if action in errors:
        raise errors[action]
    return action, store.shelf.count_references()


def install_action():
    """Make `perform_action` resolvable by `call_in_subprocess`, which only looks in the daemon."""
    runtime.perform_action = perform_action
