"""`vcdstream frames`."""

from pathlib import Path
from typing import Annotated

import typer

from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.archive import frames_request
from vcdstream_daemon.cli import common, options


def write_contact_sheet(
    source: Annotated[str, typer.Argument(help="A live source, or a recorder's channel.")],
    time: Annotated[str, typer.Argument(help="Such as 2027-03-01T18:30, 18:30 or `10m`.")],
    seconds: Annotated[
        float, typer.Option(help="The duration shown, with TIME in the middle.")
    ] = frames_request.DEFAULT_SHEET_SECONDS,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.jpg", help="Write to this file.")
    ] = Path("frames.jpg"),
    timezone: options.TimezoneOption = None,
) -> None:
    """Save a contact sheet of what a source showed at a time, from the look-back archive."""
    from vcdstream.reports.calendar import BroadcastCalendar
    from vcdstream_daemon.archive.contact_sheet import render_contact_sheet

    if output.suffix.lower() not in (".jpg", ".jpeg"):
        raise typer.BadParameter(f"invalid --output {output}: expected a name that ends in .jpg")
    settings = common.load_cli_settings(timezone=timezone)
    with options.convert_time_errors():
        calendar = BroadcastCalendar(settings.timezone, settings.day_start)
        span = frames_request.parse_sheet_span(calendar, time, seconds)
    jpeg = render_contact_sheet(settings, source, span)
    if jpeg is None:
        raise VcdstreamError(frames_request.NO_FRAMES_MESSAGE.format(source=source, time=time))
    output.write_bytes(jpeg)
    common.print_diagnostic(f"Wrote {output}.")
