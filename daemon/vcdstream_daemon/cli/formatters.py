"""Human-readable formatting of records, and the progress bar."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, tzinfo
from typing import Any

from vcdstream.model.alterations import list_alterations
from vcdstream.util.clock import format_duration, format_position
from vcdstream.util.text import format_count
from vcdstream_daemon.cli import common
from vcdstream_daemon.delivery.messages import format_message

_EVENT_LABELS = {
    "start": "on air",
    "update": "still on air",
    "end": "aired",
    "correction": "corrected",
}


_MAX_HIDDEN_SPEED_DEVIATION = 0.01
_MIN_SHOWN_PITCH_SEMITONES = 0.5


def print_record(record: Mapping[str, Any], zone: tzinfo | None, *, as_json: bool) -> None:
    if as_json:
        common.print_json(record)
    else:
        common.print_result(format_record(record, zone))


def format_record(record: Mapping[str, Any], zone: tzinfo | None = None) -> str:
    """Format an event record as one line. Times are in `zone`, by default the machine's."""
    event = record["event"]
    if event == "file":
        return _format_verdict(record)
    if event == "concept":
        return _format_tag(record, zone)
    if event in ("booking", "source"):
        return "; ".join(
            line.rstrip(".") for line in format_message(record, zone).body.splitlines()
        )
    if "reference" not in record:
        fields = (
            f"{key}={value}"
            for key, value in record.items()
            if key not in ("event", "id", "source")
        )
        return "  ".join([event, str(record.get("source", "")), *fields])
    timestamp = record["started_at"] and format_datetime(
        datetime.fromisoformat(record["started_at"]), zone
    )
    prefix = f"{timestamp}  {record['source']}" if timestamp else record["source"]
    seconds = record["source_end"] - record["source_start"]
    label = _EVENT_LABELS[event] + (" altered" if record.get("differences") else "")
    details = [] if timestamp else [f"at {format_position(record['source_start'])}"]
    if event != "start":
        details.append(format_duration(seconds))
    if event in ("end", "correction"):
        start, end = (format_position(record[key]) for key in ("reference_start", "reference_end"))
        partial_extent = f"{record['extent']} ({record['coverage']:.0%}: {start}-{end})"
        details.append("full" if record["extent"] == "full" else partial_extent)
    details += [f"score {record['score']:.2f}", *_iter_annotations(record)]
    return f"{prefix}  {record['reference']}  {label}: {', '.join(details)}  [{record['id']}]"


def format_datetime(timestamp: datetime | float, zone: tzinfo | None = None) -> str:
    parsed = timestamp if isinstance(timestamp, datetime) else datetime.fromtimestamp(timestamp)
    return f"{parsed.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"


def _iter_annotations(record: Mapping[str, Any]) -> Iterator[str]:
    if tuple(record["media"]) == ("audio",):
        yield "sound only"
    yield from list_alterations(record, max_speed_deviation=_MAX_HIDDEN_SPEED_DEVIATION)
    if abs(pitch := record["transform"].get("pitch") or 0) >= _MIN_SHOWN_PITCH_SEMITONES:
        yield f"{pitch:+.1f} semitones"
    if record["alternatives"]:
        yield "or " + " or ".join(record["alternatives"])
    if record.get("interrupted"):
        yield "monitoring was interrupted"
    if record.get("found_by") == "lookback":
        yield "found by look-back"
    if record.get("merged_into"):
        yield f"the same as {record['merged_into']}"
    if record.get("withdrawn"):
        yield "withdrawn"
    elif record.get("review"):
        yield record["review"]


def _format_tag(record: Mapping[str, Any], zone: tzinfo | None) -> str:
    start, end = (datetime.fromisoformat(record[name]) for name in ("started_at", "ended_at"))
    state = f"ended: {format_duration((end - start).total_seconds())}, "
    state = state if record["state"] == "end" else "began: "
    prefix = f"{format_datetime(start, zone)}  {record['source']}"
    return f"{prefix}  concept {record['concept']} {state}score {record['score']:.2f}"


def _format_verdict(record: Mapping[str, Any]) -> str:
    details = []
    if record["outcome"] != "failed":
        details.append(f"{format_duration(record['seconds'])} searched")
    if record["airings"]:
        matches = ", ".join(map(_format_match, record.get("matches", ())))
        summary = f"{record['copied']:.0%} copied, in {format_count(record['airings'], 'airing')}"
        details.append(f"{summary}: {matches}" if matches else summary)
    if record["reason"]:
        details.insert(len(details) * (record["outcome"] != "failed"), record["reason"])
    label = record["outcome"] + " (corrected)" * bool(record.get("revision"))
    return f"{record['path']}  {label}: {'; '.join(details)}"


def _format_match(match: Mapping[str, Any]) -> str:
    note = "" if match["meets_policy"] else " (below the policy)"
    return f"{match['reference']} {format_duration(match['file_seconds'])}{note}"


@contextmanager
def show_progress(label: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Show a bar on stderr if it is a terminal. Yield a function that sets the completed amount."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, soft_wrap=True)
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(label, total=total)
        yield lambda completed: bar.update(task, completed=completed)
