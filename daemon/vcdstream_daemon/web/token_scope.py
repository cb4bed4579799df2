"""What a limited token may see: the routes that are open to it, and its view of each record."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import PurePath
from typing import Annotated, Any, get_args

from fastapi import Depends, HTTPException, Request

from vcdstream.model.metadata import matches_metadata
from vcdstream.model.records import Event
from vcdstream.model.references import Reference
from vcdstream.store import Store
from vcdstream_daemon.web.context import ContextDependency

_OPEN_FLAG = "x-limited-tokens"
OPEN_TO_LIMITED_TOKENS = {_OPEN_FLAG: True}
"""The `openapi_extra` of a route that applies the token's scope. Other routes answer 403."""

_AIRING_EVENTS = (*get_args(Event), "correction")
_BOOKING_FIELDS = (
    "event",
    "id",
    "reference",
    "status",
    "previous_status",
    "slot_start",
    "slot_end",
    "metadata",
)
"""The others, such as the note and the name of the schedule, can refer to other clients."""


async def deny_closed_route(request: Request) -> None:
    """A dependency of every route, which runs before the route's own dependencies."""
    route = request.scope["route"]
    is_open = (route.openapi_extra or {}).get(_OPEN_FLAG) or route.path == request.app.openapi_url
    if request.state.metadata_scope is not None and not is_open:
        raise HTTPException(403, "This route is not available to a limited token.")


class TokenScope:
    """Filters and redacts records. It caches references, so it is for one request or batch."""

    def __init__(self, store: Store, where: dict[str, list[str]] | None) -> None:
        self.is_limited = where is not None
        self._where = where or {}
        self._get_reference = cache(store.shelf.get_reference)

    def filter_reference(self, reference: Reference) -> Reference | None:
        if not self.is_limited:
            return reference
        is_visible = matches_metadata(reference.metadata, self._where)
        return replace(reference, path="") if is_visible else None

    def filter_airing(self, record: dict[str, Any]) -> dict[str, Any] | None:
        """Return the visible form of a `LogEntry.to_dict`, or None if it is out of scope.

        The library's metadata applies only while it has the version that aired, because an id can
        be reused for another client's clip. An undecided airing needs all its versions in scope.
        """
        if not self.is_limited:
            return record
        reference, metadata = self._get_reference(record["reference"]), record["metadata"]
        if reference and reference.version == record["reference_version"]:
            metadata = reference.metadata
        if not matches_metadata(metadata, self._where) or not all(
            map(self._is_reference_visible, record["alternatives"])
        ):
            return None
        redacted = {"source": _redact_source(record), "reviewed_by": None, "review_note": None}
        return record | redacted | {"metadata": metadata}

    def filter_event(self, record: dict[str, Any]) -> dict[str, Any] | None:
        """Of the event stream, a limited token receives only its airings and bookings."""
        if not self.is_limited or record["event"] in _AIRING_EVENTS:
            return self.filter_airing(record)
        if (
            record["event"] == "booking"
            and matches_metadata(record["metadata"], self._where)
            and self._is_reference_visible(record["reference"])
        ):
            fields = {name: record.get(name) for name in _BOOKING_FIELDS}
            return fields | {"source": _redact_source(record)}
        return None

    def _is_reference_visible(self, id: str) -> bool:
        reference = self._get_reference(id)
        return bool(reference and self.filter_reference(reference))


def _redact_source(record: Mapping[str, Any]) -> str:
    """Return the source's name, without the directory if it is the path of a watched file."""
    path = PurePath(record["source"])
    return path.name if path.is_absolute() else str(record["source"])


async def _create_scope(request: Request, context: ContextDependency) -> TokenScope:
    return TokenScope(context.store, request.state.metadata_scope)


ScopeDependency = Annotated[TokenScope, Depends(_create_scope)]
