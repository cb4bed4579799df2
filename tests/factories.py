"""Factories of airing and reference records, for tests that need no media."""

import secrets
from datetime import UTC, datetime

from vcdstream.model.records import Airing
from vcdstream.model.references import Reference

NOON = datetime(2027, 3, 1, 12, tzinfo=UTC).timestamp()


def make_airing(
    at=NOON,
    matched=(0, 30),
    reference_seconds=30,
    event="end",
    source="one",
    reference="ad",
    **overrides,
):
    """Return an airing of the interval `matched` of a reference that starts at Unix time `at`."""
    start, end = matched
    coverage = (end - start) / reference_seconds
    values = {
        "id": secrets.token_hex(8),
        "started_at": datetime.fromtimestamp(at + start, UTC),
        "ended_at": datetime.fromtimestamp(at + end, UTC),
        "source_start": 100.0 + start,
        "source_end": 100.0 + end,
        "reference_start": float(start),
        "reference_end": float(end),
        "score": 0.9,
        "coverage": coverage,
        "extent": "full" if coverage >= 0.95 else "partial",
        "media": ("video",),
    }
    return Airing(event=event, source=source, reference=reference, **values | overrides)


def make_reference(id="ad", version=None, seconds=30.0, **overrides):
    path = f"/clips/{id}.mp4"
    return Reference(id, version or f"{id}-1", path, "0" * 64, seconds, ("video",), (), **overrides)
