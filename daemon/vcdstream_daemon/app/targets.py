"""The targets of source and search worker processes."""

from vcdstream.methods.profiles import parse_profile
from vcdstream.methods.searcher import Searcher
from vcdstream_daemon.ingest.live.source_watcher import watch_source
from vcdstream_daemon.runtime.connections import open_store
from vcdstream_daemon.runtime.process_context import ProcessContext
from vcdstream_daemon.settings import Settings
from vcdstream_daemon.settings.sources import Source
from vcdstream_daemon.workers.client import RemoteSearch
from vcdstream_daemon.workers.search_worker import SearchWorker


def run_source(settings: Settings, source: Source, process_context: ProcessContext) -> None:
    search = RemoteSearch(open_store(settings).volatile, "live", process_context=process_context)
    watch_source(settings, source, search, process_context)


def run_search_worker(settings: Settings, process_context: ProcessContext) -> None:
    store = open_store(settings)
    searcher = Searcher(store.shelf, settings.cache_dir)
    SearchWorker(store.volatile, searcher, parse_profile(settings.profile), process_context).run()
