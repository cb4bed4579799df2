"""Identifies the content of a media file by its checksum, and cheaply by its signature."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from vcdstream.media.container import describe_media_error, open_media
from vcdstream.model.references import Reference
from vcdstream.util.errors import MediaError


class FileIdentity(NamedTuple):
    sha256: str
    signature: str


def read_file_signature(path: Path) -> str | None:
    """Return a text that changes whenever the content may have, or None if there is no file."""
    try:
        stat = path.stat()
    except OSError:
        return None
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino}"


def identify_file(path: Path) -> FileIdentity:
    """Raises `MediaError` if `path` is not media, is unreadable, or changes meanwhile."""
    signature = read_file_signature(path) or ""
    with open_media(path):  # Reject a file that is not media before reading all of it.
        pass
    try:
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise MediaError(describe_media_error(error), location=path) from None
    check_file_unchanged(path, signature)
    return FileIdentity(sha256, signature)


def check_file_unchanged(path: Path, signature: str) -> None:
    if read_file_signature(path) != signature:
        raise MediaError("the file changed while it was being read", location=path)


def verify_original(reference: Reference) -> str:
    """Return the signature of the file that `reference` was made from, or raise `MediaError`."""
    path = Path(reference.path)
    if read_file_signature(path) == reference.file_signature:
        return reference.file_signature
    identity = identify_file(path)
    if identity.sha256 != reference.sha256:
        raise MediaError("the file has changed since the reference was added", location=path)
    return identity.signature
