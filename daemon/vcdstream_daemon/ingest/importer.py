"""Adds many files to the library, from directories and catalogs, in parallel processes."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import accumulate, chain, combinations
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from redis import OutOfMemoryError

from vcdstream.library import (
    AddResult,
    DuplicateReferenceError,
    IdConflictError,
    Library,
    UnknownReferenceError,
    normalise_id,
)
from vcdstream.model.references import AUTOMATIC_CUT, Reference, RequestedCut
from vcdstream.store import Store
from vcdstream.store.durability import DiskWriteError
from vcdstream.store.memory import InsufficientMemoryError
from vcdstream.util.clock import format_position
from vcdstream.util.errors import VcdstreamError
from vcdstream.util.ignored_paths import is_ignored_name, is_sidecar_name
from vcdstream.util.tables import CatalogRow, TableError, read_catalog
from vcdstream_daemon.runtime.process_pool import get_cpu_count, map_in_processes

DEFAULT_BYTES_PER_SECOND = 25e6 / 3600
"""Redis memory for each second of reference, assumed while the library is too small to measure."""
_MIN_MEASURED_LIBRARY_SECONDS = 600
_DURATION_SAMPLE_COUNT = 30
"""Approximate number of files that are opened to estimate the total duration."""
_MIN_CONTAINED_ID_LENGTH = 3
"""A shorter id must be a file's whole name. Lengths count letters and digits."""
_MIN_UNDELIMITED_ID_LENGTH = 8
"""A shorter id must be whole words of a file's name."""

_PathKey = tuple[str, ...]


@dataclass(frozen=True)
class ImportItem:
    path: Path
    id: str
    metadata: dict[str, str] | None = None
    cut: RequestedCut = AUTOMATIC_CUT

    def __str__(self) -> str:
        return str(self.path)


class ImportResult(NamedTuple):
    path: Path
    id: str
    added: AddResult | None = None
    error: str | None = None
    is_conflict: bool = False
    """Whether it failed only because another file or reference has its id or is the same clip."""


@dataclass
class ImportPlan:
    items: list[ImportItem] = field(default_factory=list)
    rejected: list[ImportResult] = field(default_factory=list)
    unused_rows: list[CatalogRow] = field(default_factory=list)
    """The catalog rows that match none of the files."""
    used_row_count: int = 0


def plan_import(
    paths: Sequence[Path],
    catalog_path: Path | None = None,
    existing_references: Sequence[Reference] = (),
) -> ImportPlan:
    """Assign an id and metadata to each file in `paths`.

    If `paths` is empty, use the catalog's files that are not among `existing_references`.
    """
    plan = ImportPlan()
    catalog = _CatalogIndex(catalog_path)
    if paths:
        items = [item for path in paths for item in find_import_items(Path(path), plan.rejected)]
    else:
        items = list(catalog.find_new_files(existing_references))
    item_by_id: dict[str, ImportItem] = {}
    for item in catalog.apply_rows(items, plan.rejected):
        first_item = item_by_id.setdefault(item.id, item)
        if first_item is item:
            plan.items.append(item)
        elif first_item.path.resolve() != item.path.resolve():
            error = f"{item}: its id {item.id!r} is also that of {first_item}; rename one of them"
            plan.rejected.append(ImportResult(item.path, item.id, error=error, is_conflict=True))
    plan.unused_rows, plan.used_row_count = catalog.get_unused_rows(), catalog.used_row_count
    return plan


