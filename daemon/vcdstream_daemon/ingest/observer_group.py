"""Creates the observers of a pipeline, and isolates the pipeline from their exceptions."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from vcdstream.store import Store
from vcdstream_daemon.archive.writer import ArchiveWriter
from vcdstream_daemon.concepts import create_concept_observer
from vcdstream_daemon.evidence.recorder import EvidenceRecorder
from vcdstream_daemon.evidence.snapshots import LatestFramePublisher
from vcdstream_daemon.observer import PipelineObserver, PipelineStep
from vcdstream_daemon.settings import Settings

log = logging.getLogger(__name__)

OBSERVER_FACTORIES: list[Callable[[str, Settings, Store], PipelineObserver | None]] = [
    lambda _, settings, store: (
        EvidenceRecorder(settings, store.shelf) if settings.evidence else None
    ),
    lambda _, settings, store: LatestFramePublisher(store.volatile),
    lambda _, settings, __: ArchiveWriter(settings) if settings.lookback_days else None,
    create_concept_observer,
]
"""Each takes the source's name first, and returns None if its observer is disabled."""


class ObserverGroup:
    """All observers of a pipeline. An exception is logged once for each observer and type."""

    def __init__(self, source: str, settings: Settings, store: Store) -> None:
        self._source = source
        self._observers: list[PipelineObserver] = []
        self._logged_failures: set[tuple[type, type]] = set()
        for factory in OBSERVER_FACTORIES:
            with self._log_exceptions(factory):
                self._observers += filter(None, [factory(source, settings, store)])

    def observe_step(self, step: PipelineStep) -> None:
        for observer in self._observers:
            with self._log_exceptions(observer):
                observer.observe_step(step)

    def close(self) -> None:
        while self._observers:
            with self._log_exceptions(observer := self._observers.pop()):
                observer.close()

    @contextmanager
    def _log_exceptions(self, callee: object) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if (failure := (type(callee), type(error))) not in self._logged_failures:
                self._logged_failures.add(failure)
                log.exception("an observer of %s failed; the search continues", self._source)
