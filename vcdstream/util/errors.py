"""Errors that a user can act on. Each message is one line that names the cause."""

from pathlib import Path


class VcdstreamError(Exception):
    """Base class of the expected errors, as opposed to bugs."""


class MediaError(VcdstreamError):
    """A file or stream cannot be read, or is unusable as a reference.

    The message is `location: reason`, or only `reason` if `location` is None. `location` is a path
    or a URL, which the caller must have redacted.
    """

    def __init__(self, reason: str, location: str | Path | None = None) -> None:
        self.reason = reason
        self.location = None if location is None else str(location)
        super().__init__(reason if location is None else f"{location}: {reason}")

    def __str__(self) -> str:
        return self.reason if self.location is None else f"{self.location}: {self.reason}"


class DemuxError(MediaError):
    """FFmpeg failed to read from an open container. `cause` is `reason` without its prefix."""

    def __init__(self, cause: str, location: str | Path | None = None) -> None:
        super().__init__(f"reading failed: {cause}", location)
        self.cause = cause
        self.args = cause, self.location  # Unpickling passes these to the constructor.


class IncompleteSearchWarning(UserWarning):
    """Part of a file or stream was not searched, so it may contain further copies."""


class LibraryError(VcdstreamError):
    """The library rejects a change, or does not contain the requested item."""
