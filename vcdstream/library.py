"""The library: adds, updates and removes the references that are searched for."""

import dataclasses
import hashlib
import io
import os
import secrets
import time
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, NamedTuple

from vcdstream.media.inputs import UNNAMED_INPUT, InputFile, MediaSource, open_input
from vcdstream.model.library_file import read_library, write_library
from vcdstream.model.match_policy import MatchPolicy
from vcdstream.model.metadata import validate_metadata
from vcdstream.model.records import Airing, Span
from vcdstream.model.references import (
    AUTOMATIC_CUT,
    InMemoryReferenceStore,
    Reference,
    ReferenceStore,
    ReferenceUpdate,
    RequestedCut,
)
from vcdstream.model.spans import clip_spans, merge_spans
from vcdstream.util.errors import LibraryError, MediaError

if TYPE_CHECKING:
    from vcdstream.fingerprint import ReferenceFingerprint
    from vcdstream.methods.searcher import Searcher

MAX_ID_LENGTH = 255
_MAX_QUOTED_ID_LENGTH = 60
"""Characters of an invalid id that its error message shows."""
_VERSION_HEX_DIGITS = 20
_MAX_DECODED_LENGTH_CHANGE_SECONDS = 0.15
"""If a reference's original now decodes to another length, its new blobs would be misaligned."""


class UnknownReferenceError(LibraryError):
    """The argument is the id."""

    def __str__(self) -> str:
        return f"the library has no reference {self.args[0]!r}"


class IdConflictError(LibraryError):
    """The id belongs to another clip."""


class DuplicateReferenceError(LibraryError):
    """The clip is in the library under another id."""


class AddResult(NamedTuple):
    reference: Reference
    outcome: Literal["added", "replaced", "unchanged", "updated"]
    twins: tuple[str, ...] = ()
    """The ids of references that match this one throughout, but lack the detail to compare."""
    warnings: tuple[str, ...] = ()
    """Why the file's video or audio, or part of it, could not be used."""