def find_import_items(path: Path, rejected: list[ImportResult]) -> Iterator[ImportItem]:
    """Yield the file `path`, or the files below it. Append skipped directories to `rejected`."""
    if not path.is_dir():
        yield ImportItem(path, normalize("NFC", path.stem))
        return

    def reject_directory(error: OSError) -> None:
        message = f"{error.filename}: {error.strerror}"
        rejected.append(ImportResult(Path(error.filename), "", error=message))

    for parent, directory_names, file_names in os.walk(path, onerror=reject_directory):
        directory_names[:] = sorted(name for name in directory_names if not is_ignored_name(name))
        for link in filter(Path.is_symlink, map(Path(parent).joinpath, directory_names)):
            message = f"{link}: links to directories are not followed; give its own path"
            rejected.append(ImportResult(link, "", error=message))
        for name in sorted(file_names):
            if not is_ignored_name(name) and not is_sidecar_name(name):
                file_path = Path(parent, name)
                id = file_path.relative_to(path).with_suffix("").as_posix()
                yield ImportItem(file_path, normalize("NFC", id))


def _get_lookup_key(name: str) -> str:
    return normalize("NFC", name).casefold()


def _get_path_key(posix_path: str) -> _PathKey:
    """Return the lookup keys of the name and the directories in `posix_path`, innermost first."""
    return tuple(_get_lookup_key(posix_path).split("/")[::-1])


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", _get_lookup_key(name))


def _iter_id_candidates(stem: str) -> Iterator[str]:
    """Yield each part of a file's stem that may be an id, without case and punctuation."""
    words = _split_words(stem)
    text, word_edges = "".join(words), {0, *accumulate(map(len, words))}
    edges = [  # A part never divides a number.
        index
        for index in range(len(text) + 1)
        if index in word_edges or not text[index - 1 : index + 1].isdigit()
    ]
    for start, end in combinations(edges, 2):
        is_delimited = start in word_edges and end in word_edges
        if end - start >= (
            _MIN_CONTAINED_ID_LENGTH if is_delimited else _MIN_UNDELIMITED_ID_LENGTH
        ):
            yield text[start:end]


