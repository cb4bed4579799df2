"""The operations on clips that need a decoder. Each is a target for `call_in_subprocess`."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from secrets import token_hex

import av

from vcdstream.media.proxy import ProxyReader
from vcdstream.model.records import Span
from vcdstream.model.references import Reference
from vcdstream.store import Store
from vcdstream.store.feedback import FeedbackStore
from vcdstream.util.errors import LibraryError, MediaError
from vcdstream_daemon.evidence.clips import COMPACT_SUFFIX, TEMPORARY_SUFFIX, EvidenceClip
from vcdstream_daemon.evidence.disk_budget import DiskBudget
from vcdstream_daemon.evidence.signatures import (
    can_identify_repeats,
    compute_signature,
    encode_signature,
)
from vcdstream_daemon.evidence.transcoder import (
    COMPACT_PROFILE,
    KEYFRAME_PROFILE,
    PLAYBACK_PROFILE,
    TranscodeProfile,
    encode_mp4,
    transcode_clip,
)
from vcdstream_daemon.settings import Settings

_KEYFRAME_MARGIN_SECONDS = 2.0
"""Compaction keeps only the key frames this close to the airing, since each is slow to decode."""


def transcode_clip_for_playback(
    settings: Settings, store: Store, media_path: Path, output_path: Path
) -> None:
    with _create_atomically(output_path) as temporary_path:
        transcode_clip(media_path, temporary_path, PLAYBACK_PROFILE)


def transcode_reference_for_playback(
    settings: Settings, store: Store, version: str, span: Span, output_path: Path
) -> None:
    """Transcode `span` of the original file if that is unchanged, or else of the proxy."""
    reference = store.shelf.get_by_version(version)
    if reference is None:
        raise LibraryError("the reference has been removed or replaced")
    with _create_atomically(output_path) as temporary_path:
        if _has_original_file(reference):
            offset = reference.cut[0]
            file_span = Span(offset + span.start, offset + span.end)
            transcode_clip(Path(reference.path), temporary_path, PLAYBACK_PROFILE, file_span)
        elif "video" in reference.media:
            times, images = ProxyReader(store.shelf).read_frames(reference, *span)
            frames = (av.VideoFrame.from_ndarray(image, "gray") for image in images)
            timed_frames = zip((times - times[0]).tolist(), frames, strict=True)
            encode_mp4(temporary_path, PLAYBACK_PROFILE, timed_frames)
        else:
            raise MediaError("the reference's original file is not on this machine")


def compact_clips(settings: Settings, store: Store, airing_ids: list[str]) -> None:
    """Replace clips with smaller ones that keep their modification times.

    If a clip fails, the others are still processed, and the last `MediaError` is raised.
    """
    profile = COMPACT_PROFILE if settings.shrink_with_motion else KEYFRAME_PROFILE
    directory = DiskBudget.from_settings(settings).evidence_directory
    failure = None
    for airing_id in airing_ids:
        try:
            _compact_clip(EvidenceClip(directory, airing_id), store, profile)
        except MediaError as error:
            failure = error
    if failure:
        raise failure


def _compact_clip(clip: EvidenceClip, store: Store, profile: TranscodeProfile) -> None:
    media_path, compact_path = clip.find_media_path(), clip.get_path(COMPACT_SUFFIX)
    if media_path is None or media_path == compact_path:
        return
    original_stat = media_path.stat()
    if metadata := clip.read_metadata():
        start = max(metadata.start - _KEYFRAME_MARGIN_SECONDS, 0.0)
        end = metadata.end + _KEYFRAME_MARGIN_SECONDS
        profile = replace(profile, keyframe_span=Span(start, end))
    with _create_atomically(compact_path) as temporary_path:
        transcode_clip(media_path, temporary_path, profile)
        os.utime(temporary_path, (original_stat.st_atime, original_stat.st_mtime))
    entry = store.log.get_entry(clip.id)
    is_confirmed = entry and entry.review == "confirmed"
    if is_confirmed or compact_path.stat().st_size >= original_stat.st_size:
        compact_path.unlink()
    else:
        media_path.unlink()


def sign_rejection(settings: Settings, store: Store, airing_id: str) -> bool:
    """Store a rejected airing's signature if its clip is local. Return whether it has one now.

    A faithful copy gets none, because a real airing would match it.
    """
    entry, feedback = store.log.get_entry(airing_id), FeedbackStore(store)
    if entry is None:
        return False
    clip = EvidenceClip(DiskBudget.from_settings(settings).evidence_directory, entry.airing.id)
    media_path, metadata = clip.find_media_path(), clip.read_metadata()
    if media_path and metadata and entry.airing.event == "end" and not clip.is_recording():
        try:
            samples = compute_signature(media_path, metadata, entry.airing, store.shelf)
        except MediaError:
            samples = []
        is_usable = can_identify_repeats(entry.airing, samples)
        feedback.set_signature(entry.airing, encode_signature(samples) if is_usable else None)
    return feedback.has_signature(entry.airing)


def _has_original_file(reference: Reference) -> bool:
    try:
        changed_at = Path(reference.path).stat().st_ctime
        return changed_at <= reference.added_at or _has_original_checksum(reference)
    except OSError:
        return False


def _has_original_checksum(reference: Reference) -> bool:
    with Path(reference.path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == reference.sha256


@contextmanager
def _create_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` if the block succeeds."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    temporary_path = path.with_name(f"{path.name}.{token_hex(4)}{TEMPORARY_SUFFIX}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except av.FFmpegError as error:
        raise MediaError(f"the clip cannot be converted: {error.strerror}") from None
    finally:
        temporary_path.unlink(missing_ok=True)
