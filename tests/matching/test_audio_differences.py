"""The detailed comparison of audio, given the true alignment."""

from types import SimpleNamespace

import numpy as np
import pytest

from tests.audio_samples import (
    SAMPLE_TIMES,
    apply_filters,
    make_music,
    make_speech,
    split_into_chunks,
)
from vcdstream.descriptors.audio_detail import AUDIO_DETAIL_BLOB, AudioDetailEncoder
from vcdstream.matching.differences.audio import (
    AudioComparator,
    do_stored_sounds_differ,
    measure_audio_offset,
)
from vcdstream.matching.tracks import TimeAlignment
from vcdstream.media.audio_history import AudioHistory
from vcdstream.model.records import Span
from vcdstream.model.references import InMemoryReferenceStore, Reference

BED = 0.25 * make_music(1, 8)
ADVERT, OTHER_SCRIPT = (BED + make_speech(seed, SAMPLE_TIMES) for seed in (1, 2))
COMPRESSOR = "acompressor=threshold=0.03:ratio=8:makeup=4"
PROCESSING = {
    "quiet": (1, ["volume=0.03"]),
    "compressed": (1, [COMPRESSOR]),
    "telephone": (1, ["highpass=400", "highpass=400", "lowpass=2500"]),
    "equalised": (1, ["equalizer=f=900:g=-10", "treble=g=8:f=2000"]),
    "time compression": (1.05, ["atempo=1.05", COMPRESSOR]),
    "played fast": (1.05, ["asetrate=8400", "aresample=8000"]),
}


def splice(start, end, replacement):
    return np.where((start <= SAMPLE_TIMES) & (end > SAMPLE_TIMES), replacement, ADVERT)


def encode_detail(samples):
    encoder = AudioDetailEncoder()
    for chunk in split_into_chunks(samples):
        encoder.add_chunk(chunk)
    return encoder.finish_encoding()


def make_track(store, samples, medium="audio", speed=1.0, span=(0, 8), start_time=0.0):
    name = str(len(store.list_references()))
    reference = Reference(name, name, "", "", 8, ("video", "audio"), ())
    store.put_reference(reference, encode_detail(samples), None)
    alignment = TimeAlignment(start_time, 0, speed)
    return SimpleNamespace(
        reference=reference,
        medium=medium,
        pitch=0.0,
        alignment=alignment,
        span=Span(*map(alignment.to_source, span)),
        reference_span=Span(*span),
    )


def create_history(samples, lost_chunks=()):
    history = AudioHistory(60)
    for index, chunk in enumerate(split_into_chunks(samples)):
        if index not in lost_chunks:
            history.add_chunk(chunk)
    return history


def create_comparator(copy, lost_chunks=()):
    store = InMemoryReferenceStore()
    return store, AudioComparator(store, create_history(copy, lost_chunks))


def find_differences(copy, lost_chunks=(), **track_options):
    store, comparator = create_comparator(copy, lost_chunks)
    differences = comparator.find_differences([make_track(store, ADVERT, **track_options)])
    return differences and [(d.kind, d.reference_start, d.reference_end) for d in differences]


@pytest.mark.parametrize(("seed", "name"), list(enumerate(PROCESSING)))
def test_processing_is_no_difference_and_hides_no_changed_word(seed, name):
    (speed, filters), start = PROCESSING[name], np.random.default_rng(seed).uniform(1.5, 6)
    assert find_differences(apply_filters(ADVERT, *filters), speed=speed) == ()
    changed = apply_filters(splice(start, start + 0.6, OTHER_SCRIPT), *filters)
    assert find_differences(changed, speed=speed) == [
        pytest.approx(("changed", start, start + 0.6), abs=0.3)
    ]


@pytest.mark.parametrize("noise_level", [0, 2e-4])
def test_muted_copy_is_missing(noise_level):
    noise = np.random.default_rng(0).normal(0, noise_level, len(ADVERT))
    assert find_differences(noise, medium="video") == [pytest.approx(("missing", 0, 8), abs=0.3)]
    assert find_differences(splice(3, 5, noise)) == [pytest.approx(("missing", 3, 5), abs=0.3)]


def test_undecoded_audio_is_inconclusive_but_hides_no_other_difference():
    assert find_differences(ADVERT, lost_chunks=range(16), medium="video") is None
    assert find_differences(ADVERT, lost_chunks=(4, 5)) is None
    assert len(find_differences(splice(5, 6, OTHER_SCRIPT), lost_chunks=(4, 5))) == 1


@pytest.mark.parametrize("start", [0, 7])
def test_presenter_over_either_end_is_no_difference(start):
    presenter = 0.2 * ADVERT + make_speech(3, SAMPLE_TIMES)
    assert find_differences(splice(start, start + 1, presenter)) == ()


def test_copy_under_a_second_language_is_not_changed():
    assert not find_differences(ADVERT + make_speech(3, SAMPLE_TIMES + 0.1))


def test_audio_out_of_step_with_the_video_is_compared_where_it_is():
    assert find_differences(np.pad(ADVERT, 6400), medium="video") == ()
    store = InMemoryReferenceStore()
    video, audio = make_track(store, ADVERT, "video"), make_track(store, ADVERT, start_time=0.8)
    assert measure_audio_offset([video, audio]) == 0.8
    assert measure_audio_offset([audio]) is None


def test_lead_selects_the_version_that_aired_and_never_a_shared_phrase():
    store, comparator = create_comparator(apply_filters(splice(7.2, 8, OTHER_SCRIPT), COMPRESSOR))
    aired, other = (make_track(store, s) for s in (splice(7.2, 8, OTHER_SCRIPT), ADVERT))
    phrase = make_track(store, OTHER_SCRIPT, span=(7, 8))
    part = make_track(store, splice(7.2, 8, OTHER_SCRIPT), span=(3.5, 8))
    assert comparator.measure_lead_seconds([aired], [other]) > 0.4
    assert comparator.measure_lead_seconds([aired], [aired]) == 0
    assert comparator.measure_lead_seconds([other], [phrase]) == 0
    assert comparator.measure_lead_seconds([other], [part]) > 0.4


def test_stored_sounds_differ_only_in_content():
    def compare(samples, offset_seconds=0.0):
        blobs = (encode_detail(signal)[AUDIO_DETAIL_BLOB] for signal in (ADVERT, samples))
        return do_stored_sounds_differ(*blobs, offset_seconds)

    assert compare(np.pad(apply_filters(ADVERT, COMPRESSOR), 8100), 1.0) is False
    assert compare(splice(7, 7.6, OTHER_SCRIPT)) is True
    assert compare(BED) is True


@pytest.mark.parametrize("other_half", [0 * BED, 2 * make_speech(3, SAMPLE_TIMES + 0.1)])
def test_half_of_dual_mono_that_carries_the_copy_is_compared(other_half):
    for copy, expected_count in ((ADVERT, 0), (splice(4, 4.5, OTHER_SCRIPT), 1)):
        store, history = InMemoryReferenceStore(), create_history((copy + other_half) / 2)
        history.channels = [create_history(other_half), create_history(copy)]
        track = make_track(store, ADVERT, "video")
        assert len(AudioComparator(store, history).find_differences([track])) == expected_count
