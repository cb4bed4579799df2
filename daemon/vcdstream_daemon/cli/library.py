"""`vcdstream list`, `remove` and `exclude`."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from vcdstream.library import Library
from vcdstream.model import spans
from vcdstream.model.records import Span, format_timestamp
from vcdstream.model.references import Reference
from vcdstream.util.clock import format_duration, format_position, parse_duration
from vcdstream.util.columns import format_columns
from vcdstream.util.errors import LibraryError
from vcdstream.util.text import format_count
from vcdstream_daemon.cli import common, options

EMPTY_LIBRARY_MESSAGE = (
    "The library is empty, so nothing can be found: add clips with `vcdstream add PATH`."
)


def list_references(json: common.JsonOption = False) -> None:
    """List the library."""
    with common.open_cli_store() as store:
        references = store.shelf.list_references()
    if json:
        for reference in references:
            added_at = format_timestamp(datetime.fromtimestamp(reference.added_at, UTC))
            common.print_json(reference.to_dict() | {"added_at": added_at})
    elif references:
        rows = [
            (
                reference.id,
                format_duration(reference.seconds),
                "+".join(reference.media),
                _format_details(reference),
            )
            for reference in references
        ]
        common.print_result(
            format_columns([("ID", "LENGTH", "MEDIA", "DETAILS"), *rows], right_aligned=[1])
        )
        seconds = sum(reference.seconds for reference in references)
        common.print_diagnostic(
            f"{format_count(len(references), 'reference')}, {format_duration(seconds)}"
        )
    if not references:
        common.print_diagnostic(EMPTY_LIBRARY_MESSAGE)


def _format_details(reference: Reference) -> str:
    details = [f"{name}: {value}" for name, value in reference.metadata.items()]
    details += [
        f"excluded: {format_position(start)}-{format_position(end)}"
        for start, end in reference.excluded
    ]
    return ", ".join(details)


def remove_references(ids: Annotated[list[str], typer.Argument(metavar="ID...")]) -> None:
    """Remove clips from the library. Their past airings stay in the log."""
    from vcdstream_daemon.ingest.importer import remove_reference

    failed = False
    with common.open_cli_store() as store:
        for id in dict.fromkeys(ids):
            try:
                remove_reference(store, id)
                common.print_result(f"removed  {id}")
            except LibraryError as error:
                common.print_error(error)
                failed = True
    raise typer.Exit(failed)


def exclude_intervals(
    id: Annotated[str, typer.Argument(metavar="ID")],
    intervals: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FROM-TO]...", help="Such as 0-5, 1:20-1:30, or 25- for the rest."),
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Drop the earlier exclusions.")] = False,
) -> None:
    """Keep stretches of a clip, such as a shared end card, from raising alerts on their own."""
    new_spans = [_parse_interval(text) for text in intervals or ()]
    with common.open_cli_store() as store:
        library = Library(store.shelf)
        update_spans = library.set_excluded_spans if clear else library.add_excluded_spans
        excluded = update_spans(id, spans.merge_spans(new_spans)).excluded
    formatted_spans = ", ".join(
        f"{format_position(start)}-{format_position(end)}" for start, end in excluded
    )
    common.print_result(f"{id}: {formatted_spans or 'nothing'} excluded")


def _parse_interval(text: str) -> Span:
    start, dash, end = text.replace("\N{EN DASH}", "-").partition("-")
    with options.convert_time_errors():
        span = Span(
            parse_duration(start or "0"), parse_duration(end) if end.strip() else float("inf")
        )
    if not dash or span.seconds <= 0:
        raise typer.BadParameter(
            f"invalid interval {text!r}: expected FROM-TO, such as 0-5 or 1:20-1:30"
        )
    return span
