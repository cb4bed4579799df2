"""Routes for the library, and for checking one file against it."""

import asyncio
from bisect import bisect_right
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.responses import FileResponse, JSONResponse

from vcdstream.library import Library
from vcdstream.model.records import Span
from vcdstream.model.references import Reference
from vcdstream_daemon.ingest import importer
from vcdstream_daemon.web import schemas
from vcdstream_daemon.web.context import RAW_BODY_OPENAPI, ContextDependency
from vcdstream_daemon.web.token_scope import OPEN_TO_LIMITED_TOKENS, ScopeDependency

router = APIRouter(tags=["library"])

Filename = Annotated[str, Query(description="For messages, and as a hint of the format.")]
_DECODE_JOB_TIMEOUT_SECONDS = 3600


def _find_reference(context: ContextDependency, scope: ScopeDependency, id: str) -> Reference:
    stored = context.store.shelf.get_reference(id)
    if reference := stored and scope.filter_reference(stored):
        return reference
    raise HTTPException(404, f"No reference has the id {id!r}.")


RequestedReference = Annotated[Reference, Depends(_find_reference)]


@router.get(
    "/references",
    response_model=schemas.ReferencePageResponse,
    openapi_extra=OPEN_TO_LIMITED_TOKENS,
)
def list_references(
    context: ContextDependency,
    scope: ScopeDependency,
    search: Annotated[str, Query(description="Words in the id or the metadata.")] = "",
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    cursor: str = "",
) -> Any:
    """Ordered by id."""
    references = list(filter(None, map(scope.filter_reference, context.list_references())))
    for word in search.casefold().split():
        references = [
            r for r in references if word in " ".join([r.id, *r.metadata.values()]).casefold()
        ]
    start_index = bisect_right(references, cursor, key=lambda reference: reference.id)
    items = references[start_index : start_index + limit]
    has_more = start_index + limit < len(references)
    return {"items": items, "cursor": items[-1].id if has_more else None, "total": len(references)}


@router.get(
    "/references/{id:path}",
    response_model=schemas.ReferenceResponse,
    openapi_extra=OPEN_TO_LIMITED_TOKENS,
)
def get_reference(reference: RequestedReference) -> Any:
    return reference


@router.put(
    "/references/{id:path}",
    response_model=schemas.AddReferenceResponse,
    openapi_extra=RAW_BODY_OPENAPI,
)
async def add_reference(
    request: Request,
    context: ContextDependency,
    id: str,
    filename: Filename = "",
    replace: bool = False,
) -> Any:
    """The body is the file. The response is sent once it is in the library."""
    previous_reference = await asyncio.to_thread(context.store.shelf.get_reference, id)
    async with context.receive_upload(request, filename or id) as path:
        added = await context.run_job(
            request,
            "web.upload_jobs:add_uploaded_reference",
            path,
            id,
            replace,
            timeout_seconds=_DECODE_JOB_TIMEOUT_SECONDS,
        )
    if previous_reference:
        await asyncio.to_thread(context.discard_upload, previous_reference.path)
    return added


@router.patch("/references/{id:path}", response_model=schemas.ReferenceResponse)
def amend_reference(
    context: ContextDependency, reference: RequestedReference, body: schemas.ReferenceUpdateRequest
) -> Any:
    """Replace the metadata, the excluded intervals, or both."""
    return Library(context.store.shelf).edit_reference(
        reference.id, metadata=body.metadata, excluded=body.excluded
    )


@router.delete("/references/{id:path}", status_code=204)
def remove_reference(context: ContextDependency, reference: RequestedReference) -> None:
    """Its past airings stay."""
    importer.remove_reference(context.store, reference.id)
    context.discard_upload(reference.path)


@router.get(
    "/previews/{id:path}", response_class=FileResponse, openapi_extra=OPEN_TO_LIMITED_TOKENS
)
async def preview_reference(
    request: Request, context: ContextDependency, reference: RequestedReference
) -> Any:
    """The start of a reference, as an MP4."""
    span = Span(0.0, min(reference.seconds, context.settings.evidence_max_seconds))
    return FileResponse(
        await context.get_playable_path(
            request, "evidence.jobs:transcode_reference_for_playback", reference.version, span
        )
    )


@router.post("/checks", response_model=schemas.CheckResponse, openapi_extra=RAW_BODY_OPENAPI)
async def check_file(request: Request, context: ContextDependency, filename: Filename = "") -> Any:
    """Search the body, which is a file, for the library's clips. Nothing is kept or logged."""
    async with context.receive_upload(request, filename) as path:
        result = await context.run_job(
            request,
            "web.upload_jobs:scan_uploaded_file",
            path,
            timeout_seconds=_DECODE_JOB_TIMEOUT_SECONDS,
        )
    if result["problem"] and not result["verdict"]["seconds"]:
        return JSONResponse({"detail": result["problem"], "verdict": result["verdict"]}, 422)
    return result
