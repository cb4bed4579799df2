"""A real daemon process, and a looping live channel on loopback for it to watch."""

import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from itertools import count

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.benchmarks.sender import TS_HEADER_BYTES, index_frames
from vcdstream.store import Store
from vcdstream_daemon.runtime.private_redis import open_redis_servers
from vcdstream_daemon.settings import load_settings

TIMEOUT_SECONDS = 180
"""Long enough that only a hang exceeds it."""


def wait_until(condition, describe_failure=lambda: "", timeout_seconds=TIMEOUT_SECONDS):
    """Poll `condition` until it returns a truthy value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, (
            f"timed out after {timeout_seconds} s\n{describe_failure()}"
        )
        time.sleep(0.1)
    return value


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def open_private_store(data_dir):
    """Open the private store of `data_dir`."""
    with (
        open_redis_servers(load_settings(data_dir=data_dir)) as servers,
        closing(Store(servers.store_url, servers.queue_url)) as store,
    ):
        yield store


class DaemonProcess:
    """`vcdstream run --json`, or `worker`. Leaving the context kills its remaining processes."""

    _instance_numbers = count()

    def __init__(self, data_dir, *args, command="run", log_directory=None, **settings):
        name = f"{command}-{next(self._instance_numbers)}"
        self._stdout_path, self._stderr_path = (
            (log_directory or data_dir.parent) / f"{name}.{suffix}" for suffix in ("out", "err")
        )
        options = ["--data-dir", data_dir, "--listen", "127.0.0.1:0", *args]
        options += ["--json"] * (command == "run")
        variables = {f"VCDSTREAM_{name.upper()}": str(value) for name, value in settings.items()}
        with self._stdout_path.open("w") as stdout_file, self._stderr_path.open("w") as stderr_file:
            self.process = psutil.Popen(
                [sys.executable, "-m", "vcdstream_daemon", command, *map(str, options)],
                stdin=subprocess.DEVNULL,
                stdout=stdout_file,
                stderr=stderr_file,
                env=os.environ | {"VCDSTREAM_SETTLE_SECONDS": "0.3"} | variables,
            )
        self._known_descendants = set()
        self._http = httpx.Client(trust_env=False, timeout=60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in [*self.get_descendants(), self.process]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        self._http.close()

    @property
    def log(self):
        return self._stderr_path.read_text()

    @property
    def records(self):
        return [json.loads(line) for line in self._stdout_path.read_text().split("\n")[:-1]]

    @property
    def url(self):
        return self.wait_until(lambda: re.search(r"etrics: (http://[\d.:]+)", self.log))[1]

    def get_events(self, event, **fields):
        expected = (fields | {"event": event}).items()
        return [record for record in self.records if expected <= record.items()]

    def wait_until(self, condition):
        def check_condition():
            value = condition()
            assert value or self.process.poll() is None, f"the daemon ended\n{self.log}"
            return value

        return wait_until(check_condition, lambda: self.log)

    def http_get(self, path):
        return self._http.get(self.url + path)

    def wait_until_ready(self):
        self.wait_until(lambda: self.http_get("/readyz").is_success)
        return self

    def get_metric(self, name, **labels):
        """Return the sum of the samples with these `labels`, or None if there are none."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.http_get("/metrics").text)
            for sample in family.samples
            if sample.name == f"vcdstream_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def get_descendants(self):
        """Return the live processes among all descendants seen so far, including orphans."""
        with suppress(psutil.NoSuchProcess):
            self._known_descendants.update(self.process.children(recursive=True))
        self._known_descendants = set(filter(is_alive, self._known_descendants))
        return list(self._known_descendants)

    def find_processes(self, title):
        """Return the descendants whose command line starts with `title`."""
        matches = []
        for process in self.get_descendants():
            with suppress(psutil.NoSuchProcess):
                matches += [process] * " ".join(process.cmdline()).startswith(title)
        return sorted(matches, key=lambda process: process.pid)

    def wait_for_child(self, title):
        return self.wait_until(lambda: self.find_processes(f"vcdstream: {title}"))[0]

    def stop_and_verify(self):
        """Send SIGTERM, and assert exit status 0 and that no descendant remains."""
        self.get_descendants()
        self.process.terminate()
        assert self.process.wait(TIMEOUT_SECONDS) == 0, self.log
        assert not self.get_descendants(), [process.cmdline() for process in self.get_descendants()]


class LoopingChannel:
    """Streams a file in a loop from the first connection. Later ones join at the live position.

    Pass instances to the server in `tests.benchmarks.sender`.
    """

    def __init__(self, path):
        self.path = path
        self.started_at = None
        """The clock time of the first frame."""
        self.connection_count = 0
        self._start_lock = threading.Lock()

    @property
    def seconds(self):
        return index_frames(self.path)[1]

    def play(self, connection, stop):
        with self._start_lock:
            connected_at = time.time()
            self.started_at = self.started_at or connected_at
            self.connection_count += 1
        frame_ranges, seconds = index_frames(self.path)
        is_sending = False
        with self.path.open("rb") as file:
            connection.sendfile(file, 0, TS_HEADER_BYTES)
            for loop_index in count(int((connected_at - self.started_at) // seconds)):
                for offset, start, end, is_key in frame_ranges:
                    send_at = self.started_at + loop_index * seconds + offset
                    is_sending = is_sending or (is_key and send_at >= connected_at)
                    if is_sending:
                        if stop.wait(send_at - time.time()):
                            return
                        connection.sendfile(file, start, end - start)
