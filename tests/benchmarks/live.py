"""Live channels through the real daemon: gaps, CPU, memory and the latency of `start`.

channels   many 1080p channels at once. Each is the same feed, joined at another point.
kinds      every feed of an exam at once, for the latency over all kinds of copy.

Latency runs from when a copy's first frame is due at the sender to the printed `start`.
"""

import time
from itertools import count

import numpy as np

from tests.benchmarks import exam, feeds
from tests.benchmarks.common import (
    create_argument_parser,
    list_files,
    print_diagnostic,
    print_table,
    run_ffmpeg,
)
from tests.benchmarks.sender import RealTimeChannel, serve_channels
from tests.benchmarks.system import start_system
from vcdstream.evaluation import read_truth
from vcdstream.model.records import Span

MAX_EVENT_DELAY_SECONDS = 10.0
"""A `start` event is attributed to a copy until this long after the copy's end."""


def iterate_sent_segments(channel, truth, end_time):
    """Yield (wall-clock span, segment) for each segment whose sending began by `end_time`."""
    for loop_index in count():
        origin = channel.started_at + loop_index * channel.seconds
        if origin > end_time:
            return
        for segment in truth:
            span = Span(origin + segment.span.start, origin + segment.span.end)
            if channel.joined_at < span.end and span.start < end_time:
                yield span, segment


def compute_latencies(channel, truth, starts, window):
    """Return each whole copy's latency in `window` (None if missed), and the false alarm count."""
    sent_segments = list(
        iterate_sent_segments(channel, truth, window.end + MAX_EVENT_DELAY_SECONDS)
    )

    def get_starts_during(span):
        return [
            start
            for start in starts
            if span.start <= start["printed_at"] <= span.end + MAX_EVENT_DELAY_SECONDS
        ]

    latencies = [
        min(
            (
                start["printed_at"] - span.start
                for start in get_starts_during(span)
                if start["reference"] == copy.reference
            ),
            default=None,
        )
        for span, copy in sent_segments
        if copy.reference
        and window.start <= span.start
        and span.end + MAX_EVENT_DELAY_SECONDS / 2 <= window.end
    ]
    attributed_ids = {
        start["id"]
        for span, segment in sent_segments
        for start in get_starts_during(span)
        if start["reference"].rpartition("--")[0] == segment.work
    }
    return latencies, sum(start["id"] not in attributed_ids for start in starts)


def measure_channels(system, channels, truths, seconds):
    """Run the daemon on `channels`. Return a table row, and each channel's latencies."""
    with serve_channels(channels) as sources, system.start_daemon(*sources) as daemon:
        daemon.wait_until(
            lambda: daemon.get_metric("source_up") == len(channels), interval_seconds=1
        )
        start_time, cpu, lags = time.time(), daemon.get_cpu_seconds(), []
        while (remaining_seconds := start_time + seconds - time.time()) > 0:
            time.sleep(min(remaining_seconds, 10))
            lags.append(max(daemon.get_samples("source_lag_seconds")))
        window = Span(start_time, time.time())
        cpu, megabytes = daemon.get_cpu_seconds() - cpu, daemon.get_megabytes()
        skipped = daemon.get_metric("skipped_seconds_total")
    latencies, false_alarm_count = {}, 0
    for name, channel in channels.items():
        starts = [start for start in daemon.get_events("start") if start["source"] == name]
        latencies[name], channel_false_alarms = compute_latencies(
            channel, truths[name], starts, window
        )
        false_alarm_count += channel_false_alarms
    stored_window = Span(window.start, window.end - MAX_EVENT_DELAY_SECONDS / 2)
    gaps = [
        gap.span.seconds
        for name in channels
        for gap in system.store.coverage.get_gaps(name, stored_window)
    ]
    row = {
        "Channels": len(channels),
        "Seconds": round(window.seconds),
        "Gaps": len(gaps),
        "Seconds lost": float(max(sum(gaps), skipped)),
        "Reconnections": sum(channel.connection_count - 1 for channel in channels.values()),
        "Worst lag, s": float(max(lags)),
        "Cores used": cpu / window.seconds,
        "Feed s a CPU s": len(channels) * window.seconds / cpu,
        "PSS, MB": megabytes,
        "False": false_alarm_count,
    }
    return row | summarise_latencies(
        [latency for channel_latencies in latencies.values() for latency in channel_latencies]
    ), latencies


def summarise_latencies(latencies):
    detected = [latency for latency in latencies if latency is not None]
    row = {"Found": f"{len(detected)} of {len(latencies)}"}
    if detected:
        headings = ("Median latency, s", "95th percentile, s", "Worst, s")
        row |= dict(zip(headings, np.percentile(detected, (50, 95, 100)).tolist(), strict=True))
    return row


def benchmark_channels(args):
    feed = feeds.get_cached_feed(args.footage, args.feed)
    references = feeds.get_reference_directories(args.footage)
    if args.prepare:
        return
    rows, truth = [], read_truth(feed.truth)
    with start_system() as system:
        system("add", *references)
        for channel_count, seconds in (
            (1, min(30, args.minutes * 60)),
            (args.channels, args.minutes * 60),
        ):
            channels = {
                f"{n}-of-{channel_count}": RealTimeChannel(
                    feed.files[0], 28 + n * feed.seconds / channel_count
                )
                for n in range(channel_count)
            }
            rows.append(
                measure_channels(system, channels, dict.fromkeys(channels, truth), seconds)[0]
            )
            print_diagnostic(str(rows[-1]))
    rows[1]["MB a further channel"] = (rows[1]["PSS, MB"] - rows[0]["PSS, MB"]) / (
        args.channels - 1
    )
    print_table(rows)


def benchmark_kinds(args):
    exam_directory = exam.get_cached_exam(args.footage, args.seed)
    channels = {
        path.stem: RealTimeChannel(
            args.footage.get_or_build(
                f"streams-{args.seed}/{path.stem}.ts",
                lambda output_path, path=path: run_ffmpeg("-i", path, "-c", "copy", output_path),
            )
        )
        for path in list_files(exam_directory / "feeds")
        if path.stem in (args.kinds or [path.stem])
    }
    if args.prepare:
        return
    truth = read_truth(exam_directory / "truth.jsonl")
    truths = {name: [segment for segment in truth if segment.source == name] for name in channels}
    with start_system() as system:
        system("add", exam_directory / "references")
        row, latencies = measure_channels(system, channels, truths, args.minutes * 60)
    print_table(
        [
            {"Kind": name, **summarise_latencies(channel_latencies)}
            for name, channel_latencies in latencies.items()
        ]
    )
    print_table([row])


def main():
    parser = create_argument_parser(__doc__)
    parser.add_argument("what", choices=["channels", "kinds"])
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--channels", type=int, default=24, help="two or more")
    parser.add_argument("--feed", choices=["h264", "mpeg2", "hevc", "sd"], default="h264")
    parser.add_argument("--seed", type=int, default=3, help="of the exam, for `kinds`")
    parser.add_argument("--kinds", nargs="+", choices=exam.FEEDS)
    args = parser.parse_args()
    if args.channels < 2:
        parser.error("--channels must be 2 or more")
    (benchmark_channels if args.what == "channels" else benchmark_kinds)(args)


if __name__ == "__main__":
    main()
