"""`vcdstream sources`: live sources that are kept in the store. Running daemons follow changes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.cli import common

if TYPE_CHECKING:
    from vcdstream_daemon.ingest.live.source_registry import SourceRegistry
    from vcdstream_daemon.settings.sources import Source

app = typer.Typer(help="Add, change and remove live sources. A running daemon follows at once.")

ProgrammeOption = Annotated[
    str | None, typer.Option(metavar="NUMBER|NAME", help="The programme of a transport stream.")
]
VariantOption = Annotated[
    int | None, typer.Option(metavar="HEIGHT", min=0, help="The HLS or DASH variant, such as 720.")
]
TrackOption = Annotated[
    str | None, typer.Option(metavar="LANGUAGE|NUMBER", help="The sound track, such as eng or 2.")
]
HeadersOption = Annotated[
    list[str] | None,
    typer.Option("--header", metavar="'NAME: VALUE'", help="An HTTP header. Repeat it for more."),
]
ClockOption = Annotated[
    str | None,
    typer.Option(metavar="auto|stream|machine", help="Use the stream's dates, or arrival times."),
]
TimezoneOption = Annotated[
    str | None, typer.Option(metavar="ZONE", help="The zone of the stream's dates, if local.")
]
DelayOption = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="How far the stream is behind the broadcast."),
]


@app.callback(invoke_without_command=True)
def _list_sources_by_default(context: typer.Context, json: common.JsonOption = False) -> None:
    if context.invoked_subcommand is None:
        list_sources(json)


@app.command("list")
def list_sources(json: common.JsonOption = False) -> None:
    """List the sources, with their secrets hidden."""
    with _open_registry() as registry:
        sources = sorted(registry.get_all_sources().items())
    if not sources:
        common.print_diagnostic(
            "There are no sources. Add one with: vcdstream sources add NAME=URL"
        )
    width = max((len(name) for name, _ in sources), default=0)
    for name, source in sources:
        stream_options = source.model_dump(exclude={"name", "url", "headers"})
        origin = "settings" if name in registry.configured_sources else "store"
        if json:
            record = {"name": name, "url": source.redacted_url, "from": origin}
            common.print_json(record | stream_options | {"headers": list(source.headers)})
        else:
            stream_options["headers"] = ",".join(source.headers)
            details = "".join(
                f"  {option} {value}"
                for option, value in stream_options.items()
                if value and value != "auto"
            )
            common.print_result(f"{name:{width}}  {origin:8}  {source.redacted_url}{details}")


@app.command("add")
def add_sources(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="[NAME=]URL...",
            help="With -, they are read from standard input, which keeps secrets out of history.",
        ),
    ],
    programme: ProgrammeOption = None,
    variant: VariantOption = None,
    track: TrackOption = None,
    headers: HeadersOption = None,
    clock: ClockOption = None,
    timezone: TimezoneOption = None,
    delay: DelayOption = None,
) -> None:
    """Add sources."""
    from vcdstream_daemon.settings.sources import Source

    texts = [line for text in sources for line in _expand_stdin(text)]
    stream_options = _collect_stream_options(
        programme=programme,
        variant=variant,
        track=track,
        clock=clock,
        timezone=timezone,
        delay=delay,
    ) | {"headers": _parse_headers(headers)}
    _store_sources([Source.from_text(text, **stream_options) for text in texts])


@app.command("import")
def import_playlist(
    playlist: Annotated[str, typer.Argument(metavar="LIST", help="An M3U file or URL.")],
    channels: Annotated[
        list[str] | None, typer.Argument(metavar="[CHANNEL]...", help="With none, all are added.")
    ] = None,
) -> None:
    """Add channels from an IPTV M3U list, under the names that it gives them."""
    from vcdstream_daemon.ingest.live.channel_list import read_channel_list
    from vcdstream_daemon.settings.sources import IptvPlaylist

    _store_sources(
        read_channel_list(IptvPlaylist(location=playlist, channels=tuple(channels or ())))
    )


@app.command("change")
def change_source(
    name: str,
    url: Annotated[str | None, typer.Option(help="A new URL, or - for standard input.")] = None,
    programme: ProgrammeOption = None,
    variant: VariantOption = None,
    track: TrackOption = None,
    headers: HeadersOption = None,
    clock: ClockOption = None,
    timezone: TimezoneOption = None,
    delay: DelayOption = None,
) -> None:
    """Change a source. An empty value, or a variant of 0, takes a choice or a header back."""
    from vcdstream_daemon.settings.sources import Source

    changes = _collect_stream_options(
        programme=programme,
        variant=variant,
        track=track,
        clock=clock,
        timezone=timezone,
        delay=delay,
    )
    if url is not None:
        changes["url"] = "".join(_expand_stdin(url)[:1])
    if not changes and not headers:
        raise typer.BadParameter("say what to change, such as --url or --track")
    with _open_registry() as registry:
        old_source = _get_stored_source(registry, name)
        given_values = _parse_headers(headers)
        replaced_names = set(map(str.lower, given_values))
        kept_headers = {
            key: value
            for key, value in old_source.headers.items()
            if key.lower() not in replaced_names
        }
        changes["headers"] = kept_headers | {
            key: value for key, value in given_values.items() if value
        }
        registry.put_sources(Source.from_values(**old_source.model_dump() | changes))
    common.print_result(f"changed {name}")


@app.command("remove")
def remove_sources(names: Annotated[list[str], typer.Argument(metavar="NAME...")]) -> None:
    """Stop watching sources. Their airings stay in the log."""
    with _open_registry() as registry:
        registry.remove_sources(*(_get_stored_source(registry, name).name for name in names))
    for name in names:
        common.print_result(f"removed {name}")


@contextmanager
def _open_registry(create: bool = False) -> Iterator["SourceRegistry"]:
    from vcdstream_daemon.ingest.live.source_registry import SourceRegistry

    settings = common.load_cli_settings()
    with common.open_cli_store(settings, create=create) as store:
        yield SourceRegistry(settings, store)


def _store_sources(sources: list["Source"]) -> None:
    from vcdstream_daemon.app.planner import get_source_lease_name

    if not sources:
        raise VcdstreamError("no source was given")
    with _open_registry(create=True) as registry:
        sources, sources_by_name = registry.restore_names(sources), registry.get_all_sources()
        new_sources = [source for source in sources if source.name not in sources_by_name]
        for source in sources:
            if source in new_sources and registry.is_recorder(
                source.name, get_source_lease_name(source.name)
            ):
                raise VcdstreamError(
                    f"a recorder is named {source.name}: give this source its own NAME="
                )
            if sources_by_name.setdefault(source.name, source) != source:
                raise VcdstreamError(
                    f"another source is named {source.name}: give this one its own NAME=, "
                    "or use `vcdstream sources change`"
                )
        if new_sources:
            registry.put_sources(*new_sources)
    for source in sources:
        common.print_result(f"{'added' if source in new_sources else 'unchanged'} {source.name}")


def _get_stored_source(registry: "SourceRegistry", name: str) -> "Source":
    if source := registry.get_stored_sources().get(name):
        return source
    if name in registry.configured_sources:
        raise VcdstreamError(f"{name} comes from the settings: edit it there, then send SIGHUP")
    raise VcdstreamError(f"there is no source {name}; `vcdstream sources` lists them")


def _expand_stdin(text: str) -> list[str]:
    if text != "-":
        return [text]
    lines = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace").splitlines()
    return [line for line in map(str.strip, lines) if line and not line.startswith("#")]


def _collect_stream_options(**given_values: object) -> dict[str, Any]:
    """Return the options that were given. An empty or zero value stands for the default."""
    from vcdstream_daemon.settings.sources import Source

    return {
        option: value or Source.model_fields[option].default
        for option, value in given_values.items()
        if value is not None
    }


def _parse_headers(texts: list[str] | None) -> dict[str, str]:
    pairs = [text.partition(":") for text in texts or ()]
    if not all(colon for _, colon, _ in pairs):
        raise typer.BadParameter("a header is written 'NAME: VALUE'", param_hint="--header")
    return {name.strip(): value.strip() for name, _, value in pairs}
