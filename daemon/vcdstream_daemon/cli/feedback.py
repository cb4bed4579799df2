"""`vcdstream feedback`: confirm or reject airings, and undo either."""

from typing import TYPE_CHECKING, Annotated

import typer

from vcdstream_daemon.cli import common, formatters

if TYPE_CHECKING:
    from vcdstream.store.entries import Review

app = typer.Typer(
    no_args_is_help=True,
    help="Confirm or reject an airing, or choose its version.",
    rich_markup_mode=None,
)
IdsArgument = Annotated[
    list[str], typer.Argument(metavar="ID...", help="As `vcdstream alerts` shows them.")
]
NoteOption = Annotated[str, typer.Option(metavar="TEXT", help="Is stored with the review.")]


@app.command("confirm")
def confirm_airings(
    ids: IdsArgument, note: NoteOption = "", json: common.JsonOption = False
) -> None:
    """Mark airings as right, so that altered ones count as aired. Their clips are kept whole."""
    _set_reviews(ids, "confirmed", json, note)


@app.command("reject")
def reject_airings(
    ids: IdsArgument, note: NoteOption = "", json: common.JsonOption = False
) -> None:
    """Take airings out of the reports, and silence the same evidence from now on."""
    _set_reviews(ids, "rejected", json, note)


@app.command("undo")
def undo_reviews(ids: IdsArgument, json: common.JsonOption = False) -> None:
    """Take back a review. The airings that a rejection silenced are logged now."""
    _set_reviews(ids, None, json)


@app.command("choose")
def choose_version(
    id: Annotated[str, typer.Argument(help="An airing that names several versions.")],
    reference: Annotated[str, typer.Argument(help="The version that aired.")],
    json: common.JsonOption = False,
) -> None:
    """Set which version an undecided airing was, so that reports count it."""
    from vcdstream.reports import BroadcastCalendar

    settings = common.load_cli_settings()
    with common.open_cli_store(settings) as store:
        entry = store.log.choose_version(id, reference)
    formatters.print_record(
        entry.to_dict(), BroadcastCalendar(settings.timezone).zone, as_json=json
    )


def _set_reviews(ids: list[str], review: "Review | None", json: bool, note: str = "") -> None:
    from vcdstream.store.feedback import FeedbackStore, UnknownAiringError
    from vcdstream_daemon.evidence.jobs import sign_rejection

    settings, failed = common.load_cli_settings(), False
    with common.open_cli_store(settings) as store:
        for id in ids:
            try:
                restored = FeedbackStore(store).set_review(
                    id, review, reviewer="command line", note=note
                )
            except UnknownAiringError as error:
                common.print_error(error)
                failed = True
                continue
            suppresses_repeats = review == "rejected" and sign_rejection(settings, store, id)
            if json:
                common.print_json(
                    {
                        "id": id,
                        "review": review,
                        "silences": suppresses_repeats,
                        "restored": restored,
                    }
                )
                continue
            messages = [f"{id}: {review or 'review undone'}"]
            if suppresses_repeats:
                messages.append("the same evidence will not alert again")
            elif review == "rejected":
                messages.append(
                    "repeats still alert: it is a faithful copy, or its clip is not on this machine"
                )
            if restored:
                messages.append(f"silenced airings restored: {restored}")
            common.print_result("; ".join(messages))
    if failed:
        raise typer.Exit(1)
