import numpy as np
import pytest

from tests.audio_samples import (
    apply_filters,
    extract_reference_rows,
    make_music,
    make_silence,
    slice_samples,
    split_into_chunks,
)
from tests.footage import require_real_footage
from vcdstream.matching.audio.verifier import AudioVerifier
from vcdstream.matching.tracks import Hypothesis, TimeAlignment
from vcdstream.media.audio_decoder import AudioDecoder
from vcdstream.media.container import open_media
from vcdstream.media.demuxer import read_packets
from vcdstream.media.samples import AUDIO_SAMPLE_RATE
from vcdstream.methods.sound import SoundMethod
from vcdstream.model.records import Span
from vcdstream.model.references import InMemoryReferenceStore, Reference

METHOD = SoundMethod()
ADVERT = make_music(1, 12)


def build_store_and_index(*signals):
    store, rows = InMemoryReferenceStore(), [extract_reference_rows(signal) for signal in signals]
    for index, signal in enumerate(signals):
        name, seconds = f"{index:02}", len(signal) / AUDIO_SAMPLE_RATE
        reference = Reference(name, name, "", "", seconds, ("audio",), ("sound",))
        store.put_reference(reference, {"sound": rows[index].tobytes()}, None)
    return store, METHOD.build_index(rows)


def track_references(references, *parts, chunk_size=4000):
    """Return each confirmed track, with the time at which it was confirmed."""
    store, index = build_store_and_index(*references)
    verifier, extractor, tracks, confirmed = (
        AudioVerifier(store),
        METHOD.create_query_extractor(),
        [],
        {},
    )
    chunks = list(split_into_chunks(np.concatenate(parts), chunk_size))
    for chunk in chunks:
        verifier.add_chunk(chunk)
        for neighbour in METHOD.search_index(
            index, extractor.add_sample(chunk), np.ones(len(references), bool)
        ):
            alignment = TimeAlignment(neighbour.start, neighbour.reference_time, neighbour.speed)
            hypothesis = Hypothesis(
                store.list_references()[neighbour.reference_index],
                Span(neighbour.start, neighbour.end),
                alignment,
                neighbour.vote,
            )
            if not any(track.covers_hypothesis(hypothesis) for track in tracks):
                tracks += filter(None, [verifier.verify_hypothesis(hypothesis, chunk.end)])
        for track in tracks:
            track.advance_to(chunk.end, chunk is chunks[-1])
            if track.is_confirmed:
                confirmed.setdefault(track, chunk.end)
    assert not any(track.is_active for track in tracks)
    return confirmed


def get_boundaries(tracks):
    return [(*track.span, *track.reference_span) for track in tracks]


def approx_boundaries(*expected, tolerance=0.1):
    return [pytest.approx(boundaries, abs=tolerance) for boundaries in expected]


DISTORTIONS = {
    "none": lambda samples: samples,
    "quiet": lambda samples: samples / 50,
    "telephone": lambda samples: apply_filters(
        samples, "highpass=400", "highpass=400", "lowpass=2500"
    ),
    "compressed": lambda samples: apply_filters(
        samples, "acompressor=threshold=0.02:ratio=10:makeup=4"
    ),
    "echo": lambda samples: apply_filters(samples, "aecho=0.8:0.7:60:0.5")[: len(samples)],
    "mixed with as loud a sound": lambda samples: (
        samples + make_music(7, len(samples) / AUDIO_SAMPLE_RATE)
    ),
    "noise": lambda samples: (
        samples + np.random.default_rng(0).normal(0, samples.std() / 2, len(samples))
    ),
}


@pytest.mark.parametrize("distortion", DISTORTIONS)
def test_distorted_excerpt_gives_one_exact_track(distortion):
    copy = DISTORTIONS[distortion](slice_samples(ADVERT, 2.3, 9.3))
    tracks = track_references(
        [make_music(2, 5), ADVERT], make_music(50, 3.21), copy, make_music(51, 3)
    )
    assert get_boundaries(tracks) == approx_boundaries(
        (3.21, 10.21, 2.3, 9.3), tolerance=0.2 if "mixed" in distortion else 0.1
    )
    [(track, confirmed)] = tracks.items()
    assert track.reference.id == "01" and track.alignment.speed == 1
    assert not track.is_layer_missing
    assert track.score > 0.3 and confirmed < 3.21 + (3 if "mixed" in distortion else 2)


