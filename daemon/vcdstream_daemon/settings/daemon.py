"""Settings of `run` and `worker`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, field_validator

from vcdstream.util.clock import find_zone

LogFormat = Literal["text", "json"]
ResolvedPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


def parse_listen_address(listen: str) -> tuple[str, int] | None:
    """Return the host and port of a `listen` setting, or None for "off"."""
    if listen.lower() == "off":
        return None
    host, _, port = listen.rpartition(":")
    if not (port.isdecimal() and int(port) < 65536):
        raise ValueError('should be HOST:PORT, such as 127.0.0.1:9464, or "off"')
    return host.strip("[]") or "127.0.0.1", int(port)


class DaemonSettings(BaseModel):
    listen: str = Field(
        "127.0.0.1:9464",
        description='Where the console, metrics and health checks are served, or "off".',
    )
    log_format: LogFormat = Field("text", description="The format of the log on stderr.")
    workers: int | None = Field(
        None,
        ge=0,
        le=256,
        description="Search workers to start; unless set, one for every two cores.",
    )
    references: ResolvedPath | None = Field(
        None, description="A folder whose clips are added to the library as they appear."
    )
    prune_references: bool = Field(
        False, description="Remove a reference when its file is deleted from that folder."
    )
    watch: list[ResolvedPath] = Field([], description="Folders whose files are each searched once.")
    recorders: dict[str, ResolvedPath] = Field(
        {}, description="Channels by name, each with the folder that a recorder writes it to."
    )
    recorder_timezone: Annotated[str, AfterValidator(lambda name: str(find_zone(name)))] | None = (
        Field(
            None,
            description="The zone of the times in recorders' file names; unless set, `timezone`.",
        )
    )
    settle_seconds: float = Field(
        5.0, gt=0, description="How long a file must stay unchanged to count as complete."
    )
    file_workers: int | None = Field(
        None,
        ge=1,
        le=256,
        description="Files of one folder that are searched at once; unless set, one for every "
        "two cores.",
    )

    @field_validator("listen")
    @classmethod
    def _check_listen(cls, listen: str) -> str:
        parse_listen_address(listen)
        return listen

    @field_validator("watch", mode="before")
    @classmethod
    def _wrap_string_in_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("recorders", mode="before")
    @classmethod
    def _parse_recorder_flags(cls, value: Any) -> Any:
        """Convert a list of NAME=DIR flag values to a dictionary."""
        if not isinstance(value, list):
            return value
        pairs = [str(text).partition("=")[::2] for text in value]
        if not all(name and directory for name, directory in pairs) or len(dict(pairs)) < len(
            pairs
        ):
            raise ValueError("each should be NAME=DIR, with a unique name")
        return dict(pairs)
