"""Options that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from vcdstream.util.clock import TimeError

ProfileOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="default, pvcd, ibm, or methods with commas between them."),
]
TimezoneOption = Annotated[
    str | None, typer.Option(metavar="ZONE", help="Such as Europe/London. [default: the machine's]")
]


@contextmanager
def convert_time_errors() -> Iterator[None]:
    """Convert a `TimeError` within the context to a usage error, which has exit status 2."""
    try:
        yield
    except TimeError as error:
        raise typer.BadParameter(str(error)) from None
