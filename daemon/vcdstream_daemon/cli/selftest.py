"""`vcdstream selftest`: how well the library's own clips are found."""

from typing import Annotated

from typer import Argument, Option

from vcdstream.util.columns import format_columns
from vcdstream.util.errors import LibraryError
from vcdstream_daemon.cli import common, formatters, options
from vcdstream_daemon.cli.evaluate import print_metrics_table

_COLUMNS = ["copies", "found", "false", "repeated", "f1", "edge"]


def check_library(
    ids: Annotated[
        list[str] | None, Argument(metavar="[ID]...", help="Test just these references.")
    ] = None,
    sample: Annotated[int, Option(metavar="N", min=1, help="How many to draw otherwise.")] = 8,
    seed: Annotated[int, Option(metavar="N", help="Another number draws another sample.")] = 0,
    profile: options.ProfileOption = None,
    json: common.JsonOption = False,
) -> None:
    """Edit some references as a broadcaster or a pirate would, and scan the results.

    Prints what each kind of edit costs, and the references that are weak: short, plain, still or
    like another. It reads the references' original files, and records nothing.
    """
    from vcdstream.evaluation import summary
    from vcdstream.evaluation.selftest import run_selftest
    from vcdstream.library import Library

    settings = common.load_cli_settings(profile=profile)
    with (
        common.open_cli_store(settings) as store,
        formatters.show_progress("Testing", 1) as set_progress,
    ):
        library = Library(store.shelf, settings.cache_dir)
        result = run_selftest(
            library,
            ids or (),
            sample_size=sample,
            seed=seed,
            profile=settings.profile,
            on_progress=set_progress,
        )
    for id, reason in result.skip_reasons.items():
        common.print_diagnostic(f"{id} is not tested: {reason}")
    rows = summary(result.evaluation) if result.tested_ids else {}
    if json:
        measures = {name: {key: row[key] for key in _COLUMNS} for name, row in rows.items()}
        weaknesses = [weakness._asdict() for weakness in result.weaknesses]
        names = {"tested": result.tested_ids, "skipped": result.skip_reasons}
        common.print_json(names | {"transformations": measures, "weak": weaknesses})
    else:
        if rows:
            common.print_result(f"Tested {', '.join(sorted(result.tested_ids))}", "")
            print_metrics_table(rows, _COLUMNS)
        common.print_result("", "Weak references:" if result.weaknesses else "No weak references.")
        if result.weaknesses:
            common.print_result(format_columns(result.weaknesses))
    if not result.tested_ids or (ids and result.skip_reasons):
        raise LibraryError("a reference can be tested only while its original file is in place")
