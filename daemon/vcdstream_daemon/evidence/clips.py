"""The evidence files of one airing: its media, its image and its JSON metadata."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote

from vcdstream.matching.tracks import TimeAlignment
from vcdstream.model.records import Airing
from vcdstream.model.schema import RecordSchema

COMPACT_SUFFIX = ".mp4"
ORIGINAL_FORMATS = {".mkv": "matroska", ".nut": "nut"}
"""The suffix and FFmpeg format of a clip that holds the source's original packets."""
TEMPORARY_SUFFIX = ".part"
_METADATA_SUFFIX = ".json"
_ABANDONED_AFTER_SECONDS = 60
"""An unfinished clip that was not modified for this long was left by a killed process."""


@dataclass(frozen=True)
class ClipMetadata:
    """The position of an airing in its clip. `start` and `end` are times in the clip."""

    start: float
    end: float
    reference_start: float
    speed: float
    coverage: float
    finished: bool = False
    """Whether the recorder has closed the clip."""

    @classmethod
    def from_airing(cls, airing: Airing, origin: float, finished: bool = False) -> Self:
        """Return the metadata for a clip that begins at the source time `origin`."""
        start, end = airing.source_start - origin, airing.source_end - origin
        speed = airing.transform.speed
        return cls(start, end, airing.reference_start, speed, airing.coverage, finished)

    @property
    def alignment(self) -> TimeAlignment:
        return TimeAlignment(self.start, self.reference_start, self.speed)


_METADATA_SCHEMA = RecordSchema(
    ClipMetadata,
    start="start",
    end="end",
    reference_start="reference_start",
    speed="speed",
    coverage="coverage",
    finished="finished",
)


@dataclass(frozen=True)
class EvidenceClip:
    """Any of the files may be missing: not yet written, written on another machine, or deleted."""

    directory: Path
    id: str
    """The id of the airing."""

    def get_path(self, suffix: str) -> Path:
        name = quote(self.id, safe="")
        return self.directory / f"_{name[:2]}" / f"{name}{suffix}"

    @property
    def image_path(self) -> Path:
        return self.get_path(".jpg")

    @property
    def metadata_path(self) -> Path:
        return self.get_path(_METADATA_SUFFIX)

    def find_media_path(self) -> Path | None:
        return next((path for path in self._list_media_paths() if path.exists()), None)

    def read_metadata(self) -> ClipMetadata | None:
        try:
            stored = json.loads(self.metadata_path.read_bytes())
        except (FileNotFoundError, ValueError):  # A power failure can leave the file empty.
            return None
        return ClipMetadata(**_METADATA_SCHEMA.decode_fields(stored))

    def write_metadata(self, metadata: ClipMetadata) -> None:
        stored = _METADATA_SCHEMA.encode_fields(metadata)
        write_atomically(self.metadata_path, json.dumps(stored).encode())

    def is_recording(self) -> bool:
        metadata, media_path = self.read_metadata(), self.find_media_path()
        if not metadata or metadata.finished:
            return False
        modified_at = (media_path or self.metadata_path).stat().st_mtime
        return time.time() - modified_at < _ABANDONED_AFTER_SECONDS

    def create_directory(self) -> None:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.image_path.parent.mkdir(exist_ok=True)

    def delete_files(self) -> None:
        for path in (*self._list_media_paths(), self.image_path, self.metadata_path):
            path.unlink(missing_ok=True)

    def _list_media_paths(self) -> list[Path]:
        return [self.get_path(suffix) for suffix in (*ORIGINAL_FORMATS, COMPACT_SUFFIX)]


def write_atomically(path: Path, content: bytes) -> None:
    """Write to a temporary file and rename it, so that no reader sees partial content."""
    temporary_path = path.with_name(f"{path.name}{TEMPORARY_SUFFIX}")
    temporary_path.write_bytes(content)
    temporary_path.replace(path)
