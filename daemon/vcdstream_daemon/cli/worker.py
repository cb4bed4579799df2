"""`vcdstream worker`."""

from typing import Annotated

from typer import Option

from vcdstream_daemon.cli import common
from vcdstream_daemon.cli.run import PRELOAD_MODULE, LogFormatOption, WorkersOption, hide_arguments


def start_workers(
    workers: WorkersOption = None,
    listen: Annotated[
        str, Option(metavar="HOST:PORT", help="Serve metrics and health checks here.")
    ] = "off",
    log_format: LogFormatOption = None,
) -> None:
    """Answer the searches and background jobs of every `run` on the same store."""
    hide_arguments("worker")
    from vcdstream_daemon.runtime.fork_server import run_fork_server

    settings = common.load_cli_settings(workers=workers, listen=listen, log_format=log_format)
    # Ignore workers=0, which a configuration file shared with a decode-only `run` may contain.
    settings.workers = settings.workers or None
    with run_fork_server(PRELOAD_MODULE):
        from vcdstream_daemon.app import entry_points

        entry_points.run_workers(settings)
