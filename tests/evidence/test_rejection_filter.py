"""A rejection suppresses repeats of the rejected airing, and never a true airing."""

from dataclasses import replace

import cv2
import pytest
from msgpack import packb, unpackb

from vcdstream.media.synthetic import generate_clip
from vcdstream.store.feedback import FeedbackStore
from vcdstream_daemon.evidence.clips import EvidenceClip
from vcdstream_daemon.evidence.disk_budget import DiskBudget
from vcdstream_daemon.evidence.jobs import sign_rejection
from vcdstream_daemon.evidence.signatures import compute_signature, encode_signature

AD, LEAD_IN, OTHER = generate_clip(1, 6), generate_clip(2, 3), generate_clip(3, 3)


def draw_different_offer(frame):
    return cv2.rectangle(frame.copy(), (130, 70), (190, 100), (255, 255, 255), -1)


def draw_subtitle(frame):
    return cv2.rectangle(frame.copy(), (90, 140), (230, 160), (0, 0, 0), -1)


def reject_last_airing(harness, events):
    airing = events[-1]
    FeedbackStore(harness.store).set_review(airing.id, "rejected")
    assert sign_rejection(harness.settings, harness.store, airing.id)
    return airing


def summarize_airings(events):
    assert events[0].event == "start"
    return [(event.reference, event.extent) for event in events if event.event == "end"]


def test_lookalike_is_suppressed_after_any_lead_in_until_rejection_is_undone(harness):
    harness.add_reference(AD)
    lookalike = AD.map_frames(draw_different_offer)
    rejected = reject_last_airing(harness, harness.process_feed(LEAD_IN, lookalike))
    assert harness.process_feed(OTHER.cut_interval(0, 2.52), lookalike) == []
    assert summarize_airings(harness.process_feed(LEAD_IN, AD)) == [("ad", "full")]
    assert harness.store.log.count_entries() == 2

    assert FeedbackStore(harness.store).set_review(rejected.id, None) == 1
    assert harness.store.log.count_entries() == 3
    assert summarize_airings(harness.process_feed(OTHER, lookalike)) == [("ad", "full")]


@pytest.mark.parametrize(("reference_suffix", "feed_suffix"), [(".mp4", ".ts"), (".wav", ".mp3")])
def test_rejected_faithful_copy_suppresses_nothing(harness, reference_suffix, feed_suffix):
    harness.add_reference(AD, reference_suffix)
    copy = AD.map_frames(draw_subtitle)
    airing = harness.process_feed(LEAD_IN, copy, suffix=feed_suffix)[-1]
    FeedbackStore(harness.store).set_review(airing.id, "rejected")
    assert not sign_rejection(harness.settings, harness.store, airing.id)
    repeat = harness.process_feed(LEAD_IN, copy, suffix=feed_suffix)
    assert summarize_airings(repeat) == [("ad", "full")]


def test_rejected_voice_over_suppresses_only_itself_after_a_method_is_added(harness):
    reference = harness.add_reference(AD, ".wav")
    parts = AD.cut_interval(0, 2.5), OTHER.cut_interval(0, 1), AD.cut_interval(3.5, 6)
    reject_last_airing(harness, harness.process_feed(LEAD_IN, *parts, suffix=".mp3"))
    assert harness.library.add(reference.path, profile="pvcd").outcome == "updated"
    assert harness.process_feed(OTHER, *parts, suffix=".mp3") == []
    assert summarize_airings(harness.process_feed(LEAD_IN, AD, suffix=".mp3")) == [("ad", "full")]


@pytest.mark.parametrize("is_lookalike", [False, True])
def test_signature_with_lead_in_and_without_differences_still_applies(harness, is_lookalike):
    """Such a signature suppresses a lookalike, and no faithful copy after the same lead-in."""
    harness.add_reference(AD)
    copy = AD.map_frames(draw_different_offer) if is_lookalike else AD
    airing = replace(harness.process_feed(LEAD_IN, copy)[-1], differences=None)
    clip = EvidenceClip(DiskBudget.from_settings(harness.settings).evidence_directory, airing.id)
    samples = compute_signature(
        clip.find_media_path(), clip.read_metadata(), airing, harness.store.shelf
    )
    rows = [[-2.0, (1, 18, 32), bytes(576), True, False], *unpackb(encode_signature(samples))]
    feedback = FeedbackStore(harness.store)
    feedback.set_review(airing.id, "rejected")
    feedback.set_signature(airing, packb(rows))
    assert (harness.process_feed(LEAD_IN, copy) == []) == is_lookalike


def test_airing_longer_than_rejected_interval_is_not_suppressed(harness):
    harness.add_reference(generate_clip(1, 9))
    end_card = generate_clip(1, 9).cut_interval(6, 9)
    reject_last_airing(harness, harness.process_feed(LEAD_IN, end_card))
    assert harness.process_feed(OTHER, end_card) == []
    assert summarize_airings(harness.process_feed(LEAD_IN, generate_clip(1, 9))) == [("ad", "full")]
