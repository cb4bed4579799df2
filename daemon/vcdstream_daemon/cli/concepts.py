"""`vcdstream concepts`: train the concept detector, tag files, and evaluate it."""

import os
from collections import Counter
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from vcdstream.util.clock import format_position
from vcdstream.util.columns import format_columns
from vcdstream.util.errors import MediaError, VcdstreamError
from vcdstream_daemon.cli import common

if TYPE_CHECKING:
    from vcdstream.concepts.model import ConceptModel

# Set before NumPy loads: the matrices are small, so more threads would only busy-wait.
os.environ.setdefault("OMP_NUM_THREADS", "1")

app = typer.Typer(
    no_args_is_help=True, help="Train and run the concept detector.", rich_markup_mode=None
)
DirectoryArgument = Annotated[
    Path, Argument(metavar="DIR", help="A folder of pictures or clips for each concept.")
]
ThresholdOption = Annotated[
    float | None, Option(metavar="SCORE", help="The score that earns a tag.  [default: 0.5]")
]


_MAX_DEFAULT_WORKERS = 8


@app.command("train")
def train_model(
    directory: DirectoryArgument,
    noisy: Annotated[
        bool, Option("--noisy", help="Find wrongly filed pictures, and leave them out.")
    ] = False,
    pretrained: Annotated[
        str, Option(metavar="NAME", help="Add an image model, such as microsoft/resnet-18.")
    ] = "",
    workers: Annotated[
        int | None,
        Option(metavar="N", min=0, help="Workers to start for it.  [default: one a core, up to 8]"),
    ] = None,
    json: common.JsonOption = False,
) -> None:
    """Learn concepts from examples. The new model replaces the store's old one."""
    if not find_spec("sklearn"):
        raise VcdstreamError("training needs: pip install 'vcdstream[concepts]'")
    from vcdstream.concepts.examples import read_training_set
    from vcdstream.concepts.pretrained import fetch_network
    from vcdstream.store.concept_models import ConceptModelStore
    from vcdstream_daemon.app.worker_pool import run_temporary_workers
    from vcdstream_daemon.cli.progress_meter import open_progress_meter
    from vcdstream_daemon.concepts import jobs
    from vcdstream_daemon.runtime.process_pool import get_cpu_count

    settings = common.load_cli_settings()
    network = pretrained and fetch_network(pretrained)
    worker_count = min(get_cpu_count(), _MAX_DEFAULT_WORKERS) if workers is None else workers
    with (
        common.open_cli_store(settings, create=True) as store,
        open_progress_meter() as on_progress,
    ):
        examples = read_training_set(directory, common.print_diagnostic, on_progress)
        if not worker_count:
            common.print_diagnostic(
                "Waiting for the workers of `vcdstream run` or `vcdstream worker`"
            )
        with run_temporary_workers(settings, worker_count) if worker_count else nullcontext():
            arrays = jobs.train_on_workers(
                store, examples, on_progress, noisy=noisy, network=network
            )
        ConceptModelStore(store.redis).save_model(arrays)
    dropped = [example for example, kept in zip(examples, arrays["kept"], strict=True) if not kept]
    for example in dropped:
        common.print_diagnostic(f"Left out {example.origin}: it is unlike {example.concept}")
    example_counts = Counter(arrays["concepts"][arrays["labels"]].tolist())
    rows = [("CONCEPT", "EXAMPLES", "AP IN CROSS-VALIDATION")]
    for concept, ap in zip(arrays["concepts"].tolist(), arrays["precisions"].tolist(), strict=True):
        rows.append((concept, str(example_counts[concept]), f"{ap:.3f}"))
        if json:
            left_out = [example.origin for example in dropped if example.concept == concept]
            record = {"concept": concept, "examples": example_counts[concept], "ap": round(ap, 3)}
            common.print_json(record | {"left_out": left_out})
    if not json:
        common.print_result(format_columns(rows, right_aligned=(1, 2)))


@app.command("tag")
def tag_files(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Clips or pictures.")],
    concept_threshold: ThresholdOption = None,
    json: common.JsonOption = False,
) -> None:
    """Print the stretches of each file that show a concept. Nothing is recorded."""
    from vcdstream.concepts.tagger import tag_file

    model, threshold = _load_model(concept_threshold)
    failed = False
    for path in files:
        try:
            segment = None
            for segment in tag_file(path, model, threshold):
                values = {
                    name: round(getattr(segment, name), 3) for name in ("start", "end", "score")
                }
                interval = (
                    f"  {format_position(segment.start)}-{format_position(segment.end)}"
                    if segment.end
                    else ""
                )
                if json:
                    common.print_json({"source": str(path), "concept": segment.concept, **values})
                else:
                    common.print_result(f"{path}{interval}  {segment.concept}  {segment.score:.2f}")
            if segment is None:
                common.print_diagnostic(f"{path}: no concept")
        except MediaError as error:
            common.print_error(error)
            failed = True
    if failed:
        raise typer.Exit(1)


@app.command("evaluate")
def evaluate_model(
    directory: DirectoryArgument,
    concept_threshold: ThresholdOption = None,
    json: common.JsonOption = False,
) -> None:
    """Print each concept's average precision on examples that it was not trained on."""
    from vcdstream.concepts.evaluation import evaluate_directory
    from vcdstream_daemon.cli.progress_meter import open_progress_meter

    model, threshold = _load_model(concept_threshold)
    with open_progress_meter() as on_progress:
        result = evaluate_directory(
            directory, model, common.print_diagnostic, on_progress, threshold
        )
    if json:
        common.print_json(result)
        return
    rows = [
        (concept, f"{row['ap']:.3f}", row["examples"], row["tagged"], row["false"])
        for concept, row in result["concepts"].items()
    ]
    header = "CONCEPT", "AP", "EXAMPLES", "TAGGED", "FALSE TAGS"
    mean = "mean", f"{result['map']:.3f}", "", "", ""
    common.print_result(format_columns([header, *rows, mean], right_aligned=range(1, 5)))


def _load_model(threshold: float | None) -> tuple["ConceptModel", float]:
    from vcdstream.concepts.model import ConceptModel
    from vcdstream.store.concept_models import ConceptModelStore

    settings = common.load_cli_settings(concept_threshold=threshold)
    with common.open_cli_store(settings) as store:
        return ConceptModel(ConceptModelStore(store.redis).load_model()), settings.concept_threshold
