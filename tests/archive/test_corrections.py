"""Look-back leaves one entry in a slot, whatever is added to the library later."""

import shutil

import cv2
import pytest

from tests.footage import encode_cached, make_feed_file
from vcdstream.media.synthetic import generate_clip
from vcdstream_daemon.evidence.disk_budget import DiskBudget

ADVERT = generate_clip(1, 6, (480, 270))


def add_price(price):
    def draw_price(frame):
        frame = cv2.rectangle(frame.copy(), (170, 110), (310, 160), (20, 20, 20), -1)
        return cv2.putText(frame, price, (185, 147), 0, 1.0, (255, 255, 255), 3)

    return ADVERT.map_frames(draw_price)


def monitor_advert(harness, clip, **options):
    filler = generate_clip(9, 2, (480, 270))
    harness.monitor_file(make_feed_file(filler, clip, filler, fps=10, **options))
    [entry] = harness.store.log.iter_entries()
    return entry


@pytest.mark.parametrize("id", ["right", "listed"], ids=["new id", "replacement"])
def test_right_version_corrects_altered_airing(harness, id):
    harness.add_reference(add_price("$19.99"), "listed")
    altered = monitor_advert(harness, add_price("$24.50"))
    assert altered.airing.differences
    right = harness.library.add(encode_cached(add_price("$24.50")), id, replace=True).reference
    for _ in range(2):
        harness.run_pass(right)
        [entry] = harness.store.log.iter_entries()
        airing = entry.airing
        assert (airing.id, airing.reference, airing.differences) == (altered.airing.id, id, ())
    assert abs((airing.started_at - altered.airing.started_at).total_seconds()) < 0.2


@pytest.mark.parametrize(("price", "has_evidence"), [("$37.00", True), ("$24.50", False)])
def test_unproven_version_leaves_altered_airing(harness, price, has_evidence):
    harness.add_reference(add_price("$19.99"), "listed")
    altered = monitor_advert(harness, add_price("$24.50"))
    if not has_evidence:
        shutil.rmtree(DiskBudget.from_settings(harness.settings).evidence_directory)
    harness.run_pass(harness.add_reference(add_price(price), "late"))
    assert list(harness.store.log.iter_entries()) == [altered]


@pytest.mark.parametrize("suffix", [".mp4", ".mp3"])
def test_clip_added_under_another_id_is_not_counted_twice_or_missed(harness, suffix):
    harness.add_reference(ADVERT, "first", suffix)
    entry = monitor_advert(harness, ADVERT, suffix=suffix)
    harness.library.remove_reference("first")
    harness.run_pass(harness.add_reference(ADVERT, "second", suffix))
    assert list(harness.store.log.iter_entries()) == [entry]
    assert not harness.is_searched("second", 2, 8)


def test_longer_version_replaces_the_cut_down_that_was_logged(harness):
    harness.add_reference(ADVERT.cut_interval(0, 3), "short")
    logged = monitor_advert(harness, ADVERT)
    harness.run_pass(harness.add_reference(ADVERT, "long"))
    [entry] = harness.store.log.iter_entries()
    assert (entry.airing.id, entry.airing.reference) == (logged.airing.id, "long")
    assert entry.airing.differences is None
