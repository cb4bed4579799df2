"""`vcdstream schedules`: the stored schedules that `run` settles."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import typer

from vcdstream.util.text import format_count
from vcdstream_daemon.cli import common, options

app = typer.Typer(help="Store schedules of booked spots, so that `run` settles each booking.")


@app.command("add")
def add_schedule(
    file: Annotated[Path, typer.Argument(help="A CSV or .xlsx file of booked spots.")],
    name: Annotated[
        str | None,
        typer.Option(
            help="It replaces the schedule of this name. [default: the file's, without suffix]"
        ),
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="NAME", help="The source of rows that name none.")
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, typer.Option(help="Of dates like 01/03/2027.")
    ] = None,
    timezone: options.TimezoneOption = None,
    day_start: Annotated[
        str | None, typer.Option(metavar="HH:MM", help="When a broadcast day begins.")
    ] = None,
    json: common.JsonOption = False,
) -> None:
    """Store a schedule, or replace its earlier version."""
    from vcdstream_daemon.bookings.schedules import store_schedule

    settings = common.load_cli_settings(timezone=timezone, day_start=day_start)
    with common.open_cli_store(settings, create=True) as store:
        result = store_schedule(
            settings, store, file, file.stem if name is None else name, source, date_order
        )
    if json:
        common.print_json(result)
        return
    counts = ", ".join(f"{result[key]:,} {key}" for key in ("added", "kept", "removed"))
    common.print_result(f"Stored {result['name']}: bookings {counts}.")
    for warning in result["warnings"]:
        common.print_diagnostic(warning)


@app.command("list")
def list_schedules(
    name: Annotated[str | None, typer.Argument(help="List this schedule's bookings.")] = None,
    timezone: options.TimezoneOption = None,
    json: common.JsonOption = False,
) -> None:
    """Show each schedule with its bookings by status, or each booking of one schedule."""
    from vcdstream.util.clock import find_zone
    from vcdstream_daemon.bookings.schedules import describe_bookings, describe_schedules
    from vcdstream_daemon.delivery.messages import format_slot

    settings = common.load_cli_settings(timezone=timezone)
    zone = find_zone(settings.timezone)
    with common.open_cli_store(settings) as store:
        if name is None:
            rows = describe_schedules(store)
        else:
            rows = describe_bookings(store, store.bookings.list_schedule_bookings(name))
    for row in rows:
        if json:
            common.print_json(row)
        elif name is None:
            counts = ", ".join(f"{count:,} {status}" for status, count in row["statuses"].items())
            first, last = (
                datetime.fromisoformat(row[key]).astimezone(zone).date() for key in ("start", "end")
            )
            common.print_result(f"{row['name']}  {first} to {last}  {counts}")
        else:
            status = ": ".join(filter(None, (row["status"], row["note"])))
            common.print_result(
                f"{format_slot(row, zone)}  {row['source']}  {row['reference']}  {status}"
            )
    if not rows:
        common.print_diagnostic("No schedules yet. Add one with: vcdstream schedules add FILE")


@app.command("remove")
def remove_schedule(
    name: Annotated[str, typer.Argument(help="As `schedules list` shows it.")],
) -> None:
    """Remove a schedule and its settlements. The log keeps every airing."""
    with common.open_cli_store() as store:
        booking_count = store.bookings.remove_schedule(name)
    common.print_diagnostic(f"Removed {name}, with {format_count(booking_count, 'booking')}.")
