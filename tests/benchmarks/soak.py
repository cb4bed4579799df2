"""Sends a day of feed as fast as the daemon reads it, and checks that only the log grows.

    python -m tests.benchmarks.soak [--hours 24] [--channels 2] [--quiet-seconds 120]

The hours are shared among the channels, which drop their connections every few minutes of feed.
Then one quiet channel runs in real time, to measure what a day of it writes to disk. Needs Linux.
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from tests.app.harness import DaemonProcess, LoopingChannel, open_private_store
from tests.benchmarks.sender import serve_channels
from tests.footage import make_clip_file, make_feed_file
from vcdstream.library import Library
from vcdstream.media.synthetic import generate_clip

FRAME_SIZE = (160, 90)
MAX_GROWTH = {"memory, MB": 25, "descriptors": 6, "threads": 4, "Redis keys": 6}
"""The permitted increase of each resource from the second quarter of the run to the last."""
MAX_DISK_BYTES_PER_DAY = 100e6


class UnthrottledChannel:
    """Sends a file a random number of times, as fast as it is read, and disconnects."""

    def __init__(self, path, seed):
        self.path, self._random = path, random.Random(seed)

    def play(self, connection, stop):
        data = self.path.read_bytes()
        for _ in range(self._random.randint(1, 9)):
            connection.sendall(data)


def sum_over_processes(processes, measure):
    result = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            result += measure(process)
    return result


def get_cpu_seconds(daemon, store):
    """Return the CPU seconds of each kind of process."""
    pids = {client.info("server")["process_id"] for client in (store.redis, store.volatile)}
    kinds = {
        kind: daemon.find_processes(f"vcdstream: {kind}")
        for kind in ("source", "worker", "service")
    }
    kinds |= {"supervisor": [daemon.process], "Redis": map(psutil.Process, pids)}
    return Counter(
        {
            kind: sum_over_processes(processes, lambda process: sum(process.cpu_times()[:2]))
            for kind, processes in kinds.items()
        }
    )


def get_resource_usage(daemon, store):
    """Return resource usage. The store's Redis is excluded, since its log is expected to grow."""
    queue = psutil.Process(store.volatile.info("server")["process_id"])
    processes = [daemon.process, queue, *daemon.get_descendants()]
    return {
        "memory, MB": sum_over_processes(
            processes, lambda process: process.memory_full_info().pss / 1e6
        ),
        "descriptors": sum_over_processes(processes, psutil.Process.num_fds),
        "threads": sum_over_processes(processes, psutil.Process.num_threads),
        "Redis keys": store.redis.dbsize() + store.volatile.dbsize(),
    }


def run_soak_test(data_directory, store, hours, channel_count):
    minute = (
        generate_clip(11, 30, FRAME_SIZE),
        generate_clip(1, 6, FRAME_SIZE),
        generate_clip(12, 24, FRAME_SIZE),
    )
    feed = make_feed_file(*minute, suffix=".ts", fps=5, keyframe_interval_seconds=2)
    senders = {f"channel-{n}": UnthrottledChannel(feed, n) for n in range(channel_count)}
    samples, progress, start_time = [], 0.0, time.monotonic()
    with serve_channels(senders) as sources, DaemonProcess(data_directory, *sources) as daemon:
        daemon.wait_until_ready()
        initial_media_seconds = daemon.get_metric("media_seconds_total") or 0
        initial_cpu_seconds = get_cpu_seconds(daemon, store)
        while progress < 1:
            time.sleep(3)
            previous_progress = progress
            progress = (daemon.get_metric("media_seconds_total") or 0) / (hours * 3600)
            samples.append((progress, get_resource_usage(daemon, store)))
            if int(previous_progress * 12) < int(progress * 12):
                fields = (f"{name} {value:.0f}" for name, value in samples[-1][1].items())
                print(
                    f"{progress * hours:5.1f} h in {time.monotonic() - start_time:.0f} s",
                    *fields,
                    sep="  ",
                )
        seconds = progress * hours * 3600 - initial_media_seconds
        used = get_cpu_seconds(daemon, store) - initial_cpu_seconds
        shares = ", ".join(f"{kind} {1000 * cpu / seconds:.1f}" for kind, cpu in used.items())
        print(f"{seconds / used.total():.0f} s of feed for a CPU second; ms a second: {shares}")
        for name in ("source_reconnects", "airings", "skipped_seconds", "process_restarts"):
            print(f"{name}: {daemon.get_metric(f'{name}_total'):.0f}")
        problems = ["a process died"] * bool(daemon.get_metric("process_restarts_total"))
        daemon.stop_and_verify()
    for name, max_growth in MAX_GROWTH.items():
        early = median(usage[name] for fraction, usage in samples if 0.25 < fraction <= 0.5)
        late = median(usage[name] for fraction, usage in samples if fraction > 0.75)
        print(f"{name}: {early:.0f} in the second quarter, {late:.0f} in the last")
        problems += [f"{name} grew"] * (late > early + max_growth)
    return problems


def check_idle_disk_writes(data_directory, store, seconds):
    """Check disk writes, excluding evidence and look-back, which have their own quota."""
    clients = (store.redis, store.volatile)
    servers = [psutil.Process(client.info("server")["process_id"]) for client in clients]
    channel = LoopingChannel(make_feed_file(generate_clip(11, 30, FRAME_SIZE), suffix=".ts"))
    with (
        serve_channels({"quiet": channel}) as [source],
        DaemonProcess(data_directory, source) as daemon,
    ):
        daemon.wait_until(lambda: (daemon.get_metric("media_seconds_total") or 0) > 10)
        writers = [*servers, daemon.process, daemon.wait_for_child("worker")]
        before = sum_over_processes(writers, lambda process: process.io_counters().write_bytes)
        time.sleep(seconds)
        written = (
            sum_over_processes(writers, lambda process: process.io_counters().write_bytes) - before
        )
        daemon.stop_and_verify()
    bytes_per_day = written * 86_400 / seconds
    print(
        f"a quiet feed writes {bytes_per_day / 1e6:.0f} MB a day, extrapolated from {seconds:.0f} s"
    )
    return [f"disk writes exceed {MAX_DISK_BYTES_PER_DAY / 1e6:.0f} MB a day"] * (
        bytes_per_day > MAX_DISK_BYTES_PER_DAY
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--hours", type=float, default=24)
    parser.add_argument("--channels", type=int, default=2)
    parser.add_argument("--quiet-seconds", type=float, default=120)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        open_private_store(data_directory := Path(directory, "data")) as store,
    ):
        Library(store.shelf).add(make_clip_file(1, 6), "advert")
        problems = run_soak_test(data_directory, store, options.hours, options.channels)
        if options.quiet_seconds:
            problems += check_idle_disk_writes(data_directory, store, options.quiet_seconds)
    raise SystemExit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
