from dataclasses import replace

import av
import cv2
import numpy as np
import pytest

import vcdstream
from tests.footage import encode_cached, make_clip_file, make_feed_file, require_real_footage
from tests.media.editing import encode_part
from tests.media.tones import write_pcm
from vcdstream import MediaError, scanner
from vcdstream.media.container import open_media
from vcdstream.media.demuxer import read_packets
from vcdstream.media.synthetic import concatenate_clips, generate_clip
from vcdstream.pipeline import Pipeline, run_pipeline

ADVERT = generate_clip(1, 4)


@pytest.fixture(scope="module")
def library():
    library = vcdstream.Library()
    library.add(encode_cached(ADVERT), "advert")
    return library


def rotate_12_degrees(frame):
    height, width = frame.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), -12, 1)
    return cv2.warpAffine(frame, matrix, (width, height))


def rotate_90_degrees(frame):
    canvas = np.zeros_like(frame)
    canvas[:, 110:211] = cv2.resize(np.rot90(frame, -1), (101, 180), interpolation=cv2.INTER_AREA)
    return canvas


@pytest.mark.parametrize(
    ("copy", "expected"),
    [
        (ADVERT.map_frames(lambda frame: cv2.flip(frame, 1)), (1, True, 0, 1, 0)),
        (ADVERT.map_frames(rotate_12_degrees), (1, False, 12, 0.07, -0.17)),
        (ADVERT.map_frames(rotate_90_degrees), (1, False, 90, 0.66, 0)),
        (ADVERT.change_speed(1.25), (1.25, False, 0, 0, 0)),
        (generate_clip(9, 4).overlay_inset(ADVERT, 0.5, 0.1), (1, False, 0, 0.5, 0.1)),
    ],
    ids=["mirrored", "rotated-12", "rotated-90", "fast", "inset"],
)
def test_airing_reports_the_transform_of_the_copy(library, copy, expected):
    [airing] = vcdstream.scan(make_feed_file(1, copy.mute_audio(), 1), library)
    assert (airing.extent, *airing.source_span) == pytest.approx(
        ("full", 1, 1 + copy.seconds), abs=0.1
    )
    transform = airing.transform
    actual = transform.speed, transform.mirrored, transform.rotation, *transform.region[0]
    assert actual == pytest.approx(expected, abs=0.03, rel=0.1 * bool(expected[2]))


def test_truncated_copy_in_hd_video_has_accurate_boundaries():
    library, size = vcdstream.Library(), (1280, 720)
    library.add(encode_cached(generate_clip(2, 12)), "film")
    feed = concatenate_clips(
        generate_clip(3, 1.3, size), generate_clip(2, 9.4, size), generate_clip(4, 3, size)
    )
    [airing] = vcdstream.scan(encode_cached(feed.mute_audio(), ".ts"), library)
    assert (*airing.source_span, airing.reference_end) == pytest.approx((1.3, 10.7, 9.4), abs=0.12)


def test_airings_do_not_depend_on_thread_count(library, monkeypatch):
    monkeypatch.setattr(scanner, "_MIN_PART_SECONDS", 5)
    monkeypatch.setattr(scanner, "_PART_OVERLAP_SECONDS", 3)
    feed = make_feed_file(1, ADVERT, 1, ADVERT, 2, ADVERT, 3, ADVERT, 1)
    for threads in (1, 2, 3, 4):
        spans = [airing.source_span for airing in vcdstream.scan(feed, library, threads=threads)]
        assert spans == [pytest.approx((start, start + 4), abs=0.1) for start in (1, 6, 12, 19)]


def test_truncated_file_yields_its_airings_and_then_raises(library, tmp_path):
    feed = make_feed_file(1, ADVERT, 6, suffix=".mkv")
    path = tmp_path / "cut.mp4"
    options = {"movflags": "faststart"}
    with av.open(feed) as source, av.open(path, "w", options=options) as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.dts is not None or packet.size:
                packet.stream = stream
                target.mux(packet)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 4 // 5])
    airings = vcdstream.scan(path, library)
    assert next(airings).extent == "full"
    with pytest.raises(MediaError, match=r"cut off|truncated"):
        next(airings)


def test_compare_needs_no_library():
    airings = vcdstream.compare(encode_cached(ADVERT), make_feed_file(1, ADVERT, 1))
    assert [airing.extent for airing in airings] == ["full"]
    assert vcdstream.compare(encode_cached(ADVERT), make_clip_file(2, 3)) == []


def test_each_real_format_matches_itself_or_is_too_short():
    for path in sorted(require_real_footage("formats").iterdir()):
        try:
            airings = vcdstream.compare(path, path) if path.suffix != ".tsv" else None
        except MediaError as error:
            assert "too short" in str(error)
        else:
            assert airings is None or [airing.extent for airing in airings] == ["full"], path


@pytest.mark.parametrize("clip", [ADVERT, ADVERT.freeze_frame(1)], ids=["moving", "still"])
def test_airing_ends_when_video_stops_and_audio_continues(clip):
    library = vcdstream.Library()
    library.add(encode_cached(clip.mute_audio()), "advert")
    with open_media(make_feed_file(1, clip.mute_audio(), 15)) as media_input:
        packets = (p for p in read_packets(media_input) if p.medium == "audio" or p.time < 3.5)
        pipeline = Pipeline("feed", library.reference_store)
        steps = run_pipeline(packets, pipeline, library.searcher.handle_request)
        [(time, airing)] = [
            (step.time, airing) for step in steps for airing in step.events if airing.event == "end"
        ]
    assert time < 12
    assert airing.source_span == pytest.approx((1, 3.5), abs=0.3)


@pytest.mark.parametrize("advert_channel", [0, 1])
def test_both_halves_of_dual_mono_are_searched(library, tmp_path, advert_channel):
    times = np.arange(8 * 48000) / 48000
    feed = concatenate_clips(generate_clip(5, 2), ADVERT, generate_clip(6, 2))
    channels = [
        4000 * feed.render_audio(times),
        4000 * np.random.default_rng(1).normal(size=len(times)),
    ]
    samples = np.column_stack(channels[:: 1 - 2 * advert_channel]).astype(np.int16)
    [airing] = vcdstream.scan(write_pcm(tmp_path / "dual.wav", samples), library)
    assert airing.source_span == pytest.approx((2, 6), abs=0.2)


def test_scan_reports_unsearched_intervals_once_across_parts(library, tmp_path, monkeypatch):
    monkeypatch.setattr(scanner, "_MIN_PART_SECONDS", 5)
    path, intervals = tmp_path / "outage.ts", []
    path.write_bytes(encode_part() + encode_part(start=34))
    with pytest.warns(
        vcdstream.IncompleteSearchWarning, match=r"from 4\.. to 3[34]\.. s \(the signal"
    ):
        assert not list(vcdstream.scan(path, library))
    assert not list(vcdstream.scan(path, library, threads=3, on_unsearched=intervals.extend))
    assert [interval[:2] for interval in intervals] == [pytest.approx((4, 34), abs=0.2)]


def test_parts_that_choose_different_tied_versions_report_one_airing(library):
    [airing] = vcdstream.scan(encode_cached(ADVERT), library)
    first = replace(airing, reference="a", alternatives=("b",))
    second = replace(airing, reference="b", alternatives=("a",))
    assert list(scanner.merge_part_results([[first], [second]], pytest.fail)) == [first]