class _CatalogIndex:
    """Finds a file's row in a catalog, whose paths may be those of another machine."""

    def __init__(self, catalog_path: Path | None) -> None:
        self._catalog_path = catalog_path
        self._rows = read_catalog(catalog_path) if catalog_path else []
        self._used_lines: set[int] = set()

    def find_new_files(self, existing_references: Sequence[Reference]) -> Iterator[ImportItem]:
        """Yield the rows' files that are not in the library, or are with another `from` or `to`."""
        by_id = {reference.id: reference for reference in existing_references}
        by_path = {os.path.normpath(reference.path): reference for reference in existing_references}
        for row in self._rows:
            if self._catalog_path and row.file:
                path = self._catalog_path.absolute().parent / row.file
                reference = by_id.get(row.id) if row.id else by_path.get(os.path.normpath(path))
                is_imported = reference and row.cut in (AUTOMATIC_CUT, reference.explicit_cut)
                if not is_imported and path.is_file():
                    yield ImportItem(path, normalize("NFC", path.stem))

    def apply_rows(
        self, items: Sequence[ImportItem], rejected: list[ImportResult]
    ) -> Iterator[ImportItem]:
        """Yield each item with the values of its row. Append the ambiguous ones to `rejected`."""
        rows_by_path = dict(self._match_names(items))
        other_items = [item for item in items if item.path not in rows_by_path]
        used_lines = {row.line for row in rows_by_path.values()}
        contained_rows = dict(self._match_contained_ids(other_items, used_lines))
        paths_by_line: dict[int, list[Path]] = {}
        for path, rows in contained_rows.items():
            paths_by_line.setdefault(rows[0].line, []).append(path)
        for item in items:
            rows = contained_rows.get(item.path, [])
            row = rows[0] if rows else rows_by_path.get(item.path)
            if row is None:
                yield item
                continue
            self._used_lines.add(row.line)
            other_paths = (
                path
                for path in paths_by_line.get(row.line, ())
                if path.resolve() != item.path.resolve()
            )
            if len(rows) > 1:
                problem = f"its name contains the ids {row.id!r} and {rows[1].id!r}"
            elif other_path := next(other_paths, None):
                problem = f"its name contains the id {row.id!r}, as does {other_path}"
            else:
                yield replace(item, id=row.id or item.id, metadata=row.metadata, cut=row.cut)
                continue
            error = f"{item}: {problem}; name the right file in the catalog's column 'file'"
            rejected.append(ImportResult(item.path, item.id, error=error))

    def _match_contained_ids(
        self, items: Sequence[ImportItem], used_lines: Collection[int]
    ) -> Iterator[tuple[Path, list[CatalogRow]]]:
        """Yield each file with the other rows that name no file and whose id its name contains."""
        rows_by_key: dict[str, list[CatalogRow]] = {}
        for row in self._rows:
            if row.id and not row.file and row.line not in used_lines:
                rows_by_key.setdefault("".join(_split_words(row.id)), []).append(row)
        for item in items if rows_by_key else ():
            keys = rows_by_key.keys() & _iter_id_candidates(item.path.stem)
            longest_keys = [key for key in sorted(keys) if sum(key in other for other in keys) == 1]
            if longest_keys:
                yield item.path, [row for key in longest_keys for row in rows_by_key[key]]

    def _match_names(self, items: Sequence[ImportItem]) -> Iterator[tuple[Path, CatalogRow]]:
        """Yield each file with the row that has its name, with or without its suffix.

        A row goes to the files that share the most directories with it. Of its rows, a file takes
        the one with the most shared directories, and then one that has no other directories.
        """
        prefixes_by_item = []
        for item in items:
            parents = _get_path_key(item.path.absolute().as_posix())[1:]
            names = {_get_lookup_key(item.path.name), _get_lookup_key(item.path.stem)}
            prefixes_by_item.append(
                [(name, *parents[:count]) for name in names for count in range(len(parents) + 1)]
            )
        item_prefixes = set(chain.from_iterable(prefixes_by_item))
        rows_by_prefix: dict[_PathKey, list[tuple[bool, CatalogRow]]] = {}
        for row in self._rows:
            key = _get_path_key(row.file or row.id or "")
            length = sum(key[: index + 1] in item_prefixes for index in range(len(key)))
            rows_by_prefix.setdefault(key[:length], []).append((length == len(key), row))
        for item, prefixes in zip(items, prefixes_by_item, strict=True):
            matches = [
                ((len(prefix), is_whole_key), row)
                for prefix in prefixes
                for is_whole_key, row in rows_by_prefix.get(prefix, ())
            ]
            if not matches:
                continue
            best_score = max(score for score, _ in matches)
            row, *tied_rows = (row for score, row in matches if score == best_score)
            if tied_rows:
                lines = f"lines {row.line} and {tied_rows[0].line}"
                raise TableError(f"{self._catalog_path}: {lines} both fit {item}")
            yield item.path, row

    @property
    def used_row_count(self) -> int:
        return len(self._used_lines)

    def get_unused_rows(self) -> list[CatalogRow]:
        return [row for row in self._rows if row.line not in self._used_lines]


def match_catalog_references(
    store: Store, rows: Sequence[CatalogRow]
) -> Iterator[tuple[CatalogRow, Reference | None]]:
    """Yield each row with the reference that it identifies, or None if it fits none or several."""
    references = store.shelf.list_references() if rows else []
    references_by_id = {reference.id: [reference] for reference in references}
    references_by_name: dict[str, list[Reference]] = {}
    references_by_prefix: dict[_PathKey, list[Reference]] = {}
    for reference in references:
        for name in {Path(reference.path).name, Path(reference.path).stem}:
            references_by_name.setdefault(_get_lookup_key(name), []).append(reference)
        key = _get_path_key(reference.path)
        for length in range(1, len(key)):
            references_by_prefix.setdefault(key[:length], []).append(reference)
    for row in rows:
        key = _get_path_key(row.file or "")
        matches = references_by_id.get(row.id, []) if row.id else references_by_name.get(key[0], [])
        if len(matches) > 1:
            matches = references_by_prefix.get(key, [])
        yield row, matches[0] if len(matches) == 1 else None


