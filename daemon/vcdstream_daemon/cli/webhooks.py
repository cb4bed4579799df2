"""`vcdstream webhooks`: each receiver's backlog and signing secret."""

from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.cli import common

if TYPE_CHECKING:
    from vcdstream.store import Store
    from vcdstream_daemon.delivery.outbox import WebhookOutbox

app = typer.Typer(help="Show the backlog or the signing secret of each webhook.")

NameArgument = Annotated[str, typer.Argument(help="As `webhooks list` shows it.")]


@app.command("list")
def list_webhooks(json: common.JsonOption = False) -> None:
    """Show each receiver, and how many records wait for it."""
    from vcdstream_daemon.delivery.outbox import list_outboxes

    with common.open_cli_store() as store:
        outboxes = list_outboxes(store)
        for outbox in outboxes:
            backlog, served = outbox.get_backlog(), outbox.is_served()
            flags = {"served": served, "disabled": outbox.is_disabled()}
            if json:
                common.print_json({"name": outbox.name, **flags, **backlog._asdict()})
                continue
            state = "up to date"
            if backlog.records:
                age = timedelta(seconds=round(backlog.age))
                state = f"{backlog.records} waiting, the oldest for {age}"
            details = [state, backlog.error, "" if served else "no daemon is sending to it"]
            details.append("disabled until `webhooks resume`" if flags["disabled"] else "")
            common.print_result(f"{outbox.name}: " + "; ".join(filter(None, details)))
    if not outboxes:
        common.print_diagnostic("No webhooks yet. Add one with: vcdstream run --webhook URL")


@app.command("secret")
def print_secret(
    name: Annotated[
        str | None, typer.Argument(help="The receiver; required if there are several secrets.")
    ] = None,
) -> None:
    """Print the secret that a receiver needs in order to check signatures."""
    from vcdstream_daemon.delivery.outbox import list_outboxes
    from vcdstream_daemon.delivery.subscriptions import get_signing_secret, subscribe_receivers

    settings = common.load_cli_settings()
    with common.open_cli_store(settings) as store:
        subscribe_receivers(settings, store)
        outboxes = [_find_outbox(store, name)] if name else list_outboxes(store)
        unsigned_names = {receiver.name for receiver in settings.notification_receivers}
        names = [outbox.name for outbox in outboxes if name or outbox.name not in unsigned_names]
        secrets = {get_signing_secret(settings, store, name) for name in names}
        if len(secrets) > 1:
            raise VcdstreamError(f"each webhook has its own secret: name one of {', '.join(names)}")
        common.print_result(secrets.pop() if secrets else get_signing_secret(settings, store, None))


@app.command("resume")
def resume_webhook(name: NameArgument) -> None:
    """Send to a receiver again after it answered 410 Gone, starting with its backlog."""
    with common.open_cli_store() as store:
        _find_outbox(store, name).enable_delivery()
    common.print_diagnostic(f"Resumed {name}.")


@app.command("remove")
def remove_webhook(name: NameArgument) -> None:
    """Stop keeping records for a receiver, and drop those that wait. The log keeps every airing."""
    from vcdstream_daemon.delivery.subscriptions import unsubscribe_receiver

    with common.open_cli_store() as store:
        unsubscribe_receiver(store, _find_outbox(store, name))
    common.print_diagnostic(f"Removed {name}.")


def _find_outbox(store: "Store", name: str) -> "WebhookOutbox":
    from vcdstream_daemon.delivery.outbox import list_outboxes

    for outbox in list_outboxes(store):
        if outbox.name == name:
            return outbox
    raise VcdstreamError(f"no webhook is named {name}; `vcdstream webhooks list` has them")
