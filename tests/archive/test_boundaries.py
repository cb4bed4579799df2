from types import SimpleNamespace

import numpy as np
import pytest

from vcdstream.archive.boundaries import BoundaryEvidence, refine_boundaries
from vcdstream.archive.frames import ArchivedFrames
from vcdstream.matching.tracks import TimeAlignment
from vcdstream.model.records import Airing, Span, Transform
from vcdstream.model.references import Reference

ADVERT = Reference("ad", "v", "", "", 30.0, ("video", "audio"), ())


def make_audio_track(start, end):
    """Return the audio track of an airing whose reference starts at 10 s."""
    return SimpleNamespace(
        reference=ADVERT,
        span=Span(start, end),
        reference_span=Span(start - 10, end - 10),
        alignment=TimeAlignment(10, 0),
    )


def refine_airing(source, matched, speed=1.0, audio=None, similarity=lambda _: 0.1, audible_end=30):
    """Refine a partial airing, with an archived frame in the middle of each second."""
    frames = ArchivedFrames()
    jpeg_frames = [(second + 0.5, b"") for second in range(60)]
    frames.add_block(SimpleNamespace(span=Span(0, 60), jpeg_frames=jpeg_frames))
    coverage = (matched[1] - matched[0]) / ADVERT.seconds
    airing = Airing(
        "end", "1", "tv", "ad", *source, *matched, score=1.0, coverage=coverage,
        extent="partial", media=("video",), transform=Transform(speed),
    )  # fmt: skip
    tracks = [make_audio_track(*audio)] if audio else []
    evidence = BoundaryEvidence(frames, tracks, Span(0, audible_end), lambda t, _: similarity(t))
    return refine_boundaries(airing, ADVERT, evidence)


def test_audio_corrects_wrong_video_speed():
    airing = refine_airing((10, 40), (0.6, 29.4), 0.96, (10, 40))
    assert (airing.extent, airing.reference_span) == ("full", pytest.approx((0, 30)))


@pytest.mark.parametrize(
    ("source", "matched", "speed", "extent"),
    [
        ((10, 40), (0.35, 29.65), 0.98, "full"),
        ((10, 40), (0, 27.6), 0.92, "fragment"),
        ((10, 35), (0, 25), 1.0, "partial"),
    ],
)
def test_without_audio_only_short_airing_is_partial(source, matched, speed, extent):
    assert refine_airing(source, matched, speed).extent == extent


@pytest.mark.parametrize(
    ("similarity", "audio", "extent"),
    [
        (0.9, None, "full"),
        (0.4, None, "fragment"),
        (None, None, "fragment"),
        (0.1, (10, 40), "fragment"),
    ],
)
def test_partial_needs_a_frame_of_other_video_and_incomplete_audio(similarity, audio, extent):
    airing = refine_airing((10, 35), (0, 25), audio=audio, similarity=lambda _: similarity)
    assert airing.extent == extent


def test_silent_ending_does_not_shorten_airing():
    airing = refine_airing((10, 39.6), (0, 29.6), audio=(10, 39.3), audible_end=29.3)
    assert (airing.extent, airing.source_span) == ("full", pytest.approx((10, 40)))


@pytest.mark.parametrize("seed", range(30))
def test_whole_airing_is_never_partial_and_cut_airing_is_never_full(seed):
    random = np.random.default_rng(seed)
    start, end, cut = random.uniform(10, 18), random.uniform(22, 34), random.uniform(34, 38.5)
    spans = (start, end), (start - 10, end - 10)
    audio = (random.uniform(10, 12), random.uniform(25, 34)) if seed % 2 else None
    similarities = random.choice([0.3, 0.6, 0.9, None], 60)
    whole = refine_airing(*spans, audio=audio, similarity=lambda t: similarities[int(t)])
    assert whole.extent != "partial"
    short = refine_airing(*spans, audio=audio, similarity=lambda t: 0.9 if t < cut else 0.1)
    assert short.extent == "partial"
    assert short.source_end == pytest.approx(cut, abs=1)
