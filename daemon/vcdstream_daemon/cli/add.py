"""`vcdstream add`."""

import dataclasses
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vcdstream.util.clock import format_duration, parse_duration
from vcdstream.util.errors import LibraryError
from vcdstream.util.text import format_count
from vcdstream_daemon.cli import common, formatters, options

if TYPE_CHECKING:
    from vcdstream.model.references import Reference
    from vcdstream.store import Store
    from vcdstream.util.tables import CatalogRow
    from vcdstream_daemon.ingest.importer import ImportPlan, ImportResult

_MIN_CLIPS_FOR_MEMORY_ESTIMATE = 20


def add_references(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="PATH...", help="Files, folders, or - for stdin.")
    ] = None,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="For one file. [default: its stem]")
    ] = None,
    catalog: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Gives ids and metadata.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Let another file take a used id.")
    ] = False,
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="TIME", help="Start here: 90 or 1:30. [default: detected]"),
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="TIME", help="End here. [default: detected]")
    ] = None,
    profile: options.ProfileOption = None,
    json: common.JsonOption = False,
) -> None:
    """Add clips to the library. A running monitor looks for them within two seconds.

    A master's bars, slate, black and held last frame are trimmed, unless --from and --to give the
    ends. With a catalog and no PATH, adds the files that the catalog names and corrects the
    metadata of the rest.
    """
    with options.convert_time_errors():
        cut = (parse_duration(start) if start else None, parse_duration(end) if end else None)
    if cut[1] is not None and cut[1] <= (cut[0] or 0):
        raise typer.BadParameter("--to must come after --from")
    if not paths and not catalog:
        raise typer.BadParameter("name the files or folders to add")
    is_stdin = Path("-") in (paths or ())
    if is_stdin and (not id or catalog or len(paths or ()) > 1):
        raise typer.BadParameter("- needs --id, and takes no other PATH and no --catalog")

    from vcdstream.library import Library
    from vcdstream.methods import profiles
    from vcdstream_daemon.ingest import importer

    settings = common.load_cli_settings(profile=profile)
    profiles.parse_profile(settings.profile)
    outcome_counts: Counter[str] = Counter()
    with common.open_cli_store(settings, create=True) as store:
        if is_stdin and id:
            added = Library(store.shelf).add(
                sys.stdin.buffer, id, cut=cut, replace=replace, profile=settings.profile
            )
            _print_import_result(importer.ImportResult(Path("-"), added.reference.id, added), json)
            return
        existing_references = [] if paths or replace else store.shelf.list_references()
        plan = importer.plan_import(paths or [], catalog, existing_references)
        if catalog and not plan.used_row_count:
            _check_catalog_fits_library(store, catalog, plan.unused_rows)
        if id is not None or start or end:
            if len(plan.items) != 1:
                raise typer.BadParameter("--id, --from and --to are for one file at a time")
            if id is not None and not id.strip():
                raise typer.BadParameter("--id is empty")
            [item] = plan.items
            cut = cut[0] if start else item.cut[0], cut[1] if end else item.cut[1]
            plan.items = [dataclasses.replace(item, id=(id or item.id).strip(), cut=cut)]
        if len(plan.items) >= _MIN_CLIPS_FOR_MEMORY_ESTIMATE:
            _print_memory_estimate(store, plan)
        with formatters.show_progress(
            "Adding", len(plan.items) + len(plan.rejected)
        ) as set_progress:
            for result in _import_plan(store, plan, replace, settings.profile):
                outcome_counts[_print_import_result(result, json)] += 1
                set_progress(outcome_counts.total())
        for row, reference in importer.match_catalog_references(store, plan.unused_rows):
            if reference:
                outcome_counts[_apply_catalog_row(store, row, reference, json)] += 1
            else:
                file_or_id = row.file or row.id
                common.print_diagnostic(
                    f"{catalog}, line {row.line}: no file or reference fits {file_or_id!r}"
                )
    if not outcome_counts:
        common.print_error("found no clips to add")
    elif outcome_counts.total() > 1:
        common.print_diagnostic(
            ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcome_counts.items()))
        )
    raise typer.Exit(1 if outcome_counts["failed"] or not outcome_counts else 0)


