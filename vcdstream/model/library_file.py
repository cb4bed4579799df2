"""The file format of a saved library: a ZIP of one JSON manifest and each reference's blobs."""

import json
import zipfile
from dataclasses import asdict
from typing import IO

from vcdstream.model.match_policy import MatchPolicy
from vcdstream.model.references import InMemoryReferenceStore, Reference, ReferenceStore
from vcdstream.util.errors import LibraryError

_FORMAT_VERSION = 1
_MANIFEST_NAME = "library.json"


def write_library(
    file: IO[bytes], reference_store: ReferenceStore, policy: MatchPolicy, profile: str
) -> None:
    """A reference that is removed during the call is omitted."""
    records = []
    with zipfile.ZipFile(file, "w") as archive:
        for reference in reference_store.list_references():
            blobs = reference_store.get_all_blobs(reference.version)
            if reference_store.get_by_version(reference.version):
                records.append([reference.to_dict(), list(blobs)])
                for name, blob in blobs.items():
                    archive.writestr(f"{reference.version}/{name}", blob)
        manifest = {
            "format": _FORMAT_VERSION,
            "policy": asdict(policy),
            "profile": profile,
            "references": records,
        }
        archive.writestr(_MANIFEST_NAME, json.dumps(manifest))


def read_library(file: IO[bytes], name: str) -> tuple[ReferenceStore, MatchPolicy, str]:
    """Return the arguments of `write_library`. `name` identifies `file` in a `LibraryError`."""
    store = InMemoryReferenceStore()
    try:
        with zipfile.ZipFile(file) as archive:
            manifest = json.loads(archive.read(_MANIFEST_NAME))
            if manifest["format"] > _FORMAT_VERSION:
                raise LibraryError(f"{name} has format {manifest['format']}: upgrade vcdstream")
            for record, blob_names in manifest["references"]:
                reference = Reference.from_stored(record)
                blobs = {key: archive.read(f"{reference.version}/{key}") for key in blob_names}
                store.put_reference(reference, blobs, None)
            return store, MatchPolicy.from_dict(manifest["policy"]), manifest["profile"]
    except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise LibraryError(f"{name} is not a saved library, or is damaged: {error}") from None
