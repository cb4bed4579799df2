"""Generates the fixtures of a release: a small store with one record of each kind.

    python -m tests.upgrades.releases NAME

writes `released/NAME.backup`, and in `released/NAME.json` the contents as that release reads them.
"""

import json
import sys
import tempfile
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from tests.factories import NOON, make_airing
from tests.footage import encode_cached
from vcdstream.library import Library
from vcdstream.media.synthetic import generate_clip
from vcdstream.model.records import Span
from vcdstream.store import Store
from vcdstream.store.backup import create_backup
from vcdstream.store.coverage import UnhealthyInterval
from vcdstream.store.feedback import FeedbackStore
from vcdstream.store.tags import Tag, TagStore
from vcdstream.store.verdicts import Verdict
from vcdstream_daemon.ingest.live.source_registry import SourceRegistry
from vcdstream_daemon.runtime.private_redis import PrivateRedisServer
from vcdstream_daemon.settings import load_settings
from vcdstream_daemon.settings.sources import Source

RELEASED_DIRECTORY = Path(__file__).with_name("released")
ADVERT, JINGLE = generate_clip(71, 4), generate_clip(72, 4)
HOUR = Span(NOON, NOON + 3600)


def populate_store(store):
    library = Library(store.shelf)
    library.add(encode_cached(ADVERT), "ad", metadata={"advertiser": "Café Zoë"})
    library.add(encode_cached(JINGLE, ".wav"), "jingle")
    library.set_excluded_spans("jingle", [(0, 0.5)])

    events = [make_airing(NOON + 60 * n, id=id) for n, id in enumerate(["good", "bad", "twice"])]
    events += [
        make_airing(NOON + 300, (0, 12), id="cut"),
        make_airing(NOON + 590, id="open", event="start"),
    ]
    searched = [Span(NOON, NOON + 600), Span(NOON + 900, NOON + 3000)]
    black = UnhealthyInterval("black", Span(NOON + 1000, NOON + 1030))
    store.log.write_results("one", events, searched, run="first", unhealthy=[black])
    store.log.write_results("one", [make_airing(NOON + 121, id="again")], run="second")
    store.log.write_results(
        "one", [make_airing(NOON + 1200, id="late")], run="third", found_by="lookback"
    )
    store.coverage.record_gap_cause("one", NOON + 600, "the server answered 503")
    store.coverage.record_lookback("one", ["ad"], Span(NOON, NOON + 1500))
    undated = make_airing(id="filed", started_at=None, ended_at=None)
    verdict = Verdict("/in/a.mp4", "matched", seconds=200, airings=1)
    store.log.write_results(verdict.path, [undated], run="file", found_by="file", verdict=verdict)

    feedback = FeedbackStore(store)
    feedback.set_review("good", "confirmed")
    feedback.set_review("bad", "rejected")
    feedback.set_signature(events[1], b"\x90")
    feedback.suppress_airing(
        make_airing(NOON + 2000, id="silenced"), *feedback.list_rejections("ad")
    )
    TagStore(store.redis).write_tag(Tag("one", "sport", NOON, NOON + 500, 0.9, announced=True))
    SourceRegistry(load_settings(), store).put_sources(
        Source(name="one", url="https://example.org/one.m3u8")
    )


def read_store_contents(store):
    """Return everything that users can read from a store, as JSON values."""
    feedback, sources = (
        FeedbackStore(store),
        SourceRegistry(load_settings(), store).get_stored_sources(),
    )
    reference_fields = ("seconds", "media", "sha256", "added_at", "metadata", "excluded")
    contents = {
        "references": {
            r.id: {n: getattr(r, n) for n in reference_fields}
            for r in store.shelf.list_references()
        },
        "airings": [entry.to_dict() for entry in store.log.iter_entries()],
        "merged": store.log.get_entry("again").airing.id,
        "open": store.log.list_open_sources(),
        "gaps": store.coverage.get_gaps("one", HOUR),
        "unhealthy": store.coverage.get_unhealthy_intervals("one", HOUR),
        "files": [asdict(verdict) for verdict in store.verdicts.iter_verdicts()],
        "rejected": [rejection.airing.id for rejection in feedback.list_rejections("ad")],
        "silenced": [airing.to_dict() for airing in feedback.list_suppressed_airings("bad")],
        "tags": [tag.to_dict() for tag in TagStore(store.redis).list_tags("one", HOUR)],
        "sources": {name: source.url for name, source in sources.items()},
        "events": [
            (record["event"], record["id"]) for _, record in store.events.read_events("0-0")
        ],
    }
    return json.loads(json.dumps(contents))


def select_expected_fields(expected, actual):
    """Return `actual` without the fields that were added after `expected` was written."""
    if isinstance(expected, dict):
        return {
            name: select_expected_fields(value, actual[name]) for name, value in expected.items()
        }
    if isinstance(expected, list):
        return [select_expected_fields(*pair) for pair in zip(expected, actual, strict=True)]
    return actual


def main(name):
    with tempfile.TemporaryDirectory() as directory:
        server = PrivateRedisServer(Path(directory))
        server.attach_user()
        try:
            server.wait_until_ready()
            with closing(Store(server.url)) as store:
                populate_store(store)
                create_backup(store, RELEASED_DIRECTORY / f"{name}.backup")
                (RELEASED_DIRECTORY / f"{name}.json").write_text(
                    json.dumps(read_store_contents(store)) + "\n"
                )
        finally:
            server.detach_user()


if __name__ == "__main__":
    main(*sys.argv[1:])
