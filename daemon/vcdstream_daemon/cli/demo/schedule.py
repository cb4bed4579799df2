"""The demo's adverts, and the schedule of the channel that airs them."""

import csv
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import cv2

from vcdstream.media.synthetic import SyntheticClip, concatenate_clips, generate_clip, write_clip
from vcdstream.model.records import Span
from vcdstream.util.arrays import Array

FRAME_SIZE = (640, 360)
ADVERT_SECONDS = 7.0
ADVERTISER_BY_ID = {
    "fizz-cola": "Fizz Drinks",
    "nimbus-air": "Nimbus Airways",
    "trail-boots": "Trail & Co",
}


class DemoSlot(NamedTuple):
    caption: str
    clip: SyntheticClip
    reference: str | None = None
    """The id of the reference that the daemon is expected to detect in `clip`."""
    is_altered: bool = False
    """Whether the airing is expected to have a difference in its picture."""


class DemoSchedule:
    def __init__(self) -> None:
        self._adverts = {
            name: _generate_advert(name, seed) for seed, name in enumerate(ADVERTISER_BY_ID, 1)
        }
        fizz, nimbus, trail = self._adverts.values()
        cut_film = generate_clip(10, 60, FRAME_SIZE).map_frames(_convert_to_greyscale).cut_interval
        mirrored = trail.map_frames(lambda frame: cv2.flip(frame, 1)).replace_audio(
            cut_film(40, 47)
        )
        repriced = _generate_advert("fizz-cola", 1, price="$4.59")
        self.slots = [
            DemoSlot("an old film", cut_film(0, 4)),
            DemoSlot("fizz-cola, unchanged", fizz, "fizz-cola"),
            DemoSlot("more of the film", cut_film(4, 8)),
            DemoSlot(
                "nimbus-air, in a corner", cut_film(8, 15).overlay_inset(nimbus), "nimbus-air"
            ),
            DemoSlot(
                "an advert that is not in the library",
                _generate_advert("other-brand", 4).cut_interval(0, 5),
            ),
            DemoSlot(
                "trail-boots, mirrored, cut short", mirrored.cut_interval(0, 5), "trail-boots"
            ),
            DemoSlot("fizz-cola, with another price", repriced, "fizz-cola", is_altered=True),
            DemoSlot("the end of the film", cut_film(15, 22)),
        ]
        self.feed = concatenate_clips(*(slot.clip for slot in self.slots))
        end_times = accumulate(slot.clip.seconds for slot in self.slots)
        self.spans = [
            Span(end - slot.clip.seconds, end)
            for slot, end in zip(self.slots, end_times, strict=True)
        ]

    def get_slot_at(self, time: float) -> DemoSlot:
        return self.slots[sum(span.end <= time % self.feed.seconds for span in self.spans)]

    def write_adverts(self, directory: Path, catalog_path: Path) -> None:
        directory.mkdir()
        for name, advert in self._adverts.items():
            write_clip(advert, directory / f"{name}.mp4")
        with catalog_path.open("w", newline="") as file:
            rows = [
                (f"{name}.mp4", name, advertiser) for name, advertiser in ADVERTISER_BY_ID.items()
            ]
            csv.writer(file).writerows([("file", "id", "advertiser"), *rows])


def _generate_advert(name: str, seed: int, price: str = "$2.99") -> SyntheticClip:
    title = name.replace("-", " ").upper()

    def draw_captions(frame: Array) -> Array:
        for text, x, y in ((title, 30, 325), (price, 380, 200)):
            for origin, colour in (((x + 3, y + 3), (0, 0, 0)), ((x, y), (255, 255, 255))):
                font = cv2.FONT_HERSHEY_DUPLEX
                cv2.putText(frame, text, origin, font, 1.8, colour, 3, cv2.LINE_AA)
        return frame

    return generate_clip(seed, ADVERT_SECONDS, FRAME_SIZE).map_frames(draw_captions)


def _convert_to_greyscale(frame: Array) -> Array:
    return cv2.cvtColor(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
