from dataclasses import replace

import pytest
from redis import RedisError

from vcdstream.model.records import Airing, Span
from vcdstream.store.writer import BufferedLogWriter

NOON = 1_800_000_000
DAY = Span(NOON - 43_200, NOON + 43_200)
START_EVENT = Airing("start", "a", "one", "advert", 2, 4, 0, 2)


def test_searched_spans_alone_are_due_once_per_idle_interval(store):
    writer = BufferedLogWriter(store.log, "one")
    assert not writer.is_flush_due
    for second in range(10):
        writer.add_results([], [Span(NOON + second, NOON + second + 1)])
        if writer.is_flush_due:
            writer.flush()
    assert store.coverage.get_searched_spans("one", DAY) == [Span(NOON, NOON + 1)]
    writer.add_results([START_EVENT])
    assert writer.is_flush_due
    writer.flush()
    assert store.coverage.get_searched_spans("one", DAY) == [Span(NOON, NOON + 10)]


def test_batch_is_kept_after_a_redis_error_and_superseded_updates_are_dropped(store):
    writer = BufferedLogWriter(store.log, "one")
    writer.add_results([START_EVENT, replace(START_EVENT, event="update", source_end=5)])
    store.redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(RedisError):
            writer.flush()
    finally:
        store.redis.config_set("maxmemory", 0)
    assert (store.log.count_entries(), writer.event_count) == (0, 2)
    writer.add_results([replace(START_EVENT, event="end", source_end=6)])
    assert [event.event for event in writer.flush()] == ["start", "end"]
    assert writer.event_count == 0
