"""Runs the exam with the given profiles and with vPDQ, and reports accuracy and cost.

With no profile (`--profiles` and nothing after it), only vPDQ is run.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

from tests.benchmarks import exam, peers
from tests.benchmarks.common import (
    create_argument_parser,
    list_files,
    measure_time,
    print_diagnostic,
    print_table,
    write_json_lines,
)
from tests.benchmarks.system import start_system, to_segments
from vcdstream.evaluation import TOTAL_ROW, judge, read_truth, render_det_plot, summary
from vcdstream.methods.profiles import parse_profile

TRECVID_FEEDS = [name for name in exam.FEEDS if name[1].isdigit()]
MAX_SPEED_ERROR = 0.03
COLUMNS = {
    "found": "Found",
    "false": "False",
    "lookalike": "Look-alike",
    "repeated": "Repeated",
    "ndcr_balanced": "NDCR, balanced",
    "ndcr_nofa": "NDCR, no false alarm",
    "optimal_ndcr_balanced": "Optimal, balanced",
    "optimal_ndcr_nofa": "Optimal, no false alarm",
    "f1": "F1",
    "edge": "Edge, s",
}


@dataclass
class ExamRun:
    name: str
    detections: list
    cpu_seconds_per_hour: float
    bytes_per_hour: float
    times: dict = field(default_factory=dict)


def compute_bytes_per_hour(reference_store, spec):
    """Return bytes per hour of reference: the profile's blobs, plus proxies if it verifies."""
    references, search_profile = reference_store.list_references(), parse_profile(spec)
    versions = [reference.version for reference in references]
    method_names = {name for reference in references for name in reference.methods}
    sizes = {
        name: sum(len(blob or b"") for blob in reference_store.get_blobs(versions, name))
        for name in method_names
    }
    proxy_bytes = sum(reference.size for reference in references) - sum(sizes.values())
    total = sum(sizes.get(name, 0) for name in search_profile.method_names) + proxy_bytes * getattr(
        search_profile, "verified", True
    )
    return total * 3600 / sum(reference.seconds for reference in references)


def run_profiles(exam_directory, files, hours, specs, time_each_feed):
    with start_system() as system:
        system("add", exam_directory / "references", "--profile", ",".join(specs))
        for spec in specs:
            # The first search builds the index, which a running daemon has. It is not timed.
            system.scan_files(
                min(list_files(exam_directory / "references"), key=get_file_size), "--profile", spec
            )
            records, times, cpu = [], {}, 0.0
            for batch in [[path] for path in files] if time_each_feed else [files]:
                with measure_time() as elapsed:
                    records += system.scan_files(*batch, "--profile", spec)
                times |= {str(batch[0]): elapsed.cpu} if time_each_feed else {}
                cpu += elapsed.cpu
            bytes_per_hour = compute_bytes_per_hour(system.store.shelf, spec)
            yield ExamRun(spec, to_segments(records), cpu / hours, bytes_per_hour, times)


def get_file_size(path):
    return path.stat().st_size


def run_vpdq(footage, seed, truth, is_uploads=False):
    exam_directory = exam.get_cached_exam(footage, seed, is_uploads)
    cache_key = f"uploads-{seed}" if is_uploads else seed

    def write_result(output_path):
        exam_hashes = footage.get_or_build(
            f"vpdq/hashes-{cache_key}.json",
            lambda output_path: peers.hash_exam(exam_directory, output_path),
        )
        exam_hashes = json.loads(exam_hashes.read_text())
        full_truth = read_truth(exam_directory / "truth.jsonl")
        speeds = peers.UPLOAD_SPEEDS if is_uploads else peers.SPEEDS
        detections, settings = peers.find_best_detections(exam_hashes, full_truth, speeds)
        records = [detection.to_dict() for detection in detections]
        cpu = exam_hashes["cpu"] / get_total_hours(full_truth)
        output_path.write_text(
            json.dumps({"settings": settings, "cpu": cpu, "detections": records})
        )

    result_path = footage.get_or_build(f"vpdq/result-{cache_key}.json", write_result)
    result = json.loads(result_path.read_text())
    print_diagnostic(f"vPDQ: {result['settings']}")
    sources = {segment.source for segment in truth}
    records = [
        {"event": "end", "id": "", **detection}
        for detection in result["detections"]
        if detection["source"] in sources
    ]
    return ExamRun(
        "vPDQ",
        to_segments(records),
        result["cpu"],
        peers.HASH_BYTES * peers.HASHES_PER_SECOND * 3600,
    )