def _check_catalog_fits_library(store: "Store", catalog: Path, rows: list["CatalogRow"]) -> None:
    from vcdstream_daemon.ingest.importer import match_catalog_references

    if not any(reference for _, reference in match_catalog_references(store, rows)):
        example = f", such as {rows[0].file or rows[0].id!r} on line {rows[0].line}" if rows else ""
        raise LibraryError(
            f"{catalog}: no file or reference fits any of its {format_count(len(rows), 'row')}"
            f"{example}; nothing was added"
        )


def _apply_catalog_row(
    store: "Store", row: "CatalogRow", reference: "Reference", json: bool
) -> str:
    """Give `reference` the metadata of a row that matches no file, and return the outcome."""
    from vcdstream.library import Library

    record = {"id": reference.id, "path": reference.path}
    if row.cut not in ((None, None), reference.explicit_cut, reference.cut):
        error = (
            f"{reference.id}: line {row.line} of the catalog gives another 'from' or 'to'; "
            f"add {reference.path} again with the catalog and --replace"
        )
        return _print_failure(record, error, json)
    if reference.metadata == row.metadata:
        return "unchanged"
    Library(store.shelf).set_metadata(reference.id, row.metadata)
    if json:
        common.print_json(record | {"outcome": "updated"})
    else:
        common.print_result(f"updated    {reference.id}")
    return "updated"


def _import_plan(
    store: "Store", plan: "ImportPlan", replace: bool, profile: str
) -> Iterator["ImportResult"]:
    from vcdstream_daemon.ingest.importer import import_items

    yield from plan.rejected
    process_count = 0 if len(plan.items) == 1 else None
    yield from import_items(store.url, plan.items, replace, profile, process_count)


def _print_memory_estimate(store: "Store", plan: "ImportPlan") -> None:
    from vcdstream.util.byte_sizes import format_byte_size
    from vcdstream_daemon.ingest.importer import estimate_memory_bytes

    required_bytes, available_bytes = (
        estimate_memory_bytes(store, plan.items),
        store.get_memory_usage().available_bytes,
    )
    if required_bytes > available_bytes:
        common.print_diagnostic(
            f"warning: these clips need about {format_byte_size(required_bytes)} of Redis's "
            f"memory, which has room for {format_byte_size(available_bytes)}; "
            "adding will stop when that is used"
        )
    elif required_bytes:
        common.print_diagnostic(
            f"These clips will take about {format_byte_size(required_bytes)} of Redis's memory."
        )


def _print_failure(record: dict[str, str], error: str, json: bool) -> str:
    common.print_error(error)
    if json:
        common.print_json(record | {"outcome": "failed", "error": error})
    return "failed"


def _print_import_result(result: "ImportResult", json: bool) -> str:
    """Print the result of importing one file, and return its outcome."""
    from vcdstream_daemon.ingest.importer import describe_trim, list_warnings

    record = {"id": result.id, "path": str(result.path)}
    if result.added is None:
        return _print_failure(record, result.error or "", json)
    reference, outcome = result.added.reference, result.added.outcome
    if json:
        common.print_json(
            record
            | {
                "outcome": outcome,
                "seconds": reference.seconds,
                "media": reference.media,
                "trimmed": [section._asdict() for section in reference.trimmed],
                "twins": result.added.twins,
                "warnings": result.added.warnings,
            }
        )
    else:
        summary = f"{format_duration(reference.seconds)}, {' and '.join(reference.media)}"
        trim = f"; {describe_trim(reference)}" if reference.trimmed else ""
        common.print_result(f"{outcome:<9}  {reference.id}  ({summary}{trim})")
    for warning in list_warnings(result.added):
        common.print_diagnostic(f"warning: {reference.id}: {warning}")
    return outcome
