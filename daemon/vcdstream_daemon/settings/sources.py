"""Settings of live sources and IPTV playlists."""

import re
from collections.abc import Iterable
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from vcdstream.util.clock import find_zone
from vcdstream.util.errors import VcdstreamError
from vcdstream.util.redaction import redact_urls
from vcdstream_daemon.settings.source_names import MAX_NAME_LENGTH, build_default_name

SCHEMES = ("http", "https", "rtsp", "rtsps", "rtmp", "rtmps", "udp", "rtp", "srt", "tcp")
MAX_DELAY_SECONDS = 86400

_NAMED_URL_PATTERN = re.compile(
    r"((?:(?!://).)*?)\s*=\s*([a-z][a-z0-9+]*://.*)", re.IGNORECASE | re.DOTALL
)
_JOINER_PATTERN = re.compile("[\u200c-\u200f]")
"""Unprintable, but part of the spelling of Persian, Hebrew and emoji."""
_MODEL_CONFIG = ConfigDict(
    frozen=True,
    extra="forbid",
    hide_input_in_errors=True,
    str_strip_whitespace=True,
    coerce_numbers_to_str=True,
)


class Source(BaseModel):
    """One live stream. Validation errors never quote a secret."""

    model_config = _MODEL_CONFIG

    url: str = Field(repr=False)
    name: str = Field(max_length=MAX_NAME_LENGTH)
    programme: str | None = None
    """A number or a service name, in a transport stream that carries several."""
    variant: int | None = Field(default=None, gt=0)
    """The requested frame height of an HLS or DASH stream."""
    track: str | None = None
    """An audio track's language, or its 1-based index."""
    headers: dict[str, str] = Field(default={}, repr=False)
    clock: Literal["auto", "stream", "machine"] = "auto"
    """Whether times are the stream's dates or arrival times. "auto" uses plausible dates."""
    timezone: str | None = None
    """The zone of the stream's dates, if they are local times."""
    delay: float = Field(default=0.0, ge=-MAX_DELAY_SECONDS, le=MAX_DELAY_SECONDS)
    """Seconds by which the stream is behind the broadcast. They are subtracted from its times."""

    @classmethod
    def from_text(cls, text: str, **options: Any) -> Self:
        """Parse `[NAME=]URL`."""
        return cls.from_values(**_split_name_and_url(text) | options)

    @classmethod
    def from_values(cls, **values: Any) -> Self:
        """Validate `values`. Raise `VcdstreamError` with the first validation error."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first_error = error.errors()[0]
            cause = (
                first_error.get("ctx", {}).get("error")
                or f"{first_error['loc'][0]}: {first_error['msg']}"
            )
            raise VcdstreamError(str(cause)) from None

    @property
    def redacted_url(self) -> str:
        return redact_urls(self.url)

    @model_validator(mode="before")
    @classmethod
    def _apply_default_name(cls, raw_value: Any) -> Any:
        values = (
            _split_name_and_url(raw_value)
            if isinstance(raw_value, str)
            else _lowercase_keys(raw_value)
        )
        if isinstance(values, dict) and not values.get("name"):
            url = _normalize_url(str(values.get("url", "")).strip())
            return values | {"name": build_default_name(url)}
        return values

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        return _normalize_url(url)

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str | None) -> str | None:
        return str(find_zone(name)) if name else None

    @field_validator("name")
    @classmethod
    def _validate_name(cls, name: str) -> str:
        name = re.sub(r"[^\S\n\r]", " ", name)  # Such as a no-break space.
        if not name or not _JOINER_PATTERN.sub("", name).isprintable() or "://" in name:
            raise ValueError("a source's name must be printable text on one line, and no URL")
        return name

    @field_validator("headers")
    @classmethod
    def _validate_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not re.fullmatch("[ -~]*", value):
                raise ValueError("an HTTP header is a name and a value, each one line of ASCII")
        return headers


class IptvPlaylist(BaseModel):
    """An IPTV M3U list, as a path or a URL, and the channels of it that are watched."""

    model_config = _MODEL_CONFIG

    location: str = Field(repr=False)
    channels: tuple[str, ...] = ()
    """Channel names or `tvg-id`s. If empty, all channels are watched."""

    @model_validator(mode="before")
    @classmethod
    def _expand_location(cls, raw_value: Any) -> Any:
        return {"location": raw_value} if isinstance(raw_value, str) else _lowercase_keys(raw_value)


class SourceSettings(BaseModel):
    sources: list[Source] = Field(
        default=[],
        description="Live streams to watch, each as URL, NAME=URL, or a table with name, url and "
        "optionally programme, variant, track, headers, clock, timezone and delay.",
    )
    playlists: list[IptvPlaylist] = Field(
        default=[],
        description="IPTV M3U lists to watch, each as a path, a URL, or a table with location and "
        "the names of its channels.",
    )

    @field_validator("sources")
    @classmethod
    def _deduplicate_sources(cls, sources: list[Source]) -> list[Source]:
        return list(index_by_name(sources).values())


def index_by_name(sources: Iterable[Source]) -> dict[str, Source]:
    """Map names to sources. Raise `ValueError` if two different sources share a name."""
    sources_by_name: dict[str, Source] = {}
    for source in sources:
        if sources_by_name.setdefault(source.name, source) != source:
            raise ValueError(f"two sources are both named {source.name}: give each its own NAME=")
    return sources_by_name


def _lowercase_keys(raw_value: Any) -> Any:
    if not isinstance(raw_value, dict):
        return raw_value
    values = {str(name).lower(): value for name, value in raw_value.items()}
    if len(values) < len(raw_value):
        raise ValueError("one setting is given twice, in different spellings")
    return values


def _split_name_and_url(text: str) -> dict[str, str]:
    match = _NAMED_URL_PATTERN.fullmatch(text.strip())
    return {"name": match[1], "url": match[2]} if match else {"url": text}


def _normalize_url(url: str) -> str:
    scheme, separator, rest = url.partition("://")
    if not separator or scheme.lower() not in SCHEMES:
        raise ValueError(
            f"a live source is a URL that starts with one of {', '.join(SCHEMES)} and ://; "
            "for files, use `vcdstream scan` or --watch"
        )
    url = f"{scheme.lower()}://{rest.replace(' ', '%20')}"
    try:
        parts = urlsplit(url)
        has_address = bool(parts.port or parts.hostname)
    except ValueError:
        has_address = False
    if not has_address or not url.isprintable():
        raise ValueError(
            "a source's URL has no valid host and port "
            "(in a password, write / ? and # as %2F %3F and %23)"
        )
    if parts.scheme in ("udp", "rtp", "srt", "tcp") and not parts.port:
        raise ValueError(f"a {parts.scheme}:// URL needs a port")
    return url
