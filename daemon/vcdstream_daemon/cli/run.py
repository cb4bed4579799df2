"""`vcdstream run`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vcdstream_daemon.cli import common

PRELOAD_MODULE = "vcdstream_daemon.app.preload"

WorkersOption = Annotated[
    int | None,
    Option(metavar="N", min=0, help="Search workers to start.  [default: one for two cores]"),
]
LogFormatOption = Annotated[
    str | None, Option(metavar="text|json", help="The format of the log.  [default: text]")
]


def start_monitor(
    sources: Annotated[
        list[str] | None, Argument(metavar="[[NAME=]URL]...", help="Live streams to watch.")
    ] = None,
    watch: Annotated[
        list[Path] | None, Option(metavar="DIR", help="Search each file that arrives here.")
    ] = None,
    recorder: Annotated[
        list[str] | None,
        Option(metavar="NAME=DIR", help="Treat a recorder's folder as the channel NAME."),
    ] = None,
    playlist: Annotated[
        list[str] | None, Option(metavar="M3U", help="Watch the channels of this IPTV list.")
    ] = None,
    references: Annotated[
        Path | None, Option(metavar="DIR", help="Add the clips here, now and as they appear.")
    ] = None,
    prune_references: Annotated[
        bool | None,
        Option("--prune-references", help="Remove a clip when its file is deleted from there."),
    ] = None,
    webhook: Annotated[
        list[str] | None, Option(metavar="[NAME=]URL", help="Post each event to this URL.")
    ] = None,
    notify: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]URL", help="Report faulty spots and outages to this Apprise URL."),
    ] = None,
    tag: Annotated[
        list[str] | None, Option(metavar="NAME", help="Tag this source with concepts; * is all.")
    ] = None,
    concept_event: Annotated[
        list[str] | None, Option(metavar="NAME", help="Raise events for this concept; * is all.")
    ] = None,
    listen: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="Console and metrics, or off.  [default: 127.0.0.1:9464]"),
    ] = None,
    workers: WorkersOption = None,
    profile: Annotated[str | None, Option(metavar="NAME", help="The methods to use.")] = None,
    log_format: LogFormatOption = None,
    json: common.JsonOption = False,
) -> None:
    """Watch live streams and folders, and print a line for each event.

    SIGHUP reads the configuration again. SIGTERM or Ctrl-C ends open airings and stops.
    """
    hide_arguments("run")
    from vcdstream.util.clock import find_zone
    from vcdstream_daemon.cli.formatters import print_record
    from vcdstream_daemon.runtime.fork_server import run_fork_server
    from vcdstream_daemon.runtime.output import unbuffer_stdout

    load_settings = partial(
        common.load_cli_settings,
        sources=sources,
        watch=watch,
        recorders=recorder,
        playlists=playlist,
        references=references,
        prune_references=prune_references,
        webhooks=webhook,
        notifications=notify,
        tag_sources=tag,
        concept_events=concept_event,
        listen=listen,
        workers=workers,
        profile=profile,
        log_format=log_format,
    )
    zone = find_zone(load_settings().timezone)
    unbuffer_stdout()
    # The fork server imports the engine in parallel with this process's remaining imports.
    with run_fork_server(PRELOAD_MODULE):
        from vcdstream_daemon.app import entry_points

        entry_points.run_monitor(load_settings, partial(print_record, zone=zone, as_json=json))


def hide_arguments(command: str) -> None:
    """Remove the arguments from the process title, because a URL may contain a secret."""
    from setproctitle import setproctitle

    setproctitle(f"vcdstream {command}")
