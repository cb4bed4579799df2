import random
from dataclasses import replace

import cv2
import numpy as np
import pytest

import vcdstream
from tests.footage import encode_cached, make_feed_file
from vcdstream.descriptors.masters import MasterAnalyser
from vcdstream.media.samples import AUDIO_SAMPLE_RATE, AudioChunk, SampledFrame
from vcdstream.media.synthetic import (
    SyntheticClip,
    concatenate_clips,
    generate_black_clip,
    generate_clip,
)

SIZE = WIDTH, HEIGHT = 160, 90
FRAME_RATE = 10


def render_tone(times):
    return 0.1 * np.sin(2 * np.pi * 1000 * times)


def render_pips(times):
    return render_tone(times) * (times % 1 < 0.08)


def make_black(seconds):
    return generate_black_clip(seconds, SIZE)


def make_footage(seconds, seed=1):
    return generate_clip(seed, seconds, SIZE)


def make_bars(seconds, render_audio=render_tone):
    colours = [[(bits >> shift & 1) * 191 for shift in (2, 1, 0)] for bits in (7, 6, 3, 2, 5, 4, 1)]
    image = cv2.resize(np.uint8([colours]), SIZE, interpolation=cv2.INTER_NEAREST)
    return SyntheticClip(seconds, lambda _: image, render_audio)


def make_card(seconds, text="ACME030", colour=(30, 30, 90), render_audio=np.zeros_like):
    """Return a graphic with `text`, which is a string or a function of the time."""

    def render_frame(time):
        image = np.full((HEIGHT, WIDTH, 3), colour, np.uint8)
        line = text if isinstance(text, str) else text(time)
        return cv2.putText(image, line, (15, 55), cv2.FONT_HERSHEY_DUPLEX, 0.7, (255,) * 3)

    return SyntheticClip(seconds, render_frame, render_audio)


def make_countdown(seconds, render_audio=np.zeros_like):
    return make_card(seconds, lambda time: str(9 - int(time + 0.01)), (90, 90, 90), render_audio)


