"""Compares a large library with a one-hour library: accuracy, CPU, size and worker start-up.

library   the references of exam 1 among distractors, in the real Redis and daemon.
          425 hours take about 20 GB of memory, and as much in the cache directory.
search    one search among 4 million chunks, in this process.
"""

import shutil
import time

import numpy as np
import psutil
from rq import Worker

from tests.benchmarks import distractors, exam, feeds
from tests.benchmarks.common import (
    create_argument_parser,
    list_files,
    measure_time,
    print_diagnostic,
    print_table,
)
from tests.benchmarks.speed import measure_system
from tests.benchmarks.system import score_records, start_system
from vcdstream.library import Library
from vcdstream.media.container import open_media
from vcdstream.media.demuxer import read_packets
from vcdstream.methods import messages
from vcdstream.methods.profiles import get_method
from vcdstream.methods.segments import LAYOUT_VERSION, IndexSegment, SegmentCache
from vcdstream.pipeline import Pipeline, run_pipeline


def get_distractor_store(footage, hours):
    """Return a data directory with `hours` of distractors."""

    def build_store(data_directory):
        pool = distractors.get_cached_pool(footage)
        with start_system(data_directory) as system:
            for index in range(round(hours * 3600 / distractors.DISTRACTOR_SECONDS)):
                system.store.shelf.put_reference(*pool.generate_distractor(index), None)

    return footage.get_or_build(f"library-{hours:g}h-{distractors.get_engine_key()}", build_store)


def measure_startup(system):
    """Time `run` until ready, without and with its cache, and the replacement of a worker."""
    shutil.rmtree(system.cache_directory, ignore_errors=True)
    (watch_directory := system.work_directory / "inbox").mkdir(exist_ok=True)
    row = {}
    for heading in ("Ready cold, s", "Ready from the cache, s"):
        start_time = time.monotonic()
        with system.start_daemon("--watch", watch_directory, "--workers", 1) as daemon:
            row[heading] = time.monotonic() - start_time
            if len(row) == 2:
                row["Worker replaced, s"] = measure_worker_replacement(system, daemon)
    return row


def measure_worker_replacement(system, daemon):
    def get_worker_pids():
        return {worker.pid for worker in Worker.all(system.store.volatile)}

    time.sleep(12)  # Otherwise the supervisor treats the exit as a crash loop and backs off.
    old_pids, start_time = get_worker_pids(), time.monotonic()
    for process in daemon.process.children(recursive=True):
        if process.pid in old_pids:
            process.kill()
    daemon.wait_until(lambda: get_worker_pids() - old_pids, interval_seconds=0.01)
    return time.monotonic() - start_time


def measure_library(args, hours):
    footage = args.footage
    exam_directory = exam.get_cached_exam(footage, feeds.SEED)
    feed = feeds.get_cached_feed(footage, "h264")
    data_directory = get_distractor_store(footage, hours)
    if args.prepare:
        return {}
    with start_system(data_directory) as system:
        reference_store = system.store.shelf
        for reference in reference_store.list_references():
            if reference.path:  # Real references are fingerprinted again by the current code.
                reference_store.remove_reference(reference.id)
        system("add", *feeds.get_reference_directories(footage))
        totals = reference_store.get_totals()
        hours = totals.seconds / 3600
        row = {"Hours": hours, "References": totals.references} | measure_startup(system)
        index_bytes = sum(path.stat().st_size for path in system.cache_directory.rglob("*.npy"))
        row["Redis, MB an hour"] = system.store.get_memory_usage().used / 1e6 / hours
        row["Mapped index, MB an hour"] = index_bytes / 1e6 / hours if index_bytes else None
        [speed] = measure_system(system, [feed])
        row["1080p s a CPU s"] = speed["vcdstream"]
        files = [path for path in list_files(exam_directory / "feeds") if path.stem in args.feeds]
        with measure_time() as elapsed:
            result = score_records(
                exam_directory / "truth.jsonl", system.scan_files(*files), args.feeds
            )
        row |= {heading: result[heading.lower()] for heading in ("Copies", "Found", "False", "F1")}
        print_diagnostic(str(row))
        return row | {"Exam, CPU s": elapsed.cpu}


def collect_chunk_queries(path):
    """Return the chunk descriptors that a pipeline searches for while it scans `path`."""
    library, queries = Library(), []
    library.add(path, cut=(0, 10))

    def record_and_search(request):
        queries.append(messages.decode_search_request(request).get("chunks"))
        return library.searcher.handle_request(request)

    with open_media(path) as media_input:
        for _ in run_pipeline(
            read_packets(media_input), Pipeline("feed", library.reference_store), record_and_search
        ):
            pass
    return np.concatenate([rows for rows in queries if rows is not None])


def measure_search(args):
    footage, chunks = args.footage, get_method("chunks")

    def build_index(cache_directory):
        pool, references, total = distractors.get_cached_pool(footage), [], 0
        while total < args.chunks:
            references.append(pool.generate_chunks(np.random.default_rng(len(references))))
            total += len(references[-1])
        with (cache := SegmentCache(cache_directory, "chunks")).hold_lock():
            cache.save_segment(IndexSegment([""] * len(references), chunks.build_index(references)))

    name = f"chunks-{args.chunks}-{distractors.get_engine_key()}-{LAYOUT_VERSION}"
    segment = SegmentCache(footage.get_or_build(name, build_index), "chunks").load_segment()
    if args.prepare:
        return
    index = {name: np.array(mapped) for name, mapped in segment.index.items()}
    queries = collect_chunk_queries(
        exam.get_cached_exam(footage, feeds.SEED) / "feeds" / "plain.mp4"
    )
    active_mask, milliseconds = np.ones(len(segment.versions), bool), []
    for query_index in range(len(queries)):
        start_time = time.perf_counter()
        chunks.search_index(index, queries[query_index : query_index + 1], active_mask)
        milliseconds.append(1000 * (time.perf_counter() - start_time))
    median, percentile_95 = np.percentile(milliseconds, (50, 95)).tolist()
    print_table(
        [
            {
                "Chunks": args.chunks,
                "Searches": len(milliseconds),
                "Median, ms": median,
                "95th, ms": percentile_95,
            }
        ]
    )


def main():
    parser = create_argument_parser(__doc__)
    parser.add_argument("what", choices=["library", "search"])
    parser.add_argument(
        "--hours", nargs="+", type=float, default=[0.75, 425], help="of distractors"
    )
    parser.add_argument("--feeds", nargs="+", choices=exam.FEEDS, default=list(exam.FEEDS))
    parser.add_argument("--chunks", type=int, default=4_000_000)
    args = parser.parse_args()
    if args.what == "search":
        measure_search(args)
    elif max(args.hours) * 40e6 > psutil.virtual_memory().total:
        parser.error("--hours needs more memory than this machine has, at 40 MB per hour")
    elif all(rows := [measure_library(args, hours) for hours in args.hours]):
        print_table(rows)


if __name__ == "__main__":
    main()
