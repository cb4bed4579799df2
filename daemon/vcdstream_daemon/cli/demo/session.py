"""The sequence of the demo's steps."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.live import Live

from vcdstream.media.synthetic import write_clip
from vcdstream.model.records import Airing
from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.cli.demo import display
from vcdstream_daemon.cli.demo.command_runner import DemoCommandRunner
from vcdstream_daemon.cli.demo.schedule import DemoSchedule
from vcdstream_daemon.cli.demo.stream_server import LoopingStreamServer

DAEMON_TIMEOUT_SECONDS = 60.0
"""Limits the wait for the daemon to connect, and for its last airings."""
_REFRESH_INTERVAL_SECONDS = 0.1
NEXT_STEPS = """\
The temporary store is gone. With clips and a stream of your own:

  vcdstream add adverts/
  vcdstream run tv=https://example.org/live.m3u8
"""


class DemoSession:
    def __init__(self, stay: bool) -> None:
        self._stay = stay
        self._console = Console(highlight=False, markup=False)
        self._schedule = DemoSchedule()
        self._airings: list[Airing] = []

    def run(self) -> None:
        self._console.print(
            "\nvcdstream watches a made-up channel for three adverts.\n", style="bold"
        )
        with ExitStack() as stack:
            directory = Path(stack.enter_context(TemporaryDirectory(prefix="vcdstream-demo-")))
            runner = stack.enter_context(closing(DemoCommandRunner(directory)))
            server = stack.enter_context(
                LoopingStreamServer(self._prepare_media(directory, runner))
            )
            # Stop the daemon before the server, so that it logs no disconnection.
            stack.callback(runner.close)
            with self._show_step(f"run --listen {runner.address}", "Starting Redis and a worker"):
                runner.start_daemon()
            with self._show_step(f"sources add demo={server.url}", "Tuning in"):
                runner.wait_for_command(
                    runner.start_command("sources", "add", f"demo={server.url}")
                )
            self._console.print(f"\nThe console is at http://{runner.address}/\n")
            self._show_playback(runner, server)
            self._wait_for_airings(runner)
        table, is_correct = display.compare_with_schedule(self._schedule, self._airings)
        self._console.print(table)
        if not is_correct:
            raise VcdstreamError("the log differs from what aired")
        self._console.print("Every copy was found, including the wrong price, with no false alarm.")
        self._console.print(NEXT_STEPS)

    def _prepare_media(self, directory: Path, runner: DemoCommandRunner) -> Path:
        """Add the adverts to the library, and concurrently encode the channel's file."""
        command = "add adverts --catalog catalog.csv"
        with self._show_step(command, "Making footage, and fingerprinting the adverts"):
            self._schedule.write_adverts(directory / "adverts", directory / "catalog.csv")
            add_process = runner.start_command(*command.split())
            feed_path = write_clip(self._schedule.feed, directory / "channel.ts")
            runner.wait_for_command(add_process)
        return feed_path

    @contextmanager
    def _show_step(self, command: str, status_text: str) -> Iterator[None]:
        self._console.print(f"$ vcdstream {command}", style="cyan")
        with self._console.status(status_text):
            yield

    def _show_playback(self, runner: DemoCommandRunner, server: LoopingStreamServer) -> None:
        schedule, announced_slot = self._schedule, None
        deadline = time.monotonic() + DAEMON_TIMEOUT_SECONDS
        with Live(console=self._console, auto_refresh=False, transient=True) as live:
            while self._is_within_demo(seconds := server.elapsed_seconds):
                if server.started_at is None and time.monotonic() > deadline:
                    raise runner.build_error("the daemon did not connect to the channel")
                slot = schedule.get_slot_at(seconds)
                if seconds and slot is not announced_slot:
                    announced_slot = slot
                    line = f"{display.format_elapsed(seconds)}  showing {slot.caption}"
                    self._console.print(line, style="dim")
                if self._console.is_terminal:
                    view = display.render_preview(self._console, schedule, seconds, runner.address)
                    live.update(view, refresh=True)
                self._print_new_records(runner)

    def _wait_for_airings(self, runner: DemoCommandRunner) -> None:
        """Wait for the expected airings, because on a busy machine the search lags."""
        expected_count = sum(slot.reference is not None for slot in self._schedule.slots)
        deadline = time.monotonic() + DAEMON_TIMEOUT_SECONDS
        with self._console.status("Waiting for the search to catch up"):
            while len(self._airings) < expected_count and time.monotonic() < deadline:
                self._print_new_records(runner)

    def _is_within_demo(self, seconds: float) -> bool:
        """Return whether `seconds` is in the first loop of the channel, or `--stay` is set."""
        return self._stay or seconds < self._schedule.feed.seconds

    def _print_new_records(self, runner: DemoCommandRunner) -> None:
        time.sleep(_REFRESH_INTERVAL_SECONDS)
        runner.check_daemon()
        while not runner.records.empty():
            record = runner.records.get()
            if record["event"] != "update" and self._is_within_demo(record["source_start"]):
                self._console.print(display.render_alert(record), soft_wrap=True)
                if record["event"] == "end":
                    self._airings.append(Airing.from_dict(record))