class Library:
    """The references in `reference_store`, which is in memory by default. Thread-safe.

    Large indexes are cached in `cache_directory`, if it is given. `policy` decides when a file is
    `matched`, and `profile` is the default of `add` and `scan`. Pickling copies the references.
    """

    def __init__(
        self,
        reference_store: ReferenceStore | None = None,
        cache_directory: Path | None = None,
        *,
        policy: MatchPolicy | None = None,
        profile: str = "default",
    ) -> None:
        self.reference_store: ReferenceStore = (
            InMemoryReferenceStore() if reference_store is None else reference_store
        )
        self._cache_directory = cache_directory
        self.policy, self.profile = policy or MatchPolicy(), profile

    def save(self, file: str | os.PathLike[str] | IO[bytes]) -> None:
        """Write the references, `policy` and `profile`. A path is replaced atomically."""
        if not isinstance(file, str | os.PathLike):
            write_library(file, self.reference_store, self.policy, self.profile)
            return
        temporary_path = Path(file).parent / f".{secrets.token_hex(8)}.tmp"
        try:
            with temporary_path.open("wb") as output:
                self.save(output)
                output.flush()
                os.fsync(output.fileno())
            temporary_path.replace(file)
        except OSError as error:
            raise LibraryError(f"cannot save the library to {file}: {error.strerror}") from None
        finally:
            with suppress(OSError):
                temporary_path.unlink()

    @staticmethod
    def load(file: str | os.PathLike[str] | bytes | IO[bytes]) -> "Library":
        """Return an in-memory library from what `save` wrote."""
        if isinstance(file, str | os.PathLike):
            try:
                with Path(file).open("rb") as opened_file:
                    store, policy, profile = read_library(opened_file, os.fspath(file))
            except OSError as error:
                raise LibraryError(f"cannot load a library from {file}: {error.strerror}") from None
        else:
            content = file if isinstance(file, bytes) else file.read()
            store, policy, profile = read_library(io.BytesIO(content), UNNAMED_INPUT)
        return Library(store, policy=policy, profile=profile)

    def __reduce__(self) -> tuple[Any, ...]:
        self.save(buffer := io.BytesIO())
        return Library.load, (buffer.getvalue(),)

    def list_rejected_airings(self, sha256: str) -> list[Airing]:
        """Return the airings that a user rejected in files with this checksum, if reviews exist."""
        return []

    @cached_property
    def searcher(self) -> "Searcher":
        from vcdstream.methods.searcher import Searcher

        return Searcher(self.reference_store, self._cache_directory)

    def list_references(self) -> list[Reference]:
        return self.reference_store.list_references()

    def reference(self, id: str) -> Reference:
        """Return the reference with this `id`, or raise `LibraryError`."""
        if reference := self.reference_store.get_reference(normalise_id(id)):
            return reference
        raise UnknownReferenceError(id)

    def add(
        self,
        path: MediaSource,
        id: str | None = None,
        *,
        metadata: Mapping[str, str] | None = None,
        cut: RequestedCut = AUTOMATIC_CUT,
        replace: bool = False,
        profile: str | None = None,
        threads: int = 1,
        superseded_ids: Collection[str] = (),
    ) -> AddResult:
        """Fingerprint and store a file, or its interval `cut` (start and end in seconds).

        At an end of `cut` that is None, a master's bars, slate, black or held frame is trimmed.
        `id` defaults to the file's stem. Adding the same file and `cut` again only updates the
        metadata and computes any missing methods of `profile`. A different file under an existing
        `id` requires `replace`. `threads` is the number of decoder threads.

        A duplicate of another reference raises `DuplicateReferenceError`, unless that is one of
        `superseded_ids`, which the caller is about to replace or remove.

        `path` may also be bytes or a binary file object. No original file is kept of those.
        """
        with open_input(path) as file:
            if id is None and file.is_temporary and file.name.startswith("<"):
                raise LibraryError(f"{file.name} has no file name: give it an id")
            id = Path(file.name if file.is_temporary else file.location).stem if id is None else id
            return self._add_file(
                file, id, metadata, cut, replace, profile or self.profile, threads, superseded_ids
            )

    def _add_file(
        self,
        file: InputFile,
        id: str,
        metadata: Mapping[str, str] | None,
        cut: RequestedCut,
        replace: bool,
        profile: str,
        threads: int,
        superseded_ids: Collection[str],
    ) -> AddResult:
        from vcdstream.fingerprint import fingerprint_file
        from vcdstream.media.checksums import check_file_unchanged, identify_file
        from vcdstream.methods.profiles import parse_profile

        path, id = Path(file.location), normalise_id(id)
        metadata = None if metadata is None else validate_metadata(metadata)
        start, end = cut = (cut[0], cut[1])
        if not 0 <= (start or 0) < (float("inf") if end is None else end):
            raise LibraryError(
                f"{path}: invalid cut: start={start or 0}, end={end}; expected 0 <= start < end"
            )
        methods = parse_profile(profile).method_names
        sha256, signature = identify_file(path)
        fingerprint = None
        while True:  # Repeats if a concurrent call changes this id.
            existing = self.reference_store.get_reference(id)
            is_same_file = existing is not None and existing.sha256 == sha256
            if existing and is_same_file and _has_cut(existing, cut):
                # With `replace`, a master that an earlier release stored whole is trimmed.
                if replace and existing.requested_cut is None:
                    methods = tuple(dict.fromkeys([*existing.methods, *methods]))
                    fingerprint = fingerprint or fingerprint_file(path, cut, methods, threads)
                if fingerprint is None or _is_aligned(existing, fingerprint):
                    return self._refresh_reference(
                        existing, file, signature, metadata, methods, threads
                    )
            if existing and not replace:
                other = "another interval of this file" if is_same_file else "another clip"
                raise IdConflictError(
                    f"{path}: the id {id!r} is used by {other} ({existing.path}); "
                    "choose another with --id, or give --replace"
                )
            fingerprint = fingerprint or fingerprint_file(path, cut, methods, threads)
            check_file_unchanged(path, signature)
            version_key = id, sha256, fingerprint.cut, fingerprint.seconds, methods
            reference = Reference(
                id=id,
                version=hashlib.sha256(repr(version_key).encode()).hexdigest()[
                    :_VERSION_HEX_DIGITS
                ],
                path=_format_stored_path(file),
                sha256=sha256,
                seconds=fingerprint.seconds,
                media=fingerprint.media,
                methods=methods,
                size=_sum_blob_bytes(fingerprint.blobs),
                added_at=time.time(),
                cut=fingerprint.cut,
                content=fingerprint.content,
                stills=fingerprint.stills,
                outline=fingerprint.outline,
                metadata=dict(
                    existing.metadata if existing and metadata is None else metadata or {}
                ),
                excluded=_shift_excluded(existing, fingerprint)
                if existing and is_same_file
                else (),
                requested_cut=cut,
                trimmed=fingerprint.trimmed,
                file_signature=signature,
                has_detail=bool(fingerprint.detail_blobs),
            )
            twins = self._put_unless_duplicate(
                reference, fingerprint.blobs, existing, superseded_ids
            )
            if twins is not None:
                outcome: Literal["added", "replaced"] = "replaced" if existing else "added"
                return AddResult(reference, outcome, twins, fingerprint.warnings)

    def add_detail(self, id: str, threads: int = 1) -> Reference:
        """Give a reference that `needs_backfill` its detail and pending methods from its original.

        Its version stays. If that file is unusable, the result has the cause in `detail_error`.
        """
        from vcdstream.fingerprint import fingerprint_interval
        from vcdstream.media.checksums import check_file_unchanged, verify_original

        reference = self.reference(id)
        if not reference.needs_backfill:
            return reference
        methods = reference.pending_methods
        path, blobs, detail_error = Path(reference.path), {}, ""
        try:
            signature = verify_original(reference)
            fingerprint = fingerprint_interval(path, reference.cut, methods, threads)
            check_file_unchanged(path, signature)
            _check_aligned(reference, fingerprint)
            blobs = {name: fingerprint.blobs[name] for name in methods}
            blobs |= fingerprint.detail_blobs if reference.needs_detail else {}
        except MediaError as error:
            detail_error = str(error).encode(errors="replace").decode()

        def get_backfill_state(record: Reference) -> tuple[object, ...]:
            return record.version, record.needs_detail, record.pending_methods

        def record_result(current: Reference) -> Reference:
            if get_backfill_state(current) != get_backfill_state(reference):
                return current
            if detail_error:
                return dataclasses.replace(current, detail_error=detail_error)
            return dataclasses.replace(
                current,
                has_detail=current.has_detail or current.needs_detail,
                methods=(*current.methods, *methods),
                detail_error="",
                size=current.size + _sum_blob_bytes(blobs),
            )

        return self._update_reference(id, record_result, blobs)

    def remove_reference(self, id: str) -> None:
        if not self.reference_store.remove_reference(normalise_id(id)):
            raise UnknownReferenceError(id)

    def set_metadata(self, id: str, metadata: Mapping[str, str]) -> Reference:
        """Replace the metadata that is copied into the reference's airings."""
        return self.edit_reference(id, metadata=metadata)

    def set_excluded_spans(self, id: str, spans: Iterable[tuple[float, float]]) -> Reference:
        """Replace the intervals of a reference, in seconds, that raise no alert on their own."""
        return self.edit_reference(id, excluded=spans)

    def add_excluded_spans(self, id: str, spans: Iterable[tuple[float, float]]) -> Reference:
        """Exclude `spans` in addition to the reference's excluded intervals."""
        new_spans = list(spans)

        def extend_excluded(current: Reference) -> Reference:
            excluded = merge_spans([*current.excluded, *_validate_excluded(current, new_spans)])
            return dataclasses.replace(current, excluded=tuple(excluded))

        return self._update_reference(id, extend_excluded)

    def edit_reference(
        self,
        id: str,
        *,
        metadata: Mapping[str, str] | None = None,
        excluded: Iterable[tuple[float, float]] | None = None,
    ) -> Reference:
        """Replace each field that is given, in one atomic change that keeps the other."""
        new_metadata = None if metadata is None else validate_metadata(metadata)
        new_spans = None if excluded is None else list(excluded)

        def replace_fields(current: Reference) -> Reference:
            if new_metadata is not None:
                current = dataclasses.replace(current, metadata=new_metadata)
            if new_spans is not None:
                spans = _validate_excluded(current, new_spans)
                current = dataclasses.replace(current, excluded=spans)
            return current

        return self._update_reference(id, replace_fields)

    def _update_reference(
        self, id: str, update: ReferenceUpdate, blobs: Mapping[str, bytes] | None = None
    ) -> Reference:
        if reference := self.reference_store.update_reference(normalise_id(id), update, blobs):
            return reference
        raise UnknownReferenceError(id)

    def _refresh_reference(
        self,
        existing: Reference,
        file: InputFile,
        signature: str,
        metadata: dict[str, str] | None,
        methods: tuple[str, ...],
        threads: int,
    ) -> AddResult:
        """Update a reference, within its version, from another `add` of its original."""
        from vcdstream.fingerprint import fingerprint_interval
        from vcdstream.media.checksums import check_file_unchanged, verify_original

        blobs, path, stored_path = {}, Path(file.location), _format_stored_path(file)
        if missing_methods := [name for name in methods if name not in existing.methods]:
            fingerprint = fingerprint_interval(path, existing.cut, missing_methods, threads)
            check_file_unchanged(path, signature)
            _check_aligned(existing, fingerprint)
            for name in missing_methods:
                if self.reference_store.get_blobs([existing.version], name) == [None]:
                    blobs[name] = fingerprint.blobs[name]
        if stored_path != existing.path:
            with suppress(MediaError):  # If the original has moved, `path` takes over.
                stored_path, signature = existing.path, verify_original(existing)

        def refresh_fields(current: Reference) -> Reference:
            if current.version != existing.version:
                raise LibraryError(f"{path}: reference {current.id!r} was replaced concurrently")
            new_methods = [name for name in missing_methods if name not in current.methods]
            return dataclasses.replace(
                current,
                path=stored_path,
                file_signature=signature,
                metadata=current.metadata if metadata is None else metadata,
                methods=(*current.methods, *new_methods),
                size=current.size + sum(len(blobs.get(name, b"")) for name in new_methods),
            )

        reference = self._update_reference(existing.id, refresh_fields, blobs)
        if reference.needs_backfill:
            reference = self.add_detail(reference.id, threads)
        is_updated = bool(missing_methods) or metadata not in (None, existing.metadata)
        return AddResult(reference, "updated" if is_updated else "unchanged")

    def _put_unless_duplicate(
        self,
        reference: Reference,
        blobs: Mapping[str, bytes],
        existing: Reference | None,
        superseded_ids: Collection[str],
    ) -> tuple[str, ...] | None:
        """Store `reference` and return its twins, or None if `existing` is no longer current."""
        from vcdstream.matching.duplicate_search import check_duplicate, is_duplicate_candidate

        store, new_store = self.reference_store, InMemoryReferenceStore()
        new_store.put_reference(reference, blobs, None)
        replaced_version = existing.version if existing else None
        verdicts: dict[str, bool | None] = {}
        while True:  # Repeats until no other reference was added during the comparisons.
            generation, twins = store.get_generation(), []
            for other in store.list_references():
                is_ignored = other.id == reference.id or other.id in superseded_ids
                if is_ignored or not is_duplicate_candidate(reference, other):
                    continue
                if other.version not in verdicts:
                    if other.needs_detail:
                        with suppress(LibraryError):
                            self.add_detail(other.id)
                    verdicts[other.version] = check_duplicate(reference, new_store, other, store)
                if verdicts[other.version]:
                    raise DuplicateReferenceError(
                        f"{reference.path}: it is the same clip as the reference {other.id!r}; "
                        f"to store it as {reference.id!r}, remove that one first"
                    )
                if verdicts[other.version] is None:
                    twins.append(other.id)
            if store.put_reference(reference, blobs, replaced_version, generation):
                return tuple(twins)
            current = store.get_reference(reference.id)
            if (current and current.version) != replaced_version:
                return None


