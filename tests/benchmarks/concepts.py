"""Measures concept detection: training time, average precision, noisy labels, false tags and CPU.

    python -m tests.benchmarks.concepts --pictures DIR [--pretrained microsoft/resnet-18]

DIR holds train/ and test/, each with a directory of images for each concept. The footage supplies
images that show no concept, and the feeds that the cost of tagging is measured on.
"""

import json
import subprocess
import tempfile
import time
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from tests.benchmarks import common
from vcdstream.concepts import training
from vcdstream.concepts.descriptors import compute_descriptors
from vcdstream.concepts.evaluation import evaluate_predictions
from vcdstream.concepts.examples import (
    decode_jpeg,
    list_example_files,
    read_examples,
    read_training_set,
)
from vcdstream.concepts.image_reader import read_clip_frames
from vcdstream.concepts.model import ConceptModel, select_prefixed_arrays
from vcdstream.concepts.tagger import DEFAULT_SCORE_THRESHOLD, ConceptTagger
from vcdstream.util.errors import MediaError

PARTS = "command", "families", "cost", "noisy", "strangers"
MISLABELLED_FRACTION = 0.3
SECONDS_PER_VIDEO = 10


class TrainingRun:
    """A completed training run, whose descriptors are reused with other labels and fusions."""

    def __init__(self, image_directory, network=""):
        self.work, self.network = {}, network
        examples = read_training_set(
            image_directory / "train", common.print_diagnostic, lambda *_: None
        )
        self.stages = training.prepare_training(self.work, examples, network=network)
        self.model = run_stages(self.work, self.stages)
        test_examples = [
            example
            for concept, paths in list_example_files(
                image_directory / "test", common.print_diagnostic
            ).items()
            for path in paths
            for example in read_examples(concept, path, common.print_diagnostic)
        ]
        self.truth = [example.concept for example in test_examples]
        self.test_descriptors = self.describe_images(
            decode_jpeg(example.jpeg) for example in test_examples
        )

    def describe_images(self, images):
        vocabulary = select_prefixed_arrays(self.model.arrays, "vocabulary")
        return [compute_descriptors(image, vocabulary, self.network) for image in images]

    def evaluate_model(self, model):
        judgements = [
            model.predict_descriptors(descriptors) for descriptors in self.test_descriptors
        ]
        return evaluate_predictions(model.concepts, self.truth, judgements)

    def train_single_family(self, family):
        work = dict(self.work)
        for concept in range(len(self.model.concepts)):
            work[f"fusion/{concept}"] = training.fuse_concept(work, concept, [family])
        return run_stages(work, self.stages[-1:])

    def train_with_labels(self, labels, is_noisy):
        plan = self.work["plan"] | {"labels": labels, "noisy": np.array(is_noisy)}
        return run_stages(self.work | {"plan": plan}, self.stages[2:])


def run_stages(work, stages):
    for stage in stages:
        with common.measure_time() as elapsed:
            for step in range(stage.step_count):
                training.run_step(work, stage.name, step)
        common.print_diagnostic(f"{stage.name}: {elapsed.cpu:.1f} CPU s")
    return ConceptModel(work["model/0"])


def read_sampled_frames(footage):
    """Yield the sampled frames of the first `SECONDS_PER_VIDEO` of each video."""
    for path in common.list_files(footage.video):
        try:
            yield list(
                takewhile(lambda frame: frame[0] < SECONDS_PER_VIDEO, read_clip_frames(path))
            )
        except MediaError:
            continue


def measure_command_cpu(*args):
    """Run a command and return its CPU seconds, polled because its children are not reaped."""
    seconds = {}
    with psutil.Popen(
        [*common.VCDSTREAM_COMMAND, *map(str, args)], stdout=subprocess.DEVNULL
    ) as parent:
        while parent.poll() is None:
            with suppress(psutil.NoSuchProcess):
                for process in parent, *parent.children(recursive=True):
                    seconds[process.pid] = sum(process.cpu_times()[:2])
            time.sleep(0.5)
    if parent.returncode:
        raise SystemExit(f"vcdstream {args[0]} failed")
    return sum(seconds.values())


def measure_command(image_directory):
    with tempfile.TemporaryDirectory() as data_directory:
        with common.measure_time() as elapsed:
            cpu = measure_command_cpu(
                "concepts", "train", image_directory / "train", "--data-dir", data_directory
            )
        test = image_directory / "test"
        result = json.loads(
            common.run_vcdstream(
                "concepts", "evaluate", test, "--json", "--data-dir", data_directory
            )
        )
    measures = {name: result[name] for name in ("map", "precision", "recall")}
    return [
        {"cores": common.get_core_count(), "training s": elapsed.wall, "CPU s": cpu, **measures}
    ]


