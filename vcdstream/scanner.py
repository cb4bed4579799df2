"""Scans a file or a stream in the current process, without Redis."""

import math
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import dropwhile, pairwise
from os import PathLike
from pathlib import Path
from threading import Event
from typing import NamedTuple, cast

from vcdstream.library import Library
from vcdstream.media.checksums import identify_file
from vcdstream.media.container import format_system_error, get_url_scheme, open_media
from vcdstream.media.inputs import InputFile, MediaSource, open_input
from vcdstream.media.searched_time import SearchLedger, UnsearchedInterval, format_unsearched
from vcdstream.media.streams.packet_source import open_packet_source
from vcdstream.methods.profiles import Profile, parse_profile
from vcdstream.model.identity import is_duplicate
from vcdstream.model.records import Airing, Span
from vcdstream.model.spans import clip_spans, sum_seconds
from vcdstream.model.verdicts import Verdict, is_same_copy
from vcdstream.pipeline import Pipeline, run_pipeline
from vcdstream.util.errors import IncompleteSearchWarning, LibraryError, MediaError
from vcdstream.util.redaction import redact_urls

_PART_OVERLAP_SECONDS = 12.0
"""Each part of a file is scanned from this long before its start until this long after its end."""
_BOUNDARY_TOLERANCE_SECONDS = 1
"""An airing that starts this close to a boundary is reported by both parts, and then merged."""
_MIN_PART_SECONDS = 60.0
_MAX_BOUNDARY_AIRINGS = 50
"""A part's airings are compared with this many preceding airings to remove duplicates."""

EMPTY_LIBRARY_ERROR = "the library is empty, so nothing can be found: add a reference first"

PartResult = Airing | UnsearchedInterval | float
"""A float is the number of seconds that were searched."""
UnsearchedHandler = Callable[[list[UnsearchedInterval]], None]


class FilePart(NamedTuple):
    """One of the intervals of a file that are scanned in parallel, in seconds."""

    start: float
    end: float
    part_count: int


@dataclass
class ScanSummary:
    """Everything that the scan of one file gave."""

    file: InputFile
    airings: list[Airing] = field(default_factory=list)
    unsearched: list[UnsearchedInterval] = field(default_factory=list)
    searched_seconds: float = 0.0
    error: MediaError | None = None

    def collect_results(self, results_by_part: Iterable[Iterable[PartResult]]) -> Iterator[Airing]:
        """Yield each airing while recording it. A `MediaError` is stored in `error`."""

        def add_seconds(seconds: float) -> None:
            self.searched_seconds += seconds

        try:
            for airing in merge_part_results(results_by_part, self.unsearched.extend, add_seconds):
                self.airings.append(replace(airing, source=self.file.name))
                yield self.airings[-1]
        except MediaError as error:
            self.error = MediaError(error.reason, self.file.name)

    def build_verdict(self, library: Library) -> Verdict:
        path, sha256, size, mtime_ns = Path(self.file.location), "", 0, 0
        if not get_url_scheme(self.file.location):
            with suppress(OSError, MediaError):
                stat = path.stat()
                size, mtime_ns = stat.st_size, 0 if self.file.is_temporary else stat.st_mtime_ns
                sha256 = identify_file(path).sha256
        reason = self.error.reason if self.error else format_unsearched(self.unsearched)
        verdict = Verdict(
            path=self.file.name,
            outcome="failed" if reason else "clean",
            sha256=sha256,
            seconds=round(self.searched_seconds, 2),
            reason=reason,
            size=size,
            mtime_ns=mtime_ns,
            source=self.file.name,
        )
        rejected = library.list_rejected_airings(sha256) if sha256 and self.airings else []
        airings = [a for a in self.airings if not any(is_same_copy(a, other) for other in rejected)]
        return verdict.with_airings(airings, library.policy, library.reference_store)


