"""Progress on stderr: bars on a terminal, and elsewhere a line when each stage is done."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeElapsedColumn

from vcdstream_daemon.cli import common

_STAGE_TITLES = {
    "files": "Reading examples",
    "words": "Fitting code books",
    "descriptors": "Describing pictures",
    "survey": "Comparing examples",
    "machines": "Training machines",
    "fusion": "Selecting and fusing",
    "model": "Assembling the model",
}


@contextmanager
def open_progress_meter() -> Iterator[Callable[[str, int, int], None]]:
    console = Console(stderr=True)
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    tasks: dict[str, TaskID] = {}
    with Progress(*columns, console=console, disable=not console.is_terminal) as bars:

        def report_progress(stage: str, done_count: int, total_count: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(_STAGE_TITLES[stage], total=total_count)
            bars.update(tasks[stage], completed=done_count)
            if bars.disable and done_count == total_count:
                common.print_diagnostic(f"{_STAGE_TITLES[stage]}: {done_count}/{total_count}")

        yield report_progress
