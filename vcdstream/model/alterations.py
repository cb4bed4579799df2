"""The rule that decides whether an airing is altered, and the wording of each alteration.

The functions take the result of `Airing.to_dict`, which is what every output has.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from vcdstream.model.records import MEDIUM_LABELS
from vcdstream.util.clock import format_position

MAX_SPEED_DEVIATION = 0.06
"""Allows the 4.2% between 24 and 25 frames a second, and a station's time compression."""
MAX_PITCH_DEVIATION_SEMITONES = 1.1
"""Allows the pitch of a copy that is played at the largest allowed speed."""
MIN_SCREEN_FRACTION = 0.5
"""The least area of the screen that an unaltered copy covers."""
MAX_AUDIO_OFFSET_SECONDS = 0.2
MAX_LOUDNESS_DEVIATION_LU = 10.0
"""From the median of a source's other airings: about half or twice as loud."""


def list_alterations(
    record: Mapping[str, Any], max_speed_deviation: float = MAX_SPEED_DEVIATION
) -> list[str]:
    """Describe each way in which an airing departs from its reference. Empty if it is faithful."""
    # Differences in several regions at one time have the same description.
    alterations = list(dict.fromkeys(map(_describe_difference, record.get("differences") or ())))
    transform = record["transform"]
    if round(abs(transform["speed"] - 1), 6) > max_speed_deviation:
        alterations.append(f"speed {transform['speed']:.2f}")
    if abs(pitch := transform.get("pitch") or 0) > MAX_PITCH_DEVIATION_SEMITONES:
        alterations.append(f"pitch {pitch:+.1f} semitones")
    if transform["mirrored"]:
        alterations.append("mirrored")
    if transform["rotation"]:
        alterations.append(f"turned {transform['rotation']}°")
    if transform["region"] and (area := _measure_area(transform["region"])) < MIN_SCREEN_FRACTION:
        alterations.append(f"on {area:.0%} of the screen")
    offset = record.get("audio_offset_seconds")
    if offset and abs(offset) > MAX_AUDIO_OFFSET_SECONDS:
        alterations.append(f"sound {abs(offset):.2f} s {'late' if offset > 0 else 'early'}")
    return alterations


def describe_loudness_deviation(loudness_lufs: float, typical_lufs: float) -> str | None:
    """Describe a level that is far from the source's typical one, or return None."""
    deviation = loudness_lufs - typical_lufs
    if abs(deviation) <= MAX_LOUDNESS_DEVIATION_LU:
        return None
    return f"{abs(deviation):.0f} dB {'louder' if deviation > 0 else 'quieter'} than other airings"


def _describe_difference(difference: Mapping[str, Any]) -> str:
    start, end = (format_position(difference[key]) for key in ("reference_start", "reference_end"))
    return f"{MEDIUM_LABELS[difference['medium']]} {difference['kind']} at {start}-{end}"


def _measure_area(corners: Sequence[Sequence[float]]) -> float:
    """Return the area of a region as a fraction of the screen, by the shoelace formula."""
    clamped = [(min(max(x, 0), 1), min(max(y, 0), 1)) for x, y in (*corners, corners[0])]
    return abs(sum(x0 * y1 - x1 * y0 for (x0, y0), (x1, y1) in pairwise(clamped))) / 2
