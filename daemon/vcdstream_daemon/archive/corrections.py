"""Decides whether a look-back airing corrects the entry that the log already has in its slot.

One slot has one entry. The archive is too coarse to tell two versions apart, so the entry's
evidence clip, which holds the source's own packets, is scanned for both.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import timedelta

from vcdstream.archive.comparison import compute_region_homography
from vcdstream.library import Library
from vcdstream.matching import thresholds
from vcdstream.matching.version_resolver import compute_screen_overlap
from vcdstream.model.identity import BOUNDARY_TOLERANCE_SECONDS, get_airing_span, is_mostly_within
from vcdstream.model.records import Airing, Span
from vcdstream.model.references import InMemoryReferenceStore, Reference, ReferenceStore
from vcdstream.scanner import scan
from vcdstream.store.entries import LogEntry
from vcdstream.util.errors import LibraryError, MediaError
from vcdstream_daemon.evidence.clips import EvidenceClip
from vcdstream_daemon.evidence.disk_budget import DiskBudget
from vcdstream_daemon.settings import Settings

log = logging.getLogger(__name__)

_MAX_CLIP_TIME_ERROR_SECONDS = 0.5
"""A clip's origin can be a decoding time, which precedes the first frame by the reorder delay."""


class _ReferenceSubset(InMemoryReferenceStore):
    """Some of the references of `parent`, whose blobs are read from there."""

    def __init__(self, parent: ReferenceStore, references: Iterable[Reference]) -> None:
        super().__init__()
        self._parent = parent
        for reference in references:
            self.put_reference(reference, {}, None)

    def get_blobs(self, versions: Sequence[str], name: str) -> list[bytes | None]:
        return self._parent.get_blobs(versions, name)


def find_displaced_entry(airing: Airing, entries: Iterable[LogEntry]) -> LogEntry | None:
    """Return the counted entry of another version that claims the slot of `airing`."""
    span = get_airing_span(airing)
    displaced = [
        entry
        for entry in entries
        if entry.review != "rejected"
        and entry.airing.event == "end"
        and entry.airing.extent != "fragment"
        and _is_other_version(airing, entry.airing)
        and is_mostly_within(get_airing_span(entry.airing), span)
        and (_is_decided(airing) or is_mostly_within(span, get_airing_span(entry.airing)))
        and _shares_region_or_audio(airing, entry.airing)
    ]
    return max(displaced, key=lambda entry: entry.airing.source_span.seconds, default=None)


def build_correction(
    entry: LogEntry,
    airing: Airing,
    new_references: Sequence[Reference],
    settings: Settings,
    reference_store: ReferenceStore,
) -> Airing | None:
    """Return the record that replaces `entry`, or None unless another reference is proven."""
    logged = entry.airing
    is_longer = airing.source_span.seconds > logged.source_span.seconds + BOUNDARY_TOLERANCE_SECONDS
    if is_longer:  # The clip does not hold all of it, and the archive suffices.
        return airing if _is_decided(airing) else None
    old_reference = reference_store.get_reference(logged.reference)
    is_faithful = logged.differences == () or (logged.differences is None and not old_reference)
    if logged.extent == "full" and is_faithful:
        return None  # A faithful airing stays with the id under which it was booked.
    ids = {airing.reference, *airing.alternatives}
    references = {reference.id: reference for reference in new_references if reference.id in ids}
    subset = _ReferenceSubset(reference_store, filter(None, [*references.values(), old_reference]))
    clip = EvidenceClip(DiskBudget.from_settings(settings).evidence_directory, logged.id)
    for rescanned in _scan_evidence(clip, logged, subset):
        is_new = rescanned.reference in references and _is_other_version(rescanned, logged)
        if is_new and rescanned.differences == () and _is_decided(rescanned):
            return rescanned
    return airing if logged.extent == "partial" and _is_decided(airing) else None


def _is_decided(airing: Airing) -> bool:
    return airing.extent == "full" and not airing.alternatives


def _is_other_version(airing: Airing, logged: Airing) -> bool:
    """Return whether `airing` names another reference, or the replacement of an altered one."""
    if {airing.reference, *airing.alternatives} != {logged.reference}:
        return True
    return bool(logged.differences) and airing.reference_version != logged.reference_version


def _shares_region_or_audio(a: Airing, b: Airing) -> bool:
    if a.transform.region and b.transform.region:
        homographies = map(compute_region_homography, (a.transform.region, b.transform.region))
        return compute_screen_overlap(*homographies) > thresholds.MIN_COMPETING_SCREEN_OVERLAP
    return "audio" in a.media and "audio" in b.media


def _scan_evidence(clip: EvidenceClip, logged: Airing, references: ReferenceStore) -> list[Airing]:
    """Return the airings in the slot of `logged` in its clip, in the times of `logged`."""
    path, metadata = clip.find_media_path(), clip.read_metadata()
    if not path or not metadata:
        return []
    try:
        airings = list(scan(path, Library(references)))
    except (OSError, LibraryError, MediaError) as error:
        log.warning("cannot scan the evidence of airing %s: %s", logged.id, error)
        return []
    clip_span = Span(metadata.start, metadata.end)
    return [
        _shift_airing(airing, logged, airing.source_start - metadata.start)
        for airing in airings
        if is_mostly_within(airing.source_span, clip_span)
    ]


def _shift_airing(airing: Airing, logged: Airing, delay_seconds: float) -> Airing:
    """Return `airing` with the source of `logged`, starting `delay_seconds` after it."""
    if abs(delay_seconds) < _MAX_CLIP_TIME_ERROR_SECONDS:
        delay_seconds = 0.0
    start, seconds = logged.source_start + delay_seconds, airing.source_span.seconds
    started_at = logged.started_at and logged.started_at + timedelta(seconds=delay_seconds)
    return replace(
        airing,
        source=logged.source,
        source_start=round(max(start, 0.0), 3),
        source_end=round(start + seconds, 3),
        started_at=started_at,
        ended_at=started_at and started_at + timedelta(seconds=seconds),
    )
