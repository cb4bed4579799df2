"""Verifies audio hypotheses in a source's mix and, where it is dual mono, in each channel."""

from collections import deque

from vcdstream.matching.audio.verifier import AudioVerifier
from vcdstream.matching.tracks import Hypothesis, Track
from vcdstream.media.dual_mono import DualMonoDetector, split_channels
from vcdstream.media.samples import AudioChunk
from vcdstream.model.references import ReferenceStore

_BACKLOG_SECONDS = 30.0
"""How much earlier audio the channels' verifiers get when dual mono is detected."""
_MIN_SCORE_GAIN = 0.1
"""A channel's track must score this much more than the mix's. In wide stereo, it does not."""


class DualMonoVerifier:
    def __init__(self, reference_store: ReferenceStore) -> None:
        self.mix_verifier = AudioVerifier(reference_store)
        self._channel_verifiers = [AudioVerifier(reference_store) for _ in range(2)]
        self.mix_verifier.history.channels = [v.history for v in self._channel_verifiers]
        self._detector = DualMonoDetector()
        self._backlog: deque[AudioChunk] = deque()
        self._channel_tracks: list[Track] = []

    def add_chunk(self, chunk: AudioChunk) -> tuple[AudioChunk, ...]:
        """Buffer `chunk`, and return its channels if they must also be searched separately."""
        self.mix_verifier.add_chunk(chunk)
        self._detector.add_chunk(chunk)
        self._backlog.append(chunk)
        while self._backlog[0].end < chunk.time - _BACKLOG_SECONDS:
            self._backlog.popleft()
        self._channel_tracks = [
            track
            for track in self._channel_tracks
            if track.is_active and track.span.end > chunk.time - _BACKLOG_SECONDS
        ]
        is_dual_mono = chunk.time < self._detector.active_until
        while self._backlog and (is_dual_mono or self._channel_tracks):
            channels = split_channels(self._backlog.popleft())
            for verifier, channel in zip(self._channel_verifiers, channels, strict=True):
                verifier.add_chunk(channel)
        return split_channels(chunk) if is_dual_mono else ()

    def verify_hypothesis(self, hypothesis: Hypothesis, now: float) -> Track | None:
        """Return the best track. A copy that is already tracked stays with its verifier."""
        verifiers = [self.mix_verifier, *self._channel_verifiers]
        for verifier in verifiers:
            if any(_is_tracking(track, hypothesis) for track in verifier.confirmed_tracks):
                return self._accept_track(verifier, verifier.verify_hypothesis(hypothesis, now))
        if self._backlog:  # The channels' verifiers do not have the latest audio.
            return self.mix_verifier.verify_hypothesis(hypothesis, now)
        candidates = [
            (track.score - _MIN_SCORE_GAIN * (verifier is not self.mix_verifier), verifier, track)
            for verifier in verifiers
            if (track := verifier.verify_hypothesis(hypothesis, now))
        ]
        candidates.sort(key=lambda candidate: (candidate[2].is_active, candidate[0]), reverse=True)
        for _, verifier, track in candidates[1:]:
            if track in verifier.confirmed_tracks:
                verifier.confirmed_tracks.remove(track)
        return self._accept_track(*candidates[0][1:]) if candidates else None

    def _accept_track(self, verifier: AudioVerifier, track: Track | None) -> Track | None:
        if track and verifier is not self.mix_verifier:
            self._channel_tracks.append(track)
        return track


def _is_tracking(track: Track, hypothesis: Hypothesis) -> bool:
    is_same_reference = track.reference.version == hypothesis.reference.version
    return is_same_reference and (track.is_active or track.span.end > hypothesis.span.start)
