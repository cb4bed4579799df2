"""The exam of adverts: does the log say exactly what aired, on HD and SD television and on radio?

A record is billed when it is `full`, and has neither `alternatives` nor `differences`.

Right       the log says just what aired:
              full      one record, of the right version, and it is billed
              partial   one record, of the right advert, and it is `partial`
              altered   one record, of the listed advert, with `differences`
              nothing   no record but fragments
Overbilled  billed records of an advert that did not air whole and unchanged at that time
Unbilled    adverts that aired whole and unchanged, with no billed record
Unchecked   right records whose `differences` is null
Edge        the worst error of a right record's start or end; live, it includes the clock's error
"""

import json
import time
from collections import defaultdict
from datetime import datetime
from pathlib import Path

from tests.benchmarks.advert_exam import build_exam
from tests.benchmarks.common import (
    create_argument_parser,
    list_files,
    parse_json_lines,
    print_diagnostic,
    print_table,
    run_ffmpeg,
    write_json_lines,
)
from tests.benchmarks.sender import RealTimeChannel, serve_channels
from tests.benchmarks.system import start_system
from vcdstream.model.records import Span

MAX_END_DELAY_SECONDS = 12.0
"""How long the daemon runs after the feeds, so that their last airings end by themselves."""


def is_billed(record):
    return record["extent"] == "full" and not (
        record.get("alternatives") or record.get("differences")
    )


def is_right(advert, records):
    """`records` are those at the advert's time that are not fragments."""
    if advert["expect"] == "nothing":
        return not records
    if len(records) != 1 or records[0]["reference"] != advert["reference"]:
        return False
    [record] = records
    if advert["expect"] == "altered":
        return bool(record.get("differences"))
    return is_billed(record) if advert["expect"] == "full" else record["extent"] == "partial"


def score_advert(advert, records):
    billed_ids = [record["reference"] for record in records if is_billed(record)]
    is_rightly_billed = advert["expect"] == "full" and advert["reference"] in billed_ids
    is_correct = is_right(advert, records)
    right_records = records if is_correct else []
    edge_errors = [
        abs(record[key] - advert[key])
        for record in right_records
        for key in ("source_start", "source_end")
    ]
    return {
        "Adverts": 1,
        "Right": int(is_correct),
        "Overbilled": len(billed_ids) - is_rightly_billed,
        "Unbilled": int(advert["expect"] == "full" and not is_rightly_billed),
        "Unchecked": sum(record.get("differences") is None for record in right_records),
        "Edge": round(max(edge_errors, default=0.0), 2),
    }


def is_during(record, advert):
    span, slot = (Span(line["source_start"], line["source_end"]) for line in (record, advert))
    return (
        Path(record["source"]).stem == advert["source"]
        and span.get_overlap(slot) > span.seconds / 2
    )


def score_exam(truth, records):
    """Return the table, with a row for each source and kind and one for all, and the errors."""
    unassigned = [record for record in records if record["extent"] != "fragment"]
    scores, errors = defaultdict(list), []
    for advert in truth:
        assigned = [record for record in unassigned if is_during(record, advert)]
        unassigned = [record for record in unassigned if record not in assigned]
        score = score_advert(advert, assigned)
        scores[f"{advert['source']}: {advert['kind']}"].append(score)
        if not score["Right"]:
            errors.append({"advert": advert, "records": assigned})
    for record in unassigned:
        scores["between adverts"].append(score_advert({"expect": "nothing"}, [record]))
        errors.append({"advert": None, "records": [record]})
    groups = dict(sorted(scores.items())) | {"all": [s for group in scores.values() for s in group]}
    rows = [
        {"Kind": kind}
        | {key: (max if key == "Edge" else sum)(score[key] for score in group) for key in group[0]}
        for kind, group in groups.items()
    ]
    return rows, errors


def monitor_feeds(system, feeds):
    """Send `feeds` to the daemon in real time, and return its records in the feeds' time."""
    channels = {}
    for feed in feeds:
        path = feed
        if feed.suffix != ".ts":
            path = system.work_directory / f"{feed.stem}.ts"
            run_ffmpeg("-i", feed, "-c", "copy", path)
        channels[feed.stem] = RealTimeChannel(path)
    with serve_channels(channels) as sources, system.start_daemon(*sources) as daemon:
        daemon.wait_until(lambda: all(channel.started_at for channel in channels.values()))
        end_time = max(channel.started_at + channel.seconds for channel in channels.values())
        print_diagnostic(f"the feeds play for {end_time - time.time():.0f} s")
        time.sleep(max(end_time + MAX_END_DELAY_SECONDS - time.time(), 0))
        skipped_seconds = daemon.get_metric("skipped_seconds_total")
    if skipped_seconds or any(channel.connection_count > 1 for channel in channels.values()):
        print_diagnostic(
            f"the daemon reconnected or fell behind, and skipped {skipped_seconds:.0f} s"
        )
    records = []
    for record in {event["id"]: event for event in daemon.get_events("end")}.values():
        channel = channels[record["source"]]
        start, end = (
            datetime.fromisoformat(record[key]).timestamp() - channel.started_at
            for key in ("started_at", "ended_at")
        )
        if (start + end) / 2 < channel.seconds:  # A channel loops.
            records.append(record | {"source_start": start, "source_end": end})
    return records


def main():
    parser = create_argument_parser(__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--each", type=int, default=5, help="adverts of each kind")
    parser.add_argument("--exam", type=Path, help="use the exam in this directory, and build none")
    parser.add_argument("--live", action="store_true", help="send the feeds to `run` in real time")
    parser.add_argument("--data-dir", type=Path, help="keep the library here for another run")
    parser.add_argument("--out", type=Path, help="write the records to this file")
    parser.add_argument("--errors", action="store_true", help="list each advert that is not right")
    args = parser.parse_args()
    footage = args.footage
    exam_directory = args.exam or footage.get_or_build(
        f"adverts-{args.seed}-{args.each}",
        lambda directory: build_exam(footage.video, footage.audio, directory, args.seed, args.each),
    )
    if args.prepare:
        return
    feeds = list_files(exam_directory / "feeds")
    with start_system(args.data_dir) as system:
        system("add", exam_directory / "references")
        records = monitor_feeds(system, feeds) if args.live else system.scan_files(*feeds)
    if args.out:
        write_json_lines(args.out, records)
    rows, errors = score_exam(
        parse_json_lines((exam_directory / "truth.jsonl").read_text()), records
    )
    for error in errors if args.errors else ():
        print_diagnostic(json.dumps(error))
    print_table(rows)


if __name__ == "__main__":
    main()
