"""Find copies of known clips in files and live streams.

library = vcdstream.Library()
library.add("advert.mp4")
for airing in vcdstream.scan("recording.ts", library):
    print(airing.reference, airing.source_start)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from vcdstream.model.match_policy import MatchPolicy, PolicyOverride
from vcdstream.model.records import Airing
from vcdstream.model.verdicts import ReferenceMatch, Verdict
from vcdstream.util.errors import IncompleteSearchWarning, LibraryError, MediaError, VcdstreamError

if TYPE_CHECKING:
    from vcdstream.library import Library
    from vcdstream.scanner import check_file, compare, scan

__all__ = [
    "Airing",
    "IncompleteSearchWarning",
    "Library",
    "LibraryError",
    "MatchPolicy",
    "MediaError",
    "PolicyOverride",
    "ReferenceMatch",
    "VcdstreamError",
    "Verdict",
    "check_file",
    "compare",
    "scan",
]

_LAZY_EXPORT_MODULES = {
    "Library": "vcdstream.library",
    "check_file": "vcdstream.scanner",
    "compare": "vcdstream.scanner",
    "scan": "vcdstream.scanner",
}


def __getattr__(name: str) -> object:
    """Import decoders and kernels on first use, so that commands without media start quickly."""
    if name not in _LAZY_EXPORT_MODULES:
        raise AttributeError(f"module 'vcdstream' has no attribute {name!r}")
    return getattr(import_module(_LAZY_EXPORT_MODULES[name]), name)
