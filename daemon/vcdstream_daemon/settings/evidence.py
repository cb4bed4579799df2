"""Settings of evidence clips, and of the disk that they share with look-back."""

from pydantic import BaseModel, Field


class EvidenceSettings(BaseModel):
    evidence: bool = Field(True, description="Keep a clip and a picture of each airing.")
    evidence_margin: float = Field(
        3.0, ge=0, le=10, description="Seconds of the feed kept on either side of an airing."
    )
    evidence_max_seconds: float = Field(
        120.0, ge=1, le=1200, description="A longer airing keeps only this many of its seconds."
    )
    evidence_days: float | None = Field(
        None, gt=0, description="Delete evidence after this many days, except of confirmed airings."
    )
    shrink_with_motion: bool = Field(
        False, description="Shrunk clips keep their motion, not only key frames, for far more CPU."
    )
    disk_budget_gb: float = Field(
        50.0, gt=0, description="The disk space that evidence and look-back may use together."
    )
    disk_floor_gb: float = Field(
        2.0, ge=0, description="The free space that evidence and look-back always leave."
    )
