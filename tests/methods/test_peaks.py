import numpy as np
import pytest

from tests.audio_samples import (
    FEATURELESS_SIGNALS,
    apply_filters,
    extract_rows,
    make_music,
    make_speech,
    split_into_chunks,
)
from vcdstream.descriptors.audio_detail import AudioDetailEncoder
from vcdstream.media.samples import AUDIO_SAMPLE_RATE
from vcdstream.methods.peaks import PeakMethod
from vcdstream.methods.profiles import get_method, parse_profile
from vcdstream.methods.searcher import Searcher
from vcdstream.model.references import InMemoryReferenceStore, Reference
from vcdstream.pipeline import Pipeline

METHOD = PeakMethod()
SECONDS, LEAD_SECONDS = 10, 2
SIGNALS = {
    "music": make_music(1, SECONDS),
    "speech": make_speech(2, np.arange(SECONDS * AUDIO_SAMPLE_RATE) / AUDIO_SAMPLE_RATE),
}


@pytest.fixture(scope="module")
def store():
    store, names = InMemoryReferenceStore(), ("sound", "peaks")
    for id, samples in SIGNALS.items():
        chunks, encoder = list(split_into_chunks(samples)), AudioDetailEncoder()
        for chunk in chunks:
            encoder.add_chunk(chunk)
        blobs = encoder.finish_encoding() | {
            name: extract_rows(get_method(name).create_reference_extractor(), chunks).tobytes()
            for name in names
        }
        store.put_reference(Reference(id, id, "", "", SECONDS, ("audio",), names), blobs, None)
    return store


def change_playback(samples, pitch, speed):
    rate = round(AUDIO_SAMPLE_RATE * 2 ** (pitch / 12))
    tempo = speed * AUDIO_SAMPLE_RATE / rate
    resample = f"aresample={AUDIO_SAMPLE_RATE}"
    return apply_filters(samples, f"asetrate={rate}", resample, f"atempo={tempo}")


def scan_samples(store, samples, search_range="wide"):
    """Return the ended airings in `samples`, between two unrelated signals."""
    pipeline = Pipeline("source", store, parse_profile(f"sound,peaks,{search_range}"))
    feed = np.concatenate([make_music(7, LEAD_SECONDS), samples, make_music(8, LEAD_SECONDS)])
    searcher, chunks, events = Searcher(store), list(split_into_chunks(feed)), []
    for chunk in chunks:
        final = chunk is chunks[-1]
        pipeline.time, pipeline._audio_chunks = chunk.end, [chunk]
        request = pipeline.build_search_request(final)
        response = searcher.handle_request(request) if request else None
        events += pipeline.apply_search_response(response, final).events
    return [event for event in events if event.event == "end"]


@pytest.mark.parametrize("id", SIGNALS)
@pytest.mark.parametrize(
    ("pitch", "speed"),
    [(0, 1), (1, 1), (-3, 1), (0, 0.75), (0, 1.15), (3.9, 1.25), (3, 0.75), (-3, 1.5)],
)
def test_copy_is_one_airing_with_measured_pitch_and_speed(store, id, pitch, speed):
    [airing] = scan_samples(store, change_playback(SIGNALS[id], pitch, speed))
    assert airing.reference == id
    assert airing.transform.pitch == pytest.approx(pitch, abs=0.15)
    assert airing.transform.speed == pytest.approx(speed, rel=0.02)
    expected_span = LEAD_SECONDS, LEAD_SECONDS + SECONDS / speed
    assert airing.source_span == pytest.approx(expected_span, abs=0.4)


def test_broadcast_range_does_not_search_other_pitches(store):
    assert scan_samples(store, change_playback(SIGNALS["music"], 2, 1), "broadcast") == []


def test_unrelated_and_featureless_audio_has_no_airing(store):
    samples = np.concatenate([make_music(3, 20), *FEATURELESS_SIGNALS.values()])
    assert scan_samples(store, samples) == []


def test_reference_rows_do_not_depend_on_chunk_size():
    small, large = (
        extract_rows(METHOD.create_reference_extractor(), split_into_chunks(SIGNALS["music"], size))
        for size in (333, 50000)
    )
    assert len(small) > 5 * SECONDS
    assert small["time"] == pytest.approx(large["time"], abs=1e-3)


def test_index_ignores_empty_and_inactive_references():
    chunks = list(split_into_chunks(SIGNALS["music"]))
    rows = extract_rows(METHOD.create_reference_extractor(), chunks)
    index = METHOD.build_index([rows[:0], rows, rows])
    query = extract_rows(METHOD.create_query_extractor(), chunks)
    neighbours = METHOD.search_index(index, query, np.array([True, False, True]))
    assert {neighbour.reference_index for neighbour in neighbours} == {2}
