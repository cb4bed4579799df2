"""The method registry, and profiles: which methods run, and whether their results are verified."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, Literal

from vcdstream.methods.base import SearchMethod
from vcdstream.util.errors import VcdstreamError

METHOD_FACTORIES: Mapping[str, str] = {
    "chunks": "vcdstream.methods.chunks:ChunkMethod",
    "keypoints": "vcdstream.methods.keypoints:KeypointMethod",
    "sound": "vcdstream.methods.sound:SoundMethod",
    "peaks": "vcdstream.methods.peaks:PeakMethod",
    "pvcd-grey": "vcdstream.methods.pvcd:create_grey_method",
    "pvcd-colour": "vcdstream.methods.pvcd:create_colour_method",
    "correlogram": "vcdstream.methods.frames:create_correlogram_method",
    "siftogram": "vcdstream.methods.frames:create_siftogram_method",
    "activity": "vcdstream.methods.activity:create_activity_method",
    "loudness": "vcdstream.methods.activity:create_loudness_method",
}
"""Each method's factory as `module:attribute`, so that an unused method is never imported."""
_METHODS_BY_PROFILE = {
    "default": ("chunks", "keypoints", "sound", "peaks"),
    "pvcd": ("pvcd-grey",),
    "ibm": ("correlogram", "siftogram", "activity", "loudness"),
}
_UNVERIFIED_SPECS = {"pvcd"}, {"ibm"}

SearchRange = Literal["wide", "broadcast"]
"""`wide` adds the transformations that disguise an upload to those that broadcasters apply."""
_SEARCH_RANGES: tuple[SearchRange, ...] = "wide", "broadcast"


@cache
def get_method(name: str) -> SearchMethod[Any]:
    if name not in METHOD_FACTORIES:
        valid_names = ", ".join([*_METHODS_BY_PROFILE, *METHOD_FACTORIES, *_SEARCH_RANGES])
        raise VcdstreamError(f"unknown profile or method {name!r}: expected one of {valid_names}")
    module_path, _, attribute = METHOD_FACTORIES[name].partition(":")
    factory: Callable[[], SearchMethod[Any]] = getattr(import_module(module_path), attribute)
    return factory()


@dataclass(frozen=True)
class Profile:
    method_names: tuple[str, ...]
    verified: bool = True
    """False for a published system on its own, which reports detections from votes alone."""
    search_range: SearchRange = "wide"

    @property
    def is_wide_range(self) -> bool:
        """Whether disguised copies are searched for. A published system runs as published."""
        return self.verified and self.search_range == "wide"

    @property
    def methods(self) -> list[SearchMethod[Any]]:
        return [get_method(name) for name in self.method_names]


def parse_profile(spec: str, default_range: SearchRange = "wide") -> Profile:
    """Parse a comma-separated list of profile and method names, and at most one search range."""
    tokens = [token.strip().lower() for token in spec.split(",")]
    ranges = [name for name in _SEARCH_RANGES if name in tokens] or [default_range]
    if len(ranges) > 1:
        raise VcdstreamError(f"profile {spec!r} names two search ranges: expected at most one")
    tokens = [token for token in tokens if token not in _SEARCH_RANGES] or ["default"]
    names = dict.fromkeys(
        name for token in tokens for name in _METHODS_BY_PROFILE.get(token, (token,))
    )
    method_names = tuple(get_method(name).name for name in names)
    return Profile(method_names, set(tokens) not in _UNVERIFIED_SPECS, ranges[0])


DEFAULT_PROFILE = Profile(_METHODS_BY_PROFILE["default"])
