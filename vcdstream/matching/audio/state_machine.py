"""The decisions about an audio track, as pure functions of observations.

Nothing here reads audio frames or the reference store. The track's transitions are:

    TENTATIVE -> CONFIRMED   the evidence is sufficient
    TENTATIVE -> ENDED       the same, in the step in which the copy finishes
    TENTATIVE -> REJECTED    the copy finishes without it, or duplicates an earlier track
    CONFIRMED -> ENDED       the copy finishes, duplicates an earlier track, or is truncated

`TrackState.LOST` is not used, because the alignment bridges short losses itself.
"""

from dataclasses import dataclass
from enum import Enum, auto

from vcdstream.matching import thresholds
from vcdstream.matching.track_state import TrackState
from vcdstream.model.records import Span
from vcdstream.util.arrays import Array


@dataclass(frozen=True)
class AudioObservation:
    """The measurements of one alignment of a reference with the source."""

    span: Span
    """The source interval from the first to the last row that agreed."""
    evidence: float
    """Agreeing less disagreeing bits, less the penalty for chance."""
    score: float
    """Net agreement from 0 to 1, as a fraction of the reliable bits outside pauses."""
    matched_seconds: float
    starts_at_first_row: bool
    """Whether the copy begins at the reference's beginning."""
    is_exhausted: bool
    """Whether the alignment is lost or has reached the reference's last row."""
    measured_until: float
    """The source time up to which audio was compared."""
    is_final: bool = False
    """Whether the source ends at `measured_until`."""


class OverlapAction(Enum):
    """What a track does when another position in its reference matches its last seconds."""

    KEEP = auto()
    TRUNCATE = auto()
    SEARCH_REPEATS = auto()


def get_next_state(
    state: TrackState, observation: AudioObservation, is_duplicate: bool
) -> TrackState:
    """Return the next state. `is_duplicate` means that an earlier track has the same interval."""
    if not state.is_active:
        return state
    is_confirmed = state.is_confirmed or (not is_duplicate and is_sufficient(observation))
    if is_duplicate or is_finished(observation):
        return TrackState.ENDED if is_confirmed else TrackState.REJECTED
    return TrackState.CONFIRMED if is_confirmed else TrackState.TENTATIVE


def is_sufficient(observation: AudioObservation) -> bool:
    """Return whether the observation confirms a copy."""
    return (
        observation.evidence >= thresholds.AUDIO_MIN_CONFIRMATION_EVIDENCE
        and observation.score >= thresholds.AUDIO_MIN_CONFIRMATION_SCORE
        and observation.matched_seconds >= thresholds.AUDIO_MIN_CONFIRMATION_SECONDS
    )


def is_finished(observation: AudioObservation) -> bool:
    """Return whether the copy cannot continue.

    A copy that began in mid-reference waits, since it may continue at an earlier repeat.
    """
    deadline = observation.span.end + thresholds.AUDIO_REPEAT_WAIT_SECONDS
    return observation.is_final or (
        observation.is_exhausted
        and (observation.starts_at_first_row or observation.measured_until > deadline)
    )


def is_faint_match(agreement: Array, reliable_bits: Array) -> bool:
    """Return whether rows, in order away from a copy, agree beyond chance up to the last one."""
    first_rows = thresholds.AUDIO_EDGE_OVERSHOOT_ROWS, len(agreement) // 2
    return all(
        agreement[first:].sum() > min_deviations * reliable_bits[first:].sum() ** 0.5
        for first, min_deviations in zip(
            first_rows, thresholds.AUDIO_FAINT_MATCH_DEVIATIONS, strict=True
        )
    )


def should_search_repeats(observation: AudioObservation, seconds_at_last_search: float) -> bool:
    """Return whether the other positions in the reference should be measured next."""
    due_seconds = thresholds.AUDIO_REPEAT_SEARCH_GROWTH * seconds_at_last_search
    is_due = is_finished(observation) or observation.span.seconds > due_seconds
    return is_due and is_sufficient(observation)


def is_better_alignment(challenger: AudioObservation, current: AudioObservation) -> bool:
    """Compare by evidence; in a tie, by matched duration with a bonus for the reference's start."""
    low, high = thresholds.AUDIO_TIE_EVIDENCE_RATIOS
    if not low * current.evidence < challenger.evidence < high * current.evidence:
        return challenger.evidence > current.evidence
    margin = (
        thresholds.AUDIO_TIE_MARGIN_SECONDS
        + thresholds.AUDIO_TIE_MARGIN_FRACTION * current.matched_seconds
    )
    start_advantage = challenger.starts_at_first_row - current.starts_at_first_row
    bonus = thresholds.AUDIO_REFERENCE_START_BONUS_MARGINS * margin * start_advantage
    return challenger.matched_seconds + bonus > current.matched_seconds + margin


def is_better_playback(challenger: AudioObservation, current: AudioObservation) -> bool:
    """Return whether `challenger` explains the interval of `current`, with more evidence."""
    overlap = challenger.span.get_overlap(current.span)
    return (
        overlap > thresholds.AUDIO_PLAYBACK_CHANGE_MIN_OVERLAP * current.span.seconds
        and challenger.evidence > thresholds.AUDIO_PLAYBACK_CHANGE_RATIO * current.evidence
    )


def resolve_overlap(
    track_span: Span, times: Array, track_evidence: Array, challenger_evidence: Array
) -> tuple[OverlapAction, float]:
    """Return the track's action and its end time, given cumulative evidence at `times`.

    Music that is cut on the beat partly agrees with what would have followed. The track therefore
    gives up a tail that the challenger matches far better.
    """
    track_tails = track_evidence[-1] - track_evidence
    challenger_tails = challenger_evidence[-1] - challenger_evidence
    best = int((challenger_tails - track_tails).argmax())
    required_evidence = (
        thresholds.AUDIO_TAKEOVER_EVIDENCE_RATIO * track_tails[best]
        + thresholds.AUDIO_TAKEOVER_EVIDENCE_MARGIN
    )
    if challenger_tails[best] <= required_evidence:
        return OverlapAction.KEEP, track_span.end
    if times[best] > track_span.start + thresholds.AUDIO_MIN_TRUNCATED_SECONDS:
        return OverlapAction.TRUNCATE, float(times[best])
    return OverlapAction.SEARCH_REPEATS, track_span.end


def is_hypothesis_redundant(offset_error: float, track_evidence: float, seconds: float) -> bool:
    """Return whether a hypothesis of duration `seconds` inside a track needs no verification."""
    return (
        abs(offset_error) < thresholds.AUDIO_OFFSET_TOLERANCE_SECONDS
        or track_evidence > thresholds.AUDIO_DECISIVE_EVIDENCE_PER_SECOND * seconds
    )
