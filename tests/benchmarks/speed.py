"""Measures seconds of feed per CPU second, and accuracy, for the whole system and its peers.

Each feed is copied into a watched folder of the real daemon. The CPU time is that of the daemon,
all of its children and both Redis servers, from the copy to the verdict. The peers only hash.
"""

import shutil

from tests.benchmarks import feeds, peers
from tests.benchmarks.common import (
    create_argument_parser,
    measure_time,
    print_diagnostic,
    print_table,
    run_ffmpeg,
)
from tests.benchmarks.system import score_records, start_system

PEERS = {
    "vPDQ": peers.compute_vpdq_hashes,
    "signature": peers.compute_ffmpeg_signature,
    "decoding": peers.decode_all_frames,
}


def get_feed_prefix(footage, feed, seconds):
    """Return a file with the first `seconds` of `feed`."""
    path = feed.files[0]
    return footage.get_or_build(
        f"openings/{feed.name}-{seconds}{path.suffix}",
        lambda output_path: run_ffmpeg("-i", path, "-t", seconds, "-c", "copy", output_path),
    )


def process_files(daemon, watch_directory, files):
    """Copy files into the watched folder one by one. Return their airings and the CPU seconds."""
    end_count, cpu_before = len(daemon.get_events("end")), daemon.get_cpu_seconds()
    for path in files:
        verdict_count = len(daemon.get_events("file"))
        directory = watch_directory / str(verdict_count)
        directory.mkdir()
        shutil.copy(path, watch_directory.with_name("arriving")).rename(directory / path.name)
        daemon.wait_until(
            lambda verdict_count=verdict_count: len(daemon.get_events("file")) > verdict_count
        )
        if (verdict := daemon.get_events("file")[-1])["outcome"] == "failed":
            raise SystemExit(f"{path}: {verdict['reason']}")
        shutil.rmtree(directory)
    return daemon.get_events("end")[end_count:], daemon.get_cpu_seconds() - cpu_before


def measure_system(system, selected_feeds):
    """Yield a table row for each feed, after one warm-up file."""
    watch_directory = system.work_directory / "inbox"
    watch_directory.mkdir(exist_ok=True)
    with system.start_daemon("--watch", watch_directory, VCDSTREAM_SETTLE_SECONDS="0.5") as daemon:
        process_files(daemon, watch_directory, selected_feeds[0].files[:1])
        for feed in selected_feeds:
            airings, cpu = process_files(daemon, watch_directory, feed.files)
            row = score_records(feed.truth, airings)
            recall_text = f"{round(row['found'] * row['copies'])} of {row['copies']}"
            accuracy = {"Found": recall_text, "False": row["false"], "F1": row["f1"]}
            yield {"Feed": feed.title, **accuracy, "vcdstream": feed.seconds / cpu}


def measure_peer_speeds(path, seconds, names):
    speeds = {}
    for name in names:
        with measure_time() as elapsed:
            PEERS[name](path)
        speeds[name] = seconds / elapsed.cpu
    return speeds


def main():
    parser = create_argument_parser(__doc__)
    names = [*feeds.FORMATS, *feeds.REKEYED]
    parser.add_argument("--feeds", nargs="+", choices=names, default=names)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--peer-seconds", type=int, default=40, help="of each feed, up to 120")
    args = parser.parse_args()
    selected_feeds = [feeds.get_cached_feed(args.footage, name) for name in args.feeds]
    references, seconds = feeds.get_reference_directories(args.footage), min(args.peer_seconds, 120)
    prefixes = {
        feed.name: get_feed_prefix(args.footage, feed, seconds)
        for feed in selected_feeds
        if feed.name in feeds.FORMATS
    }
    if args.prepare:
        return
    with start_system() as system:
        system("add", *references)
        rows = list(measure_system(system, selected_feeds))
    for feed, row in zip(selected_feeds, rows, strict=True):
        if feed.name in prefixes:
            applicable_peers = [
                peer
                for peer in args.peers
                if peer == "decoding" or feeds.FORMATS[feed.name].video_filter
            ]
            row |= measure_peer_speeds(prefixes[feed.name], seconds, applicable_peers)
            if fastest := max(row.get("vPDQ", 0), row.get("signature", 0)):
                row["Times the faster peer"] = row["vcdstream"] / fastest
        print_diagnostic(str(row))
    print_table(rows)


if __name__ == "__main__":
    main()
