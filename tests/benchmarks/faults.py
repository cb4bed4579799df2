"""Injects faults into a real daemon at seeded random times, and checks what it recorded.

    python -m tests.benchmarks.faults [--faults 100] [--seed 1] [--kinds KIND...] [--small-disk DIR]
                                      [--external-redis]

Two live channels, a watched folder and a webhook receiver are in use throughout. The first tenth of
the faults only kill workers, which must cause no gap at all. 100 faults take about 17 minutes.
The disk that gets filled is a tmpfs in a mount namespace of its own, where Linux allows that.
With --external-redis the store is a primary with a replica, and fails over instead of being killed.
A clock step offsets `time.time` in the daemon's processes only.
"""

import argparse
import os
import random
import shutil
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import psutil
from redis import Redis, RedisError

from tests.app.harness import DaemonProcess, LoopingChannel, open_private_store, wait_until
from tests.benchmarks.common import VCDSTREAM_COMMAND
from tests.benchmarks.replicated_redis import open_replicated_redis
from tests.benchmarks.sender import serve_channels
from tests.delivery.webhook_server import WebhookServer
from tests.footage import make_clip_file, make_feed_file
from vcdstream.library import Library
from vcdstream.media.synthetic import generate_clip
from vcdstream.model import spans
from vcdstream.model.records import Airing, Span
from vcdstream.store import Store
from vcdstream_daemon.runtime.leases import LEASE_SECONDS
from vcdstream_daemon.runtime.private_redis import RedisServers
from vcdstream_daemon.settings import load_settings

ADVERT_SECONDS = 6
SCHEDULES = {
    "one": (3, "a", 3, "b", 2, "c", 4),
    "two": (2, "c", 5, "a", "b", 3),
}
"""Each channel's loop: adverts, and seconds of other footage."""
ADVERT_SEEDS = {"a": 1, "b": 3, "c": 4}
GAPLESS_FAULTS = ("worker", "folder", "delivery", "add")
"""Faults that must not cause a gap."""
GAP_CAUSING_FAULTS = ("source", "daemon", "store", "queue", "fork server", "unreachable")
FILE_FAULTS = ("rename", "replace")
"""These must not cause a gap either."""
TIMING_FAULTS = ("suspend source", "suspend daemon", "clock step")
PRIVATE_REDIS_FAULTS = ("store", "queue", "full disk")
CLOCK_STEP_SECONDS = 86400
"""Longer than a run, so that the real time of an airing follows from its logged time."""
MAX_UNSTORED_SECONDS = 20.0
"""Seconds before a fault that may be in its gap: searched time is stored in batches."""
MAX_RECOVERY_SECONDS = 20.0
"""The longest that a gap may continue after its fault."""
MAX_TAKEOVER_SECONDS = 15.0
"""The longest that a standby daemon may take to acquire a source."""


class Fault(NamedTuple):
    kind: str
    span: Span

    @property
    def may_cause_gap(self):
        return self.kind not in (*GAPLESS_FAULTS, *FILE_FAULTS)


def create_channel(schedule):
    parts = [
        generate_clip(ADVERT_SEEDS[part], ADVERT_SECONDS) if part in ADVERT_SEEDS else part
        for part in schedule
    ]
    return LoopingChannel(make_feed_file(*parts, suffix=".ts"))


def iterate_aired_adverts(schedule, channel, end_time):
    """Yield the id and wall-clock span of each advert sent up to `end_time`."""
    for loop_index in count():
        start = channel.started_at + loop_index * channel.seconds
        for part in schedule:
            if start > end_time:
                return
            if part in ADVERT_SEEDS:
                yield part, Span(start, start + ADVERT_SECONDS)
            start += ADVERT_SECONDS if part in ADVERT_SEEDS else part


def has_verdict(store, path):
    verdict = store.verdicts.get_verdict(str(path))
    return verdict and verdict.size == path.stat().st_size


def get_real_time(logged_time, start_time):
    """Remove any clock step from a time that was logged after `start_time`."""
    return logged_time - CLOCK_STEP_SECONDS * round((logged_time - start_time) / CLOCK_STEP_SECONDS)


