"""Settings of the concept detector."""

from typing import Any

from pydantic import BaseModel, Field, field_validator


class ConceptSettings(BaseModel):
    tag_sources: list[str] = Field(
        [], description='The sources and recorders that are tagged with concepts; "*" is all.'
    )
    concept_events: list[str] = Field(
        [], description='The concepts whose start and end are delivered as events; "*" is all.'
    )
    concept_threshold: float = Field(
        0.5, gt=0, lt=1, description="The score from which a picture gets a concept's tag."
    )

    @field_validator("tag_sources", "concept_events", mode="before")
    @classmethod
    def _wrap_string_in_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value


def is_selected(name: str, names: list[str]) -> bool:
    """Return whether `names` contains `name` or "*", ignoring case."""
    return not {"*", name.casefold()}.isdisjoint(map(str.casefold, names))
