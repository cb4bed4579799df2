"""Routes for stored schedules."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field

from vcdstream_daemon.bookings.schedules import describe_bookings, describe_schedules
from vcdstream_daemon.web.context import RAW_BODY_OPENAPI, ContextDependency

router = APIRouter(tags=["schedules"])


class ScheduleQuery(BaseModel):
    """The options of `vcdstream schedules add`."""

    source: str | None = Field(None, description="Of rows that name none.")
    date_order: Literal["dmy", "mdy"] | None = None
    timezone: str | None = None
    day_start: str | None = None
    filename: str = Field("schedule", description="For messages.")


class ScheduleResponse(BaseModel):
    name: str
    stored_at: str
    start: str
    end: str
    statuses: dict[str, int] = Field(description="The number of bookings with each status.")


class ScheduleChangeResponse(BaseModel):
    name: str
    added: int
    kept: int
    removed: int
    warnings: list[str]


class BookingResponse(BaseModel):
    id: str
    source: str
    reference: str
    slot_start: str
    slot_end: str
    status: str
    note: str
    airing: str | None
    details: dict[str, str] = Field(description="The schedule's other columns.")


class BookingPageResponse(BaseModel):
    items: list[BookingResponse]
    total: int


@router.get("/schedules", response_model=list[ScheduleResponse])
def list_schedules(context: ContextDependency) -> Any:
    return describe_schedules(context.store)


@router.get("/schedules/{name:path}", response_model=BookingPageResponse)
def list_bookings(
    context: ContextDependency,
    name: str,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> Any:
    """In chronological order, each with its latest settlement."""
    bookings = context.store.bookings.list_schedule_bookings(name)
    items = describe_bookings(context.store, bookings[offset : offset + limit])
    return {"items": items, "total": len(bookings)}


@router.put(
    "/schedules/{name:path}", response_model=ScheduleChangeResponse, openapi_extra=RAW_BODY_OPENAPI
)
async def put_schedule(
    request: Request,
    context: ContextDependency,
    name: str,
    query: Annotated[ScheduleQuery, Query()],
) -> Any:
    """The body is a CSV or `.xlsx` schedule. It replaces any schedule of this name."""
    options = query.source, query.date_order, query.timezone, query.day_start
    async with context.receive_upload(request, query.filename) as path:
        return await context.run_job(
            request, "bookings.schedules:store_schedule", path, name, *options
        )


@router.delete("/schedules/{name:path}", status_code=204)
def remove_schedule(context: ContextDependency, name: str) -> None:
    context.store.bookings.remove_schedule(name)