def scan(
    location: MediaSource,
    library: Library,
    profile: str | None = None,
    *,
    threads: int = 1,
    progress: Callable[[float], None] | None = None,
    on_unsearched: UnsearchedHandler | None = None,
) -> Iterator[Airing]:
    """Yield each airing of a reference in a file or a stream when it ends.

    A file that cannot be opened, or an empty or unreachable library, raises at the call.
    A long file is scanned in up to `threads` parallel parts. `progress` is called with the number
    of seconds scanned so far. If any intervals could not be searched, `on_unsearched` is called
    with them at the end. By default, it issues an `IncompleteSearchWarning`.
    """
    profile = profile or library.profile
    check_methods(library, parse_profile(profile))

    def generate_airings() -> Iterator[Airing | None]:
        with open_input(location) as file:
            if not get_url_scheme(file.location):
                open_media(file.location).container.close()
            yield None

            def warn_unsearched(intervals: list[UnsearchedInterval]) -> None:
                message = f"{file.name}: {format_unsearched(intervals)}"
                warnings.warn(message, IncompleteSearchWarning, stacklevel=4)

            with closing(scan_parts(file.location, library, profile, threads, progress)) as results:
                for airing in merge_part_results(results, on_unsearched or warn_unsearched):
                    yield replace(airing, source=file.name)

    airings = generate_airings()
    next(airings)  # Opens the file. Closing the generator from here on deletes a temporary copy.
    return cast(Iterator[Airing], airings)


def check_file(
    file: MediaSource,
    library: Library,
    profile: str | None = None,
    *,
    threads: int = 1,
    on_airing: Callable[[Airing], None] | None = None,
) -> Verdict:
    """Return the verdict on a file, which is `failed` if its content cannot be searched.

    A missing file, or an empty or unreachable library, raises `VcdstreamError`.
    """
    profile = profile or library.profile
    check_methods(library, parse_profile(profile))
    with open_input(file) as input_file:
        location, summary = input_file.location, ScanSummary(input_file)
        if not get_url_scheme(location):
            try:
                Path(location).stat()
            except OSError as error:
                raise MediaError(format_system_error(error), input_file.name) from None
        with closing(scan_parts(location, library, profile, threads)) as results:
            for airing in summary.collect_results(results):
                if on_airing:
                    on_airing(airing)
        return summary.build_verdict(library)


def scan_parts(
    location: str | Path,
    library: Library,
    profile: str,
    threads: int,
    progress: Callable[[float], None] | None = None,
) -> Generator[Iterator[PartResult], None, None]:
    """Yield the results of each of up to `threads` parallel parts. Closing this stops them."""
    first_part, *other_parts = parts = split_file(location, threads)
    stop_event = Event()

    def wait_for_results(future: Future[None], results: list[PartResult]) -> Iterator[PartResult]:
        error = future.exception()
        yield from results
        if error:
            raise error

    with ThreadPoolExecutor(len(parts)) as pool:
        try:
            other_results = []
            for part in other_parts:
                results: list[PartResult] = []
                part_scan = scan_part(location, library, profile, part, stop_event=stop_event)
                future = pool.submit(results.extend, part_scan)
                other_results.append(wait_for_results(future, results))
            yield scan_part(location, library, profile, first_part, progress)
            yield from other_results
        finally:
            stop_event.set()


