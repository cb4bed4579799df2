"""Settings of stored schedules."""

from pydantic import BaseModel, Field, field_validator

from vcdstream.util.clock import parse_duration


class BookingSettings(BaseModel):
    booking_tolerance: str = Field("5m", description="How early or late a booked spot may begin.")

    @field_validator("booking_tolerance")
    @classmethod
    def _validate_tolerance(cls, tolerance: str) -> str:
        parse_duration(tolerance)
        return tolerance
