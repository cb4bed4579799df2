"""The observer that tags a source, and writes the tags to the store."""

import logging
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np
from redis import RedisError

from vcdstream.concepts.image_reader import to_full_range_rgb
from vcdstream.concepts.model import ConceptModel
from vcdstream.concepts.tagger import ConceptInterval, ConceptTagger
from vcdstream.store import Store
from vcdstream.store.concept_models import ConceptModelStore
from vcdstream.store.tags import Tag, TagStore
from vcdstream.store.write_buffer import WriteBuffer
from vcdstream.util.errors import VcdstreamError
from vcdstream_daemon.settings import Settings
from vcdstream_daemon.settings.concepts import is_selected

if TYPE_CHECKING:
    from vcdstream_daemon.observer import PipelineStep

log = logging.getLogger(__name__)
_SYNC_INTERVAL_SECONDS = 10.0
"""The interval between polls for a new model, writes of an open tag, and retries."""


class ConceptObserver:
    def __init__(self, source: str, settings: Settings, store: Store) -> None:
        self._source, self._settings, self._store = source, settings, store
        self._tags = TagStore(store.redis)
        self._clock_offset_seconds = 0.0
        """Wall-clock time minus source time."""
        self._model_version: bytes | None = b""
        self._model_future: Future[ConceptModel] | None = None
        self._tagger: ConceptTagger | None = None
        self._start_timestamps: dict[tuple[str, float], float] = {}
        """The wall-clock start of each open interval. A clock correction does not change it."""
        self._write_buffer = WriteBuffer(source)
        self._next_sync_time = self._retry_time = -math.inf
        self._closed_abandoned_tags = False

    def observe_step(self, step: "PipelineStep") -> None:
        if not (step.is_live or self._source in self._settings.recorders):
            return
        self._sync_with_store(step.is_live, urgent=False)
        urgent = False
        if self._model_future and (self._model_future.done() or not step.is_live):
            urgent = self._activate_model(self._model_future)
        for frame in step.progress.sampled_frames:
            if self._tagger and (wall_time := step.clock(frame.time)):
                self._clock_offset_seconds = wall_time.timestamp() - frame.time
                urgent |= self._buffer_intervals(
                    self._tagger.push_frame(frame.time, to_full_range_rgb(frame))
                )
        self._sync_with_store(step.is_live, urgent)

    def close(self) -> None:
        if self._tagger:
            self._buffer_intervals(self._tagger.flush())
        self._write_buffer.flush()

    def _sync_with_store(self, live: bool, urgent: bool) -> None:
        now = time.monotonic()
        if now < self._retry_time or not (urgent or now >= self._next_sync_time):
            return
        self._next_sync_time = now + _SYNC_INTERVAL_SECONDS
        with suppress(RedisError):
            if live and not self._closed_abandoned_tags:
                self._tags.close_open_tags(self._source)
                self._closed_abandoned_tags = True
            if self._write_buffer.flush():
                self._poll_model_version()
                return
        self._retry_time = time.monotonic() + _SYNC_INTERVAL_SECONDS

    def _buffer_intervals(self, intervals: list[ConceptInterval]) -> bool:
        """Buffer `intervals` as tags, and return whether any of them started or ended."""
        changed = False
        for interval in intervals:
            identity = interval.concept, interval.start
            changed |= interval.ended or identity not in self._start_timestamps
            start = self._start_timestamps.setdefault(
                identity, interval.start + self._clock_offset_seconds
            )
            if interval.ended:
                del self._start_timestamps[identity]
            end = start + interval.end - interval.start
            announced = is_selected(interval.concept, self._settings.concept_events)
            tag = Tag(
                self._source,
                interval.concept,
                start,
                end,
                interval.score,
                interval.ended,
                announced,
            )
            self._write_buffer.put_write(tag.id, partial(self._tags.write_tag, tag))
        return changed

    def _poll_model_version(self) -> None:
        """Load a new model in a thread, because that takes seconds and the search must continue."""
        version = ConceptModelStore(self._store.redis).get_version()
        if version != self._model_version and not self._model_future:
            self._model_version = version
            pool = ThreadPoolExecutor(1)
            self._model_future = pool.submit(_load_model, self._store, version)
            pool.shutdown(wait=False)

    def _activate_model(self, model_future: Future[ConceptModel]) -> bool:
        self._model_future = None
        try:
            model = model_future.result()
        except RedisError:
            self._model_version = b""
            return False
        except VcdstreamError as error:
            log.warning("%s cannot be tagged: %s", self._source, error)
            return False
        for name in self._settings.concept_events:
            if name != "*" and not any(is_selected(concept, [name]) for concept in model.concepts):
                log.warning("concept_events names %r, which is not a trained concept", name)
        previous_tagger, self._tagger = (
            self._tagger,
            ConceptTagger.from_model(model, self._settings.concept_threshold),
        )
        return self._buffer_intervals(previous_tagger.flush() if previous_tagger else [])


@lru_cache(maxsize=1)
def _load_model(store: Store, version: bytes | None) -> ConceptModel:
    model = ConceptModel(ConceptModelStore(store.redis).load_model())
    model.predict_image(np.zeros((180, 320, 3), np.uint8))  # Compiles kernels, loads network.
    return model
