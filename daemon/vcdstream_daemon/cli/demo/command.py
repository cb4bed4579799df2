"""`vcdstream demo`."""

import signal
from typing import Annotated

import typer


def run_demo(
    stay: Annotated[
        bool, typer.Option("--stay", help="Repeat until Ctrl-C, to leave time for the console.")
    ] = False,
) -> None:
    """See the monitor at work on a live stream of its own making.

    It takes about a minute, on a temporary store: your own library and settings are not touched.
    """
    from vcdstream_daemon.cli.demo.session import DemoSession

    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    try:
        DemoSession(stay).run()
    except KeyboardInterrupt:
        raise typer.Exit(0) from None
