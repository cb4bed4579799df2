"""The options that all commands share, access to the store, and console output."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vcdstream.util.errors import VcdstreamError
from vcdstream.util.redaction import redact_urls
from vcdstream.util.text import format_traceback, join_lines

if TYPE_CHECKING:
    from vcdstream.store import Store
    from vcdstream_daemon.settings import Settings

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, one record a line.")]

_shared_option_values: dict[str, str] = {}


def _store_option_value(parameter: typer.CallbackParam, value: str | None) -> None:
    if value is not None:
        _shared_option_values[str(parameter.name)] = value


def _create_shared_option(metavar: str, help: str) -> Any:
    return typer.Option(
        None, metavar=metavar, help=help, callback=_store_option_value, expose_value=False
    )


def declare_shared_options(
    config: str | None = _create_shared_option("FILE", "A TOML file of settings."),
    data_dir: str | None = _create_shared_option(
        "DIR", "The folder of the private store, caches and evidence."
    ),
    redis_url: str | None = _create_shared_option(
        "URL", "Keep the store in this Redis, not in a private one."
    ),
    queue_url: str | None = _create_shared_option(
        "URL", "Keep queues, locks and heartbeats in this Redis."
    ),
) -> None:
    """Declares the options that work before and after the name of any command."""


def load_cli_settings(**flags: Any) -> "Settings":
    """Load the settings, overridden by the shared options and `flags`. Rereads the file."""
    from vcdstream_daemon.settings import load_settings

    values: dict[str, Any] = _shared_option_values | flags
    config = values.pop("config", None)
    return load_settings(Path(config) if config else None, **values)


@contextmanager
def open_cli_store(
    settings: "Settings | None" = None, *, create: bool = False
) -> Iterator["Store"]:
    """Open the store. Only a command that adds data passes `create`, so that a typo is an error."""
    from vcdstream.store import MissingStoreError, Store
    from vcdstream_daemon.runtime.private_redis import open_redis_servers

    settings = settings or load_cli_settings()
    if not (create or settings.redis_url or settings.private_store_dir.exists()):
        raise MissingStoreError(str(settings.data_dir))
    with (
        open_redis_servers(settings) as servers,
        closing(Store(servers.store_url, servers.queue_url, create=create)) as store,
    ):
        yield store


def print_json(record: Mapping[str, Any]) -> None:
    print(json.dumps(record), flush=True)


def print_result(*lines: str) -> None:
    """Print each of `lines` as one line, unless it comes from `join_lines`."""
    print(join_lines(lines), flush=True)


def print_diagnostic(*lines: str) -> None:
    print(join_lines(map(redact_urls, lines)), file=sys.stderr, flush=True)


def print_error(error: BaseException | str) -> None:
    """Print one line for an expected error, or the traceback for any other."""
    from redis import RedisError

    from vcdstream.store.connection import describe_redis_error

    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, RedisError):
        text = describe_redis_error(error)
    elif isinstance(error, VcdstreamError | OSError | str):
        text = str(error)
    else:
        print_diagnostic(*format_traceback(error))
        return
    print_diagnostic(f"error: {text}")
