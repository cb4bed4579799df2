"""The `vcdstream` command. Only the module of the chosen command is imported."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import typer

from vcdstream_daemon.cli import common
from vcdstream_daemon.runtime.native_threads import limit_native_threads

COMMANDS = {
    "demo": ("demo.command:run_demo", "See the monitor at work on footage of its own."),
    "add": ("add:add_references", "Add clips to the library."),
    "list": ("library:list_references", "List the library."),
    "remove": ("library:remove_references", "Remove clips from the library."),
    "exclude": ("library:exclude_intervals", "Keep a stretch of a clip from raising alerts."),
    "scan": ("scan:scan_files", "Search files for the library's clips, recording nothing."),
    "compare": ("scan:compare_files", "Search one file for one clip, without a library."),
    "run": ("run:start_monitor", "Watch live streams and folders."),
    "worker": ("worker:start_workers", "Answer the searches of a monitor that runs elsewhere."),
    "sources": ("sources:app", "Add, change and remove live sources."),
    "status": ("status:show_status", "Show the store, the library and each source."),
    "alerts": ("alerts:list_airings", "List the recorded airings."),
    "files": ("alerts:list_verdicts", "List the verdict on each watched file."),
    "feedback": ("feedback:app", "Confirm or reject an airing, or choose its version."),
    "report": ("report:write_report", "Report what aired, and check it against a schedule."),
    "frames": ("frames:write_contact_sheet", "Save a contact sheet of what a source showed."),
    "schedules": ("schedules:app", "Store schedules, so that `run` settles each booked spot."),
    "webhooks": ("webhooks:app", "Show what waits for each webhook, and its signing secret."),
    "tokens": ("tokens:app", "Add, list and revoke named tokens for the console and the API."),
    "backup": ("backup:back_up_store", "Write everything in the store to a file."),
    "restore": ("backup:restore_store", "Fill an empty store from a backup."),
    "delete": ("delete:delete_data", "Delete the data of a source, of a file, or before a date."),
    "evaluate": ("evaluate:evaluate_detections", "Score detections against ground truth."),
    "selftest": ("selftest:check_library", "Measure how well the library's own clips are found."),
    "concepts": ("concepts:app", "Train and run the concept detector."),
}
"""Each command's "module:attribute" in this package, and its summary for --help."""

_TYPER_OPTIONS: dict[str, Any] = {"add_completion": False, "rich_markup_mode": None}


def main() -> None:
    limit_native_threads()
    atexit.register(gc.freeze)  # Skips a final collection of numba's objects, which takes 0.3 s.
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may be unable to encode a name.
        sys.stdout.reconfigure(errors="backslashreplace")
    command = typer.main.get_command(_create_app(_find_command_name(sys.argv[1:])))
    shared_options_app = typer.Typer(**_TYPER_OPTIONS)
    shared_options_app.command()(common.declare_shared_options)
    _add_options_recursively(command, typer.main.get_command(shared_options_app).params)
    try:
        command(prog_name="vcdstream")
    except Exception as error:
        common.print_error(error)
        sys.exit(1)


def _find_command_name(arguments: Sequence[str]) -> str | None:
    """Return the first argument that is neither a shared option nor its value."""
    while arguments and arguments[0].startswith("-"):
        arguments = arguments[1 if "=" in arguments[0] or arguments[0] == "--" else 2 :]
    return arguments[0] if arguments else None


def _create_app(selected_name: str | None) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, **_TYPER_OPTIONS)
    app.callback()(_declare_root_options)
    for name, (target, summary) in COMMANDS.items():
        module, attribute = target.split(":")
        if name != selected_name:
            app.command(name, short_help=summary)(lambda: None)
            continue
        command = getattr(import_module(f"{__name__}.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _add_options_recursively(command: Any, options: Sequence[Any]) -> None:
    command.params.extend(options)
    for subcommand in getattr(command, "commands", {}).values():
        _add_options_recursively(subcommand, options)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        common.print_result(f"vcdstream {version('vcdstream')}")
        raise typer.Exit


def _declare_root_options(
    version: bool = typer.Option(
        False,
        "--version",
        callback=_print_version,
        is_eager=True,
        help="Show the version and exit.",
    ),
) -> None:
    """Watch live streams and folders, and say when a known clip airs."""