@pytest.mark.parametrize("speed", [25 / 24, 24 / 25])
@pytest.mark.parametrize("corrected", [False, True])
def test_speed_change_is_tracked_and_reported(speed, corrected):
    copy = (
        apply_filters(ADVERT, f"atempo={speed}") if corrected else make_music(1, 12 / speed, speed)
    )
    [track] = track_references([ADVERT], make_music(50, 2), copy, make_music(51, 2))
    assert get_boundaries([track]) == approx_boundaries((2, 2 + 12 / speed, 0, 12))
    assert track.alignment.speed == pytest.approx(speed, abs=0.003)


def test_clock_drift_is_tracked():
    tracks = track_references(
        [make_music(1, 60)], make_music(50, 2), make_music(1, 60 / 1.005, 1.005), make_music(51, 2)
    )
    assert get_boundaries(tracks) == approx_boundaries((2, 2 + 60 / 1.005, 0, 60))


@pytest.mark.parametrize("seed", range(8))
def test_two_second_copy_is_found_at_any_offset(seed):
    rng = np.random.default_rng(seed)
    offset, start, size = rng.uniform(0, 2), rng.uniform(0, 9), rng.integers(1000, 16000)
    parts = make_music(50, offset), slice_samples(ADVERT, start, start + 2), make_music(51, 2)
    assert get_boundaries(track_references([ADVERT], *parts, chunk_size=size)) == approx_boundaries(
        (offset, offset + 2, start, start + 2)
    )


def test_source_equal_to_reference_snaps_to_both_ends():
    assert get_boundaries(track_references([ADVERT], ADVERT)) == approx_boundaries(
        (0, 12, 0, 12), tolerance=0.02
    )


@pytest.mark.parametrize("loss", [make_silence(1.2), make_music(9, 1.2), make_silence(1.05)])
def test_dropout_is_bridged_despite_offset_change(loss):
    [track] = track_references(
        [ADVERT],
        make_music(50, 2),
        slice_samples(ADVERT, 0, 5),
        loss,
        slice_samples(ADVERT, 6.2, 12),
    )
    assert track.span == pytest.approx((2, 12.8 + len(loss) / AUDIO_SAMPLE_RATE), abs=0.1)
    assert track.matched_seconds == pytest.approx(10.8, abs=0.4)


def test_reference_pauses_are_included_in_track():
    reference = np.concatenate(
        [make_silence(0.5), make_music(1, 3), make_silence(6), make_music(2, 3), make_silence(0.5)]
    )
    hiss = np.random.default_rng(0).normal(0, 0.002, len(reference))
    tracks = track_references([reference], make_music(50, 2), reference + hiss, make_music(51, 2))
    assert get_boundaries(tracks) == approx_boundaries((2, 15, 0, 13))


@pytest.mark.parametrize("voice", [make_silence(10), make_music(3, 10)])
def test_music_bed_without_its_voice_has_missing_layer(voice):
    syllables = np.sin(np.arange(10 * AUDIO_SAMPLE_RATE) / AUDIO_SAMPLE_RATE * [[17], [13]]) > 0.3
    advert = make_music(1, 10) + 2 * make_music(2, 10) * syllables[0]
    tracks = track_references([advert], make_music(1, 10) + 2 * voice * syllables[1])
    assert [track.is_layer_missing for track in tracks] == [True]


def test_re_edit_gives_one_track_per_segment():
    tracks = track_references(
        [ADVERT], slice_samples(ADVERT, 8, 11), slice_samples(ADVERT, 1, 4), make_music(51, 3)
    )
    assert get_boundaries(tracks) == approx_boundaries((0, 3, 8, 11), (3, 6, 1, 4))


def test_cut_on_the_beat_gives_one_track_per_segment():
    song = np.tile(make_music(1, 2), 10) + 0.7 * make_music(2, 20)
    tracks = track_references(
        [song],
        slice_samples(song, 2, 6),
        slice_samples(song, 12, 16),
        slice_samples(song, 8, 12),
        make_music(51, 3),
    )
    assert get_boundaries(tracks) == approx_boundaries((0, 4, 2, 6), (4, 8, 12, 16), (8, 12, 8, 12))


