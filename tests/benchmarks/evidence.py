"""Measures the CPU time that evidence and look-back add to a channel, in the whole system.

Two daemons run side by side, one with both on and one with both off, and each is given the same
feed in a watched folder. Every process counts, Redis too. A tenth of a feed is copies of 6 s, so
margins double the stored duration. Then every clip is shrunk, as when the disk quota is reached.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.benchmarks import feeds
from tests.benchmarks.common import create_argument_parser, measure_time, print_table
from tests.benchmarks.speed import process_files
from tests.benchmarks.system import start_system
from vcdstream_daemon.evidence.disk_budget import list_files
from vcdstream_daemon.evidence.retention import COMPACTION_BATCH_SIZE
from vcdstream_daemon.runtime import subprocess_call
from vcdstream_daemon.settings import load_settings

COMMON_ENVIRONMENT = {"VCDSTREAM_SETTLE_SECONDS": "0.5", "VCDSTREAM_DISK_FLOOR_GB": "0"}
DISABLED_ENVIRONMENT = {"VCDSTREAM_EVIDENCE": "false", "VCDSTREAM_LOOKBACK_DAYS": "0"}


def measure_shrinking(system, ids):
    """Return the CPU seconds to shrink the clips `ids`, with their share of process start-up."""
    settings = load_settings(data_dir=system.data_directory, redis_url=system.store.url)
    cpu_seconds = []
    for clip_ids in ([], ids):
        with measure_time() as elapsed:
            asyncio.run(
                subprocess_call.call_in_subprocess(
                    "evidence.jobs:compact_clips", settings, clip_ids, timeout_seconds=600
                )
            )
        cpu_seconds.append(elapsed.cpu)
    return cpu_seconds[1] - cpu_seconds[0] * (1 - len(ids) / COMPACTION_BATCH_SIZE)


def measure_overhead(feed, repeat_count, systems, daemons):
    def process_in_both(files):
        watch_directories = [system.work_directory / "inbox" for system in systems]
        with ThreadPoolExecutor() as pool:
            return list(pool.map(process_files, daemons, watch_directories, [files, files]))

    def get_megabytes_per_clip():
        files = list_files(systems[1].data_directory / "evidence")
        return sum(file.size for file in files if file.path.stem in ids) / len(ids) / 1e6

    process_in_both(feed.files)  # Warm-up.
    (_, disabled_cpu), (airings, enabled_cpu) = process_in_both(feed.files * repeat_count)
    ids = [airing["id"] for airing in airings]
    original_megabytes, shrink_cpu = get_megabytes_per_clip(), measure_shrinking(systems[1], ids)
    return {
        "Feed": feed.title,
        "Off, CPU ms a second": 1000 * disabled_cpu / (repeat_count * feed.seconds),
        "On": f"{enabled_cpu / disabled_cpu - 1:+.1%}",
        "On, and shrinking": f"{(enabled_cpu + shrink_cpu) / disabled_cpu - 1:+.1%}",
        "MB a clip": original_megabytes,
        "Shrunk": get_megabytes_per_clip(),
    }


def main():
    parser = create_argument_parser(__doc__)
    parser.add_argument("--feeds", nargs="+", choices=feeds.FORMATS, default=["h264"])
    parser.add_argument("--laps", type=int, default=5, help="times that each feed is watched")
    args = parser.parse_args()
    selected_feeds = [feeds.get_cached_feed(args.footage, name) for name in args.feeds]
    reference_directories = feeds.get_reference_directories(args.footage)
    if args.prepare:
        return
    with ExitStack() as stack:
        systems = [stack.enter_context(start_system()) for _ in range(2)]
        systems[0]("add", *reference_directories)
        systems[0]("backup", backup_path := systems[0].work_directory / "library.backup")
        systems[1]("restore", backup_path)
        daemons = []
        for system, environment in zip(
            systems, (COMMON_ENVIRONMENT | DISABLED_ENVIRONMENT, COMMON_ENVIRONMENT), strict=True
        ):
            (watch_directory := system.work_directory / "inbox").mkdir()
            daemons.append(
                stack.enter_context(system.start_daemon("--watch", watch_directory, **environment))
            )
        print_table(
            [measure_overhead(feed, args.laps, systems, daemons) for feed in selected_feeds]
        )


if __name__ == "__main__":
    main()
