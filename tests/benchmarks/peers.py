"""The open-source baselines: Meta's vPDQ, FFmpeg's `signature` filter, and decoding alone.

vPDQ only hashes frames, so a search and a vote are added here. The settings favour it: three hashes
per second, an exact search, votes at several speeds, and the distance and threshold that maximise
recall without a false alarm on the same exam that it is scored on.
"""

import json
from collections import defaultdict
from itertools import pairwise, product

import av
import numpy as np

from tests.benchmarks.common import list_files, measure_time, run_ffmpeg
from vcdstream.evaluation import EvaluationSegment, judge
from vcdstream.model.records import Span

HASHES_PER_SECOND = 3
HASH_BYTES = 32 + 4
"""The size of a hash and its timestamp."""
MAX_DISTANCES = (31, 62, 78, 86, 94, 102, 110)
"""The Hamming distance limits to try, out of 256 bits. vPDQ's authors recommend 31."""
MIN_QUALITIES = (0, 50)
SPEEDS = (1.0, 0.8, 0.9, 1.1, 1.25)
UPLOAD_SPEEDS = (*SPEEDS, 0.5, 0.6, 0.75, 1.4, 1.5, 1.75, 2.0)
NEIGHBOUR_COUNT = 10
MAX_GAP_SECONDS = 2.0


def compute_vpdq_hashes(path, rate=1):
    try:
        import vpdq
    except ImportError:
        raise SystemExit("vPDQ is missing: `pip install vpdq`, which needs libav*-dev") from None
    features = vpdq.computeHash(str(path), seconds_per_hash=1 / rate, thread_count=1)
    return [(feature.timestamp, feature.quality, feature.hex) for feature in features]


def compute_ffmpeg_signature(path):
    run_ffmpeg("-threads", 1, "-i", path, "-an", "-filter_threads", 1, "-vf", "signature",
               "-f", "null", "-")  # fmt: skip


def decode_all_frames(path):
    """Decode the video stream, or the audio stream if there is no video."""
    with av.open(str(path)) as file:
        stream = (file.streams.video or file.streams.audio)[0]
        stream.codec_context.thread_count = 1
        for _ in file.decode(stream):
            pass


def hash_exam(exam_directory, output_path):
    references = {
        path.stem: compute_vpdq_hashes(path, HASHES_PER_SECOND)
        for path in list_files(exam_directory / "references")
    }
    with measure_time() as elapsed:
        feeds = {
            path.stem: compute_vpdq_hashes(path, HASHES_PER_SECOND)
            for path in list_files(exam_directory / "feeds")
        }
    output_path.write_text(
        json.dumps({"references": references, "feeds": feeds, "cpu": elapsed.cpu})
    )


def split_features(features, min_quality):
    """Return the timestamps, and the hashes as rows of four 64-bit words."""
    kept = [feature for feature in features if feature[1] >= min_quality]
    words = np.frombuffer(bytes.fromhex("".join(feature[2] for feature in kept)), np.uint64)
    return [feature[0] for feature in kept], words.reshape(-1, 4)


def search_hashes(references, features, min_quality):
    """Yield (time, reference, reference time, distance) for each feed hash's nearest hashes."""
    hashes_by_reference = {
        name: split_features(reference_features, min_quality)
        for name, reference_features in references.items()
    }
    row_locations = [
        (name, time) for name, (times, _) in hashes_by_reference.items() for time in times
    ]
    library = np.concatenate([words for _, words in hashes_by_reference.values()])
    for time, words in zip(*split_features(features, min_quality), strict=True):
        distances = np.bitwise_count(library ^ words).sum(axis=1)
        for row in np.argsort(distances, kind="stable")[:NEIGHBOUR_COUNT]:
            yield time, *row_locations[row], int(distances[row])


def get_covered_span(times):
    return Span(min(times) - 0.5 / HASHES_PER_SECOND, max(times) + 0.5 / HASHES_PER_SECOND)


def vote_on_matches(source, matches, max_distance, speeds=SPEEDS):
    """Return the best runs of matches that agree on a reference, a speed and an offset."""
    bins = defaultdict(dict)
    for (time, reference, position, distance), speed in product(matches, speeds):
        if distance <= max_distance:
            offset = int((position - speed * time) * 2 // 1)
            for votes_by_time in (
                bins[reference, speed, offset],
                bins[reference, speed, offset + 1],
            ):
                votes_by_time[time] = max(
                    votes_by_time.get(time, (0, 0)), (1 - distance / (max_distance + 1), position)
                )
    runs = []
    for (reference, _, _), votes_by_time in bins.items():
        times = list(votes_by_time)
        breaks = [n for n in range(1, len(times)) if times[n] - times[n - 1] > MAX_GAP_SECONDS]
        for first, stop in pairwise([0, *breaks, len(times)]):
            votes, positions = zip(
                *(votes_by_time[time] for time in times[first:stop]), strict=True
            )
            query_span = get_covered_span(times[first:stop])
            reference_span = get_covered_span(positions)
            runs.append(
                EvaluationSegment(source, query_span, reference, reference_span, sum(votes))
            )
    kept = []
    for run in sorted(runs, key=lambda run: -run.score):
        if all(run.span.get_overlap(other.span) < run.span.seconds / 3 for other in kept):
            kept.append(run)
    return kept


def find_best_detections(exam_hashes, truth, speeds=SPEEDS):
    """Return (detections, settings) for the highest recall with no false alarm."""
    outcomes = []
    for min_quality in MIN_QUALITIES:
        matches = {
            feed: list(search_hashes(exam_hashes["references"], features, min_quality))
            for feed, features in exam_hashes["feeds"].items()
        }
        for max_distance in MAX_DISTANCES:
            runs = [
                run
                for feed in matches
                for run in vote_on_matches(feed, matches[feed], max_distance, speeds)
            ]
            max_false_score = max((alarm.score for alarm in judge(truth, runs).false), default=0)
            kept = [run for run in runs if run.score > max_false_score]
            settings = (
                f"distance {max_distance}, quality {min_quality}, votes above {max_false_score:.1f}"
            )
            outcomes.append((len(judge(truth, kept).hits), kept, settings))
    return max(outcomes, key=lambda outcome: outcome[0])[1:]