@pytest.mark.parametrize("bar", [0.7, 2.0, 3.11])
def test_loop_aired_twice_gives_two_full_tracks(bar):
    loop, seconds = np.tile(make_music(1, bar), 6), 6 * bar
    tracks = track_references(
        [loop], make_music(50, 2.3), loop, make_silence(1), loop, make_music(51, 3)
    )
    second = 3.3 + seconds
    assert get_boundaries(tracks) == approx_boundaries(
        (2.3, 2.3 + seconds, 0, seconds), (second, second + seconds, 0, seconds)
    )


def test_repeated_chorus_is_aligned_by_subsequent_audio():
    chorus = make_music(1, 5)
    song = np.concatenate([chorus, make_music(2, 4), chorus, make_music(3, 4)])
    tracks = track_references(
        [song], make_music(50, 2), slice_samples(song, 9.5, 17), make_music(51, 3)
    )
    assert get_boundaries(tracks) == approx_boundaries((2, 9.5, 9.5, 17))


def test_wrong_hypothesis_gives_no_track():
    store, _ = build_store_and_index(ADVERT, make_music(2, 12), make_silence(12))
    verifier, span, alignment = AudioVerifier(store), Span(4, 8), TimeAlignment(0, 0.2)
    for chunk in split_into_chunks(slice_samples(ADVERT, 0, 8)):
        verifier.add_chunk(chunk)
    same, other, silent = store.list_references()
    assert verifier.verify_hypothesis(Hypothesis(other, span, alignment, 1), 8) is None
    assert verifier.verify_hypothesis(Hypothesis(silent, span, alignment, 1), 8) is None
    assert verifier.verify_hypothesis(Hypothesis(same, span, alignment, 1), 8).is_confirmed


def test_discarded_tentative_track_does_not_suppress_later_track():
    store, _ = build_store_and_index(ADVERT)
    verifier, tracks = AudioVerifier(store), []
    for chunk in split_into_chunks(slice_samples(ADVERT, 0, 3), chunk_size=6000):
        verifier.add_chunk(chunk)
        hypothesis = Hypothesis(
            store.get_reference("00"), Span(chunk.time, chunk.end), TimeAlignment(0, 0), 1
        )
        tracks.append(verifier.verify_hypothesis(hypothesis, chunk.end))
    assert [track.is_confirmed for track in tracks if track] == [False, True]


def test_stored_rows_can_replace_samples():
    store, _ = build_store_and_index(ADVERT)
    verifier = AudioVerifier(store)
    verifier.add_stored_rows(
        extract_reference_rows(np.concatenate([make_music(50, 3.01), ADVERT, make_music(51, 3)])),
        100.0,
    )
    hypothesis = Hypothesis(store.get_reference("00"), Span(108, 109), TimeAlignment(108, 5), 1)
    assert get_boundaries([verifier.verify_hypothesis(hypothesis, 118)]) == approx_boundaries(
        (103.01, 115.01, 0, 12)
    )


def test_track_ends_when_audio_stops():
    store, _ = build_store_and_index(ADVERT)
    verifier = AudioVerifier(store)
    for chunk in split_into_chunks(slice_samples(ADVERT, 0, 4)):
        verifier.add_chunk(chunk)
    track = verifier.verify_hypothesis(
        Hypothesis(store.get_reference("00"), Span(2, 3), TimeAlignment(0, 0), 1), 4
    )
    track.advance_to(10, False)
    assert not track.is_active and get_boundaries([track]) == approx_boundaries(
        (0, 4, 0, 4), tolerance=0.15
    )


def test_real_recordings_match_only_themselves_under_a_voice():
    recordings = {}
    for path in sorted(require_real_footage("audio").glob("*-*")):
        decoder = AudioDecoder()
        with open_media(path) as media_input:
            chunks = [
                chunk
                for packet in read_packets(media_input)
                for chunk in decoder.decode_packet(packet)
            ]
        recordings[path.stem] = np.concatenate(
            [chunk.samples for chunk in chunks + decoder.flush()]
        )
    voice = slice_samples(
        recordings.pop(next(name for name in recordings if "speech" in name)), 1, 9
    )
    references = [
        samples for samples in recordings.values() if len(samples) > 12 * AUDIO_SAMPLE_RATE
    ]
    excerpts = [slice_samples(samples, 3, 11) for samples in references]
    tracks = track_references(
        references, *(samples + voice * samples.std() / voice.std() for samples in excerpts)
    )
    actual = [(int(track.reference.id), int(sum(track.span) / 16)) for track in tracks]
    assert actual == [(index, index) for index in range(len(references))]
