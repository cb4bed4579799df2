"""`vcdstream status`."""

import time
from datetime import UTC, datetime, tzinfo
from typing import TYPE_CHECKING, Any

import typer

from vcdstream.model import spans
from vcdstream.model.records import Span, format_timestamp
from vcdstream.util.clock import find_zone, format_duration
from vcdstream.util.columns import format_columns
from vcdstream.util.text import format_count, join_lines
from vcdstream_daemon.cli import common, formatters

if TYPE_CHECKING:
    from vcdstream.store import Store
    from vcdstream_daemon.settings import Settings

_SECONDS_PER_DAY = 86400
_SECONDS_PER_WEEK = 7 * _SECONDS_PER_DAY
_BYTES_PER_AIRING = 1500
"""The approximate Redis memory of an airing's record and index entries."""


def show_status(json: common.JsonOption = False) -> None:
    """Show the store, the library and each source. Exits with 1 if something needs attention."""
    settings = common.load_cli_settings()
    zone = find_zone(settings.timezone)
    with common.open_cli_store(settings) as store:
        status = _collect_status(settings, store) | {"timezone": str(zone)}
    if json:
        common.print_json(status)
    else:
        common.print_result(_format_status(status, zone))
    if status["warnings"]:
        raise typer.Exit(1)


def _collect_status(settings: "Settings", store: "Store") -> dict[str, Any]:
    from vcdstream_daemon.cli.status_warnings import find_warnings

    now = time.time()
    totals, memory = store.shelf.get_totals(), store.get_memory_usage()
    references = store.shelf.list_references()
    recent = [reference for reference in references if reference.added_at > now - _SECONDS_PER_WEEK]
    growth = sum(
        reference.size for reference in recent
    ) + _BYTES_PER_AIRING * store.log.count_entries(since=now - _SECONDS_PER_WEEK)
    sources, activity = _collect_source_statuses(store, now), store.live.get_announcements()
    return {
        "store": {
            "name": store.name if settings.redis_url else f"private Redis in {settings.data_dir}",
            "bytes": memory.used or None,
            "limit_bytes": memory.limit,
            "growth_bytes_a_day": round(growth / 7),
            "last_backup_at": _format_unix_time(store.get_last_backup_time()),
        },
        "library": {
            "references": totals.references,
            "seconds": totals.seconds,
            "bytes": totals.size,
            "detail_pending": sum(
                reference.needs_backfill and not reference.detail_error for reference in references
            ),
        },
        "airings": {
            "total": store.log.count_entries(),
            "last_day": store.log.count_entries(since=now - _SECONDS_PER_DAY),
        },
        "files": store.verdicts.count_by_outcome(),
        "sources": sources,
        "activity": activity,
        "warnings": find_warnings(settings, store, sources, activity),
    }


def _format_unix_time(unix_time: float | None) -> str | None:
    return format_timestamp(datetime.fromtimestamp(unix_time, UTC)) if unix_time else None


def _format_local_time(timestamp: str, zone: tzinfo) -> str:
    return formatters.format_datetime(datetime.fromisoformat(timestamp), zone)


def _collect_source_statuses(store: "Store", now: float) -> list[dict[str, Any]]:
    """Return the status of each source that is being watched, or was searched in the last week."""
    from vcdstream.store.live_status import SourceStatus

    live = {source.name: source for source in store.live.list_statuses()}
    records = []
    for name in sorted({*live, *store.coverage.list_sources()}):
        until = store.coverage.get_searched_until(name)
        if name not in live and (until or 0) < now - _SECONDS_PER_WEEK:
            continue
        default_state = "recorded" if store.coverage.is_recorded(name) else "not running"
        record = live.get(name, SourceStatus(name, default_state)).to_dict()
        record["searched_until"] = until
        for field in ("last_frame_at", "searched_until"):
            record[field] = _format_unix_time(record[field])
        searched = store.coverage.get_searched_spans(name, Span(now - _SECONDS_PER_DAY, now))
        record["searched_seconds_last_day"] = round(spans.sum_seconds(searched), 1)
        record["airings_last_day"] = store.log.count_entries(name, since=now - _SECONDS_PER_DAY)
        records.append(record)
    return records


def _format_status(status: dict[str, Any], zone: tzinfo) -> str:
    from vcdstream.util.byte_sizes import format_byte_size

    store, library, airings = status["store"], status["library"], status["airings"]
    memory_usage = f"{format_byte_size(store['bytes'])} used" if store["bytes"] else "not reported"
    backup_time = store["last_backup_at"]
    if store["limit_bytes"]:
        memory_usage += f" of {format_byte_size(store['limit_bytes'])}"
    if growth := store["growth_bytes_a_day"]:
        memory_usage += f", grew by {format_byte_size(growth)} a day in the last week"
    references = format_count(library["references"], "reference")
    duration, size = format_duration(library["seconds"]), format_byte_size(library["bytes"])
    rows = [
        ("Store", store["name"]),
        ("Memory", memory_usage),
        ("Last backup", _format_local_time(backup_time, zone) if backup_time else "none"),
        ("Time zone", status["timezone"]),
        ("Library", f"{references}, {duration}, {size}"),
        ("Airings", f"{airings['total']:,}, with {airings['last_day']:,} in the last 24 hours"),
    ]
    if pending_count := library["detail_pending"]:
        pending = format_count(pending_count, "reference")
        rows.append(("Detail", f"is added to {pending} by the next run or scan"))
    if any(status["files"].values()):
        rows.append(
            (
                "Files",
                ", ".join(f"{count:,} {outcome}" for outcome, count in status["files"].items()),
            )
        )
    for topic, announcement in status["activity"].items():
        rows.append(
            (topic[:1].upper() + topic[1:], announcement["text"])
        )  # A topic may contain a path.
    parts: list[str] = [format_columns(rows), "No live source is being watched."]
    if status["sources"]:
        header = ("SOURCE", "STATE", "LAG", "SEARCHED (24 H)", "AIRINGS (24 H)", "DETAIL")
        parts[1] = format_columns(
            [header, *(_format_source_row(source, zone) for source in status["sources"])],
            right_aligned=[2, 3, 4],
        )
    warnings = [f"warning: {warning}" for warning in status["warnings"]]
    return join_lines([parts[0], "", parts[1], *(["", *warnings] if warnings else [])])


def _format_source_row(source: dict[str, Any], zone: tzinfo) -> tuple[object, ...]:
    detail = source["detail"] or source["url"]
    if not detail and (until := source["searched_until"]):
        detail = f"searched until {_format_local_time(until, zone)}"
    return (
        source["name"],
        ", ".join([source["state"], *source["conditions"]]),
        format_duration(source["lag"]) if source["state"] == "up" else "",
        format_duration(source["searched_seconds_last_day"]),
        source["airings_last_day"],
        detail,
    )
