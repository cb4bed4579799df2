"""Tests the two papers' claims on the exam's TRECVID feeds and `sound`, without verification.

Each file is decoded once for all the methods, and their neighbours are then voted on as in the
profiles `pvcd` and `ibm`. Scores are normalised with statistics from the exam of another seed.
"""

import copy
import math
import time
from collections import Counter, defaultdict
from statistics import mean, median

import numpy as np

from tests.benchmarks import exam
from tests.benchmarks.accuracy import TRECVID_FEEDS, get_total_hours
from tests.benchmarks.common import create_argument_parser, list_files, print_table
from tests.benchmarks.fit import decode_samples, extract_descriptors
from vcdstream.evaluation import TOTAL_ROW, EvaluationSegment, judge, read_truth, summary
from vcdstream.matching.baseline_matcher import BaselineMatcher
from vcdstream.matching.voting import OffsetVoter
from vcdstream.methods.profiles import get_method, parse_profile
from vcdstream.model.references import InMemoryReferenceStore, Reference

IBM_METHODS = parse_profile("ibm").method_names
METHODS = ("pvcd-grey", "pvcd-colour", *IBM_METHODS)
FEEDS = [*TRECVID_FEEDS, "sound"]


class ExamDescriptors:
    """The descriptors of one exam's references and feeds."""

    def __init__(self, exam_directory, names=METHODS):
        self.truth = [
            segment
            for segment in read_truth(exam_directory / "truth.jsonl")
            if segment.source in FEEDS
        ]
        self.references = []
        self.reference_descriptors = defaultdict(list)
        self.query_descriptors = defaultdict(dict)
        self.cpu = Counter()
        for path in list_files(exam_directory / "references"):
            samples = decode_samples(path, math.inf)
            seconds, reference_id = samples["video"][-1].time + 0.2, path.stem
            self.references.append(
                Reference(reference_id, reference_id, str(path), "", seconds, ("video",), names)
            )
            for method in map(get_method, names):
                self.reference_descriptors[method.name].append(
                    extract_descriptors(method.create_reference_extractor(), samples[method.medium])
                )
        for path in list_files(exam_directory / "feeds"):
            if path.stem in FEEDS:
                samples = self.call_timed("decoding", decode_samples, path, math.inf)
                for method in map(get_method, names):
                    rows = self.call_timed(
                        method.name,
                        extract_descriptors,
                        method.create_query_extractor(),
                        samples[method.medium],
                    )
                    self.query_descriptors[method.name][path.stem] = rows

    def call_timed(self, name, function, *args):
        start_time, result = time.process_time(), function(*args)
        self.cpu[name] += time.process_time() - start_time
        return result

    def search_neighbours(self, name, fraction=None):
        """Return each feed's neighbours. A search evaluates `fraction` of the distances."""
        searcher = copy.copy(get_method(name))
        index = searcher.build_index(self.reference_descriptors[name])
        active_mask = np.ones(len(self.references), bool)
        if fraction:
            searcher.get_search_budget = lambda size: (size, math.ceil(fraction * size))
        return {
            feed: [
                (self.references[neighbour.reference_index].version, neighbour)
                for neighbour in self.call_timed(
                    fraction or name, searcher.search_index, index, rows, active_mask
                )
            ]
            for feed, rows in self.query_descriptors[name].items()
        }

    def count_best_votes(self, neighbours):
        """Return the highest vote count in each truth segment, whether copy or filler."""
        best = Counter()
        for segment in self.truth:
            voter = OffsetVoter()
            for match in neighbours[segment.source]:
                if segment.span.start <= match[1].start < segment.span.end:
                    best[segment] = max(best[segment], voter.add_neighbours([match])[0].votes)
        return list(best.values())

    def detect_copies(self, neighbours_by_method, typical_votes):
        reference_store = InMemoryReferenceStore()
        for reference in self.references:
            reference_store.put_reference(reference, {}, None)
        for feed in FEEDS:
            steps = defaultdict(lambda: defaultdict(list))
            baseline = BaselineMatcher(feed, reference_store, typical_votes)
            for name, neighbours in neighbours_by_method.items():
                for match in neighbours[feed]:
                    steps[math.ceil(match[1].end)][name].append(match)
            for now in range(last := max(steps, default=0) + 1):
                baseline.add_neighbours(0, steps[now])
                events = baseline.collect_events(now, now == last - 1)
                yield from (
                    EvaluationSegment.from_airing(event) for event in events if event.event == "end"
                )

    def build_row(self, title, neighbours_by_method, typical_votes):
        rows = summary(
            judge(self.truth, list(self.detect_copies(neighbours_by_method, typical_votes)))
        )
        ndcr = {
            feed.split("-")[0].upper(): rows[feed]["optimal_ndcr_nofa"] for feed in TRECVID_FEEDS
        }
        return (
            {"Run": title}
            | {key.title(): rows[TOTAL_ROW][key] for key in ("found", "false", "f1")}
            | ndcr
            | {"Mean": mean(ndcr.values()), "T3 to T6": mean(ndcr[f"T{n}"] for n in range(3, 7))}
            | {f"{feed} found": rows[feed]["found"] for feed in [*TRECVID_FEEDS[:2], "sound"]}
        )


def compute_typical_votes(descriptors):
    best = {
        name: descriptors.count_best_votes(descriptors.search_neighbours(name))
        for name in descriptors.reference_descriptors
    }
    return {
        statistic.__name__: {name: statistic(votes) for name, votes in best.items()}
        for statistic in (median, mean)
    }


def print_report(descriptors, typical_votes):
    neighbours_by_method = {name: descriptors.search_neighbours(name) for name in METHODS}
    medians = typical_votes["median"]
    hours = get_total_hours(descriptors.truth)
    reference_hours = sum(reference.seconds for reference in descriptors.references) / 3600
    rows = [
        descriptors.build_row(name, {name: neighbours_by_method[name]}, medians)
        | {"CPU s an hour": descriptors.cpu[name] / hours}
        | {
            "MB an hour": sum(rows.nbytes for rows in descriptors.reference_descriptors[name])
            / reference_hours
            / 1e6
        }
        for name in METHODS
    ]
    rows += [
        descriptors.build_row(
            f"ibm, {statistic}", {n: neighbours_by_method[n] for n in IBM_METHODS}, votes
        )
        for statistic, votes in typical_votes.items()
    ]
    for fraction in 1, 0.01, 0.001:
        searched = {"pvcd-grey": descriptors.search_neighbours("pvcd-grey", fraction)}
        rows.append(descriptors.build_row(f"pvcd-grey, T = {fraction:.1%}", searched, medians))
    print_table([{"Equaliser": kind} | votes for kind, votes in typical_votes.items()])
    print("Optimal no-false-alarm NDCR, by transformation:\n")
    print_table(rows)
    chunks = sum(map(len, descriptors.reference_descriptors["pvcd-grey"]))
    decoding = descriptors.cpu["decoding"] / hours
    print(f"P-VCD's library has {chunks} chunks. Decoding took {decoding:.0f} CPU s an hour.")


def main():
    parser = create_argument_parser(__doc__)
    parser.add_argument("--seed", type=int, default=3)
    parser.add_argument("--equalise-on", type=int, default=1, metavar="SEED")
    args = parser.parse_args()
    exam_directories = [
        exam.get_cached_exam(args.footage, seed) for seed in (args.equalise_on, args.seed)
    ]
    if not args.prepare:
        print_report(
            ExamDescriptors(exam_directories[1]),
            compute_typical_votes(ExamDescriptors(exam_directories[0])),
        )


if __name__ == "__main__":
    main()
