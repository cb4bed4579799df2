"""The comparison in detail, on drawn frames that need no decoding."""

import cv2
import numpy as np
import pytest

from vcdstream.descriptors.views import MIRROR_HOMOGRAPHY, box_to_homography
from vcdstream.matching.differences.frame_comparison import (
    compare_frame,
    compute_signature,
    has_unseen_graphic,
)
from vcdstream.matching.differences.picture_decision import (
    AdjacentFrames,
    DetailSample,
    find_differences,
    vote_for_version,
)
from vcdstream.model.records import Span

SIZE = 480, 270
IDENTITY = np.eye(3)


def draw_scene(seed):
    rng = np.random.default_rng(seed)
    image = cv2.resize(rng.uniform(40, 170, (9, 16)), SIZE, interpolation=cv2.INTER_CUBIC)
    for x, y, radius, level in rng.uniform(0, 1, (25, 4)):
        cv2.circle(image, (int(x * 480), int(y * 270)), int(5 + radius * 25), 20 + level * 170, -1)
    return cv2.GaussianBlur(image, (0, 0), 0.7).clip(0, 255).astype(np.uint8)


def draw_text(image, text, x=0.3, y=0.7, has_box=False):
    image, origin = image.copy(), (round(x * 480), round(y * 270))
    if has_box:
        image[origin[1] - 18 : origin[1] + 7, origin[0] - 5 : origin[0] + 12 * len(text)] = 0
    for dx, dy in ((-1, -1), (-1, 1), (1, -1), (1, 1), (0, 0)):
        position, level = (origin[0] + dx, origin[1] + dy), 0 if dx else 255
        cv2.putText(image, text, position, cv2.FONT_HERSHEY_DUPLEX, 0.6, level, 1, cv2.LINE_AA)
    return image


def broadcast(image):
    _, jpeg = cv2.imencode(
        ".jpg", cv2.convertScaleAbs(image, alpha=0.8, beta=20), [cv2.IMWRITE_JPEG_QUALITY, 60]
    )
    return cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE)


def draw_advert(price, seed=0, x=0.3, y=0.7):
    """Return two frames of one shot, and two of another that has `price`."""
    return [draw_scene(seed)] * 2 + [draw_text(draw_scene(seed + 1), price, x, y)] * 2


def compare_frames(aired, reference, homography=IDENTITY, before=None):
    samples = [
        DetailSample(index + 0.5, compare_frame(broadcast(frame), homography, [image] * 3))
        for index, (frame, image) in enumerate(zip(aired, reference, strict=True))
    ]
    adjacent = AdjacentFrames(
        None if before is None else compute_signature(before, homography, SIZE[::-1])
    )
    return find_differences(samples, adjacent, Span(0, len(samples)))


@pytest.mark.parametrize("seed", range(6))
def test_changed_digit_is_located_anywhere_in_the_frame(seed):
    rng = np.random.default_rng(seed)
    x, y, (old, new) = rng.uniform(0.03, 0.6), rng.uniform(0.1, 0.95), rng.choice(10, 2, False)
    reference = draw_advert(f"Now only {old}9", seed, x, y)
    [difference] = compare_frames(draw_advert(f"Now only {new}9", seed, x, y), reference)
    assert (difference.kind, difference.reference_span) == ("changed", (2, 4))
    (left, top), _, (right, bottom), _ = difference.region
    assert x < left < right < x + 0.3 and top < y - 0.02 < bottom < top + 0.15
    assert compare_frames(reference, reference) == ()


def test_removed_price_is_a_change():
    [difference] = compare_frames(draw_advert(""), draw_advert("Now only 49"))
    assert difference.reference_span == (2, 4)


def add_ticker(image, index):
    image = image.copy()
    image[238:] = 60
    return draw_text(image, "markets weather sport and travel news " * 3, -0.15 * index, 0.96)


