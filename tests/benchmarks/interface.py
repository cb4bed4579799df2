"""Times commands: `--help`, a cold `scan` and `compare`, `add`, and one long file.

Each command is a new process, and the short ones start their own private Redis too.
"""

import tempfile
from pathlib import Path
from statistics import median

from tests.benchmarks import feeds, peers
from tests.benchmarks.common import (
    create_argument_parser,
    get_core_count,
    list_files,
    measure_time,
    print_table,
    run_ffmpeg,
    run_vcdstream,
)
from tests.benchmarks.speed import get_feed_prefix


def build_row(label, *timings):
    wall, cpu = (median(getattr(elapsed, kind) for elapsed in timings) for kind in ("wall", "cpu"))
    return {"What": label, "Seconds": f"{wall:.2f}", "CPU s": f"{cpu:.2f}", "Cores": cpu / wall}


def time_command(label, *command, repeats=1):
    timings = []
    for _ in range(repeats):
        with measure_time() as elapsed:
            run_vcdstream(*command)
        timings.append(elapsed)
    return build_row(label, *timings)


def time_vpdq(label, files):
    with measure_time() as elapsed:
        for path in files:
            peers.compute_vpdq_hashes(path, 3)
    return build_row(f"vPDQ at 3 hashes a second, {label}", elapsed)


def main():
    parser = create_argument_parser(__doc__)
    parser.add_argument("--no-peer", action="store_true", help="leave vPDQ out")
    args = parser.parse_args()
    footage, references = args.footage, feeds.get_reference_directories(args.footage)[0]
    feed = feeds.get_cached_feed(footage, "h264")
    hd_10s, hd_40s = get_feed_prefix(footage, feed, 10), get_feed_prefix(footage, feed, 40)
    sd_10s = get_feed_prefix(footage, feeds.get_cached_feed(footage, "sd"), 10)
    hd_10min = footage.get_or_build(
        "long.ts",
        lambda output_path: run_ffmpeg(
            "-stream_loop", 4, "-i", feed.files[0], "-c", "copy", output_path
        ),
    )
    if args.prepare:
        return
    reference_files = list_files(references)
    with tempfile.TemporaryDirectory() as temporary_directory:
        data_option, other_data_option = (
            ["--data-dir", Path(temporary_directory, name)] for name in ("data", "other")
        )
        run_vcdstream(
            "compare", reference_files[0], reference_files[0]
        )  # Compiles the kernels, once per installation.
        rows = [
            time_command("`--help`", "--help", repeats=5),
            time_command(
                f"`add`, {len(reference_files)} references of up to 480 lines",
                "add",
                references,
                *data_option,
            ),
            time_command("`add`, 40 s of 1080p", "add", hd_40s, *other_data_option),
            time_command("`scan`, 10 s of 1080p, first after `add`", "scan", hd_10s, *data_option),
            time_command("`scan`, 10 s of 1080p", "scan", hd_10s, *data_option, repeats=3),
            time_command("`compare`, 10 s of SD with itself", "compare", sd_10s, sd_10s, repeats=3),
            time_command(
                "`compare`, 10 s of 1080p with itself", "compare", hd_10s, hd_10s, repeats=3
            ),
            time_command(
                f"`scan`, 10 minutes of 1080p, {get_core_count()} cores",
                "scan",
                hd_10min,
                *data_option,
            ),
        ]
    if not args.no_peer:
        rows += [
            time_vpdq(f"{len(reference_files)} references", reference_files),
            time_vpdq("40 s of 1080p", [hd_40s]),
        ]
    print_table(rows)


if __name__ == "__main__":
    main()
