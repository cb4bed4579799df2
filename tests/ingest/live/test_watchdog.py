from types import SimpleNamespace

from vcdstream.media.searched_time import Reception
from vcdstream_daemon.ingest.live.watchdog import DecodeWatchdog


def simulate_connection(watchdog, video_seconds, audio_seconds, has_video=True, reception=None):
    """Return the time and reason of the first reconnect request, or None."""
    watchdog.begin_pipeline(has_video)
    for time in range(1000):
        frames, chunks = [1] * (time < video_seconds), [1] * (time < audio_seconds)
        progress = SimpleNamespace(
            time=time,
            sampled_frames=frames,
            audio_chunks=chunks,
            reception=reception or Reception(),
        )
        if reason := watchdog.get_reconnect_reason(progress):
            return time, reason
    return None


def test_audio_only_and_video_only_sources_do_not_reconnect():
    assert simulate_connection(DecodeWatchdog(), 0, 1000, has_video=False) is None
    assert simulate_connection(DecodeWatchdog(), 1000, 0) is None


def test_undecodable_video_reconnects_after_the_timeout():
    assert simulate_connection(DecodeWatchdog(), 0, 0) == (
        13,
        "the picture is missing or cannot be decoded",
    )


def test_input_that_follows_format_changes_reconnects_only_for_undecodable_packets():
    without_audio = Reception({"video": []}, follows_format_changes=True)
    with_audio = Reception({"video": [], "audio": []}, follows_format_changes=True)
    assert simulate_connection(DecodeWatchdog(), 1000, 100, reception=without_audio) is None
    assert simulate_connection(DecodeWatchdog(), 1000, 100, reception=with_audio)[0] == 112


def test_reconnects_for_a_missing_track_back_off():
    watchdog = DecodeWatchdog()
    assert simulate_connection(watchdog, 1000, 100) == (112, "the sound stopped")
    assert [simulate_connection(watchdog, 1000, 0)[0] for _ in range(6)] == [
        61,
        121,
        241,
        481,
        901,
        901,
    ]
    assert simulate_connection(watchdog, 1000, 1000) is None