def normalise_id(id: str) -> str:
    """Return `id` stripped and in Unicode NFC. Raises `LibraryError` if it is invalid."""
    id = unicodedata.normalize("NFC", id.strip())
    if not 0 < len(id) <= MAX_ID_LENGTH or any(unicodedata.category(c) in ("Cc", "Cs") for c in id):
        raise LibraryError(
            f"invalid id {id[:_MAX_QUOTED_ID_LENGTH]!r}: "
            f"expected 1 to {MAX_ID_LENGTH} printable characters"
        )
    return id


def _format_stored_path(file: InputFile) -> str:
    if file.is_temporary:
        return UNNAMED_INPUT
    return str(Path(file.location).absolute()).encode(errors="replace").decode()


def _sum_blob_bytes(blobs: Mapping[str, bytes]) -> int:
    return sum(map(len, blobs.values()))


def _has_cut(reference: Reference, cut: RequestedCut) -> bool:
    """Whether `cut` asks for the interval that `reference` was made from."""
    ends = zip(cut, reference.explicit_cut, reference.cut, strict=True)
    return all(end in (explicit, actual) for end, explicit, actual in ends)


def _is_aligned(reference: Reference, fingerprint: "ReferenceFingerprint") -> bool:
    return (
        fingerprint.cut == reference.cut
        and fingerprint.media == reference.media
        and abs(fingerprint.seconds - reference.seconds) <= _MAX_DECODED_LENGTH_CHANGE_SECONDS
    )


