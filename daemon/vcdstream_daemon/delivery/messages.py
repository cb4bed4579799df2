"""The readable messages that `booking` and `source` events become."""

from collections.abc import Mapping
from datetime import datetime, tzinfo
from typing import Any, Literal, NamedTuple

from vcdstream.util.clock import format_duration

_FAULT_LABELS = {"missed": "Missed", "aired short": "Aired short", "aired altered": "Aired altered"}


class Message(NamedTuple):
    title: str
    body: str
    severity: Literal["failure", "success", "info"]


def is_notifiable(record: Mapping[str, Any]) -> bool:
    """Return whether `record` reports or retracts an outage or a fault of a spot.

    A spot during an outage is `not monitored`, so the outage has only the messages of its source.
    """
    if record.get("event") != "booking":
        return record.get("event") == "source"
    statuses = record["status"], record["previous_status"]
    return (
        not record["historical"]
        and statuses[0] not in (statuses[1], "removed")
        and any(status in _FAULT_LABELS for status in statuses)
    )


def format_message(record: Mapping[str, Any], zone: tzinfo | None) -> Message:
    """Format a `booking` or a `source` event. Times are in `zone`."""
    if record["event"] == "source":
        return _format_source_message(record, zone)
    status, previous_status = record["status"], record["previous_status"]
    label = _FAULT_LABELS.get(status) or (
        f"Corrected to {status}" if previous_status else status.capitalize()
    )
    subject = f"{record['reference']} on {record['source']}"
    lines = [
        f"{subject}, booked for {format_slot(record, zone)}: {status}.",
        record["note"],
        previous_status and f"Earlier status: {previous_status}",
        record["airing"] and f"Airing: {record['airing']}",
        f"Schedule: {record['schedule']}",
    ]
    title = " ".join(f"{label}: {subject}".split())
    severity: Literal["failure", "info"] = "failure" if status in _FAULT_LABELS else "info"
    return Message(title, "\n".join(filter(None, lines)), severity)


def format_slot(record: Mapping[str, Any], zone: tzinfo | None) -> str:
    start, end = (_format_time(record[key], zone) for key in ("slot_start", "slot_end"))
    return start if start == end else f"{start} to {end.removeprefix(start.split()[0]).strip()}"


def _format_source_message(record: Mapping[str, Any], zone: tzinfo | None) -> Message:
    source, down_at = record["source"], record["down_at"]
    if record["state"] == "down":
        body = f"{source} has been down since {_format_time(down_at, zone)}"
        return Message(
            f"Down: {source}", ": ".join(filter(None, (body, record["cause"]))), "failure"
        )
    outage = datetime.fromisoformat(record["up_at"]) - datetime.fromisoformat(down_at)
    body = (
        f"{source} returned at {_format_time(record['up_at'], zone)}, "
        f"after {format_duration(outage.total_seconds())}."
    )
    return Message(f"Up again: {source}", body, "success")


def _format_time(timestamp: str, zone: tzinfo | None) -> str:
    return f"{datetime.fromisoformat(timestamp).astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"
