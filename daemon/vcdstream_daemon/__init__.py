"""The command line and the daemon: processes, queues, HTTP and printing."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vcdstream_daemon.ingest.stored_library import open_library

__all__ = ["open_library"]


def __getattr__(name: str) -> object:
    """Import Redis and the settings on first use, so that `--help` starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'vcdstream_daemon' has no attribute {name!r}")
    return getattr(import_module("vcdstream_daemon.ingest.stored_library"), name)
