"""A reference clip, and the protocol for storing references with their fingerprint blobs."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, Self

from vcdstream.model.metadata import decode_metadata
from vcdstream.model.records import Medium, Span
from vcdstream.model.schema import RecordSchema

MIN_SLIDE_SHOW_STILL_FRACTION = 0.8
"""A reference is a slide show if stills make up at least this fraction of its content."""
MAX_DETAIL_SECONDS = 180.5
"""Longer references are stored without detail: three minutes, and an encoder's padding."""

RequestedCut = tuple[float | None, float | None]
"""A start and an end in a file, in seconds. An end that is None is found automatically."""
AUTOMATIC_CUT: RequestedCut = (None, None)
TrimReason = Literal["bars", "tone", "slate", "countdown", "black", "silence", "held frame"]


class TrimmedSection(NamedTuple):
    """An interval of a master that is no part of the advert, in seconds of the file."""

    reason: TrimReason
    start: float
    end: float


@dataclass(frozen=True)
class Reference:
    """A known clip. Within one `version`, blobs can be added, but none changes."""

    id: str
    version: str
    """A hash of the id, the original, `cut`, and the `methods` that it was added with."""
    path: str
    sha256: str
    seconds: float
    media: tuple[Medium, ...]
    methods: tuple[str, ...]
    size: int = 0
    """The total size of its blobs, in bytes."""
    added_at: float = 0.0
    """Unix time."""
    cut: tuple[float, float | None] = (0.0, None)
    """The interval of the original file that it was made from."""
    content: Span | None = None
    """The interval between any black or silent lead-in and lead-out. Coverage is relative to it."""
    stills: tuple[Span, ...] = ()
    """The slides of a slide show, or the still end card of another clip."""
    outline: str = ""
    """A short perceptual hash in hexadecimal, similar for two encodings of one clip."""
    metadata: dict[str, str] = field(default_factory=dict)
    excluded: tuple[Span, ...] = ()
    """Intervals that raise no alert if nothing else matches."""
    requested_cut: RequestedCut | None = None
    """The ends of `cut` that the user gave. None if it was added before masters were trimmed."""
    trimmed: tuple[TrimmedSection, ...] = ()
    file_signature: str = ""
    """The size and change times of the file at `path` when it had the checksum `sha256`."""
    has_detail: bool = False
    """Whether it has the blobs in which airings are checked for differences."""
    detail_error: str = ""
    """Why the last attempt to make the detail or `pending_methods` from the original failed."""

    @property
    def needs_detail(self) -> bool:
        return not self.has_detail and self.seconds <= MAX_DETAIL_SECONDS

    @property
    def pending_methods(self) -> tuple[str, ...]:
        """The methods that an earlier release did not store, which a backfill adds."""
        return ("peaks",) if "sound" in self.methods and "peaks" not in self.methods else ()

    @property
    def needs_backfill(self) -> bool:
        return self.needs_detail or bool(self.pending_methods)

    @property
    def explicit_cut(self) -> RequestedCut:
        """The `cut` argument that adds the same clip again."""
        return self.requested_cut or (self.cut[0] or None, self.cut[1])

    @property
    def content_span(self) -> Span:
        """`content`, or the entire duration if that is unknown."""
        return self.content or Span(0.0, self.seconds)

    @property
    def is_slide_show(self) -> bool:
        return is_mostly_still(self.stills, self.content_span)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable record, which is also the stored format."""
        return REFERENCE_SCHEMA.encode_fields(self, metadata=dict(self.metadata))

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Decode the result of `to_dict`. Raises SchemaError for an unknown key."""
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in REFERENCE_SCHEMA.decode_fields(stored).items()
        }
        values["content"] = values["content"] and Span(*values["content"])
        for name in ("stills", "excluded"):
            values[name] = tuple(Span(*span) for span in values[name])
        values["trimmed"] = tuple(TrimmedSection(*item) for item in values.get("trimmed", ()))
        values["metadata"] = decode_metadata(values["metadata"])
        return cls(**values)


