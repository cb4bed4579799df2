"""Look-back airings have evidence, and rejections apply to them."""

import av
import cv2
import pytest

from tests.archive.conftest import CLOCK_ORIGIN
from tests.evidence.test_rejection_filter import AD, LEAD_IN, OTHER, draw_different_offer
from tests.footage import make_feed_file
from vcdstream.store.feedback import FeedbackStore
from vcdstream_daemon.evidence.clips import EvidenceClip
from vcdstream_daemon.evidence.disk_budget import DiskBudget
from vcdstream_daemon.evidence.jobs import sign_rejection, transcode_clip_for_playback

LOOKALIKE = AD.map_frames(draw_different_offer)


def reject_only_airing(harness):
    [entry] = harness.store.log.iter_entries()
    FeedbackStore(harness.store).set_review(entry.airing.id, "rejected")
    assert sign_rejection(harness.settings, harness.store, entry.airing.id)
    return entry.airing.id


def test_lookback_airing_has_image_and_playable_clip(harness, tmp_path):
    harness.monitor_file(make_feed_file(LEAD_IN, LOOKALIKE))
    harness.run_pass(harness.add_reference(AD, "ad"))
    [entry] = harness.store.log.iter_entries()
    clip = EvidenceClip(
        DiskBudget.from_settings(harness.settings).evidence_directory, entry.airing.id
    )
    image = cv2.imread(str(clip.image_path), cv2.IMREAD_GRAYSCALE).astype(float)
    feed, reference = image[:, :320], image[:, -320:]
    assert (
        abs(feed - reference)[110:-5, 5:-5].mean()
        < 15
        < abs(feed - reference)[75:95, 135:185].mean()
    )
    assert clip.read_metadata().end - clip.read_metadata().start == pytest.approx(6, abs=0.2)
    transcode_clip_for_playback(
        harness.settings, harness.store, clip.find_media_path(), tmp_path / "playable.mp4"
    )
    with av.open(tmp_path / "playable.mp4") as container:
        assert len(list(container.decode(video=0))) >= 7


def test_rejected_lookback_airing_suppresses_live_repeats(harness):
    harness.monitor_file(make_feed_file(LEAD_IN, LOOKALIKE))
    harness.run_pass(harness.add_reference(AD, "ad"))
    airing_id = reject_only_airing(harness)
    harness.monitor_file(make_feed_file(OTHER, LOOKALIKE), origin=CLOCK_ORIGIN + 100)
    assert len(FeedbackStore(harness.store).list_suppressed_airings(airing_id)) == 1

    harness.library.remove_reference("ad")
    harness.run_pass(harness.add_reference(AD, "ad"))
    assert (
        len(harness.get_logged_airings())
        == len(FeedbackStore(harness.store).list_suppressed_airings(airing_id))
        == 1
    )


def test_rejection_suppresses_earlier_repeats_but_no_true_airing(harness):
    harness.monitor_file(make_feed_file(OTHER, LOOKALIKE), origin=CLOCK_ORIGIN - 200)
    harness.monitor_file(make_feed_file(OTHER, AD), origin=CLOCK_ORIGIN - 100)
    reference = harness.add_reference(AD, "ad")
    harness.monitor_file(make_feed_file(LEAD_IN, LOOKALIKE))
    airing_id = reject_only_airing(harness)

    def list_earlier_airings():
        entries = harness.store.log.iter_entries(until=CLOCK_ORIGIN)
        return [(round(entry.time - CLOCK_ORIGIN, -1), entry.found_by) for entry in entries]

    harness.run_pass(reference)
    assert list_earlier_airings() == [(-100, "lookback")]
    assert FeedbackStore(harness.store).set_review(airing_id, None) == 1
    assert list_earlier_airings() == [(-200, "lookback"), (-100, "lookback")]
