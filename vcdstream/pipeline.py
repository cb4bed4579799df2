"""The pipeline: it takes packets, builds search requests, applies responses and emits events."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from vcdstream.matching.audio.dual_mono_verifier import DualMonoVerifier
from vcdstream.matching.baseline_matcher import BaselineMatcher
from vcdstream.matching.matcher import Matcher
from vcdstream.matching.tracks import Verifier
from vcdstream.matching.version_resolver import VersionResolver
from vcdstream.matching.video.verifier import VideoVerifier
from vcdstream.media.audio_decoder import AudioDecoder
from vcdstream.media.frame_cache import DecodedFrameCache
from vcdstream.media.loudness import LoudnessMeter
from vcdstream.media.packets import MediaPacket
from vcdstream.media.ring_buffer import PacketRingBuffer
from vcdstream.media.samples import AudioChunk, SampledFrame
from vcdstream.media.searched_time import Reception, SearchedTimeTracker, SpansByMedium
from vcdstream.methods import messages
from vcdstream.methods.profiles import DEFAULT_PROFILE, Profile
from vcdstream.model.records import Airing, Medium, Span
from vcdstream.model.references import ReferenceStore
from vcdstream.util.arrays import Rows
from vcdstream.util.errors import MediaError

_SEARCH_INTERVAL_SECONDS = 0.9
"""Descriptors are batched for this long, because each search costs a job."""
_LAGGING_STEP_SECONDS = 2.0


@dataclass
class StepResult:
    """The result of one pipeline step. Times are seconds of the source."""

    time: float
    events: list[Airing]
    searched_spans: list[Span]
    """The intervals in which any medium was searched, since the previous step."""
    sampled_frames: list[SampledFrame]
    audio_chunks: list[AudioChunk]
    decode_error_count: int
    """The packets of this step that could not be decoded."""
    earliest_pending_time: float
    """The start of the earliest copy that is open or undecided, or else `time`."""
    searched_by_medium: SpansByMedium = field(default_factory=dict)
    """The intervals in which each medium was searched, since the previous step."""
    reception: Reception = field(default_factory=Reception)


class Pipeline:
    """Monitors one source.

    Call `add_packet` for each packet. For each step, call `build_search_request` and then
    `apply_search_response`. The caller runs the search. Verification reads `reference_store`.
    """

    def __init__(
        self, source: str, reference_store: ReferenceStore, profile: Profile = DEFAULT_PROFILE
    ) -> None:
        self.time = -math.inf
        self.ring = PacketRingBuffer()
        self.frame_cache = DecodedFrameCache(self.ring)
        self._loudness_meter = LoudnessMeter()
        self._audio_decoder = AudioDecoder(self._loudness_meter)
        self._audio_verifier = DualMonoVerifier(reference_store)
        verifiers: dict[Medium, Verifier] = {
            "video": VideoVerifier(
                reference_store, self.frame_cache, is_wide_range=profile.is_wide_range
            ),
            "audio": self._audio_verifier,
        }
        self._matcher = (
            Matcher(
                source,
                reference_store,
                verifiers,
                VersionResolver(
                    reference_store, self.frame_cache, self._audio_verifier.mix_verifier.history
                ),
            )
            if profile.verified
            else BaselineMatcher(source, reference_store)
        )
        self._extractors = [
            (
                method,
                channel,
                method.create_wide_query_extractor()
                if profile.is_wide_range
                else method.create_query_extractor(),
            )
            for method in profile.methods
            if profile.is_wide_range or not method.is_wide_only
            for channel in ((None, 0, 1) if method.medium == "audio" else (None,))
        ]
        """An audio method describes the mix, and each channel of dual mono."""
        self._media = {method.medium for method in profile.methods}
        self._query_rows: dict[str, list[Rows]] = defaultdict(list)
        self._last_search_time = -math.inf
        self._sampled_frames: list[SampledFrame] = []
        self._audio_chunks: list[AudioChunk] = []
        self._reported_error_count = 0
        self._searched_time = SearchedTimeTracker(self._media)

    def add_packet(self, packet: MediaPacket) -> None:
        self.time = max(self.time, packet.progress_time)
        self._searched_time.add_packet(packet)
        self.ring.add_packet(packet)
        if packet.medium == "video":
            self.frame_cache.add_packet(packet)
        elif "audio" in self._media:
            self._audio_chunks += self._audio_decoder.decode_packet(packet)

    def build_search_request(self, final: bool = False) -> bytes | None:
        """Begin a step, and return its search request if one is due."""
        self._sampled_frames = self.frame_cache.sample_frames(final)
        if final:
            self._audio_chunks += self._audio_decoder.flush()
        channel_pairs = [self._audio_verifier.add_chunk(chunk) for chunk in self._audio_chunks]
        self._matcher.advance_tracks(self.time, final)
        is_search_due = final or self.time >= self._last_search_time + _SEARCH_INTERVAL_SECONDS
        for method, channel, extractor in self._extractors:
            samples = self._sampled_frames if method.medium == "video" else self._audio_chunks
            if channel is not None:
                samples = [pair[channel] for pair in channel_pairs if pair]
            is_skipped = method.is_expensive and self._matcher.is_frame_filled
            batches = [] if is_skipped else [extractor.add_sample(sample) for sample in samples]
            for rows in [*batches, *([extractor.flush()] if final else [])]:
                if len(rows):
                    self._query_rows[method.name].append(rows)
                    is_search_due |= method.is_expensive
        if not is_search_due or not self._query_rows:
            return None
        queries = {name: np.concatenate(rows) for name, rows in self._query_rows.items()}
        self._query_rows.clear()
        self._last_search_time = self.time
        return messages.encode_search_request(queries)

    def apply_search_response(self, response: bytes | None, final: bool = False) -> StepResult:
        """Finish the step, with the response to its request if it had one."""
        if response:
            self._matcher.add_neighbours(*messages.decode_search_response(response))
        self._matcher.lifecycle.source_has_video |= bool(self._sampled_frames)
        events = self._loudness_meter.annotate_events(
            self._matcher.collect_events(self.time, final)
        )
        error_count = self.frame_cache.error_count + self._audio_decoder.error_count
        described_frames = self._sampled_frames if "video" in self._media else []
        self._searched_time.add_samples(described_frames, self._audio_chunks, final)
        searched_spans, searched_by_medium = (
            ([], {}) if self._query_rows else self._searched_time.pop_searched_spans(final)
        )
        result = StepResult(
            time=self.time,
            events=events,
            searched_spans=searched_spans,
            sampled_frames=self._sampled_frames,
            audio_chunks=self._audio_chunks,
            decode_error_count=error_count - self._reported_error_count,
            earliest_pending_time=self._matcher.get_earliest_pending_time(self.time),
            searched_by_medium=searched_by_medium,
            reception=self._searched_time.pop_reception(),
        )
        self._audio_chunks, self._reported_error_count = [], error_count
        return result


def run_pipeline(
    packets: Iterable[MediaPacket],
    pipeline: Pipeline,
    search: Callable[[bytes], bytes],
    step_seconds: float = 0.5,
    is_lagging: Callable[[], bool] = lambda: False,
) -> Iterator[StepResult]:
    """Run `pipeline` over `packets`. Open airings end with the packets, even if reading fails.

    While `is_lagging()`, steps are longer, which costs less CPU time but delays events.
    """

    def run_step(final: bool) -> StepResult:
        request = pipeline.build_search_request(final)
        return pipeline.apply_search_response(search(request) if request else None, final)

    next_step_time, failure = None, None
    try:
        for packet in packets:
            pipeline.add_packet(packet)
            time = packet.progress_time
            if next_step_time is None:
                next_step_time = time + step_seconds
            elif time >= next_step_time:
                interval = _LAGGING_STEP_SECONDS if is_lagging() else step_seconds
                next_step_time = max(next_step_time + interval, time + interval / 2)
                yield run_step(final=False)
    except MediaError as error:
        failure = error
    if next_step_time is not None:
        yield run_step(final=True)
    if failure:
        raise failure
