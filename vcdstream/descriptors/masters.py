"""Finds the advert in an agency's master, between its leader and its trailer.

A leader is bars and tone, a slate, a countdown and black. A trailer is a held silent frame, black,
and sometimes the slate again. An advert can itself open or end on a silent still, so a still is
only trimmed on further evidence.
"""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from vcdstream.descriptors.master_timelines import (
    BLOCK_SECONDS,
    MAX_CARD_CHANGED_FRACTION,
    SYNC_TOLERANCE_SECONDS,
    TIME_TOLERANCE_SECONDS,
    AudioTimeline,
    Shot,
    VideoTimeline,
    create_thumbnail,
    is_black,
    measure_change,
    shows_bars,
    shrink_span,
)
from vcdstream.media.samples import AudioChunk, LumaFrame, SampledFrame
from vcdstream.model.records import Span
from vcdstream.model.references import TrimmedSection, TrimReason
from vcdstream.util.arrays import Array

MAX_MASTER_SECONDS = 600.0
"""Longer media is not trimmed."""
_MIN_ADVERT_SECONDS = 1.6
_STANDARD_ADVERT_SECONDS = np.array([5, 6, 10, 15, 20, 25, 30, 40, 45, 50, 60, 90, 120, 180])
_MIN_BARS_SECONDS = 1.5
_MIN_BLACK_SECONDS = 0.9
"""Shorter black is part of an advert, unless a leader precedes it."""
_MIN_SLATE_SECONDS = 2.5
_TRANSITION_SECONDS = 1.0
"""The longest fade or dissolve."""
_MAX_FINAL_SILENCE_SECONDS = 0.6
"""An advert's audio may end this long before its picture does."""
_MIN_HOLD_SECONDS = 1.5
_MIN_END_CARD_HOLD_SECONDS = 2.8
"""The silence on an end card that counts as a hold, in media without a leader."""
_MAX_SILENT_END_CARD_SECONDS, _TYPICAL_END_CARD_SECONDS = 7.0, 3.0
_MIN_LINE_UP_SECONDS = 1.8
_MAX_LINE_UP_DEVIATION_DB = 0.5


class MasterTrim(NamedTuple):
    leader: tuple[TrimmedSection, ...] = ()
    trailer: tuple[TrimmedSection, ...] = ()


class MasterAnalyser:
    """Collects the samples of one file, in time order for each medium."""

    def __init__(self) -> None:
        self._frame_times: list[float] = []
        self._thumbnails: list[Array] = []
        self._bars_flags: dict[float, bool] = {}
        self._chunks: list[AudioChunk] = []

    def add_sample(self, sample: LumaFrame | AudioChunk) -> None:
        if sample.time > MAX_MASTER_SECONDS:
            return
        if isinstance(sample, AudioChunk):
            self._chunks.append(sample)
            return
        self._frame_times.append(sample.time)
        self._thumbnails.append(create_thumbnail(sample.luma))
        if isinstance(sample, SampledFrame):
            self._bars_flags[sample.time] = shows_bars(sample.rgb)

    def find_trim(self, seconds: float, trim_start: bool, trim_end: bool) -> MasterTrim:
        """Return the sections before and after the advert, in media that lasts `seconds`."""
        if seconds > MAX_MASTER_SECONDS:
            return MasterTrim()
        audio = AudioTimeline(self._chunks, seconds)
        if all(map(is_black, self._thumbnails)):
            leader = _find_audio_leader(audio) if trim_start else []
            trailer = _find_audio_trailer(audio, seconds) if leader and trim_end else []
        else:
            video = VideoTimeline(self._frame_times, self._thumbnails, self._bars_flags, seconds)
            leader = _find_leader(video, audio) if trim_start else []
            trailer = _find_trailer(video, audio, leader) if trim_end else []
        return MasterTrim(_merge_sections(leader), _merge_sections(trailer))


def _is_standard_length(seconds: float) -> bool:
    return bool(abs(_STANDARD_ADVERT_SECONDS - seconds).min() <= TIME_TOLERANCE_SECONDS)


