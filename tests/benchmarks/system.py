"""The real system under test: private Redis servers, the commands, and the daemon."""

import json
import os
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.benchmarks.common import VCDSTREAM_COMMAND, parse_json_lines, run_vcdstream
from vcdstream.evaluation import TOTAL_ROW, EvaluationSegment, judge, read_truth, summary
from vcdstream.model.records import Airing
from vcdstream.store import Store
from vcdstream_daemon.runtime.private_redis import open_redis_servers
from vcdstream_daemon.settings import load_settings


class BenchmarkSystem:
    """A data directory whose Redis servers stay up between commands, and a work directory."""

    def __init__(self, directory, settings, store):
        self.work_directory, self.store = directory, store
        self.data_directory, self.cache_directory = settings.data_dir, settings.cache_dir

    def __call__(self, command, *args, check=True):
        return run_vcdstream(command, "--data-dir", self.data_directory, *args, check=check)

    def scan_files(self, *args):
        return parse_json_lines(self("scan", "--json", *args))

    def get_redis_processes(self):
        clients = (self.store.redis, self.store.volatile)
        return [psutil.Process(client.info("server")["process_id"]) for client in clients]

    @contextmanager
    def start_daemon(self, *args, **environment):
        """Start `vcdstream run`, and yield it once it is ready."""
        daemon = BenchmarkDaemon(self, args, environment)
        try:
            daemon.wait_until(daemon.is_ready)
            yield daemon
        finally:
            daemon.stop()


@contextmanager
def start_system(data_directory=None):
    with tempfile.TemporaryDirectory() as temporary_directory:
        settings = load_settings(data_dir=data_directory or Path(temporary_directory, "data"))
        if settings.redis_url or settings.queue_url:
            raise SystemExit("a benchmark needs its own Redis: unset the configured one")
        with (
            open_redis_servers(settings) as urls,
            closing(Store(urls.store_url, urls.queue_url)) as store,
        ):
            yield BenchmarkSystem(Path(temporary_directory), settings, store)


class BenchmarkDaemon:
    def __init__(self, system, args, environment):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = "{}:{}".format(*probe.getsockname())
        self._http = httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=30)
        self._servers = system.get_redis_processes()
        self._log_path = system.work_directory / "daemon.log"
        self.records = []
        """The JSON records from its stdout, each with `printed_at` added."""
        options = ["--data-dir", system.data_directory, "--listen", address, "--json", *args]
        with self._log_path.open("w") as log:
            self.process = psutil.Popen(
                [*VCDSTREAM_COMMAND, "run", *map(str, options)],
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | environment,
            )
        self._reader = threading.Thread(target=self._read_records)
        self._reader.start()

    def _read_records(self):
        for line in self.process.stdout:
            self.records.append(json.loads(line) | {"printed_at": time.time()})

    def get_events(self, kind):
        return [record for record in self.records if record["event"] == kind]

    def is_ready(self):
        with suppress(httpx.TransportError):
            return self._http.get("/readyz").is_success
        return False

    def wait_until(self, condition, timeout_seconds=900, interval_seconds=0.1):
        deadline = time.monotonic() + timeout_seconds
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(
                    f"the daemon exited or timed out:\n{self._log_path.read_text()[-2000:]}"
                )
            time.sleep(interval_seconds)

    def get_samples(self, name):
        """Return a metric's value for each set of labels."""
        families = text_string_to_metric_families(self._http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return [sample.value for sample in samples if sample.name == f"vcdstream_{name}"]

    def get_metric(self, name):
        return sum(self.get_samples(name))

    def get_cpu_seconds(self):
        """Return the total CPU seconds of Redis, the daemon and its children, running or reaped."""
        return self._sum_over_processes(lambda process: sum(process.cpu_times()[:4]))

    def get_megabytes(self):
        """Return the proportional set size, which counts shared pages once. Needs Linux."""
        return self._sum_over_processes(lambda process: process.memory_full_info().pss / 1e6)

    def _sum_over_processes(self, measure):
        total = 0.0
        for process in {*self._servers, self.process, *self.process.children(recursive=True)}:
            with suppress(psutil.NoSuchProcess):
                total += measure(process)
        return total

    def stop(self):
        with suppress(psutil.NoSuchProcess):
            self.process.terminate()
        self.process.wait(120)
        self._reader.join()
        self._http.close()


def to_segments(records):
    return [EvaluationSegment.from_airing(Airing.from_dict(record)) for record in records]


def score_records(truth_path, records, sources=None):
    """Return the total row of `vcdstream evaluate`, for `sources` or for all sources."""
    segments = [
        segment for segment in read_truth(truth_path) if not sources or segment.source in sources
    ]
    return summary(judge(segments, to_segments(records)))[TOTAL_ROW]