def estimate_memory_bytes(store: Store, items: Sequence[ImportItem]) -> float:
    """Estimate the Redis memory that the new `items` will use, from the durations of a sample."""
    from vcdstream.media.container import open_media

    existing_ids = {reference.id for reference in store.shelf.list_references()}
    new_items = [item for item in items if item.id not in existing_ids]
    sample = new_items[:: max(len(new_items) // _DURATION_SAMPLE_COUNT, 1)]
    sample_seconds = 0.0
    for item in sample:
        with suppress(VcdstreamError), open_media(item.path) as media_input:
            sample_seconds += (media_input.container.duration or 0) / 1e6
    totals = store.shelf.get_totals()
    bytes_per_second = DEFAULT_BYTES_PER_SECOND
    if totals.seconds > _MIN_MEASURED_LIBRARY_SECONDS:
        bytes_per_second = totals.size / totals.seconds
    return bytes_per_second * sample_seconds * len(new_items) / max(len(sample), 1)


def import_items(
    store_url: str,
    items: Sequence[ImportItem],
    replace_existing: bool = False,
    profile: str = "default",
    process_count: int | None = None,
    superseded_ids: Collection[str] = (),
) -> Iterator[ImportResult]:
    """Add each item independently. Only a lack of memory or disk stops the remaining ones."""
    process_count = get_cpu_count() if process_count is None else process_count
    thread_count = max((process_count or get_cpu_count()) // max(len(items), 1), 1)
    add_item = partial(
        _add_item, store_url, replace_existing, profile, thread_count, superseded_ids
    )
    with closing(map_in_processes(add_item, items, process_count)) as results:
        for item, result in results:
            if isinstance(result, InsufficientMemoryError | DiskWriteError):
                raise result
            if isinstance(result, VcdstreamError):
                names_file = item.path.name in str(result)
                error = str(result) if names_file else f"{item}: {result}"
                is_conflict = isinstance(result, IdConflictError | DuplicateReferenceError)
                yield ImportResult(item.path, item.id, error=error, is_conflict=is_conflict)
            else:
                yield ImportResult(item.path, item.id, result)


def describe_trim(reference: Reference) -> str:
    return "trimmed " + ", ".join(
        f"{reason} {format_position(start)}-{format_position(end)}"
        for reason, start, end in reference.trimmed
    )


def list_warnings(added: AddResult) -> list[str]:
    twin_warnings = [
        f"it matches {id} throughout, and they cannot be compared in detail; "
        "if they are the same clip, remove one"
        for id in added.twins
    ]
    return [*added.warnings, *twin_warnings]


def remove_reference(store: Store, id: str) -> None:
    """Remove a reference, and resolve the undecided airings that had it as an alternative.

    If that was interrupted after the removal, calling this again resolves them.
    """
    id = normalise_id(id)
    was_removed = store.shelf.remove_reference(id)
    try:
        resolved_count = store.log.resolve_removed_reference(id)
    except OutOfMemoryError:
        raise InsufficientMemoryError(
            f"{id} is removed, but Redis has no memory left to resolve its undecided airings: "
            "free some memory, and remove it again"
        ) from None
    if not was_removed and not resolved_count:
        raise UnknownReferenceError(id)


@cache
def get_process_library(store_url: str, cache_directory: Path | None = None) -> Library:
    """Return this process's `Library` for `store_url`, which is created on first use."""
    return Library(Store(store_url).shelf, cache_directory)


def _add_item(
    store_url: str,
    replace_existing: bool,
    profile: str,
    thread_count: int,
    superseded_ids: Collection[str],
    item: ImportItem,
) -> AddResult:
    return get_process_library(store_url).add(
        item.path,
        item.id,
        metadata=item.metadata,
        cut=item.cut,
        replace=replace_existing,
        profile=profile,
        threads=thread_count,
        superseded_ids=superseded_ids,
    )
