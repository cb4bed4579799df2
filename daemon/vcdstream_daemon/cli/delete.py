"""`vcdstream delete`."""

import math
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.cli import common, options

if TYPE_CHECKING:
    from vcdstream.store.deletion import DeletionPlan
    from vcdstream_daemon.archive.rewriter import BlockSelection


def delete_data(
    source: Annotated[
        str | None, typer.Option(metavar="NAME", help="A stream or a recorder's channel.")
    ] = None,
    file: Annotated[Path | None, typer.Option(metavar="PATH", help="A watched file.")] = None,
    before: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 2027-01-01, or 90d for 90 days ago.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")] = False,
    timezone: options.TimezoneOption = None,
) -> None:
    """Delete airings, searched time, tags, verdicts, bookings, evidence and the look-back record.

    It first says what will be deleted. References and watched files are not touched.
    """
    from vcdstream.reports import BroadcastCalendar
    from vcdstream.store.deletion import DeletionScope, delete_planned_data, plan_deletion
    from vcdstream_daemon.archive.rewriter import delete_blocks, measure_blocks
    from vcdstream_daemon.evidence.clips import EvidenceClip
    from vcdstream_daemon.evidence.disk_budget import DiskBudget, list_files
    from vcdstream_daemon.ingest.directories.snapshot import format_path, parse_path

    if (file is None) == (source is None and before is None):
        raise typer.BadParameter("give either --file, or one or both of --source and --before")
    settings = common.load_cli_settings(timezone=timezone)
    with options.convert_time_errors():
        calendar = BroadcastCalendar(settings.timezone, settings.day_start)
        before_time = None if before is None else calendar.parse_time(before)
    budget = DiskBudget.from_settings(settings)
    with common.open_cli_store(settings, create=False) as store:
        path = None
        if file:
            paths = [format_path(variant) for variant in (file.absolute(), file.resolve())]
            path = next(filter(store.verdicts.get_verdict, paths), paths[0])
        scope = DeletionScope(source, path, before_time)
        plan = plan_deletion(store, scope, lambda name: os.path.lexists(parse_path(name)))
        names = {
            EvidenceClip(budget.evidence_directory, id).get_path("").name for id in plan.airing_ids
        }
        evidence_files = [
            stored
            for stored in list_files(budget.evidence_directory)
            if stored.path.name.partition(".")[0] in names
        ]
        selections = _select_archive_blocks(plan)
        archive_bytes = sum(measure_blocks(budget.archive_directory, item) for item in selections)
        if plan.is_empty and not archive_bytes:
            common.print_diagnostic("Nothing to delete.")
            return
        _print_plan(plan, sum(stored.size for stored in evidence_files), archive_bytes)
        if not yes and not sys.stdin.isatty():
            raise VcdstreamError("nothing was deleted: add --yes to confirm")
        if not yes and not typer.confirm("Delete this permanently?", err=True):
            raise typer.Exit(1)
        # Files go first: they are found through the store, and look-back would log airings again.
        for selection in selections:
            delete_blocks(budget.archive_directory, selection)
        cached_files = list_files(budget.playback_directory) if evidence_files else ()
        for stored in (*evidence_files, *cached_files):
            stored.path.unlink(missing_ok=True)
        delete_planned_data(store, plan)
    common.print_result("Deleted.")


def _select_archive_blocks(plan: "DeletionPlan") -> list["BlockSelection"]:
    from vcdstream.model.records import Span
    from vcdstream_daemon.archive.rewriter import BlockSelection

    scope = plan.scope
    if scope.path is None:
        until = math.inf if scope.before is None else scope.before
        return [BlockSelection(scope.source, span=Span(-math.inf, until))]
    return [
        BlockSelection(scope.path),
        *(
            BlockSelection(source, span=span)
            for source in plan.spans
            for span in plan.spans[source]
        ),
    ]


def _print_plan(plan: "DeletionPlan", evidence_bytes: int, archive_bytes: int) -> None:
    from vcdstream.util.byte_sizes import format_byte_size
    from vcdstream.util.clock import format_duration
    from vcdstream.util.text import format_count

    common.print_result("To be deleted:")
    for line in (
        format_count(len(plan.airing_ids), "airing"),
        f"{format_duration(plan.searched_seconds)} of searched time",
        format_count(len(plan.tags), "tag"),
        format_count(len(plan.verdicts), "verdict"),
        format_count(len(plan.bookings), "booking"),
        f"{format_byte_size(evidence_bytes)} of evidence",
        f"{format_byte_size(archive_bytes)} of the look-back record",
    ):
        common.print_result(f"  {line}")
    if plan.kept_verdicts:
        verdicts = format_count(len(plan.kept_verdicts), "verdict")
        common.print_result(
            f"Kept, so that files that still exist are not searched again: {verdicts}"
        )