class FaultInjector:
    def __init__(self, stack, directory, seed, data_directory=None, external_redis=False):
        self.data_directory = data_directory or directory / "data"
        self.faults, self.files, self.daemons = [], [], []
        self.random = random.Random(seed)
        self.channels = {name: create_channel(schedule) for name, schedule in SCHEDULES.items()}
        self._stack, self._directory = stack, directory
        (directory / "in").mkdir()
        self.replaced_files = set()
        self._clock_offset_path = directory / "clock-offset"
        self._clock_offset_path.write_bytes(struct.pack("d", 0))
        self._redis, self._store_options = None, []
        if external_redis:
            self._redis = stack.enter_context(open_replicated_redis(directory / "redis"))
            self._store_options = ["--redis-url", self._redis.url]
        with self.open_store() as store:
            for id, clip_seed in ADVERT_SEEDS.items():
                Library(store.shelf).add(make_clip_file(clip_seed, ADVERT_SECONDS), id)
        self._feed_path = make_feed_file(
            2, generate_clip(ADVERT_SEEDS["a"], ADVERT_SECONDS), 2, suffix=".ts"
        )
        self._replacement_path = make_feed_file(
            3, generate_clip(ADVERT_SEEDS["b"], ADVERT_SECONDS), 2, suffix=".ts"
        )
        self._extra_clip_path = make_clip_file(2, 30)
        self.webhook_server = stack.enter_context(WebhookServer())
        sources = stack.enter_context(serve_channels(self.channels))
        self._arguments = [
            *sources,
            *self._store_options,
            "--watch",
            directory / "in",
            "--webhook",
            self.webhook_server.url,
        ]
        self._start_daemon()
        self._wait_for_sources()
        self.start_time = time.time()

    def open_store(self):
        if self._redis:
            return closing(Store(self._redis.url))
        return open_private_store(self.data_directory)

    def inject_fault(self, kind, seconds=0.0):
        """Inject one fault. `seconds` is its duration, for the kinds that have one."""
        if kind in ("folder", "daemon", "store", "full disk", "failover", *FILE_FAULTS):
            self._add_watched_file()
        holder = self.daemon
        if kind == "suspend daemon":
            self._start_standby()
        start_time = time.time()
        if kind == "daemon":
            self.daemon.get_descendants()
            self.daemon.process.kill()
            time.sleep(min(seconds, 3))
            self._start_daemon()
        elif kind in ("store", "queue"):
            self._get_redis_process(kind).kill()
        elif kind == "unreachable":
            self._suspend_processes(set(map(self._get_redis_process, ("store", "queue"))), seconds)
        elif kind == "suspend source":
            self._suspend_processes([self.daemon.wait_for_child("source")], 2 * seconds)
        elif kind == "suspend daemon":
            self._suspend_holder(holder, seconds)
        elif kind == "clock step":
            self._step_clock(seconds)
        elif kind == "failover":
            self._redis.fail_over(seconds)
        elif kind == "rename":
            self._rename_file()
        elif kind == "replace":
            self._replace_file()
        elif kind == "full disk":
            self._fill_disk(seconds)
        elif kind == "add":
            self._kill_add()
        else:
            self._kill_process(kind)
        self.faults.append(Fault(kind, Span(start_time, time.time())))
        # The private Redis may shut down until the new daemon has registered with it.
        self.daemon.wait_until(lambda: "Watching" in self.daemon.log)

    def recover_and_stop(self):
        """Wait until the daemon has recovered and has no backlog, then stop it."""
        self._wait_for_sources()
        with self.open_store() as store:
            self.daemon.wait_until(lambda: all(has_verdict(store, path) for path in self.files))
            self.end_time = time.time()
            self.daemon.wait_until(
                lambda: all(
                    store.coverage.get_searched_spans(
                        name, Span(self.end_time, self.end_time + 600)
                    )
                    for name in SCHEDULES
                )
            )
        self.daemon.wait_until(lambda: self.daemon.get_metric("webhook_backlog") == 0)
        self.daemon.stop_and_verify()

    def _start_daemon(self):
        import_paths = [str(Path(__file__).with_name("stepped_clock")), os.getenv("PYTHONPATH")]
        with mock.patch.dict(
            os.environ,
            PYTHONPATH=os.pathsep.join(filter(None, import_paths)),
            CLOCK_OFFSET_FILE=str(self._clock_offset_path),
        ):
            self.daemon = self._stack.enter_context(
                DaemonProcess(
                    self.data_directory,
                    *self._arguments,
                    log_directory=self._directory,
                    disk_floor_gb=0.02,
                )
            )
        self.daemons.append(self.daemon)

    def _start_standby(self):
        self._wait_for_sources()
        self._start_daemon()
        self.daemon.wait_until_ready().wait_until(
            lambda: self.daemon.get_metric("source_standby") == len(SCHEDULES)
        )
        self._add_watched_file()

    def _suspend_holder(self, holder, seconds):
        """Suspend `holder` past its leases, let it run beside the standby, and stop it."""
        processes = [holder.process, *holder.find_processes("vcdstream: ")]
        self._suspend_processes(processes, LEASE_SECONDS + 2 * seconds)
        time.sleep(self.random.uniform(0, 4))
        holder.process.terminate()
        holder.process.wait(MAX_RECOVERY_SECONDS * 3)

    def _step_clock(self, seconds):
        """Step the daemon's clock forward or back, and correct it `2 * seconds` later."""
        with self._clock_offset_path.open("r+b", buffering=0) as file:
            file.write(struct.pack("d", self.random.choice([-1, 1]) * CLOCK_STEP_SECONDS))
            time.sleep(2 * seconds)
            os.pwrite(file.fileno(), struct.pack("d", 0), 0)

    def _rename_file(self):
        """Rename the newest file, which is being searched, or an older one."""
        index = self.random.choice([-1, self.random.randrange(len(self.files))])
        index = -1 if self.files[index] in self.replaced_files else index
        path = self.files[index]
        self.files[index] = path.rename(path.with_stem(f"renamed-{len(self.faults)}"))

    def _replace_file(self):
        path = self.files[-1]
        with self.open_store() as store:
            self.daemon.wait_until(lambda: has_verdict(store, path))
        shutil.copyfile(self._replacement_path, path)
        self.replaced_files.add(path)

    def _wait_for_sources(self):
        self.daemon.wait_until_ready().wait_until(
            lambda: self.daemon.get_metric("source_up") == len(SCHEDULES)
        )

    def _add_watched_file(self):
        self.files.append(self._directory / "in" / f"{len(self.files)}.ts")
        shutil.copyfile(self._feed_path, self.files[-1])
        time.sleep(self.random.uniform(0.3, 1.5))  # Lets the daemon begin reading the file.

    def _kill_process(self, kind):
        title = "service delivery" if kind == "delivery" else kind
        with suppress(psutil.NoSuchProcess):
            if kind == "fork server":
                self.daemon.wait_for_child("worker").parent().kill()
            else:
                processes = self.daemon.wait_until(
                    lambda: self.daemon.find_processes(f"vcdstream: {title}")
                )
                processes[int(self.random.random() * len(processes))].kill()

    def _kill_add(self):
        name = f"extra-{len(self.faults)}"
        command = [
            *VCDSTREAM_COMMAND,
            "add",
            self._extra_clip_path,
            "--id",
            name,
            "--data-dir",
            self.data_directory,
            *self._store_options,
        ]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as add:
            time.sleep(self.random.uniform(1, 4))
            add.kill()

    def _get_redis_process(self, role):
        def get_pid():
            with suppress(RedisError), Redis.from_url(url) as client:
                return client.info("server")["process_id"]

        url = getattr(RedisServers(load_settings(data_dir=self.data_directory)), f"{role}_url")
        url = self._redis.url if self._redis else url
        return psutil.Process(self.daemon.wait_until(get_pid))

    def _suspend_processes(self, processes, seconds):
        with ExitStack() as stack:
            for process in processes:
                stack.enter_context(suppress(psutil.NoSuchProcess))
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
                    stack.callback(process.resume)
            time.sleep(seconds)

    def _fill_disk(self, seconds):
        with tempfile.TemporaryFile(dir=self.data_directory, buffering=0) as filler_file:
            deadline = time.time() + seconds
            while time.time() < deadline:
                try:
                    filler_file.write(bytes(1 << 16))
                except OSError:
                    time.sleep(0.05)


