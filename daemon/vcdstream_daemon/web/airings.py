"""Routes for the log of airings, its evidence, reviews and live events."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request
from fastapi.responses import FileResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from redis import RedisError

from vcdstream.model.alterations import list_alterations
from vcdstream.model.records import Extent, Span
from vcdstream.store.entries import LogEntry, Review
from vcdstream.store.feedback import FeedbackStore, UnknownAiringError
from vcdstream.store.log_reader import mask_cursor
from vcdstream.store.tokens import TokenStore
from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.evidence.clips import COMPACT_SUFFIX, EvidenceClip
from vcdstream_daemon.web import schemas
from vcdstream_daemon.web.context import ContextDependency, WebContext
from vcdstream_daemon.web.token_scope import OPEN_TO_LIMITED_TOKENS, ScopeDependency, TokenScope

router = APIRouter(tags=["airings"])

_EVENT_POLL_INTERVAL_SECONDS = 0.25
_MAX_REFERENCE_SPEED = 2.0
"""Reference seconds served for each second of evidence, which covers a sped-up copy."""
_TIME_DESCRIPTION = "A broadcast day, an ISO time, `yesterday` or `7d`."


def _get_log_entry(context: ContextDependency, scope: ScopeDependency, id: str) -> LogEntry:
    entry = context.store.log.get_entry(id)
    if entry and scope.filter_airing(entry.to_dict()):
        return entry
    raise UnknownAiringError(id)


RequestedEntry = Annotated[LogEntry, Depends(_get_log_entry)]


def _get_evidence_clip(context: WebContext, entry: LogEntry) -> EvidenceClip:
    return EvidenceClip(context.budget.evidence_directory, entry.airing.id)


@router.get(
    "/airings",
    response_model=schemas.PageResponse[schemas.LoggedAiringResponse],
    openapi_extra=OPEN_TO_LIMITED_TOKENS,
)
def list_airings(
    context: ContextDependency,
    scope: ScopeDependency,
    source: str | None = None,
    reference: str | None = None,
    since: Annotated[str | None, Query(alias="from", description=_TIME_DESCRIPTION)] = None,
    until: Annotated[str | None, Query(alias="to", description=_TIME_DESCRIPTION)] = None,
    extent: Extent | None = None,
    review: Literal["confirmed", "rejected", "none"] | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    cursor: str | None = None,
) -> Any:
    """Newest first. With `extent` or `review`, a page can be short and still have a cursor."""

    def matches_filters(entry: LogEntry) -> bool:
        return (
            extent in (None, entry.airing.extent)
            and not (review == "none" and entry.review)
            and (not scope.is_limited or bool(scope.filter_airing(entry.to_dict())))
        )

    if cursor and scope.is_limited:
        cursor = context.store.log.unmask_cursor(cursor)
    calendar = context.calendar
    page = context.store.log.get_page(
        source,
        reference,
        calendar.parse_time(since) if since else None,
        calendar.parse_time(until, end=True) if until else None,
        review=None if review == "none" else review,
        predicate=matches_filters,
        limit=limit,
        cursor=cursor,
    )
    return {
        "items": [scope.filter_airing(entry.to_dict()) for entry in page.entries],
        "cursor": mask_cursor(page.cursor) if page.cursor and scope.is_limited else page.cursor,
    }


@router.get(
    "/airings/{id}",
    response_model=schemas.AiringDetailResponse,
    openapi_extra=OPEN_TO_LIMITED_TOKENS,
)
def get_airing(context: ContextDependency, scope: ScopeDependency, entry: RequestedEntry) -> Any:
    clip = _get_evidence_clip(context, entry)
    metadata = clip.read_metadata()
    state = "ready" if metadata and clip.find_media_path() else "none"
    evidence = {
        "state": "recording" if clip.is_recording() else state,
        "has_picture": clip.image_path.exists(),
        "start": metadata and metadata.start,
        "end": metadata and metadata.end,
    }
    suppressed_count = len(FeedbackStore(context.store).list_suppressed_airings(clip.id))
    record = scope.filter_airing(entry.to_dict())
    assert record  # `_get_log_entry` has applied the same scope.
    return record | {
        "evidence": evidence,
        "silenced": suppressed_count,
        "alterations": list_alterations(record),
    }


@router.get("/airings/{id}/clip", response_class=FileResponse, openapi_extra=OPEN_TO_LIMITED_TOKENS)
async def get_clip(
    request: Request, context: ContextDependency, entry: RequestedEntry, original: bool = False
) -> Any:
    """The feed, as an MP4 that browsers play, or with `original` as it is stored."""
    clip = _get_evidence_clip(context, entry)
    media_path = clip.find_media_path()
    if clip.is_recording():
        raise HTTPException(409, "The clip is still being recorded.")
    if media_path is None:
        raise HTTPException(404, "There is no clip of this airing on this machine.")
    if not original and media_path.suffix != COMPACT_SUFFIX:
        media_path = await context.get_playable_path(
            request, "evidence.jobs:transcode_clip_for_playback", media_path
        )
    return FileResponse(
        media_path, filename=clip.id + media_path.suffix, content_disposition_type="inline"
    )


@router.get(
    "/airings/{id}/reference", response_class=FileResponse, openapi_extra=OPEN_TO_LIMITED_TOKENS
)
async def get_matched_stretch(
    request: Request, context: ContextDependency, entry: RequestedEntry
) -> Any:
    """The interval of the reference that aired, as an MP4."""
    start, end = entry.airing.reference_span
    span = Span(
        start, min(end, start + _MAX_REFERENCE_SPEED * context.settings.evidence_max_seconds)
    )
    version = entry.airing.reference_version
    return FileResponse(
        await context.get_playable_path(
            request, "evidence.jobs:transcode_reference_for_playback", version, span
        )
    )


@router.get(
    "/airings/{id}/picture", response_class=FileResponse, openapi_extra=OPEN_TO_LIMITED_TOKENS
)
def get_picture(context: ContextDependency, entry: RequestedEntry) -> Any:
    """The feed beside the reference, as a JPEG."""
    image_path = _get_evidence_clip(context, entry).image_path
    if not image_path.exists():
        raise HTTPException(404, "There is no picture of this airing on this machine.")
    return FileResponse(image_path, filename=image_path.name, content_disposition_type="inline")


@router.put("/airings/{id}/review")
async def review_airing(
    request: Request, context: ContextDependency, entry: RequestedEntry, body: schemas.ReviewRequest
) -> schemas.ReviewResponse:
    """Confirm or reject. The token's name, the time and the note are recorded."""
    return await _apply_review(request, context, entry, body.review, body.note)