CHANNEL_ADDITIONS = {
    "logo": lambda image, _: draw_text(image, "FIVE", 0.85, 0.12),
    "opaque logo": lambda image, _: draw_text(image, "FIVE", 0.85, 0.12, has_box=True),
    "ticker": add_ticker,
    "subtitles": lambda image, index: draw_text(
        image, ["Well, hello there", "Buy it today"][index // 3], 0.25, 0.88
    ),
    "boxed subtitles": lambda image, _: draw_text(image, "Well, hello there", 0.25, 0.88, True),
}


@pytest.mark.parametrize("addition", CHANNEL_ADDITIONS)
def test_channel_addition_is_no_difference_and_hides_none(addition):
    """The reference has its own logo and small print under the additions."""

    def draw_version(price, seed):
        frames = draw_advert(price, seed)
        return frames[:2] + [
            draw_text(draw_text(frame, "ACME", 0.84, 0.12), "Terms apply", 0.3, 0.89)
            for frame in frames[2:]
        ]

    for seed in range(2):
        reference = draw_version("Now only 49", seed)
        for price, count in (("Now only 49", 0), ("Now only 79", 1)):
            aired = [
                CHANNEL_ADDITIONS[addition](frame, index)
                for index, frame in enumerate(draw_version(price, seed))
            ]
            assert len(compare_frames(aired, reference)) == count


def test_logo_from_before_the_airing_may_cover_the_references_own():
    reference = [draw_text(draw_scene(0), "ACME", 0.85, 0.12, has_box=True)] * 3
    *aired, before = (
        draw_text(image, "FIVE", 0.85, 0.12, has_box=True) for image in [*reference, draw_scene(9)]
    )
    assert compare_frames(aired, reference, before=before) == ()
    assert compare_frames(aired, reference, before=draw_scene(9))


def test_graphic_that_is_covered_for_a_while_is_no_difference():
    reference = [draw_text(draw_scene(0), "Now only 49")] * 4
    aired = reference[:2] + [draw_text(reference[0], "Next: news", has_box=True)] * 2
    assert compare_frames(aired, reference) == ()


@pytest.mark.parametrize("homography", [box_to_homography(0.2, 0, 1, 0.8), IDENTITY])
def test_squeeze_back_is_no_difference_even_if_tracking_lags(homography):
    def squeeze(image):
        screen = np.full_like(image, 90)
        screen[:216, 96:] = cv2.resize(image, (384, 216), interpolation=cv2.INTER_AREA)
        return screen

    reference = draw_advert("Now only 49")
    assert compare_frames(map(squeeze, reference), reference, homography) == ()
    assert compare_frames(map(squeeze, draw_advert("Now only 79")), reference, homography)


def test_mirrored_copy_has_no_difference():
    reference = draw_advert("Now only 49")
    assert (
        compare_frames([frame[:, ::-1] for frame in reference], reference, MIRROR_HOMOGRAPHY) == ()
    )


@pytest.mark.parametrize("price", ["Now only 49", "Now only 79"])
def test_small_copy_cannot_tell(price):
    aired = [
        cv2.resize(frame, (128, 72), interpolation=cv2.INTER_AREA) for frame in draw_advert(price)
    ]
    assert compare_frames(aired, draw_advert("Now only 49")) is None


@pytest.mark.parametrize(
    ("image", "kind"), [(draw_scene(7), "changed"), (np.zeros(SIZE[::-1], np.uint8), "missing")]
)
def test_replaced_shot_is_a_difference_but_one_damaged_frame_is_not(image, kind):
    reference = draw_advert("Now only 49")
    [difference] = compare_frames([*reference[:2], image, image], reference)
    assert (difference.kind, difference.reference_span) == (kind, (2, 4))
    assert compare_frames([*reference[:3], image], reference) == ()


@pytest.mark.parametrize("other_price", ["Now only 79", "Now only"])
def test_frame_votes_for_the_version_that_it_shows(other_price):
    versions = [draw_advert(price)[-1] for price in ("Now only 49", other_price)]
    for shown, expected in ((versions[0], 1), (versions[1], -1)):
        frame = broadcast(CHANNEL_ADDITIONS["logo"](shown, 0))
        a, b = (compare_frame(frame, IDENTITY, [version] * 3) for version in versions)
        assert (vote_for_version([a], [b]), vote_for_version([b], [a])) == (expected, -expected)


def test_graphic_between_two_samples_is_unseen():
    plain, priced = draw_scene(0), draw_text(draw_scene(0), "Now only 49")
    signature = compute_signature(plain, IDENTITY, plain.shape)
    assert has_unseen_graphic(priced, priced, [signature])
    assert not has_unseen_graphic(plain, plain, [signature])


@pytest.mark.parametrize("text", ["Ring 0117 825 3641 now", ""])
def test_end_card_with_wholly_other_text_is_a_difference(text):
    background, shots = np.full(SIZE[::-1], 70, np.uint8), [draw_scene(0)] * 2
    reference = shots + [draw_text(background, "Call 0800 496 0999 today", y=0.5)] * 2
    [difference] = compare_frames(shots + [draw_text(background, text, y=0.5)] * 2, reference)
    assert difference.reference_span == (2, 4)


def test_caption_over_a_shaking_camera_is_no_difference():
    reference = [draw_text(draw_scene(0), "Now only 49")] * 3
    aired = [draw_text(np.roll(draw_scene(0), 9, axis=0), "Now only 49")] * 3
    assert compare_frames(aired, reference) == ()
