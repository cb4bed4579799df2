"""Detects a connection that delivers packets while its video or audio is not decoded."""

import math

from vcdstream.pipeline import StepResult

DECODE_TIMEOUT_SECONDS = 12.0
"""Media time without a decoded frame. Key frames can be 10 s apart."""
MIN_PROBE_INTERVAL_SECONDS = 60.0
MAX_PROBE_INTERVAL_SECONDS = 900.0
"""Backoff of reconnections to find a missing track. Each interrupts the track that works."""


class DecodeWatchdog:
    """Decides when to reconnect, in case a new connection can decode a track that this cannot.

    An input that follows format changes finds a returning track by itself, so while a medium has no
    packets, the other is not interrupted.
    Tracks are called "picture" and "sound" here, as in the stored gap causes.
    """

    def __init__(self) -> None:
        self._expected_tracks: set[str] = set()
        self._last_decode_times: dict[str, float] = {}
        self._start_time, self._step_time = math.inf, -math.inf
        self._probe_interval_seconds = MIN_PROBE_INTERVAL_SECONDS

    def begin_pipeline(self, has_video: bool) -> None:
        """Reset for a new pipeline. `has_video` is whether its connection declares video."""
        self._expected_tracks |= {*self._last_decode_times, *(["picture"] if has_video else [])}
        self._start_time, self._step_time, self._last_decode_times = math.inf, -math.inf, {}

    def get_reconnect_reason(self, progress: StepResult) -> str | None:
        """Account for one pipeline step, and return why to reconnect now, or None."""
        now, previous_time, self._step_time = progress.time, self._step_time, progress.time
        self._start_time = min(self._start_time, now)
        reception, absent_tracks = progress.reception, set()
        for track, medium, decoded in (
            ("picture", "video", progress.sampled_frames),
            ("sound", "audio", progress.audio_chunks),
        ):
            if decoded:
                self._last_decode_times[track] = now
            elif reception.follows_format_changes and medium not in reception.spans:
                absent_tracks.add(track)
                if track in self._last_decode_times:  # Only time with packets counts.
                    self._last_decode_times[track] += now - max(previous_time, self._start_time)
            elif now > self._last_decode_times.get(track, math.inf) + DECODE_TIMEOUT_SECONDS:
                return f"the {track} stopped"
        missing_tracks = self._expected_tracks - self._last_decode_times.keys() - absent_tracks
        timeout_seconds = (
            self._probe_interval_seconds if self._last_decode_times else DECODE_TIMEOUT_SECONDS
        )
        if not missing_tracks:
            self._probe_interval_seconds = MIN_PROBE_INTERVAL_SECONDS
        elif now > self._start_time + timeout_seconds:
            self._start_time = math.inf
            self._probe_interval_seconds = min(
                2 * self._probe_interval_seconds, MAX_PROBE_INTERVAL_SECONDS
            )
            return f"the {min(missing_tracks)} is missing or cannot be decoded"
        return None