def split_file(location: str | Path, max_parts: int) -> list[FilePart]:
    """Return up to `max_parts` equal parts of at least a minute each. A stream is one part."""
    seconds = 0.0
    if max_parts > 1 and not get_url_scheme(location):
        with open_media(location) as media_input:
            seconds = (media_input.container.duration or 0) / 1e6
    part_count = max(min(max_parts, int(seconds // _MIN_PART_SECONDS)), 1)
    boundaries = [seconds * index / part_count for index in range(1, part_count)]
    return [FilePart(*ends, part_count) for ends in pairwise([-math.inf, *boundaries, math.inf])]


def scan_part(
    location: str | Path,
    library: Library,
    profile: str,
    part: FilePart,
    progress: Callable[[float], None] | None = None,
    stop_event: Event | None = None,
) -> Iterator[PartResult]:
    """Yield the airings that start in `part`, its searched seconds, and its unsearched intervals.

    An airing is tracked beyond the part if necessary.
    `progress` is called with the seconds scanned in this part, times the number of parts.
    """
    parsed_profile = parse_profile(profile)
    check_methods(library, parsed_profile)
    library.searcher.refresh_indexes(parsed_profile)
    min_start = part.start - _BOUNDARY_TOLERANCE_SECONDS
    max_start = part.end + _BOUNDARY_TOLERANCE_SECONDS
    with open_packet_source(location) as source:
        packets = dropwhile(lambda packet: packet.time < part.start - _PART_OVERLAP_SECONDS, source)
        pipeline = Pipeline(redact_urls(str(location)), library.reference_store, parsed_profile)
        has_searched, searched_seconds, ledger = False, 0.0, SearchLedger()
        try:
            for step in run_pipeline(packets, pipeline, library.searcher.handle_request):
                has_searched |= bool(step.searched_spans)
                searched_spans = clip_spans(step.searched_spans, Span(max(part.start, 0), part.end))
                searched_seconds += sum_seconds(searched_spans)
                ledger.add_step(step.searched_by_medium, step.reception)
                for airing in step.events:
                    if airing.event == "end" and min_start <= airing.source_start < max_start:
                        yield airing
                if progress:
                    progress(
                        part.part_count * max(min(step.time, part.end) - max(part.start, 0), 0)
                    )
                is_finished = (
                    step.earliest_pending_time > max_start
                    and step.time > part.end + _PART_OVERLAP_SECONDS
                )
                if is_finished or (stop_event and stop_event.is_set()):
                    break
            else:
                if not has_searched and part.start < 0:
                    raise MediaError("nothing in it could be decoded", redact_urls(str(location)))
        except MediaError:
            yield searched_seconds
            raise
    yield searched_seconds
    if (end := min(part.end, ledger.end_time)) > part.start:
        yield from ledger.find_unsearched(Span(max(part.start, 0.0), end))


def merge_part_results(
    results_by_part: Iterable[Iterable[PartResult]],
    on_unsearched: UnsearchedHandler,
    on_searched: Callable[[float], None] = lambda _: None,
) -> Iterator[Airing]:
    """Chain the airings of consecutive parts, dropping those that an earlier part reported.

    Two parts may name different versions for one copy, each with the other as an alternative.
    """
    recent_airings: deque[Airing] = deque(maxlen=_MAX_BOUNDARY_AIRINGS)
    intervals: list[UnsearchedInterval] = []
    for results in results_by_part:
        earlier_airings = list(recent_airings)
        for result in results:
            if isinstance(result, UnsearchedInterval):
                _append_interval(intervals, result)
            elif not isinstance(result, Airing):
                on_searched(result)
            elif not any(is_duplicate(result, earlier) for earlier in earlier_airings):
                recent_airings.append(result)
                yield result
    if intervals:
        on_unsearched(intervals)


def _append_interval(intervals: list[UnsearchedInterval], new: UnsearchedInterval) -> None:
    """Append `new`, or join it to an interval that a part boundary separated from it."""
    for index, old in enumerate(intervals):
        if (old.end, old.media, old.reason) == (new.start, new.media, new.reason):
            intervals[index] = old._replace(end=new.end)
            return
    intervals.append(new)


def compare(
    reference: MediaSource,
    file: MediaSource,
    *,
    threads: int = 1,
    on_unsearched: UnsearchedHandler | None = None,
) -> list[Airing]:
    """Return the airings of the clip `reference` in `file`. The options are those of `scan`."""
    library = Library()
    is_path = isinstance(reference, str | PathLike)
    library.add(reference, None if is_path else "reference", threads=threads)
    return list(scan(file, library, threads=threads, on_unsearched=on_unsearched))


def check_methods(library: Library, profile: Profile) -> None:
    """Raise `LibraryError` if `library` is empty, or a reference lacks a method of `profile`."""
    references = library.list_references()
    if not references:
        raise LibraryError(EMPTY_LIBRARY_ERROR)
    for name in profile.method_names:
        if ids := [r.id for r in references if name not in (*r.methods, *r.pending_methods)]:
            raise LibraryError(
                f"{len(ids)} of {len(references)} references, such as {ids[0]!r}, lack the "
                f"method {name}; add them again with --profile {name}"
            )
