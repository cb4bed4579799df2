"""Routes for the state of the monitor and of its sources."""

import time
from base64 import b64decode
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response

from vcdstream.model.records import Span
from vcdstream.store.coverage import NOT_RUNNING, CoverageGap, CoverageStore
from vcdstream.store.keys import get_source_picture_key
from vcdstream.store.tags import TagStore
from vcdstream_daemon.archive import frames_request
from vcdstream_daemon.evidence.disk_budget import BYTES_PER_GB
from vcdstream_daemon.web import schemas
from vcdstream_daemon.web.context import ContextDependency
from vcdstream_daemon.web.schemas import TimelineInterval
from vcdstream_daemon.web.token_scope import OPEN_TO_LIMITED_TOKENS, ScopeDependency

router = APIRouter(tags=["sources"])

_MAX_TIMELINE_AIRINGS = 1000
_RECENT_SOURCE_SECONDS = 7 * 86400
# Coverage is written in batches, so the most recent seconds are not yet a gap.
_COVERAGE_WRITE_DELAY_SECONDS = 25


@router.get("/status", openapi_extra=OPEN_TO_LIMITED_TOKENS)
def get_status(context: ContextDependency, scope: ScopeDependency) -> schemas.StatusResponse:
    calendar = context.calendar
    if scope.is_limited:
        reference_count = sum(bool(scope.filter_reference(r)) for r in context.list_references())
    else:
        reference_count = context.store.shelf.count_references()
    return schemas.StatusResponse(
        references=reference_count,
        timezone=str(calendar.zone),
        day_start=f"{calendar.day_start:%H:%M}",
        today=calendar.get_broadcast_day(time.time()).isoformat(),
        max_upload_bytes=round(context.settings.max_upload_gb * BYTES_PER_GB),
        notes={} if scope.is_limited else context.store.live.get_announcements(),
        limited=scope.is_limited,
    )


@router.get("/sources", response_model=schemas.PageResponse[schemas.SourceResponse])
def list_sources(context: ContextDependency) -> Any:
    """Live sources with their health, then the other channels that were watched this week."""
    store, now = context.store, time.time()
    statuses = sorted(store.live.list_statuses(), key=lambda status: status.name)
    with store.volatile.pipeline(transaction=False) as batch:
        for status in statuses:
            batch.exists(get_source_picture_key(status.name))
        snapshot_flags = batch.execute()
    items = [
        asdict(status) | {"has_picture": bool(has_snapshot)}
        for status, has_snapshot in zip(statuses, snapshot_flags, strict=True)
    ]
    for name in sorted({*store.coverage.list_sources()} - {status.name for status in statuses}):
        if store.coverage.get_searched_spans(name, Span(now - _RECENT_SOURCE_SECONDS, now)):
            items.append({"name": name, "state": "not live"})
    return {"items": items}


@router.get("/pictures/{source:path}", response_class=Response)
def get_latest_picture(context: ContextDependency, source: str) -> Response:
    """What a live source shows now, as a JPEG."""
    if picture := context.store.volatile.get(get_source_picture_key(source)):
        return Response(picture, media_type="image/jpeg", headers={"Cache-Control": "no-store"})
    raise HTTPException(404, "This source has shown no picture in the last minute.")


@router.get("/frames/{source:path}", response_class=Response)
async def get_contact_sheet(
    request: Request,
    context: ContextDependency,
    source: str,
    middle: Annotated[str, Query(alias="time", description="An ISO time, `18:30` or `10m`.")],
    seconds: float = frames_request.DEFAULT_SHEET_SECONDS,
) -> Response:
    """What a source showed for `seconds` around `time`, as a JPEG of its archived frames."""
    span = frames_request.parse_sheet_span(context.calendar, middle, seconds)
    encoded = await context.run_job(request, "web.frames_job:encode_contact_sheet", source, span)
    if encoded is None:
        raise HTTPException(
            404, frames_request.NO_FRAMES_MESSAGE.format(source=source, time=middle)
        )
    return Response(b64decode(encoded), media_type="image/jpeg")


@router.get("/timelines/{source:path}")
def get_timeline(
    context: ContextDependency, source: str, hours: Annotated[float, Query(gt=0, le=24 * 31)] = 1
) -> schemas.TimelineResponse:
    """The last hours of a source: what was searched, the gaps, and what aired."""
    store, now = context.store, time.time()
    period = Span(now - hours * 3600, now)
    interval, gaps = (
        TimelineInterval.from_span(period),
        _get_settled_gaps(store.coverage, source, period),
    )
    page = store.log.get_page(source, None, *period, limit=_MAX_TIMELINE_AIRINGS)
    airings = [entry.airing for entry in page.entries if entry.review != "rejected"]
    tags = TagStore(store.redis).list_tags(source, period)
    return schemas.TimelineResponse(
        since=interval.started_at,
        until=interval.ended_at,
        searched=[
            TimelineInterval.from_span(span)
            for span in store.coverage.get_searched_spans(source, period)
        ],
        gaps=[TimelineInterval.from_span(gap.span, gap.cause) for gap in gaps],
        unhealthy=[
            TimelineInterval.from_span(unhealthy.span, unhealthy.kind)
            for unhealthy in store.coverage.get_unhealthy_intervals(source, period)
        ],
        tags=[TimelineInterval.from_span(tag.span, tag.concept) for tag in tags],
        airings=[
            TimelineInterval(
                started_at=airing.started_at,
                ended_at=airing.ended_at,
                label=airing.reference,
                id=airing.id,
            )
            for airing in airings
            if airing.started_at and airing.ended_at
        ],
        more=page.cursor is not None,
    )


def _get_settled_gaps(coverage: CoverageStore, source: str, period: Span) -> list[CoverageGap]:
    """Return the gaps, except before the source was first watched and within the write delay."""
    gaps = coverage.get_gaps(source, period)
    if gaps and gaps[0].cause == NOT_RUNNING:
        gap_start = gaps[0].span.start
        gaps = gaps if coverage.get_searched_spans(source, Span(0, gap_start + 0.001)) else gaps[1:]
    stored_until = period.end - _COVERAGE_WRITE_DELAY_SECONDS
    return [gap for gap in gaps if gap.span.start < stored_until or gap.span.end < period.end]
