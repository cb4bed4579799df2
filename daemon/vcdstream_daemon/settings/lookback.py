"""Settings of look-back. Its disk budget is among those of evidence."""

from pydantic import BaseModel, Field


class LookbackSettings(BaseModel):
    lookback_days: float = Field(
        7.0,
        ge=0,
        le=3650,
        description="How far back a new reference is searched for; 0 keeps no record.",
    )
