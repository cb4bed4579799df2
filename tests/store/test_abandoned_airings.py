import pytest
from redis import ConnectionError

from vcdstream.model.records import Airing
from vcdstream.store.abandoned_airings import AbandonedAiringCloser

SOURCE_BY_AIRING_ID = {"a": "one", "b": "one", "c": "two"}


@pytest.fixture
def closer(store):
    for id, source in SOURCE_BY_AIRING_ID.items():
        store.log.write_results(source, [Airing("start", id, source, id, 2, 4, 0, 2)], run="run")
    return AbandonedAiringCloser(store.log)


def get_interrupted_ids(store):
    return "".join(id for id in SOURCE_BY_AIRING_ID if store.log.get_entry(id).interrupted)


def test_owner_closes_only_the_inactive_airings_of_its_source(store, closer):
    closer.close_for_source("one", active_airing_ids={"b"})
    assert get_interrupted_ids(store) == "a"


def test_released_source_is_closed_at_once(store, closer):
    closer.close_for_released_sources(lambda source: source == "one")
    assert get_interrupted_ids(store) == "ab"


@pytest.mark.parametrize(
    ("orphaned_sources", "expected_ids"),
    [
        (["two"], ""),
        (["two", "two"], "c"),
        (["two", "one", "two"], ""),
        (["two", "one", "one"], "ab"),
    ],
)
def test_orphaned_source_is_closed_after_two_consecutive_checks(
    store, closer, orphaned_sources, expected_ids
):
    for source in orphaned_sources:
        closer.close_for_orphaned_sources(source.__eq__)
    assert get_interrupted_ids(store) == expected_ids


def test_redis_error_discards_the_previous_check(store, closer):
    def raise_connection_error(source):
        raise ConnectionError

    closer.close_for_orphaned_sources(lambda _: True)
    with pytest.raises(ConnectionError):
        closer.close_for_orphaned_sources(raise_connection_error)
    closer.close_for_orphaned_sources(lambda _: True)
    assert get_interrupted_ids(store) == ""
