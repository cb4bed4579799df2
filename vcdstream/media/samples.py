"""Decoded frames and audio, in the form that descriptors and verifiers consume."""

from dataclasses import dataclass

import cv2

from vcdstream.util.arrays import Array

AUDIO_SAMPLE_RATE = 8000
BLANK_LUMA_STD = 3.0
"""The standard deviation, in grey levels, below which a frame is blank."""


@dataclass(frozen=True, slots=True)
class LumaFrame:
    """A frame's luma plane in display orientation, with about 320x180 square pixels."""

    time: float
    luma: Array

    @property
    def is_blank(self) -> bool:
        return bool(cv2.meanStdDev(self.luma)[1].item() < BLANK_LUMA_STD)


@dataclass(frozen=True, slots=True)
class SampledFrame(LumaFrame):
    """A frame that is sampled for search. The interval between two varies from 0.3 to 2 s."""

    rgb: Array
    """The colour image, at the size of `luma`."""
    detail_luma: Array
    """The luma plane at about 480x270."""


@dataclass(frozen=True, slots=True)
class DetailFrame:
    """A frame's luma plane in display orientation, without aliasing, at about 480x270 or less."""

    time: float
    luma: Array


@dataclass(frozen=True, slots=True)
class AudioChunk:
    """Mono float32 samples. Consecutive chunks are contiguous unless audio was lost."""

    time: float
    samples: Array
    """At `AUDIO_SAMPLE_RATE`."""
    first_channel: Array | None = None
    """If `samples` is the sum of two channels, the first of them."""

    @property
    def end(self) -> float:
        return self.time + len(self.samples) / AUDIO_SAMPLE_RATE
