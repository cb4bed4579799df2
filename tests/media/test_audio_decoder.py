import av
import numpy as np
import pytest

from tests.footage import make_clip_file
from tests.media.tones import write_tones
from vcdstream.media.audio_decoder import AudioDecoder
from vcdstream.media.container import open_media
from vcdstream.media.demuxer import read_packets
from vcdstream.media.samples import AUDIO_SAMPLE_RATE


def decode_audio(*paths, edit=lambda packets: packets):
    """Decode `paths` in sequence. Return the mono samples from time 0, and the error count."""
    decoder, chunks = AudioDecoder(), []
    for index, path in enumerate(paths):
        with open_media(path) as media_input:
            for packet in edit(
                p for p in read_packets(media_input, 4.2 * index) if p.medium == "audio"
            ):
                chunks += decoder.decode_packet(packet)
    chunks += decoder.flush()
    mix = np.zeros(round(chunks[-1].end * AUDIO_SAMPLE_RATE))
    for previous, chunk in zip([None, *chunks], chunks, strict=False):
        assert chunk.samples.dtype == np.float32
        assert previous is None or chunk.time >= previous.end - 1e-9
        mix[round(chunk.time * AUDIO_SAMPLE_RATE) : round(chunk.end * AUDIO_SAMPLE_RATE)] = (
            chunk.samples
        )
    return mix, decoder.error_count


def find_tones(mix, second):
    spectrum = (
        np.abs(np.fft.rfft(mix[round(second * AUDIO_SAMPLE_RATE) :][:AUDIO_SAMPLE_RATE])) / 4000
    )
    return set(np.flatnonzero(spectrum > 0.02).tolist())


@pytest.mark.parametrize("suffix", [".wav", ".mp3", ".m4a", ".flac", ".mp4", ".mkv"])
def test_audio_keeps_its_timeline_position(suffix):
    mix, error_count = decode_audio(make_clip_file(1, 3, suffix))
    original, _ = decode_audio(make_clip_file(1, 3, ".wav"))
    lag = np.correlate(mix[7000:17000], original[8000:16000]).argmax() - 1000
    assert error_count == 0 and abs(lag) < 0.045 * AUDIO_SAMPLE_RATE
    assert len(mix) / AUDIO_SAMPLE_RATE == pytest.approx(3, abs=0.1)


def test_mono_tracks_of_master_are_mixed(tmp_path):
    mix, _ = decode_audio(
        write_tones(tmp_path / "a.mov", [(300, 0)], [(440, 0.2)], [(1000, 0.2)], [(300, 0)])
    )
    assert find_tones(mix, 0) == find_tones(mix, 3) == {440, 1000}


def test_inverted_channels_do_not_cancel(tmp_path):
    stereo = write_tones(tmp_path / "a.wav", [(440, 0.2), (440, -0.2)], layout="stereo")
    master = write_tones(tmp_path / "a.mov", [(440, 0.2)], [(440, -0.2)])
    assert find_tones(decode_audio(stereo)[0], 1) == find_tones(decode_audio(master)[0], 1) == {440}


@pytest.mark.parametrize("layout", ["5.1", "7.1", "8 channels", "16 channels"])
def test_multichannel_layouts_are_mixed(tmp_path, layout):
    channels = [(440, 0.9), (500, 0.9), (1000, 0.9)]
    channels += [(300, 0)] * (av.AudioLayout(layout).nb_channels - 3)
    mix, error_count = decode_audio(write_tones(tmp_path / "a.wav", channels, layout=layout))
    assert error_count == 0 and find_tones(mix, 1) == {440, 500, 1000}


def test_format_changes_within_and_between_streams(tmp_path):
    first = write_tones(tmp_path / "a.ts", [(440, 0.2)], codec="mp2")
    stereo = [(1000, 0.2)] * 2
    second = write_tones(
        tmp_path / "b.ts", stereo, codec="mp2", layout="stereo", rate=32000, start=4
    )
    (tmp_path / "both.ts").write_bytes(first.read_bytes() + second.read_bytes())
    for mix, _ in decode_audio(tmp_path / "both.ts"), decode_audio(first, second):
        assert (find_tones(mix, 2), find_tones(mix, 6)) == ({440}, {1000})


def test_corrupt_packets_are_counted_and_later_audio_keeps_its_time():
    def corrupt_packets(packets):
        for index, packet in enumerate(packets):
            if 20 <= index < 23:
                packet.raw.update(b"\x21" * packet.raw.size)
            yield packet

    original, _ = decode_audio(make_clip_file(1, 3, ".m4a"))
    mix, error_count = decode_audio(make_clip_file(1, 3, ".m4a"), edit=corrupt_packets)
    assert error_count == 3
    assert np.corrcoef(mix[12000:20000], original[12000:20000])[0, 1] > 0.9


def test_nan_samples_are_counted_and_zeroed(tmp_path):
    mix, error_count = decode_audio(
        write_tones(tmp_path / "a.wav", [(440, np.nan)], codec="pcm_f32le")
    )
    assert error_count > 0 and not mix.any()
