"""`vcdstream backup` and `restore`."""

from pathlib import Path
from typing import Annotated

import typer

from vcdstream.util.text import format_count
from vcdstream_daemon.cli import common

FileArgument = Annotated[Path, typer.Argument(metavar="FILE")]


def _format_counts(reference_count: int, airing_count: int) -> str:
    references = format_count(reference_count, "reference")
    return f"{references} and {format_count(airing_count, 'airing')}"


def back_up_store(
    file: FileArgument,
    with_files: Annotated[
        bool,
        typer.Option("--with-files", help="Include evidence, the look-back record and uploads."),
    ] = False,
) -> None:
    """Write everything in the store to a file. The monitor can keep running."""
    from vcdstream.store import backup
    from vcdstream_daemon.evidence.disk_budget import DiskBudget

    settings = common.load_cli_settings()
    budget = DiskBudget.from_settings(settings)
    directories = [budget.evidence_directory, budget.archive_directory, budget.upload_directory]
    with common.open_cli_store(settings, create=False) as store:
        reference_count, airing_count = backup.create_backup(
            store, file, settings.data_dir, directories if with_files else ()
        )
    common.print_result(f"Saved {_format_counts(reference_count, airing_count)} in {file}")


def restore_store(file: FileArgument) -> None:
    """Fill an empty store from a backup, and the data folder with its files."""
    from vcdstream.store import backup, connect_redis
    from vcdstream_daemon.runtime.private_redis import open_redis_servers

    settings = common.load_cli_settings()
    with (
        open_redis_servers(settings) as servers,
        connect_redis(servers.store_url) as redis,
    ):
        reference_count, airing_count = backup.restore_backup(redis, file, settings.data_dir)
    common.print_result(f"Restored {_format_counts(reference_count, airing_count)}")
