import av
import cv2
import numpy as np
import pytest

from vcdstream.media.synthetic import concatenate_clips, generate_clip, write_clip
from vcdstream_daemon.evidence.clips import EvidenceClip
from vcdstream_daemon.evidence.disk_budget import DiskBudget

AD = generate_clip(1, 6)


def get_clip(harness, airing):
    return EvidenceClip(DiskBudget.from_settings(harness.settings).evidence_directory, airing.id)


def decode_frames(clip):
    with av.open(str(clip.find_media_path())) as container:
        return {frame.time: frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)}


def compute_correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def test_recorder_writes_clip_with_margins_and_comparison_image(harness):
    harness.add_reference(AD)
    clip = get_clip(harness, harness.process_feed(generate_clip(2, 6), AD, generate_clip(3, 7))[-1])
    metadata, frames = clip.read_metadata(), decode_frames(clip)
    assert metadata.finished
    assert 3 <= metadata.start <= 4.2
    assert metadata.end - metadata.start == pytest.approx(6, abs=0.2)
    assert max(frames) - metadata.end == pytest.approx(3, abs=0.6)
    assert np.diff(list(frames)) == pytest.approx(0.04, abs=0.002)
    frame = frames[min(frames, key=lambda time: abs(time - metadata.start - 1))]
    assert compute_correlation(frame, AD.render_frame(1)) > 0.9
    comparison = cv2.imread(str(clip.image_path), cv2.IMREAD_GRAYSCALE)
    assert compute_correlation(comparison[8:-8, 8:312], comparison[8:-8, 332:636]) > 0.75


def test_image_of_an_altered_airing_outlines_the_difference_while_it_is_shown(harness):
    def show_price(text):
        def draw_price(frame):
            frame = cv2.rectangle(frame.copy(), (100, 80), (220, 120), (0, 0, 0), -1)
            return cv2.putText(frame, text, (110, 112), cv2.FONT_HERSHEY_DUPLEX, 1, (255,) * 3, 2)

        return concatenate_clips(
            AD.cut_interval(0, 4), AD.cut_interval(4, 6).map_frames(draw_price)
        )

    harness.add_reference(show_price("$199"))
    airing = harness.process_feed(generate_clip(2, 3), show_price("$745"), generate_clip(3, 1))[-1]
    image = cv2.imread(str(get_clip(harness, airing).image_path)).astype(int)
    for half in (image[:, :320], image[:, 324:]):
        assert half[82:86, 102:108].max() < 60, "the price's box is on screen"
        blue, green, red = np.moveaxis(half[75:125, 100:220], 2, 0)
        assert (red - np.maximum(blue, green) > 100).sum() > 100


@pytest.mark.parametrize(("max_seconds", "expected_seconds"), [(120, 2 + 40 + 2), (5, 2 + 5 + 3)])
def test_clip_exceeds_ring_buffer_but_not_evidence_max_seconds(
    harness, max_seconds, expected_seconds
):
    harness.update_settings(evidence_max_seconds=max_seconds)
    harness.add_reference(generate_clip(1, 40), ".wav")
    feed = generate_clip(2, 2), generate_clip(1, 40), generate_clip(3, 2)
    clip = get_clip(harness, harness.process_feed(*feed, suffix=".mp3")[-1])
    with av.open(str(clip.find_media_path())) as container:
        audio_seconds = sum(
            frame.samples / frame.sample_rate for frame in container.decode(audio=0)
        )
    assert audio_seconds == pytest.approx(expected_seconds, abs=0.3)


def test_clip_has_the_airing_when_the_codec_changes_just_before_it(harness, tmp_path):
    harness.add_reference(AD)
    parts = (
        write_clip(generate_clip(2, 3), tmp_path / "1.ts", video="mpeg2video", audio="mp2"),
        write_clip(AD, tmp_path / "2.ts"),
    )
    (tmp_path / "feed.ts").write_bytes(b"".join(path.read_bytes() for path in parts))
    clip = get_clip(harness, harness.process_file(tmp_path / "feed.ts")[-1])
    frames, start = decode_frames(clip), clip.read_metadata().start
    frame = frames[min(frames, key=lambda time: abs(time - start - 1))]
    assert compute_correlation(frame, AD.render_frame(1)) > 0.8


def test_killed_process_leaves_playable_clip(harness):
    harness.add_reference(AD)
    [start] = harness.process_feed(generate_clip(2, 4), AD, should_abort=bool)
    assert get_clip(harness, start).is_recording()
    assert len(decode_frames(get_clip(harness, start))) > 50


def test_full_disk_skips_clip_but_logs_airing(harness, caplog):
    harness.update_settings(disk_floor_gb=1e9)
    harness.add_reference(AD)
    events = harness.process_feed(AD)
    assert events[-1].event == "end"
    assert not DiskBudget.from_settings(harness.settings).evidence_directory.exists()
    assert caplog.text.count("free-space floor") == 1
