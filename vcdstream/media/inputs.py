"""Gives bytes and file objects a temporary path, because media is read more than once."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, NamedTuple

from vcdstream.util.errors import MediaError, VcdstreamError
from vcdstream.util.redaction import redact_urls

MediaSource = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]
"""A path, a URL, the content of a file, or a binary file object, read from its position."""

UNNAMED_INPUT = "<bytes>"
_MAX_SUFFIX_LENGTH = 8


class InputFile(NamedTuple):
    location: str | Path
    name: str
    """Stands for `location` in records and messages."""
    is_temporary: bool = False


@contextmanager
def open_input(source: MediaSource) -> Iterator[InputFile]:
    """Yield a location with the content of `source`. Errors name `source`, not a temporary file."""
    if isinstance(source, str | os.PathLike):
        location = source if isinstance(source, str) else Path(source)
        yield InputFile(location, redact_urls(str(location)))
        return
    file = BytesIO(source) if isinstance(source, bytes | bytearray | memoryview) else source
    name = getattr(file, "name", None)
    name = name if isinstance(name, str) and name else UNNAMED_INPUT
    suffix = Path(name).suffix  # A hint of the format.
    is_usable_suffix = suffix[1:].isalnum() and len(suffix) <= _MAX_SUFFIX_LENGTH
    with TemporaryDirectory(prefix="vcdstream-") as directory:
        path = Path(directory, "input" + suffix * is_usable_suffix)
        _copy_to_path(file, path, name)
        try:
            yield InputFile(path, name, is_temporary=True)
        except VcdstreamError as error:
            error.args = tuple(
                arg.replace(str(path), name) if isinstance(arg, str) else arg for arg in error.args
            )
            if isinstance(error, MediaError) and error.location == str(path):
                error.location = name
            raise


def _copy_to_path(file: IO[bytes], path: Path, name: str) -> None:
    try:
        if not hasattr(file, "read") or not isinstance(file.read(0), bytes):
            raise TypeError(
                f"expected a path, bytes or a binary file object; got {type(file).__name__}"
            )
        with path.open("wb") as output:
            shutil.copyfileobj(file, output)
    except (OSError, ValueError) as error:  # A closed file raises ValueError.
        raise MediaError(f"it cannot be copied to a temporary file: {error}", name) from None
