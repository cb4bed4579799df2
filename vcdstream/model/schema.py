"""Explicit stored formats, so that renaming a dataclass field cannot change what is stored."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from vcdstream.util.errors import VcdstreamError


class SchemaError(VcdstreamError):
    """A stored record has a key that its schema does not define."""


class RecordSchema:
    """Maps every field of a dataclass to its stored key. Keys are written in the given order."""

    def __init__(self, record_type: type, /, **stored_keys: str) -> None:
        self._type_name = record_type.__name__
        self._stored_keys = stored_keys
        self._field_names = {key: name for name, key in stored_keys.items()}
        declared = {field.name for field in fields(record_type)}
        if set(stored_keys) != declared or len(self._field_names) != len(declared):
            raise TypeError(
                f"the schema of {self._type_name} must map each of the fields {sorted(declared)} "
                f"to a distinct key; got {stored_keys}"
            )

    def __contains__(self, stored_key: str) -> bool:
        return stored_key in self._field_names

    def encode_fields(self, record: object, /, **overrides: Any) -> dict[str, Any]:
        """Return the field values by stored key. `overrides` replaces values, by field name."""
        return {
            key: overrides[name] if name in overrides else getattr(record, name)
            for name, key in self._stored_keys.items()
        }

    def decode_fields(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Return the stored values by field name. Fields without a stored value are omitted.

        An unknown key raises SchemaError, because the next write would lose its value.
        """
        try:
            return {self._field_names[key]: value for key, value in stored.items()}
        except KeyError as error:
            raise SchemaError(
                f"a stored {self._type_name} has the unknown field {error}: "
                "upgrade vcdstream to the version that wrote it"
            ) from None
