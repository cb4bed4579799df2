"""`vcdstream scan` and `compare`."""

import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.cli import common, formatters, options
from vcdstream_daemon.cli.library import EMPTY_LIBRARY_MESSAGE

if TYPE_CHECKING:
    from vcdstream.library import Library
    from vcdstream.media.inputs import InputFile, MediaSource
    from vcdstream.scanner import FilePart, PartResult, ScanSummary

STDIN_ARGUMENT = "-"
MATCH_EXIT_STATUS = 3

ScanResults = list["PartResult | VcdstreamError"]
"""The results of one part of a file, followed by any error that stopped reading it."""


class _ScanConfig(NamedTuple):
    """The picklable parameters that a subprocess needs to scan."""

    store_url: str
    cache_directory: Path
    profile: str

    def get_library(self) -> "Library":
        from vcdstream_daemon.ingest.importer import get_process_library

        return get_process_library(self.store_url, self.cache_directory)

    def scan_whole_file(self, threads: int, location: str) -> list[ScanResults]:
        from vcdstream.scanner import scan_parts

        with closing(scan_parts(location, self.get_library(), self.profile, threads)) as parts:
            return list(map(_collect_results, parts))

    def scan_file_part(self, part: "FilePart", location: str) -> ScanResults:
        from vcdstream.scanner import scan_part

        return _collect_results(scan_part(location, self.get_library(), self.profile, part))


def scan_files(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Files, folders, URLs, or - for stdin.")
    ],
    json: common.JsonOption = False,
    verdicts: Annotated[
        bool, typer.Option("--verdicts", help="Also print a verdict on each file.")
    ] = False,
    fail_on_match: Annotated[
        bool, typer.Option("--fail-on-match", help="Exit with status 3 if a file is matched.")
    ] = False,
    profile: options.ProfileOption = None,
) -> None:
    """Search files for the library's clips, on all cores. Prints each copy and records nothing."""
    from vcdstream.media.inputs import open_input
    from vcdstream.methods.profiles import parse_profile
    from vcdstream.scanner import check_methods
    from vcdstream_daemon.ingest.detail_backfill import BACKFILL_FAILURE_MESSAGE, DetailBackfill
    from vcdstream_daemon.ingest.stored_library import StoredLibrary
    from vcdstream_daemon.runtime.process_pool import get_cpu_count

    settings = common.load_cli_settings(profile=profile)
    locations, failed = _expand_directories(files)
    is_matched = False
    with common.open_cli_store(settings) as store, ExitStack() as stack:
        if not store.shelf.count_references():
            raise VcdstreamError(EMPTY_LIBRARY_MESSAGE)
        for id, failure in DetailBackfill(store).add_missing_details(get_cpu_count()):
            if failure:
                common.print_diagnostic(f"warning: {BACKFILL_FAILURE_MESSAGE % (id, failure)}")
        library = StoredLibrary(store, settings)
        check_methods(library, parse_profile(settings.profile))
        inputs = [stack.enter_context(open_input(_get_source(name))) for name in locations]
        config = _ScanConfig(store.url, settings.cache_dir, settings.profile)
        for summary in stack.enter_context(closing(_scan_inputs(config, inputs, json))):
            failed |= summary.error is not None
            if verdicts or fail_on_match:
                verdict = summary.build_verdict(library)
                is_matched |= any(match.meets_policy for match in verdict.matches)
                failed |= verdict.outcome == "failed"
                if verdicts:
                    formatters.print_record(verdict.to_dict(), None, as_json=json)
    raise typer.Exit(MATCH_EXIT_STATUS if fail_on_match and is_matched else failed)


def compare_files(
    reference: Annotated[str, typer.Argument(metavar="REFERENCE", help="The clip to look for.")],
    file: Annotated[str, typer.Argument(metavar="FILE", help="The file to look in.")],
    json: common.JsonOption = False,
) -> None:
    """Search one file for one clip. Needs no library and no Redis. Either may be - for stdin."""
    if reference == file == STDIN_ARGUMENT:
        raise typer.BadParameter("only one of REFERENCE and FILE can be -")

    from vcdstream import scanner
    from vcdstream.media.inputs import open_input
    from vcdstream_daemon.runtime.process_pool import get_cpu_count

    results: list[PartResult] = []
    with open_input(_get_source(file)) as input_file:
        results += scanner.compare(
            _get_source(reference),
            input_file.location,
            threads=get_cpu_count(),
            on_unsearched=results.extend,
        )
    _print_results(input_file, [results], json)


