import re
import signal

import psutil
from rich.console import Console

from vcdstream.model.records import Airing, Difference
from vcdstream_daemon.cli.demo import display
from vcdstream_daemon.cli.demo.schedule import DemoSchedule


def find_leftovers(directory):
    processes = psutil.process_iter(["cwd", "name"])
    return [
        *directory.iterdir(),
        *(process for process in processes if str(directory) in (process.info["cwd"] or "")),
    ]


def test_demo_detects_each_copy_and_cleans_up(cli, tmp_path):
    """The demo ignores the user's settings, which here are invalid."""
    result = cli("demo", env={"TMPDIR": str(tmp_path), "VCDSTREAM_WEBHOOKS": "nonsense"})
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"The console is at http://127\.0\.0\.1:\d+/", result.stdout)
    assert "Every copy was found" in result.stdout
    assert re.search("fizz-cola  aired altered: .*picture changed", result.stdout)
    assert find_leftovers(tmp_path) == []


def test_interrupted_demo_cleans_up(cli, tmp_path):
    demo = cli.start("demo", env={"TMPDIR": str(tmp_path)})
    assert any("sources add" in line for line in demo.stdout)
    demo.send_signal(signal.SIGHUP)
    assert demo.communicate()[1] == ""
    assert find_leftovers(tmp_path) == []


def test_compare_with_schedule_fails_on_a_miss_or_a_false_alarm():
    schedule = DemoSchedule()
    airings = [
        Airing(
            "end",
            "id",
            "demo",
            slot.reference,
            *span,
            0,
            span.seconds,
            differences=(Difference("video", "changed", 0, 7),) * slot.is_altered,
        )
        for slot, span in zip(schedule.slots, schedule.spans, strict=True)
        if slot.reference
    ]
    assert display.compare_with_schedule(schedule, airings)[1]
    assert not display.compare_with_schedule(schedule, airings[1:])[1]
    assert not display.compare_with_schedule(schedule, [*airings, airings[0]])[1]


def test_preview_is_drawn_only_on_a_colour_terminal():
    for color_system, expected_block_count in (("truecolor", 48 * 13), (None, 0)):
        console = Console(color_system=color_system, no_color=False, width=80)
        with console.capture() as capture:
            console.print(display.render_preview(console, DemoSchedule(), 5, "127.0.0.1:1"))
        assert capture.get().count("▀") == expected_block_count
        assert "fizz-cola" in capture.get()