def _find_standard_end(start: float, bounds: Span) -> float | None:
    """Return the first time in `bounds` at which an advert from `start` has a standard length."""
    ends = (start + _STANDARD_ADVERT_SECONDS).tolist()
    return next((end for end in ends if bounds.start <= end <= bounds.end), None)


def _find_leader(video: VideoTimeline, audio: AudioTimeline) -> list[TrimmedSection]:
    """Return the longest leader that leaves an advert after it."""
    picture_end = max(
        (shot.span.end for shot in video.shots if shot.kind in ("card", "footage")), default=0.0
    )
    leader = list(_iter_leader_sections(video, audio, picture_end))
    while leader and picture_end - leader[-1].end < _MIN_ADVERT_SECONDS:
        leader.pop()
    is_only_black = all(section.reason == "black" for section in leader)
    return [] if leader and is_only_black and leader[-1].end < _MIN_BLACK_SECONDS else leader


def _iter_leader_sections(
    video: VideoTimeline, audio: AudioTimeline, picture_end: float
) -> Iterator[TrimmedSection]:
    runs = [list(shots) for _, shots in groupby(video.shots, lambda shot: shot.kind)]
    reasons: list[TrimReason] = []
    for shots, next_shots in pairwise([*runs, []]):
        kind, span = shots[0].kind, Span(shots[0].span.start, shots[-1].span.end)
        next_shot = next_shots[0] if next_shots else None
        section = None
        if kind == "black":
            section = TrimmedSection("black", span.start, _find_silence_end(audio, span))
        elif kind == "bars" and span.seconds >= _MIN_BARS_SECONDS and next_shot:
            if not audio.has_programme_within(span) or next_shot.kind != "footage":
                section = TrimmedSection("bars", *span)
        elif kind == "card":
            black_seconds = 0.0
            if next_shot and next_shot.kind == "black" and next_shot.span.end < picture_end:
                black_seconds = _find_silence_end(audio, next_shot.span) - span.end
            section = _find_slate(video, audio, shots, black_seconds, reasons, picture_end)
        if section is None or section.end <= section.start:
            return
        yield section
        if section.end < span.end:
            return
        reasons.append(section.reason)


def _find_silence_end(audio: AudioTimeline, black: Span) -> float:
    """Return where programme audio starts over `black`, or else the end of `black`."""
    programme = audio.find_programme(*shrink_span(black))
    if programme is None:
        return black.end
    is_from_start = programme.start < black.start + SYNC_TOLERANCE_SECONDS + TIME_TOLERANCE_SECONDS
    return black.start if is_from_start else programme.start


def _find_slate(
    video: VideoTimeline,
    audio: AudioTimeline,
    cards: list[Shot],
    black_seconds: float,
    earlier_reasons: list[TrimReason],
    picture_end: float,
) -> TrimmedSection | None:
    """Return the slate or countdown that consecutive `cards` begin with, if there is one.

    `black_seconds` of silent black follow the cards.
    """
    span = Span(cards[0].span.start, cards[-1].span.end)
    follows_bars, has_bars = earlier_reasons[-1:] == ["bars"], "bars" in earlier_reasons
    if (
        follows_bars
        and len(cards) == 1
        and black_seconds >= _MIN_BLACK_SECONDS
        and audio.has_programme_within(span)
        and audio.find_programme(span.end + black_seconds)
    ):
        return TrimmedSection("slate", *span)  # It is read aloud.

    programme = audio.find_programme(span.start + SYNC_TOLERANCE_SECONDS)
    silence_end = programme.start + SYNC_TOLERANCE_SECONDS if programme else picture_end
    cards = [card for card in cards if card.span.end <= silence_end]
    has_footage = any(shot.kind == "footage" for shot in video.shots)
    if not cards or not (programme or has_bars or has_footage):  # The latter may be silent slides.
        return None
    if cards[-1].span.end < span.end:
        span, black_seconds = Span(span.start, cards[-1].span.end), 0.0
    is_separated = black_seconds >= _MIN_BLACK_SECONDS
    is_graphic = video.is_graphic((span.start + span.end) / 2)
    countdown_end = video.find_countdown_end(span) if is_graphic or has_bars else None
    if countdown_end is not None:
        return TrimmedSection("countdown", span.start, span.end if is_separated else countdown_end)
    if is_separated and programme and audio.has_line_up_within(span):
        return TrimmedSection("slate", *span)
    if "slate" in earlier_reasons or "countdown" in earlier_reasons:
        return None
    if (has_bars and is_separated) or (follows_bars and black_seconds):
        return TrimmedSection("slate", *span)
    if not is_graphic or span.seconds < _MIN_SLATE_SECONDS:
        return None
    if is_separated:
        return TrimmedSection("slate", *span)
    # Without black after it, only its position or the advert's length shows that it is a slate.
    first_card = cards[0].span
    leaves_standard_length = (
        programme is not None
        and _is_standard_length(picture_end - first_card.end - black_seconds)
        and not _is_standard_length(picture_end - span.start)
        and first_card.seconds > _TYPICAL_END_CARD_SECONDS + _TRANSITION_SECONDS
    )
    is_slate = (follows_bars and first_card.seconds >= _MIN_SLATE_SECONDS) or leaves_standard_length
    return TrimmedSection("slate", *first_card) if is_slate else None


