from dataclasses import replace

from vcdstream.model.records import Span
from vcdstream.store.tags import Tag, TagStore


def test_extended_tag_is_stored_counted_and_emitted_once(store):
    tag_store = TagStore(store.redis)
    started = Tag("five", "sport", 1000, 1002, 0.9, ended=False, announced=True)
    extended = replace(started, end=1010)
    ended = replace(started, end=1030, ended=True)
    for tag in started, started, extended, ended, ended, extended:
        tag_store.write_tag(tag)
    assert [record for _, record in store.events.read_events("0")] == [
        started.to_dict(),
        ended.to_dict(),
    ]
    assert tag_store.list_tags("five", Span(0, 2000)) == [ended]
    assert tag_store.get_totals() == {("five", "sport"): 30}
    assert not tag_store.list_open_tags()


def test_close_open_tags_affects_only_the_given_source(store):
    tag_store = TagStore(store.redis)
    tag_store.write_tag(Tag("five", "sport", 1000, 1020, 0.9, ended=False, announced=True))
    tag_store.write_tag(other := Tag("six", "sport", 1000, 1020, 0.9, ended=False))
    tag_store.close_open_tags("five")
    assert tag_store.list_open_tags() == [other]
    assert [record["state"] for _, record in store.events.read_events("0")] == ["start", "end"]


def test_context_includes_a_tag_that_started_hours_earlier(store):
    tag_store = TagStore(store.redis)
    for concept, start, end in ("news", 0, 900), ("sport", 1000, 9000), ("weather", 9100, 9130):
        tag_store.write_tag(Tag("five", concept, start, end, 0.9))
    airings = [Span(9020, 9050), Span(500, 530), Span(9500, 9530)]
    assert tag_store.find_context_concepts("five", airings) == [["sport", "weather"], ["news"], []]
    assert tag_store.find_context_concepts("six", airings) == [[], [], []]