class FaultAudit:
    """Checks the store against the delivery guarantees. `problems` lists the violations."""

    def __init__(self, injector):
        self.injector, self.problems, self.counts = injector, [], Counter()
        self.max_overrun_seconds = 0.0
        """The longest time for which a gap continued after its fault."""
        with suppress(AssertionError):
            wait_until(
                lambda: not any(daemon.get_descendants() for daemon in injector.daemons),
                timeout_seconds=30,
            )
        for daemon in injector.daemons:
            self.problems += [
                f"orphaned process: {process}" for process in daemon.get_descendants()
            ]
        with injector.open_store() as store:
            for name in SCHEDULES:
                gaps = [
                    g.span
                    for g in store.coverage.get_gaps(
                        name, Span(injector.start_time, injector.end_time)
                    )
                ]
                self._check_gaps(name, gaps)
                self._check_airings(name, gaps, [e.airing for e in store.log.iter_entries(name)])
            self._check_records(
                [record for _, record in store.events.read_events("0-0", count=10**6)]
            )
            self._check_consumer(store.log)
            self._check_files(store)
            self._check_library(store.shelf)

    def _check_gaps(self, name, gaps):
        self.counts["gaps"] += len(gaps)
        self.counts["seconds in gaps"] += round(spans.sum_seconds(gaps))
        fault_spans = [fault.span for fault in self.injector.faults if fault.may_cause_gap]
        for gap in gaps:
            causes = [
                span
                for span in fault_spans
                if gap.get_overlap(Span(span.start - MAX_UNSTORED_SECONDS, span.end + 60)) > 0
            ]
            if not causes:
                self.problems.append(
                    f"{name}: gap without a preceding fault, {self._format_span(gap)}"
                )
            # Measure from the latest end of the faults that began before the gap ended.
            fault_ends = [span.end for span in fault_spans if span.start < gap.end]
            self.max_overrun_seconds = max(
                self.max_overrun_seconds, gap.end - max(fault_ends, default=gap.end)
            )

    def _check_airings(self, name, gaps, logged):
        injector = self.injector
        for reference, span in iterate_aired_adverts(
            SCHEDULES[name], injector.channels[name], time.time()
        ):
            matches = [
                airing
                for airing in logged
                if airing.reference == reference
                and abs(
                    get_real_time(airing.started_at.timestamp(), span.start)
                    - airing.reference_start
                    - span.start
                )
                < 3
            ]
            logged = [airing for airing in logged if airing not in matches]
            is_monitored = injector.start_time < span.start and span.end < injector.end_time
            is_outside_gaps = is_monitored and all(gap.get_overlap(span) < -0.5 for gap in gaps)
            self.counts["airings outside gaps"] += is_outside_gaps
            self.counts["airings that touch a gap"] += is_monitored and not is_outside_gaps
            if len(matches) > 1 or (
                is_outside_gaps and [airing.extent for airing in matches] != ["full"]
            ):
                extents = [airing.extent for airing in matches]
                self.problems.append(
                    f"{name}: {reference} {self._format_span(span)} is logged as {extents}"
                )
        self.problems += [f"{name}: never aired: {airing}" for airing in logged]

    def _check_records(self, records):
        stored = Counter((r["id"], r["event"]) for r in records if r["event"] != "update")
        arrived = {
            (r.record["id"], r.record["event"]) for r in self.injector.webhook_server.requests.queue
        }
        self.counts["webhooks"] = len(stored)
        self.problems += [f"no webhook for {key}" for key in stored.keys() - arrived]
        for id in {id for id, event in stored if event != "file"}:
            if (stored[id, "start"], stored[id, "end"]) != (1, 1):
                self.problems.append(f"{id} does not have exactly one start and one end")

    def _check_consumer(self, log):
        last = {r.record["id"]: r.record for r in self.injector.webhook_server.requests.queue}
        for entry in log.iter_entries():
            sent = last.get(entry.airing.id)
            if not sent or Airing.from_dict(sent | {"event": "end"}) != entry.airing:
                self.problems.append(f"the last webhook of {entry.airing} was {sent}")

    def _check_files(self, store):
        self.counts["files"] = len(self.injector.files)
        for path in self.injector.files:
            airings = [entry.airing for entry in store.log.iter_entries(str(path))]
            references = "ab" if path in self.injector.replaced_files else "a"
            expected = "matched", [(reference, "full") for reference in references]
            verdict = store.verdicts.get_verdict(str(path))
            actual = sorted((airing.reference, airing.extent) for airing in airings)
            if (verdict.outcome, actual) != expected:
                self.problems.append(f"{verdict} has the airings {actual}")
        sources = {entry.airing.source for entry in store.log.iter_entries()}
        self.problems += [
            f"the renamed file {source} still has airings"
            for source in sources - {*SCHEDULES, *map(str, self.injector.files)}
        ]

    def _check_library(self, reference_store):
        references = reference_store.list_references()
        self.problems += [
            f"reference {id} is missing" for id in ADVERT_SEEDS.keys() - {r.id for r in references}
        ]
        for reference in references:
            for name in (*reference.methods, "proxy/0"):
                if reference_store.get_blobs([reference.version], name) == [None]:
                    self.problems.append(f"{reference.id} lacks the blob {name}")

    def _format_span(self, span):
        return "from {:.1f} to {:.1f} s".format(*(edge - self.injector.start_time for edge in span))


