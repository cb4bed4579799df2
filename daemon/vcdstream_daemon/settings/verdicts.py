"""Settings of the match policy, which decides when a file's verdict is `matched`."""

from pydantic import BaseModel, Field

from vcdstream.model.match_policy import MatchPolicy, PolicyOverride


class VerdictSettings(BaseModel):
    match_min_seconds: float = Field(
        0.0, ge=0, description="A reference counts if it fills this many seconds of a file."
    )
    match_min_file_share: float = Field(
        0.0, ge=0, le=1, description="A reference counts if it fills this fraction of a file."
    )
    match_min_reference_share: float = Field(
        0.0, ge=0, le=1, description="A reference counts if this fraction of it is in a file."
    )
    match_overrides: list[PolicyOverride] = Field(
        [], description="Other thresholds for a reference, or for those with some metadata."
    )

    @property
    def match_policy(self) -> MatchPolicy:
        return MatchPolicy(
            min_seconds=self.match_min_seconds,
            min_file_share=self.match_min_file_share,
            min_reference_share=self.match_min_reference_share,
            overrides=tuple(self.match_overrides),
        )
