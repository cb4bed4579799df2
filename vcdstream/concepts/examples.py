"""Reads examples from a directory with one subdirectory of images or clips for each concept."""

import math
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from vcdstream.concepts.image_reader import is_blank, read_clip_frames, read_image
from vcdstream.util.arrays import Array
from vcdstream.util.errors import MediaError, VcdstreamError
from vcdstream.util.ignored_paths import is_ignored_name

FOLD_COUNT = 4
MIN_EXAMPLES_PER_CONCEPT = 2 * FOLD_COUNT
MAX_CONCEPTS = 100
MAX_EXAMPLES_PER_CONCEPT, MAX_TOTAL_EXAMPLES = 500, 4000
"""Limits on the training set. Memory use and the cost of tagging grow with it."""
_JPEG_OPTIONS = (
    *(cv2.IMWRITE_JPEG_QUALITY, 95),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)
_MIN_CLIP_SAMPLE_INTERVAL_SECONDS = 0.9
"""Slightly under 1 s, because sampled frames have irregular times."""

T = TypeVar("T")
WarningCallback = Callable[[str], None]
ProgressCallback = Callable[[str, int, int], None]
"""Takes a stage's name, its completed step count, and its total step count."""


@dataclass(frozen=True)
class ConceptExample:
    concept: str
    origin: str
    """The file's path, and the time if the file is a clip."""
    jpeg: Array
    """Compressed, because thousands are held in memory and sent to workers."""


def decode_jpeg(jpeg: Array) -> Array:
    rgb = cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB)
    if rgb is None:
        raise MediaError("an example is damaged")
    return rgb


def list_example_files(directory: Path, warn: WarningCallback) -> dict[str, list[Path]]:
    """Return the files of each concept, searching its subdirectory recursively."""
    if not directory.is_dir():
        raise VcdstreamError(f"{directory} is not a directory")
    files: dict[str, list[Path]] = {}
    unlabelled_count = 0
    for entry in sorted(directory.iterdir()):
        if is_ignored_name(entry.name):
            continue
        if not entry.is_dir():
            unlabelled_count += 1
            continue
        name = unicodedata.normalize("NFC", entry.name.encode(errors="replace").decode()).strip()
        files.setdefault(name, []).extend(
            path
            for path in sorted(entry.rglob("*"))
            if not path.is_dir() and not any(map(is_ignored_name, path.relative_to(entry).parts))
        )
    if not files:
        raise VcdstreamError(f"{directory} has no subdirectories: expected one for each concept")
    if unlabelled_count:
        warn(f"Skipped {unlabelled_count} file(s) directly in {directory}: expected a subdirectory")
    return files


def read_examples(concept: str, path: Path, warn: WarningCallback) -> list[ConceptExample]:
    """Return an image, or one frame per second of a clip. Report an unreadable file to `warn`."""
    if (rgb := read_image(path)) is not None:
        return [_create_example(concept, str(path), rgb)]
    concept_examples, next_sample_time = [], -math.inf
    try:
        for time, rgb in read_clip_frames(path):
            if time >= next_sample_time and not is_blank(rgb):
                concept_examples.append(_create_example(concept, f"{path} at {time:.1f} s", rgb))
                next_sample_time = time + _MIN_CLIP_SAMPLE_INTERVAL_SECONDS
    except MediaError as error:
        warn(f"Skipped {'the rest of ' if concept_examples else ''}{error}")
    else:
        if not concept_examples:
            warn(f"Skipped {path}: all of its frames are blank")
    return concept_examples


def read_training_set(
    directory: Path, warn: WarningCallback, report_progress: ProgressCallback
) -> list[ConceptExample]:
    """Return the training examples, grouped by concept. A clip's frames stay in sequence."""
    files = list_example_files(directory, warn)
    if len(files) == 1:
        raise VcdstreamError(
            f"{directory} has only the concept {next(iter(files))}: add a second subdirectory, "
            "such as _other for images of no concept"
        )
    if len(files) > MAX_CONCEPTS:
        raise VcdstreamError(
            f"{directory} has {len(files)} concepts: the maximum is {MAX_CONCEPTS}"
        )
    max_per_concept = min(MAX_EXAMPLES_PER_CONCEPT, MAX_TOTAL_EXAMPLES // len(files))
    rng = np.random.default_rng(0)
    done_count, total_count = 0, sum(min(len(paths), max_per_concept) for paths in files.values())
    examples: list[ConceptExample] = []
    for concept, paths in files.items():
        concept_examples: list[ConceptExample] = []
        for index in rng.permutation(len(paths))[:max_per_concept]:
            concept_examples += read_examples(concept, paths[index], warn)
            report_progress("files", done_count := done_count + 1, total_count)
        if len(concept_examples) < MIN_EXAMPLES_PER_CONCEPT:
            raise VcdstreamError(
                f"{concept} has {len(concept_examples)} example(s), and needs at least "
                f"{MIN_EXAMPLES_PER_CONCEPT} images or seconds of video"
            )
        if max(len(paths), len(concept_examples)) > max_per_concept:
            warn(f"{concept} exceeds the example limit: {max_per_concept} are used")
        examples += _subsample_evenly(concept_examples, max_per_concept)
    return examples


def assign_folds(labels: Array) -> Array:
    """Split each concept into contiguous folds, so that a clip rarely spans two of them."""
    folds = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        count = np.count_nonzero(labels == label)
        folds[labels == label] = np.arange(count) * FOLD_COUNT // count
    return folds


def _create_example(concept: str, origin: str, rgb: Array) -> ConceptExample:
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), _JPEG_OPTIONS)
    return ConceptExample(concept, origin, jpeg)


def _subsample_evenly(items: Sequence[T], max_count: int) -> list[T]:
    count = min(max_count, len(items))
    return [items[index * len(items) // count] for index in range(count)]