def _get_source(argument: str) -> "MediaSource":
    return sys.stdin.buffer if argument == STDIN_ARGUMENT else argument


def _scan_inputs(
    config: _ScanConfig, inputs: list["InputFile"], json: bool
) -> Generator["ScanSummary", None, None]:
    """Print the airings of each file, and then yield its summary."""
    from vcdstream_daemon.runtime.process_pool import get_cpu_count, map_in_processes

    if len(inputs) == 1:
        with closing(_scan_single_file(config, str(inputs[0].location))) as results_by_part:
            summary = _print_results(inputs[0], results_by_part, json)
        yield summary
    elif inputs:
        inputs_by_location = {str(file.location): file for file in inputs}
        scan_file = partial(config.scan_whole_file, -(-get_cpu_count() // len(inputs)))
        with formatters.show_progress("Scanning", len(inputs)) as set_progress:
            for completed_count, (location, result) in enumerate(
                map_in_processes(scan_file, inputs_by_location, get_cpu_count()), 1
            ):
                parts: list[ScanResults] = result if isinstance(result, list) else [[result]]
                yield _print_results(inputs_by_location[location], map(_iter_results, parts), json)
                set_progress(completed_count)


def _expand_directories(files: list[str]) -> tuple[list[str], bool]:
    """Return `files` with directories expanded, and whether any directory had an error."""
    from vcdstream_daemon.ingest.importer import ImportResult, find_import_items

    rejected: list[ImportResult] = []
    locations: list[str] = []
    for name in files:
        expanded = [name]
        if name != STDIN_ARGUMENT and Path(name).is_dir():
            expanded = [str(clip) for clip in find_import_items(Path(name), rejected)]
        if not expanded:
            rejected.append(ImportResult(Path(name), "", error=f"{name}: no files to scan"))
        locations += expanded
    for result in rejected:
        common.print_error(result.error or "")
    return list(dict.fromkeys(locations)), bool(rejected)


def _probe_duration(location: str) -> float | None:
    """Return a file's duration in seconds, or None if no progress bar needs it."""
    from vcdstream.media.container import open_media

    if not sys.stderr.isatty() or not Path(location).is_file():
        return None
    with open_media(location) as media_input:
        return (media_input.container.duration or 0) / 1e6 or None


def _scan_single_file(
    config: _ScanConfig, location: str
) -> Generator[Iterator["PartResult"], None, None]:
    """Scan the first part lazily in this process, and the others in subprocesses."""
    from vcdstream.scanner import scan_part, split_file
    from vcdstream_daemon.runtime.process_pool import get_cpu_count, submit_to_process

    first_part, *other_parts = split_file(location, get_cpu_count())
    with ExitStack() as stack:
        result_getters = [
            stack.enter_context(submit_to_process(partial(config.scan_file_part, part), location))
            for part in other_parts
        ]
        set_progress = stack.enter_context(
            formatters.show_progress("Scanning", _probe_duration(location))
        )
        yield scan_part(location, config.get_library(), config.profile, first_part, set_progress)
        yield from (_iter_results(get_result()) for get_result in result_getters)


def _collect_results(part_results: Iterable["PartResult"]) -> ScanResults:
    results: ScanResults = []
    try:
        results.extend(part_results)
    except VcdstreamError as error:
        results.append(error)
    return results


def _iter_results(results: ScanResults | VcdstreamError) -> Iterator["PartResult"]:
    for item in results if isinstance(results, list) else [results]:
        if isinstance(item, VcdstreamError):
            raise item
        yield item


def _print_results(
    file: "InputFile", results_by_part: Iterable[Iterable["PartResult"]], json: bool
) -> "ScanSummary":
    from vcdstream.media.searched_time import format_unsearched
    from vcdstream.scanner import ScanSummary

    summary = ScanSummary(file)
    for airing in summary.collect_results(results_by_part):
        record = airing.to_dict()
        if json:
            common.print_json(record)
        else:
            common.print_result(formatters.format_record(record).removesuffix(f"  [{airing.id}]"))
    if summary.error:
        common.print_error(summary.error)
    elif summary.unsearched:
        common.print_diagnostic(f"{file.name}: {format_unsearched(summary.unsearched)}")
    if not (summary.airings or summary.error or json):
        scope = " in what was searched" if summary.unsearched else ""
        common.print_diagnostic(f"{file.name}: no copies{scope}")
    return summary
