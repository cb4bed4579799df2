import csv
import json
from datetime import UTC

from tests.factories import NOON, make_airing
from vcdstream.model.records import Span
from vcdstream.reports import BroadcastCalendar, build_report, render_report
from vcdstream.store.tags import Tag, TagStore
from vcdstream_daemon.cli.formatters import format_record


def test_report_lists_the_concepts_of_each_airing(store):
    store.log.write_results(
        "one", [make_airing(NOON + offset) for offset in (0, 60, 5000)], run="a"
    )
    TagStore(store.redis).write_tag(Tag("one", "=sport", NOON - 3600, NOON - 10, 0.9))
    TagStore(store.redis).write_tag(Tag("one", "news", NOON + 220, NOON + 900, 0.9))
    report = build_report(store, Span(NOON, NOON + 86400), BroadcastCalendar("UTC"))

    report_json = json.loads(render_report(report, "json"))
    assert [row["concepts"] for row in report_json["airings"]] == ["=sport", "=sport, news", ""]
    assert [tuple(row.values()) for row in report_json["concepts"]] == [
        ("=sport", "ad", "one", 2, 0, 0, 60)
    ]
    rows = csv.DictReader(render_report(report, "csv")[1:].splitlines())
    assert [row["concept"] for row in rows if row["section"] == "concepts"] == ["'=sport"]
    assert "=sport" in render_report(report, "table") and "=sport, news" in render_report(
        report, "html"
    )


def test_concept_event_is_formatted_as_one_line():
    line = format_record(Tag("one", "news", NOON, NOON + 90, 0.9).to_dict(), UTC)
    assert line == "2027-03-01 12:00:00 UTC  one  concept news ended: 1 min 30 s, score 0.90"