def render_film_leader(time):
    image = np.full((HEIGHT, WIDTH, 3), 170, np.uint8)
    centre, angle = (WIDTH // 2, HEIGHT // 2), 360 * ((time + 0.01) % 1)
    cv2.ellipse(image, centre, (WIDTH, WIDTH), 0, 0, angle, (90,) * 3, -1)
    return cv2.putText(
        image, str(8 - int(time + 0.01)), centre, cv2.FONT_HERSHEY_DUPLEX, 1, (0,) * 3
    )


def make_title(seconds, has_music=False):
    render_audio = make_footage(seconds, 5).render_audio if has_music else np.zeros_like
    return make_card(seconds, "Sale now", (220, 160, 40), render_audio)


def make_hold(advert, seconds):
    return replace(
        advert.freeze_frame(advert.seconds - 1 / FRAME_RATE).mute_audio(), seconds=seconds
    )


def find_ends(*parts, has_video=True):
    clip, analyser = concatenate_clips(*parts), MasterAnalyser()
    for index in range(round(clip.seconds * FRAME_RATE) * has_video):
        rgb = clip.render_frame(index / FRAME_RATE)
        luma = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        analyser.add_sample(SampledFrame(index / FRAME_RATE, luma, rgb, luma))
    times = np.arange(round(clip.seconds * AUDIO_SAMPLE_RATE)) / AUDIO_SAMPLE_RATE
    analyser.add_sample(AudioChunk(0.0, clip.render_audio(times).astype(np.float32)))
    leader, trailer = analyser.find_trim(clip.seconds, trim_start=True, trim_end=True)
    return leader[-1].end if leader else 0, trailer[0].start if trailer else clip.seconds


SPOKEN_SLATE = make_card(3, render_audio=make_footage(3, 6).render_audio)
LEADERS = {
    "none": [],
    "black": [make_black(2)],
    "bars": [make_bars(3)],
    "bars, black": [make_bars(3), make_black(1)],
    "bars, slate": [make_bars(3), make_card(3)],
    "slate, black": [make_card(4), make_black(2)],
    "bars, black, slate, black": [make_bars(2), make_black(1), make_card(2), make_black(2)],
    "spoken slate": [make_bars(2), SPOKEN_SLATE, make_black(2)],
    "countdown": [make_countdown(4)],
    "slate, countdown with pips": [make_card(2), make_countdown(3, render_pips), make_black(2)],
    "film leader": [SyntheticClip(4, render_film_leader, np.zeros_like), make_black(2)],
    "flashing digits": [*[make_card(0.3, "5", (0, 0, 0)), make_black(0.7)] * 4, make_black(1)],
    "sync pop": [make_card(3), make_black(1), make_countdown(0.1, render_tone), make_black(1.9)],
}
ADVERTS = {
    "footage": [make_footage(4)],
    "silent opening": [make_title(2), make_footage(4)],
    "silent opening, dip to black": [make_title(3), make_black(0.4), make_footage(4)],
    "opening with music, black": [make_title(3, True), make_black(1), make_footage(4)],
    "end card": [make_footage(4), make_title(3, True)],
    "silent end card": [make_footage(4), make_title(4)],
    "music ends during the end card": [make_footage(4), make_title(3, True), make_title(1)],
    "slides": [make_footage(3, seed).freeze_frame() for seed in (1, 2, 3)],
    "sound over black": [make_black(2).replace_audio(make_footage(2, 5)), make_footage(4)],
}


@pytest.mark.parametrize("leader_name", LEADERS)
def test_leader_and_trailer_are_trimmed_and_the_advert_is_not(leader_name):
    leader, rng = LEADERS[leader_name], random.Random(leader_name)
    start = sum(part.seconds for part in leader)
    # Without black in between, a silent opening cannot be told from a slate.
    is_separated = not leader or leader[-1].render_frame(0).max() == 0
    names = [name for name in ADVERTS if is_separated or not name.startswith(("silent op", "open"))]
    for name in rng.sample(names, 3) if leader else names:
        advert = concatenate_clips(*ADVERTS[name])
        trailer = rng.choice([[], [make_black(2)], [make_black(1), make_bars(2)]])
        ends = find_ends(*leader, advert, *trailer)
        assert ends == pytest.approx((start, start + advert.seconds), abs=0.11), name


@pytest.mark.parametrize("name", ["footage", "end card", "slides"])
@pytest.mark.parametrize(("hold_seconds", "black_seconds"), [(4, 2), (10, 0)])
def test_held_silent_frame_is_trimmed(name, hold_seconds, black_seconds):
    advert = concatenate_clips(*ADVERTS[name])
    trailer = [make_hold(advert, hold_seconds), *[make_black(black_seconds)] * bool(black_seconds)]
    ends = find_ends(make_card(4), make_black(2), advert, *trailer)
    assert ends == pytest.approx((6, 6 + advert.seconds), abs=0.15)


def test_advert_whose_audio_ends_early_keeps_its_standard_length():
    parts = make_footage(2), make_title(2.5, True), make_title(10.5)
    assert find_ends(*parts) == pytest.approx((0, 5))


@pytest.mark.parametrize(
    "parts",
    [
        [make_title(3), make_black(1), make_card(3), make_black(1), make_title(4)],
        [make_footage(3).mute_audio(), make_hold(make_footage(3), 3)],
        [make_bars(6)],
        [make_bars(0.5), make_footage(4)],
    ],
    ids=["silent slides", "silent clip that stops", "only bars", "flash of bars"],
)
def test_clip_that_is_no_master_is_not_trimmed(parts):
    assert find_ends(*parts) == (0, sum(part.seconds for part in parts))


def test_audio_master_is_trimmed_only_after_a_line_up_tone():
    parts = make_black(2), make_footage(4), make_black(2)
    assert find_ends(make_bars(3), *parts, has_video=False) == pytest.approx((5, 9), abs=0.05)
    assert find_ends(make_bars(0.5), *parts, has_video=False) == (0, 8.5)


def test_master_airs_in_full_and_a_cut_overrides_the_trim():
    advert = make_footage(4)
    parts = make_bars(2), make_countdown(3), make_black(1), advert, make_hold(advert, 3)
    library, path = vcdstream.Library(), encode_cached(concatenate_clips(*parts))
    reference = library.add(path, "ad").reference
    reasons = [section.reason for section in reference.trimmed]
    assert reasons == ["bars", "countdown", "black", "held frame"]
    assert reference.cut == pytest.approx((6, 10), abs=0.1)
    [airing] = vcdstream.scan(
        make_feed_file(make_footage(2, 2), advert, make_footage(2, 3)), library
    )
    assert (airing.extent, *airing.source_span) == pytest.approx(("full", 2, 6), abs=0.15)
    assert library.add(path, "ad").outcome == "unchanged"

    library.set_excluded_spans("ad", [(1, 2)])
    reference = library.add(path, "ad", cut=(5, None), replace=True).reference
    assert reference.cut == pytest.approx((5, 10), abs=0.1)
    assert reference.excluded == ((2, 3),)