@router.delete("/airings/{id}/review")
async def undo_review(
    request: Request, context: ContextDependency, entry: RequestedEntry
) -> schemas.ReviewResponse:
    """Remove a review. The airings that a rejection suppressed are now logged."""
    return await _apply_review(request, context, entry, None)


@router.put("/airings/{id}/version", response_model=schemas.LoggedAiringResponse)
def choose_version(
    context: ContextDependency, entry: RequestedEntry, body: schemas.VersionRequest
) -> Any:
    """Set which version an undecided airing was."""
    return context.store.log.choose_version(entry.airing.id, body.reference).to_dict()


async def _apply_review(
    request: Request, context: WebContext, entry: LogEntry, review: Review | None, note: str = ""
) -> schemas.ReviewResponse:
    id, silences = entry.airing.id, False
    restored = await asyncio.to_thread(
        FeedbackStore(context.store).set_review,
        id,
        review,
        reviewer=request.state.token_name,
        note=note,
    )
    if review == "rejected" and _get_evidence_clip(context, entry).find_media_path():
        with suppress(VcdstreamError):  # The review is stored; signing is retried later.
            silences = await context.run_job(request, "evidence.jobs:sign_rejection", id)
    return schemas.ReviewResponse(id=id, review=review, silences=silences, restored=restored)


def _get_stream_position(
    context: ContextDependency,
    last_event_id: Annotated[str | None, Header(pattern=r"^\d{1,18}-\d{1,18}$")] = None,
) -> str:
    return last_event_id or context.store.events.get_last_id()


def _read_visible_events(
    request: Request, context: WebContext, after: str
) -> list[tuple[str, dict[str, Any] | None]] | None:
    """Return events, with None for each record out of scope. Returns None after a revocation."""
    store, session_key = context.store, request.state.session_key
    events = store.events.read_events(after)
    if session_key and not TokenStore(store.redis).find_token(session_key):
        return None
    scope = TokenScope(store, request.state.metadata_scope)
    return [(id, scope.filter_event(record)) for id, record in events]


@router.get("/events", response_class=EventSourceResponse, openapi_extra=OPEN_TO_LIMITED_TOKENS)
async def follow_events(
    request: Request,
    context: ContextDependency,
    after: Annotated[str, Depends(_get_stream_position)],
) -> AsyncIterator[ServerSentEvent]:
    """Each record from now on, or after `Last-Event-ID`, as server-sent events."""
    yield ServerSentEvent(id=after, comment="connected")
    with suppress(RedisError):  # The stream ends, and the client resumes from its last id.
        while not request.app.state.closing:
            events = await asyncio.to_thread(_read_visible_events, request, context, after)
            if events is None:
                return
            for after, record in events:
                if record:
                    yield ServerSentEvent(id=after, data=record)
            await asyncio.sleep(0 if events else _EVENT_POLL_INTERVAL_SECONDS)
