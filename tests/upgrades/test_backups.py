"""Each release's backup opens whole. A failure here requires a migration, not a new fixture."""

import json
from contextlib import closing

import pytest

import vcdstream
from tests.footage import make_feed_file
from tests.upgrades.releases import (
    ADVERT,
    JINGLE,
    RELEASED_DIRECTORY,
    read_store_contents,
    select_expected_fields,
)
from vcdstream.media.synthetic import generate_clip
from vcdstream.store import Store
from vcdstream.store.backup import restore_backup


@pytest.fixture(params=sorted(RELEASED_DIRECTORY.glob("*.backup")), ids=lambda path: path.stem)
def release(request):
    return request.param


@pytest.fixture
def restored_store(store, release):
    restore_backup(store.redis, release)
    with closing(Store(store.url)) as reopened_store:
        yield reopened_store


def test_everything_reads_as_it_did(restored_store, release):
    expected = json.loads(release.with_suffix(".json").read_text())
    assert select_expected_fields(expected, read_store_contents(restored_store)) == expected


def test_released_references_are_found_by_picture_and_by_sound(restored_store):
    silent_inset = generate_clip(5, 4).overlay_inset(ADVERT, 0.3, 0.2, 0.6)
    feed = make_feed_file(
        2, ADVERT, 2, generate_clip(6, 4).replace_audio(JINGLE), 2, silent_inset, 1
    )
    airings = list(vcdstream.scan(feed, vcdstream.Library(restored_store.shelf)))
    airings.sort(key=lambda airing: airing.source_start)
    assert [(airing.reference, airing.media, airing.extent) for airing in airings] == [
        ("ad", ("video", "audio"), "full"),
        ("jingle", ("audio",), "full"),
        ("ad", ("video",), "full"),
    ]
    assert [airing.source_start for airing in airings] == pytest.approx([2, 8, 14], abs=0.5)
