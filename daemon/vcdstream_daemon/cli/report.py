"""`vcdstream report`."""

import gc
import sys
from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

from vcdstream.util.clock import parse_duration
from vcdstream_daemon.cli import common, options

ReportFormat = Literal["table", "csv", "json", "html", "xlsx", "zip"]

_MISS_EXIT_STATUS = 3
_UNSUPPORTED_SUFFIXES = ("xls", "ods", "pdf", "doc", "docx")


def write_report(
    since: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="TIME",
            help="A day, a month, a time, `yesterday` or `30d`. [default: a week before the end]",
        ),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option("--to", metavar="TIME", help="A day is included whole. [default: now]"),
    ] = None,
    timezone: options.TimezoneOption = None,
    day_start: Annotated[
        str | None, typer.Option(metavar="HH:MM", help="When a broadcast day begins.")
    ] = None,
    source: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this source. Can be repeated.")
    ] = None,
    reference: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Only this reference. Can be repeated.")
    ] = None,
    schedule: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Booked spots, in CSV or .xlsx. [default: stored schedules]"
        ),
    ] = None,
    tolerance: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="How early or late a spot may begin. [default: 5m]"),
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Only this metadata. Can be repeated."),
    ] = None,
    group_by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY", help="Metadata, source, reference, day or daypart. Can be repeated."
        ),
    ] = None,
    section: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this section, as CSV.")
    ] = None,
    fail_on_miss: Annotated[
        bool, typer.Option("--fail-on-miss", help="Exit with 3 if a spot was missed.")
    ] = False,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, typer.Option(help="Of a schedule's dates like 01/03/2027.")
    ] = None,
    format: Annotated[
        ReportFormat | None, typer.Option(help="[default: by the name of --output, or else table]")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False,
) -> None:
    """Report what aired and how much was watched, and check it against a schedule."""
    from vcdstream.model.metadata import MetadataFilterError, parse_metadata_filter
    from vcdstream.reports import BroadcastCalendar, encode_report
    from vcdstream_daemon.settings.daemon import parse_listen_address
    from vcdstream_daemon.web.report_job import build_requested_report

    suffix = output.suffix.lower().lstrip(".") if output else ""
    if not format and suffix in _UNSUPPORTED_SUFFIXES:
        raise typer.BadParameter(
            f"--output cannot be .{suffix}: use .xlsx, .csv, .html, .json or .zip"
        )
    default_format = "csv" if section else "table"
    output_format = (
        "json"
        if json
        else format or (suffix if suffix in get_args(ReportFormat) else default_format)
    )
    if section and output_format != "csv":
        raise typer.BadParameter(f"--section writes CSV, not {output_format}")
    if output_format in ("xlsx", "zip") and not output:
        raise typer.BadParameter(f"--format {output_format} needs --output")
    if output and schedule and output.resolve() == schedule.resolve():
        raise typer.BadParameter("--output would overwrite the schedule")
    settings = common.load_cli_settings(timezone=timezone, day_start=day_start)
    with options.convert_time_errors():  # Invalid options are usage errors.
        BroadcastCalendar(settings.timezone, settings.day_start).parse_period(since, until)
        parse_duration(tolerance or settings.booking_tolerance)
    try:
        parse_metadata_filter(where or ())
    except MetadataFilterError as error:
        raise typer.BadParameter(str(error)) from None
    host, port = parse_listen_address(settings.listen) or ("", 0)
    host = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    query = {
        "since": since,
        "until": until,
        "timezone": None,
        "day_start": None,
        "source": source or [],
        "reference": reference or [],
        "where": where or [],
        "group_by": group_by or [],
        "tolerance": tolerance,
        "date_order": date_order,
        "base_url": f"http://{host}:{port}" if port else "",
    }
    gc.disable()  # Collection would repeatedly traverse thousands of rows, and free none.
    with common.open_cli_store(settings) as store:
        report = build_requested_report(settings, store, query, schedule)
    if output and output_format == "zip":
        from vcdstream_daemon.archive.proof_pack import write_proof_pack

        gc.enable()  # Decoders have reference cycles.
        write_proof_pack(settings, report, output)
    elif output:
        output.write_bytes(encode_report(report, output_format, section))
    else:
        sys.stdout.buffer.write(encode_report(report, output_format, section))
        sys.stdout.flush()
    if fail_on_miss and any(spot.status == "missed" for spot in report.spots or ()):
        raise typer.Exit(_MISS_EXIT_STATUS)
