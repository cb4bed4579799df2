"""Subprocess jobs that decode an upload."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from vcdstream.library import Library
from vcdstream.model.records import Airing
from vcdstream.scanner import check_file
from vcdstream.store import Store
from vcdstream_daemon.ingest.stored_library import StoredLibrary
from vcdstream_daemon.settings import Settings


def add_uploaded_reference(
    settings: Settings, store: Store, path: Path, id: str, replace_existing: bool
) -> Any:
    library = Library(store.shelf, settings.cache_dir)
    added = library.add(path, id, replace=replace_existing, profile=settings.profile)
    return added._asdict() | {"reference": added.reference.to_dict()}


def scan_uploaded_file(settings: Settings, store: Store, path: Path) -> Any:
    airings: list[Airing] = []
    verdict = check_file(path, StoredLibrary(store, settings), on_airing=airings.append)
    verdict = replace(verdict, path=path.name, source=path.name, mtime_ns=0)
    airings.sort(key=lambda airing: airing.source_start)
    return {
        "items": [replace(airing, source=path.name).to_dict() for airing in airings],
        "problem": f"{path.name}: {verdict.reason}" if verdict.reason else None,
        "verdict": verdict.to_dict(),
    }