def _find_trailer(
    video: VideoTimeline, audio: AudioTimeline, leader: list[TrimmedSection]
) -> list[TrimmedSection]:
    start = leader[-1].end if leader else 0.0
    has_leader = any(section.reason != "black" for section in leader)
    shots = [shot for shot in video.shots if shot.span.end > start]
    trailer: list[TrimmedSection] = []
    while len(shots) > 1 and shots[-1].span.start >= start + _MIN_ADVERT_SECONDS:
        shot, previous = shots[-1], shots[-2]
        has_programme = audio.has_programme_within(shot.span)
        if shot.kind == "black":
            # In a master, a tone over black is a sync pop.
            sound = audio.find_audible(*shrink_span(shot.span))
            if sound and (has_programme or not has_leader):
                if shot.span.end - sound.end >= _MIN_BLACK_SECONDS:
                    trailer.insert(0, TrimmedSection("black", sound.end, shot.span.end))
                return trailer
            trailer.insert(0, TrimmedSection("black", *shot.span))
        elif shot.kind == "bars" and shot.span.seconds >= _MIN_BARS_SECONDS and not has_programme:
            trailer.insert(0, TrimmedSection("bars", *shot.span))
        elif not has_programme and _repeats_slate(video, shot, previous, leader):
            trailer.insert(0, TrimmedSection("slate", *shot.span))
        else:
            break
        shots.pop()
    picture = Span(start, shots[-1].span.end)
    hold_start = _find_hold_start(video, audio, picture, has_leader, is_before_black=bool(trailer))
    if hold_start is not None and hold_start - start >= _MIN_ADVERT_SECONDS:
        return [TrimmedSection("held frame", hold_start, picture.end), *trailer]
    return trailer if has_leader or video.seconds - picture.end >= _MIN_BLACK_SECONDS else []


def _repeats_slate(
    video: VideoTimeline, shot: Shot, previous: Shot, leader: list[TrimmedSection]
) -> bool:
    """Whether `shot` is the leader's slate again, after black."""
    thumbnail = video.get_thumbnail((shot.span.start + shot.span.end) / 2)
    return (
        shot.kind == "card"
        and previous.kind == "black"
        and previous.span.seconds >= _MIN_BLACK_SECONDS
        and any(
            measure_change(thumbnail, video.get_thumbnail((section.start + section.end) / 2))
            <= MAX_CARD_CHANGED_FRACTION
            for section in leader
            if section.reason in ("slate", "countdown")
        )
    )


