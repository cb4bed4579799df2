"""Renders the demo: a preview of the channel, each alert, and the final comparison of the two."""

from typing import Any

import cv2
from rich import box
from rich.color import Color
from rich.console import Console, Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table
from rich.text import Text

from vcdstream.model.alterations import list_alterations
from vcdstream.model.records import Airing, Span
from vcdstream.util.arrays import Array
from vcdstream_daemon.cli.demo.schedule import DemoSchedule
from vcdstream_daemon.cli.formatters import format_record

PREVIEW_SIZE = (48, 26)
"""Width and height in pixels. A character is one pixel wide and two high."""
_STATUS_PANEL_COLUMNS = 30
_STYLE_BY_EVENT = {"start": "bold yellow", "update": "dim", "end": "bold green"}


def render_preview(
    console: Console, schedule: DemoSchedule, time: float, address: str
) -> RenderableType:
    position = time % schedule.feed.seconds
    status_panel = Group(
        Text.assemble(("● ON AIR ", "bold red"), f" {format_elapsed(time)}\n"),
        Text(schedule.get_slot_at(time).caption + "\n", "bold"),
        ProgressBar(schedule.feed.seconds, position, width=26),
        Text(f"\n\nThe console, with evidence:\nhttp://{address}/\n\nCtrl-C stops.", "dim"),
    )
    if (
        console.no_color
        or console.color_system is None
        or console.width < PREVIEW_SIZE[0] + _STATUS_PANEL_COLUMNS
    ):
        return status_panel
    layout = Table.grid(padding=(0, 2))
    layout.add_column(width=PREVIEW_SIZE[0])
    layout.add_row(_render_half_blocks(schedule.feed.render_frame(position)), status_panel)
    return Group("", layout)


def _render_half_blocks(frame: Array) -> Segments:
    """Draw two pixels in each character: the upper as foreground, and the lower as background."""
    rows = cv2.resize(frame, PREVIEW_SIZE, interpolation=cv2.INTER_AREA).tolist()
    segments = []
    for upper_row, lower_row in zip(rows[::2], rows[1::2], strict=True):
        for foreground, background in zip(upper_row, lower_row, strict=True):
            segments.append(
                Segment("▀", Style.from_color(*map(_to_color, (foreground, background))))
            )
        segments.append(Segment.line())
    return Segments(segments)


def _to_color(rgb: list[int]) -> Color:
    return Color.from_rgb(*rgb)


def render_alert(record: dict[str, Any]) -> Text:
    return Text(format_record(record), _STYLE_BY_EVENT.get(record["event"], ""))


def compare_with_schedule(schedule: DemoSchedule, airings: list[Airing]) -> tuple[Table, bool]:
    """Return a table of `schedule` beside the logged `airings`, and whether the two agree."""
    table = Table(
        "On air",
        "Seconds",
        "Logged",
        "Seen",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
    )
    unmatched_airings, has_error = list(airings), False
    for slot, span in zip(schedule.slots, schedule.spans, strict=True):
        overlapping_airings = [a for a in unmatched_airings if a.source_span.get_overlap(span) > 0]
        if match := next((a for a in overlapping_airings if a.reference == slot.reference), None):
            unmatched_airings.remove(match)
            has_error |= slot.is_altered != _has_picture_difference(match)
            table.add_row(
                slot.caption,
                _format_span(span),
                _format_span(match.source_span),
                _format_coverage(match),
            )
        elif slot.reference:
            has_error = True
            table.add_row(slot.caption, _format_span(span), "missed", style="red")
    for airing in unmatched_airings:
        table.add_row(
            f"{airing.reference}, a false alarm",
            "",
            _format_span(airing.source_span),
            _format_coverage(airing),
            style="red",
        )
    return table, not has_error and not unmatched_airings


def _has_picture_difference(airing: Airing) -> bool:
    return any(difference.medium == "video" for difference in airing.differences or ())


def _format_coverage(airing: Airing) -> Text:
    return Text(", ".join([f"{airing.coverage:.0%}", *list_alterations(airing.to_dict())]))


def _format_span(span: Span) -> str:
    return f"{span.start:.1f}-{span.end:.1f}"


def format_elapsed(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02d}"
