"""`vcdstream tokens`: named tokens for the console and the API."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from vcdstream_daemon.cli import common

app = typer.Typer(
    no_args_is_help=True, help="Add, list and revoke named tokens.", rich_markup_mode=None
)
NameArgument = Annotated[str, typer.Argument(help="Of the client or the person.")]


@app.command("add")
def add_token(
    name: NameArgument,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE",
            help="Read only, and only references with this metadata. Can be repeated.",
        ),
    ] = None,
    full_access: Annotated[
        bool, typer.Option("--full-access", help="Read and change everything, as a colleague.")
    ] = False,
) -> None:
    """Create a token and print its secret, which cannot be shown again."""
    from vcdstream.model.metadata import parse_metadata_filter
    from vcdstream.store.tokens import TokenStore

    if bool(where) == full_access:
        raise typer.BadParameter("expected either --where KEY=VALUE or --full-access")
    metadata_filter = parse_metadata_filter(where) if where else None
    with common.open_cli_store() as store:
        common.print_result(TokenStore(store.redis).add_token(name, metadata_filter))
    common.print_diagnostic(f"Added {name}. Its secret is not stored, and cannot be shown again.")


@app.command("list")
def list_tokens(json: common.JsonOption = False) -> None:
    """Show each token's name and what it may access."""
    from vcdstream.model.records import format_timestamp
    from vcdstream.store.tokens import TokenStore

    with common.open_cli_store() as store:
        tokens = TokenStore(store.redis).list_tokens()
    for token in tokens:
        created_at = format_timestamp(datetime.fromtimestamp(token.created_at, UTC))
        if json:
            common.print_json(token._asdict() | {"created_at": created_at})
            continue
        conditions = [f"{key}={' or '.join(values)}" for key, values in (token.where or {}).items()]
        access = f"read-only, {' and '.join(conditions)}" if conditions else "full access"
        common.print_result(f"{token.name}: {access}; added {created_at}")
    if not tokens:
        common.print_diagnostic("No tokens yet. Add one with: vcdstream tokens add")


@app.command("revoke")
def revoke_token(name: NameArgument) -> None:
    """Delete a token. Its browsers are signed out, and its event streams end."""
    from vcdstream.store.tokens import TokenStore

    with common.open_cli_store() as store:
        TokenStore(store.redis).revoke_token(name)
    common.print_diagnostic(f"Revoked {name}.")
