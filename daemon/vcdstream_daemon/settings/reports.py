"""Settings of reports."""

from pydantic import BaseModel, Field


class ReportSettings(BaseModel):
    dayparts: dict[str, str] = Field(
        {}, description='The range of each daypart, as {Prime = "19:00-23:00"}; by default four.'
    )
