import numpy as np
import pytest

from tests.audio_samples import (
    FEATURELESS_SIGNALS,
    extract_reference_rows,
    extract_rows,
    make_music,
    make_silence,
    split_into_chunks,
)
from vcdstream.descriptors.audio import ROW_SECONDS, AudioFrameBuffer, find_audible_span
from vcdstream.methods.sound import SoundMethod


@pytest.mark.parametrize("name", FEATURELESS_SIGNALS)
def test_silence_hum_and_tones_have_no_audible_span(name):
    assert find_audible_span(extract_reference_rows(FEATURELESS_SIGNALS[name])) is None


def test_audible_span_excludes_leading_tone_and_trailing_silence():
    samples = np.concatenate(
        [FEATURELESS_SIGNALS["tone"], make_silence(1), make_music(1, 4), make_silence(2)]
    )
    assert find_audible_span(extract_reference_rows(samples)) == pytest.approx((9, 13), abs=0.12)


@pytest.mark.parametrize("chunk_size", [97, 1024, 100_000])
def test_rows_do_not_depend_on_chunk_size(chunk_size):
    expected = extract_reference_rows(make_music(1, 4))
    rows = extract_reference_rows(make_music(1, 4), chunk_size)
    assert len(rows) == len(expected) == 4 / ROW_SECONDS + 1
    assert np.bitwise_count(rows["bits"] ^ expected["bits"]).sum() <= 2


@pytest.mark.parametrize("gap_seconds", [0.032, 0.48, 64.0])
def test_rows_stay_aligned_after_a_gap(gap_seconds):
    resume_time = 1.92 + gap_seconds
    chunks = [
        *split_into_chunks(make_music(1, 1.92)),
        *split_into_chunks(make_music(2, 2), start=resume_time),
    ]
    rows = extract_rows(SoundMethod().create_reference_extractor(), chunks)
    expected = extract_reference_rows(make_music(2, 2))
    assert (rows["bits"][round(resume_time / ROW_SECONDS) :][5:] == expected["bits"][5:]).all()


def test_frame_buffer_size_is_bounded():
    buffer = AudioFrameBuffer(retention_seconds=2.0)
    for chunk in [
        *split_into_chunks(make_music(1, 10)),
        *split_into_chunks(make_music(2, 1), start=86400.0),
    ]:
        buffer.add_chunk(chunk)
        assert buffer.words.shape[1] < 170