def get_total_hours(truth):
    return sum(segment.span.seconds for segment in truth) / 3600


def compute_speed(segment):
    return segment.reference_span.seconds / segment.span.seconds


def measure_speed_accuracy(hits):
    """Return the share of `hits` whose intervals give the speed to within `MAX_SPEED_ERROR`."""
    ratios = [compute_speed(hit.detection) / compute_speed(hit.copy) for hit in hits]
    return sum(abs(ratio - 1) <= MAX_SPEED_ERROR for ratio in ratios) / max(len(ratios), 1)


def print_report(seed, truth, runs, output_directory):
    results = {
        exam_run.name: judge(truth, exam_run.detections, exam_run.times) for exam_run in runs
    }
    scores = {name: summary(result) for name, result in results.items()}
    overall = []
    for run in runs:
        rows = scores[run.name]
        trecvid = [rows[name]["optimal_ndcr_nofa"] for name in TRECVID_FEEDS if name in rows]
        overall.append(
            {"Profile": run.name}
            | {heading: rows[TOTAL_ROW][key] for key, heading in COLUMNS.items()}
            | {"Speed within 3%": measure_speed_accuracy(results[run.name].hits)}
            | {"Mean of T1 to T10": sum(trecvid) / len(trecvid) if trecvid else None}
            | {"CPU s an hour": run.cpu_seconds_per_hour, "MB an hour": run.bytes_per_hour / 1e6}
        )
        if output_directory:
            output_directory.mkdir(parents=True, exist_ok=True)
            stem = f"{run.name}-{seed}"
            records = [detection.to_dict() for detection in run.detections]
            write_json_lines(output_directory / f"{stem}.jsonl", records)
            (output_directory / f"{stem}.svg").write_text(render_det_plot(results[run.name]))
    first_summary = next(iter(scores.values()))
    print(f"Seed {seed}, {first_summary[TOTAL_ROW]['copies']} copies:\n")
    print_table(overall)
    titles = {"found": "Found", "optimal_ndcr_nofa": "Optimal no-false-alarm NDCR", "f1": "F1"}
    if any(run.times for run in runs):
        titles["processing_seconds"] = "CPU seconds for a feed, start-up included"
    for key, title in titles.items():
        print(f"{title}:\n")
        print_table(
            [
                {"Feed": feed} | {name: rows[feed][key] for name, rows in scores.items()}
                for feed in first_summary
            ]
        )


def main():
    parser = create_argument_parser(__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[3])
    parser.add_argument("--profiles", nargs="*", default=["default"], help="such as chunks,sound")
    parser.add_argument("--peer", action="store_true", help="vPDQ too; its result is cached")
    parser.add_argument("--uploads", action="store_true", help="the exam of disguised uploads")
    parser.add_argument("--feeds", nargs="+", choices=[*exam.ALL_FEEDS, "trecvid"])
    parser.add_argument("--each", action="store_true", help="time each feed on its own")
    parser.add_argument("--out", type=Path, help="a directory for the detections and DET plots")
    args = parser.parse_args()
    exam_feeds = exam.UPLOAD_FEEDS if args.uploads else exam.FEEDS
    names = set(args.feeds or exam_feeds)
    names = names - {"trecvid"} | set(TRECVID_FEEDS if "trecvid" in names else [])
    if other_feeds := sorted(names - set(exam_feeds)):
        parser.error(f"feeds {other_feeds} belong to the other exam: see --uploads")
    for seed in args.seeds:
        exam_directory = exam.get_cached_exam(args.footage, seed, args.uploads)
        truth = [
            segment
            for segment in read_truth(exam_directory / "truth.jsonl")
            if segment.source in names
        ]
        files = [path for path in list_files(exam_directory / "feeds") if path.stem in names]
        peer_runs = [run_vpdq(args.footage, seed, truth, args.uploads)] if args.peer else []
        if args.prepare or not (args.profiles or peer_runs):
            continue
        profile_runs = args.profiles and run_profiles(
            exam_directory, files, get_total_hours(truth), args.profiles, args.each
        )
        print_report(seed, truth, [*profile_runs, *peer_runs], args.out)


if __name__ == "__main__":
    main()
