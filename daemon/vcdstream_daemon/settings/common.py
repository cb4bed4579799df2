"""Settings that every command shares."""

from datetime import time
from pathlib import Path
from typing import Annotated

from platformdirs import user_data_path
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from vcdstream.util.clock import find_zone, parse_time_of_day


def _validate_redis_url(url: str) -> str:
    from redis.connection import parse_url

    try:
        parse_url(url)  # type: ignore[no-untyped-call]
    except ValueError:  # Its message may contain part of the password.
        raise ValueError(
            "should be like redis://HOST:6379/0, rediss://... or unix:///PATH"
        ) from None
    return url


def _normalize_zone_name(name: str) -> str:
    return str(find_zone(name))


RedisUrl = Annotated[str, AfterValidator(_validate_redis_url)]
AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class CommonSettings(BaseModel):
    data_dir: AbsolutePath = Field(
        default_factory=lambda: user_data_path("vcdstream"),
        description="The folder of the private Redis, the cache of indexes, and evidence.",
    )
    redis_url: RedisUrl | None = Field(
        None, repr=False, description="The store; without it, a private Redis in data_dir."
    )
    queue_url: RedisUrl | None = Field(
        None,
        repr=False,
        description="Queues, locks and heartbeats; by default redis_url, or a private Redis.",
    )
    profile: str = Field("default", description="The methods that fingerprint and search.")
    timezone: Annotated[str, AfterValidator(_normalize_zone_name)] | None = Field(
        None, description="Of reports and of times that name no zone; by default the machine's."
    )
    day_start: Annotated[time, BeforeValidator(parse_time_of_day)] = Field(
        time(0), description="When the broadcast day of a report begins."
    )

    @property
    def private_store_dir(self) -> Path:
        return self.data_dir / "store"

    @property
    def cache_dir(self) -> Path:
        return self.data_dir / "cache"