def _check_aligned(reference: Reference, fingerprint: "ReferenceFingerprint") -> None:
    if not _is_aligned(reference, fingerprint):
        raise MediaError(
            f"it now decodes to {fingerprint.seconds:.1f} s of {' and '.join(fingerprint.media)}, "
            f"but {reference.seconds:.1f} s of {' and '.join(reference.media)} are stored; "
            "add it again with --replace",
            location=reference.path,
        )


def _shift_excluded(old: Reference, fingerprint: "ReferenceFingerprint") -> tuple[Span, ...]:
    """Return the excluded intervals of `old` in another cut of the same file."""
    offset = old.cut[0] - fingerprint.cut[0]
    shifted = (Span(start + offset, end + offset) for start, end in old.excluded)
    return tuple(clip_spans(shifted, Span(0.0, fingerprint.seconds)))


def _validate_excluded(
    reference: Reference, spans: Iterable[tuple[float, float]]
) -> tuple[Span, ...]:
    """Return `spans` sorted, and clipped to the reference's duration."""
    excluded = sorted(Span(*span) for span in spans)
    for start, end in excluded:
        if not (0 <= start < end and start < reference.seconds):
            raise LibraryError(
                f"invalid excluded interval for reference {reference.id!r}: start={start:g}, "
                f"end={end:g}; expected 0 <= start < end and start < {reference.seconds:g} "
                "(its duration in seconds)"
            )
    return tuple(Span(start, min(end, reference.seconds)) for start, end in excluded)
