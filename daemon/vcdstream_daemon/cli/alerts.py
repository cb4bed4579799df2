"""`vcdstream alerts` and `files`."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vcdstream_daemon.cli import common, formatters, options

if TYPE_CHECKING:
    from vcdstream.store import Store
    from vcdstream.store.entries import LogEntry

_DEFAULT_LIMIT = 100
_PAGE_SIZE = 1000
_FOLLOW_READ_TIMEOUT_SECONDS = 5
_REDIS_RETRY_DELAY_SECONDS = 2


def list_airings(
    json: common.JsonOption = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on with each airing as it ends.")
    ] = False,
    source: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    reference: Annotated[str | None, typer.Option(metavar="ID")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 2h, yesterday or 2027-03-01T18:00.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME")] = None,
    last: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="Only the latest N. "
            f"[default: all, or {_DEFAULT_LIMIT} with neither --json nor --since]",
        ),
    ] = None,
    rejected: Annotated[
        bool, typer.Option("--rejected", help="Include the airings that were rejected.")
    ] = False,
    timezone: options.TimezoneOption = None,
) -> None:
    """List the recorded airings, oldest first."""
    from redis import RedisError

    from vcdstream.reports import BroadcastCalendar
    from vcdstream_daemon.runtime.private_redis import open_redis_servers

    settings = common.load_cli_settings(timezone=timezone)
    calendar = BroadcastCalendar(settings.timezone, settings.day_start)
    with options.convert_time_errors():
        start = calendar.parse_time(since) if since else None
        end = calendar.parse_time(until, end=True) if until else None
    uses_default_limit = last is None and not json and not since

    def print_record(record: Mapping[str, Any]) -> None:
        formatters.print_record(record, calendar.zone, as_json=json)

    def is_selected(entry: "LogEntry") -> bool:
        is_ready = entry.airing.event == "end" or not follow
        return is_ready and (rejected or entry.review != "rejected")

    with common.open_cli_store(settings) as store, open_redis_servers(settings) as servers:
        if source and not store.log.count_entries(source) and Path(source).is_file():
            source = str(Path(source).absolute())
        cursor, printed_ids = store.events.get_last_id(), set()
        query = (source, reference, start, end)
        for entry in _select_entries(
            store, query, is_selected, _DEFAULT_LIMIT if uses_default_limit else last
        ):
            print_record(entry.to_dict())
            printed_ids.add(entry.airing.id)
        total = store.log.count_entries(*query)
        if uses_default_limit and len(printed_ids) == _DEFAULT_LIMIT < total:
            common.print_diagnostic(
                f"These are the latest {_DEFAULT_LIMIT} of {total:,}: see --last and --since."
            )
        elif not printed_ids and not follow and not json:
            common.print_diagnostic("No airings.")
        while follow:
            try:
                batch = store.events.read_events(
                    cursor, timeout_seconds=_FOLLOW_READ_TIMEOUT_SECONDS
                )
            except RedisError as error:
                common.print_error(error)
                servers.ensure_running()
                time.sleep(_REDIS_RETRY_DELAY_SECONDS)
                continue
            for id, record in batch:
                cursor = id
                if (
                    record["event"] == "end"
                    and record["id"] not in printed_ids
                    and "merged_into" not in record
                    and source in (None, record["source"])
                    and reference in (None, record["reference"])
                ):
                    print_record(record)


def _select_entries(
    store: "Store",
    query: tuple[str | None, str | None, float | None, float | None],
    is_selected: Callable[["LogEntry"], bool],
    last: int | None,
) -> Iterable["LogEntry"]:
    def iter_newest_first() -> Iterator["LogEntry"]:
        page = store.log.get_page(*query, predicate=is_selected)
        yield from page.entries
        while page.cursor:
            page = store.log.get_page(
                *query, predicate=is_selected, limit=_PAGE_SIZE, cursor=page.cursor
            )
            yield from page.entries

    if last is None:
        return filter(is_selected, store.log.iter_entries(*query))
    return list(islice(iter_newest_first(), last))[::-1]


def list_verdicts(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="[PATH]...", help="Only these files or folders.")
    ] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Only the files that failed.")] = False,
    retry: Annotated[
        bool,
        typer.Option(
            "--retry", help="Have the failed files searched again, and any that is named."
        ),
    ] = False,
    json: common.JsonOption = False,
) -> None:
    """List the verdict on each watched file."""
    selected_paths = {
        variant for path in paths or () for variant in (path.absolute(), path.resolve())
    }
    with common.open_cli_store() as store:
        verdicts = [
            verdict
            for verdict in store.verdicts.iter_verdicts()
            if not selected_paths
            or selected_paths & {Path(verdict.path), *Path(verdict.path).parents}
            if verdict.outcome == "failed"
            or not (failed or retry)
            or (retry and Path(verdict.path) in selected_paths)
        ]
        for verdict in verdicts:
            if retry:
                store.verdicts.delete_verdict(verdict.path)
            if json:
                common.print_json(verdict.to_dict())
            elif retry:
                common.print_result(f"{verdict.path}  will be searched again")
            else:
                common.print_result(formatters.format_record(verdict.to_dict()))
    if not verdicts and not json:
        common.print_diagnostic(
            "No failed files." if failed or retry else "No files have been searched."
        )
