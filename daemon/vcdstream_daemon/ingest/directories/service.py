"""Entry points of the processes that search watched directories.

They run at low priority, and may be killed at any moment.
"""

from collections.abc import Callable
from pathlib import Path

from vcdstream_daemon.ingest.directories.channel_search import ChannelSearch, StartTimeCache
from vcdstream_daemon.ingest.directories.file_queue import FileJob, FileQueue
from vcdstream_daemon.ingest.directories.file_search import FileSearch
from vcdstream_daemon.ingest.directories.poller import IDLE_WAIT_SECONDS
from vcdstream_daemon.runtime.connections import open_store
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.settings import Settings


def watch_directory(settings: Settings, directory: Path, process_context: ProcessContext) -> None:
    file_queue = FileQueue(directory, settings, open_store(settings), process_context)
    _process_files(file_queue, lambda job: FileSearch(file_queue, job).run())


def watch_recorder_directory(
    settings: Settings, channel: str, directory: Path, process_context: ProcessContext
) -> None:
    start_times = StartTimeCache(directory, settings, process_context)
    file_queue = FileQueue(
        directory,
        settings,
        open_store(settings),
        process_context,
        channel,
        start_times.find_start_time,
    )
    _process_files(file_queue, lambda job: ChannelSearch(file_queue, job).run())


def _process_files(file_queue: FileQueue, search_file: Callable[[FileJob], None]) -> None:
    stop_event = file_queue.process_context.stop_event
    while not stop_event.is_set():
        if file_queue.peek_next_file() is None:
            stop_event.wait(IDLE_WAIT_SECONDS)
        elif job := file_queue.claim_next_file():
            search_file(job)