def measure_takeover(data_directory):
    """Return the seconds from killing a source's daemon until the standby has the source up."""
    with (
        serve_channels({"one": create_channel(SCHEDULES["one"])}) as [source],
        DaemonProcess(data_directory, source) as first,
    ):
        first.wait_until(lambda: first.get_metric("source_up"))
        with DaemonProcess(data_directory, source) as second:
            second.wait_until_ready().wait_until(lambda: second.get_metric("source_standby"))
            first.get_descendants()
            first.process.kill()
            start_time = time.monotonic()
            second.wait_until(lambda: second.get_metric("source_up"))
            return time.monotonic() - start_time


def rerun_with_small_disk():
    """Run this command again with a small tmpfs, and exit. Return if none can be mounted."""
    with tempfile.TemporaryDirectory() as disk:
        mount = 'mount -t tmpfs -o size=200m none "$0" && exec "$@"'
        mounted = ["unshare", "--mount", "--map-root-user", "sh", "-c", mount, disk]
        if shutil.which("unshare") and not subprocess.call([*mounted, "true"]):
            sys.exit(subprocess.call([*mounted, *sys.orig_argv, "--small-disk", disk]))
    print("No disk is filled: give --small-disk, as a mount namespace cannot be made.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--outage", type=float, default=60, help="seconds of the long Redis outage")
    parser.add_argument("--small-disk", type=Path, help="a file system under 1 GB, to fill up")
    parser.add_argument("--external-redis", action="store_true", help="enables failovers")
    kinds = [*GAPLESS_FAULTS, *GAP_CAUSING_FAULTS, *FILE_FAULTS, *TIMING_FAULTS]
    kinds += ["source", "full disk", "failover"]
    parser.add_argument("--kinds", nargs="+", choices=set(kinds), default=kinds, metavar="KIND")
    options = parser.parse_args()
    if not options.small_disk and not options.external_redis:
        rerun_with_small_disk()
    kinds = [kind for kind in options.kinds if kind != "full disk" or options.small_disk]
    unavailable_kinds = PRIVATE_REDIS_FAULTS if options.external_redis else ("failover",)
    kinds = [kind for kind in kinds if kind not in unavailable_kinds]
    directory, data_directory = Path(tempfile.mkdtemp(prefix="faults-")).resolve(), None
    if options.small_disk:
        if shutil.disk_usage(options.small_disk).total > 1e9:
            parser.error("--small-disk will be filled, so its file system must be at most 1 GB")
        data_directory = Path(tempfile.mkdtemp(dir=options.small_disk))

    with ExitStack() as stack:
        injector = FaultInjector(
            stack, directory, options.seed, data_directory, options.external_redis
        )
        worker_fault_count = max(1, options.faults // 10)
        for index in range(options.faults):
            time.sleep(
                injector.random.uniform(1, 12)
                + MAX_UNSTORED_SECONDS * (index == worker_fault_count)
            )
            kind = "worker" if index < worker_fault_count else injector.random.choice(kinds)
            seconds = injector.random.uniform(1, 10)
            if index == options.faults // 2:
                kind, seconds = "unreachable", options.outage
            print(f"{time.time() - injector.start_time:7.1f} s  {index + 1:3}  {kind}", flush=True)
            injector.inject_fault(kind, seconds)
        injector.recover_and_stop()
        audit = FaultAudit(injector)

    seconds = measure_takeover(directory / "takeover")
    print(f"the standby daemon took over in {seconds:.1f} s")
    audit.problems += [f"the takeover exceeded {MAX_TAKEOVER_SECONDS:.0f} s"] * (
        seconds > MAX_TAKEOVER_SECONDS
    )
    if audit.max_overrun_seconds > MAX_RECOVERY_SECONDS:
        audit.problems.append(
            f"a gap outlasted its fault by more than {MAX_RECOVERY_SECONDS:.0f} s"
        )
    print(*(f"{name}: {index}" for name, index in audit.counts.items()), sep="\n")
    print(f"longest that a gap outlasted its fault: {audit.max_overrun_seconds:.1f} s")
    if audit.problems:
        raise SystemExit("\n".join([*audit.problems, f"The logs are in {directory}"]))
    for path in filter(None, (directory, data_directory)):
        shutil.rmtree(path)
    print("All checks passed.")


if __name__ == "__main__":
    main()