def _find_hold_start(
    video: VideoTimeline,
    audio: AudioTimeline,
    picture: Span,
    has_leader: bool,
    is_before_black: bool,
) -> float | None:
    """Return when the advert ends, if its last frame is then held in silence."""
    still_start = video.find_still_start(picture.end - TIME_TOLERANCE_SECONDS)
    if is_before_black and picture.end - still_start < _TRANSITION_SECONDS:  # It may fade out.
        still_start = video.find_still_start(picture.end - _TRANSITION_SECONDS)
    sound = audio.find_audible(picture.start, picture.end - SYNC_TOLERANCE_SECONDS)
    if sound is None and not has_leader:  # Silence is no evidence in a silent clip.
        return None
    earlier_time, shot_start = (
        still_start - _TRANSITION_SECONDS,
        video.get_shot(still_start).span[0],
    )
    is_end_card = shot_start == still_start or (
        video.is_graphic(still_start)
        and (shot_start > earlier_time or not video.is_graphic(earlier_time))
    )
    end = max(still_start, sound.end if sound else 0.0)
    is_plausible_card = picture.end - still_start <= _MAX_SILENT_END_CARD_SECONDS
    if is_end_card and end - still_start < _TRANSITION_SECONDS:
        # The card is silent. It is part of the advert, unless it lasts longer than any card does.
        if is_plausible_card or not has_leader:
            return None
        bounds = Span(still_start + _TRANSITION_SECONDS, still_start + _MAX_SILENT_END_CARD_SECONDS)
        return _find_standard_end(picture.start, bounds) or still_start + _TYPICAL_END_CARD_SECONDS
    bounds = Span(end - TIME_TOLERANCE_SECONDS, end + _MAX_FINAL_SILENCE_SECONDS)
    standard_end = _find_standard_end(picture.start, bounds)
    min_hold_seconds = _MIN_HOLD_SECONDS
    if is_end_card:
        if is_plausible_card and standard_end is None and _is_standard_length(picture.seconds):
            return None
        min_hold_seconds = _MIN_HOLD_SECONDS if has_leader else _MIN_END_CARD_HOLD_SECONDS
    elif end - still_start < SYNC_TOLERANCE_SECONDS:
        standard_end = None  # The picture shows where the motion stops.
    end = standard_end or end
    return end if picture.end - end >= min_hold_seconds else None


def _find_audio_leader(audio: AudioTimeline) -> list[TrimmedSection]:
    """Return the line-up tone of an audio master, with the silence and pips around it."""
    programme = audio.find_programme()
    if programme is None or programme.seconds < _MIN_ADVERT_SECONDS:
        return []
    line_up_blocks = np.flatnonzero(audio.is_line_up[: round(programme.start / BLOCK_SECONDS)])
    if not len(line_up_blocks):
        return []
    levels_db = audio.levels_db[line_up_blocks]
    is_steady = abs(levels_db - np.median(levels_db)) <= _MAX_LINE_UP_DEVIATION_DB
    if is_steady.sum() * BLOCK_SECONDS < _MIN_LINE_UP_SECONDS:
        return []
    tone = TrimmedSection("tone", 0.0, float(line_up_blocks[-1] + 1) * BLOCK_SECONDS)
    # The advert may open on a pure note, so it starts at the first sound after the tone.
    advert = audio.find_audible(tone.end + TIME_TOLERANCE_SECONDS) or programme
    if advert.start - tone.end < SYNC_TOLERANCE_SECONDS:
        return [tone]
    return [tone, TrimmedSection("silence", tone.end, advert.start)]


def _find_audio_trailer(audio: AudioTimeline, seconds: float) -> list[TrimmedSection]:
    sound = audio.find_audible(0.0)
    if sound is None or seconds - sound.end < _MIN_BLACK_SECONDS:
        return []
    return [TrimmedSection("silence", sound.end, seconds)]


def _merge_sections(sections: list[TrimmedSection]) -> tuple[TrimmedSection, ...]:
    """Join consecutive sections that have the same reason."""
    runs = (list(run) for _, run in groupby(sections, lambda section: section.reason))
    return tuple(TrimmedSection(run[0].reason, run[0].start, run[-1].end) for run in runs)
