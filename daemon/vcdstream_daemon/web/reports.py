"""Routes for reports."""

from base64 import b64decode
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from vcdstream_daemon.web.context import RAW_BODY_OPENAPI, ContextDependency, WebContext
from vcdstream_daemon.web.token_scope import OPEN_TO_LIMITED_TOKENS

router = APIRouter(tags=["reports"])

_MEDIA_TYPES = {
    "html": "text/html",
    "csv": "text/csv",
    "json": "application/json",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


class ReportQuery(BaseModel):
    """The options of `vcdstream report`."""

    since: str | None = Field(None, alias="from")
    until: str | None = Field(None, alias="to")
    timezone: str | None = None
    day_start: str | None = None
    source: list[str] = []
    reference: list[str] = []
    where: list[str] = Field([], description="Conditions on metadata, as KEY=VALUE.")
    format: Literal["html", "csv", "json", "xlsx"] = "json"
    group_by: list[str] = Field([], description="Metadata keys, source, reference, day or daypart.")
    section: str | None = Field(None, description="Only this section, as CSV.")
    date_order: Literal["dmy", "mdy"] | None = Field(None, description="Of the schedule's dates.")
    tolerance: str | None = Field(None, description="How early or late a booked spot may begin.")
    filename: str = Field("schedule.csv", description="Of the schedule, for messages.")


@router.get("/report", response_class=Response, openapi_extra=OPEN_TO_LIMITED_TOKENS)
async def get_report(
    request: Request, context: ContextDependency, query: Annotated[ReportQuery, Query()]
) -> Any:
    """Airings by reference, source and day, with how much of the period was watched."""
    return await _render_report(request, context, query, None)


@router.post("/report", name="reconcile", response_class=Response, openapi_extra=RAW_BODY_OPENAPI)
async def reconcile_schedule(
    request: Request, context: ContextDependency, query: Annotated[ReportQuery, Query()]
) -> Any:
    """The same, checked against the body, which is a CSV or .xlsx schedule of booked spots."""
    async with context.receive_upload(request, query.filename) as schedule:
        return await _render_report(request, context, query, schedule)


async def _render_report(
    request: Request, context: WebContext, query: ReportQuery, schedule: Path | None
) -> Any:
    options = query.model_dump() | {"scope": getattr(request.state, "metadata_scope", None)}
    options["base_url"] = str(request.base_url).rstrip("/")
    format = options["format"] = "csv" if query.section else query.format
    data = await context.run_job(
        request, "web.report_job:render_requested_report", options, schedule
    )
    headers = {"Content-Disposition": f'attachment; filename="airings.{format}"'}
    return Response(
        b64decode(data),
        headers=headers,
        media_type=_MEDIA_TYPES[format],
    )
