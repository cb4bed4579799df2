"""The route for the verdicts on watched files."""

import heapq
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query

from vcdstream.model.verdicts import Verdict, VerdictOutcome
from vcdstream_daemon.web import schemas
from vcdstream_daemon.web.context import ContextDependency

router = APIRouter(tags=["files"])


@router.get("/files", response_model=schemas.PageResponse[schemas.VerdictResponse])
def list_verdicts(
    context: ContextDependency,
    outcome: VerdictOutcome | None = None,
    search: Annotated[str, Query(description="Words in the path, or in a match.")] = "",
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    cursor: str = "",
) -> Any:
    """The verdict on each watched file, newest first."""
    words, last_key = search.casefold().split(), _parse_cursor(cursor)
    selected = (
        verdict
        for verdict in context.store.verdicts.iter_verdicts()
        if outcome in (None, verdict.outcome)
        and _get_sort_key(verdict) < last_key
        and all(word in _get_search_text(verdict) for word in words)
    )
    verdicts = heapq.nlargest(limit + 1, selected, key=_get_sort_key)
    page = verdicts[:limit]
    next_cursor = f"{page[-1].finished_at!r} {page[-1].path}" if verdicts[limit:] else None
    return {"items": [verdict.to_dict() for verdict in page], "cursor": next_cursor}


def _get_sort_key(verdict: Verdict) -> tuple[float, str]:
    return verdict.finished_at, verdict.path


def _parse_cursor(cursor: str) -> tuple[float, str]:
    finished_at, _, path = cursor.partition(" ")
    try:
        return float(finished_at or "inf"), path
    except ValueError:
        detail = f"Invalid cursor {cursor!r}: expected the cursor of the previous page."
        raise HTTPException(422, detail) from None


def _get_search_text(verdict: Verdict) -> str:
    texts = (text for m in verdict.matches for text in (m.reference, *m.metadata.values()))
    return " ".join([verdict.path, *texts]).casefold()