def measure_families(training_run, names):
    results = {
        name: training_run.evaluate_model(training_run.train_single_family(name)) for name in names
    }
    results[f"fused {training_run.network}".strip()] = training_run.evaluate_model(
        training_run.model
    )
    return [
        {"descriptors": name, **{key: result[key] for key in ("map", "precision", "recall")}}
        for name, result in results.items()
    ]


def measure_tagging_cpu(training_run, videos):
    """Measure the share of a core, on the footage and on a feed with a cut at every sample."""
    model = training_run.model
    model.predict_image(videos[0][0][1])
    cuts = [(index / 2, videos[index % len(videos)][0][1]) for index in range(120)]
    row = {"network": training_run.network or "none"}
    row["model MB"] = sum(array.nbytes for array in model.arrays.values()) / 1e6
    for name, feeds in ("footage", videos), ("constant cuts", [cuts]):
        with common.measure_time() as elapsed:
            for feed in feeds:
                tagger = ConceptTagger.from_model(model)
                for timestamp, image in feed:
                    tagger.push_frame(timestamp, image)
        row[f"% of a core, {name}"] = 100 * elapsed.cpu / sum(feed[-1][0] for feed in feeds)
    return row


def measure_noisy_labels(training_run):
    """Measure the effect of giving `MISLABELLED_FRACTION` of each concept's images other labels."""
    rng = np.random.default_rng(0)
    true_labels = training_run.work["plan"]["labels"]
    labels, count = true_labels.copy(), true_labels.max() + 1
    for label in range(count):
        members = rng.permutation(np.flatnonzero(true_labels == label))
        mislabelled = members[: round(MISLABELLED_FRACTION * len(members))]
        labels[mislabelled] = (label + 1 + np.arange(len(mislabelled)) % (count - 1)) % count
    rows = []
    for name, training_labels, is_noisy in (
        ("wrong", labels, False),
        ("wrong", labels, True),
        ("right", true_labels, True),
    ):
        model = training_run.train_with_labels(training_labels, is_noisy)
        kept_mask, mislabelled_mask = model.arrays["kept"], training_labels != true_labels
        rows.append(
            {
                "folders": name,
                "--noisy": is_noisy,
                "map": training_run.evaluate_model(model)["map"],
                "wrong left out": float(1 - kept_mask[mislabelled_mask].mean())
                if mislabelled_mask.any()
                else None,
                "right left out": float(1 - kept_mask[~mislabelled_mask].mean()),
            }
        )
    return rows


def measure_false_tags(training_run, image_directory, videos):
    """Measure how often images of no trained concept are tagged."""
    frames = [image for video in videos for _, image in video[::6]]
    examples = read_training_set(
        image_directory / "train", common.print_diagnostic, lambda *_: None
    )
    rows = []
    for stride in 1, 2, 10:
        known = training_run.model.concepts[::stride]
        model = training_run.model
        if stride > 1:
            model = training.train_model(
                [example for example in examples if example.concept in known]
            )
        others = [
            decode_jpeg(example.jpeg)
            for concept, paths in list_example_files(
                image_directory / "test", common.print_diagnostic
            ).items()
            for path in paths[:15] * (concept not in known)
            for example in read_examples(concept, path, common.print_diagnostic)
        ]
        row = {"concepts": len(known)}
        for name, group in ("footage tagged", frames), ("untrained concepts tagged", others):
            tagged = [
                model.predict_image(image).scores.max() >= DEFAULT_SCORE_THRESHOLD
                for image in group
            ]
            row[name] = float(np.mean(tagged)) if tagged else None
        rows.append(row)
    return rows


def main():
    parser = common.create_argument_parser(__doc__)
    parser.add_argument("--pictures", type=Path, required=True, help="contains train/ and test/")
    parser.add_argument("--pretrained", metavar="NAME", help="also measure this image model")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    if args.prepare:
        return
    if "command" in args.parts:
        common.print_table(measure_command(args.pictures))
    if set(args.parts) == {"command"}:
        return
    threadpool_limits(1)
    videos = [video for video in read_sampled_frames(args.footage) if len(video) > 1]
    plain = TrainingRun(args.pictures)
    if "families" in args.parts:
        common.print_table(measure_families(plain, ["global", "local"]))
    if "cost" in args.parts:
        common.print_table([measure_tagging_cpu(plain, videos)])
    if "noisy" in args.parts:
        common.print_table(measure_noisy_labels(plain))
    if "strangers" in args.parts:
        common.print_table(measure_false_tags(plain, args.pictures, videos))
    if args.pretrained:
        pretrained = TrainingRun(args.pictures, args.pretrained)
        common.print_table(measure_families(pretrained, ["pretrained"]))
        common.print_table([measure_tagging_cpu(pretrained, videos)])


if __name__ == "__main__":
    main()
