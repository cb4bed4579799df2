"""The spellings of keys and records. A failure here means that existing stores need a migration."""

import json

import pytest

from tests.factories import make_airing
from vcdstream.model.records import Span
from vcdstream.model.schema import SchemaError
from vcdstream.store import keys
from vcdstream.store.entries import LogEntry
from vcdstream.store.references import decode_reference
from vcdstream.store.tags import Tag, TagStore
from vcdstream.store.verdicts import Verdict

EXPECTED_CONSTANT_KEYS = """
    format restoring store-id never library:references library:versions library:generation
    library:totals library:history log:entries log:aliases log:index:open log:index:totals
    log:index:undecided log:index:undecided-indexed events coverage:sources
    coverage:look-back-pending feedback:unsigned evidence:since files:verdicts files:counts
    folders:signatures folders:samples folders:names files:placements
    files:placement-lookup sources webhook:secret concepts:model
    tags:records tags:open tags:longest tags:totals live:sources live:announcements
"""


def test_constant_keys():
    actual = [key for name, key in vars(keys).items() if name.endswith("_KEY")]
    assert actual == [f"vcdstream:{key}" for key in EXPECTED_CONSTANT_KEYS.split()]


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (keys.get_transaction_guard_key("x"), "guard:x"),
        (keys.get_blobs_key("x"), "blobs:x"),
        (keys.get_log_index_key(), "log:index:all"),
        (keys.get_log_index_key("x"), "log:index:source:x"),
        (keys.get_log_index_key(None, "y"), "log:index:reference:y"),
        (keys.get_log_index_key("x", "y"), "log:index:source:x:y"),
        (keys.get_review_index_key("rejected"), "log:index:rejected"),
        (keys.get_appended_event_key("x"), "appended:x"),
        (keys.get_searched_spans_key("x"), "coverage:searched:x"),
        (keys.get_unhealthy_spans_key("black", "x"), "coverage:black:x"),
        (keys.get_gap_causes_key("x"), "coverage:causes:x"),
        (keys.get_recordings_key("x"), "coverage:recordings:x"),
        (keys.get_lookback_spans_key("x"), "coverage:looked-back:x"),
        (keys.get_lookback_finished_key("x"), "look-back:x:finished"),
        (keys.get_lookback_current_key("x"), "look-back:x:current"),
        (keys.get_lookback_progress_key("x"), "look-back:x:reached"),
        (keys.get_rejections_key("x"), "feedback:rejections:x"),
        (keys.get_suppressed_airings_key("x"), "feedback:silenced:x"),
        (keys.get_playlist_key("x"), "playlist:x"),
        (keys.get_source_position_key("x"), "position:x"),
        (keys.get_source_picture_key("x"), "picture:x"),
        (keys.get_webhook_lock_key("x"), "webhook:lock:x"),
        (keys.get_webhook_delays_key("x"), "webhook:delays:x"),
        (keys.get_webhook_error_key("x"), "webhook:error:x"),
        (keys.get_tag_index_key("x"), "tags:of:x"),
        (keys.get_training_key("x", "y"), "training:x:y"),
        (keys.get_lease_key("x y"), "lock:x%20y"),
    ],
)
def test_parameterized_keys(key, expected):
    assert key == f"vcdstream:{expected}"


def test_build_key_escapes_separators_and_glob_characters():
    part_lists = [("a", "b:c"), ("a:b", "c"), ("a", "b", "c"), ("a", "b%3Ac")]
    assert len({keys.build_key(*parts) for parts in part_lists}) == 4
    assert not set(keys.build_key("*?[x] {y}\n")) & set("*?[]{} \n")


def test_reference_keeps_its_stored_format():
    stored = (
        '{"id": "ad", "version": "v", "path": "/a", "sha256": "0", "seconds": 9.0, "media": '
        '["video"], "methods": ["chunks"], "size": 5, "added_at": 1.0, "cut": [1.0, null], '
        '"content": [0.5, 9.0], "stills": [[7, 9]], "outline": "ff", "metadata": {"a": "b"}, '
        '"excluded": [[0, 1]]}'
    )
    assert json.dumps(decode_reference(stored.encode()).to_dict()).startswith(stored[:-1] + ", ")


def test_log_entry_keeps_its_stored_format():
    stored = (
        '[{"event":"end","id":"a","source":"one","reference":"ad","source_start":1.0,'
        '"source_end":2.0,"reference_start":0.0,"reference_end":1.0,'
        '"started_at":"2027-03-01T12:00:00.000Z","ended_at":null,"score":0.9,"coverage":0.5,'
        '"extent":"partial","media":["video"],"alternatives":[],'
        '"transform":{"speed":1.0,"mirrored":false,"rotation":0,"region":null,"pitch":null},'
        '"metadata":{},'
        '"reference_version":"v"},5.0,"file","confirmed",true,[["run","edition",null]]]'
    )
    entry = LogEntry.decode(stored.encode())
    assert (entry.found_by, entry.review, entry.interrupted) == ("file", "confirmed", True)
    added_fields = '"differences":null,"loudness_lufs":null,"audio_offset_seconds":null'
    assert entry.encode() == stored.replace('"v"}', f'"v",{added_fields}}}')


def test_log_entry_with_an_unknown_field_raises():
    columns = json.loads(LogEntry(make_airing(), 0.0).encode())
    with pytest.raises(SchemaError, match="8 fields, expected 6"):
        LogEntry.decode(json.dumps([*columns, None, 1]).encode())
    columns[0]["added"] = 1
    with pytest.raises(SchemaError, match="unknown field 'added'"):
        LogEntry.decode(json.dumps(columns).encode())


def test_verdict_keeps_its_stored_format(store):
    store.log.write_results("/a", run="r", verdict=Verdict("/a", "clean", finished_at=1.0))
    stored = store.redis.hget(keys.VERDICTS_KEY, "/a")
    assert stored == (
        b'{"path":"/a","outcome":"clean","sha256":"","seconds":0.0,"copied":0.0,"airings":0,'
        b'"reason":"","size":0,"mtime_ns":0,"attempts":1,"source":"","finished_at":1.0}'
    )
    with pytest.raises(SchemaError, match="Verdict has the unknown field 'added'"):
        Verdict.from_stored(json.loads(stored) | {"added": 1})


def test_tag_keeps_its_stored_format(store):
    tag_store, tag = TagStore(store.redis), Tag("one", "sport", 1, 2, 0.5)
    tag_store.write_tag(tag)
    stored = store.redis.hget(keys.TAG_RECORDS_KEY, tag.id)
    assert stored == (
        b'{"source":"one","concept":"sport","start":1,"end":2,"score":0.5,"ended":true,'
        b'"announced":false}'
    )
    store.redis.hset(keys.TAG_RECORDS_KEY, tag.id, json.dumps(json.loads(stored) | {"added": 1}))
    with pytest.raises(SchemaError, match="Tag has the unknown field 'added'"):
        tag_store.list_tags("one", Span(0, 9))
