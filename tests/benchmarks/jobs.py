"""Measures the CPU time of a search's round trip through RQ, excluding the search itself.

python -m tests.benchmarks.jobs [--jobs 2000] [--bytes 20000]
"""

import argparse
import os
import tempfile
import threading
import time
from pathlib import Path

import psutil

from tests.app.harness import open_private_store
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.workers.client import RemoteSearch
from vcdstream_daemon.workers.search_worker import SearchWorker


class EchoSearcher:
    """Returns the first tenth of the request, and records the worker's CPU time."""

    def refresh_indexes(self, profile):
        pass

    def handle_request(self, request):
        self.cpu = time.thread_time()
        return request[: len(request) // 10]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--bytes", type=int, default=20_000)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        open_private_store(Path(directory, "data")) as store,
    ):
        server = psutil.Process(store.volatile.info("server")["process_id"])
        context, searcher, request = ProcessContext(), EchoSearcher(), os.urandom(options.bytes)
        worker = threading.Thread(target=SearchWorker(store.volatile, searcher, None, context).run)
        worker.start()
        search = RemoteSearch(store.volatile)
        cpu_times = []
        for job_count in (10, options.jobs):
            for _ in range(job_count):
                search(request)
            cpu_times.append((time.thread_time(), searcher.cpu, sum(server.cpu_times()[:2])))
        context.stop_event.set()
        worker.join()
    costs = [
        (after - before) / options.jobs * 1000 for before, after in zip(*cpu_times, strict=True)
    ]
    print("CPU ms a job: client {:.2f}, worker {:.2f}, Redis {:.2f}".format(*costs))


if __name__ == "__main__":
    main()