REFERENCE_SCHEMA = RecordSchema(
    Reference,
    id="id",
    version="version",
    path="path",
    sha256="sha256",
    seconds="seconds",
    media="media",
    methods="methods",
    size="size",
    added_at="added_at",
    cut="cut",
    content="content",
    stills="stills",
    outline="outline",
    metadata="metadata",
    excluded="excluded",
    requested_cut="requested_cut",
    trimmed="trimmed",
    file_signature="file_signature",
    has_detail="has_detail",
    detail_error="detail_error",
)


def is_mostly_still(stills: Sequence[Span], content: Span) -> bool:
    return sum(still.seconds for still in stills) >= MIN_SLIDE_SHOW_STILL_FRACTION * content.seconds


ReferenceUpdate = Callable[[Reference], Reference]


class ReferenceStore(Protocol):
    """The storage of a library. Every change is atomic and increases the generation.

    A method that changes the library returns only once its result is durable.
    """

    def get_generation(self) -> int: ...

    def list_references(self) -> list[Reference]:
        """Return all references, ordered by id."""

    def get_reference(self, id: str) -> Reference | None: ...

    def get_by_version(self, version: str) -> Reference | None:
        """Return the reference with this version, or None if it was removed or replaced."""

    def get_blobs(self, versions: Sequence[str], name: str) -> list[bytes | None]:
        """Return the blob `name` of each version, or None where it does not exist."""

    def get_all_blobs(self, version: str) -> dict[str, bytes]:
        """Return every blob of a version, by name."""

    def put_reference(
        self,
        reference: Reference,
        blobs: Mapping[str, bytes],
        replaces: str | None,
        generation: int | None = None,
    ) -> bool:
        """Store `reference` if its id has the version `replaces` or, with None, is unused.

        If `generation` is given, it must still be the library's.
        """

    def update_reference(
        self, id: str, update: ReferenceUpdate, blobs: Mapping[str, bytes] | None = None
    ) -> Reference | None:
        """Store and return `update` of the current record, or return None if `id` is unused.

        `update` keeps the id and the version, and is called again after a concurrent change.
        `blobs` are added unless it returns an equal record.
        """

    def remove_reference(self, id: str) -> bool: ...


class InMemoryReferenceStore:
    """A `ReferenceStore` for the lifetime of one process."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._generation = 0
        self._versions: dict[str, str] = {}
        self._references: dict[str, Reference] = {}
        self._blobs: dict[str, Mapping[str, bytes]] = {}

    def get_generation(self) -> int:
        return self._generation

    def list_references(self) -> list[Reference]:
        return sorted(self._references.values(), key=lambda reference: reference.id)

    def get_reference(self, id: str) -> Reference | None:
        return self.get_by_version(self._versions.get(id, ""))

    def get_by_version(self, version: str) -> Reference | None:
        return self._references.get(version)

    def get_blobs(self, versions: Sequence[str], name: str) -> list[bytes | None]:
        return [self._blobs.get(version, {}).get(name) for version in versions]

    def get_all_blobs(self, version: str) -> dict[str, bytes]:
        return dict(self._blobs.get(version, {}))

    def put_reference(
        self,
        reference: Reference,
        blobs: Mapping[str, bytes],
        replaces: str | None,
        generation: int | None = None,
    ) -> bool:
        with self._lock:
            is_current = generation in (None, self._generation)
            if not is_current or self._versions.get(reference.id) != replaces:
                return False
            self.remove_reference(reference.id)
            self._blobs[reference.version] = blobs
            self._references[reference.version] = reference
            self._versions[reference.id] = reference.version
            self._generation += 1
            return True

    def update_reference(
        self, id: str, update: ReferenceUpdate, blobs: Mapping[str, bytes] | None = None
    ) -> Reference | None:
        with self._lock:
            old = self.get_reference(id)
            if old is None or (new := update(old)) == old:
                return old
            self._blobs[old.version] = {**self._blobs[old.version], **(blobs or {})}
            self._references[old.version] = new
            self._generation += 1
            return new

    def remove_reference(self, id: str) -> bool:
        with self._lock:
            version = self._versions.pop(id, None)
            if version is None:
                return False
            del self._references[version], self._blobs[version]
            self._generation += 1
            return True
