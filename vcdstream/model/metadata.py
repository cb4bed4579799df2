"""The metadata of references, airings and bookings, and filters on it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from unicodedata import normalize

from vcdstream.util.errors import LibraryError, VcdstreamError


def validate_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    """Return a copy of `metadata`. Raises `LibraryError` unless all of it is Unicode text."""
    if not isinstance(metadata, Mapping):
        raise LibraryError(f"invalid metadata {metadata!r}: expected a mapping of str to str")
    for name, value in metadata.items():
        if _convert_to_text(name) != name or _convert_to_text(value) != value:
            raise LibraryError(
                f"invalid metadata {name!r}: {value!r}; "
                "expected a str as the name and as the value, without lone surrogates"
            )
    return dict(metadata)


def decode_metadata(stored: Mapping[str, Any]) -> dict[str, str]:
    """Return stored metadata as text. Releases up to 0.2 stored any JSON value."""
    return {_convert_to_text(name): _convert_to_text(value) for name, value in stored.items()}


def _convert_to_text(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)
    return text if text.isascii() else text.encode(errors="replace").decode()


MetadataFilter = Mapping[str, str | Sequence[str]]
"""The accepted value or values of each key. All keys must match."""


class MetadataFilterError(VcdstreamError, ValueError):
    """A condition is not of the form KEY=VALUE."""


def normalize_name(name: str) -> str:
    """Return `name` in NFC form, case-folded, with its whitespace collapsed."""
    return " ".join(normalize("NFC", name).casefold().split())


def parse_metadata_filter(conditions: Iterable[str]) -> dict[str, list[str]]:
    """Parse KEY=VALUE conditions. A repeated key accepts each of its values."""
    accepted_values: dict[str, list[str]] = {}
    for condition in conditions:
        key, _, value = condition.partition("=")
        if not key.strip() or not value.strip():
            raise MetadataFilterError(
                f"invalid condition {condition!r}: expected KEY=VALUE, such as advertiser=Acme"
            )
        accepted_values.setdefault(normalize_name(key), []).append(value.strip())
    return accepted_values


def get_metadata_value(metadata: Mapping[str, str], key: str) -> str | None:
    """Return the value of the last key that equals `key` after `normalize_name`."""
    return {normalize_name(name): value for name, value in metadata.items()}.get(
        normalize_name(key)
    )


def matches_metadata(metadata: Mapping[str, str], metadata_filter: MetadataFilter | None) -> bool:
    """Compare keys and values after `normalize_name`. An empty filter matches all metadata."""
    return all(
        (value := get_metadata_value(metadata, key)) is not None
        and normalize_name(value)
        in map(normalize_name, [accepted] if isinstance(accepted, str) else accepted)
        for key, accepted in (metadata_filter or {}).items()
    )
